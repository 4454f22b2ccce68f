"""Finding a simulator's fastest setting within a level of error, and timing two side by side."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from continuum.errors import SoftarmError
from experiments.benchmarks.column import rms
from experiments.runtime import timed

Run = Callable[[], np.ndarray]  # gives tips [m]
# A name, and what makes its run for a time step [s].
Setting = tuple[str, Callable[[float], Run]]

_STABLE = 0.03  # the most error that a run can have and not have blown up [m]
_NOISE = 1.25  # the factor by which one timing can be out
_TURN = 0.03  # the least time for which a call is repeated before the other's turn [s]


class Trial(NamedTuple):
    """One setting at one time step."""

    name: str
    step: float  # [s]
    run: Run
    error: float  # RMS [m]
    seconds: float  # of processor time

    def __str__(self) -> str:
        return f"{self.name}, steps of {self.step * 1e3:.3g} ms"


def fastest(
    settings: Iterable[Setting], steps: Sequence[float], converged: np.ndarray, level: float
) -> Trial:
    """The fastest trial within `level` [m] of the converged tips, or else the nearest.

    Each setting is tried at the `steps`, longest first. That ends when it is accurate, when it is
    too slow to win, or when its error is twice the level and has all but stopped falling.
    """
    trials: list[Trial] = []
    to_beat = math.inf
    for name, make in settings:
        last_error = math.inf
        for step in steps:
            run = make(step)
            tips, seconds = _processor_timed(run)
            if not (error := rms(tips - converged)) < _STABLE:
                continue
            if error <= level or seconds > to_beat:  # a first call may have had to compile
                seconds = _processor_timed(run)[1]
            trials.append(Trial(name, step, run, error, seconds))
            if error <= level:
                to_beat = min(to_beat, _NOISE * seconds)
            too_coarse = error > 2 * level and error > 0.8 * last_error
            if error <= level or too_coarse or seconds > to_beat:
                break
            last_error = error
        # Each trial holds its arrays, so only those that may yet be chosen are kept.
        trials = _finalists(trials, level, to_beat)
    if not trials:
        raise SoftarmError("a peer is unstable on this arm at every step. Try the usual arm.")
    return min(trials, key=lambda each: min(_processor_timed(each.run)[1] for _ in range(3)))


def least_times(*calls: Callable[[], Any], rounds: int = 9) -> np.ndarray:
    """Each call's least wall time [s]. They take turns, so that all meet the same machine."""
    return np.min([[_turn(call) for call in calls] for _ in range(rounds)], axis=0)


def _turn(call: Callable[[], Any]) -> float:
    times = [timed(call)[1]]
    while sum(times) < _TURN:
        times.append(timed(call)[1])
    return min(times)


def _finalists(trials: list[Trial], level: float, to_beat: float) -> list[Trial]:
    accurate = [each for each in trials if each.error <= level and each.seconds <= to_beat]
    return accurate or sorted(trials, key=lambda each: each.error)[:1]


def _processor_timed(run: Run) -> tuple[np.ndarray, float]:
    began = time.process_time()
    return run(), time.process_time() - began
