"""The learned residual: where its Gaussian radial basis functions go, and their weights' prior.

Most depend on one segment's pressures, and correct only those. What they learn then holds whatever
the other segments do. In an arm of several segments, the rest depend on all the pressures, for the
interactions between segments. Those hold only for the very combinations that were logged.
"""

from typing import Any

import numpy as np

from continuum.arm.fitted import RADIAL_BASES
from continuum.calibration.declaration import RESIDUAL, Context, Setup, Terms, rounded
from continuum.calibration.numerics import clusters

INTERACTIONS = "interactions"  # the part of the model
_OF_SEGMENTS = 16  # how many of the Gaussians the segments share
_WEIGHT = 0.02  # the prior's standard deviation, as a share of the largest pressure
# A Gaussian's width: of the gap to its neighbour, and at least of the largest pressure.
_OVERLAP, _NARROWEST = 0.6, 0.15


def _segments(context: Context) -> np.ndarray:
    """The segment of each Gaussian in use, counted from 1, or else 0 for the whole arm."""
    moved = np.unique(context.homes[context.driven]) + 1
    spare = RADIAL_BASES - _OF_SEGMENTS if len(moved) > 1 else 0
    return np.append(np.resize(moved, _OF_SEGMENTS), np.zeros(spare, int))


def _inputs(context: Context) -> np.ndarray:
    """(RADIAL_BASES, channels): 1 where a Gaussian depends on a channel, and else 0."""
    segments, inputs = _segments(context)[:, None], np.zeros((RADIAL_BASES, len(context.hoses)))
    inputs[: len(segments)] = (segments == 0) | (segments == context.homes + 1)
    return inputs


def prior(context: Context) -> Terms:
    """Of the (channels, RADIAL_BASES) weights."""
    deviations = _WEIGHT * context.driven[:, None] * _inputs(context).T
    own = np.arange(RADIAL_BASES) < _OF_SEGMENTS
    return {
        RESIDUAL: np.diag((deviations * own).ravel()),
        INTERACTIONS: np.diag((deviations * ~own).ravel()),
    }


def placed(start: Setup, context: Context, pressures: np.ndarray) -> Setup:
    """With the centres on clusters of the (n, channels) `pressures` [Pa]."""
    segments, inputs = _segments(context), _inputs(context)
    centres, widths = np.zeros(inputs.shape), np.zeros(RADIAL_BASES)
    for segment in np.unique(segments):
        rows = np.flatnonzero(segments == segment)
        found = clusters(pressures * inputs[rows[0]], len(rows))
        centres[rows] = found = np.resize(found, centres[rows].shape)
        gaps = np.sort(np.linalg.norm(found[:, None] - found, axis=-1))
        widths[rows] = _OVERLAP * gaps[:, min(1, len(rows) - 1)]
    widths = np.maximum(widths, _NARROWEST * start.drive.reach)
    start = start.replaced("drive.rbf_centres", centres).replaced("drive.rbf_inputs", inputs)
    return start.replaced("drive.rbf_widths", widths)


def stored(fitted: Setup, context: Context) -> dict[str, Any]:
    """The arm file's keys, for the Gaussians that add anything."""
    drive = fitted.drive
    used = np.flatnonzero(drive.rbf_weights.round().any(0))
    return {
        "calibration.residual.centre": rounded(drive.rbf_centres[used], 0),
        "calibration.residual.width": rounded(drive.rbf_widths[used], 0),
        "calibration.residual.added": rounded(drive.rbf_weights.T[used], 0),
        "calibration.residual.segment": [int(each) or None for each in _segments(context)[used]],
    }
