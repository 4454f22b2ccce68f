"""The rig file: what is wired to which pin and within what limits, and the preset parts."""

import functools
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, StrictFloat, StrictInt

from continuum.errors import InputError, suggest
from continuum.files import schema
from continuum.files.disk import PathLike
from continuum.files.schema import Duration, Pressure, PressureRate, Table, Voltage, plausible
from controllers.sensor_tables import FORMAT, SensorFile
from firmware.boards import BOARDS
from firmware.devices import ADCS, DACS, Device
from firmware.protocol import SPARE_INPUTS
from firmware.wiring import BANDGAP, HIGHEST_PRESSURE, ChannelWiring, Line, Wiring, check_pins

EXAMPLE = Path(__file__).with_name("rig.toml")
_WORST_ACCURACY = 0.1  # of a part's range
_PSI = 6894.757  # [Pa]
_NO_VACUUM = (
    "vacuum is not supported: the board drives and reads only pressures above the atmosphere's. "
    "Drive a vacuum regulator from your own rig (--rig file.py:Class, as docs/tracking.md shows)."
)


def _no_vacuum(pressure: float) -> float:
    if pressure < 0:
        raise InputError(f"{pressure / 1e3:g} kPa is a vacuum, and {_NO_VACUUM}")
    return pressure


Gauge = Annotated[Pressure, AfterValidator(_no_vacuum)]
Level = Annotated[Gauge, plausible("pressure", "0.1 kPa", f"{HIGHEST_PRESSURE // 1e3:g} kPa")]
Slew = Annotated[PressureRate, plausible("pressure rate", "5 kPa/s", "100000 kPa/s")]


class Part(Table):
    """A regulator or sensor, whose `volts` are those at no pressure and at its `range`."""

    volts: tuple[Voltage, Voltage]
    range: Annotated[Gauge, plausible("pressure", "1 kPa", "2000 kPa")]
    accuracy: Annotated[Pressure, Field(ge=0)] | None = None
    usual_accuracy: ClassVar[float] = 0.01  # of its range, if the file gives none

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if not 0 <= self.volts[0] <= self.volts[1] - 0.5:
            raise InputError(
                "volts must start at 0 V or above, and rise by 0.5 V or more. Those of a part for "
                f"vacuum may fall, but {_NO_VACUUM}"
            )
        if (self.accuracy or 0) > _WORST_ACCURACY * self.range:
            raise InputError(
                f"an accuracy worse than {_WORST_ACCURACY:.0%} of the range would hide a fault. "
                "Correct the volts, or replace the part."
            )
        return self

    def error(self) -> float:
        """The most that a good one is off [Pa]."""
        return self.usual_accuracy * self.range if self.accuracy is None else self.accuracy


class Sensor(Part):
    """A pressure sensor. A `ratiometric` one is fed from the board's 5 V rail, and follows it."""

    ratiometric: StrictBool | None = None
    usual_accuracy = 0.025

    def follows_rail(self) -> bool:
        """By default all do but the industrial signals, however scaled: 0-10 V, 1-5 V, 4-20 mA."""
        if self.ratiometric is not None:
            return self.ratiometric
        start = self.volts[0] / self.volts[1]
        return not any(math.isclose(start, standard, abs_tol=0.01) for standard in (0, 1 / 5))


# docs/hardware.md says which part numbers each preset fits, and what it was checked against.
REGULATORS = {
    f"smc-itv00{model}": Part(volts=(0, 10), range=highest, accuracy=0.01 * highest)
    for model, highest in ((10, 100e3), (30, 500e3), (50, 900e3))
}
SENSORS = {
    f"honeywell-{psi}psi": Sensor(volts=(0.5, 4.5), range=psi * _PSI, accuracy=0.015 * (psi * _PSI))
    for psi in (15, 30, 60, 100, 150)
}
SENSORS["mpx5100"] = Sensor(volts=(0.2, 4.7), range=100e3, accuracy=2.5e3)
SENSORS |= {
    f"{name}-monitor": Sensor(volts=(1, 5), range=part.range, accuracy=0.06 * part.range)
    for name, part in REGULATORS.items()
}


