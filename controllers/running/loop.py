"""The one fixed-rate loop that every rig runs under."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from continuum.errors import InputError, RigError
from controllers.rigs.base import BEND, Reading, Rig, Sighting
from controllers.rigs.session import call_rig
from controllers.running.folder import Recorder
from controllers.running.pilot import Pilot

_OLDEST, _EARLY = 60.0, 0.5  # a capture further before or after its reading is on another clock [s]
_STALLED_CLOCK = 1.0  # worth of steps after which a clock that stands still is a fault [s]


def period_of(rate: float) -> float:
    if not 5 <= rate <= 1000:
        raise InputError(f"the rate must be between 5 and 1000 Hz, not {rate:g}.")
    return 1 / rate


def run_loop(
    rig: Rig, pilot: Pilot, recorder: Recorder, progress: Callable[[float], None] | None = None
) -> float:
    """Follow the pilot's plan to its end. Returns the rig's clock at the plan's time 0 [s]."""
    dt, start = pilot.dt, pilot.span[0]

    def step(pressures: np.ndarray) -> Reading:
        return _complete(call_rig("step", rig.step, pressures.copy(), dt), len(pressures))

    reading = step(pilot.commands)
    zero, stalled = reading.time - start, 0.0
    while (now := reading.time - zero) < pilot.span[1] + dt / 2:
        pressures = pilot.command(reading, now)
        recorder.write(reading, pressures, pilot.plan.target_at(now))
        if progress:
            progress((now - start) / (pilot.span[1] - start))

        previous, reading = reading.time, step(pressures)
        stalled = stalled + dt if reading.time == previous else 0.0
        if reading.time < previous or stalled > _STALLED_CLOCK:
            raise RigError(
                f"the rig's clock went from {previous:g} s to {reading.time:g} s. "
                "Reading.time must rise by about dt at each step."
            )
    return zero


def _complete(reading: Any, channels: int) -> Reading:
    """The reading in float arrays, with NaN for whatever is missing or not finite."""
    if not isinstance(reading, Reading):
        raise RigError(f"the rig's step() must return a controllers.Reading, not {reading!r:.60}.")

    def field(name: str, shape: tuple[int, ...]) -> np.ndarray:
        value = getattr(reading, name)
        with contextlib.suppress(TypeError, ValueError):
            array = (
                np.full(shape, np.nan) if value is None else np.array(value, float).reshape(shape)
            )
            return np.where(np.isfinite(array), array, np.nan)
        count = int(np.prod(shape))
        raise RigError(f"the rig's Reading.{name} must be {count} number(s), not {value!r:.60}.")

    time, captured, tip = float(field("time", ())), float(field("tip_time", ())), field("tip", (3,))
    if np.isnan(time):
        raise RigError("the rig's Reading.time must be a finite number of seconds.")
    if np.isnan(tip).any():
        tip, captured = np.full(3, np.nan), np.nan
    elif np.isnan(captured):
        captured = time
    elif not time - _OLDEST <= captured <= time + _EARLY:
        raise RigError(
            f"the rig's Reading.tip_time is {captured:g} s while its time is {time:g} s. "
            "Both must be on one clock."
        )
    pressures, true_tip = field("pressures", (channels,)), field("true_tip", (3,))
    covariance = (
        None
        if np.isnan(captured)
        else _covariance(reading.tip_covariance, "Reading.tip_covariance")
    )
    sightings = [each for given in reading.sightings or () if (each := _sighting(given, time))]
    return Reading(time, tip, captured, pressures, true_tip, reading.analog, covariance, sightings)


def _sighting(given: Any, time: float) -> Sighting | None:
    """In float arrays. None if its value is not finite, which is a gap."""
    with contextlib.suppress(TypeError, ValueError, AttributeError):
        value = np.array(given.value, float).reshape(
            {"orientation": 4, BEND: -1}.get(given.what, 3)
        )
        if time - _OLDEST <= given.time <= time + _EARLY:
            if not (np.isfinite(value).all() and (len(value) == 3 or value.any())):
                return None
            covariance = _covariance(given.covariance, "Sighting.covariance")
            return Sighting(given.what, value, float(given.time), covariance)
    raise RigError(
        "each of the rig's Reading.sightings must be a controllers.Sighting, with three numbers or "
        f"a quaternion and a time on the rig's clock, not {given!r:.80}."
    )


def _covariance(given: Any, name: str) -> np.ndarray | None:
    if given is None:
        return None
    with contextlib.suppress(TypeError, ValueError):
        matrix = np.array(given, float).reshape(3, 3)
        if np.isfinite(matrix).all() and np.linalg.eigvalsh(matrix + matrix.T)[0] > -1e-12:
            return (matrix + matrix.T) / 2
    raise RigError(f"the rig's {name} must be a 3 x 3 covariance, not {given!r:.60}.")
