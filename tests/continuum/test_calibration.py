"""The truth in these tests is an arm that is simulated apart from the fit, or a formula."""

import dataclasses

import numpy as np
import pytest
from scipy.linalg import eigh
from scipy.spatial.transform import Rotation

import continuum
from continuum.arm.fitted import KNOTS, Calibration
from continuum.calibration.instruments import fit_regulator
from continuum.calibration.samples import Excerpt, excerpts_of
from continuum.calibration.tracks import spikes
from continuum.models import drive_of
from controllers.recording.programs import calibration_program

TURN, ORIGIN = Rotation.from_rotvec([2.0, -1.0, 0.7]), np.array([0.5, -0.2, 1.0])


@pytest.mark.slow
def test_swapped_hoses_a_turned_frame_lag_and_ringing_are_found_through_outliers(make_arm):
    """The truth is another arm file, and its log is scrambled by hand."""
    rough = make_arm(repeat=2, viscosity=12e3)
    truth = make_arm(repeat=2, young=0.42e6, viscosity=7e3)
    hoses, random = np.array([4, 0, 2, 1, 3, 5]), np.random.default_rng(0)

    def measured(times, commands):
        inside = np.zeros_like(commands)
        for row in range(1, len(times)):
            inside[row] = inside[row - 1] + (commands[row] - inside[row - 1]) * (
                1 - np.exp(-0.02 / 0.15)
            )
        tips = continuum.simulate(truth, times, inside[:, np.argsort(hoses)]).tip
        return TURN.apply(tips) + ORIGIN

    plan = calibration_program(rough.limits, quick=True)
    times, commands = plan.times[::2], plan.pressures[::2]
    tips = measured(times, commands) + random.normal(0, 2e-4, (len(times), 3))
    tips[random.random(len(times)) < 0.02] += 0.05
    tips[random.random(len(times)) < 0.05] = np.nan
    fit = continuum.calibrate(rough, continuum.Log(times, commands, tips))

    assert fit.error_after < 0.5e-3 < 5e-3 < fit.error_before
    assert fit.arm.segments == rough.segments
    assert [segment.mass for segment in fit.arm.fit.segments] == pytest.approx([1, 1], abs=0.05)
    assert (fit.arm.hoses // 3 == hoses // 3).all()
    timing = fit.arm.fit
    late = timing.quick_creep * timing.quick_creep_time + timing.creep * timing.creep_time
    assert timing.lag + timing.delay + late == pytest.approx(0.14, abs=0.015)
    assert not fit.parts["learned residual"]

    small = continuum.model(truth).linearise(np.zeros(6))
    squares, shapes = eigh(small.stiffness, small.mass)
    rate, found = squares[0] ** 0.5, {each.name: each for each in fit.estimates}
    assert found["natural frequency"].value == pytest.approx(rate / (2 * np.pi), rel=0.02)
    ratio = float(shapes[:, 0] @ small.damping @ shapes[:, 0] / (2 * rate))
    assert found["damping ratio"].value == pytest.approx(ratio, rel=0.2)
    assert found["segment 1 mass"].remedy and not found["natural frequency"].remedy

    fresh = commands[-500:, ::-1] - commands[-500, ::-1] * np.linspace(1, 0, 500)[:, None]
    fresh = fresh.clip(0)
    errors = continuum.simulate(fit.arm, times[:500], fresh).tip - measured(times[:500], fresh)
    assert np.sqrt((errors**2).sum(1).mean()) < 0.5e-3

    # Then the camera is knocked.
    knock = Rotation.from_rotvec([0, 0.1, 0])
    log = continuum.Log(times[:500], fresh, knock.apply(measured(times[:500], fresh)) + 0.01)
    moved = continuum.register(fit.arm, log)
    assert moved.error_after < 0.5e-3 < 0.05 < moved.error_before
    assert moved.turn == pytest.approx(0.1, abs=0.01)
    assert continuum.validate(moved.arm, log).rms == pytest.approx(moved.error_after, rel=1e-2)
    with pytest.raises(continuum.InputError, match="one line"):
        continuum.register(fit.arm, dataclasses.replace(log, pressures=0 * fresh))


@pytest.mark.slow
def test_a_ballooning_finger_is_fitted_from_its_angle_alone(make_arm):
    """The angle is a formula, from a sensor that counts backward, and passes half a turn."""
    chambers = {"count": 1, "radius": 0.005, "offset": 0.008, "max_pressure": 150e3}
    rough = make_arm("weightless", repeat=1, young=0.1e6, viscosity=3e3, chambers=chambers)
    times = np.arange(400) / 20
    share = (1 - np.cos(times * (0.5 + times / 80))) / 2
    angle = -(1.5 * share + 2.0 * share**2) + np.random.default_rng(0).normal(0, 2e-3, 400)
    log = continuum.Log(times, 1.2e5 * share[:, None], angle=angle)
    fit = continuum.calibrate(rough, log)

    assert fit.measure == "angle"
    assert np.degrees(fit.error_after) < 1 < 10 < np.degrees(fit.error_before)
    bent = continuum.model(fit.arm).backbone([0.6e5]).bend_angle
    assert np.degrees(bent) == pytest.approx(np.degrees(1.5 / 2 + 2.0 / 4), abs=2)
    assert np.degrees(continuum.validate(fit.arm, log).rms) < 1


@pytest.mark.slow
def test_further_markers_and_an_orientation_are_placed_and_a_stray_marker_left_out(make_arm):
    rough, truth = make_arm(repeat=1, viscosity=9e3), make_arm(repeat=1, young=0.4e6, viscosity=9e3)
    times, mount = np.arange(400) / 10, Rotation.from_rotvec([0.3, 1.5, -0.8])
    pressures = 7e4 * (1 - np.cos(np.outer(times, [0.3, 0.47, 0.71])))
    poses = continuum.model(truth).backbone(pressures, [0.0625, 0.1])
    middle = poses.positions[:, 0] + poses.rotations[:, 0] @ [0.015, 0, 0]
    sensor = TURN * Rotation.from_matrix(poses.rotations[:, 1]) * mount
    log = continuum.Log(
        times,
        pressures,
        TURN.apply(poses.tip) + ORIGIN,
        quaternions=sensor.as_quat(scalar_first=True),
        markers={
            "mid": TURN.apply(middle) + ORIGIN,
            "wand": 0.1 * np.sin(np.outer(times, [1, 2, 3])),
        },
    )
    with pytest.warns(continuum.SoftarmWarning, match="marker wand does not move with"):
        fit = continuum.calibrate(rough, log)
    (marker,) = fit.arm.fit.markers
    assert (marker.name, marker.along) == ("mid", pytest.approx(0.0625, abs=1.5e-3))
    assert fit.arm.fit.segments[0].length == pytest.approx(1, abs=0.02)
    assert marker.offset == pytest.approx([0.015, 0, 0], abs=2e-3)
    others = continuum.validate(fit.arm, log).others
    assert others["marker mid"] < 2e-4 and np.degrees(others["orientation"]) < 0.5
    twisted = (sensor * Rotation.from_rotvec([0, 0, 0.5])).as_quat(scalar_first=True)
    score = continuum.validate(fit.arm, dataclasses.replace(log, quaternions=twisted))
    assert score.others["orientation"] == pytest.approx(0.5, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("measure", ["tip", "angle"])
def test_an_actuator_that_pulls_is_fitted(make_arm, measure):
    count = 3 if measure == "tip" else 1
    chambers = {"kind": "mckibben", "count": count, "radius": 0.0015, "offset": 0.008}
    chambers |= {"braid_angle": 0.5, "max_pressure": 3e5}
    rough, truth = (
        make_arm(repeat=1, young=e, viscosity=9e3, chambers=chambers) for e in (5e5, 4e5)
    )
    times, model = np.arange(400) / 10, continuum.model(truth)
    pressures = 1.4e5 * (1 - np.cos(np.outer(times, [0.3, 0.47, 0.71][:count])))
    poses = model.backbone(pressures)
    measured = {"tip": poses.tip, "angle": poses.bend_angle}[measure]
    log = continuum.Log(times, pressures, **{measure: measured})
    found = continuum.model(continuum.calibrate(rough, log, quick=True).arm).backbone(pressures)
    if measure == "tip":
        np.testing.assert_allclose(found.tip, poses.tip, atol=3e-4)
    np.testing.assert_allclose(
        found.rotations[:, -1, 2, 2], poses.rotations[:, -1, 2, 2], atol=0.01
    )


def test_the_regulators_lag_delay_and_offset_are_found():
    times = np.arange(2000) / 100
    commands = np.column_stack([5e4 * (times % 4 >= 1), 0 * times])
    since = [np.maximum(times - at - 0.025, 0) for at in np.arange(20)]
    rises = sum(-np.expm1(-since[i] / 0.08) for i in range(1, 20, 4))
    falls = sum(-np.expm1(-since[i] / 0.08) for i in range(4, 20, 4))
    measured = np.column_stack([0.95 * 5e4 * (rises - falls) + 2e3, 0 * times])
    measured += np.random.default_rng(0).normal(0, 200, measured.shape)
    log = continuum.Log(times, measured, commands=commands)
    found = fit_regulator([Excerpt(log, commands, 0.0)])
    assert (found.lag, found.delay) == pytest.approx((0.08, 0.025), abs=1e-3)
    assert (found.gains[0], found.offsets[0]) == pytest.approx((0.95, 2e3), rel=0.02)


def test_a_long_log_is_cut_down_to_the_parts_that_move():
    times = np.arange(400_000) / 100
    pressures = np.zeros((len(times), 2))
    pressures[:, 0] = 5e4 * (1 - np.cos(times))
    pressures[310_000:311_000, 1] = np.linspace(0, 1e5, 1000)
    log = continuum.Log(times, pressures, np.zeros((len(times), 3)))
    parts = excerpts_of([log], continuum.Bounds(np.zeros(2), np.full(2, 1e5)))
    assert sum(len(part.program) for part in parts) < 40_000
    assert max(part.program[part.log.times >= part.begin, 1].max() for part in parts) == 1e5


def test_spikes_are_found_and_steps_and_ringing_are_spared():
    times = np.arange(300) / 30
    track = np.outer((times > 2) * (1 - np.cos(25 * times) * np.exp(2 - times)), [0.03, 0, 0])
    track[[20, 200, 201]] += 0.02
    assert np.flatnonzero(spikes(track, 0.1)).tolist() == [20, 200, 201]


def test_the_pressure_law_is_the_integral_of_its_slopes(make_arm):
    slopes = (3.0, 2.0, 0.5, 1.0, 1.0, 0.7, 1.5, 2.5)
    channels = [{"chamber": 1, "slopes": slopes, "offset": 2e3}, {"chamber": 2}, {"chamber": 3}]
    fit = Calibration(segments=[{}], channels=channels, fitted_up_to=8e4)
    drive = drive_of(make_arm(repeat=1).model_copy(update={"calibration": fit}))
    for gauge in (-3e3, 4e3, 3e4, 1.2e5):
        along = np.linspace(0, gauge, 20_001)
        wanted = np.trapezoid(np.interp(along / 8e4, KNOTS, slopes), along)
        effective = drive.static_map(np.array([gauge + 2e3, 5e4, 0]))
        assert np.asarray(effective) == pytest.approx([wanted, 5e4, 0], rel=1e-6)


@pytest.mark.parametrize(
    ("amplitude", "motion", "rows", "message"),
    [
        (0, 0.01, 400, "no pressure changes"),
        (5e4, 0, 400, "hardly with the pressures"),
        (5e4, 0.01, 10, "10 tip positions"),
        (5e4, 10, 400, "Check the units"),
    ],
)
def test_a_log_that_cannot_be_fitted_is_refused(amplitude, motion, rows, message):
    arm = continuum.load_arm(continuum.example_file("actuator"))
    times = np.arange(rows) / 20
    waves = 1 + np.sin(np.outer(times, [1, 1.3, 1.7]))
    noise = np.random.default_rng(0).normal(0, 3e-4, waves.shape)
    with pytest.raises(continuum.InputError, match=message):
        continuum.calibrate(arm, continuum.Log(times, amplitude * waves, motion * waves + noise))


def test_an_angle_alone_is_refused_for_bending_in_several_planes(make_arm):
    times = np.arange(400) / 20
    waves = 1 + np.sin(np.outer(times, [1, 1.3, 1.7]))
    with pytest.raises(continuum.InputError, match="more than one plane"):
        continuum.calibrate(
            make_arm(repeat=1), continuum.Log(times, 5e4 * waves, angle=waves[:, 0])
        )
