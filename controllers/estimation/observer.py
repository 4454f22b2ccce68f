"""The estimator in a running loop: which readings are new, and which job is done in which step."""

from typing import Any

import numpy as np

from controllers.estimation.estimator import Estimate, Estimator
from controllers.estimation.measurable import SPARE_TIP
from controllers.rigs.base import BEND, Reading, Sighting

_CYCLE = 0.0301  # the estimate is renewed at least this often, if the loop is as fast [s]
_STIRRED = 0.03  # of a limit: a tip that reads exactly the same after this is an old reading


class Observer:
    """In a fast loop the costly jobs take turns: linearising, filtering, and the controller's."""

    def __init__(self, estimator: Estimator, limits: np.ndarray, dt: float) -> None:
        self._estimator, self._stirred, self._dt = estimator, _STIRRED * limits, dt
        self._cycle = max(int(_CYCLE / dt), 1)
        self.estimate: Any = None
        self.sighted = False  # whether the last reading had a new tip, believed or not
        self._belief: Any = None
        self._waiting: list[Sighting] = []
        self._sent: list[np.ndarray] = []  # since the last prediction
        self._stamped, self._measured = True, (0.0, np.nan * limits)
        self._last_tip = Sighting("tip", np.full(3, np.nan), np.nan), 0 * limits

    def rehearsed(self, commands: np.ndarray) -> Estimate:
        belief = self._estimator.start(0.0, measures_pressure=True)
        return self._estimator.corrected(belief, commands, self._measured, ())

    def take(self, reading: Reading, now: float, commands: np.ndarray) -> None:
        """A complete reading, at `now` on the path's clock and after these commands."""
        tips = self._new_tip(reading, commands)
        others = [s._replace(what=SPARE_TIP) if s.what == "tip" else s for s in reading.sightings]
        self.sighted = bool(tips) or any(each.what in (SPARE_TIP, BEND) for each in others)
        self._measured = now, reading.pressures
        for sighting in (*tips, *others):
            self._waiting.append(sighting._replace(time=min(sighting.time - reading.time, 0) + now))
        if self.estimate is None:
            measured = bool(np.isfinite(reading.pressures).any())
            self._belief = self._estimator.start(now, measures_pressure=measured)
        if self.estimate is None or self._cycle == 1:
            self._correct(commands)

    def go_on(self, now: float, commands: np.ndarray) -> None:
        """With the commands that are sent at `now`."""
        self._sent.append(commands)
        if len(self._sent) == max(self._cycle - 1, 1):
            self._belief = self._estimator.linearised(self.estimate._belief, self._cycle * self._dt)
        if len(self._sent) == self._cycle:
            mean, self._sent = sum(self._sent[1:], self._sent[0]) / self._cycle, []
            self._belief = self._estimator.predicted(self._belief, mean, now + self._dt)
            if self._cycle > 1:  # a slow loop does better to wait for its next reading
                self._correct(commands)

    def _correct(self, commands: np.ndarray) -> None:
        self.estimate = self._estimator.corrected(
            self._belief, commands, self._measured, self._waiting, stamped=self._stamped
        )
        self._waiting = []

    def _new_tip(self, reading: Reading, commands: np.ndarray) -> list[Sighting]:
        """A tracker may repeat its last position until it has another, or for ever if it hangs."""
        last, then = self._last_tip
        if np.isnan(reading.tip[0]) or reading.tip_time == last.time:
            return []
        tip = Sighting("tip", reading.tip, reading.tip_time or 0.0, reading.tip_covariance)
        if (tip.value != last.value).any():
            then = commands
        self._last_tip, self._stamped = (tip, then), tip.time != reading.time
        return [] if (np.abs(commands - then) > self._stirred).any() else [tip]
