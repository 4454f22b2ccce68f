"""FABRIK for arcs. Each arc is two straight links, which meet where its end tangents cross.

One pass drags those corners after the target, from the tip. The next rebuilds the arcs through
them from the base, each within its pressure limits.
"""

import jax
import jax.numpy as jnp
from jax import Array

from continuum.inverse.arcs.ccd import aim
from continuum.inverse.arcs.chain import Chain, arc_to, solve_by_sweeps
from continuum.inverse.problem import Problem
from continuum.inverse.search.descent import Found
from continuum.models.physics.rotations import unrotate

_STRETCHING = 0.3  # the share that a sweep takes of the change of length that it asks for


def solve_by_fabrik(problem: Problem, rows: slice) -> Found:
    return solve_by_sweeps(problem, rows, _sweep)


def _sweep(chain: Chain, fill: Array, target: Array) -> Array:
    origins, rotations, ends, strains = chain.joints(fill)
    axes = rotations[:, :, 2]
    links = jnp.linalg.norm(ends - origins[:-1], axis=1) / jnp.linalg.norm(
        axes[:-1] + axes[1:], axis=1
    )
    corners = jnp.vstack([origins[:-1] + links[:, None] * axes[:-1], origins[-1:]])
    spans = jnp.linalg.norm(corners[1:] - corners[:-1], axis=1)

    def drag(leader: Array, follower: tuple[Array, Array]) -> tuple[Array, Array]:
        corner, span = follower
        moved = leader + span * (corner - leader) / jnp.linalg.norm(corner - leader)
        return moved, moved

    dragged = jax.lax.scan(drag, target, (corners[:-1], spans), reverse=True)[1]

    def rebuild(index: Array, fill: Array) -> Array:
        origins, rotations, _, _ = chain.joints(fill)
        wanted = unrotate(rotations[index], dragged[index + 1] - origins[index])
        turn, length = arc_to(wanted, spans[index] - links[index])
        # An arc that stretches as far as it can has no pressure left to bend with.
        was = chain.model.body.length[index] * (1 + strains[index, 5])
        return chain.bent(fill, index, turn, was + _STRETCHING * (length - was))

    last = len(links) - 1
    return aim(chain, jax.lax.fori_loop(0, last, rebuild, fill), target, jnp.array(last))
