"""A log as something to look at: pressures, tip and target at any time."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

import continuum
from continuum.errors import InputError
from continuum.files.log import hold_through_gaps
from controllers.running.folder import ARM, LOG, check_holds_run

_LONGEST_GAP = 0.5  # that a lost position is bridged over [s]


class Moments(NamedTuple):
    """NaN is a position that the log does not give."""

    pressures: np.ndarray  # (n, channels) [Pa]
    tips: np.ndarray  # (n, 3) [m]: the true ones if the arm was simulated, else as measured
    targets: np.ndarray  # (n, 3) [m]


def moments(log: continuum.Log, times: np.ndarray) -> Moments:
    """At (n,) times on the log's clock [s]."""
    measured = log.pressures is not None and not np.isnan(log.pressures).all(0).any()
    pressures = hold_through_gaps(log.pressures) if measured else log.program
    rows = np.maximum(log.times.searchsorted(times, "right") - 1, 0)
    if "true" in log.markers:
        tips = _track(times, log.times, log.markers["true"])
    else:
        tips = _track(times, log.times if log.tip_times is None else log.tip_times, log.tip)
    return Moments(pressures[rows], tips, _track(times, log.times, log.markers.get("target")))


def _track(times: np.ndarray, clock: np.ndarray, positions: np.ndarray | None) -> np.ndarray:
    found = np.full((len(times), 3), np.nan)
    if positions is not None and (seen := np.isfinite(positions.sum(1) + clock)).any():
        order = np.flatnonzero(seen)[clock[seen].argsort()]
        nearest = np.interp(times, clock[order], np.arange(len(order))).round().astype(int)
        near = np.abs(clock[order][nearest] - times) < _LONGEST_GAP
        found[near] = np.transpose(
            [np.interp(times[near], clock[order], x) for x in positions[order].T]
        )
    return found


def trail(positions: np.ndarray, spacing: float) -> np.ndarray:
    """(n, 3) positions as (pieces, 2, 3) ends, about `spacing` of travel apart [m]. NaN breaks it.

    A browser without a GPU pays for every piece, even one too short to see.
    """
    steps = np.linalg.norm(np.diff(positions, axis=0, prepend=np.nan, append=np.nan), axis=1)
    marks = np.nancumsum(steps) // spacing
    at_an_end = np.isnan(steps[:-1] + steps[1:])
    kept = positions[at_an_end | (np.diff(marks[:-1], prepend=0) > 0)]
    pieces = np.stack([kept[:-1], kept[1:]], axis=1)
    return pieces[np.isfinite(pieces).all((1, 2))]


def open_source(source: Path, log_file: Path | None) -> tuple[continuum.Arm, continuum.Log | None]:
    """From a run's folder, or from an arm file and perhaps a log of that arm."""
    if source.is_dir():
        if log_file:
            raise InputError(f"--log goes with an arm file. The run in {source} has its own.")
        check_holds_run(source)
        source, log_file = source / ARM, source / LOG
    elif source.suffix.lower() == ".csv":
        raise InputError(f"{source}: a log needs its arm. Give ARM.toml --log {source}.")
    arm = continuum.load_arm(source)
    if not log_file:
        return arm, None
    log = continuum.read_log(log_file, ("times", "pressures"))
    log.check_channels(arm.limits)
    if log.times[-1] == log.times[0]:
        raise InputError(f"{log_file}: spans no time, so there is no motion to show.")
    return arm, log
