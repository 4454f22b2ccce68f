"""Cyclic coordinate descent: each arc in turn aims the tip, with all beyond it held rigid."""

import jax
from jax import Array

from continuum.inverse.arcs.chain import Chain, arc_to, solve_by_sweeps
from continuum.inverse.problem import Problem
from continuum.inverse.search.descent import Found
from continuum.models.physics.rotations import unrotate


def solve_by_ccd(problem: Problem, rows: slice) -> Found:
    return solve_by_sweeps(problem, rows, _sweep)


def _sweep(chain: Chain, fill: Array, target: Array) -> Array:
    count = len(chain.model.body.length)
    return jax.lax.fori_loop(0, count, lambda i, f: aim(chain, f, target, count - 1 - i), fill)


def aim(chain: Chain, fill: Array, target: Array, index: Array) -> Array:
    """Exact where the tip lies on the axis of this arc's end. What lies off it is held as it is."""
    origins, rotations, ends, _ = chain.joints(fill)
    beyond, axis = origins[-1] - ends[index], rotations[index + 1, :, 2]
    straight = (beyond * axis).sum()
    wanted = target - (beyond - straight * axis) - origins[index]
    return chain.bent(fill, index, *arc_to(unrotate(rotations[index], wanted), straight))
