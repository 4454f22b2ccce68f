"""Simulated regulators, valves and sensors, for the emulated board's pins."""

import math
from collections.abc import Callable

import numpy as np

from controllers.rigs.base import DEAD_BAND, SENSOR_NOISE
from firmware.emulator.signals import Inputs, Outputs
from firmware.wiring import ChannelWiring, Wiring

_EXHAUST_LAG = 0.04  # [s]
_VALVE_LAG = 0.6  # of a chamber behind an open fill or drain valve [s]
_SUPPLY = 1.6  # over the highest limit
_REGULATOR_LAG = 0.06  # [s]


class Pneumatics:
    """Each chamber is behind a 3/2 valve: to its regulator if powered, and otherwise to the air."""

    def __init__(self, wiring: Wiring, seed: int = 0) -> None:
        self.wiring, count = wiring, len(wiring.channels)
        self.chambers = np.zeros(count)  # [Pa]
        self.exhausting = np.ones(count, dtype=bool)
        self.setpoints = np.zeros(count)  # that each regulator holds [Pa]
        self.spare_volts = np.full(len(wiring.spare_inputs), 2.5)
        self.on_advance: Callable[[float], None] = lambda dt: None
        self._range = max(channel.limit for channel in wiring.channels)
        self._random = np.random.default_rng([seed, 2])

        # Faults to inject. The dictionaries go by channel, from 0.
        self.supply = _SUPPLY * self._range
        self.stop_pressed = False
        self.stuck_at: dict[int, float] = {}  # the pressure that a regulator gives regardless [Pa]
        self.leaks: dict[int, float] = {}  # the share of its pressure that a chamber loses
        self.sensor_volts: dict[int, float] = {}

    def advance(self, outputs: Outputs, dt: float) -> Inputs:
        analog = dict(zip(self.wiring.spare_inputs, self.spare_volts, strict=False))
        noise = self._random.normal(0, SENSOR_NOISE * self._range, len(self.chambers))
        for index, channel in enumerate(self.wiring.channels):
            target, lag = self._feed(index, channel, outputs)
            target = min(self.stuck_at.get(index, target), self.supply)
            target *= 1 - self.leaks.get(index, 0.0)
            self.exhausting[index] = outputs.volts(channel.exhaust) < 2.5
            if self.exhausting[index]:
                target, lag = 0.0, _EXHAUST_LAG
            self.chambers[index] += (target - self.chambers[index]) * -math.expm1(-dt / lag)
            volts = channel.sensor.volts(self.chambers[index] + noise[index])
            analog[channel.input] = self.sensor_volts.get(index, min(volts, channel.sensor.full))
        self.on_advance(dt)
        stop = self.wiring.emergency_stop
        return Inputs(analog, None if stop is None else (stop, self.stop_pressed))

    def _feed(self, index: int, channel: ChannelWiring, outputs: Outputs) -> tuple[float, float]:
        """The pressure [Pa] that the channel's output pulls toward, and how slowly [s]."""
        if not channel.regulator:
            fill, drain = (outputs.volts(pin) > 2.5 for pin in (channel.first, channel.second))
            if not (fill or drain):
                return self.chambers[index], _VALVE_LAG
            return self.supply * fill / (fill + drain), _VALVE_LAG / (1 + drain)
        if channel.output == "pwm":
            volts = outputs.volts(channel.first)
        else:
            volts = outputs.dacs[channel.first].volts(channel.second)
        asked, slack = max(channel.regulator.pressure(volts), 0.0), DEAD_BAND * self._range
        self.setpoints[index] = min(max(self.setpoints[index], asked - slack), asked + slack)
        return self.setpoints[index], _REGULATOR_LAG
