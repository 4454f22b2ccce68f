"""The regulators, fitted apart from the arm: from commanded to measured pressure."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.signal

from continuum.calibration.data.excerpts import Excerpt
from continuum.calibration.data.noise import independence
from continuum.files.log import Log

_MOST_TICKS = 40_000


class Regulator(NamedTuple):
    """measured = gain * (the command, delayed and lagged) + offset."""

    lag: float  # [s]
    delay: float  # [s]
    deviations: np.ndarray  # (2,): the standard deviations of those [s]
    gains: np.ndarray  # (channels,)
    offsets: np.ndarray  # (channels,) [Pa]


def has_regulator_data(log: Log) -> bool:
    if log.commands is None or log.pressures is None:
        return False
    return not np.isnan(log.pressures).all(0).any()


def fit_regulator(excerpts: Sequence[Excerpt]) -> Regulator | None:
    """From the logs that have both kinds of pressure. None if there are none."""
    parts = [p for p in excerpts if has_regulator_data(p.log) and np.ptp(p.log.times) > 0]
    if not parts:
        return None
    duration = sum(np.ptp(part.log.times) for part in parts)
    tick = max(duration / sum(len(part.program) - 1 for part in parts), duration / _MOST_TICKS)
    clocks = [np.arange(p.log.times[0], p.log.times[-1] + tick, tick) for p in parts]
    held = [
        part.program[np.searchsorted(part.log.times, clock + tick / 2, "right") - 1]
        for part, clock in zip(parts, clocks, strict=True)
    ]
    every = max(sum(len(part.program) for part in parts) // _MOST_TICKS, 1)
    measured = np.vstack([part.log.pressures[::every] for part in parts])
    known = np.isfinite(measured)

    def followed(lag: float, delay: float) -> np.ndarray:
        found = []
        for part, clock, commands in zip(parts, clocks, held, strict=True):
            left = np.exp(-tick / lag)
            at_ticks = commands[0] + scipy.signal.lfilter(
                [0, 1 - left], [1, -left], commands - commands[0], axis=0
            )
            since = np.maximum(part.log.times[::every] - delay - clock[0], 0)
            row = np.minimum(since // tick, len(clock) - 1).astype(int)
            left = np.exp(-(since - row * tick) / lag)[:, None]
            found.append(commands[row] + (at_ticks[row] - commands[row]) * left)
        return np.where(known, np.vstack(found), np.nan)

    def line(ideal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y = ideal - np.nanmean(ideal, 0), measured - np.nanmean(measured, 0)
        gains = (np.nansum(x * y, 0) + 1.0) / (np.nansum(x * x, 0) + 1.0)  # 1 for an idle channel
        return gains, np.nanmean(measured - gains * ideal, 0)

    def misfit(times: np.ndarray) -> np.ndarray:
        ideal = followed(*times)
        gains, offsets = line(ideal)
        return (gains * ideal + offsets - measured)[known]

    best = scipy.optimize.least_squares(
        misfit, [0.05, 0.01], bounds=([1e-4, 0], [10, 2]), x_scale=0.01, ftol=1e-6, max_nfev=25
    )
    errors = np.zeros(measured.shape)
    errors[known] = best.fun
    variance = best.fun.var() / independence(errors)
    deviations = np.sqrt(variance * np.diag(np.linalg.pinv(best.jac.T @ best.jac)))
    return Regulator(float(best.x[0]), float(best.x[1]), deviations, *line(followed(*best.x)))
