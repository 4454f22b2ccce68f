"""Hysteresis and friction in the drive, against closed forms, and their inverses."""

import jax
import numpy as np
import pytest

from continuum.arm.fitted import RadialBasis
from continuum.models import drive_of

FRICTION = {"friction": 0.05, "friction_width": 3e4}
PLAYS = {"hysteresis": 0.1, "hysteresis_width": 9e3, "fine_hysteresis": (0.2, 0.15)}


@pytest.fixture
def drive_with(make_arm, float64):
    arm = make_arm(repeat=1)
    return lambda **fit: drive_of(
        arm.model_copy(update={"calibration": arm.fit.model_copy(update=fit)})
    )


def response(drive, pressures):
    """Of the first channel, from vented."""
    rows = np.outer(pressures, np.ones(3))
    return jax.lax.scan(lambda s, p: drive.step(s, p, 0.01), drive.rest(np.zeros(3)), rows)[1][:, 0]


def test_friction_builds_up_and_reverses_as_dahls_law_has_it(drive_with):
    rising, falling = np.linspace(0, 15e4, 301), np.linspace(15e4, 0, 301)
    band = 0.02 * 3e4  # no sliding counts until the pressure has crossed it
    up = 1 - np.exp(-np.maximum(rising - band, 0) / 3e4)
    down = -1 + (up[-1] + 1) * np.exp(-np.maximum(15e4 - 2 * band - falling, 0) / 3e4)
    pressures = np.append(rising, falling)
    found = response(drive_with(**FRICTION), pressures)
    np.testing.assert_allclose(found, pressures * (1 - 0.05 * np.append(up, down)), atol=1e-3)


def test_a_sensors_noise_does_not_wear_the_friction_away(drive_with):
    noisy = 1e5 + np.random.default_rng(0).normal(0, 200, 2000)
    found = response(drive_with(**FRICTION), np.append(np.linspace(0, 1e5, 100), noisy))
    assert found[-200:].mean() == pytest.approx(found[99], abs=100)


def test_the_most_friction_never_turns_the_output_against_the_input(drive_with):
    pressures = 1e5 * (1 - np.cos(np.linspace(0, 12, 900))) + np.linspace(0, 1e5, 900)
    found = response(drive_with(friction=0.25, friction_width=1e3), pressures)
    assert (np.diff(found) * np.diff(pressures) > 0).all()


def test_each_play_operator_takes_its_share_of_a_small_change(drive_with):
    found = response(drive_with(**PLAYS), [-500.0, -6e4])
    assert found[0] == pytest.approx(-500 * 0.9 * 0.8 * 0.85)
    assert found[1] == pytest.approx(-6e4 + 0.1 * 9e3 + 0.2 * 3e3 + 0.15 * 900)


@pytest.mark.parametrize("fit", [PLAYS | FRICTION, {"friction": 0.25, "friction_width": 1e3}])
def test_the_inverse_undoes_them(drive_with, fit):
    drive, times = drive_with(**fit), np.arange(600) * 0.01
    wanted = 6e4 * np.sin(times) + 2e4 * np.sin(7 * times) + 2e4 * (times > 3)
    commands = drive.invert_memory(times, wanted[:, None])[:, 0]
    assert np.abs(commands - wanted).max() > 2e3
    np.testing.assert_allclose(response(drive, commands), wanted, atol=1)


@pytest.mark.parametrize(("count", "kept"), [(0, 0), (3, 16), (17, 32)])
def test_trimming_the_residuals_padding_leaves_the_map_as_it_was(drive_with, count, kept):
    bases = [RadialBasis(centre=[1e3 * k] * 3, width=2e4, added=[0, 500, 0]) for k in range(count)]
    drive, pressures = drive_with(residual=tuple(bases)), np.array([1e4, 2e4, 0])
    assert len(drive.trimmed().rbf_widths) == kept
    np.testing.assert_allclose(drive.trimmed().static_map(pressures), drive.static_map(pressures))
