"""What the pressure sensors and the tip did during one channel's probe.

This runs between two steps of a live rig, so it keeps to a few milliseconds.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from controllers.recording.excitation import Probe
from controllers.rigs.base import Reading

_FEWEST_FRAMES = 5  # for a stretch to be judged


class Response(NamedTuple):
    """NaN stands for what was not measured, and fails every comparison."""

    asked: float  # [Pa]
    rises: np.ndarray  # (3, channels) in each third of the hold, as shares of `asked`
    motion: float = np.nan  # of the tip, out and back again [m]
    unrest: float = np.nan  # of the tip with no pressure: noise, ringing and drift [m]
    sag: float = np.nan  # how far the tip went back during the hold [m]
    steady: bool = False  # it went back all through the hold


def response_to(probe: Probe, asked: float, readings: Sequence[Reading], start: float) -> Response:
    """The complete `readings` span the probe, which rose at `start` [s], and the rest before it."""
    times = np.array([reading.time for reading in readings]) - start
    pressures = np.array([reading.pressures for reading in readings])
    tips = np.array([reading.tip for reading in readings])

    def during(begin: float, duration: float) -> np.ndarray:
        return (times >= begin) & (times < begin + duration)

    # The first part of a rest is left to slow regulators and late cameras.
    quiet, end = 0.75 * probe.rest, 2 * probe.rise + probe.hold + probe.rest
    before, after = during(-quiet, quiet), during(end - quiet, quiet)
    thirds = [during(probe.rise + i * probe.hold / 3, probe.hold / 3) for i in range(3)]
    rises = np.array([_medians(pressures[rows]) for rows in thirds]) - _medians(pressures[before])

    seen = np.isfinite(tips).all(1)
    stretches = [tips[rows & seen] for rows in (before, after, *thirds)]
    if min(map(len, stretches)) < _FEWEST_FRAMES:
        return Response(asked, rises / asked)
    response = Response(asked, rises / asked, *_tip_response([_despiked(s) for s in stretches]))
    # Within a single swing, the way back from an overshoot looks just like a sag.
    return response if probe.hold * probe.swing > 1.3 else response._replace(sag=np.nan)


def _tip_response(stretches: list[np.ndarray]) -> tuple[float, float, float, bool]:
    """The tip's fields, from (n, 3) tips before, after, and in each third of the hold."""
    before, after, *thirds = map(_centre, stretches)
    # Drift, as of creep from the probe before, goes one way and so makes this product negative.
    motion = np.sqrt(max(0.0, *((held - before) @ (held - after) for held in thirds)))
    pieces = [np.array([part.mean(0) for part in np.array_split(s, 3)]) for s in stretches[:2]]
    unrest = np.sqrt(np.mean([piece.var(0, ddof=1).sum() for piece in pieces]))

    early, middle, late = np.linalg.norm(np.array(thirds) - before, axis=1)
    # A leak goes on sagging, where ringing or a regulator's overshoot does not.
    sag = early - late
    steady = early - middle > sag / 4 and middle - late > sag / 8
    return float(motion), float(unrest), float(sag), bool(steady)


def _medians(values: np.ndarray) -> np.ndarray:
    """Of each column, without its gaps."""
    columns = [column[np.isfinite(column)] for column in values.T]
    return np.array([np.median(column) if len(column) else np.nan for column in columns])


def _despiked(points: np.ndarray) -> np.ndarray:
    """A running median, which takes out up to two outliers in a row."""
    padded = np.pad(points, ((2, 2), (0, 0)), "reflect")
    smooth = np.median(np.lib.stride_tricks.sliding_window_view(padded, 5, axis=0), axis=-1)
    smooth[:2], smooth[-2:] = smooth[2], smooth[-3]  # the mirror counts an outlier there twice
    return smooth


def _centre(points: np.ndarray) -> np.ndarray:
    """A mean that tapers at both ends, and so lets little of the ringing through."""
    return np.average(points, 0, np.sin(np.pi * (np.arange(len(points)) + 0.5) / len(points)))
