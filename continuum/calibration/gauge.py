"""Logged pressures that are not gauge pressures: absolute ones, and a vacuum with no minus sign."""

import dataclasses

import numpy as np

from continuum.bounds import Bounds
from continuum.errors import InputError, warn
from continuum.files.log import AMBIENT, ATMOSPHERE, DEEPEST, Log

_ONE_BAROMETER = 6e3  # sensors that read the same air agree within this [Pa]
_OVER_LIMIT = 0.05  # of a channel's range
_UNUSED = 0.03  # of that range: a column of zeros stands for an unused channel
_WRONG_WAY = 0.2  # of that range: farther than a sensor's offset takes a reading past zero


def in_gauge(log: Log, bounds: Bounds) -> Log:
    """With the atmosphere taken off pressures that are absolute."""
    program = log.program
    if program.shape[1] != len(bounds.span):
        return log  # refused later, with a better message
    low, high = np.percentile(program, [0.5, 99.5], axis=0)
    used = np.maximum(high, -low) > _UNUSED * bounds.span
    least = np.maximum(AMBIENT[0] + bounds.lower, DEEPEST)  # that an absolute sensor would read
    if not used.any() or (low < least)[used].any():
        return log
    never = f"{log.source}: no pressure falls below {low[used].min() / 1e3:.1f} kPa"
    first = np.median(program[:5], axis=0)
    # Vented is the lowest that a channel goes, the highest under a vacuum, or else where it starts.
    rests = np.select([bounds.lower == 0, bounds.upper == 0], [low, high], first)[used]
    vented = (
        AMBIENT[0] <= rests.min() and rests.max() < AMBIENT[1] and np.ptp(rests) < _ONE_BAROMETER
    )
    ambient = np.median(program[:5, used])
    if not vented or abs(ambient - rests.mean()) >= _ONE_BAROMETER / 3:
        ambient = ATMOSPHERE
    most = bounds.upper + _OVER_LIMIT * bounds.span
    # A vacuum that is logged as a positive number may keep clear of zero too, but not rest there.
    is_credible = vented or bounds.upper.all()
    if is_credible and (high > most).any() and (high - ambient < most).all():
        warn(
            f"{never}, and the highest are past the arm's limit. They are taken as absolute, and "
            f"{ambient / 1e3:.1f} kPa is subtracted. The arm file is in gauge pressure."
        )
        # Beside commands, measured pressures have an offset of their own, which is fitted.
        name = "pressures" if log.commands is None else "commands"
        return dataclasses.replace(log, **{name: getattr(log, name) - used * ambient})
    if vented:
        raise InputError(
            f"{never}, so they look absolute. Add --absolute to subtract the atmosphere, or "
            "--gauge if the arm was really kept under pressure (in Python, gauge=True)."
        )
    if is_credible and low[used].min() >= AMBIENT[0]:
        warn(
            f"{never}. They are taken as gauge, and the model only extrapolates below that. If "
            "they are absolute, add --absolute."
        )
    return log


def check_sign(log: Log, bounds: Bounds) -> None:
    """Raises InputError where the log keeps to the side of zero that no chamber takes."""
    low, high = np.percentile(log.program, [0.5, 99.5], axis=0)
    margin = _WRONG_WAY * bounds.span.min()
    if not bounds.upper.any() and high.max() > margin > -low.min():
        raise InputError(
            f"{log.source}: its pressures run up to {high.max() / 1e3:.3g} kPa, but the arm file's "
            "chambers take only a vacuum. If a vacuum was logged as positive numbers, add "
            "--negate. If they are absolute, add --absolute. If the arm does run on pressure, give "
            "max_pressure in place of min_pressure."
        )
    if not bounds.lower.any() and -low.min() > margin > high.max():
        raise InputError(
            f"{log.source}: its pressures run down to {low.min() / 1e3:.3g} kPa, but the arm "
            "file's chambers take no vacuum. For a vacuum arm, give them a min_pressure, as "
            "`softarm init --example vacuum` does. Otherwise check the columns' sign."
        )
