"""Batches of programs, arms and scenes, and `jax.vmap`: each lane against the same run alone."""

import dataclasses
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import continuum
from continuum import lanes
from continuum.contact.objects import Plane
from continuum.models import Status, base, batches
from continuum.models.schedule import schedule_for

ARM = continuum.load_arm(continuum.example_file("actuator"))
TIMES = np.linspace(0, 0.2, 11)


def programs(count, times=TIMES):
    """Each starts somewhere else, and steps at the fourth row."""
    before, after = np.random.default_rng(0).uniform(0, 6e4, (2, count, 1, 3))
    return np.where((times >= times[3])[:, None], after, before)


def alone(arm, program, times=TIMES, forces=None):
    return continuum.simulate(arm, times, program, forces=forces).tip


def longer(factor, arm=ARM):
    (segment,) = arm.segments
    changed = segment.model_copy(update={"length": factor * segment.length})
    return arm.model_copy(update={"segments": (changed,)})


def delayed(model, delay):
    return dataclasses.replace(model, drive=model.drive._replace(delay=np.array(delay)))


@pytest.fixture
def accelerator(monkeypatch):
    """What an accelerator would run, on the CPU."""
    for module in (lanes, base, batches):
        monkeypatch.setattr(module, "on_accelerator", lambda: True)


def test_each_program_gives_what_it_gives_alone():
    times = np.append(np.linspace(0, 0.1, 6), 300 * continuum.model(ARM).time_step)
    given, shares = programs(37, times), []
    batch = continuum.simulate(ARM, times, given, progress=shares.append)
    np.testing.assert_allclose(batch.tip, [alone(ARM, each, times) for each in given], atol=1e-9)
    assert not batch.failed.any()
    assert shares == sorted(shares)
    assert shares[-1] == 1
    assert continuum.simulate(ARM, times, given[:0]).tip.shape == (0, 7, 3)
    at_rest = continuum.simulate(ARM, [0], given[:2, :1]).tip
    np.testing.assert_allclose(at_rest, batch.tip[:2, :1], atol=1e-9)


def test_a_loose_tolerance_takes_the_mean_of_short_rows(softarm):
    rod = continuum.model(ARM)
    loose, times = rod.with_tolerance(8e-4), np.append(np.arange(202) / 2000, 0.2)
    steady = np.outer(times > 0, [3e4, 1e4, 0])
    pulsed = steady * np.append(2 * (np.arange(201) % 2), [1, 1])[:, None]
    assert len(schedule_for(rod, times).steps) > 201
    assert len(schedule_for(loose, times).steps) < 0.2 / loose.time_step + 3
    tips = continuum.simulate(loose, times, [steady, pulsed]).tip
    np.testing.assert_allclose(tips[1], tips[0], atol=1e-9)
    np.testing.assert_allclose(alone(loose, pulsed, times), tips[0], atol=1e-9)
    np.testing.assert_allclose(tips[0], alone(rod, steady, times), atol=0.005 * ARM.length)
    np.testing.assert_allclose(alone(loose, steady[:1], [0]), tips[0, :1], atol=1e-9)

    continuum.write_log(continuum.Log(times, pulsed), "program.csv")
    words = "simulate", continuum.example_file("actuator"), "program.csv", "-o", "log.csv"
    assert softarm(*words, "--tolerance", "0").status == 2
    assert softarm(*words, "--tolerance", "8e-4").status == 0
    np.testing.assert_allclose(continuum.read_log("log.csv").tip, tips[0], atol=1e-6)


def check_failed_lanes():
    given = programs(5)
    given[1, 5:], given[2, 7, 0], given[3] = -1e12, np.nan, 1e12
    with pytest.warns(continuum.SoftarmWarning) as caught:
        batch = continuum.simulate(ARM, TIMES, given)
    assert sum("3 of 5 lanes failed" in str(each.message) for each in caught) == 1
    assert list(batch.status) == [0, Status.STEP_TOO_LONG, Status.NOT_FINITE, Status.UNCONVERGED, 0]
    assert list(batch.causes) == [1, 2, 3]
    assert "too violent" in batch.causes[1]
    assert np.isnan(batch.tip[1, 6:]).all()
    assert np.isnan(batch.tip[2:4]).all()
    np.testing.assert_allclose(batch.tip[1, :5], alone(ARM, programs(5)[1])[:5], atol=1e-9)
    for lane in (0, 4):
        np.testing.assert_allclose(batch.tip[lane], alone(ARM, given[lane]), atol=1e-9)
    with pytest.warns(continuum.SoftarmWarning), pytest.raises(continuum.ConvergenceError):
        alone(ARM, given[1])


