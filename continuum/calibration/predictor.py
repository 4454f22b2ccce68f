"""The residuals of a fit and their Jacobian, from a fast stand-in for simulation.

    commands -> drive -> effective pressures -> modes -> equivalent pressures -> statics -> readings

Where the logs have loads, those join the equivalent pressures as further inputs of the statics.
The drive runs over every tick, and the rod is solved only at the samples. The Jacobian is the chain
rule over these links: the adjoint method for the statics, and finite differences of the drive
and of the modes' tuning. What the stand-in leaves out is added back as a `defect`: see stages.py.
"""

from typing import NamedTuple

import numpy as np

from continuum.bounds import Bounds
from continuum.calibration.declaration import Effect, Setup, Space, applied
from continuum.calibration.drives import Direction, directions_in, effective_and_changes
from continuum.calibration.modal import Modes, Tuning, convolved, elasticity, modes_about
from continuum.calibration.pushes import push_numbers
from continuum.calibration.rest import AtRest, Statics
from continuum.calibration.samples import Samples
from continuum.calibration.tracks import Layout
from continuum.models import Drive

_TUNING_STEP, _DRIVE_STEP = 1e-4, 1e-5  # finite-difference steps
_LEAST_LAW = 0.03  # of the narrowest range: the pressure law's knots spread over this at least
_ALL = Effect.STATICS | Effect.MODES | Effect.DRIVE


class Residuals(NamedTuple):
    """Of n samples, each with k readings."""

    values: np.ndarray  # (n, k): predicted less measured, without the defect [m]
    jacobian: np.ndarray  # (n, k, entries of theta)
    pressures: np.ndarray  # (n, inputs): the equivalent ones [Pa], and then any loads
    rest: AtRest  # under those


def with_law_range(start: Setup, samples: Samples, bounds: Bounds) -> Setup:
    """With the pressure law's knots spread over the logged pressures."""
    least = _LEAST_LAW * bounds.span.min()
    for key, side in (("fitted_up_to", 1), ("fitted_down_to", -1)):
        farthest = np.quantile(side * samples.program, 0.999, axis=0).max()
        start = start.replaced(f"drive.{key}", side * np.round(max(farthest, least)))
    return start


