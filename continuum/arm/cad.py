"""A user's own solid, which the finite-element model meshes in place of the segment."""

from typing import Annotated, Self

import numpy as np
import pydantic
from pydantic import Field, StrictInt

from continuum.arm.materials import Material
from continuum.errors import InputError
from continuum.files.schema import Length, Table, plausible

MAX_BODIES = 50


class CadBody(Table):
    """A body of the file that is not of the segment's material. `softarm cad` lists them."""

    number: Annotated[StrictInt, Field(ge=1)] | None = None
    name: Annotated[str, Field(min_length=1)] | None = None  # of every body that has it
    material: Material

    @property
    def label(self) -> int | str:
        """Its number, or its name in lower case."""
        return self.number or str(self.name).strip().lower()

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if (self.number is None) == (self.name is None):
            raise InputError("give the body's 'number' or its 'name', as softarm cad lists them.")
        return self


class Cad(Table):
    """Where the file is, and where the arm's base frame lies in its coordinates."""

    file: Annotated[str, Field(min_length=1)]  # load_arm makes it absolute
    unit: Annotated[Length, Field(gt=0), plausible("length", "1 um", "1 m")] = 1e-3
    base: tuple[Length, Length, Length] = (0.0, 0.0, 0.0)  # the base's centre
    axis: tuple[float, float, float] = (0.0, 0.0, 1.0)  # from base to tip
    x_direction: tuple[float, float, float] = (1.0, 0.0, 0.0)  # its part across the axis counts
    bodies: Annotated[tuple[CadBody, ...], Field(max_length=MAX_BODIES)] = ()

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if "\0" in self.file:
            raise InputError("file is not a path. Write it with forward slashes.")
        if not any(self.axis):
            raise InputError("axis is zero. Give the direction from base to tip, like [0, 0, 1].")
        axis, across = (np.divide(v, np.abs(v).max() or 1) for v in (self.axis, self.x_direction))
        if np.linalg.norm(np.cross(axis, across)) < 1e-3:
            raise InputError(
                f"x_direction is {list(self.x_direction)}, and must point across the axis, "
                f"{list(self.axis)}. Give one that does."
            )
        return self
