"""Logs with the slips that labs make. Each is mended, or its fit is refused with the cause."""

import dataclasses
import warnings
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import continuum
from continuum.arm.fitted import RADIAL_BASES
from continuum.calibration.declaration import Effect
from continuum.calibration.fit import first_predictor
from continuum.calibration.preparation import on_one_clock, prepared
from continuum.calibration.samples import excerpts_of

ACTUATOR = continuum.example_file("actuator")
PRESSURES = np.array([[7e4, 0, 0], [0, 5e4, 2e4], [0, 0, 0]])


@pytest.fixture(scope="module")
def arm():
    return continuum.load_arm(ACTUATOR)


def logged(model, seconds=40, seed=1, hoses=(0, 1, 2), roll=0):
    """Steps of 1 s at 25 Hz, with 0.1 mm of noise. `roll` is the base's, in degrees."""
    random, times = np.random.default_rng(seed), np.arange(0, seconds, 0.04)
    levels = random.uniform(0, 80e3, (seconds, 3)) * (random.random((seconds, 3)) < 0.6)
    levels[0] = 0
    pressures = levels[times.astype(int)]
    tips = continuum.simulate(model, times, pressures[:, hoses]).tip
    tips = Rotation.from_euler("z", roll, degrees=True).apply(tips.copy())
    return continuum.Log(times, pressures, tips + random.normal(0, 1e-4, tips.shape))


@pytest.fixture(scope="module")
def log(arm):
    return logged(arm)


def mended(arm, log):
    logs, layout = prepared(arm, log, arm.bounds, gauge=False)
    return on_one_clock(excerpts_of(logs, arm.bounds)[0], layout).log


def late_by(log, rows):
    return dataclasses.replace(log, tip=log.tip[(np.arange(len(log.tip)) - rows).clip(0, 999)])


def test_a_quick_fit_finds_swapped_hoses_a_rolled_base_and_the_true_stiffness(arm):
    roll = Rotation.from_euler("z", 7, degrees=True)
    fit = continuum.calibrate(arm, logged(arm, hoses=(1, 0, 2), roll=7), quick=True).arm
    assert (fit.hoses != [0, 1, 2]).sum() == 2  # any swap is this one, with the base turned
    assert fit.fit.segments[0].stiffness == pytest.approx(1, abs=0.1)
    assert [each.strength for each in fit.fit.channels] == pytest.approx([1] * 3, abs=0.1)
    wanted = roll.apply(continuum.model(arm).tip(PRESSURES).copy())
    np.testing.assert_allclose(continuum.model(fit).tip(PRESSURES[:, [1, 0, 2]]), wanted, atol=3e-4)


