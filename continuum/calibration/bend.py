"""Fitting bend sensors to the tip that a camera saw."""

from collections.abc import Sequence

import numpy as np

from continuum.arm.bend import BendFit, features
from continuum.calibration.data.tracks import Layout, readings_of, spikes
from continuum.errors import warn
from continuum.files.log import Log, hold_through_gaps

_STIRRING = 0.05  # a sensor whose voltage varies by less is not bending [V]
_RIDGE = 1e-6
_MOST_ROWS = 20_000


def fit_bend(logs: Sequence[Log], delay: float, length: float) -> BendFit | None:
    """From the logs that have analog inputs. Their tips are `delay` [s] later than they say."""
    logs = [
        log
        for log in logs
        if all(each is not None for each in (log.analog, log.pressures, log.tip))
    ]
    logs = [log for log in logs if log.analog.shape[1] == logs[-1].analog.shape[1]]
    inputs, tips = [], []
    for log in logs:
        times, seen = readings_of(log, Layout(length / 2))
        rows = np.flatnonzero(~spikes(seen, length))[:: len(times) // _MOST_ROWS + 1]
        columns = hold_through_gaps(np.hstack([log.analog, log.pressures])).T
        inputs.append(np.transpose([np.interp(times[rows] - delay, log.times, c) for c in columns]))
        tips.append(seen[rows])
    if not logs or not np.isfinite(np.vstack(inputs)).all():
        return None
    volts, pressures = np.hsplit(np.vstack(inputs), [logs[-1].analog.shape[1]])
    low, high = volts.min(0), volts.max(0)
    if (still := high - low < _STIRRING).any():
        if not still.all():
            warn(f"analog{still.argmax() + 1} hardly changes, so no bend sensors are fitted.")
        return None
    table, wanted = features(2 * (volts - low) / (high - low) - 1, pressures), np.vstack(tips)

    def solved(rows: np.ndarray) -> np.ndarray:
        ridge = _RIDGE * rows.sum() * np.diag(np.arange(table.shape[1]) > 0)
        return np.linalg.solve(table[rows].T @ table[rows] + ridge, table[rows].T @ wanted[rows])

    # The error that is stated is that of stretches which the fit has not seen.
    folds = np.arange(len(table)) * 20 // len(table) % 5
    errors = np.vstack(
        [(table @ solved(folds != fold) - wanted)[folds == fold] for fold in range(5)]
    )
    weights, covariance = solved(folds >= 0).T, errors.T @ errors / len(errors)
    values = low.round(4), high.round(4), weights.round(8), covariance.round(14)
    return BendFit(
        **{key: each.tolist() for key, each in zip(BendFit.model_fields, values, strict=True)}
    )
