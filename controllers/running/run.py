"""A finished run, and its scores."""

import dataclasses
import pathlib

import numpy as np

import continuum
from controllers.motion.paths import Path


@dataclasses.dataclass(frozen=True)
class Run:
    """A finished run. Errors are distances [m] from the path, over the path alone."""

    folder: pathlib.Path
    path: Path
    log: continuum.Log
    path_start: float  # the rig's clock at the path's time 0 [s]
    period: float  # of the loop [s]
    controller: str
    work: np.ndarray  # (steps,): the time that estimation and control took at each [s]

    def on_path(self, *, true: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Path times (n,) [s] and tips (n, 3) [m]: as measured, or a simulated rig's true ones."""
        if true:
            clock, tips = self.log.times, self.log.markers.get("true", np.nan * self.log.tip)
        else:
            clock, tips = self.log.tip_times, self.log.tip
        times = clock - self.path_start
        inside = (times >= self.path.times[0] - 1e-6) & (times <= self.path.times[-1] + 1e-6)
        inside &= np.isfinite(tips).all(1)
        return times[inside], tips[inside]

    def errors(self, *, true: bool = False) -> np.ndarray:
        times, tips = self.on_path(true=true)
        return np.linalg.norm(tips - self.path.at(times), axis=1)

    @property
    def rms(self) -> float | None:
        """As measured. None if the rig saw no tip."""
        return _rms(self.errors())

    @property
    def max(self) -> float | None:
        return float(self.errors().max()) if self.errors().size else None

    @property
    def true_rms(self) -> float | None:
        """Without the sensor's noise. None unless the rig is simulated."""
        return _rms(self.errors(true=True))

    @property
    def activity(self) -> float:
        """The RMS rate of change of the commands on the path [Pa/s]."""
        times = self.log.times - self.path_start
        rows = (times >= self.path.times[0]) & (times <= self.path.times[-1])
        return _rms(np.diff(self.log.commands[rows], axis=0) / self.period) or 0.0

    @property
    def slow_step(self) -> float:
        """The 99th percentile of `work` [s]."""
        return float(np.quantile(self.work, 0.99))

    @property
    def jitter(self) -> float:
        """RMS departure of the loop's steps from its period [s]."""
        return _rms(np.diff(self.log.times) - self.period) or 0.0

    @property
    def missed_deadlines(self) -> int:
        """Steps that took more than one and a half periods."""
        return int((np.diff(self.log.times) > 1.501 * self.period).sum())


def _rms(errors: np.ndarray) -> float | None:
    return float(np.sqrt(np.mean(errors**2))) if errors.size else None
