"""A model as a differentiable function of the numbers in its arm file."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from continuum.arm.description import Arm
from continuum.arm.variables import DesignVariables
from continuum.errors import InputError
from continuum.mechanics.body import Body, body_of
from continuum.models.base import Model
from continuum.models.build import model as build_model
from continuum.models.rod import Rod
from continuum.precision import in_float64, is_traced


def parametrise(
    arm: Arm, keys: Sequence[str], kind: str = "rod"
) -> tuple[np.ndarray, Callable[[ArrayLike], Model]]:
    """The arm's values (n,) at n keys, in SI, and a function from such values to a model.

    A key is `payload`, one of `gravity`'s three, or leads into the segments, as
    `segments.1.chambers.offset` does. Lists count from 1. With no number, a key sets every table
    that has it. `kind` is 'rod' or 'pcc'.

    The function works under jit, vmap and grad. There it keeps this arm's resolution, and cannot
    check that the design is possible. Otherwise it raises InputError for one that is not. Designs
    share their compiled code, but for one that needs a finer resolution than this arm.
    """
    variables = DesignVariables(arm, [keys] if isinstance(keys, str) else keys)
    first = build_model(arm, kind)
    if first.kind == "surrogate":
        raise InputError("a surrogate holds for one geometry alone. Parametrise the rod.")
    if isinstance(first, Rod):
        first = _with_varied_caps(first, variables)

    @in_float64
    def traced_body(values: Any) -> Body:
        return body_of(variables.unchecked(values), jnp)

    def build(values: ArrayLike) -> Model:
        array = jnp.asarray(values) if is_traced(values) else np.asarray(values, dtype=float)
        if array.shape != variables.values.shape:
            raise InputError(
                f"give {len(variables.values)} values, one for each key, not {array.shape}."
            )
        if is_traced(array):
            return dataclasses.replace(first, body=traced_body(array))
        built = build_model(variables.checked(np.asarray(array)), kind)
        changes: dict[str, Any] = {"structure": built.structure._replace(is_design=True)}
        if isinstance(first, Rod):
            changes["resolution"] = first.resolution  # which `resized` only ever raises
        return dataclasses.replace(built, **changes).resized

    return variables.values.copy(), build


def _with_varied_caps(rod: Rod, variables: DesignVariables) -> Rod:
    """A cap of no length and no mass is left off the grid, and so would have no gradient."""
    varied = {at[1] for group in variables.places for at in group if at[2:3] == ("cap",)}
    tables = [i for i, table in enumerate(variables.arm.segments) for _ in range(table.repeat)]
    resolution = tuple(
        each._replace(capped=each.capped or table in varied)
        for each, table in zip(rod.resolution, tables, strict=True)
    )
    return dataclasses.replace(rod, resolution=resolution)
