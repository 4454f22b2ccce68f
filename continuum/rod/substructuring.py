"""A long rod's iteration matrix, factorised by substructuring (Wikipedia, Guyan reduction).

A segment is tied to the others only by the twists of its two ends. The changes of its shape that
move neither end are interior, and are eliminated segment by segment: static condensation. What is
left has six unknowns for each segment. S segments are padded to P nodes and n coordinates each.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.rod.equations import Equations, Kinematics
from continuum.rod.factorisation import Cholesky
from continuum.rod.grid import Grid
from continuum.rod.node_vectors import nodes_last, rotate, stored, unrotate
from continuum.rod.operators import picked
from continuum.rotations import compose, skew


class Substructures(NamedTuple):
    """The factorised matrix. NaN if that is not positive definite."""

    interior: Array  # (n, n, S): each segment's compliance while both of its ends are held
    modes: Array  # (n, 12, S): how it follows the twists of those ends, the constraint modes
    ends: Array  # (6 S, 6 S): the inverse of the condensed matrix

    def solve(self, grid: Grid, forces: Array, wrenches: Array) -> tuple[Array, Array]:
        """(Q,) and (6, S), both in and out. Each wrench and twist is in its end's own frame."""
        forces = stored(picked(forces, grid.members.T))
        passed = unrotate(self.modes, forces)
        at_ends = wrenches + passed[6:] + jnp.pad(passed[:6, 1:], ((0, 0), (0, 1)))
        ends = (self.ends @ at_ends.ravel()).reshape(6, -1)
        both = stored(jnp.vstack([jnp.pad(ends[:, :-1], ((0, 0), (1, 0))), ends]))
        inside = rotate(self.interior, forces) + rotate(self.modes, both)
        return picked(inside.T.ravel(), grid.among_members), ends


def substructures(rod: Equations, at: Kinematics, moduli: Array, h: Array) -> Substructures:
    """Of M + h C + h^2 K, with `h` in seconds. `moduli` (N, 6, 6) is the sections' h C + h^2 K."""
    blocks, subspaces = _segment_matrices(rod, at, moduli, h)
    change = _from_end_twists(rod, at, subspaces)
    blocks = change.mT @ blocks @ change
    interior = jax.vmap(_inverse)(blocks[:, 12:, 12:])
    modes = -interior @ blocks[:, 12:, :12]
    condensed = blocks[:, :12, :12] + blocks[:, :12, 12:] @ modes

    count = len(blocks)
    places = np.arange(6 * (count + 1)).reshape(6, -1).T  # of each end's twist, from the base's
    pairs = np.hstack([places[:-1], places[1:]])
    whole = jnp.zeros((places.size,) * 2).at[pairs[:, :, None], pairs[:, None]].add(condensed)
    free = places[1:].T.ravel()
    ends = _inverse(whole[free][:, free])
    by_ends, by_interior = change[:, 6:, :12], change[:, 6:, 12:]
    interior, modes = by_interior @ interior @ by_interior.mT, by_ends + by_interior @ modes
    return Substructures(nodes_last(interior), nodes_last(modes), ends)


def _inverse(symmetric: Array) -> Array:
    return Cholesky.of(symmetric).solve(jnp.eye(len(symmetric)))


def _from_end_twists(rod: Equations, at: Kinematics, subspaces: Array) -> Array:
    """(S, 6 + n, 6 + n): from each segment's end twists and interior, to its base's twist and q."""
    ends, size = rod.grid.nodes[:, -1], subspaces.shape[-1]
    rotation, lever = at.rotation[ends], skew(rod.positions(at)[ends])
    to_origin = jnp.block([[rotation, 0 * rotation], [compose(lever, rotation), rotation]])
    before = jnp.roll(to_origin, 1, axis=0)  # the first of these is never used: the base is fixed
    # The six mean strains could not stand for the end's twist: at a full turn they are singular.
    basis, triangle = jnp.linalg.qr(subspaces.mT, mode="complete")
    across = jnp.concatenate([-before, to_origin], axis=2)
    by_ends = basis[..., :6] @ jnp.linalg.solve(triangle[:, :6].mT, across)
    return jnp.block([[jnp.pad(before, ((0, 0), (0, 0), (0, size)))], [by_ends, basis[..., 6:]]])


def _segment_matrices(
    rod: Equations, at: Kinematics, moduli: Array, h: Array
) -> tuple[Array, Array]:
    """Each segment's matrix (S, 6 + n, 6 + n), in its base's twist and its own part of q.

    Then its motion subspace (S, 6, n): the twist of its end for each coordinate. A twist here is a
    turn, and a shift taken at the origin.
    """
    nodes, real = rod.grid.nodes, rod.grid.real_nodes
    couple, moment, force = rod.geometric_terms(at)
    spin = compose(compose(at.rotation, rod.inertia), at.rotation.swapaxes(1, 2))
    spin -= h**2 * (couple + couple.swapaxes(1, 2)) / 2
    couples = h**2 * jnp.concatenate([skew(moment) / 2, skew(force)], axis=2)

    integral = rod.integral[nodes[:, :, None], nodes[:, None]] * real[:, None]
    rotation, positions = at.rotation[nodes], rod.positions(at)[nodes]
    strain = rod.scale[nodes][..., None] * rod.grid.own_basis
    bending, sliding = rotation @ strain[:, :, :3], rotation @ strain[:, :, 3:]
    turning = jnp.einsum("spk,skin->spin", integral, bending)
    moving = jnp.einsum("spk,skin->spin", integral, sliding - skew(at.tangent[nodes]) @ turning)
    subspace = jnp.concatenate([turning, moving + skew(positions) @ turning], axis=2)[:, -1]

    # From here on, the columns start with the base's twist.
    wider = ((0, 0), (0, 0), (0, 0), (6, 0))
    turning = jnp.pad(turning, wider) + np.eye(3, 6 + turning.shape[-1])
    shifted = jnp.broadcast_to(np.eye(3), rotation.shape)
    moving = jnp.concatenate([skew(-positions), shifted, moving], axis=3)
    moving -= skew(at.eccentricity[nodes]) @ turning
    strain = jnp.pad(strain, wider)
    coupled = couples[nodes] @ jnp.pad(jnp.concatenate([bending, sliding], axis=2), wider)
    rows = jnp.concatenate([moving, turning, strain], axis=2) * real[..., None, None]
    weighted = [
        rod.mass[nodes][..., None, None] * moving,
        spin[nodes] @ turning + 2 * coupled,
        (rod.ds[:, None, None] * moduli)[nodes] @ strain,
    ]
    blocks = jnp.einsum("spim,spin->smn", rows, jnp.concatenate(weighted, axis=2))
    # The padding gets a unit diagonal, so that the matrix can be inverted.
    spare = np.pad(~rod.grid.own_basis.any((1, 2)), ((0, 0), (6, 0)))
    return (blocks + blocks.mT) / 2 + spare[..., None] * np.eye(spare.shape[1]), subspace
