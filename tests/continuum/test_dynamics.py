import dataclasses

import jax
import numpy as np
import pytest
import scipy.linalg

import continuum
from continuum.interpreted import interpreted
from continuum.mechanics.state import Motion
from continuum.rod.iteration_matrix import iteration_matrix

STEP = np.array([80, 0, 0, 0, 60, 0, 0, 0, 100]) * 1e3


def step_response(arm, pressures, duration=1.0, rows=100):
    times = np.append(-0.01, np.linspace(0, duration, rows + 1))
    return continuum.simulate(arm, times, np.outer(times >= 0, pressures)).tip[1:]


def with_time_step(model, time_step):
    return dataclasses.replace(model, structure=model.structure._replace(time_step=time_step))


def test_the_step_response_ends_where_soromox_puts_it(make_arm):
    tip = step_response(make_arm(), STEP)[-1] * 1e3
    assert np.linalg.norm(tip - [-48.4, -10.2, 302.9]) < 0.4


def test_results_do_not_depend_on_the_time_step(make_arm):
    rod = continuum.model(make_arm())
    usual = step_response(rod, STEP)
    for other in (
        step_response(rod, STEP, rows=1300)[::13],
        step_response(with_time_step(rod, 5e-4), STEP),
    ):
        assert np.linalg.norm(other - usual, axis=1).max() < 0.002 * 0.3
    np.testing.assert_allclose(step_response(rod, STEP, rows=4), usual[::25], atol=1e-9)


@pytest.mark.parametrize("viscosity", [0, 2.2e3, 2e4, 1e7])
def test_no_amount_of_damping_blows_up_the_integrator(make_arm, viscosity):
    tips = step_response(make_arm(viscosity=viscosity), 1.5 * STEP)
    assert 1e-4 < np.linalg.norm(tips - tips[0], axis=1).max() < 0.15


@pytest.mark.slow
def test_a_violent_step_on_a_floppy_arm_is_followed(make_arm):
    rod = continuum.model(make_arm(young=0.12e6, viscosity=500, repeat=1))
    usual, fine = (step_response(m, [150e3, 0, 0], 0.3) for m in (rod, with_time_step(rod, 1e-4)))
    assert np.linalg.norm(usual - fine, axis=1).max() < 0.01 * 0.1


@pytest.mark.parametrize("repeat", [1, 4])
def test_frequency_and_damping_do_not_depend_on_how_the_arm_is_cut(make_arm, repeat):
    arm = make_arm("weightless", repeat=repeat, length=0.6 / repeat, radius=0.005, chambers=None)
    mass, damping, stiffness, _, _ = continuum.model(arm).linearise([])
    flexibilities, shapes = scipy.linalg.eigh(mass, stiffness)
    euler_bernoulli = 1.8751**2 / 0.6**2 * np.sqrt(0.5e6 * 0.005**2 / 4 / 1070)
    assert flexibilities[-1] ** -0.5 == pytest.approx(euler_bernoulli, rel=1e-3)
    assert shapes[:, -1] @ damping @ shapes[:, -1] == pytest.approx(2e3 / 0.5e6)


@pytest.mark.slow
def test_an_overdamped_arm_relaxes_with_viscosity_over_modulus(make_arm):
    tips = step_response(make_arm("weightless", viscosity=0.25e6, repeat=1), np.full(3, 1e5), 0.5)
    final = continuum.model(make_arm(repeat=1), "pcc").tip(np.full(3, 1e5))[2]
    assert (tips[-1, 2] - 0.1) / (final - 0.1) == pytest.approx(1 - np.exp(-1), rel=1e-3)


def test_lags_creep_and_delay_follow_their_closed_form(make_arm):
    arm = make_arm(repeat=1)
    timing = {"regulator_lag": 0.06, "lag": 0.02, "delay": 0.035, "creep": 0.2, "creep_time": 0.5}
    arm = arm.model_copy(update={"calibration": arm.fit.model_copy(update=timing)})
    pcc = continuum.model(arm, "pcc")
    moved = (step_response(pcc, np.full(3, 1e5))[:, 2] - 0.1) / (pcc.tip(np.full(3, 1e5))[2] - 0.1)
    time, lags = np.maximum(np.linspace(0, 1, 101) - 0.035, 0), [0.06, 0.02, 0.5]
    expected = 1 - sum(
        (1 - 0.4 / a) / np.prod([1 - b / a for b in lags if b != a]) * np.exp(-time / a)
        for a in lags
    )
    np.testing.assert_allclose(moved, expected, atol=1e-3)


@pytest.mark.slow
def test_a_rollout_is_differentiable(make_arm):
    rod, times = continuum.model(make_arm(repeat=1)), np.linspace(0, 0.05, 6)

    def final_x(pressure, stiffening):
        stiffer = dataclasses.replace(
            rod, body=rod.body._replace(young=rod.body.young * stiffening)
        )
        return continuum.simulate(stiffer, times, pressure * np.outer(times > 0, [1, 0, 0])).tip[
            -1, 0
        ]

    expected = [
        (final_x(4e4 + 1, 1.0) - final_x(4e4 - 1, 1.0)) / 2,
        (final_x(4e4, 1 + 1e-5) - final_x(4e4, 1 - 1e-5)) / 2e-5,
    ]
    np.testing.assert_allclose(jax.grad(final_x, (0, 1))(4e4, 1.0), expected, rtol=1e-5)


