"""A PneuNet: a row of hollow cells on a solid bottom, in a rectangular section.

The cells stand toward +y and the bottom lies at -y, so it bends toward -y. Slots as wide as the
body part the cells, and a square channel under the slots joins them.

For the rod, the cells and the slots are two beams in series. The cells' facing walls bulge and
press on each other, which carries the pressure across each slot as if it were a piston.
"""

import math
from types import ModuleType
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import pydantic
from pydantic import Field, StrictInt

from continuum.arm.actuators.base import Actuator, Chambers, Host, Piston, StoppedPiston
from continuum.arm.section import Radius, Rectangle
from continuum.arm.shapes import TOUCHING, polygon, rectangle_outline
from continuum.errors import InputError

MAX_CELLS = 60


class Slice(NamedTuple):
    """One of the cross-sections that alternate along a segment."""

    share: Any  # of the length, over which it has that stiffness
    outline: Any  # (n, 2) [m]
    hole: Any


class PneuNet(Chambers):
    """One chamber, of many cells. The first and the last cell end where the segment does."""

    kind: Literal["pneunet"]
    cells: Annotated[StrictInt, Field(ge=2, le=MAX_CELLS)]
    gap: Radius  # the width of a slot, along the axis
    wall: Radius  # the thickness of the walls that face each other across a slot
    outer_wall: Radius  # of a cell's sides and top, and of the channel's roof
    bottom: Radius  # the thickness under the cavity
    channel: Radius  # its height and its width

    are_holes: ClassVar[bool] = True

    @property
    def directions(self) -> tuple[float, ...]:
        return (math.pi / 2,)

    @property
    def slot_floor(self) -> Any:
        """The height of the body under a slot [m]."""
        return self.bottom + self.channel + self.outer_wall

    def cell_length(self, length: Any) -> Any:
        """Of the outside of one cell, in a segment of this `length` [m]."""
        return (length - (self.cells - 1) * self.gap) / self.cells

    def slices(self, host: Host, xp: ModuleType) -> tuple[Slice, Slice]:
        """Through a cell, and then through a slot."""
        width, height = _sides(host)
        base, floor = -height / 2, self.bottom - height / 2
        cavity = rectangle_outline(width - 2 * self.outer_wall, floor, -base - self.outer_wall, xp)
        channel = rectangle_outline(self.channel, floor, floor + self.channel, xp)
        # Strain spreads from under a slot only gradually, so the top of a cell carries none
        # near its faces: here, within half the slot's depth of each.
        idle = xp.minimum(height - self.slot_floor, self.cell_length(host.length))
        slots = (self.cells - 1) * (self.gap + idle) / host.length
        return (
            Slice(1 - slots, rectangle_outline(width, base, -base, xp), cavity),
            Slice(slots, rectangle_outline(width, base, base + self.slot_floor, xp), channel),
        )

    def mean_moments(self, host: Host, xp: ModuleType) -> Any:
        """(3, 3) area moments of the rubber, averaged over the length."""
        (_, whole, cavity), (_, under_slot, channel) = self.slices(host, xp)
        gaps = (self.cells - 1) * self.gap / host.length
        walls = 2 * self.cells * self.wall / host.length
        return (
            (1 - gaps) * polygon(whole, xp)
            + gaps * polygon(under_slot, xp)
            - (1 - gaps - walls) * polygon(cavity, xp)
            - (gaps + walls * (1 - 1 / self.cells)) * polygon(channel, xp)
        )

    def area_moments(self, angle: Any, host: Host, xp: ModuleType) -> Any:
        return polygon(self.slices(host, xp)[0].hole, xp)

    def actuator(self, host: Host, wall_area: Any, xp: ModuleType) -> Actuator:
        if not self.min_pressure:
            return Piston()
        # A vacuum bends it backward about its bottom, until the slots close at their top.
        bore, height = self.area_moments(0.0, host, xp), _sides(host)[1]
        share = bore[2, 1] / bore[2, 2] / height + 0.5  # of the height, at the cavity's centre
        closed = -share * (self.cells - 1) * self.gap / host.length
        return StoppedPiston.under(-self.min_pressure * bore[2, 2], closed)

    def check_fit(self, host: Host, core: float) -> None:
        width, height = _sides(host)
        if core:
            raise InputError("a PneuNet has no lumen and no spine. Remove it.")
        needs = {
            "the width": (width, 2 * self.outer_wall + self.channel, "channel and two outer walls"),
            "the height": (
                height,
                self.slot_floor + self.outer_wall,
                "bottom, channel and two outer walls",
            ),
            "a cell's length": (self.cell_length(host.length), 2 * self.wall, "two walls"),
        }
        for name, (size, least, parts) in needs.items():
            if size * TOUCHING <= least:
                raise InputError(
                    f"the PneuNet has no room for air: {name} is {size * 1e3:.4g} mm, and its "
                    f"{parts} take {least * 1e3:g} mm. Check those sizes."
                )

    @pydantic.model_validator(mode="after")
    def _check_one(self) -> Self:
        if self.angles or self.count not in (None, 1):
            raise InputError(
                "a PneuNet is one chamber, on the +y side. Remove 'count' and 'angles', and give "
                "its number of 'cells'."
            )
        return self


def _sides(host: Host) -> tuple[Any, Any]:
    if not isinstance(host.section, Rectangle):
        raise InputError(
            'a PneuNet needs section = { kind = "rectangle", width = ..., height = ... }. Add it.'
        )
    return host.section.width, host.section.height