@pytest.mark.parametrize("loaded", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_predictors_jacobian_matches_finite_differences(arm, log, loaded):
    """It is here, as the quick fit above has compiled all that it runs."""
    idle = ["marker_rotation", "markers", "along"]
    if loaded:
        force = 0.1 * np.sin(np.outer(log.times, [1, 2, 3]))
        log = dataclasses.replace(log, force=force, payload=0.01)
    else:
        idle += ["force_point", "push_offsets", "force_delay"]
    logs, layout = prepared(arm, log, arm.bounds, gauge=False)
    first = first_predictor(arm, excerpts_of(logs, arm.bounds), layout, None)
    samples, space, random = first.samples.take(16), first.space, np.random.default_rng(0)
    start = first.start.replaced("drive.rbf_centres", random.uniform(0, 8e4, (RADIAL_BASES, 3)))
    start = start.replaced("drive.rbf_widths", np.full(RADIAL_BASES, 3e4))
    predictor = first._replace(start=start, samples=samples, pose=np.zeros(16, int), periods=4.0)
    theta = random.uniform(0.01, 0.1, space.size)
    theta[space.index["marker"]] *= 0.1
    theta[space.index["force_point"]] *= 0.1
    # A forward difference must not cross a tick, where the interpolation has a kink.
    theta[space.index["delay"]] = theta[space.index["force_delay"]] = 0.04321
    theta[space.index["push_offsets"]] = 0.0  # it leaves out how their effect changes
    # These two pass one channel's lag and offset on to the others, which the Jacobian leaves out.
    theta[space.index["rbf_weights"]] = theta[space.index["coupling"]] = 0.0
    steps = np.zeros((space.size, len(space.parameters)))
    for step, index in zip(steps.T, space.index.values(), strict=True):
        step[index] = 1e-6 * random.uniform(0.5, 1.5, index.shape)
    jacobian = predictor.residuals(theta, steps).jacobian

    for parameter, step in zip(space.parameters, steps.T, strict=True):
        up, down = (predictor.residuals(theta + s, steps[:, :0]).values for s in (step, -step))
        wanted = (up - down) / 2
        # The statics are as exact as the rod's quadrature. The rest are forward differences.
        allowed = (3e-5 if parameter.effect == Effect.STATICS else 3e-4) * np.abs(wanted).max()
        allowed += 1e-16  # a position's rounding: with no load, twist hardly moves the tip
        assert np.abs(jacobian @ step - wanted).max() <= allowed, parameter.key
        assert wanted.any() or parameter.key in idle


@pytest.mark.slow
def test_a_contracting_arm_is_refused_and_the_earlier_fit_and_its_report_stay(softarm, arm):
    rod = continuum.model(arm)
    pulling = rod.body._replace(chamber_area=-0.7 * rod.body.chamber_area)
    continuum.write_log(logged(dataclasses.replace(rod, body=pulling), 20), "log.csv")
    for name in ("fitted.toml", "fitted-report.html"):
        Path(name).write_text("good")
    done = softarm("calibrate", ACTUATOR, "log.csv", "-o", "fitted.toml", "--overwrite")
    assert done.status == 1 and "shortens under pressure" in done.err
    assert Path("fitted.toml").read_text() == Path("fitted-report.html").read_text() == "good"
    assert "This fit is rejected" in Path("fitted-rejected.html").read_text()


@pytest.mark.parametrize("ambient", [101.3e3, 84e3])
def test_absolute_pressures_are_made_gauge(arm, log, ambient):
    with pytest.warns(continuum.SoftarmWarning, match="taken as absolute"):
        found = mended(arm, dataclasses.replace(log, pressures=log.pressures + ambient))
    np.testing.assert_allclose(found.pressures, log.pressures, atol=1e-6)


def test_pressures_that_could_be_either_are_asked_about(make_arm, log):
    sturdy = {"count": 3, "radius": 0.005, "offset": 0.008, "max_pressure": 300e3}
    arm = make_arm(repeat=1, chambers=sturdy)
    raised = dataclasses.replace(log, pressures=log.pressures + 100e3)
    with pytest.raises(continuum.InputError, match=r"look absolute.*--gauge"):
        continuum.calibrate(arm, raised)
    assert prepared(arm, raised, arm.bounds, gauge=True)[0][0].pressures.min() == 100e3


@pytest.mark.parametrize("rows", [50, 15, -12, -100])
def test_clocks_that_differ_are_aligned(arm, log, rows):
    with pytest.warns(continuum.SoftarmWarning, match="different clocks"):
        found = mended(arm, late_by(log, rows))
    truly = np.round(found.times / 0.04).astype(int) - rows
    assert (found.pressures == log.pressures[truly.clip(0, 999)]).all(1).mean() > 0.95


def test_a_late_camera_and_noise_below_zero_are_left_alone(arm, log):
    noise = np.random.default_rng(0).normal(0, 800, log.pressures.shape)
    noisy = dataclasses.replace(late_by(log, 4), pressures=log.pressures + noise)
    with warnings.catch_warnings(action="error", category=continuum.SoftarmWarning):
        np.testing.assert_array_equal(mended(arm, noisy).pressures, noisy.pressures)
        continuum.simulate(arm, noisy.times[:50], noisy.pressures[:50])


def test_a_clock_of_whole_seconds_is_spread(arm, log):
    with pytest.warns(continuum.SoftarmWarning, match="share each time"):
        found = mended(arm, dataclasses.replace(log, times=np.floor(log.times + 1e-9)))
    np.testing.assert_allclose(found.times, log.times, atol=1e-9)


@pytest.mark.parametrize("rate", [25, 1000])
def test_milliseconds_under_a_heading_of_seconds_are_refused(arm, log, rate):
    times = np.arange(0, 39, 1 / rate)
    tips = np.column_stack([np.interp(times, log.times, axis) for axis in log.tip.T])
    slipped = continuum.Log(1e3 * times, log.pressures[(times * 25).astype(int)], tips)
    with pytest.raises(continuum.InputError, match="seem to be in ms"):
        prepared(arm, slipped, arm.bounds, gauge=False)


def test_hours_of_settled_poses_are_read_as_such(arm):
    poses = np.random.default_rng(0).uniform(0, 8e4, (400, 3))
    tips = np.array([continuum.model(arm).tip(pose) for pose in poses])
    with pytest.warns(continuum.SoftarmWarning, match="settled poses"):
        (found,), _ = prepared(
            arm, continuum.Log(10.0 * np.arange(400), poses, tips), arm.bounds, False
        )
    np.testing.assert_array_equal(found.pressures[:-1], poses[1:])
    np.testing.assert_array_equal(found.tip[1:], tips[1:])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("slip", "cause"),
    [
        (lambda log: {"pressures": log.pressures / 6.895}, "in psi"),
        (lambda log: {"tip": log.tip * 2.54}, "of its file's length|unexplained"),
        (lambda log: {"tip": np.vstack([log.tip[:500], log.tip[500:] + 0.02])}, "unexplained"),
    ],
)
def test_a_fit_that_cannot_be_mended_is_refused(arm, log, slip, cause):
    with pytest.raises(continuum.CalibrationError, match=cause):
        continuum.calibrate(arm, dataclasses.replace(log, **slip(log)), quick=True)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [2, 3, 4, 5])
@pytest.mark.parametrize("stiffness", [0.5, 1, 2])
def test_a_quick_fit_finds_the_stiffness_of_other_arms(arm, seed, stiffness):
    rod = continuum.model(arm)
    truth = dataclasses.replace(rod, body=rod.body._replace(young=stiffness * rod.body.young))
    fit = continuum.calibrate(arm, logged(truth, seed=seed), quick=True)
    assert fit.arm.fit.segments[0].stiffness == pytest.approx(stiffness, rel=0.15)
