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
    rows: Any  # (m,): the row that each step holds
    steps: Any  # (m,): their lengths
    clock: Any  # (m + 1,): the time before and after each
    delay: Any  # () that goes on the whole response
    force_delay: Any  # ()

    def mean_forces(self, forces: Any, xp: ModuleType = np) -> Any:
        """(..., m, 3) in each step [N], from (..., n, 3) at the rows.

        The whole response is shifted by the pressures' delay afterwards. Forces have a delay of
        their own, so here they are shifted by the difference.
        """
        edges = self.clock + self.delay - self.force_delay
        row = (xp.searchsorted(self.times, edges, side="right") - 1).clip(0)
        in_rows = forces * xp.diff(self.times, append=self.times[-1])[:, None]
        impulses = (xp.cumsum(in_rows, axis=-2) - in_rows)[..., row, :]
        impulses += forces[..., row, :] * (edges - self.times[row])[:, None]
        return xp.diff(impulses, axis=-2) / xp.diff(self.clock)[:, None]


def check_times(times: np.ndarray, shape: tuple[int, ...]) -> None:
    """Raise InputError unless they are (n,) times [s] for one program of pressures of `shape`."""
    if times.ndim != 1 or not times.size or shape[:-1] != times.shape:
        raise InputError(
            f"times of shape {times.shape} do not go with pressures of shape {shape}: "
            "give one row of pressures for each time."
        )
    if not np.isfinite(times).all() or (np.diff(times) < 0).any():
        raise InputError("the times must be finite and must not run backward.")


def schedule_for(model: Model, times: np.ndarray) -> Schedule:
    """Each row is split into equal steps, none longer than the model's."""
    gaps = np.diff(times)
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
    counts = np.ceil(gaps / model.time_step - 1e-6).astype(int)
    rows = np.repeat(np.arange(len(gaps)), counts)
    steps = gaps[rows] / counts[rows]
    clock = np.append(0, np.cumsum(steps))
    delays = (
        each if is_traced(each) else np.asarray(each) for each in (delay, model.drive.force_delay)
    )
    return Schedule(times - times[0], rows, steps, clock, *delays)
