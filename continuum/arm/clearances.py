"""The walls of an arm, and the other gaps that must stay open, as signed lengths.

An arm file is refused when one of them closes. An optimiser needs to see that coming, so these go
on below zero, and their number and order do not depend on the sizes.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from continuum.arm import shapes
from continuum.arm.actuators import Bellows, Cavities, Chambers, Muscles, PneuNet
from continuum.arm.description import Arm
from continuum.arm.section import Round
from continuum.arm.segment import Segment


class Clearance(NamedTuple):
    """One thickness, at the thinner end of its segment."""

    name: str
    size: float  # [m]
    is_wall: bool = True  # of rubber. Otherwise it is room between parts, and may be near zero


class _Hole(NamedTuple):
    """All that lies within `radius` of a point, or of a polygon."""

    name: str
    corners: np.ndarray  # (1, 2) or (n, 2) [m]
    radius: float


def clearances(arm: Arm) -> list[Clearance]:
    """Of each `[[segments]]` table. The arm need not be a possible one."""
    found = []
    for number, segment in enumerate(arm.segments, 1):
        shrunk = min(segment.taper, 1.0)
        across = [each._replace(size=each.size * shrunk) for each in _across(segment)]
        for each in (*across, *_along(segment)):
            found.append(each._replace(name=f"segment {number}, {each.name}"))
    return found


def thinnest_wall(arm: Arm) -> float | None:
    """[m], or None for an arm with no walls."""
    return min((each.size for each in clearances(arm) if each.is_wall), default=None)


def _across(segment: Segment) -> Iterator[Clearance]:
    """Those in the cross-section at the base."""
    chambers = list(enumerate(segment.each_chamber, 1))
    holes = [
        _hole(f"chamber {number}", table, angle)
        for number, (table, angle) in chambers
        if table.are_holes and not isinstance(table, PneuNet)
    ]
    if segment.lumen or segment.spine:
        core = max(segment.lumen, segment.spine.radius if segment.spine else 0.0)
        holes.append(_Hole("the spine" if segment.spine else "the lumen", np.zeros((1, 2)), core))
    for hole in holes:
        for size in _to_the_outside(segment, hole):
            yield Clearance(f"the wall between {hole.name} and the outside", size)
    for first, second in itertools.combinations(holes, 2):
        apart = min(
            _distance(first.corners, second.corners), _distance(second.corners, first.corners)
        )
        size = apart - first.radius - second.radius
        yield Clearance(f"the wall between {first.name} and {second.name}", size)

    tubes = [
        _Hole(f"chamber {number}", table.offset * shapes.unit_vectors(angle, np), table.radius)
        for number, (table, angle) in chambers
        if isinstance(table, Bellows | Muscles)
    ]
    for first, second in itertools.combinations(tubes, 2):
        size = float(np.linalg.norm(first.corners - second.corners)) - first.radius - second.radius
        yield Clearance(f"the room between {first.name} and {second.name}", size, False)
    for table in segment.chamber_tables:
        yield from _within(table, segment)


def _within(table: Chambers, segment: Segment) -> Iterator[Clearance]:
    """Those that a kind of chamber has of its own."""
    if isinstance(table, Cavities) and (sector := table.sector):
        yield Clearance("the depth of a sector", sector.outer_radius - sector.inner_radius, False)
    if isinstance(table, Bellows) and (folds := table.convolutions):
        yield Clearance("the bellows' wall", folds.wall)
        depth = folds.outer_radius - folds.inner_radius - folds.wall
        yield Clearance("the depth of the bellows' folds", depth, False)
    if isinstance(table, PneuNet):
        width, height = np.ptp(segment.outline, axis=0)
        yield Clearance("a cell's outer wall", table.outer_wall)
        yield Clearance("the bottom", table.bottom)
        yield Clearance(
            "the room beside the channel", width - 2 * table.outer_wall - table.channel, False
        )
        yield Clearance(
            "the room above a slot", height - table.slot_floor - table.outer_wall, False
        )


def _along(segment: Segment) -> Iterator[Clearance]:
    """Those along the axis, which a taper leaves as they are."""
    for table in segment.chamber_tables:
        if isinstance(table, Bellows) and (closed := table.length_when_closed):
            yield Clearance("the bellows' stroke", segment.length - closed, False)
        if isinstance(table, PneuNet):
            yield Clearance("the wall beside a slot", table.wall)
            inside = table.cell_length(segment.length) - 2 * table.wall
            yield Clearance("the room in a cell", inside, False)


def _hole(name: str, table: Chambers, angle: float) -> _Hole:
    if isinstance(table, Cavities) and table.radius is not None:
        return _Hole(name, table.offset * shapes.unit_vectors(np.array([angle]), np), table.radius)
    return _Hole(name, table.outline(angle, np), 0.0)


def _to_the_outside(segment: Segment, hole: _Hole) -> list[float]:
    """To each side of the section, as several may be the nearest at once."""
    if isinstance(segment.section, Round):
        return [segment.outer_radius - np.linalg.norm(hole.corners, axis=1).max() - hole.radius]
    outline = segment.outline
    distances = _to_sides(hole.corners, outline)
    nearest = distances == distances.min(1, keepdims=True)
    outside = ~_inside(hole.corners, outline)[:, None]
    sizes = np.where(outside & nearest, -distances, distances).min(0)
    # An inner corner of the section may be nearer than any of its sides.
    return [*(sizes - hole.radius), _distance(outline, hole.corners) - hole.radius]


def _distance(points: np.ndarray, corners: np.ndarray) -> float:
    """The least from any of (n, 2) points to a polygon or a point. Negative inside the polygon."""
    if len(corners) == 1:
        return float(np.linalg.norm(points - corners, axis=1).min())
    return float(
        (_to_sides(points, corners).min(1) * np.where(_inside(points, corners), -1, 1)).min()
    )


def _to_sides(points: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """(n, m): from each point to each side of a polygon."""
    sides, rays = np.roll(corners, -1, axis=0) - corners, points[:, None] - corners
    along = ((rays * sides).sum(-1) / np.maximum((sides**2).sum(-1), 1e-30)).clip(0, 1)
    return np.linalg.norm(rays - along[..., None] * sides, axis=-1)


def _inside(points: np.ndarray, corners: np.ndarray) -> np.ndarray:
    return np.abs(shapes.winding_angles(corners, points)) > np.pi
