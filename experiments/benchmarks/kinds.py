"""The cost of a step for each kind of chamber and body, beside that of plain cavities.

Every arm is the benchmark arm with one thing changed, and sized to bend about as far.
"""

import time
from pathlib import Path
from typing import Any

import numpy as np

import continuum

_STEP, _STEPS, _ROUNDS = 0.005, 400, 15  # [s], and counts
_AT = {"count": 3, "offset": "8 mm", "max_pressure": "150 kPa"}
_BELLOWS = _AT | {"kind": "bellows", "area": "85 mm^2", "stiffness": "0.1 N/mm"}
_MUSCLES = _AT | {"kind": "mckibben", "radius": "2 mm", "braid_angle": "25 deg"}
_PNEUNET = {"kind": "pneunet", "cells": 10, "gap": "1 mm", "wall": "1.5 mm", "outer_wall": "3 mm"}
_PNEUNET |= {"bottom": "8 mm", "channel": "2 mm", "max_pressure": "10 kPa"}
_RECTANGLE = {"radius": None, "section": {"kind": "rectangle", "width": "28 mm", "height": "26 mm"}}
_STIFFNESSES = {"axial": "235 N", "bending": "0.015 N*m^2", "torsion": "0.01 N*m^2", "mass": "50 g"}
CHANGES: dict[str, dict[str, Any]] = {
    "cavities": {},
    "bellows": {"chambers": _BELLOWS},
    "vacuum bellows with a stop": {
        "chambers": _BELLOWS
        | {"area": "150 mm^2", "min_pressure": "-80 kPa", "max_pressure": "0 kPa"}
        | {"closed_length": "60 mm"}
    },
    "muscles": {"chambers": _MUSCLES | {"stiffness": "0.1 N/mm"}},
    "helical fibres": {
        "chambers": _AT | {"kind": "helical", "radius": "5 mm", "fibre_angles": ["5 deg"]}
    },
    "PneuNet": _RECTANGLE | {"chambers": _PNEUNET, "limiting_layer": {"angle": "-90 deg"}},
    "taper": {"tip_radius": "12 mm"},
    "rectangle": _RECTANGLE,
    "given stiffnesses": {"material": None, "section": _STIFFNESSES},
}


def arm_with(changes: dict[str, Any]) -> continuum.Arm:
    """The benchmark arm, with these keys of its segments replaced."""
    arm = continuum.load_arm(Path(__file__).with_name("arm.toml"))
    return continuum.Arm.model_validate(dict(arm) | {"segments": [dict(arm.segments[0]) | changes]})


def _seconds_a_step(model: continuum.Model) -> float:
    """Of processor time, as each channel sweeps its range about once a second."""
    channels, times = np.arange(len(model.bounds.upper)), _STEP * np.arange(_STEPS)[:, None]
    sweep = (1 - np.cos(2 * np.pi * times * (0.4 + 0.7 * np.sin(channels) ** 2))) / 2
    commands = sweep * (model.bounds.lower + model.bounds.upper)
    start, _ = model.stepper.rest(commands[0])
    began = time.process_time()
    model.stepper.run(start, commands, np.full(_STEPS, _STEP))
    return (time.process_time() - began) / _STEPS


def step_costs() -> None:
    """Print each kind's time for a step. All are timed in turn, and the best round counts."""
    for kind in ("rod", "pcc"):
        models = [continuum.model(arm_with(changes), kind) for changes in CHANGES.values()]
        best = np.min([[_seconds_a_step(model) for model in models] for _ in range(_ROUNDS)], 0)
        for name, model, seconds in zip(CHANGES, models, best, strict=True):
            print(
                f"{kind}, {name}: {model.straight().size} coordinates, {seconds * 1e6:.1f} us a "
                f"step, {seconds / best[0]:.2f} times that of cavities",
                flush=True,
            )
