"""Small methods on sets of points and series of errors."""

from typing import NamedTuple

import numpy as np

_LONGEST_LAG, _UNCORRELATED = 400, 0.05  # the sum of autocorrelations ends at either
_KMEANS_PASSES = 5  # the centres need only cover the points, not converge


class Alignment(NamedTuple):
    """measured = scale * rotation @ (predicted - its mean) + the measured mean, at best."""

    rotation: np.ndarray  # (3, 3)
    origin: np.ndarray  # (3,): the offset that goes with a scale of one [m]
    scale: float
    error: float  # RMS, with the scale [m]


def align(predicted: np.ndarray, measured: np.ndarray) -> Alignment:
    """The best rotation between (n, 3) points: Kabsch's algorithm (SciPy manual, align_vectors)."""
    ours, theirs = predicted - predicted.mean(0), measured - measured.mean(0)
    left, _, right = np.linalg.svd(theirs.T @ ours)
    rotation = left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
    turned = ours @ rotation.T
    scale = (turned * theirs).sum() / max((turned**2).sum(), 1e-30)
    error = np.sqrt(((scale * turned - theirs) ** 2).sum(1).mean())
    return Alignment(rotation, measured.mean(0) - rotation @ predicted.mean(0), scale, error)


def rotation_between(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """(3, 3): the same from (n, 3) vectors to others. Their opposites make each mean zero."""
    return align(np.vstack([ours, -ours]), np.vstack([theirs, -theirs])).rotation


def rms(errors: np.ndarray) -> float:
    """The root mean square of all the entries."""
    return float(np.sqrt(np.mean(errors**2)))


def spread(points: np.ndarray) -> float:
    """The RMS distance of (n, k) points from their mean."""
    return float(np.sqrt(points.var(0).sum()))


def independence(errors: np.ndarray) -> float:
    """The effective sample size of (n, k) errors over n: one over their autocorrelation time."""
    total, time = (errors**2).sum() + 1e-30, 1.0
    for lag in range(1, min(len(errors) // 4, _LONGEST_LAG)):
        correlation = (errors[lag:] * errors[:-lag]).sum() / total
        if correlation < _UNCORRELATED:
            break
        time += 2 * correlation
    return 1 / time


def nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """(n,): which of the (m, k) centres is nearest to each of (n, k) points."""
    return ((points[:, None] - centres) ** 2).sum(-1).argmin(1)


def clusters(points: np.ndarray, most: int) -> np.ndarray:
    """Up to `most` centres of (n, k) points: k-means (SciPy manual, kmeans), from the farthest."""
    centres = points.mean(0, keepdims=True)
    for count in range(most):
        distances = ((points[:, None] - centres) ** 2).sum(-1).min(1)
        if count and not distances.max():
            break
        centres = np.vstack([centres[:count], points[distances.argmax()]])
    for _ in range(_KMEANS_PASSES):
        homes = nearest(points, centres)
        centres = np.array([points[homes == index].mean(0) for index in np.unique(homes)])
    return centres
