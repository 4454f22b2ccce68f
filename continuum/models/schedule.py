"""The time steps that carry out a program."""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from continuum.arm.fitted import MAX_LEAD
from continuum.errors import InputError
from continuum.models.base import Model
from continuum.models.in_scene import RodInScene
from continuum.models.stepping import MOST_STEPS
from continuum.precision import is_traced


class Schedule(NamedTuple):
    """Of n rows and m steps. Times are from the first row [s]. A pytree."""

    times: Any  # (n,) of the rows
    rows: Any  # (m,): the row that each step holds. None if a step may span several
    steps: Any  # (m,): their lengths
    clock: Any  # (m + 1,): the time before and after each
    delay: Any  # () that goes on the whole response
    force_delay: Any  # ()

    def commands(self, program: Any, forces: Any, xp: ModuleType = np) -> Any:
        """(..., m, k), from (..., n, channels) pressures [Pa] and any (..., n, 3) forces [N]."""
        spans_rows = self.rows is None
        held = self._means(program, self.clock, xp) if spans_rows else program.take(self.rows, -2)
        if forces is None:
            return held
        return xp.concatenate([held, self.mean_forces(forces, xp)], axis=-1)

    def mean_forces(self, forces: Any, xp: ModuleType = np) -> Any:
        """(..., m, 3) in each step [N].

        The whole response is shifted by the pressures' delay afterwards. Forces have a delay of
        their own, so here they are shifted by the difference.
        """
        return self._means(forces, self.clock + self.delay - self.force_delay, xp)

    def _means(self, values: Any, edges: Any, xp: ModuleType) -> Any:
        """Between each two edges, of (..., n, k) values that each hold until the next row."""
        row = xp.maximum(xp.searchsorted(self.times, edges, side="right") - 1, 0)
        gaps = xp.concatenate([self.times[1:] - self.times[:-1], np.zeros(1)])
        in_rows = values * gaps[:, None]
        integrals = (in_rows.cumsum(-2) - in_rows).take(row, -2)
        integrals += values.take(row, -2) * (edges - self.times[row])[:, None]
        steps = self.clock[1:] - self.clock[:-1]
        return (integrals[..., 1:, :] - integrals[..., :-1, :]) / steps[:, None]

    def readings(self, values: Any, when: Any, xp: ModuleType = np) -> Any:
        """(..., len(when), k) from (..., m + 1, k) on the clock, by Lagrange interpolation.

        It is linear. Steps that span rows are too long for that, so there it is cubic.
        """
        order = min(4 if self.rows is None else 2, len(self.clock))
        when = xp.minimum(xp.maximum(when - self.delay, 0.0), self.clock[-1])
        first = xp.searchsorted(self.clock, when) - order // 2
        first = xp.minimum(xp.maximum(first, 0), len(self.clock) - order)
        nodes = first + np.arange(order)[:, None]
        others = np.array([[j for j in range(order) if j != i] for i in range(order)], dtype=int)
        own = self.clock[nodes]
        weights = ((when - own[others]) / (own[:, None] - own[others])).prod(1)
        return (weights[..., None] * values.take(nodes, -2)).sum(-3)


def check_times(times: np.ndarray, shape: tuple[int, ...]) -> None:
    """Raise InputError unless they are (n,) times [s] for one program of pressures of `shape`."""
    if times.ndim != 1 or not times.size or shape[:-1] != times.shape:
        raise InputError(
            f"times of shape {times.shape} do not go with pressures of shape {shape}: "
            "give one row of pressures for each time."
        )
    if not np.isfinite(times).all() or (times[1:] < times[:-1]).any():
        raise InputError("the times must be finite and must not run backward.")


def schedule_for(model: Model, times: np.ndarray) -> Schedule:
    """Equal steps, none longer than the model's, in each row or in each run of short rows."""
    gaps = times[1:] - times[:-1]
    delay: Any = model.drive.delay
    if gaps.sum() > MOST_STEPS * model.time_step:
        raise InputError(
            f"the program lasts {gaps.sum():g} s, and this arm's limit is "
            f"{MOST_STEPS * model.time_step:g} s. Check the unit of time."
        )
    has_paths = isinstance(model, RodInScene) and model.world.times.shape[1] > 1
    if has_paths and not is_traced(delay):
        # A scene's paths must keep to their own times, so the delay goes on the commands.
        starts = np.clip(times[1:] + np.asarray(delay), times[0], times[-1])
        gaps, delay = np.diff([times[0], *starts, times[-1]]), np.zeros(())
    elif is_traced(delay) or np.asarray(delay) < 0:
        gaps = np.append(gaps, MAX_LEAD)
    if model.averages_rows:
        gaps = _joined(gaps, len(times) - 1, model.time_step)
    counts = np.ceil(gaps / model.time_step - 1e-6).astype(int)
    rows = np.arange(len(gaps)).repeat(counts)
    steps = gaps[rows] / counts[rows]
    clock = np.concatenate([np.zeros(1), steps.cumsum()])
    delays = (
        each if is_traced(each) else np.asarray(each) for each in (delay, model.drive.force_delay)
    )
    return Schedule(times - times[0], None if model.averages_rows else rows, steps, clock, *delays)


def _joined(gaps: np.ndarray, count: int, longest: float) -> np.ndarray:
    """With each run of short gaps among the first `count` as one.

    The first stays apart, as a program often jumps when it ends.
    """
    apart = gaps >= longest
    apart[:1] = apart[count:] = True
    begins = apart.copy()
    begins[1:] |= apart[:-1]
    return np.add.reduceat(gaps, begins.nonzero()[0])
