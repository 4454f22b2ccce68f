"""The learning environments. Episodes of up to 2.5 s on one arm share their compiled code."""

import subprocess
import sys
import warnings
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from scipy.spatial.transform import Rotation

import continuum
from continuum.arm.fitted import ChannelFit
from continuum.contact.objects import roll_pitch_yaw
from experiments.environments import Grasp, Reach, Track, interface
from experiments.environments.grasp import gripper
from experiments.environments.variation import Ranges

ACTUATOR = continuum.example_file("actuator")
ARM = continuum.load_arm(ACTUATOR)
QUICK = {"arm": ARM, "duration": 0.25}
TURN = Rotation.from_rotvec([0.3, -2.0, 0.9])


def make(name="Reach", **options):
    return gymnasium.make(f"experiments.environments:softarm/{name}-v0", **options)


def calibrated(arm=ARM, **values):
    frame = {"rotation": tuple(TURN.as_quat(scalar_first=True)), "origin": (0.2, -0.1, 0.6)}
    frame["channels"] = tuple(ChannelFit(chamber=n + 1) for n in range(arm.channels))
    return arm.model_copy(update={"calibration": arm.fit.model_copy(update=frame | values)})


def assert_passes_the_checker(env):
    with warnings.catch_warnings(action="error"):
        check_env(env.unwrapped)


@pytest.mark.parametrize("name", ["Reach", "Track"])
def test_gymnasiums_checker_has_nothing_to_say(name):
    assert_passes_the_checker(make(name, arm=ACTUATOR, duration=1))


def test_the_arm_moves_as_simulate_has_it_with_its_lags_and_dead_time():
    arm = calibrated(regulator_lag=0.04, regulator_delay=0.01, lag=0.02, delay=0.02, latency=0.02)
    env, steps = make(arm=arm, spread=0, duration=1), np.arange(1, 11) / 20
    env.reset(seed=0)
    tips = [env.step([5, -1, 0])[4]["position"] for _ in steps]  # the 5 is clipped to the limit

    times = np.arange(-1, 501) / 1000
    program = np.minimum(4 * 110e3 * times.clip(0)[:, None], [110e3, 0, 55e3])  # the slew limit
    wanted = continuum.simulate(continuum.model(arm), times, program).tip[51::50]
    assert np.ptp(wanted, axis=0).max() > 0.03
    np.testing.assert_allclose(tips, wanted, atol=5e-4)


def test_the_sensor_is_as_late_and_as_noisy_as_the_calibration_says():
    late = make(**QUICK | {"arm": calibrated(latency=0.2), "duration": 1, "noise": 0, "spread": 0})
    first, errors = late.reset(seed=0)[0][3:6], []
    for _ in range(6):
        errors.append(np.abs(late.step([1, -1, -1])[0][3:6] - first).max())
    assert max(errors[:4]) < 1e-6 < 0.01 < errors[-1]

    env = make(**QUICK | {"arm": calibrated(tip_error=1e-3)})
    misses = []
    for seed in range(150):
        observation, info = env.reset(seed=seed)
        error = TURN.inv().apply(info["target"] - info["position"])
        misses.append(observation[3:6] * ARM.length / 5 - error)
    assert np.sqrt(np.square(misses).sum(1).mean()) == pytest.approx(1e-3, rel=0.1)


