"""An arm against logs, simulated from their pressures alone, just as `softarm simulate` would."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from continuum.arm.description import Arm
from continuum.arm.fitted import Calibration
from continuum.calibration.data.tracks import Layout, by_angle, is_tracked, readings_of, spikes
from continuum.calibration.prediction.sensors import Sensors, marker_stations, observe_all
from continuum.errors import InputError
from continuum.files.log import UNMEASURED, Log
from continuum.models.base import Model
from continuum.models.body import body_of
from continuum.models.build import model as build_model
from continuum.models.simulation import watch
from continuum.poses import conjugate, product, rotation_matrix


class Comparison(NamedTuple):
    """n readings of one log. They are tips (n, 3) [m], or else angles (n, 1) [rad]."""

    source: str
    times: np.ndarray  # (n,) [s]
    pressures: np.ndarray  # (n, channels) [Pa]
    measured: np.ndarray
    predicted: np.ndarray
    marked: np.ndarray  # (n,): in a Fit, held out. In a Score, outliers

    @property
    def distances(self) -> np.ndarray:
        return np.linalg.norm(self.predicted - self.measured, axis=1)


class Score(NamedTuple):
    """Distances of the tip [m], or errors of the angle [rad] where that is all the logs have."""

    measure: str  # "tip" or "angle"
    rms: float
    mean: float
    worst: float
    rms_without_outliers: float
    outliers: int  # readings that leap from their neighbours and back
    others: dict[str, float]  # RMS errors of further markers [m] and the orientation [rad]
    comparisons: list[Comparison]


def rms(distances: np.ndarray) -> float:
    return float(np.sqrt(np.mean(distances**2)))


def validate(
    arm: Arm, logs: Log | Sequence[Log], *, progress: Callable[[float], None] | None = None
) -> Score:
    """Score the arm, as it is, on every row of the logs."""
    logs, layout = prepared(arm, logs, arm.limits)
    layout, model = known_tracks(arm, layout), build_model(arm)
    scale = layout.radius if layout.bends_toward else 1.0
    comparisons, errors = [], []
    for index, log in enumerate(logs):
        times, readings = readings_of(log, layout)
        if not len(times):
            raise InputError(f"{log.source}: no 'tip_time' lies within its times. Use one clock.")
        program = log.program
        told = progress and functools.partial(_share, progress, index, len(logs))
        predicted = simulated(arm, model, layout, log.times, program, times, told)
        errors.append(predicted - readings)
        comparisons.append(
            Comparison(
                log.source,
                times,
                program[np.searchsorted(log.times, times, "right") - 1],
                readings[:, layout.first] / scale,
                predicted[:, layout.first] / scale,
                spikes(readings[:, layout.first], arm.length),
            )
        )
    others = {}
    for name, columns in list(layout.tracks.items())[1:]:
        apart = np.linalg.norm(np.vstack(errors)[:, columns], axis=1)
        if name == "orientation":
            x, y = np.split(np.vstack(errors)[:, columns] / layout.radius, 2, axis=1)
            # Of a small turn, the two axes show the part about z twice.
            apart = np.hypot(np.linalg.norm(x, axis=1), np.linalg.norm(y, axis=1))
        if np.isfinite(apart).any():
            others[name] = rms(apart[np.isfinite(apart)])
    distances = np.concatenate([each.distances for each in comparisons])
    wild = np.concatenate([each.marked for each in comparisons])
    return Score(
        next(iter(layout.tracks)),
        rms(distances),
        float(distances.mean()),
        float(distances.max()),
        rms(distances[~wild]),
        int(wild.sum()),
        others,
        comparisons,
    )


def _share(progress: Callable[[float], None], index: int, count: int, share: float) -> None:
    progress((index + share) / count)


def prepared(arm: Arm, logs: Log | Sequence[Log], limits: np.ndarray) -> tuple[list[Log], Layout]:
    """The logs, checked against the arm and its (channels,) `limits` [Pa], and what they track."""
    logs = [logs] if isinstance(logs, Log) else list(logs)
    if not logs:
        raise InputError("give one or more logs.")
    angles, logs = by_angle(logs), [_as_calibrated(log, arm.fit) for log in logs]
    for log in logs:
        log.check_channels(limits)
    if not angles:
        names = (name for log in logs for name, at in log.markers.items() if is_tracked(at))
        names = (name for name in names if name not in UNMEASURED)
        oriented = any(is_tracked(log.quaternions) for log in logs)
        return logs, Layout(arm.length / 2, tuple(dict.fromkeys(names)), oriented)

    # An angle has a sign only in a plane: that of the channel which moves most.
    pressures = np.vstack([log.program for log in logs])
    angle = np.concatenate([log.angle for log in logs])
    seen, swings = np.isfinite(angle), pressures.std(0) / limits
    lead = int(swings.argmax())
    body = body_of(arm.uncalibrated(), np.zeros(3))
    levers = np.asarray(body.feeds @ body.neutral_axis - body.chamber_centre)[arm.hoses] @ [1, 1j]
    toward = np.exp(1j * np.angle(levers))
    if (np.abs((toward / toward[lead]).imag) * swings > 0.1 * swings[lead]).any():
        raise InputError(
            f"{logs[0].source}: has only an angle, but its pressures bend the arm in more than one "
            "plane. Log the tip's x, y and z, or move only the chambers of one plane."
        )
    inputs = np.column_stack([pressures[seen], np.ones(seen.sum())])
    if (
        np.linalg.lstsq(inputs, angle[seen], rcond=1e-9)[0][lead] < 0
    ):  # the sensor counts the other way
        logs = [dataclasses.replace(log, angle=-log.angle) for log in logs]
    direction = float(toward[lead].real), float(toward[lead].imag)
    return [dataclasses.replace(log, tip=None) for log in logs], Layout(
        arm.length / 2, bends_toward=direction
    )


def _as_calibrated(log: Log, fit: Calibration) -> Log:
    """With the camera's delay taken out, and orientations turned into the world frame."""
    if not log.stamped:
        log = dataclasses.replace(log, tip_times=log.tip_times - fit.camera_delay)
    if fit.orientation_frame and log.quaternions is not None:
        turned = product(conjugate(fit.orientation_frame), log.quaternions)
        log = dataclasses.replace(log, quaternions=turned)
    return log