def _preset(presets: Mapping[str, Part]) -> BeforeValidator:
    def look_up(given: object) -> object:
        if isinstance(given, str) and schema.plain_name(given) not in presets:
            raise InputError(f"there is no preset '{given}'. {suggest(given, presets)}")
        return presets[schema.plain_name(given)] if isinstance(given, str) else given

    return BeforeValidator(look_up)


def _analog_input(given: object) -> int:
    if not re.fullmatch(r"[Aa]\d{1,2}", str(given).strip()):
        raise InputError(f'{given!r} is not an analog input. Write it like "A0".')
    return int(str(given).strip()[1:])


def _address(kind: type[Device], given: object) -> int:
    if type(given) is not int or given not in kind.addresses:
        raise InputError(
            f"{given!r:.60} is not an address of this {'DAC' if kind in DACS.values() else 'ADC'}. "
            f"Write {kind.addresses[0]:#x} to {kind.addresses[-1]:#x}, with the 0x and no quotes."
        )
    return given


def _sensor_input(given: object) -> int:
    """The input number of "A0", or of an I2C ADC's port, like { NAME = 0x48, input = 0 }."""
    if not isinstance(given, dict) or not ADCS:
        return _analog_input(given)
    for name, kind in ADCS.items():
        if given.keys() == {name, "input"}:
            if type(given["input"]) is not int or given["input"] not in range(kind.ports):
                raise InputError(f"the {name.upper()} has the inputs 0 to {kind.ports - 1}.")
            return kind.input_number(_address(kind, given[name]), given["input"])
    raise InputError(f"give an ADC's 'input', and its address as one of: {', '.join(ADCS)}.")


def _port(given: str) -> str | None:
    name = given.strip()
    return name.lower() if name.lower().startswith("emulated") else name or None


AnalogInput = Annotated[int, BeforeValidator(_analog_input)]


class _Shared(Table):
    """Keys given once for the whole rig, or for a channel that differs."""

    regulator: Annotated[Part, _preset(REGULATORS)] | None = None
    amplifier: Annotated[StrictFloat, Field(ge=0.1, le=10)] | None = None
    sensor: Annotated[Sensor, _preset(SENSORS)] | None = None
    exhaust: StrictInt | None = None
    max_pressure: Level | None = None
    trip_pressure: Level | None = None
    max_slew: Slew | None = None
    tolerance: Level | None = None
    dead_band: Level | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _min_pressure_is_no_misspelling(cls, given: Any) -> Any:
        if isinstance(given, dict) and "min_pressure" in given:
            raise InputError(f"'min_pressure' is a key of the arm file, and {_NO_VACUUM}")
        return given


# Each kind of DAC is a key of a channel, whose value is the chip's address.
_DAC_KEYS: dict[str, Any] = {
    name: (Annotated[int, BeforeValidator(functools.partial(_address, kind))] | None, None)
    for name, kind in DACS.items()
}
_DacAddresses: Any = pydantic.create_model("DacAddresses", __base__=_Shared, **_DAC_KEYS)


class Channel(_DacAddresses):
    """One chamber's sensor input, and its one output: a DAC's, a PWM pin or a valve pair."""

    input: Annotated[int, BeforeValidator(_sensor_input)]
    output: StrictInt | None = None  # of the DAC
    pwm: StrictInt | None = None
    valves: tuple[StrictInt, StrictInt] | None = None  # fill and drain

    def connection(self) -> tuple[str, int, int]:
        """The `output`, `first` and `second` of its ChannelWiring."""
        named = [key for key in (*DACS, "pwm", "valves") if getattr(self, key) is not None]
        if len(named) != 1:
            raise InputError(f"give exactly one of {', '.join(DACS)}, pwm and valves.")
        kind, unused = named[0], {"pwm": ["output"], "valves": ["output", "regulator", "amplifier"]}
        for key in unused.get(kind, []):
            if getattr(self, key) is not None:
                raise InputError(f"'{key}' has no meaning with '{kind}'. Remove it.")
        if self.valves:
            return kind, *self.valves
        if kind in DACS and self.output not in range(DACS[kind].ports):
            choices = " or ".join(map(str, range(DACS[kind].ports)))
            raise InputError(f"give the DAC's 'output': {choices} on the {kind.upper()}.")
        return kind, getattr(self, kind), self.output or 0


