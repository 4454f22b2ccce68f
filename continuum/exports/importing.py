"""Any file that a lab has, as a log."""

import contextlib
import dataclasses
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from continuum.errors import InputError, warn
from continuum.exports import names
from continuum.exports.choices import Choices
from continuum.exports.layouts import read_recording
from continuum.exports.measures import Measures, Report
from continuum.exports.merging import Pressures, merge
from continuum.exports.poses import Pose, coded_as_lost, pose_of, relative, without_sign_jumps
from continuum.exports.recording import Column, Point, Recording
from continuum.files.disk import PathLike
from continuum.files.log import Log, read_log

_DATE = 1e8  # a time past this counts from some epoch, not from the recording's start [s]

_NO_MOTION = re.compile(r"time|p\d+(_cmd)?", re.IGNORECASE)


def import_log(
    path: PathLike, needs: Collection[str] = (), report: Report | None = None, **choices: Any
) -> Log:
    """Read a tracker's export, a .mat file, a workbook or any CSV file as a log, in SI.

    The keywords are the fields of `continuum.exports.choices.Choices`, named like the flags of
    `softarm convert`. With none, a softarm log is read just as `read_log` reads it.
    The log has times, and a tip or an angle. `needs` may insist on 'pressures' and on 'tip'.
    `report` is given a sentence for each thing that was chosen or found.
    """
    chosen, report = Choices(**choices), report or (lambda _: None)
    if chosen == Choices() and (log := _as_it_is(path, needs)):
        return log
    recording = read_recording(path, chosen.sheet)
    if chosen == Choices() and all(_NO_MOTION.fullmatch(c.name) for c in recording.columns):
        read_log(path, ["tip"])  # no flag could help, and its error says which columns to add
    report(f"{path} is {recording.layout}.")
    measures = Measures(recording, chosen, report)
    own_file = chosen.pressure_log is not None or chosen.pressure_sheet is not None
    source = measures
    if own_file:
        other = read_recording(chosen.pressure_log or path, chosen.pressure_sheet)
        source = Measures(other, chosen, report)
    elif chosen.drift is not None and chosen.offset is None:
        raise InputError("--drift: needs a second clock. Add --pressure-log, or leave it out.")

    columns, commands = _pressure_columns(source, own_file or "pressures" in needs)
    for column in [*columns, *commands]:
        source.size(column, "pressure")  # so that one message asks for every missing unit
    log = _motion(measures, "tip" in needs)
    if columns or commands:
        own_flags = own_file or bool(chosen.pressure_time or chosen.pressure_rate)
        times = source.times([*columns, *commands][0], own_flags)
        source.check_rows([*columns, *commands])
        pressures = Pressures(
            times,
            source.gauge(columns, times) if columns else None,
            _commands(source, commands, times),
            source.recording.source,
        )
        offset = chosen.offset if own_file else chosen.offset or 0.0
        log = merge(log, pressures, offset, chosen.drift, report)
    elif chosen.offset is not None:
        raise InputError("--offset: there are no pressures to shift. Add --pressure-log.")
    return _from_zero(log, report)


def _as_it_is(path: PathLike, needs: Collection[str]) -> Log | None:
    """A softarm log that leaves nothing to choose. Any other file takes the long way."""
    with contextlib.suppress(InputError):
        log = read_log(path, {"times", "pressures", *needs})
        points = [at for at in (log.tip, *log.markers.values()) if at is not None]
        moves = log.tip is not None and np.isfinite(log.tip).all(1).any()
        if (moves or (log.tip is None and log.angle is not None)) and not any(map(_jumps, points)):
            return log
    return None


def _jumps(positions: np.ndarray) -> bool:
    """Whether some rows hold a code for a lost marker, far from every true position."""
    coded = coded_as_lost((positions * 1e3).round(9))
    true = positions[~coded & np.isfinite(positions).all(1)]
    if not coded.any() or not len(true):
        return False
    nearest = max(np.linalg.norm(true - at, axis=1).min() for at in np.unique(positions[coded, 0]))
    return bool(nearest > 0.2 * np.ptp(true, axis=0).max())


def _pressure_columns(source: Measures, needed: bool) -> tuple[list[Column], list[Column]]:
    """The measured pressures and the commands."""
    recording, chosen = source.recording, source.choices
    if chosen.pressures:
        columns, commands = names.find_columns(recording, chosen.pressures, "--pressures"), []
    else:
        columns, commands = names.usual_pressures(recording), names.usual_commands(recording)
        if commands:  # a rig without sensors leaves the measured columns empty
            columns = [] if all(np.isnan(c.values).all() for c in columns) else columns
    if chosen.commands:
        commands = names.find_columns(recording, chosen.commands, "--commands")
        columns = [column for column in columns if column not in commands]
    if needed and not columns and not commands:
        other = "" if chosen.pressure_log else ", or their file with --pressure-log FILE"
        raise recording.unclear(
            f"which columns are the pressures? Give --pressures COLUMNS{other}."
        )
    if columns and commands and len(columns) != len(commands):
        raise recording.unclear(
            f"has {len(columns)} pressures but {len(commands)} commands. "
            "Give as many to --commands as to --pressures."
        )
    for title, found in (("Pressures", columns), ("Commands", commands)):
        if found:
            source.report(f"{title}, from p1: {', '.join(column.name for column in found)}.")
    return columns, commands


