"""One sheet of an Excel workbook, as rows of cells."""

import contextlib
import datetime
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from continuum.errors import InputError
from continuum.files.disk import PathLike
from continuum.files.sheet import NUMBER, SIZE_LIMIT_MB, Row, Sheet, head_of


def read_sheet(path: PathLike, name: str | None) -> Sheet:
    """The named sheet, or else the only one that holds a table of numbers."""
    with _opened(path) as book:
        heads = {sheet.title: head_of(_rows(sheet)) for sheet in book.worksheets}
    if name is None:
        found = [title for title, head in heads.items() if _holds_numbers(head)] or list(heads)
    else:
        found = [title for title in heads if title.lower() == name.lower()]
    if len(found) != 1:
        raise InputError(
            f"{path}: has the sheets {', '.join(map(repr, heads))}. Choose one with --sheet, "
            "and the one with the pressures, if another, with --pressure-sheet."
        )

    def rows(below: int, width: int) -> Iterator[Row]:
        with _opened(path) as book:
            yield from (row for row in _rows(book[found[0]]) if row[0] > below)

    return Sheet(str(path), heads[found[0]], rows)


def _holds_numbers(head: list[Row]) -> bool:
    return sum(sum(bool(NUMBER.fullmatch(cell)) for cell in cells) > 1 for _, cells in head) > 1


@contextlib.contextmanager
def _opened(path: PathLike) -> Iterator[Any]:
    import openpyxl

    try:
        with Path(path).open("rb") as file:
            if sum(part.file_size for part in zipfile.ZipFile(file).filelist) > SIZE_LIMIT_MB << 20:
                raise InputError(f"{path}: unpacks to more than the limit of {SIZE_LIMIT_MB} MB.")
            with warnings.catch_warnings(action="ignore"):  # of styles, which do not matter here
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            yield book
    except InputError:
        raise
    except Exception as error:  # the library has no error of its own for a damaged file
        raise InputError(
            f"{path}: cannot be read as an Excel workbook ({error}). Save it as .xlsx or as CSV."
        ) from None


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs state them wrongly
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        yield line, list(map(_text, values))


def _text(value: Any) -> str:
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return "" if value is None else str(value)