class RigFile(_Shared, SensorFile):
    """The keys that docs/hardware.md lists, in SI: those of a file of sensors, and a board."""

    board: Annotated[str, schema.one_of(*BOARDS)]
    port: Annotated[str, AfterValidator(_port)] | None = None
    emergency_stop: StrictInt | None = None
    spare_inputs: Annotated[tuple[AnalogInput, ...], Field(max_length=SPARE_INPUTS)] = ()
    response_time: Annotated[Duration, plausible("time", "20 ms", "1.25 s")] = 0.25
    bandgap: Annotated[Voltage, plausible("voltage", "1 V", "1.2 V")] = BANDGAP
    channels: Annotated[tuple[Channel, ...], Field(min_length=1)]

    def wiring(self, limits: Sequence[float] | None = None) -> Wiring:
        """What the board is told. An arm's `limits` [Pa] lower the file's, and the trips too."""
        if limits is None:
            limits = [HIGHEST_PRESSURE] * len(self.channels)
        if len(limits) != len(self.channels):
            raise InputError(
                f"the rig has {len(self.channels)} channels, but the arm has {len(limits)}. "
                "List one for each hose."
            )
        channels = []
        for index, channel in enumerate(self.channels):
            try:
                channels.append(self._wire(channel, limits[index]))
            except InputError as error:
                raise InputError(f"channels[{index + 1}]: {error}") from None
        shared = self.emergency_stop, self.spare_inputs, self.response_time, self.bandgap
        return Wiring(BOARDS[self.board], tuple(channels), *shared)

    def _wire(self, channel: Channel, arm_limit: float) -> ChannelWiring:
        def setting(key: str, default: Any = None) -> Any:
            for value in (getattr(channel, key), getattr(self, key), default):
                if value is not None:
                    return value
            raise InputError(f"'{key}' is missing. Give it here, or at the top for every channel.")

        connection = channel.connection()
        regulator, sensor, highest = None, setting("sensor"), setting("max_pressure")
        regulator_error = 0.0
        if not channel.valves:
            part, gain = setting("regulator"), setting("amplifier", 1.0)
            regulator = Line(part.volts[0] / gain, part.volts[1] / gain, part.range)
            regulator_error = part.error()
        limit = min(highest, arm_limit)
        # A good regulator must not count as straying, but a burst chamber still must.
        tolerance = max(0.1 * limit, 0.02 * sensor.range, min(1.5 * regulator_error, limit / 2))
        wired = ChannelWiring(
            *connection,
            exhaust=setting("exhaust"),
            input=channel.input,
            regulator=regulator,
            sensor=Line(sensor.volts[0], sensor.volts[1], sensor.range),
            limit=limit,
            trip=setting("trip_pressure", default_trip(limit) + highest - limit) - highest + limit,
            slew=setting("max_slew", default_slew(limit)),
            tolerance=setting("tolerance", tolerance),
            dead_band=setting("dead_band", max(0.01 * limit, 0.002 * sensor.range)),
            regulator_accuracy=regulator_error,
            sensor_accuracy=sensor.error(),
            ratiometric=sensor.follows_rail(),
        )
        wired.check()
        if wired.tolerance >= highest:
            raise InputError(
                f"a tolerance of {wired.tolerance / 1e3:.4g} kPa would hide a burst chamber. Set "
                "'tolerance' below max_pressure, or use a sensor of a lower range."
            )
        return wired

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        check_pins(self.wiring())
        return self


def default_slew(limit: float) -> float:
    """From empty to the limit [Pa] in a quarter of a second [Pa/s]."""
    return max(4 * limit, 5e3)


def default_trip(limit: float) -> float:
    """The overpressure for a limit [Pa], with room for overshoot and sensor error."""
    return 1.1 * limit + 3e3


def load_rig(path: PathLike) -> RigFile:
    """Read and check a rig file."""
    return schema.load_table(path, RigFile, FORMAT)
