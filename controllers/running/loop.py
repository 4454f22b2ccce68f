"""What every run has in common: commands that keep their limits, and the loop around a rig."""

import abc
import contextlib
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from continuum.errors import RigError, SoftarmError
from controllers.estimation.estimator import Estimate
from controllers.motion.paths import interpolate
from controllers.rigs.base import LONGEST_STEP, Reading, Rig, Valves, checked_reading
from controllers.rigs.session import call_rig
from controllers.running.folder import Recorder

_STALLED_CLOCK = 1.0  # worth of steps after which a clock that stands still is a fault [s]
_FEWEST_READINGS = 0.01  # of those that the rate promises
_CLOCK_FAULT = "the rig's clock went from {:.12g} s to {:.12g} s. Reading.time must keep rising."


class Stopped(RigError):
    """The run cannot go on, and the arm must be vented. `__cause__` is what went wrong."""


class Commander(abc.ABC):
    """Turns readings into commands, from `start` to `end` on the run's own clock [s].

    The first reading is at `start`. `dt` is the usual time between readings [s].
    """

    reading: Reading  # the last, as `checked_reading` gives it

    def __init__(self, valves: Valves, dt: float, start: float, end: float) -> None:
        self.valves, self.dt, self.start, self.end = valves, dt, start, end
        self.time, self.elapsed = start, dt  # of the last reading, and since the one before [s]
        self.zero: float | None = None  # the readings' clock at the run's time 0 [s]
        self.commands = np.zeros_like(valves.slews)  # (channels,): the last [Pa]
        self.done = False  # whether it has reached its end, and every command is zero
        self._stop: Stopped | None = None
        self._readings = 0

    @property
    def target(self) -> np.ndarray:
        """(3,): where the tip should be at the last reading's time, or NaN [m]."""
        return np.full(3, np.nan)

    @property
    def estimate(self) -> Estimate | None:
        """The newest, if there is an estimator."""
        return None

    def step(self, reading: Reading) -> np.ndarray:
        """The (channels,) pressures to apply now [Pa], within the bounds and the slew limits.

        It never waits. A stop raises RigError, at this call and at every later one. The caller
        must then vent the arm.
        """
        if self._stop:
            raise self._stop
        try:
            self._take(checked_reading(reading, len(self.commands)))
            is_over = self.time >= self.end + self.dt / 2
            if is_over:
                self._check_clock()
            self.commands = self._toward(0 * self.commands) if is_over else self._command()
        except Exception as error:
            self._stop = Stopped(str(error))
            raise self._stop from error
        self.done = bool(is_over and not self.commands.any())
        return self.commands.copy()

    @abc.abstractmethod
    def _command(self) -> np.ndarray:
        """The new commands, by way of `_toward`."""

    def _take(self, reading: Reading) -> None:
        if self.zero is None:
            self.zero = reading.time - self.start
        elif reading.time < self.reading.time:
            raise RigError(_CLOCK_FAULT.format(self.reading.time, reading.time))
        else:
            self.elapsed = reading.time - self.reading.time
        self.reading, self.time = reading, reading.time - self.zero
        self._readings += 1

    def _check_clock(self) -> None:
        """A clock in ms or ns reaches the end at once, and must not pass for a run."""
        expected = (self.end - self.start) / self.dt
        if self._readings < _FEWEST_READINGS * expected:
            raise RigError(
                f"the run's time was over after {self._readings} readings, where about "
                f"{expected:.0f} were expected. Reading.time must be in seconds."
            )

    def _toward(self, wanted: Any, share: float = 1.0) -> np.ndarray:
        """The commands, moved by a `share` of what the slew limits allow since the last reading."""
        most = self.valves.slews * min(self.elapsed, LONGEST_STEP * self.dt) if self.elapsed else 0
        change = np.minimum(np.maximum(self._checked(wanted) - self.commands, -most), most)
        return self.valves.bounds.clip(self.commands + share * change)

    def _checked(self, pressures: Any) -> np.ndarray:
        with contextlib.suppress(TypeError, ValueError):
            values = np.asarray(pressures, dtype=float).reshape(self.commands.shape)
            if all(map(math.isfinite, values.tolist())):
                return values
        raise SoftarmError(
            f"the controller gave {pressures!s:.100} at {self.time:.2f} s, in place of "
            f"{len(self.commands)} finite pressures. The run is stopped."
        )


class Program(Commander):
    """Plays pressures (n, channels) [Pa] at their (n,) times [s], whatever the arm does."""

    def __init__(self, times: np.ndarray, pressures: np.ndarray, valves: Valves, dt: float) -> None:
        super().__init__(valves, dt, times[0], times[-1])
        self._times, self._pressures = times, pressures

    def _command(self) -> np.ndarray:
        return self._toward(interpolate(self.time, self._times, self._pressures))


def run_loop(
    rig: Rig,
    commander: Commander,
    recorder: Recorder,
    progress: Callable[[float], None] = lambda _: None,
) -> list[float]:
    """Step the rig until the commander is done. Returns how long each step's computing took [s]."""
    pressures, work, stalled = commander.commands.copy(), [], 0.0
    while True:
        reading = call_rig("step", rig.step, pressures, commander.dt)
        began = time.perf_counter()
        pressures = commander.step(reading)
        work.append(time.perf_counter() - began)
        if commander.done:
            return work
        stalled = 0.0 if commander.elapsed else stalled + commander.dt
        if stalled > _STALLED_CLOCK:
            raise RigError(_CLOCK_FAULT.format(*[commander.reading.time] * 2))
        recorder.write(commander.reading, pressures, commander.target)
        if estimate := commander.estimate:
            recorder.write_force(estimate, commander.zero or 0.0)
        progress(min((commander.time - commander.start) / (commander.end - commander.start), 1))
