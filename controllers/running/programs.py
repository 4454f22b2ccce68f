"""Recording a log to calibrate from."""

import contextlib
import math
from collections.abc import Callable

import numpy as np

import continuum
from continuum.errors import InputError
from continuum.files.disk import PathLike
from continuum.models.body import body_of
from continuum.models.rod.sizing import slowest_swing
from controllers.laws.feedforward import Feedforward
from controllers.motion.planning import Plan
from controllers.rigs.base import Rig
from controllers.rigs.choice import choose_rig
from controllers.rigs.session import opened
from controllers.running.excitation import DT, main_program, probes
from controllers.running.folder import Recorder
from controllers.running.loop import run_loop


def swing_of(arm: continuum.Arm) -> float:
    """The frequency of the arm's slowest swing, as far as its file tells [Hz]."""
    elastic, pendulum = slowest_swing(body_of(arm, np.zeros(3)))
    # An upright arm near buckling swings ever more slowly, and a fallen one no longer does.
    return math.sqrt(max(elastic + pendulum, elastic / 4)) / math.tau


def calibration_program(limits: np.ndarray, swing: float = 1.5, *, quick: bool = False) -> Plan:
    """What a healthy rig is sent, probes included, within (channels,) `limits` [Pa].

    `swing` [Hz] is `swing_of(arm)`. A `quick` program has the same parts in 40% of the time.
    """
    count, probe = len(limits), probes(swing, quick)[0]
    probing = np.vstack([probe.pause(count), *(probe.shares(i, count) for i in range(count))])
    shares = np.vstack([probing, main_program(count, swing, quick, DT * len(probing))])
    return _plan(shares * limits)


def _plan(pressures: np.ndarray) -> Plan:
    rows, channels = pressures.shape
    no_targets = np.full((rows, 3), np.nan)
    return Plan(DT * np.arange(rows), pressures, no_targets, np.zeros((0, 3, channels)))


def record_calibration(
    arm: continuum.Arm,
    rig: str | Rig,
    folder: PathLike,
    *,
    seed: int | None = None,
    quick: bool = False,
    progress: Callable[[float], None] | None = None,
) -> continuum.Log:
    """Move the arm through its range on a rig, as `track` names them, and return the log.

    The log is saved in a new `folder`. Every channel keeps to the arm's lowest limit.
    """
    choice = choose_rig(rig, arm, seed)
    if not choice.sees_tip:
        raise InputError(
            f"{choice.name}: a rig file has no tip sensor, so there is nothing to calibrate from. "
            "Join it to your tracker in a class, as docs/hardware.md shows, and give file.py:Class."
        )
    limits = np.minimum(choice.limits, arm.limits.min())
    plan = calibration_program(limits, swing_of(arm), quick=quick)
    settings = {"program": "calibration", "rate": "100 Hz"}
    with (
        opened(choice.open) as live,
        contextlib.closing(Recorder(folder, arm, choice, settings)) as recorder,
    ):
        run_loop(
            live, Feedforward(plan.times, plan.pressures), plan, limits, DT, recorder, progress
        )
    return continuum.read_log(recorder.path, ("times", "pressures", "tip"))
