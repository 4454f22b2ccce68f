import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import continuum
from continuum.inverse.workspace import tips_and_jacobians


@pytest.fixture(scope="module", params=["pcc", "rod"])
def model(request):
    return continuum.model(continuum.load_arm(continuum.example_file()), request.param)


def test_reachable_targets_are_reached(model):
    targets = model.tip(np.random.default_rng(0).beta(0.5, 0.5, (200, 9)) * model.limits)
    found = continuum.solve_ik(model, targets)
    assert found.converged.all()
    assert np.linalg.norm(model.tip(found.pressures) - targets, axis=1).max() <= 1e-5


def test_a_batch_gives_what_single_calls_give(model):
    targets = np.asarray(model.tip(np.random.default_rng(1).uniform(size=(40, 9)) * model.limits))
    batch = continuum.solve_ik(model, targets)
    for row in (0, 33, 39):
        single = continuum.solve_ik(model, targets[row])
        np.testing.assert_allclose(single.pressures, batch.pressures[row], atol=1e-3)


def test_jacobians_match_finite_differences(model):
    pressures = np.linspace(0.1, 0.9, 9) * model.limits
    _, jacobian = tips_and_jacobians(model, pressures[None])
    more, less = (model.tip(pressures + side * 10 * np.eye(9)) for side in (1, -1))
    np.testing.assert_allclose(jacobian[0], (more - less).T / 20, atol=1e-3 * abs(jacobian).max())


def test_a_path_is_smooth_through_the_straight_pose(model):
    there, back = np.random.default_rng(1).uniform(size=(2, 9)) * model.limits
    share = np.linspace(-1, 1, 201)[:, None]
    known = np.maximum(-share, 0) * there + np.maximum(share, 0) * back
    found = continuum.solve_path(model, model.tip(known))
    assert found.converged.all()
    # The pressures that made the path show how small the steps can be.
    assert abs(np.diff(found.pressures, axis=0)).max() < 3 * abs(np.diff(known, axis=0)).max()


def test_the_answer_stays_near_a_guess(model):
    guess = np.linspace(0.1, 0.9, 9) * model.limits
    found = continuum.solve_ik(model, model.tip(guess) + 5e-4, guess=guess)
    assert found.converged is True
    assert 0 < np.abs(found.pressures - guess).max() < 5e3


@given(st.tuples(*[st.floats(-10, 10)] * 3), st.floats(-1e7, 1e7))
def test_no_target_or_guess_breaks_a_limit(model, target, guess):
    found = continuum.solve_ik(model, target, guess=np.full(9, guess))
    assert (found.pressures >= 0).all()
    assert (found.pressures <= model.limits).all()
    assert found.error == pytest.approx(np.linalg.norm(found.tip - target))


def test_out_of_reach_gives_the_nearest_pose():
    model = continuum.model(continuum.load_arm(continuum.example_file("actuator")), "pcc")
    grid = np.array(list(itertools.product(np.linspace(0, model.limits[0], 40), repeat=3)))
    targets = np.array([[0, 0, 0.2], [0.1, 0.05, 0.02], [0, 0, 0.05], [-0.07, 0.01, 0.1]])
    nearest = np.linalg.norm(np.asarray(model.tip(grid))[:, None] - targets, axis=-1).min(0)
    found = continuum.solve_ik(model, targets)
    assert not found.converged.any()
    assert (found.error <= nearest + 2e-5).all()


@pytest.mark.parametrize("target", [[0, 0], [0, np.nan, 0.3], np.zeros((2, 2, 3))])
def test_bad_targets_are_refused(model, target):
    with pytest.raises(continuum.InputError, match="targets must be"):
        continuum.solve_ik(model, target)


@pytest.mark.slow
def test_answers_for_an_arm_that_buckles_are_the_poses_that_it_falls_into(make_arm):
    with pytest.warns(continuum.SoftarmWarning, match="buckles"):
        model = continuum.model(make_arm(mount="upright", repeat=1, payload=0.7))
    targets = model.tip(np.random.default_rng(0).uniform(size=(10, 3)) * model.limits)
    found = continuum.solve_ik(model, targets)
    assert found.converged.mean() >= 0.9
    np.testing.assert_allclose(model.tip(found.pressures), found.tip, atol=2e-6)
