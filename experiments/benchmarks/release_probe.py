"""A script that `release` runs on each version of softarm. It prints its figures as JSON.

Times are processor time. It uses only public names that every version has, and so nothing
else in this package.
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

import continuum
import controllers

_TARGETS, _REPEATS = 300, 3
_STEP = np.array([80, 0, 0, 0, 60, 0, 0, 0, 100]) * 1e3  # [Pa]


def gradient() -> dict[str, Any]:
    """Of the mean squared sway in the benchmark arm's step response."""
    model = continuum.model(continuum.load_arm(Path(__file__).with_name("arm.toml")), "rod")
    times = np.arange(-1, 101) / 100

    def sway(pressures: jax.Array) -> jax.Array:
        tips = continuum.simulate(model, times, (times >= 0)[:, None] * pressures).tip
        return (tips[1:, :2] ** 2).mean()

    differentiate, seconds = jax.jit(jax.grad(sway)), []
    for _ in range(1 + _REPEATS):
        began = time.process_time()
        slopes = np.asarray(differentiate(_STEP))
        seconds.append(time.process_time() - began)
    return {
        "tracing and compiling [s]": seconds[0] - min(seconds),
        "a later call [ms]": min(seconds) * 1e3,
        "its length [mm^2/kPa]": float(np.linalg.norm(slopes)) * 1e9,
    }


def ik() -> dict[str, Any]:
    """Random reachable targets of the example arm, each with no guess."""
    arm, figures = continuum.load_arm(continuum.example_file("three-segment-surrogate")), {}
    for kind in ("pcc", "rod", "surrogate"):
        model = continuum.model(arm, kind)
        shares = np.random.default_rng(0).uniform(size=(_TARGETS, len(model.limits)))
        targets = np.asarray(model.tip(shares * model.limits))
        seconds, pressures = np.empty((1 + _REPEATS, _TARGETS)), np.empty_like(shares)
        for repeat, n in np.ndindex(seconds.shape):
            began = time.process_time()
            pressures[n] = continuum.solve_ik(model, targets[n]).pressures
            seconds[repeat, n] = time.process_time() - began
        misses = np.linalg.norm(model.tip(pressures) - targets, axis=1)
        figures[f"{kind}, mean [ms]"] = seconds.min(0).mean() * 1e3
        figures[f"{kind}, within 0.01 mm [%]"] = (misses <= 1e-5).mean() * 100
    return figures


class _TimedRig:
    """The simulated rig, with the time that the loop spends between its steps [s]."""

    def __init__(self, arm: Any) -> None:
        self._rig, self._returned = controllers.SimulatedRig(arm), np.nan
        self.seconds: list[float] = []

    def step(self, pressures: np.ndarray, dt: float) -> Any:
        self.seconds.append(time.process_time() - self._returned)
        reading = self._rig.step(pressures, dt)
        self._returned = time.process_time()
        return reading

    def vent(self) -> None:
        self._rig.vent()


def control() -> dict[str, Any]:
    """The predictive controller on a circle, with its estimator, supervision and log."""
    figures: dict[str, Any] = {}
    for name in ("actuator", "three-segment-surrogate"):
        arm = continuum.load_arm(continuum.example_file(name))
        path, rigs = controllers.named_path(arm, "circle", period=5, laps=2), []
        for _ in range(_REPEATS):
            rigs.append(_TimedRig(arm))
            with tempfile.TemporaryDirectory() as folder:
                run = controllers.track(
                    arm, path, rigs[-1], Path(folder) / "run", controller="predictive"
                )
        # The runs are alike, so a step's least time is the one that nothing disturbed.
        seconds = np.min([rig.seconds[1:] for rig in rigs], axis=0)
        figures[f"{name}, mean [ms]"] = seconds.mean() * 1e3
        figures[f"{name}, 99th percentile [ms]"] = np.quantile(seconds, 0.99) * 1e3
        figures[f"{name}, RMS error [mm]"] = (run.rms or np.nan) * 1e3
    return figures


if __name__ == "__main__":
    print(json.dumps({"gradient": gradient, "ik": ik, "control": control}[sys.argv[1]]()))
