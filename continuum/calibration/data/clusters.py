"""A few poses that stand for many."""

import numpy as np


def nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """(n,): which of the (m, k) centres is nearest to each of (n, k) points."""
    return ((points[:, None] - centres) ** 2).sum(-1).argmin(1)


def clusters(points: np.ndarray, most: int) -> np.ndarray:
    """Up to `most` centres that cover (n, k) points: Lloyd's method, from the farthest points."""
    centres = points.mean(0, keepdims=True)
    for count in range(most):
        distances = ((points[:, None] - centres) ** 2).sum(-1).min(1)
        if count and not distances.max():
            break
        centres = np.vstack([centres[:count], points[distances.argmax()]])
    for _ in range(5):
        homes = nearest(points, centres)
        centres = np.array([points[homes == index].mean(0) for index in np.unique(homes)])
    return centres
