"""Where a fit starts: which hose feeds which chamber, and where the base is, with no hints."""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.transform import Rotation

_TRIED_ROTATIONS = 400


class Alignment(NamedTuple):
    """measured = scale * rotation @ (predicted - its mean) + the measured mean, at best."""

    rotation: Any  # (3, 3)
    origin: Any  # (3,): the offset that goes with a scale of one [m]
    scale: float
    error: float  # RMS, with the scale [m]


def align(predicted: np.ndarray, measured: np.ndarray) -> Alignment:
    """The best proper rotation between two sets of (n, 3) points, by Kabsch's method."""
    ours, theirs = predicted - predicted.mean(0), measured - measured.mean(0)
    left, _, right = np.linalg.svd(theirs.T @ ours)
    rotation = left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
    turned = ours @ rotation.T
    scale = (turned * theirs).sum() / max((turned**2).sum(), 1e-30)
    error = np.sqrt(((scale * turned - theirs) ** 2).sum(1).mean())
    return Alignment(rotation, measured.mean(0) - rotation @ predicted.mean(0), scale, error)


def regress(pressures: np.ndarray, tips: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A linear fit: (channels, 3) tip motion for each pressure [m/Pa], and (n,) misfits [m]."""
    inputs, outputs = pressures - pressures.mean(0), tips - tips.mean(0)
    normal = inputs.T @ inputs
    # The ridge shares the motion fairly between channels that always moved together.
    ridge = 1e-3 * np.trace(normal) / len(normal) * np.eye(len(normal))
    slopes = np.linalg.solve(normal + ridge, inputs.T @ outputs)
    return slopes, np.linalg.norm(outputs - inputs @ slopes, axis=1)


def hose_candidates(
    measured: np.ndarray, modelled: np.ndarray, swings: np.ndarray, most: int
) -> list[np.ndarray]:
    """Likely maps from channel to chamber, the plain order first.

    `measured` (channels, 3) is how each channel moves the tip in the world frame, and `modelled`
    how each chamber does in the base frame. From many rotations, matching the two sets and turning
    one onto the other alternate until they agree. A channel counts by its share of the `swings`.
    """
    count = len(measured)
    weights = (swings / np.linalg.norm(swings))[:, None]
    measured = measured / np.linalg.norm(weights * measured)
    modelled = modelled / np.linalg.norm(modelled) * np.sqrt(count)
    misfits = {tuple(range(count)): -1.0}
    quaternions = np.random.default_rng(0).normal(size=(_TRIED_ROTATIONS, 4))
    for rotation in Rotation.from_quat(quaternions).as_matrix():
        for _ in range(3):
            distances = ((measured[:, None] - modelled @ rotation.T) ** 2).sum(-1) * weights**2
            _, hoses = linear_sum_assignment(distances + 1e-9 * (1 - np.eye(count)))
            pairs = weights * modelled[hoses], weights * measured
            rotation = align(*(np.vstack([side, -side]) for side in pairs)).rotation
        misfit = ((weights * (measured - modelled[hoses] @ rotation.T)) ** 2).sum()
        misfits.setdefault(tuple(hoses), misfit)
    ranked = sorted(misfits, key=lambda h: (round(misfits[h], 6), moved_hoses(np.array(h))))
    return [np.array(hoses) for hoses in ranked[:most]]


def moved_hoses(hoses: np.ndarray) -> int:
    return int((hoses != np.arange(len(hoses))).sum())
