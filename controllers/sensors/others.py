"""Bend sensors on the board's spare inputs, and a lab's own sensor class."""

from collections.abc import Sequence

import numpy as np

from continuum.arm.bend import BendSensor
from continuum.errors import RigError
from controllers.rigs.base import BEND, Reading, Sighting
from controllers.rigs.custom import told_as

_EVERY = 0.025  # a reading says little that the one just before did not [s]
_BEYOND = 1.6  # times the calibrated range: such a voltage is a broken wire
_BROKEN = 0.5  # [s]


class BendSensors:
    def __init__(self, sensors: Sequence[BendSensor]) -> None:
        self._sensors, self._last = sensors, -np.inf
        self._sound: float | None = None

    def read(self, reading: Reading) -> list[Sighting]:
        if reading.time < self._last + _EVERY:
            return []
        pairs = zip(self._sensors, reading.analog, strict=True)
        self._last, levels = reading.time, [sensor.level(volts) for sensor, volts in pairs]
        if self._sound is None or np.abs(levels).max() < _BEYOND:
            self._sound = reading.time
        if reading.time - self._sound > _BROKEN:
            index = int(np.abs(levels).argmax())
            raise RigError(
                f"bend sensor {index + 1} reads {reading.analog[index]:.2f} V, far outside what it "
                "did in calibration. Check its wires."
            )
        if not np.abs(levels).max() < _BEYOND:
            return []
        return [Sighting(BEND, reading.analog, reading.time)]

    def close(self) -> None:
        pass


class OwnSensor:
    """A class with `read(time)`, which gives the new Sightings, and maybe `close()`."""

    def __init__(self, kind: type, latency: float) -> None:
        self._failure, self._latency = f"the sensor {kind.__name__} failed", latency
        with told_as(RigError, self._failure):
            self._sensor = kind()

    def read(self, reading: Reading) -> list[Sighting]:
        with told_as(RigError, self._failure):
            found = [Sighting(*each) for each in self._sensor.read(reading.time) or ()]
            return [each._replace(time=each.time - self._latency) for each in found]

    def close(self) -> None:
        with told_as(RigError, self._failure):
            getattr(self._sensor, "close", lambda: None)()
