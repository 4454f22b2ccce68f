"""The rod in time: a two-stage, second-order, L-stable implicit Runge-Kutta step (SDIRK2).

Stiff stretch and shear modes and any amount of damping are stable at any step. A fixed count of
Newton iterations keeps the step differentiable in both directions.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.models.base import Motion
from continuum.models.rod.mechanics import Mechanics
from continuum.models.rod.statics import back_substitute, factorise, size_of

FIRST_STAGE = 1 - np.sqrt(0.5)  # as a share of the step
_ITERATIONS = 2
_TOLERANCE = 2e-4  # on the last Newton correction of a step [rad]


def advance(rod: Mechanics, motion: Motion, acting: Array, dt: Array) -> tuple[Motion, Array]:
    """The motion after `dt`, and whether it converged. `acting` is (2, channels), by stage."""
    h = FIRST_STAGE * dt
    midway = rod.pose(motion.shape + dt / 2 * motion.velocity)
    stiffness = rod.stiffness(midway, acting[0])
    factor = factorise(rod.mass_matrix(midway) + h * rod.project(rod.viscosity) + h**2 * stiffness)

    def solve_stage(latest: Motion, inputs: tuple[Array, Array]) -> tuple[Motion, Array]:
        pressures, lead = inputs
        shape = motion.shape + lead * latest.velocity
        velocity = motion.velocity + lead * latest.acceleration

        def moved(acceleration: Array) -> Motion:
            new_velocity = velocity + h * acceleration
            return Motion(shape + h * new_velocity, new_velocity, acceleration)

        def newton(acceleration: Array, _: None) -> tuple[Array, Array]:
            trial = moved(acceleration)
            residual = rod.residual(rod.pose(trial.shape), pressures, trial)
            correction = back_substitute(factor, residual)
            return acceleration - correction, correction

        acceleration, corrections = jax.lax.scan(newton, latest.acceleration, length=_ITERATIONS)
        return moved(acceleration), corrections[-1]

    after, corrections = jax.lax.scan(solve_stage, motion, (acting, jnp.array([0.0, dt - h])))
    return after, size_of(rod, h**2 * corrections[-1]) < _TOLERANCE
