"""A learned policy as a controller, and its file."""

import json
import pickle
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import continuum
import controllers
from continuum.inverse import tips_and_jacobians

ACTUATOR = continuum.example_file("actuator")
ARM = continuum.load_arm(ACTUATOR)


@pytest.fixture(scope="module")
def integral():
    """One linear layer: the command gains a share of what would take out the error."""
    jacobian = tips_and_jacobians(continuum.model(ARM), ARM.limits[None] / 2)[1][0]
    per_action = jacobian * ARM.limits / 2 / (ARM.length / 5)
    weights = np.zeros((15, 3))
    weights[3:6], weights[12:] = 0.12 * np.linalg.inv(per_action).T, np.eye(3)
    return controllers.NetworkPolicy([(weights, np.zeros(3))], ARM)


def point(seconds):
    target = continuum.model(ARM).tip(ARM.limits * [0.6, 0.4, 0.4])
    return controllers.Path(np.array([0, seconds]), np.array([target, target]))


def test_a_stored_policy_runs_from_the_command_line_and_the_run_keeps_it(softarm, integral):
    integral.save("mine.npz")
    line = "track", ACTUATOR, "circle", "--laps", "0.1", "--controller", "mine.npz", "--json"
    done = softarm(*line, "-o", "run")
    assert done.status == 0, done.err
    assert json.loads(done.out)["controller"] == "a policy trained to reach"
    assert controllers.load_run("run").true_max < 0.03 * ARM.length
    kept = controllers.load_policy("run/policy.npz")
    np.testing.assert_array_equal(kept.layers[0][0], integral.layers[0][0])
    assert (kept.task, kept.rate, kept.arm) == ("reach", 20, ARM)

    refused = softarm(*line, "--rate", "50", "-o", "other")
    assert refused.status == 2 and "--rate 60" in refused.err and not Path("other").exists()


def test_a_policy_sees_on_a_rig_what_it_saw_in_its_environment(integral, tmp_path):
    """Held at one target, both end with that target and no error, under nearly one command."""

    class Spy(controllers.Policy):
        def act(self, observation):
            seen.append(observation)
            return integral.act(observation)

    env = gymnasium.make(
        "experiments.environments:softarm/Reach-v0", arm=ARM, spread=0, duration=2.5
    )
    seen, (observation, info) = [], env.reset(seed=0)
    for _ in range(49):
        observation = env.step(integral.act(observation))[0]

    same = {"stiffness": 1, "strength_error": 0, "direction_error": 0}
    arm = continuum.Arm(**dict(ARM) | {"simulated_plant": same})
    path = controllers.Path(np.array([0, 0.5]), np.array([info["target"]] * 2))
    controllers.track(arm, path, "sim", tmp_path, controller=Spy())
    assert len(seen) == pytest.approx(20 * (7 + 0.5 + 2), abs=2)
    on_rig = seen[20 * 7 + 5]
    assert on_rig.dtype == np.float32
    np.testing.assert_allclose(on_rig[:3], observation[:3], atol=1e-6)
    np.testing.assert_allclose(on_rig[3:6], observation[3:6], atol=0.06)
    np.testing.assert_allclose(on_rig[12:], observation[12:], atol=0.15)


def test_a_wild_policy_keeps_to_the_limits_and_a_nan_vents_the_arm(tmp_path):
    (tmp_path / "wild.py").write_text(
        "import controllers\n"
        "class Wild(controllers.Policy):\n"
        "    task, calls = 'track', 0\n"
        "    def act(self, observation):\n"
        "        assert observation.shape == (24,)\n"
        "        self.calls += 1\n"
        "        return [1e9 if self.calls < 12 else float('nan'), -1e9, 0]\n"
    )

    class Rig(controllers.SimulatedRig):
        def vent(self):
            self.vented = True

    rig = Rig(ARM)
    with pytest.raises(continuum.SoftarmError, match="3 finite numbers"):
        controllers.track(
            ARM, point(1), rig, tmp_path / "run", controller=f"{tmp_path}/wild.py:Wild"
        )
    commands = continuum.read_log(tmp_path / "run/log.csv").commands
    np.testing.assert_allclose(commands[-1], [110e3, 0, 55e3], atol=1)
    assert rig.vented and np.diff(commands, axis=0).max() < 4 * 110e3 / 100 + 1


def test_a_policy_for_another_arm_or_task_is_refused(integral):
    loaded = ARM.model_copy(update={"payload": 0.01})
    channels = [each.model_copy(update={"chamber": 4 - each.chamber}) for each in ARM.fit.channels]
    fit = ARM.fit.model_copy(update={"channels": tuple(channels)})
    for arm, words in (loaded, "payload"), (ARM.model_copy(update={"calibration": fit}), "hoses"):
        with pytest.raises(continuum.InputError, match=f"another arm.*{words}"):
            controllers.Servo(arm, controller=integral)
    pressing = controllers.Path(np.array([0, 1]), np.zeros((2, 3)), force=np.array([0.1, 0, 0]))
    with pytest.raises(continuum.InputError, match="cannot hold a path's force"):
        controllers.Servo(ARM, pressing, controller=integral)
    for task, words in ("grasp", "must see its object"), ("track", "24 observations"):
        with pytest.raises(continuum.InputError, match=words):
            controllers.NetworkPolicy(integral.layers, ARM, task)


def test_a_file_that_is_no_policy_is_refused(integral, tmp_path):
    integral.save(file := tmp_path / "policy.npz")
    whole, arrays = file.read_bytes(), dict(np.load(file))
    for content in b"", whole[:200], pickle.dumps(arrays):
        file.write_bytes(content)
        with pytest.raises(continuum.InputError, match="not a policy that softarm stored"):
            controllers.load_policy(file)
    for change, words in [
        ({"format": 2}, "Upgrade softarm"),
        ({"biases1": np.full(3, np.nan)}, "finite"),
        ({"task": np.array({"pickled": 1})}, "not a policy"),
    ]:
        np.savez(file, **arrays | change)
        with pytest.raises(continuum.InputError, match=words):
            controllers.load_policy(file)
