"""A finished run, and its scores."""

import dataclasses
import pathlib

import numpy as np
import pydantic

import continuum
from continuum.errors import InputError
from continuum.files.disk import PathLike
from continuum.files.schema import Duration, Table, checked_table, read_versioned
from controllers.motion.paths import Path, read_path
from controllers.running.folder import FORMAT, PATH, SETTINGS, check_holds_run, read_run_log


@dataclasses.dataclass(frozen=True)
class Run:
    """A finished run. Errors are distances [m] from the path, over the path alone."""

    folder: pathlib.Path
    path: Path
    log: continuum.Log
    path_start: float  # the rig's clock at the path's time 0 [s]
    period: float  # of the loop [s]
    controller: str
    # The 99th percentile of a step's estimation and control [s]. A run's folder does not keep it.
    slow_step: float | None = None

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
    def jitter(self) -> float:
        """RMS departure of the loop's steps from its period [s]."""
        return _rms(np.diff(self.log.times) - self.period) or 0.0

    @property
    def missed_deadlines(self) -> int:
        """Steps that took more than one and a half periods."""
        return int((np.diff(self.log.times) > 1.501 * self.period).sum())


class _Settings(Table):
    """Those that a run is scored by."""

    model_config = pydantic.ConfigDict(extra="ignore")
    path: str
    controller: str
    period: Duration = pydantic.Field(gt=0)
    lead_in: Duration


def load_run(folder: PathLike) -> Run:
    """The run in a folder that `track` wrote, even if it was cut short."""
    place = pathlib.Path(folder)
    check_holds_run(place)
    content = read_versioned(place / SETTINGS, FORMAT)
    if "program" in content:
        raise InputError(f"{folder}: holds a calibration's recording, which follows no path.")
    settings, log = checked_table(content, _Settings, str(place / SETTINGS)), read_run_log(place)
    began = log.times[0] + settings.lead_in
    if (place / PATH).exists():
        path = dataclasses.replace(read_path(place / PATH), name=settings.path)
    else:  # live targets, which are written once the run has ended
        given = np.isfinite(log.markers["target"]).all(1) & (log.times >= began)
        if given.sum() < 2:
            raise InputError(f"{folder}: has no {PATH}, and stopped before its targets began.")
        path = Path(log.times[given] - began, log.markers["target"][given], settings.path)
    return Run(place, path, log, began - path.times[0], settings.period, settings.controller)


def _rms(errors: np.ndarray) -> float | None:
    return float(np.sqrt(np.mean(errors**2))) if errors.size else None
