"""Measured pressures against the regulators' model.

The difference, smoothed by a first-order lag, is taken to last, and is added to every command that
the model is given. A large one that persists is a fault.
"""

import math
from typing import Any

import numpy as np

import continuum
from continuum.errors import RigError
from continuum.files.log import ATMOSPHERE
from continuum.files.units import UNITS
from controllers.estimation.linearisation import Supply

_SMOOTHING = 0.05  # [s]
# As shares of a limit: the most of a regulator's error that is believed, and what is a fault.
_LARGEST_ERROR, _FAULTY = 0.08, 0.3
_FAULTY_TIME = 0.75  # [s]
_MISTAKEN_UNITS = ("kPa", "psi", "bar", "mbar")


class Regulators:
    """Times are on the filter's clock [s], and pressures are (channels,) [Pa]."""

    def __init__(self, arm: continuum.Arm) -> None:
        self._limits, self._delay = arm.bounds.magnitude, arm.fit.regulator_delay
        self._has_vacuum = arm.bounds.lower < 0
        self._most, self._faulty = _LARGEST_ERROR * self._limits, _FAULTY * self._limits
        self._gains = np.array([channel.sensor_gain for channel in arm.fit.channels])
        self._offsets = np.array([channel.sensor_offset for channel in arm.fit.channels])

    def start(self, time: float, commands: np.ndarray) -> None:
        """With every channel settled at its command."""
        self._recent: list[tuple[float, Any]] = [(time, commands)]  # the model's pressures
        self._astray = 0 * self._limits  # for how long each measured one has been far off [s]

    def following(self, supply: Supply) -> np.ndarray:
        """(channels,): false where a regulator is measured to fall well short of its command."""
        is_sucking = self._has_vacuum & (supply.drive.regulated < 0)
        shortfall = np.where(is_sucking, supply.error, -supply.error)
        return shortfall < 0.9 * self._most

    def correct(self, supply: Supply, time: float, when: float, measured: np.ndarray) -> Supply:
        """`supply` is for `time`. The pressures were `measured` at `when`, or are NaN."""
        regulated, error, recent = supply.drive.regulated, supply.error, self._recent
        dt, when = time - recent[-1][0], when - self._delay
        recent.append((time, regulated - error))
        while len(recent) > 2 and recent[1][0] <= when:
            del recent[0]
        (start, first), (end, second) = recent[:2]
        expected = first + min(max((when - start) / (end - start), 0), 1) * (second - first)
        apart = (measured - self._offsets) / self._gains - expected
        apart = np.where(np.isfinite(apart), apart, error)
        self._astray = (self._astray + dt) * (np.abs(apart) > self._faulty)
        if max(self._astray.tolist()) > _FAULTY_TIME:
            channel = int(self._astray.argmax())
            raise RigError(
                f"channel {channel + 1} measures {measured[channel] / 1e3:.4g} kPa where "
                f"{expected[channel] / 1e3:.4g} is expected. {_remedy(measured, expected)}"
            )
        believed = np.minimum(np.maximum(apart, -self._most), self._most)
        change = (believed - error) * -math.expm1(-dt / _SMOOTHING)
        drive = supply.drive._replace(regulated=regulated + change)
        return supply._replace(drive=drive, error=error + change)


def _remedy(measured: np.ndarray, expected: np.ndarray) -> str:
    """For (channels,) pressures that disagree [Pa]. The weather moves the atmosphere's too."""
    close = 0.15 * np.abs(expected).max()
    if np.abs(measured - ATMOSPHERE - expected).max() < close + 0.1 * ATMOSPHERE:
        return "The rig seems to give absolute pressures: subtract the atmosphere's."
    for unit in _MISTAKEN_UNITS:
        if np.abs(measured * UNITS["pressure"][unit] - expected).max() < close:
            return f"The rig seems to give its pressures in {unit}: give them in Pa."
    return "Check the air supply, and that channel's regulator and sensor."
