"""Tables of numbers in CSV, as people and spreadsheets save them."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from continuum.errors import InputError
from continuum.files.cells import MISSING, Cells, read_cells
from continuum.files.disk import PathLike
from continuum.files.sheet import Sheet, text_sheets
from continuum.files.units import STRAIN_UNITS, UNITS, is_unit

# The unit is in the last brackets, which may hold others: 'Strain (Axial) [%]', 'p [bar(a)]'.
_HEADING = re.compile(r"(.*?)\s*(?:[\[(]((?:[^][()]|[\[(][^][()]*[\])])*)[\])])?", re.DOTALL)
_NUMBER_START = re.compile(r"\s*[-+\u2212]?[.,]?\d")
_SPARE_ZEROS = re.compile(r"\.?0+(?=[,\n])")

_Heading = tuple[str, str | None]  # a name and its unit


class Column(NamedTuple):
    """One column of numbers, in the file's unit."""

    name: str  # in lower case
    unit: str | None
    values: np.ndarray  # NaN where a cell is empty


class NumberTable(NamedTuple):
    """The columns that were wanted, by name."""

    columns: dict[str, Column]
    lines: np.ndarray  # each row's line in the file, from 1
    others: list[str]  # the names of the columns that were not read


def read_table(path: PathLike, is_wanted: Callable[[str], object], example: str) -> NumberTable:
    """Read the columns whose names `is_wanted`. `example` is a header to show in an error."""
    sheet, line, headings = _find_header(text_sheets(path), is_wanted)
    if not headings:
        raise InputError(f"{path}: no header row was found. Start the file like: {example}")
    wanted = {index: heading for index, heading in enumerate(headings) if is_wanted(heading[0])}
    below, under = next(((n, c) for n, c in sheet.head if n > line and c[0][:1] != "#"), (0, []))
    if len(under) > max(wanted) and _is_units_row([under[index] for index in wanted]):
        place = f"{path}, line {below}"
        wanted = {i: with_unit_under(*heading, under[i], place) for i, heading in wanted.items()}
    else:
        below = line
    names = [name for name, _ in wanted.values()]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"{path}, line {line}: two columns are named '{name}'. Rename one.")

    cells = {index: Cells(name) for index, (name, _) in wanted.items()}
    lines = read_cells(sheet, below, cells, len(headings))
    columns = {name: Column(name, unit, cells[i].values) for i, (name, unit) in wanted.items()}
    return NumberTable(columns, lines, [n for n, _ in headings if n and not is_wanted(n)])


def split_heading(cell: str) -> _Heading:
    """'Tip X (mm)' as 'Tip X' and 'mm'."""
    match = _HEADING.fullmatch(cell[:200].strip().lstrip("#%").strip())
    assert match
    return match[1], (match[2] or "").strip() or None


def _heading(cell: str) -> _Heading:
    name, unit = split_heading(cell)
    return "_".join(name.lower().replace("-", " ").split()), unit


def _find_header(
    sheets: list[Sheet], is_wanted: Callable[[str], object]
) -> tuple[Sheet, int, list[_Heading]]:
    """The separator and the row that give the most known names. The first wins a tie."""
    best: tuple[Sheet, int, list[_Heading]] = (sheets[0], 0, [])
    most = 0
    for sheet in sheets:
        # Split at spaces, a title's words would pass for headings.
        for line, row in sheet.head if sheet.separator != " " else []:
            headings = [_heading(cell) for cell in row]
            known = sum(bool(is_wanted(name)) for name, _ in headings)
            if known > most:
                best, most = (sheet, line, headings), known
    return best


def _is_units_row(cells: list[str]) -> bool:
    words = [cell for cell in cells if cell.lower() not in MISSING]
    return bool(words) and not any(map(_NUMBER_START.match, words))


def with_unit_under(name: str, above: str | None, cell: str, place: str) -> _Heading:
    """A column's name and unit, given the brackets of its heading and its cell in a row of units.

    Brackets that hold no unit are part of the name, as in 'Tensile strain (Extension)' over '(%)'.
    """
    below = cell.strip("[]() ")[:40]
    if below.lower() in MISSING or (above and below.lower() == above.lower()):
        return name, above
    if above and (is_any_unit(above) or not is_any_unit(below) or above.startswith(below)):
        raise InputError(
            f"{place}: column '{name}' is headed '{above}', with '{below}' under it. "
            "Give its unit once, and numbers below."
        )
    return f"{name} ({above})" if above else name, below


def is_any_unit(text: str) -> bool:
    """Whether it is a unit of any kind, strain included."""
    return text.lower() in STRAIN_UNITS or any(is_unit(text, kind) for kind in UNITS)


def place_of(row: int, source: str, lines: np.ndarray | None) -> str:
    """Where a row is, for a message: by its line in the file, if `lines` (n,) are known."""
    return f"{source}, row {row + 1}" if lines is None else f"{source}, line {lines[row]}"


def check_times(times: np.ndarray, source: str, lines: np.ndarray | None) -> None:
    """Raise InputError if any of (n,) times is missing or runs backward."""
    if np.isnan(times).any():
        place = place_of(int(np.isnan(times).argmax()), source, lines)
        raise InputError(f"{place}: the time is missing. Fill it in or delete the row.")
    if (backward := np.diff(times) < 0).any():
        row = int(backward.argmax()) + 1
        raise InputError(
            f"{place_of(row, source, lines)}: time runs backward, from {times[row - 1]:.10g} s to "
            f"{times[row]:.10g} s. Sort the rows, or split separate recordings into files."
        )


def format_row(values: Sequence[float] | np.ndarray) -> str:
    """One CSV line, to six decimal places. NaN is an empty cell."""
    cells = [f"{value:z.6f}".rstrip("0").rstrip(".") for value in values]
    return ",".join(cells).replace("nan", "") + "\n"


def format_rows(rows: np.ndarray) -> str:
    """The lines of (n, k) values, as `format_row` writes them but many at a time."""
    line = ",".join(["%.6f"] * rows.shape[1]) + "\n"
    parts = np.array_split(rows, len(rows) // 4096 + 1)
    texts = (line * len(part) % tuple((part.round(6) + 0.0).ravel().tolist()) for part in parts)
    return "".join(_SPARE_ZEROS.sub("", text).replace("nan", "") for text in texts)
