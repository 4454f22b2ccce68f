"""Motion in contact beside MuJoCo and PyElastica, on equal work and at equal error.

A simulator's error is measured from its own converged run, so that it is not charged for the
ways in which its equations differ from softarm's. Times are processor time, over all threads.
"""

import itertools
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from experiments.benchmarks import elastica_swing, mujoco_swing, own_swing
from experiments.benchmarks.column import TIMES, rms
from experiments.benchmarks.swing import Swing, swing

LEVELS = 0.01, 0.0025  # of the tip's RMS error, over the arm's length
_FINALISTS, _ROUNDS = 3, 7
_OBJECTS = 1, 10, 100
_OURS = "softarm"
_SIMULATORS: dict[str, tuple[Any, Any]] = {
    _OURS: (own_swing, own_swing.OwnSwing),
    "MuJoCo": (mujoco_swing, mujoco_swing.MujocoSwing),
    "PyElastica": (elastica_swing, elastica_swing.ElasticaSwing),
}


class _Trial(NamedTuple):
    simulator: str
    setting: Any
    error: float  # RMS [m]
    seconds: float


def report() -> None:
    """Print how the simulators agree, their times at each level of error, and how those scale."""
    work = swing()
    converged = _agreement(work)
    trials = [
        _trial(name, setting, work, converged[name])
        for name, (module, _) in _SIMULATORS.items()
        for setting in module.SETTINGS
    ]
    print(f"\nsoftarm's defaults: {trials[0].error * 1e3:.2f} mm, {trials[0].seconds * 1e3:.1f} ms")
    fastest = [_race(trials, work, level) for level in LEVELS]
    _scaling(trials[:1] + [each for each in fastest[0] if each.simulator != _OURS])


def _agreement(work: Swing) -> dict[str, np.ndarray]:
    """Returns each simulator's converged tip (times, 3) [m]."""
    print("Converged runs. Distances between tips: RMS, and the largest")
    converged = {}
    for name, (module, _) in _SIMULATORS.items():
        converged[name] = _run(name, module.CONVERGED, work)[0]
        rough, smooth = (_run(name, module.HALF_AS_FINE, each)[0] for each in (work, swing(0.0)))
        print(f"  {name}: {module.CONVERGED}")
        print(f"    from a run half as fine: {_apart(rough - converged[name], work)}")
        if not rms(rough - converged[name]) < LEVELS[-1] * work.length:
            print("    SO IT HAS NOT CONVERGED, and its errors below mean nothing")
        print(f"    from one with no friction: {_apart(smooth - converged[name], work)}")
    for one, other in itertools.combinations(converged, 2):
        print(f"  {one} from {other}: {_apart(converged[one] - converged[other], work)}")
    sheared = _run("MuJoCo", mujoco_swing.WITH_SHEAR, work)[0]
    print(f"  {_OURS} from a MuJoCo chain that shears: {_apart(converged[_OURS] - sheared, work)}")
    return converged


def _race(trials: list[_Trial], work: Swing, level: float) -> list[_Trial]:
    """Returns the fastest trial of each simulator that comes within this level."""
    print(f"\n{TIMES[-1]:g} s of motion, within {level:.2%} of length", flush=True)
    finalists = []
    for name in _SIMULATORS:
        own = [each for each in trials if each.simulator == name]
        accurate = [each for each in own if each.error <= level * work.length]
        finalists += sorted(accurate, key=lambda each: each.seconds)[:_FINALISTS]
        if not accurate:
            least = np.nanmin([each.error for each in own])
            print(f"  {name:11}no setting comes within it. The least error is {least * 1e3:.2f} mm")
    times = _in_turn([(each.simulator, each.setting, work) for each in finalists], _ROUNDS)
    best: dict[str, _Trial] = {}
    for trial, seconds in zip(finalists, times, strict=True):
        if trial.simulator not in best or seconds < best[trial.simulator].seconds:
            best[trial.simulator] = trial._replace(seconds=seconds)
    for name, setting, error, seconds in best.values():
        ratio = f"{seconds / best[_OURS].seconds:6.2f} x softarm" if _OURS in best else ""
        print(f"  {name:11}{seconds * 1e3:7.1f} ms{ratio}{error * 1e3:6.2f} mm   {setting}")
    return list(best.values())


def _scaling(trials: list[_Trial]) -> None:
    counts = ", ".join(map(str, _OBJECTS))
    print(f"\nWith {counts} objects: softarm's defaults, and the peers within {LEVELS[0]:.2%}")
    for name, setting, *_ in trials:
        scenes = {"posts that are not touched": [swing(posts=count - 1) for count in _OBJECTS]}
        if name == _OURS:  # the peers' contacts stiffen where pieces overlap, and need new settings
            scenes["the cylinder in pieces"] = [swing(pieces=count) for count in _OBJECTS]
        for words, works in scenes.items():
            tips = [_run(name, setting, work)[0] for work in works]
            times = _in_turn([(name, setting, work) for work in works], 3)
            print(
                f"  {name:11}{words:27}{', '.join(f'{each * 1e3:.1f}' for each in times)} ms: "
                f"{' and '.join(f'{each:.1f}' for each in times[1:] / times[:-1])} times as much. "
                f"The tip moves by {max(rms(each - tips[0]) for each in tips) * 1e3:.2f} mm",
                flush=True,
            )


def _trial(name: str, setting: Any, work: Swing, converged: np.ndarray) -> _Trial:
    if name == _OURS:  # it compiles for each setting, where the peers are warm already
        _run(name, setting, work)
    tips, seconds = _run(name, setting, work)
    return _Trial(name, setting, rms(tips - converged), seconds)


def _run(name: str, setting: Any, work: Swing) -> tuple[np.ndarray, float]:
    """The tip (times, 3) [m], and the time that it took [s], without that of making the model."""
    simulator = _SIMULATORS[name][1](work, setting)
    began = time.process_time()
    return simulator.motion(), time.process_time() - began


def _in_turn(runs: Sequence[tuple[str, Any, Swing]], rounds: int) -> np.ndarray:
    """Each one's median time [s]. They take turns, so that all meet the same machine."""
    return np.median([[_run(*each)[1] for each in runs] for _ in range(rounds)], axis=0)


def _apart(differences: np.ndarray, work: Swing) -> str:
    distances = rms(differences), np.linalg.norm(differences, axis=1).max()
    return ", ".join(f"{each * 1e3:.2f} mm ({each / work.length:.2%})" for each in distances)