class Predictor(NamedTuple):
    """All that `residuals` needs, apart from theta."""

    start: Setup  # before any parameter is applied, with NumPy leaves
    layout: Layout
    space: Space
    samples: Samples
    modes: Modes
    pose: np.ndarray  # (n,): which of the modes' poses each sample is near
    periods: float  # for which a step rings
    error_floor: float = 0.0  # an error that no fit is trusted to get under [m]
    defect: np.ndarray | float = 0.0  # (n, k) [m]

    def residuals(
        self, theta: np.ndarray, wanted: np.ndarray, near: Residuals | None = None
    ) -> Residuals:
        """The errors at theta, and their Jacobian.

        That is sure to be right only along the `wanted` (entries of theta, m) directions.
        The static solves start from those of the residuals `near` these.
        """
        effective, slopes, directions = self._drive_series(theta, wanted)
        tuning = self.tuning(theta)
        pressures = self.equivalent(effective, tuning)
        guesses = np.where(near.rest.solved[:, None], near.rest.q, 0.0) if near else None
        rest = self.statics(theta).at_rest(pressures, guesses)

        jacobian = np.zeros((*rest.readings.shape, len(theta)))
        jacobian[..., self.space.columns(Effect.STATICS)] = rest.by_theta

        steps = _TUNING_STEP * np.diag([tuning.stiffness, tuning.damping, 1.0, 1.0])
        for step, gradient in zip(steps, self.tuning_jacobian(theta), strict=True):
            if wanted[gradient != 0].any():
                change = self.equivalent(effective, Tuning(*(tuning + step))) - pressures
                by_tuning = np.einsum("nki,ni->nk", rest.by_pressure, change / _TUNING_STEP)
                jacobian[..., gradient != 0] += by_tuning[..., None] * gradient[gradient != 0]

        # `equivalent` is linear in the effective pressures, so it carries their derivatives too.
        by_pressure = rest.by_pressure[..., : effective.shape[1]]
        by_mode = np.einsum("nki,nmic->nmkc", by_pressure, self.modes.participation[self.pose])
        at_once = self.samples.sampled(slopes, tuning.delay)
        by_drive = by_pressure[:, :, None] * at_once[:, None]
        by_drive -= np.einsum("nmkc,nmjc->nkjc", by_mode, self._convolved(slopes, tuning))
        for direction, by_channel in zip(directions, np.moveaxis(by_drive, 2, 0), strict=True):
            direction.add_to(jacobian, by_channel)
        values = rest.readings - self.samples.readings
        if self.samples.loads is not None:
            # A push's own offset is small, so it acts through the point of contact's derivative.
            by_point = jacobian[..., self.space.index["force_point"]]
            own = self.space.index["push_offsets"][push_numbers(self.samples)]
            np.put_along_axis(jacobian, own[:, None], by_point, axis=2)
            values += np.einsum("nki,ni->nk", by_point, theta[own])
        jacobian[~rest.solved] = 0.0
        return Residuals(values, jacobian, pressures, rest)

    def fitted(self, theta: np.ndarray, effects: Effect = _ALL) -> Setup:
        """The start, changed by the parameters that have any of these effects."""
        return applied(self.space.having(effects), self.space.split(theta, effects), self.start)

    def statics(self, theta: np.ndarray | None = None) -> Statics:
        """At theta, or else of the start."""
        theta = np.zeros(self.space.size) if theta is None else theta
        return Statics(self.space, theta, self.start, self.layout)

    def as_inputs(self, pressures: np.ndarray) -> np.ndarray:
        """(n, inputs): with zeros for any loads that are lacking, so as to share compiled code."""
        width = self.samples.program.shape[1] + 4 * (self.samples.loads is not None)
        return np.pad(pressures, ((0, 0), (0, width - pressures.shape[1])))

    def modes_about(self, theta: np.ndarray, poses: np.ndarray) -> Modes:
        """Of the arm at theta, about (A, inputs) poses, or else (A, channels) pressures alone."""
        body = self.fitted(theta, Effect.STATICS).model.body
        return modes_about(body, self.statics(theta), self.as_inputs(poses))

    def drive(self, theta: np.ndarray) -> Drive:
        """The drive at theta, with only the regulator's delay."""
        drive = self.fitted(theta, Effect.DRIVE).drive
        return Drive._make(np.asarray(leaf, float) for leaf in drive)

    def effective(self, theta: np.ndarray) -> np.ndarray:
        """(T, channels): the drive's output at every tick [Pa]."""
        return effective_and_changes(self.drive(theta), [], self.samples)[0]

    def tuning(self, theta: np.ndarray) -> Tuning:
        """How the response in time at theta differs from that of the known modes."""
        model, _, drive, damping = self.fitted(theta, self._tuned_by)
        elastic, share = elasticity(model.body, self.modes.poses)
        damping *= share / self.modes.viscous_share
        delays = float(drive.delay), float(drive.force_delay)
        return Tuning(elastic / self.modes.elastic, damping, *delays)

    @property
    def _tuned_by(self) -> Effect:
        return (
            Effect.MODES if self.start.model.body.has_only_pistons else Effect.MODES | Effect.WALLS
        )

    def tuning_jacobian(self, theta: np.ndarray) -> np.ndarray:
        """(4, entries of theta): of the logarithms of stiffness and damping, and of the delays."""
        jacobian, here = np.zeros((4, len(theta))), self.tuning(theta)
        for column in self.space.columns(self._tuned_by):
            there = self.tuning(theta + _TUNING_STEP * (np.arange(len(theta)) == column))
            jacobian[:2, column] = np.log(np.divide(there[:2], here[:2]))
            jacobian[2:, column] = np.subtract(there[2:], here[2:])
        return jacobian / _TUNING_STEP

    def equivalent(self, effective: np.ndarray, tuning: Tuning) -> np.ndarray:
        """(n, inputs): those that would hold the arm where (T, channels) pressures move it."""
        participation = self.modes.participation[self.pose]
        lacking = np.einsum("nmic,nmc->ni", participation, self._convolved(effective, tuning))
        pressures = self.samples.sampled(effective, tuning.delay) - lacking
        if self.samples.loads is None:
            return pressures
        loads = self.samples.sampled(self.samples.loads, tuning.force_delay)
        late = self._convolved(self.samples.loads[:, :3], tuning._replace(delay=tuning.force_delay))
        pressures -= np.einsum("nmic,nmc->ni", self.modes.by_force[self.pose], late)
        loads[:, :3] -= late[:, -1]
        return np.hstack([pressures, loads])

    def _convolved(self, series: np.ndarray, tuning: Tuning) -> np.ndarray:
        kernels = self.modes.kernels(tuning, self.periods, self.samples.tick)
        return convolved(series, kernels, self.pose, self.samples, tuning.delay)

    def _drive_series(
        self, theta: np.ndarray, wanted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, list[Direction]]:
        """(T, channels) effective pressures, and their slopes (T, J, channels) in J directions.

        A channel's parameter moves hardly any other channel. So one step of it on every channel at
        once gives the derivative for each.
        """
        directions, stepped = [], []
        for parameter in self.space.having(Effect.DRIVE):
            index = self.space.index[parameter.key]
            rows = len(index) if parameter.per == "channels" else 1
            directions += directions_in(index.reshape(rows, -1), wanted)
        for columns, shape in directions:
            there = theta.copy()
            there[columns] += _DRIVE_STEP * shape
            stepped.append(self.drive(there))
        effective, changes = effective_and_changes(self.drive(theta), stepped, self.samples)
        changes /= _DRIVE_STEP
        return effective, changes, directions
