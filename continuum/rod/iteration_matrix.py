"""The matrix M + h C + h^2 K of an implicit step, factorised once for many steps.

With the projection of end_twists.py, it serves until a segment has bent noticeably, however many
segments there are. For that, a factor solves for forces on q together with wrenches on their
ends, and gives the change of q together with those ends' twists.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.mechanics.state import Motion
from continuum.rod.end_twists import EndTwists
from continuum.rod.equations import Equations, Kinematics
from continuum.rod.factorisation import Cholesky
from continuum.rod.grid import Grid
from continuum.rod.substructuring import Substructures, substructures
from continuum.rotations import apply_to_columns

_DENSE_UP_TO = 100  # coordinates. Beyond this substructuring is quicker
# The farthest that a coordinate may move from where the matrix was made [rad], for a segment of
# this slenderness. It goes as the inverse square of that, since a segment is a lever too.
_REUSE_WITHIN, _SLENDER, _FARTHEST = 0.06, 40, 0.2
# Rates of convergence: that which a new matrix is taken to have, and that which asks for another.
_FIRST_RATE, _SLOW = 0.3, 0.4


class Dense(NamedTuple):
    """In one piece."""

    compliance: Array  # (Q + 6 S, Q + 6 S)

    def solve(self, _: Grid, forces: Array, wrenches: Array) -> tuple[Array, Array]:
        """(Q,) and (6, S), both in and out."""
        found = jnp.append(forces, wrenches) @ self.compliance
        return found[: len(forces)], found[len(forces) :].reshape(wrenches.shape)


class IterationMatrix(NamedTuple):
    """Factorised, with the coordinates and the step that it was made for."""

    factor: Dense | Substructures
    compliance: Array  # (6, terms): one over the diagonal of the sections' part, as a table
    q: Array  # (Q,)
    h: Array  # () [s]
    rate: Array  # (): by which Newton's corrections have lately shrunk
    reach: Array  # (): how far a coordinate may move from `q`

    def holds(self, motion: Motion, h: Array) -> Array:
        """Whether it will do for the step that starts with this motion."""
        # Put so, a new matrix always holds, even where something is NaN. Or no step would follow.
        too_far = jnp.abs(_ahead(motion, h) - self.q).max() > self.reach
        return ~(too_far | (self.rate > _SLOW) | (jnp.abs(h - self.h) > 0.01 * h))

    def solve(self, rod: Equations, at: Kinematics, right_side: Array) -> Array:
        """(Q,) -> (Q,), for the rod as it is now."""
        ends = EndTwists.at(rod, at, self.compliance)
        return ends.projected(*self.factor.solve(rod.grid, *ends.split(right_side)))


def iteration_matrix(rod: Equations, motion: Motion, pressures: Array, h: Array) -> IterationMatrix:
    """For the step that starts with this motion."""
    q = _ahead(motion, h)
    at = rod.kinematics(q)
    moduli = h * rod.viscosity + h**2 * rod.response(at.strain, pressures).by_strain
    factor: Dense | Substructures
    if _has_substructures(rod):
        factor = substructures(rod, at, moduli, h)
    else:
        factor = _dense(rod, at, pressures, h, rod.project(moduli))
    # Buckling softens a section, but no weight in the projection may be negative.
    diagonal = rod.ds * rod.scale.T**2 * jnp.abs(jnp.diagonal(moduli, axis1=1, axis2=2)).T
    compliance = rod.grid.table(1 / rod.grid.coordinates(diagonal @ rod.grid.terms.T**2))
    starts = rod.grid.gauss[:, 0]
    gyration = rod.inertia[starts, 0, 0] / rod.mass[starts]  # its radius, squared
    reach = _REUSE_WITHIN * _SLENDER**2 * (gyration / rod.length[starts] ** 2).min()
    return IterationMatrix(
        factor, compliance, q, h, jnp.array(_FIRST_RATE), jnp.minimum(reach, _FARTHEST)
    )


def no_iteration_matrix(rod: Equations) -> IterationMatrix:
    """A placeholder of the right shape, which the first step replaces."""
    (count, size), q, zero = rod.grid.members.shape, jnp.zeros(rod.size), jnp.zeros(())
    factor: Dense | Substructures = Dense(jnp.zeros((rod.size + 6 * count,) * 2))
    if _has_substructures(rod):
        shapes = (size, size, count), (size, 12, count), (6 * count, 6 * count)
        factor = Substructures(*map(jnp.zeros, shapes))
    return IterationMatrix(factor, jnp.zeros((6, len(rod.grid.terms))), q, zero, zero, zero)


def _has_substructures(rod: Equations) -> bool:
    """A live load may tie any two places together, and not only neighbours."""
    return rod.size > _DENSE_UP_TO and rod.live is None


def _ahead(motion: Motion, h: Array) -> Array:
    """q about half way between the step's two stages."""
    return motion.shape + 2 * h * motion.velocity


def _dense(rod: Equations, at: Kinematics, pressures: Array, h: Array, material: Array) -> Dense:
    """`material` is the sections' part of h C + h^2 K."""
    if rod.live is None:  # over one step, a short rod's dead loads add little to its inertia
        matrix = rod.mass_matrix(at) + material
    else:
        stiffness = rod.stiffness_matrix(at, pressures)
        matrix = (
            rod.mass_matrix(at) + h * rod.damping_matrix() + h**2 * (stiffness + stiffness.T) / 2
        )
    ends = rod.grid.nodes[:, -1]
    moving, turning = (each[ends] for each in rod.jacobians(at, np.arange(len(rod.mass))))
    to_own = at.rotation[ends].mT
    twists = jnp.hstack([apply_to_columns(to_own, each) for each in (turning, moving)])
    outputs = jnp.vstack([np.eye(rod.size), twists.swapaxes(0, 1).reshape(-1, rod.size)])
    root = jax.scipy.linalg.solve_triangular(Cholesky.of(matrix).matrix, outputs.T, lower=True)
    return Dense(root.T @ root)