def _commands(source: Measures, columns: list[Column], times: np.ndarray) -> np.ndarray | None:
    """A sensor's zero is not the regulator's, so commands are absolute only if they look it."""
    if not columns:
        return None
    values = source.in_si(columns, "pressure")
    source.check_units()
    return source.gauge(columns, times) if not (values < 75e3).any() else values


def _motion(measures: Measures, needs_tip: bool) -> Log:
    """The log without its pressures."""
    recording, chosen = measures.recording, measures.choices
    angle = names.usual_column(recording, "angle")
    if chosen.angle:
        angle = names.find_column(recording, chosen.angle, "--angle")
    if chosen.tip:
        tip = names.find_points(recording, chosen.tip, "--tip")
    else:
        tip = names.usual_tip(recording)
    if not tip and (needs_tip or not angle or (recording.points and not chosen.angle)):
        how = "NAME" if recording.points else "X,Y,Z with its columns' names or numbers"
        other = "" if needs_tip or recording.points else ", or --angle COLUMN"
        raise recording.unclear(f"which is the tip? Give --tip {how}{other}.")
    if angle and not chosen.tip and not needs_tip:  # its columns may only be left empty
        tip = [point for point in tip if not np.isnan(measures.stack(point.position)).all()]
    wanted = ({"": tip} if tip else {}) | _markers(recording, chosen.markers, tip)
    base = names.find_points(recording, chosen.base, "--base") if chosen.base else []
    if base and (not tip or base[0].position == tip[0].position):
        raise recording.unclear("--base needs a --tip, which must be another point.")

    firsts = [points[0].position[0] for points in (*wanted.values(), base) if points]
    firsts += [angle] if angle else []
    measures.check_rows(firsts)
    poses = {name: pose_of(points, measures, oriented=not name) for name, points in wanted.items()}
    origin = pose_of(base, measures, chosen.base_frame) if base else None
    stamps = names.usual_column(recording, "tiptime")
    angles = measures.in_si([angle], "angle")[:, 0] if angle else None
    captured = measures.in_si([stamps], "time")[:, 0] if stamps else None
    times = measures.times(firsts[0])
    measures.check_units()

    if chosen.base_frame and (origin is None or origin.quaternions is None):
        raise recording.unclear("--base-frame needs a --base with an orientation.")
    if origin:
        _report_gaps("Base", base, origin, measures)
    for name, points in wanted.items():
        _report_gaps(f"Marker {name}" if name else "Tip", points, poses[name], measures)
        if origin:
            poses[name] = relative(poses[name], origin, chosen.base_frame)
    position, turns = poses.pop("", (None, None))
    return Log(
        times=times,
        tip=position,
        tip_times=captured,
        quaternions=None if turns is None else without_sign_jumps(turns),
        angle=angles,
        markers={name: pose.position for name, pose in poses.items()},
        source=recording.source,
        lines=firsts[0].lines,
    )


def _markers(
    recording: Recording, given: Sequence[str], tip: list[Point]
) -> dict[str, list[Point]]:
    if not given and tip and not tip[0].name:  # laid out as a log, whose markers all count
        return {_column_name(p.name): [p] for p in recording.points if p.name}
    markers = {}
    for text in [given] if isinstance(given, str) else given:
        name, _, which = text.partition("=") if re.match(r"\w+=", text) else ("", "", text)
        points = names.find_points(recording, which, "--marker")
        name = _column_name(name or (points[0].name if len(points) == 1 else which))
        if name in markers:
            raise InputError(f"--marker: two are named '{name}'. Rename one, like 'mid={which}'.")
        markers[name] = points
    return markers


def _column_name(name: str) -> str:
    return re.sub(r"\W+", "_", name.lower()).strip("_")[:100] or "marker"


def _report_gaps(title: str, points: list[Point], pose: Pose, measures: Measures) -> None:
    name = ", ".join(f"'{point.name or 'x,y,z'}'" for point in points)
    lost = np.isnan(pose.position[:, 0])
    if lost.all():
        problem = f"{name} is empty or marked as lost in every row."
        if title in ("Tip", "Base"):
            raise measures.recording.unclear(f"{problem} Choose another --{title.lower()}.")
        warn(f"{measures.recording.source}: {problem}")
    gaps = f", lost in {lost.sum()} of {len(lost)} rows" if lost.any() else ""
    measures.report(f"{title}: {'the centre of ' * (len(points) > 1)}{name}{gaps}.")


def _from_zero(log: Log, report: Report) -> Log:
    if (start := log.times[0]) < _DATE:
        return log
    report(f"Time 0 is {start:.3f} s on the file's clock.")
    captured = None if log.tip_times is None else log.tip_times - start
    return dataclasses.replace(log, times=log.times - start, tip_times=captured)
