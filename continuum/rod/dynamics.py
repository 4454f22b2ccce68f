"""The rod in time: a two-stage, second-order, L-stable implicit Runge-Kutta step (SDIRK2).

With h = gamma dt and gamma = 1 - 1/sqrt(2) (Trilinos Tempus manual), each stage solves for the
acceleration a in r(q0 + h v0 + h^2 a, v0 + h a, a, p) = 0. Stiff modes and any amount of damping
are stable at any step. The solver is the modified Newton method (SUNDIALS, CVODE guide): its
iteration matrix, M + h C + h^2 K, is kept from step to step until the rod has moved on from it.
The count of iterations is bounded, which keeps the step differentiable in reverse mode.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.mechanics.state import Motion
from continuum.rod.articulated_body import ArticulatedBody, articulated_body
from continuum.rod.equations import Equations, Kinematics
from continuum.rod.factorisation import Cholesky
from continuum.rod.grid import Grid

GAMMA = 1 - np.sqrt(0.5)
_MOST_ITERATIONS = 3
_DENSE_UP_TO = 100  # coordinates. Beyond this the articulated-body recursion is quicker
# Newton's corrections to a stage's velocity, as what they leave wrong there persists. They are in
# radians for each time that a wave takes along the rod, so that no unit matters.
_CONVERGED = 4e-4  # needs no other after it
_TOLERANCE = 5.5e-4  # on the last one
_LARGE = 0.014  # beyond this, the next iteration needs a matrix from nearer by
_STIFFEST = 3.0  # the most E A that the wave's time allows for, over that of a plain beam
_LOCAL_ERROR = 0.015  # the most that the two stages may disagree in q [rad]
_REUSE_WITHIN = 0.06  # the farthest that q may move on from the iteration matrix [rad]
# A long lever makes the matrix sensitive to q. Beyond this slenderness that distance shrinks, by a
# power that fits arms of 3 to 30 segments.
_SLENDER, _SLENDER_POWER = 40, 2.5


class Dense(NamedTuple):
    """The iteration matrix in one piece."""

    root: Array  # (Q, Q): the inverse of its Cholesky factor

    def solve(self, _: Grid, right_side: Array) -> Array:
        return (self.root @ right_side) @ self.root


class IterationMatrix(NamedTuple):
    """Factorised, with the coordinates and the step that it was made for."""

    factor: Dense | ArticulatedBody
    q: Array  # (Q,)
    dt: Array  # () [s]


def no_iteration_matrix(rod: Equations, pressures: Array) -> IterationMatrix:
    """A placeholder of the right shape, which the first step replaces."""
    q, dt = jnp.zeros(rod.size), jnp.zeros(())
    form = jax.eval_shape(lambda: _factorise(rod, rod.kinematics(q), pressures, dt))
    return IterationMatrix(jax.tree.map(jnp.zeros_like, form), q, dt)


def _factorise(
    rod: Equations, at: Kinematics, pressures: Array, h: Array
) -> Dense | ArticulatedBody:
    # A live load may tie any two places together, which the recursion cannot follow.
    if rod.size > _DENSE_UP_TO and rod.live is None:
        return articulated_body(rod, at, pressures, h)
    if rod.live is None:  # over one step, a short rod's dead loads add little to its inertia
        moduli = h * rod.viscosity + h**2 * rod.response(at.strain, pressures).by_strain
        matrix = rod.mass_matrix(at) + rod.project(moduli)
    else:
        stiffness = rod.stiffness_matrix(at, pressures)
        matrix = (
            rod.mass_matrix(at) + h * rod.damping_matrix() + h**2 * (stiffness + stiffness.T) / 2
        )
    factor = Cholesky.of(matrix).matrix
    return Dense(jax.scipy.linalg.solve_triangular(factor, np.eye(rod.size), lower=True))


class _Newton(NamedTuple):
    acceleration: Array
    matrix: IterationMatrix
    correction: Array  # the size of the last one


def sdirk2_step(
    rod: Equations, motion: Motion, matrix: IterationMatrix, pressures: Array, dt: Array
) -> tuple[Motion, IterationMatrix, Array]:
    """The motion after `dt` [s], and whether it is accurate. `pressures` is (2, C), by stage."""
    length, mass = rod.ds.sum(), rod.mass.sum()
    slenderness = length * jnp.sqrt(mass / rod.inertia[:, 0, 0].sum())
    reuse_within = _REUSE_WITHIN * jnp.minimum(_SLENDER / slenderness, 1) ** _SLENDER_POWER
    # A spine or a layer makes stretching far quicker than the bending that has to be accurate.
    bending = rod.law.bending[:, 0, 0].mean() * (slenderness / length) ** 2
    axial = jnp.minimum(rod.law.axial.mean(), _STIFFEST * bending)
    h, wave_time = GAMMA * dt, jnp.sqrt(mass * length / axial)

    def solve_stage(
        carry: tuple[Motion, IterationMatrix], inputs: tuple[Array, Array]
    ) -> tuple[tuple[Motion, IterationMatrix], tuple[Array, Array]]:
        (latest, matrix), (pressures, explicit_time) = carry, inputs
        q0 = motion.shape + explicit_time * latest.velocity
        v0 = motion.velocity + explicit_time * latest.acceleration

        def stage(acceleration: Array) -> Motion:
            velocity = v0 + h * acceleration
            return Motion(q0 + h * velocity, velocity, acceleration)

        def newton(last: _Newton) -> _Newton:
            trial = stage(last.acceleration)
            at = rod.kinematics(trial.shape)
            distance = _norm(at.q - last.matrix.q) * jnp.maximum(last.correction / _LARGE, 1)
            reusable = (distance < reuse_within) & (jnp.abs(dt - last.matrix.dt) < 0.01 * dt)
            matrix = jax.lax.cond(
                reusable,
                lambda: last.matrix,
                lambda: IterationMatrix(_factorise(rod, at, pressures, h), at.q, dt),
            )
            change = matrix.factor.solve(rod.grid, rod.residual(at, pressures, trial))
            return _Newton(last.acceleration - change, matrix, _norm(wave_time * h * change))

        def iterate(_: int, last: _Newton) -> _Newton:
            return jax.lax.cond(last.correction < _CONVERGED, lambda same: same, newton, last)

        start = _Newton(latest.acceleration, matrix, jnp.array(_LARGE))
        found = jax.lax.fori_loop(0, _MOST_ITERATIONS, iterate, start)
        return (stage(found.acceleration), found.matrix), (found.correction, found.acceleration)

    stages = pressures, jnp.array([0.0, dt - h])
    (after, matrix), (corrections, accelerations) = jax.lax.scan(
        solve_stage, (motion, matrix), stages
    )
    accurate = _norm(h**2 * (accelerations[1] - accelerations[0])) < _LOCAL_ERROR
    return after, matrix, accurate & (corrections < _TOLERANCE).all()


def _norm(change: Array) -> Array:
    return jnp.linalg.norm(jax.lax.stop_gradient(change))
