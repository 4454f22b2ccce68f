"""Bellows: pistons of an effective area, each with a linear spring beside it.

From convolutions, the effective area is that of the mean diameter. Each convolution is two flat
annular plates whose edges cannot turn. Under a force P such a plate, of radii a < b and flexural
rigidity D, deflects by

    P (b^2 - a^2 - 4 a^2 b^2 ln^2(b / a) / (b^2 - a^2)) / (16 pi D).
"""

from types import ModuleType
from typing import Annotated, Any, Literal, Self

import numpy as np
import pydantic
from pydantic import Field, StrictInt

from continuum.arm.actuators.base import Actuator, Chambers, Host, Piston, Spring, StoppedPiston
from continuum.arm.materials import Material
from continuum.arm.section import Bending, Offset, Radius
from continuum.arm.shapes import TOUCHING, disc
from continuum.errors import InputError
from continuum.files.schema import Area, Length, Table, plausible

_POISSON = 0.5  # every material is incompressible
_CLOSED = 0.1  # of its length, for a bellows whose file does not say


class Convolutions(Table):
    """The folds of one bellows. Radii are to the middle of the wall."""

    count: Annotated[StrictInt, Field(ge=1, le=1000)]
    inner_radius: Radius
    outer_radius: Radius
    wall: Radius  # its thickness
    material: Material

    def stiffness(self, xp: ModuleType) -> Any:
        """Lengthwise, of all the convolutions in series [N/m]."""
        a, b = self.inner_radius, self.outer_radius
        rigidity = self.material.young * self.wall**3 / (12 * (1 - _POISSON**2))
        shape = b**2 - a**2 - (2 * a * b * xp.log(b / a)) ** 2 / (b**2 - a**2)
        return 16 * np.pi * rigidity / shape / (2 * self.count)

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.outer_radius - self.inner_radius <= self.wall:
            raise InputError(
                "outer_radius must exceed inner_radius by more than the wall's thickness. "
                "Check the three."
            )
        return self


class Bellows(Chambers):
    """From a datasheet's `area` and `stiffness`, or from their `convolutions`."""

    kind: Literal["bellows"]
    offset: Offset
    area: Annotated[Area, Field(gt=0), plausible("area", "0.01 mm^2", "1 m^2")] | None = None
    stiffness: Spring | None = None  # each one's, lengthwise
    bending: Bending | None = None  # each one's E I about its own centre
    convolutions: Convolutions | None = None
    closed_length: Annotated[Length, Field(gt=0)] | None = None  # at which the folds touch

    @property
    def radius(self) -> Any:
        """Of a circle of the effective area [m]."""
        if folds := self.convolutions:
            return (folds.inner_radius + folds.outer_radius) / 2
        assert self.area is not None
        return (self.area / np.pi) ** 0.5

    def area_moments(self, angle: Any, host: Host, xp: ModuleType) -> Any:
        return disc(self.radius, self.offset, angle, xp)

    def spring_moments(self, angle: Any, host: Host, xp: ModuleType) -> Any:
        folds = self.convolutions
        axial = host.axial_rigidity(folds.stiffness(xp) if folds else self.stiffness)
        # Convolutions are a ring of springs. A datasheet's one number is a spring at the centre.
        bending = axial * self.radius**2 / 2 if folds else 0.0
        bending = bending if self.bending is None else self.bending
        centre = xp.array([self.offset * xp.cos(angle), self.offset * xp.sin(angle), 1])
        return axial * xp.outer(centre, centre) + bending * np.diag([1, 1, 0])

    def actuator(self, host: Host, wall_area: Any, xp: ModuleType) -> Actuator:
        closed = self.length_when_closed
        if closed is None and host.collapses:
            closed = _CLOSED * host.length
        if closed is None or not self.min_pressure:
            return Piston()
        suction = -self.min_pressure * np.pi * self.radius**2
        return StoppedPiston.under(suction, closed / host.length - 1)

    @property
    def length_when_closed(self) -> float | None:
        """As given, or that of the folds' walls, or else None [m]."""
        if self.closed_length is None and (folds := self.convolutions):
            return 2 * folds.count * folds.wall
        return self.closed_length

    def check_fit(self, host: Host, core: float) -> None:
        if (closed := self.length_when_closed) and closed >= host.length * TOUCHING:
            remedy = "closed_length" if self.closed_length else "the convolutions' count and wall"
            raise InputError(
                f"the bellows are {closed * 1e3:g} mm long when closed, in a segment of "
                f"{host.length * 1e3:g} mm. Check {remedy}."
            )

    @pydantic.model_validator(mode="after")
    def _check_sizes(self) -> Self:
        missing = [key for key in ("area", "stiffness") if getattr(self, key) is None]
        if self.convolutions and len(missing) < 2:
            raise InputError("give 'area' and 'stiffness', or 'convolutions', but not both.")
        if not self.convolutions and missing:
            raise InputError(
                f"'{missing[0]}' is missing. Give each bellows' effective 'area' and lengthwise "
                "'stiffness', or its 'convolutions'."
            )
        # An effective area is rough, so only a centre inside a neighbour is refused.
        self._check_apart(self.offset, self.radius)
        return self
