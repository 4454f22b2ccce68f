"""Columns in SI: their units, their clock, and pressures as gauge."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from continuum.errors import InputError, warn
from continuum.exports.choices import Choices
from continuum.exports.names import find_column, gauge_unit, usual_time
from continuum.exports.recording import Column, Recording
from continuum.files.log import LARGEST, Log, check_times
from continuum.files.units import UNITS, is_unit, parse_quantity, unit_size, usual_unit

_ATMOSPHERE = 101_325.0  # [Pa]
_WEATHER = (75e3, 110e3)  # what an absolute sensor reads at rest, from mountains to the sea [Pa]

Report = Callable[[str], None]


class Measures:
    """Reads one recording. Missing units are collected, so that one message can ask for all."""

    def __init__(self, recording: Recording, choices: Choices, report: Report) -> None:
        self.recording, self.choices, self.report = recording, choices, report
        self._unknown: dict[str, Column] = {}

    def size(self, column: Column, kind: str, flag: str | None = None) -> float:
        """The SI value of the column's unit. NaN until `check_units` refuses it, if unknown."""
        flag = flag or f"--{kind}-unit"
        given = getattr(self.choices, flag[2:].replace("-", "_"))
        size = _given_size(given, kind, flag) if given else None
        if column.unit and is_unit(unit := gauge_unit(column.unit), kind):
            if size and not np.isclose(size, unit_size(unit, kind), atol=0):
                warn(
                    f"{self.recording.source}: states its {kind}s in {unit}, so {flag} {given} "
                    "does not apply to it."
                )
            return unit_size(unit, kind)
        if size is None:
            self._unknown.setdefault(f"{flag} {usual_unit(kind)}", column)
        return size or np.nan

    def check_units(self) -> None:
        if self._unknown:
            columns = " and ".join(
                f"'{column.name}'" + (f" ('{column.unit}' is not known)" if column.unit else "")
                for column in self._unknown.values()
            )
            raise self.recording.unclear(
                f"needs the unit of {columns}. Give the right one, like: {' '.join(self._unknown)}"
            )

    def stack(self, columns: Sequence[Column]) -> np.ndarray:
        """(n, k) in the file's units."""
        self.check_rows(columns)
        return np.column_stack([column.values for column in columns])

    def check_rows(self, columns: Sequence[Column]) -> None:
        for column in columns:
            if len(column.values) != len(columns[0].values):
                raise self.recording.unclear(
                    f"'{column.name}' has {len(column.values)} rows, and '{columns[0].name}' has "
                    f"{len(columns[0].values)}. Choose columns that belong together; pressures "
                    "may have a --pressure-time of their own."
                )

    def in_si(self, columns: Sequence[Column], kind: str, flag: str | None = None) -> np.ndarray:
        """(n, k)."""
        values = self.stack(columns)
        if self.choices.lost is not None and kind != "time":
            values[values == self.choices.lost] = np.nan
        values *= [self.size(column, kind, flag) for column in columns]
        if (absurd := np.abs(values) > LARGEST[kind]).any():
            row, index = divmod(int(absurd.argmax()), len(columns))
            place = Log(source=self.recording.source, lines=columns[index].lines).place(row)
            raise InputError(
                f"{place}, column '{columns[index].name}': {columns[index].values[row]:g} is too "
                "large. Check its unit; if it marks a missing value, give it to --lost."
            )
        return values

    def times(self, of: Column, own_flags: bool = False) -> np.ndarray:
        """(n,): when a column's rows were taken [s]. `own_flags` means --pressure-time and such."""
        prefix, choices = "--pressure-" if own_flags else "--", self.choices
        named = choices.pressure_time if own_flags else choices.time
        rate = choices.pressure_rate if own_flags else choices.rate
        if rate is not None:
            if named or not 1e-3 <= rate <= 1e6:
                raise InputError(f"{prefix}rate: give 0.001 to 1000000 Hz, and no {prefix}time.")
            return np.arange(len(of.values)) / rate
        if of.times is not None and not named:
            times = of.times
            if (np.abs(times) > LARGEST["time"]).any():
                raise self.recording.unclear("its times are too large to be seconds. Give --rate.")
        else:
            flag = f"{prefix}time"
            column = (
                find_column(self.recording, named, flag) if named else usual_time(self.recording)
            )
            if column is None:
                raise self.recording.unclear(
                    f"which column is the time? Give {flag} COLUMN, or {prefix}rate HZ."
                )
            self.check_rows([of, column])
            times = self.in_si([column], "time", f"{flag}-unit")[:, 0]
        if not self._unknown:
            check_times(Log(times, source=self.recording.source, lines=of.lines))
        return times

    def gauge(self, columns: Sequence[Column], times: np.ndarray) -> np.ndarray:
        """(n, channels) [Pa]."""
        values = self.in_si(columns, "pressure")
        ambient: Any = self.choices.ambient
        self.check_units()
        if (empty := np.isnan(values).all(0)).any():
            raise self.recording.unclear(
                f"column '{columns[int(empty.argmax())].name}' is empty. Write 0 for an unused "
                "channel, or choose others with --pressures."
            )
        lowest = np.nanmin(values, axis=0)
        if ambient is None:
            stated = [bool(c.unit and gauge_unit(c.unit) != c.unit) for c in columns]
            ambient = _ATMOSPHERE * (np.array(stated) | bool(self.choices.absolute))
            at_rest = (lowest > _WEATHER[0]).all() and (lowest < _WEATHER[1]).any()
            if self.choices.absolute is None and at_rest and not any(stated):
                raise InputError(
                    f"{self.recording.source}: no pressure falls below {lowest.min() / 1e3:.1f} "
                    "kPa, so they look absolute. Add --ambient start if the first second is at "
                    "rest, --absolute to subtract 101.325 kPa, or else --gauge."
                )
        elif isinstance(ambient, str):
            if ambient != "start":
                raise InputError(f"--ambient: '{ambient}' is neither a pressure nor 'start'.")
            first = [(c[~np.isnan(c)], times[~np.isnan(c)]) for c in values.T]
            ambient = np.array([c[t < t[0] + 1 - 1e-6].mean() for c, t in first])
        if np.size(ambient) not in (1, len(columns)):
            raise InputError(f"--ambient: give one value, or one for each of {len(columns)}.")
        if np.any(ambient):
            listed = ", ".join(f"{value / 1e3:.3f}" for value in np.atleast_1d(ambient))
            self.report(f"Subtracted {listed} kPa for gauge pressure.")
        return values - ambient

    def commands(self, columns: Sequence[Column], times: np.ndarray) -> np.ndarray:
        """As `gauge`, but only if they look absolute: a sensor's zero is not the regulator's."""
        values = self.in_si(columns, "pressure")
        self.check_units()
        return values if (values < _WEATHER[0]).any() else self.gauge(columns, times)


def _given_size(text: str, kind: str, flag: str) -> float:
    if is_unit(text, kind):
        return unit_size(text, kind)
    if not re.match(r"\s*[\d.]", text):
        raise InputError(f"{flag}: '{text}' is not one of: {', '.join(UNITS[kind])}.")
    try:
        size = parse_quantity(text, kind)
    except InputError as error:
        raise InputError(f"{flag}: {error}") from None
    if not size:
        raise InputError(f"{flag}: a unit cannot be zero.")
    return size
