"""Calibration on public measurements, with default settings and their rough arm files.

Minutes each: scripts/test -m slow -rP tests/continuum/test_calibration_real.py
"""

import numpy as np
import pytest

import continuum

pytestmark = pytest.mark.slow


def logs(folder, pattern):
    return [continuum.read_log(file) for file in sorted(folder.glob(pattern))]


def fitted(folder, training):
    return continuum.calibrate(continuum.load_arm(folder / "arm.toml"), training).arm


def distances(arm, log):
    """[mm]."""
    predicted = continuum.simulate(arm, log.times, log.program).tip
    return 1e3 * np.linalg.norm(predicted - log.tip, axis=1)


@pytest.mark.parametrize(("name", "limit"), [("asu-arm", 5.0), ("eth-segment", 0.5)])
def test_the_test_logs(data, name, limit):
    arm = fitted(data / name, logs(data / name, "train*"))
    errors = np.concatenate([distances(arm, log) for log in logs(data / name, "test*")])
    print(f"{name}: {np.sqrt(np.mean(errors**2)):.2f} mm RMS")
    assert np.sqrt(np.mean(errors**2)) <= limit


@pytest.mark.parametrize("names", [["mid"], []], ids=["mid marker", "tip alone"])
def test_pressures_that_the_asu_arm_was_not_fitted_to(data, names):
    first, second = logs(data / "asu-arm", "train*")
    early = first.times <= 60
    markers = {name: first.markers[name][early] for name in names}
    cut = continuum.Log(
        first.times[early], first.pressures[early], first.tip[early], markers=markers
    )
    errors = distances(fitted(data / "asu-arm", [cut, second]), first)[~early]
    print(f"the last 40 s: {np.sqrt(np.mean(errors**2)):.2f} mm RMS")
    assert np.sqrt(np.mean(errors**2)) <= 11


# From the data's README, and otherwise a guess at bellows of that size.
PRINTED_BELLOWS = """
format = 1
mount = "upright"

[[segments]]
length = "64.4 mm"
radius = "13 mm"
section = { axial = "0 N", bending = "0.003 N*m^2", torsion = "0.005 N*m^2", mass = "17.3 g" }

[segments.chambers]
kind = "bellows"
count = 3
area = "200 mm^2"
offset = "8 mm"
stiffness = "0.9 N/mm"
max_pressure = "40 kPa"
"""


def test_the_tilt_of_the_printed_bellows(data, tmp_path):
    (tmp_path / "arm.toml").write_text(PRINTED_BELLOWS)
    arm = fitted(tmp_path, logs(data / "tue-bellows", "train*"))
    (test,) = logs(data / "tue-bellows", "test*")
    x, y, z = continuum.simulate(arm, test.times, test.program).tip.T
    tilts = 2 * np.arctan2(np.hypot(x, y), z)  # of the arc that the log's positions come from
    error = np.degrees(np.sqrt(np.mean((tilts - test.angle) ** 2)))
    print(f"tue-bellows: {error:.2f} deg RMS")
    assert error <= 1.0


def test_stiff_flop_as_extending_muscles(data, tmp_path):
    text = (data / "stiff-flop" / "arm.toml").read_text()
    braided = 'chambers = { kind = "mckibben", braid_angle = "75 deg",'
    (tmp_path / "arm.toml").write_text(text.replace("chambers = {", braided))
    arm = fitted(tmp_path, logs(data / "stiff-flop", "train*"))
    errors = distances(arm, *logs(data / "stiff-flop", "test*"))
    print(f"stiff-flop with the braid law: {np.sqrt(np.mean(errors**2)):.2f} mm RMS")
    assert np.sqrt(np.mean(errors**2)) <= 4.7  # a quadratic fit's


def test_the_whole_stiff_flop_log(data):
    parts = logs(data / "stiff-flop", "train.csv") + logs(data / "stiff-flop", "test.csv")
    names = ("times", "pressures", "tip")
    whole = continuum.Log(*(np.concatenate([getattr(p, name) for p in parts]) for name in names))
    errors = distances(fitted(data / "stiff-flop", whole), whole)
    print(f"the whole log: {errors.mean():.2f} mm on average")
    assert errors.mean() <= 0.6
