"""The rod in time: a two-stage, second-order, L-stable implicit Runge-Kutta step (SDIRK2).

With h = gamma dt and gamma = 1 - 1/sqrt(2) (Trilinos Tempus manual), each stage solves for the
acceleration a in r(q0 + h v0 + h^2 a, v0 + h a, a, p) = 0. Stiff modes and any amount of damping
are stable at any step. The solver is the modified Newton method (SUNDIALS, CVODE guide), which
keeps its iteration matrix from step to step. Derivatives come from the implicit function theorem.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.compiled import as_one_kernel
from continuum.mechanics.state import Motion
from continuum.rod.equations import Equations
from continuum.rod.iteration_matrix import IterationMatrix

GAMMA = 1 - np.sqrt(0.5)
_MOST_ITERATIONS = 4
# The error that Newton's method may leave in a stage's velocity, where it persists. It is in
# radians for each time that a wave takes along the rod, so that no unit matters.
_CONVERGED = 1e-4
# That error is the last correction times the rate of convergence, which is remembered and fades.
_FADING, _LEAST_RATE = 0.5, 0.06
_STIFFEST = 3.0  # the most E A that the wave's time allows for, over that of a plain beam
_LOCAL_ERROR = 0.015  # the most that the two stages may disagree in q [rad]


class _Newton(NamedTuple):
    acceleration: Array
    correction: Array  # the size of the last one
    rate: Array  # by which each is smaller than the one before
    error: Array  # that the last one leaves
    iterations: Array


def sdirk2_step(
    rod: Equations,
    motion: Motion,
    matrix: IterationMatrix,
    pressures: Array,
    dt: Array,
    slack: Array,
) -> tuple[Motion, IterationMatrix, Array]:
    """The motion after `dt` [s], and whether it is accurate.

    `pressures` is (2, C), by stage. `slack` is a factor on the error of a whole motion. That goes
    as dt^2, and a step's own as dt^3. Newton's error is given less, as it is biased and adds up.
    """
    h, wave_time = GAMMA * dt, _wave_time(rod)

    def solve_stage(carry: tuple[Motion, Array], inputs: tuple[Array, Array]) -> Any:
        (latest, rate), (pressures, explicit_time) = carry, inputs
        start, pushed = _stage_start(motion, latest, explicit_time), rod.piston_stress(pressures)

        def newton(last: _Newton) -> _Newton:
            trial = _stage(start, h, last.acceleration)
            at = rod.kinematics(trial.shape)
            change = matrix.solve(rod, at, rod.residual(at, pressures, trial, pushed))
            correction = wave_time * h * jnp.sqrt(change @ change) / slack**0.75
            measured = jnp.maximum(_FADING * last.rate, correction / last.correction)
            rate = jnp.where(last.iterations > 0, measured, last.rate)
            error = correction * jnp.maximum(rate, _LEAST_RATE)
            return _Newton(last.acceleration - change, correction, rate, error, last.iterations + 1)

        def unfinished(last: _Newton) -> Array:
            return (last.error >= _CONVERGED) & (last.iterations < _MOST_ITERATIONS)

        unknown = jnp.array(np.inf, float)
        first = _Newton(latest.acceleration, unknown, rate, unknown, jnp.array(0))
        found = as_one_kernel(lambda: jax.lax.while_loop(unfinished, newton, first))()
        return (_stage(start, h, found.acceleration), found.rate), found

    stages = pressures, _explicit_times(dt)
    (after, rate), found = jax.lax.scan(solve_stage, (motion, matrix.rate), stages)
    disagreement = h**2 * (found.acceleration[1] - found.acceleration[0])
    accurate = jnp.sqrt(disagreement @ disagreement) < slack**1.5 * _LOCAL_ERROR
    return after, matrix._replace(rate=rate), accurate & (found.error < _CONVERGED).all()


def repeated_step(
    rod: Equations, motion: Motion, after: Motion, pressures: Array, dt: Array
) -> Motion:
    """`after`, which `sdirk2_step` has found, as a differentiable function of the others."""
    h = GAMMA * dt
    first = (after.velocity - motion.velocity - h * after.acceleration) / (dt - h)

    def repeat_stage(latest: Motion, inputs: tuple[Array, Array, Array]) -> tuple[Motion, None]:
        pressures, explicit_time, found = inputs
        start = _stage_start(motion, latest, explicit_time)
        return _stage(start, h, _solution(rod, start, h, pressures, found)), None

    stages = pressures, _explicit_times(dt), jnp.stack([first, after.acceleration])
    return jax.lax.scan(repeat_stage, motion, stages)[0]


def _explicit_times(dt: Array) -> Array:
    """How far each stage starts along the rates of the one before [s]."""
    return dt * np.array([0.0, 1 - GAMMA])


def _stage_start(motion: Motion, latest: Motion, explicit_time: Array) -> tuple[Array, Array]:
    """q0 and v0."""
    q0 = motion.shape + explicit_time * latest.velocity
    return q0, motion.velocity + explicit_time * latest.acceleration


def _stage(start: tuple[Array, Array], h: Array, acceleration: Array) -> Motion:
    velocity = start[1] + h * acceleration
    return Motion(start[0] + h * velocity, velocity, acceleration)


def _wave_time(rod: Equations) -> Array:
    """That of a lengthwise wave from base to tip [s]."""
    length, mass = rod.ds.sum(), rod.mass.sum()
    # A spine or a layer makes stretching far quicker than the bending that has to be accurate.
    bending = rod.law.bending[:, 0, 0].mean() * mass / rod.inertia[:, 0, 0].sum()
    return jnp.sqrt(mass * length / jnp.minimum(rod.law.axial.mean(), _STIFFEST * bending))


@jax.custom_jvp
def _solution(
    rod: Equations, start: tuple[Array, Array], h: Array, pressures: Array, found: Array
) -> Array:
    """A stage's acceleration, which has been `found` already."""
    return found


@_solution.defjvp
def _solution_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (rod, start, h, pressures, found), (d_rod, d_start, d_h, d_pressures, _) = primals, tangents
    motion, d_motion = jax.jvp(lambda s, h: _stage(s, h, found), (start, h), (d_start, d_h))

    def residual(rod: Equations, motion: Motion, pressures: Array) -> Array:
        return rod.residual(rod.kinematics(motion.shape), pressures, motion)

    @as_one_kernel
    def jacobians(rod: Equations, motion: Motion, pressures: Array) -> Any:
        pull_back = jax.vjp(lambda *given: residual(rod, *given), motion, pressures)[1]
        return jax.lax.map(pull_back, jnp.eye(rod.size))

    (by_q, by_rate, by_acceleration), by_pressure = jacobians(rod, motion, pressures)
    _, change = jax.jvp(lambda rod: residual(rod, motion, pressures), (rod,), (d_rod,))
    change += by_q @ d_motion.shape + by_rate @ d_motion.velocity + by_pressure @ d_pressures
    return found, -jnp.linalg.solve(by_acceleration + h * by_rate + h**2 * by_q, change)
