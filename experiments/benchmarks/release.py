"""This version beside another checkout, such as the last release's.

Each part runs on one and then on the other, in new processes whose caches are empty.
"""

import functools
import json
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from continuum.errors import InputError, SoftarmError

_THIS_CHECKOUT = Path(__file__).parents[2]
_PROBE = Path(__file__).with_name("release_probe.py")
_PUBLIC_LOGS = "stiff-flop", "asu-arm", "eth-segment"  # folders in SOFTARM_DATA
_CPU = "processor time from cold [s]"

Figures = dict[str, float]


class _Version:
    """Runs a checkout's code in an empty folder, which also holds its caches."""

    def __init__(self, checkout: Path, folder: str) -> None:
        self._checkout, self._folder = checkout, folder
        self._environment = os.environ | {
            "PYTHONPATH": str(checkout),
            "SOFTARM_CACHE": f"{folder}/cache",
            "JAX_COMPILATION_CACHE_DIR": f"{folder}/cache/jax",
            "OMP_NUM_THREADS": "1",
        }

    def python(self, *words: str | Path) -> tuple[str, float]:
        """What it printed, and its processor time, over all its threads and children [s]."""
        command, began = [sys.executable, "-P", *map(str, words)], _children_time()
        done = subprocess.run(
            command, cwd=self._folder, env=self._environment, capture_output=True, text=True
        )
        if done.returncode:
            raise SoftarmError(f"{self._checkout} failed:\n{done.stderr[-2000:]}")
        return done.stdout, _children_time() - began

    def softarm(self, *words: str | Path) -> tuple[dict[str, Any], float]:
        """A command's result, and its processor time [s]."""
        printed, seconds = self.python("-m", "experiments", *words, "--json")
        return json.loads(printed), seconds


def _children_time() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _demo(version: _Version) -> Figures:
    result, seconds = version.softarm("demo")
    return {_CPU: seconds} | {
        f"{name}, RMS [mm]": rms for name, rms in result["true_rms_mm"].items()
    }


def _simulated_calibration(version: _Version) -> Figures:
    version.python("-m", "experiments", "init", "arm.toml", "--example", "actuator")
    result, seconds = version.softarm("calibrate", "arm.toml", "--rig", "sim", "-o", "fitted.toml")
    return {_CPU: seconds, "RMS on its own log [mm]": result["after_rms_mm"]}


def _real_calibration(name: str, version: _Version) -> Figures:
    data = Path(os.environ["SOFTARM_DATA"]).resolve() / name
    train, test = (sorted(data.glob(f"{kind}*.csv")) for kind in ("train", "test"))
    _, seconds = version.softarm("calibrate", data / "arm.toml", *train, "-o", "fitted.toml")
    score, _ = version.softarm("validate", "fitted.toml", *test)
    return {_CPU: seconds, "RMS on the test logs [mm]": score["rms_mm"]}


def _probe(name: str, version: _Version) -> Figures:
    return json.loads(version.python(_PROBE, name)[0])


PARTS: dict[str, Callable[[_Version], Figures]] = {
    "demo": _demo,
    "calibration": _simulated_calibration,
    **{name: functools.partial(_real_calibration, name) for name in _PUBLIC_LOGS},
    **{name: functools.partial(_probe, name) for name in ("gradient", "ik", "control")},
}


def compare(other: Path, parts: Sequence[str] | None = None) -> None:
    """Print each part's figures for both. By default that is every part whose data are here."""
    # Or else Python would find this version, and compare it with itself.
    if not all((other / name).is_dir() for name in ("continuum", "controllers", "experiments")):
        raise InputError(f"{other} is no checkout of softarm. `git worktree add` makes one.")
    lacking = () if os.environ.get("SOFTARM_DATA") else _PUBLIC_LOGS
    parts = parts or [name for name in PARTS if name not in lacking]
    if needy := [name for name in parts if name in lacking]:
        raise InputError(f"{needy[0]} needs SOFTARM_DATA to name the folder of public logs.")
    print(f"{'':52}{'other':>10}{'this':>10}{'this/other':>12}")
    for name in parts:
        print(name, flush=True)
        theirs, ours = (_measure(name, each.resolve()) for each in (other, _THIS_CHECKOUT))
        for figure, value in ours.items():
            ratio = value / theirs[figure]
            print(f"  {figure:50}{theirs[figure]:10.3f}{value:10.3f}{ratio:12.2f}", flush=True)


def _measure(part: str, checkout: Path) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        return PARTS[part](_Version(checkout, folder))