def test_arms_are_drawn_from_the_calibrations_intervals(float64):
    errors = {"stiffness_error": 0.1, "bending_error": 0.01, "turn_error": 0.02, "lag_error": 0.005}
    arm = calibrated(lag=0.03, damping_error=0.05, **errors)
    ranges, model = Ranges.of(arm, 1), continuum.model(arm)

    def changes(key):
        drawn = ranges.draw(key).applied_to(model)
        new, old = drawn.body, model.body
        stiffness = jnp.log(new.young / old.young)[0]
        bending = jnp.log(new.chamber_area / old.chamber_area)[0] - stiffness
        turn = jnp.arctan2(*new.chamber_centre[0, ::-1])
        damping = jnp.log(new.retardation / old.retardation)[0]
        return jnp.array([stiffness, bending, turn, drawn.drive.lag[0] - 0.03, damping])

    drawn = jax.jit(jax.vmap(changes))(jax.random.split(jax.random.key(0), 2000))
    ends = 1.96 * np.array([*errors.values(), 0.05])
    np.testing.assert_allclose([-np.min(drawn, 0), np.max(drawn, 0)], [ends, ends], rtol=0.01)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_batch_is_gymnasiums_own_loop_over_single_environments(mode):
    name = "experiments.environments:softarm/Reach-v0"
    ours = gymnasium.make_vec(name, 3, autoreset_mode=mode, **QUICK)
    theirs = gymnasium.make_vec(name, 3, "sync", {"autoreset_mode": mode}, **QUICK)

    def assert_same(first, second):
        if isinstance(first, dict):
            assert first.keys() == second.keys()
            first, second = ([each[key] for key in sorted(each)] for each in (first, second))
        if isinstance(first, list | tuple) or getattr(first, "dtype", None) == np.dtype(object):
            for pair in zip(first, second, strict=True):
                assert_same(*pair)
        else:
            assert first == pytest.approx(second, abs=1e-6)

    assert_same(ours.reset(seed=4), theirs.reset(seed=4))
    ends = 0
    for actions in np.random.default_rng(0).uniform(-1, 1, (12, 3, 3)).astype(np.float32):
        assert_same(result := ours.step(actions), theirs.step(actions))
        assert result[0] in ours.observation_space
        ends += result[3].all()
        if result[3].any() and mode is AutoresetMode.DISABLED:
            for mask in [True, False, False], [False, True, True]:
                pair = (env.reset(options={"reset_mask": np.array(mask)}) for env in (ours, theirs))
                assert_same(*(observations for observations, _ in pair))
    assert ends == 2


def test_lanes_that_are_shared_between_cores_give_what_they_give_on_one(monkeypatch):
    monkeypatch.setattr(interface, "_FEWEST_FOR_A_THREAD", 3)
    monkeypatch.setattr(interface, "cores", lambda: 2)
    split, whole = (gymnasium.make_vec("softarm/Reach-v0", lanes, **QUICK) for lanes in (6, 3))
    split.reset(seed=0), whole.reset(seed=3)
    for actions in np.random.default_rng(0).uniform(-1, 1, (3, 6, 3)):
        np.testing.assert_array_equal(split.step(actions)[0][3:], whole.step(actions[3:])[0])


def test_a_lane_that_fails_is_truncated_alone_and_starts_again():
    healthy, broken = (gymnasium.make_vec("softarm/Reach-v0", 3, **QUICK) for _ in range(2))
    healthy.reset(seed=0), broken.reset(seed=0)
    broken.episodes.body.motion.velocity[1] = 1e9
    actions = np.zeros((3, 3))
    wanted, (observations, rewards, _, truncated, infos) = (
        healthy.step(actions),
        broken.step(actions),
    )
    assert truncated.tolist() == [False, True, False]
    assert infos["failure"][0] == "" and "too violent" in infos["failure"][1]
    assert np.isfinite(observations).all() and np.isfinite(rewards).all()
    np.testing.assert_array_equal(observations[0], wanted[0][0])
    broken.step(actions)
    *_, truncated, infos = broken.step(actions)
    assert not truncated.any() and not any(infos["failure"])


def rollout(task, episode, actions):
    def step(episode, action):
        episode = task.step(episode, action)
        return episode, episode.reward

    last, rewards = jax.lax.scan(step, episode, actions)
    return rewards.sum(), last


def test_a_float32_program_can_jit_vmap_and_scan_it():
    env, actions = make(**QUICK).unwrapped, np.full((2, 5, 3), -0.7, np.float32)
    env.reset(seed=0)
    start, actions[1, 2, 0] = env.episode, np.nan
    wanted = [env.step(action) for action in actions[0]]
    in_lanes = jax.jit(jax.vmap(rollout, (None, None, 0)))
    totals, last = in_lanes(env.task, start, actions)
    assert totals.dtype == last.observation.dtype == jnp.float32
    assert float(totals[0]) == pytest.approx(sum(step[1] for step in wanted), rel=1e-5)
    np.testing.assert_allclose(last.observation[0], wanted[-1][0], atol=1e-4)
    assert last.status.tolist() == [0, -1] and np.isfinite(last.observation).all()
    assert not jax.config.jax_enable_x64


@pytest.mark.slow
def test_the_gradient_of_a_return_is_its_finite_difference():
    task, actions = Reach(**QUICK), jnp.full((3, 5, 3), -0.7)
    actions = actions.at[1:, 1, 0].add(jnp.array([0.02, -0.02]))

    def total(actions):
        return rollout(task, task.reset(jax.random.key(3)), actions)[0]

    totals, slopes = map(np.array, jax.jit(jax.vmap(jax.value_and_grad(total)))(actions))
    assert slopes[0, 1, 0] == pytest.approx((totals[1] - totals[2]) / 0.04, rel=0.02)


