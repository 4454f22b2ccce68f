"""A surface's friction on the tip, learned as it slides.

    f / N = b - mu t

f is the estimated force across the normal, N that along it, and t the measured direction of
sliding. A Kalman filter estimates Coulomb's coefficient mu, and a bias b: the surface's tilt and
the model's error. A tip that sticks has no t, and says nothing of either.

Speeds are in units of their own noise, and forces are shares of N.
"""

import math
from typing import NamedTuple

import numpy as np

from controllers.estimation import kalman
from controllers.motion.contact import RUBBED

_SMOOTHING = 0.07  # of the tip twice, for its velocity, and of the force once, to match [s]
_SPEED_NOISE = 0.004  # of that velocity, in lengths a second
# Standard deviations of b and mu: at first, and gained in a second.
_INITIAL, _PROCESS_NOISE = np.array([0.2] * 3 + [0.5]), 0.01
_NOISE = 0.01  # of f / N, averaged over a second
_LASTS = 0.2  # an error of t does [s]
_MOST = 1.5  # of mu
_CREEPING, _SLIDING = 2.0, 3.0  # a wanted speed that asks for all the friction, and a sure one
_CATCH_UP = 1.5  # the wanted speed for an error of position [1/s]
# A tip that stays stuck under all of the known friction is pushed this much harder, while mu is
# unknown. Later a share of that is enough, and more would make it hunt.
_BREAKAWAY, _ONCE_KNOWN, _NEARLY = 0.3, 0.15, 0.1


class Friction(NamedTuple):
    """What is known of the surface. Vectors are in the world frame."""

    coefficient: float
    soft: np.ndarray  # (3, 0 to 2): the ways along the surface in which a force can be told
    # (3,): how the friction will change if the tip comes to slide as it should, as a share of N
    change: np.ndarray = np.zeros(3)
    damping: float = 0.0  # the friction over the speed, as a share of N [s/m]


class FrictionFilter:
    """Serves one run, of an arm of this `length` [m]."""

    def __init__(self, length: float) -> None:
        self.friction, self._unit = Friction(0.0, np.zeros((3, 0))), _SPEED_NOISE * length
        self._mean, self._covariance = np.zeros(4), np.diag(_INITIAL**2)
        self._places, self._force, self._time = np.zeros((2, 2, 3)), np.zeros(3), -math.inf

    def update(
        self,
        time: float,
        places: np.ndarray,
        force: np.ndarray,
        normal: np.ndarray | None,
        soft: np.ndarray,
    ) -> None:
        """`places` (2, 3) are the tip that was seen at `time` [s], and its target then [m].

        `force` (3,) is the estimate [N]. There is no `normal` unless the tip presses firmly.
        """
        if (dt := min(time - self._time, 1.0)) <= 0:
            return
        self._time, share = time, -math.expm1(-dt / _SMOOTHING)
        self._force += share * (force - self._force)
        self._places[0] += share * (places - self._places[0])
        moves = share * (self._places[0] - self._places[1])
        self._places[1] += moves
        if normal is None:
            self.friction = Friction(self.friction.coefficient, soft)
            return
        speeds = moves / dt
        speeds[1] += _CATCH_UP * (self._places[1, 1] - self._places[1, 0])
        velocity, wanted = (speeds - np.outer(speeds @ normal, normal)) / self._unit
        force = self._force / max(normal @ self._force, normal @ force / 2)
        self._learn(velocity, force, soft, dt)
        self.friction = self._compared(velocity, wanted, force, soft)

    def _learn(self, velocity: np.ndarray, force: np.ndarray, soft: np.ndarray, dt: float) -> None:
        speed = math.hypot(*velocity) + 1e-30
        way, sliding = velocity / speed, _is_sliding(math.hypot(*velocity @ soft))
        covariance = self._covariance + dt * _PROCESS_NOISE**2 * np.eye(4)
        # The covariance of t: all of it where the tip may be stuck, and else that of its turn.
        doubt = (1 - sliding) ** 2 * np.eye(3) + (np.eye(3) - np.outer(way, way)) / (1 + speed**2)
        doubt *= _LASTS * (self._mean[3] ** 2 + covariance[3, 3])
        noise = soft.T @ (doubt + _NOISE**2 * np.eye(3)) @ soft / (dt * sliding**2 + 1e-12)
        rows = soft.T @ np.column_stack([np.eye(3), -way])
        measured = kalman.Measurement(rows, force @ soft, noise)
        self._mean, self._covariance = kalman.updated(
            kalman.Gaussian(self._mean, covariance), measured
        )

    def _compared(
        self, velocity: np.ndarray, wanted: np.ndarray, force: np.ndarray, soft: np.ndarray
    ) -> Friction:
        """The push that friction takes up now, against the one that the `wanted` velocity needs."""
        mu, speed = min(max(float(self._mean[3]), 0.0), _MOST), math.hypot(*velocity) + 1e-30
        push, sliding = soft @ ((self._mean[:3] - force) @ soft), _is_sliding(speed)
        now = sliding * mu * velocity / speed + (1 - sliding) * _capped(push, mu)

        way = _capped(wanted / _CREEPING, 1.0)
        stuck = _is_sliding(math.hypot(*wanted @ soft)) * (1 - _is_sliding(max(velocity @ way, 0)))
        at_limit = min(max((push @ way - mu) / _NEARLY + 1, 0), 1)
        unknown = min(self._covariance[3, 3] / _INITIAL[3] ** 2, 1)
        doubt = max(unknown, at_limit * (1 if self._time < RUBBED else _ONCE_KNOWN))
        change = now - (mu + _BREAKAWAY * doubt * stuck) * way
        damping = max(mu, math.hypot(*push)) / (self._unit * math.hypot(1, speed))
        return Friction(mu, soft, soft @ (change @ soft), damping)


def _is_sliding(speed: float) -> float:
    """From 0 to 1, smoothly."""
    return speed**4 / (speed**4 + _SLIDING**4)


def _capped(vector: np.ndarray, most: float) -> np.ndarray:
    return vector * min(most / (math.hypot(*vector) + 1e-30), 1.0)
