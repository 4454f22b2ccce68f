"""What the logs tell of the camera, an IMU and bend sensors."""

from typing import Any

import numpy as np

from continuum.arm.description import Arm
from continuum.arm.fitted import Calibration
from continuum.calibration.data.excerpts import Excerpt
from continuum.calibration.data.samples import Samples
from continuum.calibration.fitting.placement import own_frame
from continuum.calibration.fitting.record import quaternion_of
from continuum.calibration.fitting.solver import Trial
from continuum.calibration.instruments.bend import fit_bend


def latency_of(excerpts: list[Excerpt]) -> float:
    """The usual age of a position when it is first logged [s]."""
    ages = [np.zeros(0)]
    for log in (part.log for part in excerpts if part.log.tip_times is not None):
        captured, rows = np.unique(log.tip_times, return_index=True)
        ages.append((log.times[rows] - captured)[np.isfinite(captured)])
    known = np.concatenate(ages)
    return max(float(np.median(known)), 0.0) if len(known) else 0.0


def with_sensors(
    fitted: Arm, given: Arm, excerpts: list[Excerpt], trial: Trial, samples: Samples
) -> Arm:
    """With what can be learned only once the arm is known. `given` is the arm before the fit."""
    fit, late, logs = fitted.fit, 0.0, [part.log for part in excerpts]
    # A run logs its tips with the camera's delay taken out, and so cannot tell it again.
    changes: dict[str, Any] = {
        "camera_delay": given.fit.camera_delay * all(log.stamped for log in logs)
    }
    if fit.regulator_lag and not any(log.stamped for log in logs):
        # The valves' delay is known from their pressures, so what is left is the camera's.
        late = max(fit.delay, 0.0)
        changes = {"camera_delay": late, "delay": round(fit.delay - late, 5)}
    unplaced_turn = trial.predictor.layout.oriented and fit.marker_rotation is None
    if unplaced_turn and (frames := own_frame(trial, samples.readings)):
        changes["orientation_frame"], changes["marker_rotation"] = map(quaternion_of, frames)
    changes["bend_sensors"] = fit_bend(excerpts, trial, late)
    return fitted.model_copy(update={"calibration": Calibration(**dict(fit) | changes)})
