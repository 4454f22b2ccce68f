"""How calibration changes the actuators that have numbers of their own.

Each function takes k actuators of one kind, their (k,) values of a key of `ChannelFit`, and the
(k,) lengths [m] that turn a spring's stiffness into its E A. `xp` is numpy or jax.numpy.
"""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

from continuum.arm.actuators.base import StoppedPiston
from continuum.arm.actuators.helical import WoundTube
from continuum.arm.actuators.mckibben import NEUTRAL_ANGLE, Braid

_BRAID_ANGLES = math.radians(4), math.radians(86)  # a little beyond those that an arm file takes


def _braid_angle(braid: Braid, added: Any, _: Any, xp: ModuleType) -> Braid:
    """It stays on its side of the neutral angle: across that, it is another kind of muscle."""
    extends = braid.angle > NEUTRAL_ANGLE
    low = xp.where(extends, NEUTRAL_ANGLE + 1e-9, _BRAID_ANGLES[0])
    high = xp.where(extends, _BRAID_ANGLES[1], NEUTRAL_ANGLE)
    return braid._replace(angle=xp.clip(braid.angle + added, low, high))


def _rubber(braid: Braid, added: Any, length: Any, xp: ModuleType) -> Braid:
    return braid._replace(rubber=xp.maximum(braid.rubber + added * length, 0.0))


def _fibre_angle(tube: WoundTube, added: Any, _: Any, xp: ModuleType) -> WoundTube:
    """Both families turn away from the hoop, so that a balanced pair stays balanced."""
    angles = [
        xp.arctan2(sin, cos) + xp.where(sin < 0, -added, added) for cos, sin in tube.directions
    ]
    return tube._replace(directions=tuple((xp.cos(angle), xp.sin(angle)) for angle in angles))


def _closed_length(piston: StoppedPiston, factor: Any, _: Any, xp: ModuleType) -> StoppedPiston:
    return piston._replace(closed=xp.minimum((1 + piston.closed) * factor - 1, 0.0))


# For each key, the kind of actuator that it changes, and how.
ADJUSTMENTS: dict[str, tuple[type, Callable[[Any, Any, Any, ModuleType], Any]]] = {
    "braid_angle": (Braid, _braid_angle),
    "rubber": (Braid, _rubber),
    "fibre_angle": (WoundTube, _fibre_angle),
    "closed_length": (StoppedPiston, _closed_length),
}
