"""The `sim` rig: the simulated arm behind imperfect regulators."""

import numpy as np

import continuum
from controllers.rigs.base import DEAD_BAND, SENSOR_NOISE, Reading
from controllers.rigs.plant import MovingArm, plant_of

_STEP = 1 / 4095  # of the regulators' range, which is the arm's highest limit


class SimulatedRig:
    """A dynamic rod that differs from the arm file as a real arm would. It runs on its own clock.

    The same `seed` gives the same arm and the same noise. Without one, the rig is the one that
    the arm file was calibrated on, or else that of seed 0.
    """

    def __init__(self, arm: continuum.Arm, seed: int | None = None) -> None:
        self.plant = plant_of(arm, seed)
        self.moving = MovingArm(arm, self.plant, self.plant.regulator_lag)
        self._range = arm.limits.max()
        self._setpoints = np.zeros(arm.channels)
        self._random = np.random.default_rng([self.plant.seed, 2])

    def step(self, pressures: np.ndarray, dt: float) -> Reading:
        asked = np.round(np.asarray(pressures) / self._range / _STEP) * _STEP
        self._setpoints = np.clip(self._setpoints, asked - DEAD_BAND, asked + DEAD_BAND)
        self.moving.advance(self._setpoints * self._range, dt)
        noise = self._random.normal(0, SENSOR_NOISE * self._range, len(asked))
        captured, tip = self.moving.new_frame()
        measured = np.asarray(self.moving.state.drive.regulated) + noise
        return Reading(self.moving.time, tip, captured, measured, self.moving.tip)

    def vent(self) -> None:
        self._setpoints = np.zeros_like(self._setpoints)