def test_a_failed_lane_is_marked_and_spoils_no_other():
    check_failed_lanes()


@pytest.mark.slow
def test_an_accelerator_marks_the_same_lanes(accelerator):
    check_failed_lanes()


def test_an_accelerator_runs_the_same_batch(accelerator):
    pcc, given, rows = continuum.model(ARM, "pcc"), programs(3), programs(7)[:, 0]
    tips = continuum.simulate(pcc, TIMES, given).tip
    np.testing.assert_allclose(tips, [alone(pcc, each) for each in given], atol=1e-9)
    np.testing.assert_allclose(pcc.tip(rows), [pcc.tip(row) for row in rows], atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["cuda", "rocm", "tpu"])
def test_a_batch_uses_nothing_that_only_a_cpu_has(accelerator, float64, platform):
    dynamics, first = continuum.model(ARM).prepared, np.zeros((4, 3))
    start = batches._start.trace(dynamics, first, True)
    steps = batches._advance.trace(dynamics, start.out_info[0], np.zeros((4, 32, 4)), True)
    for program in (start, steps):
        text = program.lower(lowering_platforms=(platform,)).as_text()
        assert "lapack" not in text
        assert "callback" not in text


def test_arms_of_one_structure_share_a_program_and_keep_their_own_delays_and_forces():
    rod, program = continuum.model(ARM), programs(1)[0]
    arms = [ARM, longer(0.98), delayed(rod, 0.013), delayed(rod, -0.01)]
    forces = np.random.default_rng(1).uniform(-1e-3, 1e-3, (4, len(TIMES), 3))
    batch = continuum.simulate(arms, TIMES, program, forces=forces)
    wanted = [alone(arm, program, forces=own) for arm, own in zip(arms, forces, strict=True)]
    np.testing.assert_allclose(batch.tip, wanted, atol=1e-9)

    compiled = batches._start._cache_size(), batches._advance._cache_size()
    others, given = [longer(0.99), longer(0.97), longer(0.96)], programs(3)
    batch = continuum.simulate(others, TIMES, given, forces=forces[0])
    assert (batches._start._cache_size(), batches._advance._cache_size()) == compiled
    wanted = [alone(*lane, forces=forces[0]) for lane in zip(others, given, strict=True)]
    np.testing.assert_allclose(batch.tip, wanted, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", "accelerator"])
def test_arms_of_unlike_structure_keep_their_order(device, request):
    if device == "accelerator":
        request.getfixturevalue("accelerator")
    arms, given = [ARM, continuum.model(ARM, "pcc"), longer(0.98), ARM], programs(4)
    batch = continuum.simulate(arms, TIMES, given)
    np.testing.assert_allclose(batch.tip, list(map(alone, arms, given)), atol=1e-9)


@pytest.mark.slow
def test_each_lane_has_the_resolution_that_its_forces_need():
    sizes, program = np.array([3, 0, 0.003, 2.7]), programs(1)[0]
    forces = sizes[:, None, None] * np.outer(TIMES / TIMES[-1], [0.6, 0, 0.8])
    batch = continuum.simulate(ARM, TIMES, program, forces=forces)
    np.testing.assert_allclose(
        batch.tip, [alone(ARM, program, forces=f) for f in forces], atol=1e-9
    )


@pytest.mark.slow
def test_each_scene_gives_what_it_gives_alone():
    def against(gap):
        wall = Plane(point=(-gap, 0, 0), normal=(1, 0, 0), friction=0.3)
        return continuum.model(ARM, scene=continuum.Scene(objects=[wall]))

    models = [against(0.02), against(0.025), continuum.model(ARM)]
    program = np.outer(np.minimum(TIMES / 0.1, 1), [9e4, 0, 0])
    tips = continuum.simulate(models, TIMES, program).tip
    np.testing.assert_allclose(tips, [alone(model, program) for model in models], atol=1e-7)
    assert (np.diff(tips[:, -1, 0]) < -1e-3).all()


def test_an_interrupt_stops_a_batch_and_its_threads():
    def interrupt(share):
        shares.append(share)
        raise KeyboardInterrupt

    times, shares = np.linspace(0, 600, 5), []  # hours of work
    with pytest.raises(KeyboardInterrupt):
        continuum.simulate(ARM, times, programs(4096, times), progress=interrupt)
    assert shares[0] < 0.5
    deadline = time.monotonic() + 120
    while any(each.name.startswith("softarm batch") for each in threading.enumerate()):
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("arm", "pressures", "forces", "message"),
    [
        ([ARM] * 2, programs(3), None, "2 arms and 3 programs"),
        (ARM, programs(3), np.ones((2, 11, 3)), "3 programs and 2 sets of forces"),
        (ARM, programs(3), np.ones((3, 11, 2)), "fx, fy and fz"),
        (ARM, programs(3).transpose(1, 0, 2), None, "one row of pressures for each time"),
        (ARM, programs(3)[..., :2], None, "has 3 channels"),
        (ARM, [programs(1)[0], programs(1)[0, :5]], None, "rows of one length"),
        (["arm.toml"], programs(1), None, "load_arm"),
    ],
)
def test_a_batch_that_does_not_fit_together_is_refused(arm, pressures, forces, message):
    with pytest.raises(continuum.InputError, match=message):
        continuum.simulate(arm, TIMES, pressures, forces=forces)


