"""Setting a value by its dotted name, in tables as a TOML file gives them."""

import copy
from collections.abc import Collection
from typing import Any

from continuum.arm.actuators import Chambers
from continuum.arm.description import GRAVITY, MOUNTS
from continuum.arm.section import Section
from continuum.errors import InputError
from continuum.files.schema import Table, kinds_by_name, plain_name

# The tables whose keys depend on their kind, and the kind of one that has keys but names none.
_BY_KIND: dict[str, tuple[type[Table], str]] = {
    "chambers": (Chambers, "cavity"),
    "section": (Section, "stiffness"),
}


def make_way_for_gravity(arm: dict[str, Any], names: Collection[str]) -> None:
    """An arm has a `mount` or a `gravity`, so settings of one replace the file's other."""
    if "arm.mount" in names:
        arm.pop("gravity", None)
    elif "mount" in arm and any(name.split(".")[:2] == ["arm", "gravity"] for name in names):
        # Setting one of the three numbers leaves the others as the mount has them.
        arm["gravity"] = [each / GRAVITY for each in MOUNTS[plain_name(arm.pop("mount"))]]


def put(tree: dict[str, Any], name: str, value: Any) -> None:
    """In a list, a number picks one item, counted from 1. Any other key goes to all of them.

    It passes over those that it cannot be meant for, if there are others: a passive segment is
    not given chambers, and bellows are not given a braid angle.
    """
    *path, last = name.split(".")
    nodes, heading = [tree], ""
    for key in path:
        places = _places(nodes, key, name)
        places = [(node, at) for node, at in places if isinstance(at, int) or at in node] or places
        for node, at in places:
            if isinstance(node, dict):
                node.setdefault(at, {})
            if at == "chambers" and isinstance(node[at], dict):
                node[at] = [node[at]]  # so that a lone table is `chambers.1` too
        nodes, heading = [node[at] for node, at in places], heading if key.isdecimal() else key
    places = _places(nodes, last, name)
    for node, at in [place for place in places if _is_key_of_kind(*place, heading)] or places:
        node[at] = copy.deepcopy(value)


def _places(nodes: list[Any], key: str, name: str) -> list[tuple[Any, Any]]:
    """The tables and lists among `nodes` that `key` leads into, each with its key or index."""
    lists = [node for node in nodes if isinstance(node, list)]
    if lists and key.isdecimal():
        if not 1 <= int(key) <= (longest := max(map(len, lists))):
            raise InputError(f"{name}: the number must be from 1 to {longest}.")
        return [(items, int(key) - 1) for items in lists if int(key) <= len(items)]
    tables = [item for node in nodes for item in (node if isinstance(node, list) else [node])]
    for table in tables:
        if not isinstance(table, dict):
            raise InputError(
                f"{name}: {table!r:.40} is one value, with no key '{key}'. Set it whole."
            )
    return [(table, key) for table in tables]


def _is_key_of_kind(table: Any, key: Any, heading: str) -> bool:
    if heading not in _BY_KIND or not isinstance(table, dict):
        return True
    base, usual = _BY_KIND[heading]
    kind = kinds_by_name(base).get(plain_name(str(table.get("kind", usual))))
    return kind is None or key in kind.model_fields
