"""Pressure bounds have two ends: a chamber that may also be evacuated."""

import contextlib

import numpy as np
import pytest

import continuum
import controllers

BOTH_WAYS = {
    "count": 3,
    "radius": 0.005,
    "offset": 0.008,
    "min_pressure": -6e4,
    "max_pressure": 2e4,
}


def test_inverse_kinematics_uses_the_vacuum_and_keeps_both_bounds(make_arm):
    model = continuum.model(make_arm(repeat=1, chambers=BOTH_WAYS), "pcc")
    pressures = np.array([-5e4, 1e4, -2e4])
    found = continuum.solve_ik(model, model.tip(pressures), tolerance=1e-7)
    np.testing.assert_allclose(found.pressures, pressures, atol=10)
    assert continuum.solve_ik(model, [0, 0, 0.05]).pressures.tolist() == [-6e4] * 3
    assert continuum.solve_ik(model, [0, 0, 0.05], limits=3e4).pressures.tolist() == [-3e4] * 3
    with pytest.warns(continuum.SoftarmWarning, match="limits of -60 to 20 kPa"):
        model.tip([-7e4, 0, 0])


@pytest.mark.slow
@pytest.mark.parametrize("controller", ["simple", "predictive"])
def test_it_tracks_with_vacuum_on_a_rig_that_has_it(make_arm, tmp_path, controller):
    arm = make_arm(repeat=1, chambers=BOTH_WAYS)
    path = controllers.named_path(arm, size=0.004, period=5, laps=1)
    run = controllers.track(arm, path, "sim", tmp_path / "a", controller=controller)
    blind = controllers.track(arm, path, "sim", tmp_path / "b", controller="open-loop")
    assert run.true_rms < blind.true_rms / 3
    assert -6e4 <= run.log.commands.min() < -3e4
    assert np.abs(run.log.commands[[0, -1]]).max() < 3e3  # from vented to vented

    rig = controllers.SimulatedRig(arm)
    rig.bounds = continuum.Bounds(0, np.inf)  # a lab's rig that says it has no vacuum
    with pytest.raises(continuum.ReachError):
        controllers.track(arm, path, rig, tmp_path / "c")


class Greedy:
    """A user's controller that asks for far too much pressure, and then far too much vacuum."""

    def start(self):
        return None

    def step(self, state, reference, estimate):
        return None, np.full(3, 1e6 if reference.time < -6.5 else -1e6)


class Lab:
    """The `sim` rig, which keeps what it was sent, and meets `trouble` once it is evacuated."""

    def __init__(self, arm, trouble):
        self.rig, self.trouble, self.calls = controllers.SimulatedRig(arm), trouble, []

    def step(self, pressures, dt):
        self.calls.append(pressures)
        if self.trouble and len(self.calls) > 400:
            raise self.trouble
        return self.rig.step(pressures, dt)

    def vent(self):
        self.calls.append(None)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::continuum.SoftarmWarning")
@pytest.mark.parametrize("trouble", [None, KeyboardInterrupt, OSError])
@pytest.mark.parametrize("controller", ["open-loop", "simple", "predictive", Greedy()])
def test_a_target_beyond_the_vacuum_breaks_no_bound_and_ends_vented(
    make_arm, tmp_path, controller, trouble
):
    arm = make_arm(repeat=1, chambers=BOTH_WAYS | {"max_pressure": 0})
    far, lab = controllers.Path([0, 2], [[0, 0, 0.08], [0, 0, 0.11]]), Lab(arm, trouble)
    endings = {None: contextlib.nullcontext(), KeyboardInterrupt: pytest.raises(KeyboardInterrupt)}
    with endings.get(trouble) or pytest.raises(continuum.RigError):
        controllers.track(arm, far, lab, tmp_path, controller=controller, saturate=True)
    sent = np.array([each for each in lab.calls if each is not None])
    assert lab.calls[-1] is None and not sent[0].any()
    assert -6e4 <= sent.min() < -5.5e4 and sent.max() == 0
    assert trouble or np.abs(sent[-1]).max() <= 4 * 6e4 * 0.01 + 1  # one step from zero
