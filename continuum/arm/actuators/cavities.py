"""Cavities cast in the rubber: the default kind of chamber.

Fibres wound round a cavity keep its bore, so its volume grows only with its length, as a piston's.
"""

import itertools
import math
from types import ModuleType
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pydantic
from pydantic import Field

from continuum.arm import shapes
from continuum.arm.actuators.base import Actuator, Chambers, Host, Piston
from continuum.arm.section import Membrane, Radius, Round, Span
from continuum.arm.shapes import TOUCHING
from continuum.errors import InputError
from continuum.files.schema import Length, Table


class Sector(Table):
    """A cavity's shape: part of a ring about the axis, centred on the chamber's direction."""

    inner_radius: Radius
    outer_radius: Radius
    span: Span

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.inner_radius >= self.outer_radius * TOUCHING:
            raise InputError(
                f"inner_radius is {self.inner_radius * 1e3:g} mm, and must be less than "
                f"outer_radius, {self.outer_radius * 1e3:g} mm."
            )
        if self.span >= math.tau * TOUCHING:
            raise InputError("a full ring cuts the core loose. Make span less than 360 deg.")
        return self


class Cavities(Chambers):
    """Round holes, `offset` from the segment's axis, or sectors."""

    kind: Literal["cavity"] = "cavity"
    radius: Radius | None = None
    offset: Annotated[Length, Field(ge=0)] | None = None
    sector: Sector | None = None
    fibres: bool = True
    fibre_stiffness: Membrane = 100e3

    are_holes: ClassVar[bool] = True

    def area_moments(self, angle: Any, host: Host, xp: ModuleType) -> Any:
        if sector := self.sector:
            radii = sector.inner_radius, sector.outer_radius
            return shapes.annular_sector(*radii, angle, sector.span, xp)
        return shapes.disc(self.radius, self.offset, angle, xp)

    def outline(self, angle: Any, xp: ModuleType) -> Any:
        if sector := self.sector:
            radii = sector.inner_radius, sector.outer_radius
            return shapes.sector_outline(*radii, angle, sector.span, xp)
        return shapes.circle_outline(self.radius, self.offset, angle, xp)

    def actuator(self, host: Host, wall_area: Any, xp: ModuleType) -> Actuator:
        return Piston()

    @property
    def extent(self) -> tuple[float, float]:
        """A cavity's least and greatest distance from the axis [m]. Negative if it covers it."""
        if self.sector:
            return self.sector.inner_radius, self.sector.outer_radius
        assert self.radius is not None and self.offset is not None
        return self.offset - self.radius, self.offset + self.radius

    def check_fit(self, host: Host, core: float) -> None:
        nearest, farthest = self.extent
        if isinstance(host.section, Round) and farthest >= host.radius * TOUCHING:
            reach = "outer_radius" if self.sector else "offset plus radius"
            raise InputError(
                f"the chambers break the wall: {reach} is {farthest * 1e3:g} mm, in a segment of "
                f"radius {host.radius * 1e3:g} mm. Make the chambers smaller or move them inward."
            )
        for number, angle in enumerate(self.directions, 1):
            if not host.encloses(self.outline(angle, np)):
                raise InputError(
                    f"chamber {number} breaks the wall of the {host.section.kind}. Make the "
                    "chambers smaller or move them inward."
                )
        if core and core >= nearest * TOUCHING:
            raise InputError(
                f"the chambers overlap the lumen or spine: they come within "
                f"{max(nearest, 0) * 1e3:g} mm of the axis, and its radius is {core * 1e3:g} mm. "
                "Make it smaller or move them outward."
            )

    @pydantic.model_validator(mode="after")
    def _check_shape(self) -> Self:
        missing = [key for key in ("radius", "offset") if getattr(self, key) is None]
        if self.sector and len(missing) < 2:
            raise InputError("give 'radius' and 'offset', or 'sector', but not both.")
        if not self.sector and missing:
            raise InputError(
                f"'{missing[0]}' is missing. Give 'radius' and 'offset' for round chambers, "
                "or a 'sector'."
            )
        return self

    @pydantic.model_validator(mode="after")
    def _check_spacing(self) -> Self:
        for (i, first), (j, second) in itertools.combinations(enumerate(self.directions, 1), 2):
            apart = abs(math.remainder(first - second, math.tau))
            if self.sector and self.sector.span >= apart * TOUCHING:
                raise InputError(
                    f"chambers {i} and {j} overlap. They are {math.degrees(apart):g} deg apart: "
                    "make their span less than that."
                )
        if self.radius and self.offset is not None:
            self._check_apart(self.offset, 2 * self.radius)
        return self
