"""One segment of an arm: a soft beam with chambers, and perhaps a rigid cap."""

import itertools
import math
from typing import Annotated, Any, Self

import numpy as np
import pydantic
from pydantic import BeforeValidator, Field, SerializeAsAny, StrictInt

from continuum.arm import shapes
from continuum.arm.actuators import Cavities, Chambers, HelicalCavities, Host, PneuNet
from continuum.arm.actuators.base import MAX_CHAMBERS
from continuum.arm.materials import Material
from continuum.arm.section import GivenStiffness, Membrane, Radius, Round, Section, Span
from continuum.arm.shapes import TOUCHING
from continuum.errors import InputError
from continuum.files.schema import Angle, Length, Mass, Table, by_kind, one_or_list, plausible

MAX_SEGMENTS = 100
_TAPERS = 0.05, 20.0  # beyond these the rod's polynomials cannot follow the strain
_COLLAPSED = -0.85  # an extension
_STAND_IN_MODULUS = 1e6  # any would do, for a section that is given by its stiffnesses [Pa]

Payload = Annotated[Mass, Field(ge=0), plausible("mass", "0 g", "1000 kg")]
Bend = Annotated[Angle, plausible("angle", "-720 deg", "720 deg")]


class LimitingLayer(Table):
    """A massless membrane on the outer surface, which resists lengthwise strain."""

    angle: Angle  # of an arc's centre, or that a flat side faces: from +x toward +y
    span: Span = math.radians(60)  # of the arc, on a round section
    stiffness: Membrane = 500e3

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.span * TOUCHING > math.tau:
            raise InputError(f"span is {math.degrees(self.span):g} deg, and the most is 360 deg.")
        return self


class Spine(Table):
    """A round rod of another material along the axis. It is linear."""

    radius: Radius
    material: Material


class Cap(Table):
    """A rigid piece at a segment's far end."""

    length: Annotated[Length, Field(ge=0), plausible("length", "0 mm", "10 m")] = 0.0
    mass: Payload = 0.0


def _two_angles(given: Any) -> Any:
    if not isinstance(given, list | tuple) or len(given) != 2:
        raise InputError('must be two angles, about x and about y, like ["30 deg", "0 deg"].')
    return given


def _stiffnesses_need_no_kind(given: Any) -> Any:
    if isinstance(given, dict) and given.keys() & (GivenStiffness.model_fields.keys() - {"kind"}):
        return {"kind": "stiffness"} | given
    return given


