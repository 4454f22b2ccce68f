"""Iterative learning control: where the tip missed, the next lap aims the other way.

    shift of lap j + 1 = Q (shift of lap j + gain_j error of lap j)

The shift is added to the MPC's targets. Q is a low pass with no phase lag, which keeps what cannot
be learned from building up: the Q-filter (ASME dynamic systems journal 130(5), 054501).
"""

import math
from pathlib import Path as FilePath
from typing import NamedTuple

import numpy as np

import continuum
from continuum.errors import InputError
from continuum.files.disk import PathLike
from controllers.estimation.estimator import Estimate
from controllers.laws.base import Reference
from controllers.laws.mpc import MPC, Solution
from controllers.motion.paths import Path, interpolate
from controllers.motion.planning import LEAD_OUT, smoothstep
from controllers.motion.reach import strokes
from controllers.motion.scales import Scales

_FILE = "learned.csv"
_BIN = 0.025  # [s]
_WIDTH = 0.1  # of the Q-filter: nothing much above 2.5 Hz is learned [s]
_REACH = 14  # bins each way that the Q-filter reads
_LATEST = 0.25  # a bin's readings have all arrived by this long after it [s]
_SHORTEST_LAP = 1.5  # a shift must be complete before the controller looks ahead to it [s]
# The gain has halved after some laps, so that later ones average out the noise.
_FIRST_GAIN, _HALVING_LAPS, _LEAST_GAIN = 0.8, 3, 0.25
# As shares of the length: of one reading's error, of all that is learned, and of the shortfall
# beyond which the valves are at fault and there is nothing to learn.
_LARGEST_ERROR, _LARGEST_SHIFT, _SATURATED = 0.02, 0.05, 0.003


class Learned(NamedTuple):
    """n bins make a lap."""

    solution: Solution | None
    shifts: np.ndarray  # (n, 3) of the targets [m]
    raw: np.ndarray  # (n, 3): the same before the Q-filter
    sums: np.ndarray  # (n, 4): errors since each bin was last learned from, and their count
    learned: int  # bins so far, over all laps
    seen_time: float


class IterativeLearning:
    """The MPC, on a path that repeats, within this run or from run to run."""

    def __init__(self, inner: MPC, scales: Scales, path: Path, earlier: PathLike | None) -> None:
        """`earlier` is a run's folder, or the file that it saved."""
        lap = _lap_of(path)
        self._inner, self._length, self._lap, self._end = inner, scales.length, lap, path.duration
        self._freedoms, self._span = scales.freedoms, scales.span
        self._count = int(np.clip(round(lap / _BIN), 2 * _REACH + 2, 20_000))
        self._times = np.linspace(0, lap, self._count + 1)
        self._targets = path.at(self._times + path.times[0])
        self._near = np.arange(-_REACH, _REACH + 1)
        squares = (self._near * _BIN / _WIDTH) ** 2
        # Flatter than a Gaussian, so that slow errors are learned in full.
        kernel = (3 - squares) * np.exp(-squares / 2)
        self._kernel = kernel / kernel.sum()
        self._first = self._read(earlier) if earlier else np.zeros((self._count, 3))

    def start(self) -> Learned:
        return Learned(None, self._first, self._first, np.zeros((self._count, 4)), 0, -np.inf)

    def step(
        self, state: Learned, reference: Reference, estimate: Estimate
    ) -> tuple[Learned, np.ndarray]:
        clock = reference.clock
        state = self._noted(state, reference, estimate)
        state = self._learned(state, clock.at(reference.time - _LATEST))

        def shifts(ahead: np.ndarray) -> np.ndarray:
            # What was learned makes up for errors of the motion, so a pause fades it out.
            times, pace = clock.at(ahead), clock.pace(ahead)
            if times[0] < 0 or times[-1] > self._end:
                pace = pace * smoothstep(1 - np.maximum(-times, times - self._end))
            whole, shares = np.divmod(times * (self._count / self._lap), 1.0)
            bins = whole.astype(int)
            before, after = (state.shifts.take(each, 0, mode="wrap") for each in (bins, bins + 1))
            return (pace * (before.T + shares * (after - before).T)).T

        solution, pressures = self._inner.step(state.solution, reference, estimate, shifts)
        return state._replace(solution=solution), pressures

    def _noted(self, state: Learned, reference: Reference, estimate: Estimate) -> Learned:
        time = estimate.seen_time
        if time <= state.seen_time or state.solution is None or not reference.is_on_plan:
            return state
        if not 0 <= (on_path := reference.clock.at(time)) < self._end:
            return state
        sums = state.sums.copy()
        if estimate.seen is not None and state.solution.shortfall < _SATURATED * self._length:
            largest = _LARGEST_ERROR * self._length
            error = reference.error(estimate.seen, time).clip(-largest, largest)
            if self._freedoms < 3:  # an error that no pressure mends would build up for ever
                jacobian = reference.plan.jacobian_at(time) * self._span
                free = strokes(jacobian)[0][:, : self._freedoms]
                error = free @ (error @ free)
            sums[round(on_path / self._lap * self._count) % self._count] += (*error, 1)
        return state._replace(sums=sums, seen_time=time)

    def _learned(self, state: Learned, until: float) -> Learned:
        bins = range(state.learned, int(until / self._lap * self._count))
        if not bins:
            return state
        shifts, raw, sums = state.shifts.copy(), state.raw.copy(), state.sums.copy()
        largest = _LARGEST_SHIFT * self._length
        for count in bins:
            laps, here = divmod(count, self._count)
            gain = max(_FIRST_GAIN / (1 + laps / _HALVING_LAPS), _LEAST_GAIN)
            shift = shifts[here] + gain * sums[here, :3] / max(sums[here, 3], 1)
            raw[here], sums[here] = shift.clip(-largest, largest), 0
            shifts[here - _REACH] = self._kernel @ raw[(here - _REACH + self._near) % self._count]
        return state._replace(shifts=shifts, raw=raw, sums=sums, learned=bins.stop)

    def save(self, state: Learned, folder: PathLike) -> None:
        """Write the shifts into a run's folder."""
        shifts = state.shifts[np.arange(self._count + 1) % self._count]
        log = continuum.Log(self._times, tip=self._targets, markers={"shift": shifts})
        continuum.write_log(log, FilePath(folder) / _FILE)

    def _read(self, earlier: PathLike) -> np.ndarray:
        file = FilePath(earlier) / _FILE if FilePath(earlier).is_dir() else FilePath(earlier)
        log = continuum.read_log(file, ("times", "tip"))
        shifts = log.markers.get("shift")
        if shifts is None or len(shifts) < 2 or not np.isfinite([shifts, log.tip]).all():
            raise InputError(f"{file}: is not a whole {_FILE}. Give the folder of an earlier run.")
        apart = np.abs(interpolate(self._times, log.times, log.tip) - self._targets).max()
        if abs(log.times[-1] - self._lap) > _BIN or apart > _LARGEST_ERROR * self._length / 2:
            raise InputError(
                f"{file}: was learned on another path, with laps of {log.times[-1]:.3g} s against "
                f"{self._lap:.3g} s and up to {apart * 1e3:.1f} mm away. Run without it."
            )
        largest = _LARGEST_SHIFT * self._length
        return interpolate(self._times[:-1], log.times, shifts).clip(-largest, largest)


def _lap_of(path: Path) -> float:
    """One period or a few [s]. A path that does not repeat is one lap, with a pause after it."""
    period = path.period()
    if period is None:
        return path.duration + LEAD_OUT
    return period * math.ceil(_SHORTEST_LAP / period - 0.01)
