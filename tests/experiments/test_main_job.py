import json
import os
from pathlib import Path

import numpy as np
import pytest

import continuum


def test_calibrate_on_a_real_log_then_track(softarm, data):
    folder = data / "stiff-flop"
    fit = softarm("calibrate", folder / "arm.toml", folder / "train.csv", "-o", "f.toml", "--json")
    scores = json.loads(fit.out)
    assert scores["after_rms_mm"] < scores["before_rms_mm"] / 2

    assert softarm("simulate", "f.toml", folder / "test.csv", "-o", "predicted.csv").status == 0
    errors = continuum.read_log("predicted.csv").tip - continuum.read_log(folder / "test.csv").tip
    error = np.sqrt((errors**2).sum(1).mean())
    run = json.loads(
        softarm("track", "f.toml", "circle", "--rig", "sim", "-o", "run", "--json").out
    )
    assert error < 1.5e-3
    assert "Hysteresis loops" in Path("f-report.html").read_text()
    Path("<b>.csv" if os.name == "posix" else "b.csv").write_bytes(
        (folder / "test.csv").read_bytes()
    )
    scored = softarm("validate", "f.toml", *Path().glob("*b*.csv"), "-o", "v.html", "--json")
    assert json.loads(scored.out)["rms_mm"] == pytest.approx(error * 1e3, rel=1e-3)
    assert "<b>.csv" not in Path("v.html").read_text()
    print(f"stiff-flop: held out {scores['after_rms_mm']:.2f}, test {error * 1e3:.2f} mm, {run}")
    assert run["true_rms_mm"] < 0.01 * 66


@pytest.mark.slow
def test_demo(softarm):
    errors = json.loads(softarm("demo", "-o", "demo", "--json").out)["true_rms_mm"]
    assert errors["closed loop"] < errors["calibrated"] < errors["open loop"] / 10
    assert errors["closed loop"] < 1
    assert f"{errors['closed loop']:.2f} mm" in Path("demo/report.html").read_text()
    assert continuum.load_arm("demo/fitted.toml").simulated_plant.seed == 0
