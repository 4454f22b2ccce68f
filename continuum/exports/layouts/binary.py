"""C3D and MATLAB files, which libraries read."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from continuum.errors import InputError, warn
from continuum.exports.layouts.loose import points_by_name
from continuum.exports.recording import Column, Point, Recording
from continuum.files.disk import PathLike

_UNCOUNTED = 2**31


def read_c3d(path: PathLike, layout: str) -> Recording:
    """Its markers, and its analog channels at their own rate."""
    import c3d

    class Reader(c3d.Reader):
        @property
        def last_frame(self) -> int:
            """The format counts in 16 bits. A count that is full means: to the file's end."""
            last = int(super().last_frame)
            return _UNCOUNTED if last == 2**16 - 1 and self.point_used else last

    try:
        with Path(path).open("rb") as file, warnings.catch_warnings(action="ignore"):
            reader = Reader(file)
            frames = list(reader.read_frames())
            first, last, rate = int(reader.first_frame), reader.last_frame, float(reader.point_rate)
            labels = _texts(reader, "POINT:LABELS", reader.point_used)
            unit = reader.get("POINT:UNITS")
            unit = unit.string_value.strip(" \0") if unit else None
            channels = _texts(reader, "ANALOG:LABELS", reader.analog_used)
            units = _texts(reader, "ANALOG:UNITS", reader.analog_used)
    except Exception as error:  # the library has no error of its own for a damaged file
        cause = " ".join(str(error).split())
        raise InputError(f"{path}: cannot be read as C3D ({cause}). Export it again.") from None
    if not frames or not rate > 0:
        raise InputError(f"{path}: holds no frames, or no frame rate. Export it again.")
    if len(frames) < (stated := last - first + 1) and last != _UNCOUNTED:
        warn(f"{path}: ends after {len(frames)} of its {stated} frames. Going on with those.")

    while last == _UNCOUNTED and len(frames) > 1 and not frames[-1][1].any():
        frames.pop()  # the padding of the last block

    start = (first - 1) / rate
    times = start + np.arange(len(frames)) / rate
    markers = np.array([frame[1] for frame in frames])  # x, y, z, residual, cameras
    at = np.where(markers[..., 3:4] < 0, np.nan, markers[..., :3].astype(float))
    points = []
    for index, label in enumerate(labels):
        name = label or f"point {index + 1}"
        axes = [Column(f"{name} {a}", unit, at[:, index, i], times) for i, a in enumerate("XYZ")]
        points.append(Point(name, axes))
    columns = [column for point in points for column in point.position]
    if channels:
        analog = np.hstack([frame[2] for frame in frames])
        clock = start + np.arange(analog.shape[1]) * len(frames) / analog.shape[1] / rate
        for index, name in enumerate(channels):
            columns.append(
                Column(name or f"analog {index + 1}", units[index], analog[index], clock)
            )
    return Recording(str(path), layout, columns, points)


def _texts(reader: Any, key: str, count: int) -> list[str]:
    """Past 255 entries, a list goes on under its key with a 2."""
    found = [p.string_array.ravel() for k in (key, f"{key}2") if (p := reader.get(k)) and p.bytes]
    return ([text.strip(" \0") for part in found for text in part] + [""] * int(count))[:count]


def read_matlab(path: PathLike, layout: str) -> Recording:
    """Every vector and matrix of numbers, also inside structs. Time runs along the longer side."""
    import scipy.io

    try:
        with Path(path).open("rb") as file:
            variables = scipy.io.loadmat(file, simplify_cells=True)
    except NotImplementedError:
        raise InputError(
            f"{path}: is in MATLAB's -v7.3 format. Save it again with save(file, '-v7')."
        ) from None
    except Exception as error:  # scipy raises a dozen kinds for a damaged file
        raise InputError(
            f"{path}: cannot be read as a MATLAB file ({error}). Save it with save(file, '-v7')."
        ) from None
    columns, points = [], []
    for name, values in _matrices("", {k: v for k, v in variables.items() if k[:2] != "__"}):
        if values.shape[1] > 1000:  # an image, say
            continue
        titles = (
            [f"{name}({i + 1})" for i in range(values.shape[1])] if values.shape[1] > 1 else [name]
        )
        own = [Column(t, None, v, group=name) for t, v in zip(titles, values.T, strict=True)]
        columns += own
        points += [Point(name, own)] if len(own) == 3 else []
    if not columns:
        raise InputError(
            f"{path}: holds no vector or matrix of numbers. Save a table or a timeseries as plain "
            "arrays (table2array), or as CSV (writetable)."
        )
    return Recording(str(path), layout, columns, points + points_by_name(columns))


def _matrices(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, dict):
        for key, part in value.items():
            yield from _matrices(f"{name}.{key}" if name else key, part)
    elif isinstance(value, np.ndarray) and value.dtype.kind in "iuf" and value.ndim in (1, 2):
        if value.size > 1:
            values = np.where(np.isinf(value), np.nan, value).astype(float).reshape(len(value), -1)
            yield name, values if len(values) >= values.shape[1] else values.T
    elif isinstance(value, list | np.ndarray) and getattr(value, "ndim", 1) == 1:
        for index, part in enumerate(value[:100]):  # cells, or structs
            yield from _matrices(f"{name}{{{index + 1}}}", part)
