"""The hand-written derivatives of the estimator and the MPC, against autodiff or differences."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.signal
from scipy.spatial.transform import Rotation

import continuum
from continuum.models import TIP, TipForce
from controllers import Effect, RandomWalk, Sighting
from controllers.estimation import kalman, linearisation, noise
from controllers.estimation.estimator import Estimator
from controllers.estimation.measurements import Outputs
from controllers.laws import mpc_cost
from controllers.motion.scales import Scales

SCALES = Scales(length=0.08, omega=40.0, lag=0.05, travel=0.03, span=np.full(3, 1e5))
PRESSURES = np.array([6e4, 1e4, 3e4])


@pytest.fixture(scope="module")
def arm():
    rough = continuum.load_arm(continuum.example_file("actuator"))
    fit = {"regulator_lag": 0.06, "creep": 0.1, "marker": (0.002, 0.001, 0.004)}
    fit |= {"rotation": (0.6, 0.0, 0.8, 0.0)}
    return rough.model_copy(update={"calibration": rough.fit.model_copy(update=fit)})


def test_the_modal_responses_solve_their_equation(float64):
    for omega_squared, damping in (100.0, 3.0), (100.0, 20.0), (100.0, 70.0):
        # The states are z, its rate, the input and its rate.
        system = [[0, 1, 0, 0], [-omega_squared, -damping, 1, 0], [0, 0, 0, 1], [0, 0, 0, 0]]
        exact = scipy.linalg.expm(0.13 * np.array(system))[0, [2, 1, 3]]
        np.testing.assert_allclose(
            linearisation.responses(omega_squared, damping, 0.13), exact, 1e-6
        )


def test_the_planned_motion_leaves_out_the_response_to_the_force_that_is_lacking(float64):
    random, times = np.random.default_rng(0), 0.02 * np.arange(mpc_cost.STEPS + 1)
    omega_squared, damping = np.array([150.0, 900.0]), np.array([2.0, 70.0])
    shapes = (2, 3), (6, 2), (6, 3), (2, 2), (len(times), 2), (len(times), 3)
    actuation, output, feedthrough, participation, q, p = map(random.standard_normal, shapes)
    q[0], p[0] = 0, 0
    z = q @ participation.T
    for mode, force in enumerate((omega_squared * z - p @ actuation.T).T):
        system = [1], [1, damping[mode], omega_squared[mode]]
        z[:, mode] -= scipy.signal.lsim(system, force, times)[1]
    modes = linearisation.Modes(
        omega_squared, damping, actuation, output, feedthrough, participation, *[None] * 4
    )
    found = jax.jit(mpc_cost.planned_motion)(modes, mpc_cost.PlannedChange(q[1:], p[1:]), 0.02)
    np.testing.assert_allclose(found, (z @ output.T + p @ feedthrough.T)[1:, :3], atol=1e-6)


def test_the_outputs_rates_are_those_of_their_interpolation():
    transition, outputs = np.random.default_rng(0).normal(size=(2, 3, 3))
    history = kalman.Filter(0.0, outputs, kalman.Gaussian(np.arange(3.0), np.eye(3)))
    history.append(0.1, transition, np.zeros(3), outputs.T)
    early, late = (history.outputs_at(0, time) for time in (0.03, 0.04))
    np.testing.assert_allclose(history.rates(0), (late - early) @ np.arange(3.0) / 0.01)


def test_an_orientation_measures_the_small_turn_to_it(arm):
    effects = noise.effect_matrices(noise.usual_disturbances(arm, SCALES), 3)
    outputs, turn = Outputs(arm, continuum.model(arm), effects), np.array([1e-5, -2e-5, 3e-5])
    seen = Rotation.from_rotvec([0.3, 0.5, -0.2])
    axes = (Rotation.from_rotvec(turn) * seen).as_matrix().T
    sighting = Sighting("orientation", seen.as_quat(scalar_first=True), 0.0)
    rows = outputs.measurement(sighting, np.r_[0, 0, 0, axes.ravel()][:, None], 0.0).rows
    np.testing.assert_allclose(np.abs(rows[:, 0]), np.abs(turn) * arm.length / 4, rtol=1e-6)


@pytest.mark.slow
def test_the_mpcs_quadratic_has_the_derivatives_of_its_cost(arm, float64):
    """The drive is linear here, so the Gauss-Newton Hessian is the true one."""
    estimator = Estimator(arm, continuum.model(arm), SCALES, 0.01)
    at, random = estimator.warm_up(np.zeros(3)), np.random.default_rng(0)
    horizon = mpc_cost.horizon_for(SCALES, arm.bounds, 0.01, pointing=True)
    constants, start = jax.tree.map(
        jnp.asarray, ((horizon, estimator.supply_model), (at.modes, at.state, at.supply))
    )
    knots, forward = random.uniform(0.2, 0.6, (2, 9, 3))
    aims = random.normal(0, 0.01, (24, 6))
    weight = mpc_cost.input_weights(at.jacobian * arm.limits, 3)

    def cost(free):
        u = jnp.vstack([knots[:1], free.reshape(8, 3)])
        errors = (mpc_cost.predict(*constants, start, u)[0] - aims) * horizon.weights
        effort = jnp.vdot(u - forward, horizon.effort @ (u - forward) @ weight)
        return ((errors**2).sum() + effort) / 2

    quadratic = jax.jit(mpc_cost.quadratic)
    hessian, gradient, minimum, _ = quadratic(
        constants, start, knots, aims, forward * arm.limits, at.jacobian
    )
    exact = jax.jit(lambda x: (jax.hessian(cost)(x), jax.grad(cost)(x)))(np.zeros(24))
    np.testing.assert_allclose(hessian, exact[0], rtol=1e-6, atol=1e-9 * exact[0].max())
    np.testing.assert_allclose(gradient, exact[1], rtol=1e-6)
    np.testing.assert_allclose(minimum, -np.linalg.solve(*exact), atol=1e-5)


class Spring(NamedTuple):
    anchor: np.ndarray
    stations = ((0, 0.5),)

    def wrench(self, positions, rotations):
        return jnp.pad(20 * (self.anchor - positions), ((0, 0), (0, 3)))


class Pushes:
    noise = RandomWalk(np.ones(6))

    def effect(self, x):
        return Effect(loads=(TipForce(x[:3]), Spring(x[3:])))


@pytest.mark.slow
def test_the_filters_model_has_the_static_derivatives_of_the_rod(arm, float64):
    rod, x = continuum.model(arm), np.array([0.02, -0.01, 0.03, 0.03, 0.002, -0.01])
    model = Outputs(arm, rod, noise.effect_matrices([Pushes()], 3)).model

    def statics(pressures, x):
        loaded = rod.with_loads(*Pushes().effect(x).loads)
        q = loaded.equilibrium(pressures)[0]
        axes = (rod.frame.rotation @ loaded.poses(q, TIP)[1][0]).T
        return jnp.append(loaded.marker(q), axes), q

    exact, q = jax.jit(jax.jacfwd(statics, (0, 1), has_aux=True))(PRESSURES, x)
    state = np.r_[np.zeros(20), x, 1]
    point = jax.jit(type(model).linearise)(model, PRESSURES, state, q, 0 * q, 0.0)
    found = point.deflections_by_pressure[:12], point.deflections[:12, 20:-1]
    for ours, theirs in zip(found, exact, strict=True):
        scale = np.abs(theirs).max(0)
        np.testing.assert_allclose(ours / scale, theirs / scale, atol=2e-3)
