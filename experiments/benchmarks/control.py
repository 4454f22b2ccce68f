"""The controllers on plants that are not their model. Every error is of the true tip."""

import dataclasses
import os
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import brentq

import continuum
import controllers
from continuum.errors import SoftarmWarning
from experiments.benchmarks.column import BENCHMARK_ARM
from experiments.benchmarks.plants import (
    ACTUATOR,
    ElasticaArm,
    FemActuator,
    LightlyDamped,
    MuscleArm,
    TiltedMuscleArm,
    VacuumArm,
    solid,
)
from firmware.cache import results_folder

_PATHS: dict[str, dict[str, Any]] = {
    "circle, 10 s": {"period": 10, "laps": 1},
    "circle, 2 s": {"period": 2, "laps": 2},
    "eight, 4 s": {"shape": "eight", "period": 4, "laps": 1},
    "100 mm circle, 10 s": {"size": 0.1, "period": 10, "laps": 1},
}
ROUGH_FILES = {MuscleArm: "muscle", VacuumArm: "vacuum", TiltedMuscleArm: "tilted-muscle"}


def fitted(name: str, rough: Path, source: Callable[[], Any]) -> continuum.Arm:
    """Calibrated on the rig or the logs that `source` gives, once for this code."""
    file = results_folder("control") / f"{name}.toml"
    if not file.exists():
        arm, given = continuum.load_arm(rough), source()
        with tempfile.TemporaryDirectory() as folder:
            if not isinstance(given, list):
                given = controllers.record_calibration(arm, given, folder)
            continuum.save_arm(continuum.calibrate(arm, given).arm, file)
    return continuum.load_arm(file)


def _run(arm: continuum.Arm, path: controllers.Path, rig: Any, **options: Any) -> controllers.Run:
    with tempfile.TemporaryDirectory() as folder:
        return controllers.track(arm, path, rig, folder, **options)


def _rms_after(run: controllers.Run, time: float) -> float:
    """The true error's RMS from this time on the path [mm]."""
    return 1e3 * np.sqrt(np.mean(run.errors(true=True)[run.on_path(true=True)[0] >= time] ** 2))


def _settled_after(run: controllers.Run, time: float) -> float:
    """How long after `time` the error was last over 1 mm [s]."""
    return run.on_path(true=True)[0][run.errors(true=True) > 1e-3].max(initial=time) - time


def tracking() -> None:
    """Each cell is the RMS error [mm], and the RMS rate of the commands [kPa/s]."""
    print(f"{'':34}{'open loop':>16}{'simple':>16}{'predictive':>16}{'after ten laps':>16}")
    for plant, paths in ((ElasticaArm, list(_PATHS)), (LightlyDamped, list(_PATHS)[:2])):
        arm = fitted(plant.__name__, BENCHMARK_ARM, plant)
        for name in paths:
            shape, cells = _PATHS[name], []
            path = controllers.named_path(arm, **shape)
            for controller in ("open-loop", "simple", "predictive"):
                run = _run(arm, path, plant(), controller=controller, learn=False)
                cells.append((_rms_after(run, 0), run.activity))
            if shape["period"] < 10:
                laps: dict[str, Any] = shape | {"laps": 11}
                run = _run(arm, controllers.named_path(arm, **laps), plant())
                cells.append((_rms_after(run, 10 * shape["period"]), run.activity))
            row = "".join(f"{error:10.2f} {activity / 1e3:5.1f}" for error, activity in cells)
            print(f"{plant.__name__:14}{name:20}{row}", flush=True)


def other_arms() -> None:
    """Muscles and vacuum bellows, each calibrated through its rig from a file that is 30% off.

    Each cell is the RMS error on the default circle, in mm and as a share of the length.
    """
    print(f"{'':22}{'open loop':>16}{'not learning':>16}{'default':>16}")
    ways: list[dict[str, Any]] = [{"controller": "open-loop"}, {"learn": False}, {}]
    for plant, file in ROUGH_FILES.items():
        arm = fitted(plant.__name__, BENCHMARK_ARM.with_stem(file), plant)
        for period in (10, 2):
            path = controllers.named_path(arm, period=period)
            errors = [_rms_after(_run(arm, path, plant(), **way), 0) for way in ways]
            row = "".join(f"{error:8.2f} {error / 1e3 / arm.length:7.3%}" for error in errors)
            print(f"{plant.__name__:16}{period:4} s{row}", flush=True)


def disturbances() -> None:
    """Print how the controller recovers from a sudden load, and settles after a step."""
    for plant in (ElasticaArm, LightlyDamped):
        arm = fitted(plant.__name__, BENCHMARK_ARM, plant)
        held = controllers.Path(np.array([0, 5]), np.array([_off_axis(arm, 0.1)] * 2))
        run = _run(arm, held, plant(load=0.02, load_time=8.0))  # the lead-in takes 7 s
        name, worst = plant.__name__, run.errors(true=True).max() * 1e3
        print(f"{name}: 20 g throws it {worst:.0f} mm, {_settled_after(run, 1):.2f} s back")
        ends = controllers.named_path(arm, size=0.01, laps=1).at(np.array([0, 0, 5, 5]))
        run = _run(arm, controllers.Path(np.array([0, 1, 1, 4]), ends), plant())
        print(f"{name}: a 20 mm step settles in {_settled_after(run, 1):.2f} s", flush=True)


