"""A path's clock, which can be paused: time scaling of a trajectory.

The path's time s follows the run's time t at a pace ds/dt between 0 and 1. The pace changes along
the minimum-jerk curve, so the tip keeps to the path while it slows down or speeds up.
"""

from typing import Any, NamedTuple

import numpy as np

from controllers.motion.planning import smoothstep


class PathClock(NamedTuple):
    """By default it is the run's own. Times are numbers or arrays [s]."""

    behind: float = 0.0  # t - s, when the last change of pace began
    began: float = 0.0  # on the run's clock
    lasting: float = 0.0  # of that change. Zero if there was none
    paces: tuple[float, float] = (1.0, 1.0)  # before it and after it

    @property
    def is_paused(self) -> bool:
        """Whether it stands, or is slowing to a stand."""
        return not self.paces[1]

    def at(self, time: Any) -> Any:
        """The path's time."""
        if not self.lasting:
            return time - self.behind
        (before, after), since = self.paces, time - self.began
        share = np.minimum(np.maximum(since / self.lasting, 0), 1)
        # The integral of `smoothstep`, which goes on at a slope of 1.
        changed = self.lasting * share**4 * (2.5 - 3 * share + share**2)
        changed = changed + np.maximum(since - self.lasting, 0)
        return self.began - self.behind + before * since + (after - before) * changed

    def behind_at(self, time: float) -> float:
        """t - s."""
        return time - self.at(time) if self.lasting else self.behind

    def pace(self, time: Any) -> Any:
        """ds/dt."""
        before, after = self.paces
        if not self.lasting:
            return after
        return before + (after - before) * smoothstep((time - self.began) / self.lasting)

    def changed(self, time: float, pace: float, lasting: float) -> "PathClock":
        """Going from its pace at `time` to another."""
        return PathClock(self.behind_at(time), time, lasting, (float(self.pace(time)), pace))

    def settled(self, time: float) -> "PathClock":
        """The same from `time` on, but with no change of pace if it is at full pace by then."""
        if self.lasting and not self.is_paused and time >= self.began + self.lasting:
            return PathClock(self.behind_at(time))
        return self
