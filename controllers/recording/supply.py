"""Whether the supply and the pump kept up with a whole recording.

The probes are at low pressure, where even a weak pump does. So afterwards each sensor's extremes
are compared with those of its commands, delayed by the first-order lag that matches them best.
"""

import numpy as np
from scipy.signal import lfilter

import continuum
from continuum.errors import warn
from continuum.files.log import hold_through_gaps
from controllers.recording.excitation import DT, PROBE_LEVELS, sides_of

_LAGS = np.geomspace(0.02, 2.0, 15)  # of any regulator and its chamber [s]
_SHORT = 0.8  # of an extreme: beyond a good regulator's error and dead band
_SPIKES = 0.2  # the percentage of readings that are passed over at an extreme
_AT_REST = 0.3  # every recording starts with this long vented [s]


def warn_if_short(log: continuum.Log, bounds: continuum.Bounds) -> None:
    """Of channels whose sensors stopped well short of what a recording within `bounds` asked."""
    if log.pressures is None:
        return
    times, lines = np.arange(log.times[0], log.times[-1], DT), []
    sensed = hold_through_gaps(log.pressures)
    for channel, limit in sides_of(bounds):
        sent, read = (np.interp(times, log.times, p[:, channel]) for p in (log.commands, sensed))
        read -= np.median(read[: round(_AT_REST / DT)])
        if not read.std() > 0:  # it has no sensor
            continue
        lagged = [lfilter([1 - kept], [1, -kept], sent) for kept in np.exp(-DT / _LAGS)]
        expected = max(lagged, key=lambda each: np.corrcoef(each, read)[0, 1])
        asked, got = np.percentile([expected / limit, read / limit], 100 - _SPIKES, axis=1)
        if asked > PROBE_LEVELS[-1] and got < _SHORT * asked:  # up to there, the probes judge
            source, key = ("supply", "max_pressure") if limit > 0 else ("pump", "min_pressure")
            lines.append(
                f"  p{channel + 1} reached only {got * limit / 1e3:.3g} of "
                f"{asked * limit / 1e3:.3g} kPa: a weak {source}, a leak, or too wide a {key}."
            )
    if lines:
        warn(
            "the pressures fell short, which the fit will take for the arm's.\n" + "\n".join(lines)
        )
