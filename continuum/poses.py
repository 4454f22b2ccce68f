"""Poses along the backbone, as every model gives them. Quaternions are w, x, y, z.

SciPy has these conversions, but importing it would take a third of `softarm fk`'s time.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from continuum.errors import InputError


class Backbone(NamedTuple):
    """Poses of the arm's axis, in the world frame. A rotation's last column is the axis."""

    positions: Any  # (..., n, 3) [m]
    rotations: Any  # (..., n, 3, 3)
    tip: Any  # (..., 3): the tracked marker [m]

    @property
    def quaternions(self) -> np.ndarray:
        """(..., n, 4), scalar first: w, x, y, z."""
        r = np.moveaxis(np.asarray(self.rotations), (-2, -1), (0, 1))
        trace = np.trace(r)
        skew = np.array([r[2, 1] - r[1, 2], r[0, 2] - r[2, 0], r[1, 0] - r[0, 1]])
        vector = r + r.swapaxes(0, 1) + np.multiply.outer(np.eye(3), 1 - trace)
        # This matrix is 4 q q^T, so its leading eigenvector is q.
        outer = np.concatenate([[[1 + trace, *skew]], np.concatenate([skew[:, None], vector], 1)])
        found = np.linalg.eigh(np.moveaxis(outer, (0, 1), (-2, -1)))[1][..., -1]
        return found * np.where(found[..., :1] < 0, -1, 1)

    @property
    def bend_angle(self) -> np.ndarray:
        """(...,): between the axis at the first pose and at the last, from 0 to pi [rad]."""
        axes = np.asarray(self.rotations)[..., 2]
        first, last = axes[..., 0, :], axes[..., -1, :]
        return np.arctan2(np.linalg.norm(np.cross(first, last), axis=-1), (first * last).sum(-1))

    @property
    def twist_angle(self) -> np.ndarray:
        """(...,): the right-handed turn about the arm's own axis, summed along it [rad].

        It goes on past pi, where each pose is less than that from the last.
        """
        rotations = np.asarray(self.rotations)
        turns = rotations[..., :-1, :, :].swapaxes(-1, -2) @ rotations[..., 1:, :, :]
        sines, cosines = turns[..., 1, 0] - turns[..., 0, 1], turns[..., 0, 0] + turns[..., 1, 1]
        return np.arctan2(sines, cosines).sum(-1)


def as_force(tip_force: ArrayLike) -> np.ndarray:
    force = np.asarray(tip_force, dtype=float)
    if force.shape != (3,) or not np.isfinite(force).all():
        raise InputError(f"the tip force must be three finite numbers, not {force.tolist()}.")
    return force


def rotation_matrix(quaternion: tuple[float, float, float, float]) -> np.ndarray:
    """(3, 3) from a scalar-first quaternion."""
    w, *axis = np.array(quaternion) / np.linalg.norm(quaternion)
    generator = np.cross(np.eye(3), axis)
    return np.eye(3) + 2 * w * generator + 2 * generator @ generator


def conjugate(quaternions: ArrayLike) -> np.ndarray:
    """(..., 4): the opposite turn."""
    return np.multiply(quaternions, [1, -1, -1, -1])


def product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of quaternions (..., 4). Unlike SciPy's rotations, it lets gaps pass."""
    a, u, b, v = first[..., :1], first[..., 1:], second[..., :1], second[..., 1:]
    scalar = a * b - (u * v).sum(-1, keepdims=True)
    return np.concatenate([scalar, a * v + b * u + np.cross(u, v)], axis=-1)
