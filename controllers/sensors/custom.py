"""A lab's own sensor class."""

from continuum.errors import RigError
from controllers.rigs.base import Reading, Sighting
from controllers.rigs.custom import told_as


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
