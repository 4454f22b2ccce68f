"""From the name of a controller to the controller."""

from typing import Any

import numpy as np

import continuum
from continuum.errors import InputError, SoftarmError, suggest
from continuum.files.schema import plain_name
from controllers.laws.base import Controller, Reference
from controllers.rigs.custom import load_class, told_as

NAMES = ("predictive", "simple", "open-loop")
_FEWEST_STEPS = 12  # of the loop in a second, for prediction to be of use


def controller_named(
    wanted: str | Controller | None, arm: continuum.Arm, model: str, dt: float, sees_tip: bool
) -> str | Controller:
    """One of NAMES, or a user's own controller. By default, the best for this arm and rig."""
    if wanted is None:
        if not sees_tip:
            return "open-loop"
        dynamic = arm.calibration and model != "pcc" and dt * _FEWEST_STEPS < 1
        return "predictive" if dynamic else "simple"
    if not isinstance(wanted, str):
        if not all(callable(getattr(wanted, name, None)) for name in ("start", "step")):
            raise InputError("a controller needs start() and step(state, reference, estimate).")
        return Guest(wanted)
    if ".py:" in wanted:
        kind = load_class(wanted, ("start", "step"))
        with told_as(SoftarmError, "the controller failed to start"):
            return Guest(kind())
    name = plain_name(wanted)
    if name not in NAMES:
        raise InputError(
            f"there is no controller '{wanted}'. {suggest(name, [*NAMES, 'file.py:Class'])}"
        )
    if name == "predictive" and model == "pcc":
        raise InputError("the predictive controller needs dynamics, which the pcc model lacks.")
    return name


class Guest:
    """A user's controller, whose faults are told in one line."""

    def __init__(self, controller: Controller) -> None:
        self.controller = controller

    def start(self) -> Any:
        with told_as(SoftarmError, "the controller failed to start"):
            return self.controller.start()

    def step(self, state: Any, reference: Reference, estimate: Any) -> tuple[Any, np.ndarray]:
        with told_as(SoftarmError, "the controller failed to return its state and pressures"):
            after, pressures = self.controller.step(state, reference, estimate)
        return after, pressures
