"""A model as a differentiable function of the numbers in its arm file."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from continuum.arm.actuators import Cavities
from continuum.arm.description import Arm
from continuum.errors import InputError, suggest
from continuum.files.schema import Table, checked_table
from continuum.mechanics.body import Body, body_of
from continuum.models.base import Model
from continuum.models.build import model as build_model
from continuum.precision import in_float64, is_traced

Place = tuple[str | int, ...]  # of one number in an arm: keys, and indices into lists

# Numbers that are no part of a Body: a model's bounds are fixed, and only FEM reads the rest.
_WITHOUT_EFFECT = {"min_pressure", "max_pressure", "c10", "c20", "c30", "c01"}


def parametrise(
    arm: Arm, keys: Sequence[str], kind: str = "rod"
) -> tuple[np.ndarray, Callable[[ArrayLike], Model]]:
    """The arm's values (n,) at n keys, in SI, and a function from such values to a model.

    A key is `payload`, or leads into the segments, as `segments.1.chambers.offset` does. Lists
    count from 1. With no number, a key sets every segment that has it. `kind` is 'rod' or 'pcc'.

    The function works under jit, vmap and grad. There it keeps this arm's resolution, and cannot
    check that the design is possible. Otherwise it raises InputError for one that is not.
    """
    base = build_model(arm, kind)
    if base.kind == "surrogate":
        raise InputError("a surrogate holds for one geometry alone. Parametrise the rod.")
    groups = [_places(arm, key) for key in ([keys] if isinstance(keys, str) else keys)]
    everywhere = [place for group in groups for place in group]
    if len(set(everywhere)) < len(everywhere):
        raise InputError("two keys set the same number. Remove one.")

    def arm_with(values: Any) -> Arm:
        changed = arm
        for index, group in enumerate(groups):
            for place in group:
                changed = _replaced(changed, place, values[index])
        return changed

    @in_float64
    def traced_body(values: Any) -> Body:
        return body_of(arm_with(values), jnp)

    def build(values: ArrayLike) -> Model:
        array = jnp.asarray(values) if is_traced(values) else np.asarray(values, dtype=float)
        if array.shape != (len(groups),):
            raise InputError(f"give {len(groups)} values, one for each key, not {array.shape}.")
        if is_traced(array):
            return dataclasses.replace(base, body=traced_body(array))
        content = arm_with(array.tolist()).model_dump()
        return build_model(checked_table(content, Arm, "the design", from_file=False), kind)

    return np.array([_value(arm, group[0]) for group in groups]), build


def _places(arm: Arm, key: str) -> list[Place]:
    """Those that a dotted key sets. Raises InputError unless they hold one and the same number."""
    places: list[Place] = [()]
    for word in key.lower().split("."):
        places = [(*at, *step) for at in places for step in _steps(_value(arm, at), word, key)]
    values = {_value(arm, place) for place in places}
    if not places or not all(isinstance(value, float) for value in values):
        raise InputError(f"{key}: the arm has no quantity there. Name one that its file gives.")
    table, name = _value(arm, places[0][:-1]), places[0][-1]
    for_fem = name == "fibre_stiffness" and type(table) is Cavities
    if places[0][0] not in ("segments", "payload") or name in _WITHOUT_EFFECT or for_fem:
        raise InputError(f"{key}: it is no part of the design of a rod. Leave it out.")
    if len(values) > 1:
        raise InputError(f"{key}: it differs between segments. Number them, as in segments.1.")
    return places


def _steps(parent: Any, word: str, key: str) -> list[Place]:
    """From a table or a list, to what `word` names in it."""
    if isinstance(parent, tuple) and word.isdecimal():
        if not 1 <= int(word) <= len(parent):
            raise InputError(f"{key}: the number must be from 1 to {len(parent)}.")
        return [(int(word) - 1,)]
    if isinstance(parent, tuple):
        return [(i, *step) for i, item in enumerate(parent) for step in _steps(item, word, key)]
    if not isinstance(parent, Table):
        return []
    if word not in (fields := type(parent).model_fields):
        raise InputError(f"{key}: there is no key '{word}'. {suggest(word, fields)}")
    return [] if getattr(parent, word) is None else [(word,)]


def _value(tree: Any, place: Place) -> Any:
    for step in place:
        tree = tree[step] if isinstance(step, int) else getattr(tree, step)
    return tree


def _replaced(tree: Any, place: Place, value: Any) -> Any:
    """With no validation, so that `value` may be one that JAX traces."""
    if not place:
        return value
    step, changed = place[0], _replaced(_value(tree, place[:1]), place[1:], value)
    if isinstance(step, int):
        return (*tree[:step], changed, *tree[step + 1 :])
    return tree.model_copy(update={step: changed})
