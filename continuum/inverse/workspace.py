"""Where the tip can go, and how freely it moves there."""

from typing import NamedTuple

import numpy as np

from continuum.inverse.solver import solver_of
from continuum.mechanics.state import Status, require_solved
from continuum.models.base import Model

_NO_MOTION = 1e-6  # of the greatest singular value: one that never exceeds this is only rounding


class Workspace(NamedTuple):
    """n poses."""

    pressures: np.ndarray  # (n, channels) [Pa]
    tips: np.ndarray  # (n, 3) [m]
    # Yoshikawa's measure, as the geometric mean of the Jacobian's singular values.
    manipulability: np.ndarray  # (n,) [m/Pa]


def tips_and_jacobians(model: Model, pressures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(n, 3) [m] and (n, 3, channels) [m/Pa] at (n, channels) pressures within the limits."""
    found = solver_of(model).evaluate(model.bounds.normalise(pressures))
    require_solved(None, np.where(np.isfinite(found.error), Status.SOLVED, Status.UNCONVERGED))
    return found.tip.copy(), found.jacobian / model.bounds.span


def sample_workspace(model: Model, count: int, seed: int = 0) -> Workspace:
    """Poses from all through the limits, crowded toward them so that the edges are drawn."""
    solver = solver_of(model)
    evenness = np.resize([0.7, 0.3, 0.1], (count, 1)) * solver.ones
    u = np.random.default_rng(2 * seed).beta(evenness, evenness)
    # Neighbouring chambers that pull together reach farthest, and chance seldom finds them.
    hoses = np.asarray(model.body.hoses)
    slots = (hoses / hoses.sum(0)).T @ np.asarray(model.body.chamber_slot)
    by_slot = np.random.default_rng(2 * seed + 1).beta(0.3, 0.3, (count // 4, slots.shape[1]))
    u[: len(by_slot)] = by_slot @ slots.T
    found = solver.evaluate(u)
    stable = np.isfinite(found.error)
    require_solved(None, Status.SOLVED if stable.any() else Status.UNCONVERGED)
    gains = np.linalg.svd(found.jacobian[stable] / solver.bounds.span, compute_uv=False)
    # An arm that bends in one plane is measured in that plane, or it would score zero everywhere.
    gains = gains[:, gains.max(0) >= _NO_MOTION * gains.max()]
    manipulability = gains.prod(1) ** (1 / gains.shape[1])
    return Workspace(solver.bounds.denormalise(u[stable]), found.tip[stable], manipulability)
