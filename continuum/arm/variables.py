"""Numbers of an arm file as design variables, named by dotted keys as experiments name them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from continuum.arm.actuators import Cavities, Chambers, PneuNet
from continuum.arm.description import GRAVITY, Arm
from continuum.arm.materials import Constants, Material
from continuum.arm.rewriting import kind_of
from continuum.arm.section import GivenStiffness
from continuum.arm.segment import Segment
from continuum.errors import InputError, suggest
from continuum.files.schema import Table, checked_table

Place = tuple[str | int, ...]  # of one number in an arm: keys, and indices into lists

_DESIGNED = ("segments", "payload", "gravity")
# Numbers that are no part of a Body: a model's bounds are fixed, and only FEM reads the rest.
_WITHOUT_EFFECT = {"min_pressure", "max_pressure", "c20", "c30"}


class DesignVariables:
    """The numbers at n keys of an arm. Raises InputError for a key that names none."""

    def __init__(self, arm: Arm, keys: Sequence[str]) -> None:
        self.keys = [key.lower() for key in keys]
        if arm.mount and any(key.split(".")[0] == "gravity" for key in self.keys):
            if not arm.gravity_vector.any():
                raise InputError("gravity: the arm is weightless. Give it another mount.")
            direction = tuple((arm.gravity_vector / GRAVITY).tolist())
            arm = arm.model_copy(update={"mount": None, "gravity": direction})
        self.arm = arm
        self.places = [_places(arm, key) for key in self.keys]  # one key may set several
        everywhere = [place for group in self.places for place in group]
        if len(set(everywhere)) < len(everywhere):
            raise InputError("two keys set the same number. Remove one.")
        self.values = np.array([_value(arm, group[0]) for group in self.places])  # (n,) in SI

    def unchecked(self, values: Any) -> Arm:
        """The arm with these (n,) values, which JAX may be tracing. It may be impossible."""
        changed = self.arm
        for index, group in enumerate(self.places):
            for place in group:
                changed = _replaced(changed, place, values[index])
        return changed

    def checked(self, values: np.ndarray) -> Arm:
        """As `unchecked`, but raises InputError as the arm's file would."""
        content = self.unchecked(values.tolist()).model_dump()
        return checked_table(content, Arm, "the design", from_file=False)

    def kinds(self) -> list[str | None]:
        """What each measures, such as 'length', or None for a plain number."""
        arm, kinds = self.unchecked(self.values.tolist()), []
        for place in (group[0] for group in self.places):
            last = max(i for i, step in enumerate(place) if isinstance(step, str))
            written = _value(arm, place[:last]).model_dump(mode="json")
            for step in place[last:]:
                written = written[step]
            kinds.append(kind_of(written))
        return kinds


def _places(arm: Arm, key: str) -> list[Place]:
    """Those that a dotted key sets. Raises InputError unless they hold one and the same number."""
    if key in Segment.model_fields or key.startswith("chambers."):
        raise InputError(f"{key}: give the whole key, as in segments.{key}.")
    if key.startswith("arm."):
        raise InputError(f"{key}: leave out the 'arm.' at its start.")
    places: list[Place] = [()]
    for word in key.split("."):
        places = _followed(arm, places, word, key)
    values = {_value(arm, place) for place in places}
    if not places or not all(isinstance(value, float) for value in values):
        raise InputError(f"{key}: the arm has no quantity there. Name one that its file gives.")
    for place in places:
        table, name = _value(arm, place[:-1]), place[-1]
        for_fem = name == "fibre_stiffness" and type(table) is Cavities
        if place[0] not in _DESIGNED or name in _WITHOUT_EFFECT or for_fem:
            raise InputError(f"{key}: it is no part of the design of a rod. Leave it out.")
        if name == "young" and table.c10 is not None:
            raise InputError(f"{key}: it follows from the material's constants. Name c10 instead.")
    if len(values) > 1:
        raise InputError(f"{key}: it differs from place to place. Number them, as in segments.1.")
    return places


def _followed(arm: Arm, places: list[Place], word: str, key: str) -> list[Place]:
    """One word further. In a list a number picks one item, and a name goes to all that have it."""
    parents = {place: _value(arm, place) for place in places}
    if word.isdecimal():
        number, lists = int(word), {at: p for at, p in parents.items() if isinstance(p, tuple)}
        lone = [at for at, parent in parents.items() if isinstance(parent, Chambers)]
        longest = max(map(len, lists.values()), default=bool(lone))
        if longest and not 1 <= number <= longest:
            repeats = places == [("segments",)] and len(arm.chain) > longest
            hint = " A table with 'repeat' is one: write it out to vary its segments apart."
            raise InputError(f"{key}: the number must be from 1 to {longest:d}.{hint * repeats}")
        picked = [(*at, number - 1) for at, items in lists.items() if number <= len(items)]
        return picked + lone * (number == 1)
    tables = {
        (*at, *step): table
        for at, parent in parents.items()
        for step, table in (
            [((i,), item) for i, item in enumerate(parent)]
            if isinstance(parent, tuple)
            else [((), parent)]
        )
        if isinstance(table, Table)
    }
    fields = {name: None for table in tables.values() for name in type(table).model_fields}
    if tables and word not in fields:
        raise InputError(f"{key}: there is no key '{word}'. {suggest(word, fields)}")
    known = [(*at, word) for at, table in tables.items() if word in type(table).model_fields]
    return [place for place in known if _value(arm, place) is not None]


def _value(tree: Any, place: Place) -> Any:
    for step in place:
        if isinstance(step, int):
            tree = tree[step]
        else:
            tree = _implied(tree, step) if getattr(tree, step) is None else getattr(tree, step)
    return tree


def _implied(table: Table, name: str) -> Any:
    """What a key that the file leaves out comes to, if anything."""
    match table, name:
        case Segment(tip_scale=None), "tip_radius":
            return table.radius
        case Segment(tip_radius=None), "tip_scale":
            return 1.0
        case Material(), "viscosity":
            return table.retardation * table.young
        case GivenStiffness(), "bending_y":
            return table.bending
        case Chambers(), "angles" if not isinstance(table, PneuNet):
            return table.directions
    return None


def _replaced(tree: Any, place: Place, value: Any) -> Any:
    """With no validation, so that `value` may be one that JAX traces."""
    if not place:
        return value
    step = place[0]
    changed = value if len(place) == 1 else _replaced(_value(tree, place[:1]), place[1:], value)
    if isinstance(step, int):
        return (*tree[:step], changed, *tree[step + 1 :])
    tree = tree.model_copy(update={step: changed})
    if step in ("c10", "c01"):
        young = Constants(c10=tree.c10, c01=0.0 if tree.c01 is None else tree.c01).young
        return tree.model_copy(update={"young": young})
    return tree
