"""Tracking a path: plan, tune, run, score."""

import contextlib
import dataclasses
import pathlib
from collections.abc import Callable

import numpy as np

import continuum
from continuum.errors import warn
from continuum.files.disk import PathLike
from controllers.laws.feedforward import feedforward_for
from controllers.laws.tuning import tune
from controllers.motion.paths import Path
from controllers.motion.planning import plan_path
from controllers.rigs.base import Rig
from controllers.rigs.choice import choose_rig
from controllers.rigs.session import opened
from controllers.running.folder import Recorder, check_unused
from controllers.running.loop import period_of, run_loop

_PLANNING_SHARE = 0.3  # of the progress shown


@dataclasses.dataclass(frozen=True)
class Run:
    """A finished run. Errors are distances [m] from the path, over the path alone."""

    folder: pathlib.Path
    path: Path
    log: continuum.Log
    path_start: float  # the rig's clock at the path's time 0 [s]
    period: float  # of the loop [s]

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
    def jitter(self) -> float:
        """RMS departure of the loop's steps from its period [s]."""
        return _rms(np.diff(self.log.times) - self.period) or 0.0

    @property
    def missed_deadlines(self) -> int:
        """Steps that took more than one and a half periods."""
        return int((np.diff(self.log.times) > 1.501 * self.period).sum())


def _rms(errors: np.ndarray) -> float | None:
    return float(np.sqrt(np.mean(errors**2))) if errors.size else None


def track(
    arm: continuum.Arm,
    path: Path,
    rig: str | Rig,
    folder: PathLike,
    *,
    model: str | None = None,
    feedback: bool = True,
    rate: float = 100.0,
    seed: int | None = None,
    progress: Callable[[float], None] | None = None,
) -> Run:
    """Follow `path` on a rig at `rate` [Hz], and record the run in a new `folder`.

    `rig` is 'sim', 'emulated', a rig file, 'file.py:Class' or a rig object, and `seed` picks the
    simulated arm. Raises ReachError before any air flows if the path is out of reach. The arm is
    vented at the end.
    """
    report = progress or (lambda _: None)
    with contextlib.ExitStack() as stack:
        if not isinstance(rig, str):  # open already, so it is vented even if planning fails
            stack.enter_context(opened(lambda: rig))
        dt, choice = period_of(rate), choose_rig(rig, arm, seed)
        limits, feedback = choice.limits, feedback and choice.sees_tip
        check_unused(folder)
        if feedback and not arm.calibration and not choice.plant:
            warn(
                "the arm is not calibrated, so feedback assumes that the rig measures in the base "
                "frame and that its hoses are in order."
            )
        built = continuum.model(arm, model)
        plan = plan_path(built, path, limits, lambda share: report(_PLANNING_SHARE * share))
        forward = feedforward_for(arm, plan, limits, dt)
        tuned = tune(arm, plan, forward, limits, dt) if feedback else None
        settings = {
            "path": path.name,
            "model": built.kind,
            "rate": f"{rate:g} Hz",
            "feedback_gain": f"{tuned.gain if tuned else 0:.4g} 1/s",
        }
        live = stack.enter_context(opened(choice.open)) if isinstance(rig, str) else rig
        with contextlib.closing(Recorder(folder, arm, choice, settings)) as recorder:
            targets = continuum.Log(path.times, tip=path.points)
            continuum.write_log(targets, pathlib.Path(folder) / "path.csv")
            zero = run_loop(
                live,
                tuned or forward,
                plan,
                limits,
                dt,
                recorder,
                lambda share: report(_PLANNING_SHARE + (1 - _PLANNING_SHARE) * share),
            )
    run = Run(
        pathlib.Path(folder), path, continuum.read_log(recorder.path), zero - path.times[0], dt
    )
    if run.rms is None:
        warn("the rig gave no tip position on the path, so it ran on feedforward alone.")
    return run
