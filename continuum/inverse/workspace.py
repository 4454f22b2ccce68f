"""Where the tip can go, and how freely it moves there."""

from typing import NamedTuple

import numpy as np

from continuum.inverse.search.atlas import atlas_of
from continuum.models.base import Model
from continuum.models.checks import Status, require_solved


class Workspace(NamedTuple):
    """n poses."""

    pressures: np.ndarray  # (n, channels) [Pa]
    tips: np.ndarray  # (n, 3) [m]
    # The geometric mean of the Jacobian's singular values: three, or fewer if the channels are.
    manipulability: np.ndarray  # (n,) [m/Pa]


def tips_and_jacobians(model: Model, pressures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(n, 3) [m] and (n, 3, channels) [m/Pa] at (n, channels) pressures within the limits."""
    found = atlas_of(model).look(pressures / model.limits)
    require_solved(None, np.where(np.isfinite(found.error), Status.SOLVED, Status.UNCONVERGED))
    return found.tip.copy(), found.jacobian / model.limits


def sample_workspace(model: Model, count: int, seed: int = 0) -> Workspace:
    """Poses from all through the limits, crowded toward them so that the edges are drawn."""
    atlas = atlas_of(model)
    evenness = np.resize([0.7, 0.3, 0.1], (count, 1)) * atlas.ones
    fills = np.random.default_rng(2 * seed).beta(evenness, evenness)
    # Neighbouring chambers that pull together reach farthest, and chance seldom finds them.
    slots = np.asarray(model.body.chamber_slot)
    together = (
        np.random.default_rng(2 * seed + 1).beta(0.3, 0.3, (count // 4, slots.shape[1])) @ slots.T
    )
    fills[: len(together)] = together
    found = atlas.look(fills)
    stable = np.isfinite(found.error)
    require_solved(None, Status.SOLVED if stable.any() else Status.UNCONVERGED)
    gains = np.linalg.svd(found.jacobian[stable] / atlas.limits, compute_uv=False)
    return Workspace(
        fills[stable] * atlas.limits, found.tip[stable], gains.prod(1) ** (1 / gains.shape[1])
    )
