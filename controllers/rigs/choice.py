"""From the name of a rig to a way of opening it."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import continuum
from continuum.arm.fitted import SimulatedPlant
from continuum.errors import InputError, suggest
from controllers.hardware.emulated import EmulatedRig, rig_for
from controllers.hardware.rig_file import RigFile, load_rig
from controllers.hardware.serial_rig import SerialRig
from controllers.rigs.base import Rig
from controllers.rigs.custom import load_class
from controllers.rigs.plant import MovingArm, plant_model, plant_of
from controllers.rigs.simulated import SimulatedRig
from firmware.port import LOCKSTEP, REAL_TIME
from firmware.wiring import Wiring


class RigChoice(NamedTuple):
    """A rig that is checked but not yet open, so that no hardware waits while a run is planned."""

    name: str
    open: Callable[[], Rig]
    limits: np.ndarray  # (channels,): the lower of the arm's and the rig's [Pa]
    plant: SimulatedPlant | None = None  # if the arm is simulated
    spare_inputs: int = 0
    sees_tip: bool = True
    slews: np.ndarray | None = None  # (channels,) that a board enforces [Pa/s]


def choose_rig(rig: str | Rig, arm: continuum.Arm, seed: int | None = None) -> RigChoice:
    """`rig` is 'sim', 'emulated', a rig file, 'file.py:Class', or a rig that is open already."""
    if not arm.channels:
        raise InputError("the arm has no chambers, so a rig cannot move it.")
    if isinstance(rig, SerialRig):
        _check_count("the rig", len(rig.wiring.channels), arm)
        limits = np.minimum(arm.rig_limits, [channel.limit for channel in rig.wiring.channels])
        spares, slews = len(rig.wiring.spare_inputs), _slews(rig.wiring)
        return RigChoice(type(rig).__name__, lambda: rig, limits, None, spares, slews=slews)
    if not isinstance(rig, str):
        plant = rig.plant if isinstance(rig, SimulatedRig) else None
        return RigChoice(type(rig).__name__, lambda: rig, arm.rig_limits, plant)
    if rig.lower() == "sim":
        return RigChoice(
            "sim", lambda: SimulatedRig(arm, seed), arm.rig_limits, plant_of(arm, seed)
        )
    if rig.lower() in (LOCKSTEP, REAL_TIME):
        return _on_board(rig, rig_for(arm.rig_limits.tolist(), rig.lower()), arm, seed)
    if ".py:" in rig:
        return RigChoice(rig, load_class(rig, ("step", "vent")), arm.rig_limits)
    if Path(rig).suffix.lower() == ".toml" or Path(rig).is_file():
        return _on_board(rig, load_rig(rig), arm, seed)
    advice = suggest(rig, ["sim", LOCKSTEP, REAL_TIME, "FILE.toml", "file.py:Class"])
    raise InputError(f"there is no rig '{rig}'. {advice}")


def _check_count(name: str, count: int, arm: continuum.Arm) -> None:
    if count != arm.channels:
        raise InputError(
            f"{name}: has {count} channels, but the arm has {arm.channels}. "
            "List one for each chamber."
        )


def _on_board(name: str, file: RigFile, arm: continuum.Arm, seed: int | None) -> RigChoice:
    _check_count(name, len(file.channels), arm)
    wiring = file.wiring(arm.rig_limits.tolist())
    limits, spares = np.array([c.limit for c in wiring.channels]), len(wiring.spare_inputs)
    if file.port not in (LOCKSTEP, REAL_TIME):
        connect = functools.partial(SerialRig, wiring, file.port)
        return RigChoice(name, connect, limits, None, spares, False, _slews(wiring))
    plant = plant_of(arm, seed)

    def emulate() -> Rig:
        moving = MovingArm(plant_model(arm, plant, regulator_lag=0.0), plant.seed)
        return EmulatedRig(wiring, moving, plant.seed, real_time=file.port == REAL_TIME)

    return RigChoice(name, emulate, limits, plant, spares, slews=_slews(wiring))


def _slews(wiring: Wiring) -> np.ndarray:
    return np.array([channel.slew for channel in wiring.channels])
