"""From a reading to a command: the estimator, the controller and their supervisor, in order."""

import dataclasses
import time
from typing import Any

import numpy as np

from continuum.errors import SoftarmError
from controllers.estimation.estimator import Belief, Estimator
from controllers.laws.base import Controller, Reference
from controllers.motion.planning import Plan
from controllers.motion.stream import Stream
from controllers.rigs.base import Reading, Sighting, Valves
from controllers.running.supervision import Supervisor

_CYCLE = 0.0151  # the estimate is renewed once more than this has passed: 50 Hz at 100 Hz [s]
_STIRRED = 0.03  # of a limit: a tip that reads exactly the same after this is an old reading


@dataclasses.dataclass
class Pilot:
    """Serves one run. Without an estimator, the controller is told nothing of the arm."""

    controller: Controller
    plan: Plan
    valves: Valves
    dt: float  # [s]
    estimator: Estimator | None = None
    supervisor: Supervisor | None = None
    stream: Stream | None = None  # with live targets, the plan is made afresh at each step

    def __post_init__(self) -> None:
        self.state = self.controller.start()
        self.commands = np.zeros_like(self.valves.limits)
        self.estimate: Any = None
        self.work: list[float] = []  # the time that each step took [s]
        self._predicted: Belief | None = None
        self._waiting: list[Sighting] = []
        self._stamped = True
        self._sent: list[np.ndarray] = []  # since the last prediction
        self._last_tip = Sighting("tip", np.full(3, np.nan), np.nan), self.commands

    @property
    def span(self) -> tuple[float, float]:
        """The run's start and end on the plan's clock, as far as they are known [s]."""
        if self.stream:
            return self.stream.start, self.stream.end
        return self.plan.times[0], self.plan.times[-1]

    def rehearse(self, *, with_controller: bool) -> None:
        """Take one step and forget it, so that nothing is compiled while air flows."""
        if self.estimator:
            belief = self.estimator.start(0.0, measures_pressure=True)
            estimate = self.estimator.corrected(belief, self.commands, self.commands, ())
            if with_controller:
                self.controller.step(self.state, Reference(self.plan, 0.0), estimate)

    def command(self, reading: Reading, now: float) -> np.ndarray:
        """(channels,) [Pa] within the valves' limits, for a complete reading at the time `now`."""
        began = time.perf_counter()
        if self.stream:
            self.plan = self.stream.plan(now)
        reference, authority = Reference(self.plan, now), 1.0
        if self.estimator:
            authority = self._correct(self.estimator, reading, reference)
        if authority:
            self.state, wanted = self.controller.step(self.state, reference, self.estimate)
            most = self.valves.slews * self.dt
            change = np.minimum(np.maximum(self._checked(wanted, now) - self.commands, -most), most)
            moved = self.commands + authority**2 * change
            self.commands = np.minimum(np.maximum(moved, 0), self.valves.limits)
        if self.estimator:
            self._predict(self.estimator, now)
        self.work.append(time.perf_counter() - began)
        return self.commands

    def _correct(self, estimator: Estimator, reading: Reading, reference: Reference) -> float:
        """Returns the share of the controller's changes that the supervisor allows."""
        if self.estimate is None:
            measured = bool(np.isfinite(reading.pressures).any())
            self._predicted = estimator.start(reference.time, measures_pressure=measured)
        self._waiting += self._sightings(reading, reading.time - reference.time)
        sighted = any(each.what == "tip" for each in self._waiting)
        if self._predicted:
            self.estimate = estimator.corrected(
                self._predicted,
                self.commands,
                reading.pressures,
                self._waiting,
                stamped=self._stamped,
            )
            self._predicted, self._waiting = None, []
        return (
            self.supervisor.authority(reference, self.estimate, sighted) if self.supervisor else 1
        )

    def _predict(self, estimator: Estimator, now: float) -> None:
        """In the step before each correction, so that a fast loop never does both at once."""
        self._sent.append(self.commands)
        if len(self._sent) * self.dt > _CYCLE:
            mean = sum(self._sent[1:], self._sent[0]) / len(self._sent)
            self._predicted = estimator.predicted(self.estimate._belief, mean, now + self.dt)
            self._sent = []

    def _sightings(self, reading: Reading, zero: float) -> list[Sighting]:
        """Those that are new, on the plan's clock."""
        found = list(reading.sightings)
        if np.isfinite(reading.tip[0]):
            tip = Sighting("tip", reading.tip, reading.tip_time or 0.0, reading.tip_covariance)
            self._stamped = tip.time != reading.time
            last, commands = self._last_tip
            if not np.array_equal(tip.value, last.value):
                self._last_tip, commands = (tip, self.commands), self.commands
            stirred = (np.abs(self.commands - commands) > _STIRRED * self.valves.limits).any()
            if tip.time != last.time and not stirred:
                found.append(tip)
        return [each._replace(time=each.time - zero) for each in found]

    def _checked(self, pressures: Any, now: float) -> np.ndarray:
        try:
            values = np.asarray(pressures, dtype=float).reshape(self.commands.shape)
            if np.isfinite(values).all():
                return values
        except (TypeError, ValueError):
            pass
        raise SoftarmError(
            f"the controller gave {pressures!s:.100} at {now:.2f} s, in place of "
            f"{len(self.commands)} finite pressures. The run is stopped."
        )
