"""What a learned policy sees, and what its actions mean.

The environments and the control loop both use this, so a policy meets on a rig what it was trained
on. Positions are in the arm's base frame, so a policy outlives a move of the camera.
"""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

import continuum
from continuum import Bounds
from continuum.models import Frame
from continuum.poses import rotation_matrix

RATE = 20.0  # a policy's, by default [Hz]
# How far ahead each task shows its target, besides now [s].
PREVIEWS = {"reach": (), "track": (0.1, 0.25, 0.5), "grasp": (0.5,)}
LARGEST = 20.0  # every entry of an observation is clipped to this, either way
_UNIT = 0.2  # of positions, as a share of the length. It makes the entries of order one
_VELOCITY_TIME = 0.2  # a velocity is shown as the travel in this time [s]
_LARGEST_INTEGRAL = 1.0  # against windup, in units times seconds


class Memory(NamedTuple):
    """What is carried from one of a policy's steps to the next."""

    tip: Any  # (3,): the last that was measured, in the world frame [m]
    integral: Any  # (3,) of the error
    command: Any  # (channels,): the last action that was passed on, from -1 to 1


class Observer(NamedTuple):
    """For one arm and rate. Its methods are pure. `xp` is numpy, or jax.numpy under JAX."""

    frame: Frame
    length: Any  # () [m]
    bounds: Bounds  # the pressures that actions of -1 and 1 ask for
    period: Any  # () [s]

    @classmethod
    def of(cls, arm: continuum.Arm, rate: float, bounds: Bounds) -> "Observer":
        """For a policy that acts at `rate` [Hz]."""
        fit = arm.fit
        place = rotation_matrix(fit.rotation), np.array(fit.origin), np.array(fit.marker)
        return cls(Frame._make(place), np.array(arm.length), bounds, np.array(1 / rate))

    def start(self, tip: Any, pressures: Any) -> Memory:
        """With the `tip` (3,) [m] at rest, under (channels,) `pressures` [Pa]."""
        return Memory(tip, 0 * tip, 2 * self.bounds.normalise(pressures) - 1)

    def observe(
        self, memory: Memory, tip: Any, points: Any, xp: ModuleType = np
    ) -> tuple[Memory, Any]:
        """The new memory and the observation, from a measured `tip` (3,) [m, world frame].

        `points` (1 + k, 3) are the target, and then k more that are shown as seen from it. The
        observation is the target from the straight arm's tip, the error, its integral, the tip's
        velocity, those k points, and the last command.
        """
        target, axes = points[0], self.frame.rotation / (_UNIT * self.length)
        straight = self.frame.origin + self.length * self.frame.rotation[:, 2]
        error = (target - tip) @ axes
        integral = memory.integral + self.period * xp.clip(error, -1, 1)
        integral = xp.clip(integral, -_LARGEST_INTEGRAL, _LARGEST_INTEGRAL)
        velocity = (tip - memory.tip) @ axes * _VELOCITY_TIME / self.period
        further = ((points[1:] - target) @ axes).ravel()
        parts = (target - straight) @ axes, error, integral, velocity, further, memory.command
        observation = xp.clip(xp.concatenate(parts), -LARGEST, LARGEST)
        return Memory(tip, integral, memory.command), observation

    def pressures(self, command: Any) -> Any:
        """(..., channels) [Pa], for commands from -1 to 1."""
        return self.bounds.denormalise((command + 1) / 2)


def observation_size(further: int, channels: int) -> int:
    """With so many points beside the target."""
    return 3 * (4 + further) + channels
