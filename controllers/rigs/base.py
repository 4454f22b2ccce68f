"""What a rig is, and what the simulated ones have in common."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

if TYPE_CHECKING:
    from continuum.arm.fitted import SimulatedPlant

# Every simulated regulator, as shares of the arm's highest limit.
DEAD_BAND = 1e-3  # each way
SENSOR_NOISE = 1e-3
BEND = "bend sensors"  # what a Sighting of their voltages is of
USUAL_LAG = 0.05  # of a regulator that no log has shown [s]


class Valves(NamedTuple):
    """What may be commanded. Each is (channels,)."""

    limits: np.ndarray  # [Pa]
    slews: np.ndarray  # [Pa/s]


class Sighting(NamedTuple):
    """One measurement, in the world frame."""

    what: str  # "tip", "orientation", or the name of a marker that calibration has placed
    value: Any  # a position (3,) [m], or an orientation's quaternion w, x, y, z
    time: float  # when it was captured, on the rig's clock [s]
    covariance: Any = None  # (3, 3) [m^2 or rad^2]. If not given, it is learned from the readings


@dataclasses.dataclass(frozen=True)
class Reading:
    """What a rig knows at one moment. All but `time` may be None: no new frame, or no sensor."""

    time: float  # on the rig's clock [s]
    tip: Any = None  # (3,) in the world frame [m]
    tip_time: float | None = None  # when `tip` was captured [s]; `time` if not given
    pressures: Any = None  # (channels,) as measured [Pa]
    true_tip: Any = None  # (3,) at `time` [m]. Only a simulation knows it; no controller sees it
    analog: Any = None  # the board's spare inputs [V]
    tip_covariance: Any = None  # (3, 3) [m^2]. If not given, it is learned from the readings
    sightings: Sequence[Sighting] = ()  # whatever else was measured


class Rig(Protocol):
    def step(self, pressures: np.ndarray, dt: float) -> Reading:
        """Apply (channels,) pressures [Pa], and return at the previous deadline + `dt` [s]."""

    def vent(self) -> None:
        """Empty every chamber. Always called last, however a run ends."""


class RigChoice(NamedTuple):
    """A rig that is checked but not yet open, so that no hardware waits while a run is planned."""

    name: str
    open: Callable[[], Rig]
    limits: np.ndarray  # (channels,): the lower of the arm's and the rig's [Pa]
    plant: "SimulatedPlant | None" = None  # if the arm is simulated
    spare_inputs: int = 0
    sees_tip: bool = True
    slews: np.ndarray | None = None  # (channels,) that a board enforces [Pa/s]
    has_sensors: bool = False  # beside it
    tracks: tuple[str, ...] = ()  # what its sensors measure besides the tip
    stamped: bool = True  # if not, a tip's time is its arrival
