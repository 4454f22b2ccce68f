"""Newton's matrix for a time step, factorised from tip to base in time linear in the segments.

A segment feels those before it only through the twist of its base: a turn, and a shift taken at
the origin. So each is eliminated in turn, as the links of a rigid robot are by Featherstone's
articulated-body method. S segments are padded to P nodes and n coordinates each.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.models.physics.rotations import compose, rotate, skew, unrotate
from continuum.models.rod.grid import Grid
from continuum.models.rod.mechanics import Mechanics, Pose
from continuum.models.rod.statics import back_substitute, factorise


class Chain(NamedTuple):
    """NaN if the matrix is not positive definite."""

    compliance: Array  # (S, n, n): of a segment whose base is held, with all that it carries
    recoil: Array  # (S, 6, n): how its coordinates give way to a twist of its base
    reach: Array  # (S, 6, n): the twist of its end for each coordinate
    passed: Array  # (6 S, 6 S): from a twist added at each end, to that of each later base

    def solve(self, grid: Grid, right_side: Array) -> Array:
        """(Q,) -> (Q,)."""
        loads = right_side[grid.members]
        beyond = (rotate(self.recoil, loads).ravel() @ self.passed).reshape(-1, 6)
        held = rotate(self.compliance, loads - unrotate(self.reach, beyond))
        bases = (self.passed @ rotate(self.reach, held).ravel()).reshape(-1, 6)
        return (held - unrotate(self.recoil, bases)).ravel()[grid.among_members]


def chain_of(rod: Mechanics, pose: Pose, acting: Array, h: Array) -> Chain:
    """For mass + h damping + h^2 stiffness, with `h` in seconds."""
    blocks, reach = _segments(rod, pose, acting, h)
    count, size = rod.grid.members.shape

    def eliminate(carry: Any, inputs: Any) -> tuple[Any, Any]:
        (beyond, later), (block, reach, own) = carry, inputs
        to_end = jnp.hstack([np.eye(6), reach])
        block += to_end.T @ beyond @ to_end
        compliance = back_substitute(factorise(block[6:, 6:]), jnp.eye(size))
        recoil = block[:6, 6:] @ compliance
        inertia, through = block[:6, :6] - recoil @ block[6:, :6], np.eye(6) - reach @ recoil.T
        return (inertia, later @ through + own), (compliance, recoil, later)

    start = jnp.zeros((6, 6)), jnp.zeros((6 * count, 6))
    own = np.eye(6 * count).reshape(6 * count, count, 6).swapaxes(0, 1)
    _, (compliance, recoil, later) = jax.lax.scan(
        eliminate, start, (blocks, reach, own), reverse=True
    )
    return Chain(compliance, recoil, reach, later.swapaxes(0, 1).reshape(6 * count, -1))


def _segments(rod: Mechanics, pose: Pose, acting: Array, h: Array) -> tuple[Array, Array]:
    """Each one's matrix (S, 6 + n, 6 + n) in its base's twist and its coordinates, and reach."""
    nodes, real = rod.grid.nodes, rod.grid.real_nodes
    swing, moment, force = rod.load_stiffness(pose)
    moduli = h * rod.viscosity + h**2 * rod.response(pose.strain, acting)[1]
    spin = compose(compose(pose.rotation, rod.inertia), pose.rotation.swapaxes(1, 2))
    spin -= h**2 * (swing + swing.swapaxes(1, 2)) / 2
    couples = h**2 * jnp.concatenate([skew(moment) / 2, skew(force)], axis=2)

    integral = rod.integral[nodes[:, :, None], nodes[:, None]] * real[:, None]
    rotation, positions = pose.rotation[nodes], rod.positions(pose)[nodes]
    strain = rod.scale[nodes][..., None] * rod.grid.own_basis
    bending, sliding = rotation @ strain[:, :, :3], rotation @ strain[:, :, 3:]
    turning = jnp.einsum("spk,skin->spin", integral, bending)
    moving = jnp.einsum("spk,skin->spin", integral, sliding - skew(pose.tangent[nodes]) @ turning)
    reach = jnp.concatenate([turning, moving + skew(positions) @ turning], axis=2)[:, -1]

    # From here on, the columns start with the base's twist.
    wider = ((0, 0), (0, 0), (0, 0), (6, 0))
    turning = jnp.pad(turning, wider) + np.eye(3, 6 + turning.shape[-1])
    shifted = jnp.broadcast_to(np.eye(3), rotation.shape)
    moving = jnp.concatenate([skew(-positions), shifted, moving], axis=3)
    moving -= skew(pose.eccentricity[nodes]) @ turning
    strain = jnp.pad(strain, wider)
    coupled = couples[nodes] @ jnp.pad(jnp.concatenate([bending, sliding], axis=2), wider)
    rows = jnp.concatenate([moving, turning, strain], axis=2) * real[..., None, None]
    weighted = [
        rod.mass[nodes][..., None, None] * moving,
        spin[nodes] @ turning + 2 * coupled,
        (rod.weight[:, None, None] * moduli)[nodes] @ strain,
    ]
    blocks = jnp.einsum("spim,spin->smn", rows, jnp.concatenate(weighted, axis=2))
    spare = np.pad(~rod.grid.own_basis.any((1, 2)), ((0, 0), (6, 0)))
    return (blocks + blocks.swapaxes(1, 2)) / 2 + spare[..., None] * np.eye(spare.shape[1]), reach
