"""The rod in time: a two-stage, second-order, L-stable implicit Runge-Kutta step (SDIRK2).

Stiff stretch and shear modes and any amount of damping are stable at any step. Newton's matrix is
kept from step to step until the rod has moved on from it, and calm motion needs one iteration a
stage. The count of iterations is bounded, which keeps the step differentiable in both directions.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.models.rod.chain import Chain, chain_of
from continuum.models.rod.grid import Grid
from continuum.models.rod.mechanics import Mechanics, Pose
from continuum.models.rod.statics import factorise
from continuum.models.stepping.state import Motion

FIRST_STAGE = 1 - np.sqrt(0.5)  # as a share of the step
_MOST_ITERATIONS = 3
_SHORT = 100  # coordinates
# Newton's corrections to a stage's velocity, as what they leave wrong there persists. They are in
# radians for each time that a wave takes along the rod, so that no unit matters.
_SETTLED = 4e-4  # needs no other after it
_TOLERANCE = 5.5e-4  # on the last one
_LARGE = 0.014  # beyond this, the next iteration needs a matrix from nearer by
_ROUGHEST = 0.015  # that the stages may disagree in shape, for the step to be accurate [rad]
_REACH = 0.06  # the farthest that the rod may move on from Newton's matrix


class Whole(NamedTuple):
    """Newton's matrix in one piece, which for a short rod is quicker than a Chain."""

    root: Array  # (Q, Q): the inverse of its Cholesky factor

    def solve(self, _: Grid, right_side: Array) -> Array:
        return (self.root @ right_side) @ self.root


class Kept(NamedTuple):
    """Newton's matrix, and what it was made for."""

    matrix: Whole | Chain
    shape: Array  # (Q,)
    dt: Array  # () [s]


def nothing_kept(rod: Mechanics, acting: Array) -> Kept:
    shape, dt = jnp.zeros(rod.grid.basis.shape[-1]), jnp.zeros(())
    form = jax.eval_shape(lambda: _matrix(rod, rod.pose(shape), acting, dt))
    return Kept(jax.tree.map(jnp.zeros_like, form), shape, dt)


def _matrix(rod: Mechanics, pose: Pose, acting: Array, h: Array) -> Whole | Chain:
    size = rod.grid.basis.shape[-1]
    if size > _SHORT:
        return chain_of(rod, pose, acting, h)
    # A short rod's loads add little stiffness over one step, beside its inertia.
    moduli = h * rod.viscosity + h**2 * rod.response(pose.strain, acting)[1]
    factor = factorise(rod.mass_matrix(pose) + rod.project(moduli))
    return Whole(jax.scipy.linalg.solve_triangular(factor, np.eye(size), lower=True))


def advance(
    rod: Mechanics, motion: Motion, kept: Kept, acting: Array, dt: Array
) -> tuple[Motion, Kept, Array]:
    """The motion after `dt`, and whether it can be trusted. `acting` is (2, channels), by stage."""
    # A long lever makes the matrix sensitive to the shape. The power fits 3 to 30 segments.
    length, mass = rod.weight.sum(), rod.mass.sum()
    slenderness = length * jnp.sqrt(mass / rod.inertia[:, 0, 0].sum())
    h, reach = FIRST_STAGE * dt, _REACH * jnp.minimum(40 / slenderness, 1) ** 2.5
    wave_time = jnp.sqrt(mass * length / rod.slices.axial.mean())

    def solve_stage(carry: tuple[Motion, Kept], inputs: tuple[Array, Array]) -> tuple[Any, Any]:
        (latest, kept), (pressures, lead) = carry, inputs
        shape = motion.shape + lead * latest.velocity
        velocity = motion.velocity + lead * latest.acceleration

        def moved(acceleration: Array) -> Motion:
            new_velocity = velocity + h * acceleration
            return Motion(shape + h * new_velocity, new_velocity, acceleration)

        def newton(acceleration: Array, kept: Kept, last: Array) -> tuple[Array, Kept, Array]:
            trial = moved(acceleration)
            pose = rod.pose(trial.shape)
            near = _size(trial.shape - kept.shape) * jnp.maximum(last / _LARGE, 1) < reach
            serves = near & (jnp.abs(dt - kept.dt) < 0.01 * dt)
            kept = jax.lax.cond(
                serves,
                lambda: kept,
                lambda: Kept(_matrix(rod, pose, pressures, h), trial.shape, dt),
            )
            correction = kept.matrix.solve(rod.grid, rod.residual(pose, pressures, trial))
            return acceleration - correction, kept, _size(wave_time * h * correction)

        def iterate(_: int, search: tuple[Array, Kept, Array]) -> tuple[Array, Kept, Array]:
            return jax.lax.cond(search[2] < _SETTLED, lambda *same: same, newton, *search)

        start = latest.acceleration, kept, jnp.array(_LARGE)
        acceleration, kept, left = jax.lax.fori_loop(0, _MOST_ITERATIONS, iterate, start)
        return (moved(acceleration), kept), (left, acceleration)

    leads = jnp.array([0.0, dt - h])
    (after, kept), (left, by_stage) = jax.lax.scan(solve_stage, (motion, kept), (acting, leads))
    smooth = _size(h**2 * (by_stage[1] - by_stage[0])) < _ROUGHEST
    return after, kept, smooth & (left < _TOLERANCE).all()


def _size(change: Array) -> Array:
    return jnp.linalg.norm(jax.lax.stop_gradient(change))