def _off_axis(arm: continuum.Arm, distance: float) -> np.ndarray:
    """The tip when all segments bend alike about mid-range, until it is this far out [m]."""
    model = continuum.model(arm)

    def tip(bend: float) -> np.ndarray:
        return np.asarray(model.tip(arm.limits * (0.5 + bend * np.tile([-1, 1, 1], 3))))

    def beyond(bend: float) -> float:
        return np.hypot(*((tip(bend) - model.frame.origin) @ model.frame.rotation)[:2]) - distance

    return tip(brentq(beyond, 0, 0.5))


def robustness(count: int) -> None:
    """One calibration meets many plants: a lap of 3 s, a sudden stop, and a hold of 2 s."""
    arm, random = fitted("ElasticaArm", BENCHMARK_ARM, ElasticaArm), np.random.default_rng(0)
    lap = controllers.named_path(arm, period=3, laps=1)
    path = controllers.Path(np.append(lap.times, 5), np.vstack([lap.points, lap.points[-1]]))
    results = []
    for seed in range(count):
        plant = ElasticaArm(
            young=0.4e6 * random.uniform(0.7, 1.3),
            viscosity=np.exp(random.uniform(np.log(2e3), np.log(12e3))),
            latency=random.uniform(0, 0.1),
            dropouts=random.uniform(0, 0.2),
            stamped=bool(seed % 2),
            seed=seed,
        )
        described = {key: round(float(v), 3) for key, v in dataclasses.asdict(plant).items()}
        try:
            run = _run(arm, path, plant)
        except continuum.SoftarmError as error:
            print(f"{described}: STOPPED: {error}", flush=True)
            continue
        commands = run.log.commands / arm.limits
        within = 0 <= commands.min() <= commands.max() <= 1
        within &= np.abs(np.diff(commands, axis=0)).max() <= 4 * run.period + 1e-6
        results.append((_rms_after(run, 0), _rms_after(run, 4), within))
        print(f"{described}: {results[-1][0]:.2f} mm, then {results[-1][1]:.2f} mm", flush=True)
    moving, holding, kept = np.transpose(results)
    print(
        f"{len(results)} of {count} finished, {kept.sum():.0f} within every limit. RMS error: "
        f"{np.median(moving):.2f} mm typically and {moving.max():.2f} at most; in the last second, "
        f"{np.median(holding):.2f} and {holding.max():.2f}."
    )


def fem_plant() -> None:
    """Print each controller's error on the actuator as FEM has it."""
    arm = fitted("FemActuator", ACTUATOR, FemActuator)
    path = controllers.named_path(arm)
    for controller in ("open-loop", "simple", "predictive"):
        run = _run(arm, path, FemActuator(), controller=controller)
        print(f"{controller}: {_rms_after(run, 0):.2f} mm, {run.activity / 1e3:.1f} kPa/s")
    rows = run.log.commands[700:1700:250]
    worst = max(np.linalg.norm(FemActuator().move(row, 0) - solid().tip(row)) for row in rows)
    print(f"The interpolation is within {worst * 1e3:.3f} mm of FEM.")


def real_arms() -> None:
    """The arms fitted to the public logs, on the `sim` rig, which changes each by three seeds."""
    warnings.simplefilter("ignore", SoftarmWarning)  # the logs stray past their limits
    for name in ("stiff-flop", "asu-arm", "eth-segment"):
        folder = Path(os.environ["SOFTARM_DATA"]) / name
        logs = [continuum.read_log(file) for file in sorted(folder.glob("train*"))]
        arm = fitted(name, folder / "arm.toml", logs.copy)
        path = _within_reach(arm)
        for controller in ("simple", "predictive"):
            runs = [_run(arm, path, "sim", controller=controller, seed=seed) for seed in range(3)]
            errors = ", ".join(f"{_rms_after(run, 0):.2f}" for run in runs)
            print(f"{name}, {path.name}, {controller}: {errors} mm", flush=True)


def _within_reach(arm: continuum.Arm) -> controllers.Path:
    """A lap of the default circle, or else the tip's own way under slow waves of pressure."""
    try:
        return controllers.named_path(arm, size=arm.length / 10, laps=1)
    except continuum.ReachError:
        times = np.linspace(0, 10, 201)
        waves = np.sin(2 * np.pi * (times[:, None] / 10 + np.arange(arm.channels) / 3))
        tips = continuum.model(arm).tip(arm.rig_bounds.upper * (0.4 + 0.15 * waves))
        return controllers.Path(times, np.asarray(tips), "waves")