def known_tracks(arm: Arm, layout: Layout) -> Layout:
    """Without the markers and the orientation that the arm's calibration has not placed."""
    placed = {marker.name for marker in arm.fit.markers}
    return layout._replace(
        markers=tuple(name for name in layout.markers if name in placed),
        oriented=layout.oriented and arm.fit.marker_rotation is not None,
    )


def simulated(
    arm: Arm,
    model: Model,
    layout: Layout,
    times: np.ndarray,
    program: np.ndarray,
    when: np.ndarray,
    progress: Callable[[float], None] | None = None,
) -> np.ndarray:
    """(m, k) readings [m] at the times `when`. A sensor that is not placed reads nonsense."""
    if list(layout.tracks) == ["tip"]:
        return watch(model, times, program, when, progress=progress)
    placed = {marker.name: marker for marker in arm.fit.markers}
    markers = [placed.get(name) for name in layout.markers]
    along = marker_stations(model.outline)[1]
    sensors = Sensors(
        np.array([np.abs(along - m.along).argmin() if m else 0 for m in markers], dtype=int),
        np.reshape([m.offset if m else (0.0, 0.0, 0.0) for m in markers], (-1, 3)),
        rotation_matrix(arm.fit.marker_rotation or (1.0, 0.0, 0.0, 0.0)),
    )
    observe = functools.partial(observe_all, model, sensors, layout)
    return watch(model, times, program, when, observe, progress)