def test_mistakes_get_a_message():
    env = make(**QUICK).unwrapped
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(np.zeros(3))
    env.reset(seed=0)
    for action, words in ([0, np.nan, 0], "NaN"), ([0, 0], r"where \(3,\)"), ("up", "numbers"):
        with pytest.raises(continuum.InputError, match=words):
            env.step(action)
    assert env.episode.elapsed == 0
    for options in {"rate": 0}, {"spread": -1}, {"duration": 1e9}, {"noise": 0.2}:
        with pytest.raises(continuum.InputError, match=f"{next(iter(options))} must be from"):
            Track(ARM, **options)
    with pytest.raises(continuum.InputError, match="cannot be read"):
        make(arm="missing.toml")
    with pytest.raises(continuum.InputError, match="an object with a mass"):
        Grasp(scene=continuum.example_scene("obstacles"))


def test_a_picture_shows_the_arm_and_its_target():
    env = make(render_mode="rgb_array", **QUICK)
    env.reset(seed=0)
    red, _, blue = env.render().astype(int).transpose(2, 0, 1)
    assert (blue > red + 40).mean() > 0.03 and (red > blue + 40).any()


def test_the_default_gripper_hangs_round_its_ball_however_the_arm_is_mounted():
    arm = calibrated(ARM.model_copy(update={"mount": "horizontal"}))
    scene, down = gripper(arm), np.array([0, -1, 0])
    table, ball = scene.objects
    centre = TURN.inv().apply(np.subtract(ball.centre, arm.fit.origin))
    np.testing.assert_allclose(TURN.inv().apply(table.normal), -down, atol=1e-9)
    for mount in scene.arms:
        axis = roll_pitch_yaw(mount.rotation)[:, 2]
        np.testing.assert_allclose(axis, down, atol=1e-9)
        gap = np.linalg.norm(mount.position + arm.length * axis - centre) - ball.radius - 0.012
        assert 0 < gap < 0.005
    # Compiling a grasp takes a minute, so here it is only traced.
    assert jax.eval_shape(Grasp(arm).reset, jax.random.key(0)).observation.shape == (12 + 6 + 3,)


@pytest.mark.slow
def test_an_accelerators_batch_gives_the_same(monkeypatch):
    def observations():
        envs = gymnasium.make_vec("softarm/Reach-v0", 3, **QUICK)
        envs.reset(seed=0)
        return [envs.step(np.eye(3))[0] for _ in range(7)]

    wanted = observations()
    for module in (interface, continuum.lanes):
        monkeypatch.setattr(module, "on_accelerator", lambda: True)
    jax.clear_caches()
    np.testing.assert_allclose(observations(), wanted, atol=1e-5)
    jax.clear_caches()


@pytest.mark.slow
def test_the_gripper_lifts_its_ball_only_if_it_closes():
    env = make("Grasp")
    assert_passes_the_checker(env)
    for action, least, most in (0.0, 0, 0.01), (-1.0, 0.039, 0.041):
        env.reset(seed=0)
        steps = [env.step([action]) for _ in range(60)]
        assert [step[3] for step in steps] == [False] * 59 + [True]
        assert not steps[-1][4]["failure"] and least < steps[-1][4]["distance"] < most


@pytest.mark.slow
@pytest.mark.parametrize("name", ["vacuum", "muscle", "pneunet"])
def test_other_kinds_of_arm_bear_random_actions(name):
    env = make("Track", arm=continuum.example_file(name), duration=3)
    env.reset(seed=0), env.action_space.seed(0)
    for _ in range(60):
        assert not env.step(env.action_space.sample())[4]["failure"]
    commands, bounds = env.unwrapped.episode.commands, env.unwrapped.task.arm.bounds
    assert commands.any() and (bounds.clip(commands) == commands).all()


@pytest.mark.slow
def test_the_examples_policy_reaches_within_2_percent_on_the_pyelastica_plant(tmp_path):
    script = Path(__file__).parents[2] / "examples/train_to_reach.py"
    said = subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True)
    print(said)
    assert "worst of 50" in said and float(said.split()[-1].rstrip("%")) < 2
