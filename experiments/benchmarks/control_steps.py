"""The cost of a step of the predictive controller for each kind of arm, beside that of cavities."""

import time
import warnings

import numpy as np

import continuum
import controllers
from experiments.benchmarks.kinds import CHANGES, arm_with

_RATE, _LAP = 100.0, 6.0  # [Hz], and [s]
# The memory effects that calibration adds for these kinds cost time too.
_FINE = {"hysteresis": 0.1, "hysteresis_width": 5e3, "fine_hysteresis": (0.1, 0.1)}
_FITTED = {"vacuum bellows with a stop": _FINE, "muscles": _FINE | {"friction": 0.04}}


def _loop(name: str) -> tuple[controllers.Servo, controllers.SimulatedRig]:
    """On the tip's own way under waves of pressure, which every kind can follow."""
    arm = arm_with(CHANGES[name])
    fit = arm.fit.model_copy(update=_FITTED.get(name, {}))
    arm, times = arm.model_copy(update={"calibration": fit}), np.linspace(0, _LAP, 121)
    waves = np.sin(2 * np.pi * (times[:, None] / _LAP + np.arange(arm.channels) / 3))
    tips = continuum.model(arm).tip(arm.bounds.farthest * (0.4 + 0.05 * waves))
    path = controllers.Path(times, np.asarray(tips), name)
    servo = controllers.Servo(arm, path, _RATE, controller="predictive")
    return servo, controllers.SimulatedRig(arm)


def step_costs() -> None:
    """Print each kind's processor time for a step. They take turns, so all meet the same load."""
    warnings.simplefilter("ignore", continuum.SoftarmWarning)
    loops = {name: _loop(name) for name in CHANGES}
    seconds: dict[str, list[float]] = {name: [] for name in CHANGES}
    while not any(servo.done for servo, _ in loops.values()):
        for name, (servo, rig) in loops.items():
            for _ in range(30):  # several at a time, as a real loop finds its data in the cache
                reading, began = rig.step(servo.commands, 1 / _RATE), time.process_time()
                servo.step(reading)
                seconds[name].append(time.process_time() - began)
    for name, each in seconds.items():
        print(
            f"{name}: {np.mean(each) * 1e3:.2f} ms a step, {np.quantile(each, 0.99) * 1e3:.2f} at "
            f"the 99th percentile, {sum(each) / sum(seconds['cavities']):.2f} times cavities"
        )