class Segment(Table):
    """One of the arm file's `[[segments]]`. Sizes are those at its base."""

    length: Annotated[Length, Field(gt=0), plausible("length", "0.1 mm", "10 m")]
    radius: Radius | None = None  # None where the section has sizes of its own
    tip_radius: Radius | None = None
    tip_scale: Annotated[float, Field(gt=0)] | None = None  # the same taper, as a ratio
    section: Annotated[
        SerializeAsAny[Section], by_kind(Section), BeforeValidator(_stiffnesses_need_no_kind)
    ] = Round()
    lumen: Annotated[Length, Field(ge=0)] = 0.0  # the radius of a central hole
    repeat: Annotated[StrictInt, Field(ge=1, le=MAX_SEGMENTS)] = 1
    material: Material | None = None  # None where the section gives its stiffnesses
    chambers: SerializeAsAny[
        Annotated[
            Chambers | tuple[Chambers, ...] | None,
            one_or_list(Annotated[Chambers, by_kind(Chambers)]),
        ]
    ] = None
    limiting_layer: LimitingLayer | None = None
    spine: Spine | None = None
    # About x and y, over its length, with no load.
    rest_bend: Annotated[tuple[Bend, Bend], BeforeValidator(_two_angles)] = (0.0, 0.0)
    cap: Cap = Cap()
    _collapses: bool = False  # found once, so that it holds while JAX traces the sizes

    @property
    def chamber_tables(self) -> tuple[Chambers, ...]:
        """Its `chambers`, whether the file has one table, several or none."""
        return (self.chambers,) if isinstance(self.chambers, Chambers) else self.chambers or ()

    @property
    def each_chamber(self) -> tuple[tuple[Chambers, float], ...]:
        """Every chamber's table and angle [rad], in order."""
        return tuple((table, angle) for table in self.chamber_tables for angle in table.directions)

    @property
    def chamber_count(self) -> int:
        return len(self.each_chamber)

    @property
    def taper(self) -> float:
        """The section's size at the tip over that at the base. It changes linearly between."""
        if self.tip_radius is not None and self.radius is not None:
            return self.tip_radius / self.radius
        return 1.0 if self.tip_scale is None else self.tip_scale

    @property
    def outline(self) -> np.ndarray:
        """(n, 2) corners of the section at the base, counter-clockwise [m]."""
        return self.section.outline(self.radius, np)

    @property
    def outer_radius(self) -> float:
        """Of the circle about the axis that holds that outline [m]."""
        return self.radius or float(np.linalg.norm(self.outline, axis=1).max())

    @property
    def solid(self) -> Material:
        """Its material, or a linear stand-in for a section that is given by its stiffnesses."""
        if self.material is not None:
            return self.material
        assert isinstance(self.section, GivenStiffness) and self.radius is not None
        volume = np.pi * self.radius**2 * self.length * mean_area_factor(self.taper)
        # Not validated, as JAX may trace these numbers.
        return Material.model_construct(
            young=_STAND_IN_MODULUS,
            density=self.section.mass / volume,
            viscosity=self.section.damping_time * _STAND_IN_MODULUS,
        )

    @property
    def host(self) -> Host:
        """Itself, as its chambers see it."""
        return Host(
            self.section, self.radius, self.length, self.taper, self.solid.young, self._collapses
        )

    @property
    def is_bare(self) -> bool:
        """Whether it has cavities with no fibres round them, which balloon."""
        return any(isinstance(each, Cavities) and not each.fibres for each in self.chamber_tables)

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        self._check_sizes()
        self._check_material()
        self._check_walls()
        self._collapses = self._least_extension() < _COLLAPSED
        return self

    def _stiffness_moments(self) -> np.ndarray:
        """(3, 3) area moments times a modulus, of the section with no holes and of any springs."""
        springs = sum(table.spring_moments(at, self.host, np) for table, at in self.each_chamber)
        if isinstance(self.section, GivenStiffness):
            return self.section.stiffness_moments(np) + springs
        return self.solid.young * self.section.area_moments(self.radius, np) + springs

    def _least_extension(self) -> float:
        """Of any chamber under any vacuum within the limits, if they were linear pistons."""
        suctions = np.array([table.min_pressure for table, _ in self.each_chamber])
        if not suctions.any():
            return 0.0
        bores = np.array([t.area_moments(at, self.host, np)[2] for t, at in self.each_chamber])
        flexibility = np.linalg.pinv(self._stiffness_moments())
        extensions = bores / bores[:, 2:] @ flexibility @ bores.T * suctions
        return float(np.minimum(extensions, 0).sum(1).min())

    def _check_sizes(self) -> None:
        if self.section.needs_radius and self.radius is None:
            raise InputError("'radius' is missing. Add it.")
        if not self.section.needs_radius and (self.radius or self.tip_radius):
            remedy = "Remove 'radius'." if self.radius else "For a taper, give 'tip_scale'."
            raise InputError(f"a {self.section.kind} section has sizes of its own. {remedy}")
        if self.tip_radius and self.tip_scale:
            raise InputError("give 'tip_radius' or 'tip_scale', but not both.")
        if not _TAPERS[0] * TOUCHING <= self.taper <= _TAPERS[1] / TOUCHING:
            raise InputError(
                f"the tip is {self.taper:.3g} times the size of the base, outside the range "
                f"{_TAPERS[0]:g} to {_TAPERS[1]:g}. Check the units, or split the segment."
            )
        layer = self.limiting_layer
        if layer and not isinstance(self.section, Round) and layer.span != math.radians(60):
            raise InputError("the limiting layer covers the side that faces it. Remove its 'span'.")

    def _check_material(self) -> None:
        if not isinstance(self.section, GivenStiffness):
            if self.material is None:
                raise InputError("'material' is missing. Add it, or a 'section' of stiffnesses.")
            return
        if self.material:
            raise InputError("give 'material' or a 'section' of stiffnesses, but not both.")
        if any(isinstance(table, HelicalCavities) for table in self.chamber_tables):
            raise InputError(
                "helical fibres work against their wall, so they need a 'material' in place of "
                "the 'section' of stiffnesses."
            )
        stiffness = self._stiffness_moments()
        in_metres = np.diag([1 / self.outer_radius, 1 / self.outer_radius, 1])
        least, _, most = np.linalg.eigvalsh(in_metres @ stiffness @ in_metres)
        if least <= 1e-14 * most and not self.spine:
            raise InputError(
                "nothing resists its stretching or one of its bends. Give the section's 'axial' "
                "and 'bending' values above zero."
            )

    def _check_walls(self) -> None:
        core = max(self.lumen, self.spine.radius if self.spine else 0.0)
        if core and not self.host.encloses(shapes.circle_outline(core, 0.0, 0.0, np)):
            where = f"{self.section.kind} section that is too narrow for it"
            if self.radius:
                where = f"segment of radius {self.radius * 1e3:g} mm"
            raise InputError(
                f"the {'lumen' if core == self.lumen else 'spine'} breaks the wall: its radius is "
                f"{core * 1e3:g} mm, in a {where}. Make it smaller."
            )
        if self.chamber_count > MAX_CHAMBERS:
            raise InputError(f"{self.chamber_count} chambers, and the limit is {MAX_CHAMBERS}.")
        tables = self.chamber_tables
        if isinstance(self.chambers, tuple) and any(isinstance(t, PneuNet) for t in tables):
            raise InputError("a PneuNet is its segment's only chamber. Remove the other tables.")
        for table in tables:
            table.check_fit(self.host, core)
        holes = [
            (number, table, table.outline(angle, np))
            for number, (table, angle) in enumerate(self.each_chamber, 1)
            if table.are_holes and len(tables) > 1
        ]
        for (i, first, one), (j, second, other) in itertools.combinations(holes, 2):
            if first is not second and shapes.overlap(one, other):
                raise InputError(
                    f"chambers {i} and {j} overlap. Give each table its own 'angles' or offset."
                )


def mean_area_factor(taper: Any) -> Any:
    """A tapered segment's volume, over that of one that keeps the section of its base."""
    return (1 + taper + taper**2) / 3
