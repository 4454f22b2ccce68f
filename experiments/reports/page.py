"""HTML pages that need no other file. Whatever a user wrote is escaped."""

import base64
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from continuum.files.disk import write_atomically

REPORT = "report.html"
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>{title}</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 64rem; margin: auto; padding: 1rem }}
img {{ max-width: 100% }} table, pre {{ display: block; overflow-x: auto }}
td, th {{ padding: .1rem 1.5rem .1rem 0; text-align: left; vertical-align: top }}
</style>
<h1>{title}</h1>
"""


def image(picture: bytes, description: str, kind: str = "png") -> str:
    encoded = base64.b64encode(picture).decode()
    return f'<p><img alt="{escape(description)}" src="data:image/{kind};base64,{encoded}">'


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ["<tr>" + "".join(f"<th>{escape(heading)}" for heading in headings)]
    lines += ["<tr>" + "".join(f"<td>{escape(cell_text(cell))}" for cell in row) for row in rows]
    return "<table>\n" + "\n".join(lines) + "\n</table>"


def cell_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.3g}"
    return "" if value is None else str(value)


def listing(text: str) -> str:
    return f"<pre>{escape(text)}</pre>"


def write_page(path: Path, title: str, sections: Iterable[str]) -> None:
    write_atomically(path, _HEAD.format(title=escape(title)) + "\n".join(sections) + "\n</html>\n")