@pytest.mark.slow
def test_the_whip_of_a_60_to_1_taper_is_followed(make_arm):
    def segment(radius):
        chambers = {"count": 3, "radius": radius / 3, "offset": 0.55 * radius, "max_pressure": 15e4}
        return make_arm(repeat=1, length=0.05, radius=radius, chambers=chambers).segments[0]

    arm = continuum.Arm(mount="hanging", segments=list(map(segment, np.geomspace(0.03, 5e-4, 6))))
    rod, step = continuum.model(arm), np.tile([5e4, 0, 0], 6)
    usual = step_response(rod, step, 0.3, 30)
    # The thin end then lashes chaotically, so only the start can be held against a finer step.
    fine = step_response(with_time_step(rod, 1e-4), step, 0.1, 10)
    assert np.linalg.norm(usual[:11] - fine, axis=1).max() < 0.01 * 0.3
    assert np.linalg.norm(usual, axis=1).max() < 1.1 * 0.3


@pytest.mark.parametrize(
    ("tolerance", "within"), [(2e-3, 2e-3), pytest.param(1e-5, 1e-4, marks=pytest.mark.slow)]
)
def test_the_tolerance_trades_accuracy_for_work(make_arm, tolerance, within):
    rod = continuum.model(make_arm())
    other = rod.with_tolerance(tolerance)
    looser = tolerance > rod.tolerance
    assert (other.time_step > rod.time_step) == looser
    assert (other.straight().size < rod.straight().size) == looser
    assert other.resized is other
    back = other.with_tolerance(2e-4)
    assert (back.time_step, back.resolution) == (pytest.approx(rod.time_step), rod.resolution)

    fine = with_time_step(rod if looser else continuum.model(make_arm(), refine=3), 5e-4)
    errors = np.linalg.norm(step_response(other, STEP) - step_response(fine, STEP), axis=1)
    assert np.sqrt((errors**2).mean()) < within


@pytest.mark.parametrize("tolerance", [0, -1e-3, 2, float("nan"), "2 mm", None])
def test_a_tolerance_that_is_no_small_share_is_refused(make_arm, tolerance):
    with pytest.raises(continuum.InputError, match="the tolerance must be a number from"):
        continuum.model(make_arm()).with_tolerance(tolerance)


def test_a_traced_model_cannot_change_its_tolerance(make_arm):
    with pytest.raises(continuum.InputError, match="before the model goes into jit"):
        jax.jit(lambda rod: rod.with_tolerance(1e-3))(continuum.model(make_arm()))


@pytest.mark.parametrize("repeat", [3, 12])
def test_an_iteration_matrix_serves_after_the_arm_has_bent(make_arm, repeat):
    """Each Newton iteration must shrink the error."""
    model, h = continuum.model(make_arm(repeat=repeat)), 0.003
    rod, vented, random = model.prepared.rod, np.zeros(3 * repeat), np.random.default_rng(0)
    bent = 0.2 * random.uniform(-1, 1, rod.size) * (np.arange(rod.size) < rod.grid.turning)
    error = random.normal(size=rod.size)

    @interpreted
    def left_over(rod, then, now, error):
        at, still = rod.kinematics(now), 0 * error
        exact = rod.mass_matrix(at) + h * rod.damping_matrix()
        exact += h**2 * rod.stiffness_matrix(at, vented)
        kept = iteration_matrix(rod, Motion(then, still, still), vented, h)
        unprojected = kept.factor.solve(rod.grid, exact @ error, np.zeros((6, repeat)))[0]
        errors = error, error - kept.solve(rod, at, exact @ error), error - unprojected
        return [(each @ exact @ each) ** 0.5 for each in errors]

    before, projected, unprojected = left_over(rod, bent, 1.3 * bent, error)
    assert projected < 0.1 * before
    assert unprojected > 3 * projected

    circle = 2 * np.pi * (np.arange(rod.size) == model.low_order_coordinates[5])
    before, projected, _ = left_over(rod, circle, circle, error)
    assert projected < 0.1 * before


@pytest.mark.slow
def test_a_motions_second_derivative_is_that_of_its_gradient(make_arm):
    rod, times = continuum.model(make_arm(repeat=1)), np.linspace(0, 0.1, 11)

    def height(share):
        program = share * np.outer(times > 0, [60e3, 0, 0])
        return continuum.simulate(rod, times, program).tip[-1, 2]

    with jax.enable_x64(True):
        slope = jax.jit(jax.grad(height))
        expected = float(slope(1.01) - slope(0.99)) / 0.02
        assert float(jax.jit(jax.hessian(height))(1.0)) == pytest.approx(expected, rel=0.01)
