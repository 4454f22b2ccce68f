"""The force on the arm, from how far the arm is from its model.

    f = C^-1 d,    cov f = C^-1 cov d C^-T

d is the tip's deflection at rest by all that the filter has added to the model, and C the tip's
compliance. So the filter's dynamics take out inertia, and it does not matter which of its
disturbances took up the force. cov d is the model's own error. The arm is stiff along its length,
where that error would pass for a large force. So each principal component of f is shrunk toward
zero unless it is well over three standard deviations s, by f^4 / (f^4 + (3 s)^4).

With markers along the body, a force at each of many places is fitted to the deflections of all of
them. Each place is then weighted by its likelihood.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.interpolate import CubicSpline

import continuum
from controllers.estimation.kalman import inverse
from controllers.estimation.linearisation import TIP, OperatingPoint
from controllers.estimation.measurements import PLACES
from controllers.estimation.noise import SENSOR_NOISE

# The model's errors, as standard deviations: of a point as a share of the length, of each
# pressure's effect, and of a deflection, to which the filter's disturbances give another shape.
_OF_LENGTH, _OF_PRESSURE, _OF_DEFLECTION = 3 * SENSOR_NOISE, 0.015, 0.03
_UNCALIBRATED = 10.0  # on the first two
_OF_FORCE = 0.05  # calibration in free air finds the stiffness no better than this
_SIGNIFICANT = 3.0  # standard deviations
_SHARES = np.linspace(PLACES[0], 1, 33)  # of the length: the places that are tried
_BETWEEN = CubicSpline(PLACES, np.eye(len(PLACES)))(_SHARES)
_LEAST_DEVIATION = 0.025  # of a place, as a share of the length: the gap between two


class Touch(NamedTuple):
    """Where the arm is touched."""

    place: float  # along the arm from its base [m]
    deviation: float  # the standard deviation of that [m]


class ForceReadout:
    """For one arm. `places` are the rows of the outputs for the PLACES."""

    def __init__(self, arm: continuum.Arm, places: slice) -> None:
        rough, self._length, self._places = (
            1.0 if arm.calibration else _UNCALIBRATED,
            arm.length,
            places,
        )
        self._distance, self._share = rough * _OF_LENGTH * arm.length, rough * _OF_PRESSURE

    def force(
        self,
        point: OperatingPoint,
        deflection: np.ndarray,
        by_pressure: np.ndarray,
        known: np.ndarray,
        touch: Touch | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The force (3,) [N] and its covariance (3, 3), from the tip's `deflection` (3,) [m].

        `by_pressure` (3, channels) is how far each channel has moved the tip [m]. The `known` force
        (3,) is added as it is. The force acts on the tip, unless the `touch` is clearly elsewhere.
        """
        compliance, doubt = point.modes.compliance, _OF_FORCE
        if touch and touch.place + 2 * touch.deviation < self._length:
            nearest = np.abs(_SHARES * self._length - touch.place).argmin()
            compliance = self._compliances(point, np.arange(3))[nearest]
            # The tip's deflection goes about as the square of the place.
            doubt = math.hypot(doubt, 2 * touch.deviation / touch.place)
        stiffness, spread = inverse(compliance), math.sqrt(self._variance(deflection))
        errors = np.concatenate([stiffness.dot(self._share * by_pressure), spread * stiffness], 1)
        covariance = errors.dot(errors.T)
        variances, ways, _ = scipy.linalg.lapack.dsyev(covariance)
        parts = zip(stiffness.dot(deflection).dot(ways).tolist(), variances.tolist(), strict=True)
        force = known + ways.dot([f**5 / (f**4 + _SIGNIFICANT**4 * v**2) for f, v in parts])
        return force, covariance + doubt**2 * force[:, None] * force

    def touch(
        self, point: OperatingPoint, rows: np.ndarray, deflections: np.ndarray
    ) -> Touch | None:
        """From the `deflections` [m] of these `rows` of the outputs: the tip's, then markers'.

        None where they are too small to be a touch.
        """
        if math.hypot(*deflections[TIP]) < 2 * _SIGNIFICANT * self._distance:
            return None
        shapes = np.linalg.qr(self._compliances(point, rows))[0]
        unexplained = deflections @ deflections - ((deflections @ shapes) ** 2).sum(1)
        # What the markers share of the model's error is fitted as force, so a part of it is left.
        variance = max(self._variance(deflections[TIP]) / 9, unexplained.min())
        weights = np.exp((unexplained.min() - unexplained) / (2 * variance))
        weights /= weights.sum()
        mean = weights @ _SHARES
        deviation = math.sqrt(weights @ (_SHARES - mean) ** 2 + _LEAST_DEVIATION**2)
        return Touch(float(_SHARES[weights.argmax()]) * self._length, deviation * self._length)

    def _variance(self, deflection: np.ndarray) -> float:
        return self._distance**2 + _OF_DEFLECTION**2 * float(deflection.dot(deflection))

    def _compliances(self, point: OperatingPoint, rows: np.ndarray) -> np.ndarray:
        """(places, rows, 3): the motion at rest for a force at each place [m/N]."""
        modes, shapes = point.modes, point.outputs_by_mode
        pushed = _BETWEEN @ shapes[self._places].reshape(len(PLACES), -1)
        pushed = pushed.reshape(len(_SHARES), 3, -1).swapaxes(1, 2)
        found = shapes[rows] / modes.omega_squared @ pushed
        found[:, TIP] += _SHARES[:, None, None] * modes.flexibility[TIP]  # mostly stretch
        return np.asarray(found)