def test_under_vmap_a_lane_takes_one_branch_and_has_the_usual_derivatives(float64):
    taken = []

    def function(weight, x):
        def rare():
            jax.debug.callback(lambda: taken.append(1))
            return weight * x**3

        return jax.lax.cond(x > 1, rare, lambda: jnp.sin(weight * x))

    in_turn, x = jax.jit(lanes.lane_by_lane(function)), np.array([0.3, 0.5])
    slopes = jax.jit(jax.vmap(jax.grad(in_turn, 1), (None, 0)))
    np.testing.assert_allclose(slopes(2.0, x), 2 * np.cos(2 * x))
    jax.effects_barrier()
    assert not taken
    np.testing.assert_allclose(slopes(2.0, x + 1), 6 * (x + 1) ** 2)
    jax.effects_barrier()
    assert taken
    second = jax.jit(jax.hessian(lambda weight: jax.vmap(in_turn, (None, 0))(weight, x).sum()))
    assert second(2.0) == pytest.approx(-(x**2 * np.sin(2 * x)).sum())


@pytest.mark.parametrize("kind", ["pcc", pytest.param("rod", marks=pytest.mark.slow)])
def test_a_state_carries_the_status_of_its_own_lane(kind):
    model, (before, after) = continuum.model(ARM, kind), programs(3)[:, [0, -1]].transpose(1, 0, 2)
    before[1], after[2] = np.nan, np.nan

    def tip(before, after):
        state = model.try_step(model.try_rest(before), after, 0.02)
        return model.marker(state.motion.shape), state.status

    tips, status = jax.jit(jax.vmap(tip))(before, after)
    assert list(status != Status.SOLVED) == [False, True, True]
    assert np.isnan(tips[1:]).all()
    wanted = alone(model, [before[0], after[0], after[0]], [0, 0, 0.02])[-1]
    np.testing.assert_allclose(tips[0], wanted, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["pcc", "rod"])
def test_a_batch_has_gradients_and_marks_its_lanes_under_jit(kind):
    model, given = continuum.model(ARM, kind), programs(3)

    def sideways(scales):
        batch = continuum.simulate(model, TIMES, scales[:, None, None] * given)
        return batch.tip[:, -1, 0].sum(), batch

    ends = [[alone(model, scale * each)[-1, 0] for each in given] for scale in (1.001, 0.999)]
    expected = np.subtract(*ends) / 0.002
    with pytest.warns(continuum.SoftarmWarning, match="1 of 3 lanes"):
        slopes, batch = jax.block_until_ready(
            jax.jit(jax.grad(sideways, has_aux=True))(jnp.array([1, np.nan, 1]))
        )
    assert list(batch.causes) == [1]
    np.testing.assert_allclose(batch.tip[0], alone(model, given[0]), atol=1e-7)
    np.testing.assert_allclose(slopes[::2], expected[::2], rtol=1e-3)
    each = jax.vmap(jax.grad(lambda scale, own: alone(model, scale * own)[-1, 0]), (None, 0))
    np.testing.assert_allclose(each(1.0, given), expected, rtol=1e-3)


@pytest.mark.slow
def test_a_traced_run_steps_over_short_rows_as_any_other_does():
    loose, times = delayed(continuum.model(ARM), 0.003).with_tolerance(8e-4), np.arange(100) / 1000
    given = programs(2, times)
    tips = jax.vmap(lambda own: alone(loose, own, times))(given)
    np.testing.assert_allclose(tips, continuum.simulate(loose, times, given).tip, atol=1e-7)
