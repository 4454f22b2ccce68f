"""The same work in softarm, through its public calls."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

import continuum
from continuum.errors import SoftarmError
from experiments.benchmarks.column import TIMES, column_of, rms

_FINE_ROWS = 50  # for each of TIMES, in the converged motion
_CONVERGED = 2e-5  # the most that it may move with half as many, RMS [m]


class OwnArm:
    """Each method is one piece of the work that is timed."""

    def __init__(self, arm: continuum.Arm) -> None:
        self._arm, self._step = arm, column_of(arm).step
        self.model = continuum.model(arm, "rod")
        self._gradient = jax.jit(jax.grad(self._sway))

    def tip(self, pressures: np.ndarray) -> np.ndarray:
        """(3,) at rest [m], under (channels,) pressures [Pa]."""
        return np.asarray(self.model.tip(pressures))

    def pressures_for(self, target: np.ndarray) -> np.ndarray:
        """(channels,) [Pa], for a (3,) target [m]."""
        return continuum.solve_ik(self.model, target).pressures

    def motion(self) -> np.ndarray:
        """(times, 3): the tip's step response [m]."""
        return response(self.model, self._step)

    def rough_motion(self, tolerance: float, row: float) -> Callable[[], np.ndarray]:
        """A call that gives `motion` at this tolerance, from a program with rows of `row` [s].

        A step ends at each row, so long steps need long rows. The tip is interpolated between them.
        """
        model = self.model.with_tolerance(tolerance)
        times = np.arange(-1, round(TIMES[-1] / row) + 1) * row
        program = np.outer(times >= 0, self._step)
        weights = np.transpose([np.interp(TIMES, times, unit) for unit in np.eye(len(times))])
        return lambda: weights @ continuum.simulate(model, times, program).tip

    def long_motion(self) -> np.ndarray:
        """Ten seconds, with a step at the start of each."""
        times = np.arange(-1, 10 * (len(TIMES) - 1) + 1) * TIMES[1]
        on = (np.arange(len(times)) - 1) // (len(TIMES) - 1) % 2 == 0
        return continuum.simulate(self.model, times, np.outer(on, self._step)).tip

    def gradient(self) -> np.ndarray:
        """(channels,): of the mean squared sway in that response [m^2/Pa]."""
        return np.asarray(self._gradient(self._step))

    def converged(self, pressures: np.ndarray) -> np.ndarray:
        """As `response`, with three more terms, and steps that are bounded by far shorter rows."""
        model = continuum.model(self._arm, "rod", refine=3)
        fine, rough = (response(model, pressures, rows) for rows in (_FINE_ROWS, _FINE_ROWS // 2))
        if not rms(fine - rough) < _CONVERGED:
            raise SoftarmError("this arm's motion does not converge. Try the usual arm.")
        return fine

    def cut_finer(self) -> "OwnArm":
        """The same arm under the same pressures, as ten times the segments."""
        segment = self._arm.segments[0]
        finer = self._with(repeat=10 * segment.repeat, length=segment.length / 10)
        finer._step = self._step.reshape(segment.repeat, -1).repeat(10, axis=0).ravel()
        return finer

    def longer(self) -> "OwnArm":
        """An arm of ten times as many such segments."""
        return self._with(repeat=10 * self._arm.segments[0].repeat)

    def _with(self, **changes: float) -> "OwnArm":
        segments = (self._arm.segments[0].model_copy(update=changes),)
        return OwnArm(self._arm.model_copy(update={"segments": segments}))

    def _sway(self, pressures: Array) -> Array:
        return (response(self.model, pressures)[:, :2] ** 2).mean()


def response(model: continuum.Model, pressures: Any, rows: int = 1) -> Any:
    """The tip (..., times, 3) [m] after a step from rest to (..., channels) pressures [Pa].

    The program has so many `rows` for each of TIMES.
    """
    # A program starts at rest under its first row, so that one is vented.
    times = np.arange(-1, (len(TIMES) - 1) * rows + 1) * (TIMES[1] / rows)
    program = (times >= 0)[:, None] * pressures[..., None, :]
    return continuum.simulate(model, times, program).tip[..., 1::rows, :]
