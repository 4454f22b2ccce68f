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


def test_the_whole_stiff_flop_log(data):
    parts = logs(data / "stiff-flop", "train.csv") + logs(data / "stiff-flop", "test.csv")
    names = ("times", "pressures", "tip")
    whole = continuum.Log(*(np.concatenate([getattr(p, name) for p in parts]) for name in names))
    errors = distances(fitted(data / "stiff-flop", whole), whole)
    print(f"the whole log: {errors.mean():.2f} mm on average")
    assert errors.mean() <= 0.6
