"""Working a rig by hand: holding pressures, and checking each channel."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from controllers.hardware.serial_rig import SerialRig
from firmware.faults import BoardFault

_DT = 0.01  # [s]
_RAMP = 0.5  # [s]
_LOW_PRESSURE = 0.15  # of a channel's limit


def hold(rig: SerialRig, pressures: np.ndarray, duration: float) -> Iterator[np.ndarray]:
    """Ramp up from zero and hold for `duration` [s], yielding the measured pressures [Pa]."""
    reading = rig.step(0 * pressures, _DT)
    start = reading.time
    while (elapsed := reading.time - start) < _RAMP + duration:
        reading = rig.step(min(elapsed / _RAMP, 1.0) * pressures, _DT)
        yield reading.pressures


class ChannelCheck(NamedTuple):
    channel: int  # from 1
    asked: float  # [Pa]
    reached: float  # above the sensor's reading at rest [Pa]
    problem: str | None


def check_channels(rig: SerialRig, pressure: float | None = None) -> Iterator[ChannelCheck]:
    """Raise each channel alone to `pressure` [Pa], by default a low share of its limit."""
    channels = rig.wiring.channels
    at_rest = np.mean(list(hold(rig, np.zeros(len(channels)), 0.0)), axis=0)
    for index, channel in enumerate(channels):
        asked = min(pressure or _LOW_PRESSURE * channel.limit, channel.limit)
        readings, fault = [at_rest], None
        alone = asked * np.eye(len(channels))[index]
        try:
            for reading in hold(rig, alone, 4 * rig.wiring.response_time):
                readings.append(reading)  # one by one, so that a fault leaves those before it
        except BoardFault as error:
            if error.fault not in ("too_low", "too_high"):
                raise
            fault = str(error)
        rig.recover()
        rises = np.median(readings[-20:], axis=0) - at_rest
        problem = _diagnose(index, rises / asked, at_rest[index] / channel.tolerance) or fault
        yield ChannelCheck(index + 1, asked, float(rises[index]), problem)


def _diagnose(index: int, rises: np.ndarray, offset: float) -> str | None:
    """`rises` are shares of the pressure asked for, and `offset` a share of the tolerance."""
    others = np.where(np.arange(len(rises)) == index, 0, rises)
    if others.max() > 0.5:
        return f"the sensor of channel {others.argmax() + 1} answers. Check the hoses and inputs."
    if rises[index] < 0.2:
        return "no pressure. Check the air supply, the regulator, the exhaust valve and the hose."
    if rises[index] < 0.85:
        return "too low. Check for a leak, and the regulator's and sensor's ranges in the rig file."
    if rises[index] > 1.15:
        return "too high. Check the regulator's and sensor's ranges in the rig file."
    if abs(offset) > 0.5:
        return "the sensor does not read zero at rest. Check its volts in the rig file."
    return None
