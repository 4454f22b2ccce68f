"""The valves, the memory and the camera of a real rig, around any simulated body.

Hysteresis and creep have other forms here than in softarm's model, so no fit can be exact.
"""

import collections
import dataclasses
import math

import numpy as np
from scipy.spatial.transform import Rotation

from controllers import Reading

_VALVE_LAG, _DEAD_BAND, _PRESSURE_NOISE = 0.06, 1e-3, 1e-3  # [s], then shares of the range
_FRICTION, _FRICTION_WIDTH = 0.008, 0.04  # Dahl's model, as shares of the range
_CREEPS, _CREEP_TIMES = np.array([[0.04], [0.06]]), np.array([[0.8], [5.0]])  # shares, and [s]
_FRAME_RATE, _NOISE = 60.0, 0.2e-3  # [Hz], and on each axis [m]
_SUBSTEP = 0.002  # [s]
TURN, ORIGIN = Rotation.from_rotvec([0.3, -2.0, 0.9]).as_matrix(), np.array([0.2, -0.1, 0.6])


@dataclasses.dataclass
class ImperfectRig:
    """A subclass gives `move`. The camera's frame is turned and shifted from the base's."""

    channels: int
    highest: float  # the regulators' range [Pa]
    latency: float = 0.03  # [s]
    dropouts: float = 0.03
    stamped: bool = True  # whether readings say when they were captured
    seed: int = 0

    def __post_init__(self) -> None:
        self.time, self._random = 0.0, np.random.default_rng(self.seed)
        self._setpoints, self._pressures, self._friction = np.zeros((3, self.channels))
        self._crept, self._frames = np.zeros((2, self.channels)), 0
        self._in_flight: collections.deque[tuple[float, np.ndarray]] = collections.deque()

    def move(self, pressures: np.ndarray, dt: float) -> np.ndarray:
        """The tip (3,) [m] in the base frame, after these pressures [Pa] have acted for `dt`."""
        raise NotImplementedError

    def step(self, pressures: np.ndarray, dt: float) -> Reading:
        asked = np.round(np.asarray(pressures) / self.highest * 4095) / 4095
        self._setpoints = self._setpoints.clip(asked - _DEAD_BAND, asked + _DEAD_BAND)
        count = max(round(dt / _SUBSTEP), 1)
        for _ in range(count):
            tip = TURN @ self.move(self.highest * self._acting(dt / count), dt / count) + ORIGIN
            self.time = round(self.time + dt / count, 9)
            if self._frames / _FRAME_RATE <= self.time:
                self._frames += 1
                if self._random.random() >= self.dropouts:
                    self._in_flight.append((self.time, tip + self._random.normal(0, _NOISE, 3)))
        captured, seen = None, None
        while self._in_flight and self._in_flight[0][0] + self.latency <= self.time + 1e-9:
            captured, seen = self._in_flight.popleft()
        measured = self._pressures + self._random.normal(0, _PRESSURE_NOISE, self.channels)
        stamp = captured if self.stamped else None
        return Reading(self.time, seen, stamp, self.highest * measured, true_tip=tip)

    def _acting(self, dt: float) -> np.ndarray:
        change = -math.expm1(-dt / _VALVE_LAG) * (self._setpoints - self._pressures)
        self._pressures = self._pressures + change
        self._friction += (_FRICTION * change - self._friction * np.abs(change)) / _FRICTION_WIDTH
        felt = self._pressures - change / 2 - self._friction
        self._crept += dt / _CREEP_TIMES * (felt - self._crept)
        return felt + (_CREEPS * (self._crept - felt)).sum(0)

    def vent(self) -> None:
        self._setpoints = np.zeros(self.channels)
