"""Changing the numbers in an arm file's text, so that its comments and units stay."""

from typing import Any

import tomlkit

from continuum.files.units import UNITS, parse_quantity, unit_of, unit_size, usual_unit

_KIND_OF_UNIT = {usual_unit(kind): kind for kind in UNITS}


def kind_of(written: Any) -> str | None:
    """What a value measures, such as 'length', from how softarm writes it: '12 mm'."""
    return _KIND_OF_UNIT.get(written.partition(" ")[2]) if isinstance(written, str) else None


def update(text: Any, key: str | int, old: Any, new: Any) -> None:
    """Make `text[key]`, in a tomlkit table or list, say `new` where it said `old`.

    Those two are as pydantic dumps a table to JSON, and may have keys that the text leaves out.
    """
    if old == new:
        return
    if isinstance(key, str):
        key = next((spelt for spelt in text if spelt.lower() == key), key)
    given = text[key] if isinstance(key, int) or key in text else None
    if isinstance(old, dict) and isinstance(new, dict):
        if not isinstance(given, dict | list):  # left out, or a silicone's name
            text[key] = tomlkit.inline_table()
            text[key].update({} if given is None else {"name": given})
        table = text[key][0] if isinstance(given, list) else text[key]  # chambers: a list of one
        for name in {**old, **new}:
            follows = name == "young" and new.get("c10") and name not in map(str.lower, table)
            if not follows:
                update(table, name, old.get(name), new.get(name))
    elif all(isinstance(each, list) and len(each) == len(new or ()) for each in (given, old, new)):
        for index, (was, becomes) in enumerate(zip(old, new, strict=True)):
            update(given, index, was, becomes)
    elif new is None:
        text.pop(key, None)
    elif (kind := kind_of(new)) and isinstance(given, str):
        unit = unit_of(given)
        text[key] = f"{parse_quantity(new, kind) / unit_size(unit, kind):.12g} {unit}"
    else:
        text[key] = new
