"""The kinds of cross-section. shapes.py defines outlines, area moments and `xp`."""

import abc
import math
from collections.abc import Sequence
from types import ModuleType
from typing import Annotated, Any, Literal, Self

import numpy as np
import pydantic
from pydantic import Field, StrictInt

from continuum.arm import shapes
from continuum.arm.materials import DEFAULT_RETARDATION
from continuum.arm.torsion import torsion_constant
from continuum.errors import InputError
from continuum.files.schema import (
    Angle,
    Duration,
    Force,
    Length,
    Mass,
    Rigidity,
    Stiffness,
    Table,
    plausible,
)

MAX_CORNERS = 200

Radius = Annotated[Length, Field(gt=0), plausible("length", "0.01 mm", "1 m")]
Offset = Annotated[Length, Field(ge=0), plausible("length", "0 mm", "1 m")]
Coordinate = Annotated[Length, plausible("length", "-1 m", "1 m")]
Span = Annotated[Angle, Field(gt=0), plausible("angle", "1 deg", "360 deg")]
# A membrane's tension per width, for unit strain: its modulus times its thickness.
Membrane = Annotated[Stiffness, Field(gt=0), plausible("stiffness", "0.001 N/mm", "1e6 N/mm")]
Bending = Annotated[Rigidity, Field(ge=0), plausible("rigidity", "0 N*m^2", "1e6 N*m^2")]


class Section(Table):
    """The `section` table of a segment. A new shape is a subclass that gives its outline.

    In every method, `radius` is the segment's [m], or None where the section has sizes of its own.
    """

    kind: str

    @abc.abstractmethod
    def outline(self, radius: Any, xp: ModuleType) -> Any:
        """(n, 2) corners, counter-clockwise, from the segment's axis [m]."""

    @property
    def needs_radius(self) -> bool:
        """Whether the segment's `radius` gives its size."""
        return True

    def area_moments(self, radius: Any, xp: ModuleType) -> Any:
        """(3, 3) with no holes."""
        return shapes.polygon(self.outline(radius, xp), xp)

    def torsion_constant(
        self, radius: Any, holes: Sequence[Any], solid: Any, xp: ModuleType
    ) -> Any:
        """J [m^4]. Cutting out the outlines of the `holes` leaves the area moments `solid`."""
        return torsion_constant(self.outline(radius, xp), holes, xp)

    def layer_moments(self, radius: Any, angle: Any, span: Any, xp: ModuleType) -> Any:
        """(3, 3) for each metre of a layer's thickness. It covers the side that faces `angle`."""
        starts = self.outline(radius, xp)
        ends = xp.roll(starts, -1, axis=0)
        lengths = xp.linalg.norm(ends - starts, axis=1)
        facing = shapes.cross(shapes.unit_vectors(angle, xp), ends - starts) / lengths
        # Of sides that face it equally, the outermost.
        side = xp.argmax(facing + 1e-6 * (starts @ shapes.unit_vectors(angle, xp)) / lengths.sum())
        return shapes.strip(starts[side], ends[side], xp)


class Round(Section):
    """A circle, the default."""

    kind: Literal["round"] = "round"

    def outline(self, radius: Any, xp: ModuleType) -> Any:
        return shapes.circle_outline(radius, 0.0, 0.0, xp)

    def area_moments(self, radius: Any, xp: ModuleType) -> Any:
        return shapes.disc(radius, 0.0, 0.0, xp)

    def torsion_constant(
        self, radius: Any, holes: Sequence[Any], solid: Any, xp: ModuleType
    ) -> Any:
        """The polar moment: exact for a tube, and too stiff where holes lie off the axis."""
        return shapes.about_centroid(solid)[2].trace()

    def layer_moments(self, radius: Any, angle: Any, span: Any, xp: ModuleType) -> Any:
        """It covers an arc of this `span` [rad]."""
        return shapes.arc(radius, angle, span, xp)


class Rectangle(Section):
    """Centred on the axis."""

    kind: Literal["rectangle"]
    width: Radius  # along x
    height: Radius  # along y

    @property
    def needs_radius(self) -> bool:
        return False

    def outline(self, radius: Any, xp: ModuleType) -> Any:
        return shapes.rectangle_outline(self.width, -self.height / 2, self.height / 2, xp)


class Polygon(Section):
    """Any `corners`, or so many equal `sides` with a corner on +x at the segment's radius."""

    kind: Literal["polygon"]
    sides: Annotated[StrictInt, Field(ge=3, le=MAX_CORNERS)] | None = None
    corners: (
        Annotated[
            tuple[tuple[Coordinate, Coordinate], ...], Field(min_length=3, max_length=MAX_CORNERS)
        ]
        | None
    ) = None

    @property
    def needs_radius(self) -> bool:
        return self.corners is None

    def outline(self, radius: Any, xp: ModuleType) -> Any:
        if self.sides:
            return radius * shapes.unit_vectors(np.arange(self.sides) * math.tau / self.sides, np)
        corners = xp.array(self.corners)
        return xp.where(shapes.polygon(corners, xp)[2, 2] > 0, corners, corners[::-1])

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if (self.sides is None) == (self.corners is None):
            raise InputError("give either the number of 'sides', or the 'corners'.")
        if self.corners is None:
            return self
        if len(set(self.corners)) < len(self.corners):
            raise InputError("a corner is listed twice. List each once: the outline closes itself.")
        corners = np.array(self.corners)
        # Each side meets itself and its two neighbours.
        if (shapes.crossings(corners, corners).sum(1) > 3).any():
            raise InputError("the sides cross. List the corners in order round the outline.")
        if abs(shapes.polygon(corners, np)[2, 2]) <= 1e-6 * np.ptp(corners, axis=0).max() ** 2:
            raise InputError("the corners lie on one line. Give an outline that has an area.")
        return self


class GivenStiffness(Round):
    """A linear section whose stiffnesses are known, at the segment's base.

    The circle is only its outline. Bellows add to them. Without `shear` it is rigid in shear.
    """

    kind: Literal["stiffness"]  # type: ignore[assignment]
    axial: Annotated[Force, Field(ge=0), plausible("force", "0 N", "1e9 kN")]  # E A
    bending: Bending  # E I
    bending_y: Bending | None = None  # E I about y, where that differs
    torsion: Annotated[Bending, Field(gt=0)]  # G J
    shear: Annotated[Force, Field(gt=0)] | None = None  # G A
    mass: Annotated[Mass, Field(gt=0), plausible("mass", "1 mg", "1000 kg")]  # of the soft part
    # The Kelvin-Voigt time constant, damping over stiffness.
    damping_time: Annotated[Duration, Field(ge=0), plausible("time", "0 s", "100 s")] = (
        DEFAULT_RETARDATION
    )

    def stiffness_moments(self, xp: ModuleType) -> Any:
        """(3, 3): area moments times the modulus."""
        about_y = self.bending if self.bending_y is None else self.bending_y
        return xp.diag(xp.array([about_y, self.bending, self.axial]))
