"""The rod in time: a two-stage, second-order, L-stable implicit Runge-Kutta step (SDIRK2).

Stiff stretch and shear modes and any amount of damping are stable at any step. Newton's matrix is
kept from step to step until the rod has moved on from it, and calm motion needs one iteration a
stage. The count of iterations is bounded, which keeps the step differentiable in both directions.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.models.base import Motion
from continuum.models.rod.chain import Chain, chain_of
from continuum.models.rod.grid import Grid
from continuum.models.rod.mechanics import Mechanics
from continuum.models.rod.statics import factorise

FIRST_STAGE = 1 - np.sqrt(0.5)  # as a share of the step
_MOST_ITERATIONS = 3
_SHORT = 100  # coordinates
# Sizes of a change of shape [rad].
_SETTLED = 1e-4  # a correction that needs no other after it
_TOLERANCE = 2e-4  # on the last correction of a step
_STALE = 0.06  # how far the rod may move on from Newton's matrix


class Whole(NamedTuple):
    """Newton's matrix in one piece, which for a short rod is quicker than a Chain."""

    root: Array  # (Q, Q): the inverse of its Cholesky factor

    def solve(self, _: Grid, right_side: Array) -> Array:
        return (self.root @ right_side) @ self.root


class Kept(NamedTuple):
    """Newton's matrix, and what it was made for."""

    matrix: Whole | Chain
    shape: Array  # (Q,)
    dt: Array  # () [s]. Zero once it must be made again


def nothing_kept(rod: Mechanics, acting: Array) -> Kept:
    size = rod.grid.basis.shape[-1]
    form = jax.eval_shape(_kept, rod, jnp.zeros(size), acting, jnp.zeros(()))
    return jax.tree.map(jnp.zeros_like, form)


def _kept(rod: Mechanics, shape: Array, acting: Array, dt: Array) -> Kept:
    pose, h = rod.pose(shape), FIRST_STAGE * dt
    if len(shape) > _SHORT:
        return Kept(chain_of(rod, pose, acting, h), shape, dt)
    # A short rod's loads add little stiffness over one step, beside its inertia.
    moduli = h * rod.viscosity + h**2 * rod.response(pose.strain, acting)[1]
    factor = factorise(rod.mass_matrix(pose) + rod.project(moduli))
    root = jax.scipy.linalg.solve_triangular(factor, np.eye(len(shape)), lower=True)
    return Kept(Whole(root), shape, dt)


def advance(
    rod: Mechanics, motion: Motion, kept: Kept, acting: Array, dt: Array
) -> tuple[Motion, Kept, Array]:
    """The motion after `dt`, and whether it converged. `acting` is (2, channels), by stage."""
    h, midway = FIRST_STAGE * dt, motion.shape + dt / 2 * motion.velocity

    serves = (_squared(midway - kept.shape) < _STALE**2) & (jnp.abs(dt - kept.dt) < 0.01 * dt)
    kept = jax.lax.cond(serves, lambda: kept, lambda: _kept(rod, midway, acting[0], dt))

    def solve_stage(latest: Motion, inputs: tuple[Array, Array]) -> tuple[Motion, Array]:
        pressures, lead = inputs
        shape = motion.shape + lead * latest.velocity
        velocity = motion.velocity + lead * latest.acceleration

        def moved(acceleration: Array) -> Motion:
            new_velocity = velocity + h * acceleration
            return Motion(shape + h * new_velocity, new_velocity, acceleration)

        def newton(acceleration: Array, _: Array) -> tuple[Array, Array]:
            trial = moved(acceleration)
            residual = rod.residual(rod.pose(trial.shape), pressures, trial)
            correction = kept.matrix.solve(rod.grid, residual)
            return acceleration - correction, _squared(h**2 * correction)

        def iterate(_: int, search: tuple[Array, Array]) -> tuple[Array, Array]:
            return jax.lax.cond(search[1] < _SETTLED**2, lambda *same: same, newton, *search)

        start = latest.acceleration, jnp.ones(())
        acceleration, left = jax.lax.fori_loop(0, _MOST_ITERATIONS, iterate, start)
        return moved(acceleration), left

    after, left = jax.lax.scan(solve_stage, motion, (acting, jnp.array([0.0, dt - h])))
    kept = kept._replace(dt=jnp.where(left[-1] < _SETTLED**2, kept.dt, 0.0))
    return after, kept, left[-1] < _TOLERANCE**2


def _squared(change: Array) -> Array:
    return (change**2).sum()
