"""The simulated arm: an arm file's rod, changed as a real casting would be, and its tip sensor."""

import collections
import math
from typing import Any

import jax
import numpy as np

import continuum
from continuum.arm.fitted import SimulatedPlant
from continuum.models.base import State
from continuum.models.packed import Packed
from continuum.models.stepper import Stepper

_SOFTENING = 0.8
_STRENGTH_ERROR = 0.15
_DIRECTION_ERROR = math.radians(8)
_CREEP, _CREEP_TIME = 0.1, 3.0
_HYSTERESIS, _HYSTERESIS_WIDTH = 0.15, 0.05  # the width is a share of the lowest limit

_FRAME_RATE = 60.0  # [Hz]
_LATENCY = 0.03  # [s]
_NOISE = 0.2e-3  # on each axis [m]
_DROPOUTS = 0.03


def plant_of(arm: continuum.Arm, seed: int | None) -> SimulatedPlant:
    """The plant that the arm file remembers, unless another seed is asked for."""
    remembered = arm.simulated_plant
    if remembered and seed in (None, remembered.seed):
        return remembered
    return SimulatedPlant(seed=seed or 0, basis=remembered.basis if remembered else arm.calibration)


def plant_model(arm: continuum.Arm, plant: SimulatedPlant, regulator_lag: float) -> continuum.Model:
    basis = arm.model_copy(update={"calibration": plant.basis}).fit
    errors = np.random.default_rng(plant.seed).uniform(-1, 1, (arm.channels, 2))
    changes: dict[str, Any] = {
        "segments": tuple(
            fit.model_copy(update={"stiffness": fit.stiffness * _SOFTENING})
            for fit in basis.segments
        ),
        "channels": tuple(
            fit.model_copy(
                update={
                    "strength": fit.strength * (1 + _STRENGTH_ERROR * strength),
                    "turn": fit.turn + _DIRECTION_ERROR * turn,
                }
            )
            for fit, (strength, turn) in zip(basis.channels, errors, strict=True)
        ),
        "regulator_lag": regulator_lag,
        "regulator_delay": 0.0,
        "lag": basis.lag + max(basis.delay, 0.0),
        "delay": 0.0,
    }
    # An arm that was fitted with more of either keeps its own.
    if basis.creep < _CREEP:
        changes |= {"creep": _CREEP, "creep_time": _CREEP_TIME}
    width = _HYSTERESIS_WIDTH * arm.limits.min()
    if basis.hysteresis * basis.hysteresis_width < _HYSTERESIS * width:
        changes |= {"hysteresis": _HYSTERESIS, "hysteresis_width": width}
    changed = arm.model_copy(update={"calibration": basis.model_copy(update=changes)})
    return continuum.model(changed)


def _backbone(model: continuum.Model, shape: jax.Array) -> tuple[jax.Array, jax.Array]:
    return model.place(shape, model.outline.stations(np.linspace(0, sum(model.outline.pieces), 10)))


class MovingArm:
    """A model moving in time, watched by a late, noisy camera that drops frames."""

    def __init__(self, model: continuum.Model, seed: int) -> None:
        self._model, self._stepper = model, Stepper(model)
        self._paced, self.tip = self._stepper.rest(np.zeros(len(model.limits)))
        self.time, self.seed, self.frame = 0.0, seed, jax.device_get(model.frame)
        self.length, self._place = sum(model.outline.pieces), Packed(_backbone, model)
        self._random = np.random.default_rng([seed, 1])
        self._next_frame = 0
        self._in_flight: collections.deque[tuple[float, np.ndarray]] = collections.deque()

    @property
    def state(self) -> State:
        return self._paced.state

    def advance(self, pressures: np.ndarray, dt: float) -> None:
        count = math.ceil(dt / self._model.outline.time_step - 1e-6)
        commands, steps = np.tile(pressures, (count, 1)), np.full(count, dt / count)
        self._paced, tips, _ = self._stepper.run(self._paced, commands, steps)
        times, tips = self.time + np.linspace(0, dt, count + 1), np.vstack([self.tip, tips])
        self.time, self.tip = round(self.time + dt, 9), tips[-1]
        while (captured := self._next_frame / _FRAME_RATE) <= self.time:
            self._next_frame += 1
            if self._random.random() >= _DROPOUTS:
                seen = [np.interp(captured, times, axis) for axis in tips.T]
                self._in_flight.append((captured, seen + self._random.normal(0, _NOISE, 3)))

    def backbone(self) -> tuple[np.ndarray, np.ndarray]:
        """Even positions (n, 3) [m] and rotations (n, 3, 3) from base to tip, in the base frame."""
        return self._place(self.state.motion.shape)

    def new_frame(self) -> tuple[float, np.ndarray] | tuple[None, None]:
        """The capture time [s] and tip [m] of the newest frame to arrive since the last call."""
        newest: tuple[float, np.ndarray] | tuple[None, None] = None, None
        while self._in_flight and self._in_flight[0][0] + _LATENCY <= self.time + 1e-9:
            newest = self._in_flight.popleft()
        return newest
