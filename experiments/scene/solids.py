"""The arm as simple solids to draw. They are those of the straight arm, in the base frame."""

import enum
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import continuum
from continuum.arm import shapes
from continuum.arm.actuators import Bellows, Chambers, HelicalCavities, Muscles, PneuNet
from continuum.arm.section import Round
from continuum.arm.segment import Segment

OPACITY = 0.3  # of a body that is seen through

_SIDES, _TUBE_SIDES = 24, 12
_BONES = 8  # a segment, or fewer if that would make more than _MOST_BONES
_MOST_BONES = 64
_REST_BEND_A_BONE = math.radians(20)
_NEAR = 1e-6  # of a segment's length: sections that lie closer are one

# A datasheet gives no folds, so their pitch and depth are drawn as shares of the radius.
_PITCH, _DEPTH, _MOST_FOLDS = 0.9, 0.2, 40
_FITTING, _FITTING_RADIUS = 0.06, 0.5  # a muscle's clamped ends: shares of its length and radius
_PLATE = 0.02  # its thickness, as a share of the segment's length
_STRIPES, _STRIPE_RADIUS = 4, 0.07  # how many, and a share of the segment's radius


class Part(enum.IntEnum):
    """What a solid is, which decides its colour."""

    BODY = 0
    CAP = 1
    SEE_THROUGH = 2  # a body that must not hide its tubes
    TUBE = 3  # bellows, a muscle or a spine, or a stripe that shows twist


class Solid(NamedTuple):
    """A loft through m cross-sections of n corners each, counter-clockwise about z."""

    part: Part
    rings: np.ndarray  # (m, n, 3), from base to tip [m]
    smooth: bool  # whether the corners stand for a curve, or are true edges
    is_outline: bool = False  # whether it is one of those that make the body, end to end


def bone_places(arm: continuum.Arm) -> np.ndarray:
    """(bones,): rising distances from the base [m], enough of them for a smooth bend."""
    usual, places = int(np.clip(_MOST_BONES // len(arm.chain), 1, _BONES)), []
    for segment, start in _with_starts(arm):
        turns_far = any(isinstance(t, PneuNet | HelicalCavities) for t in segment.chamber_tables)
        count = usual * (2 if turns_far else 1)
        count += int(math.hypot(*segment.rest_bend) / _REST_BEND_A_BONE)
        soft = start + np.linspace(0, segment.length, count + 1)
        places += [*soft, soft[-1] + segment.cap.length]
    return np.unique(places)


def solids_of(arm: continuum.Arm) -> list[Solid]:
    """Each segment's body and cap, from base to tip, with its tubes and stripes."""
    bones, solids = bone_places(arm), []
    twists = any(isinstance(t, HelicalCavities) for s in arm.chain for t in s.chamber_tables)
    for segment, start in _with_starts(arm):
        builder = _SegmentSolids(segment, start, bones)
        solids += [*builder.body(), *builder.cap(), *builder.tubes()]
        if twists and builder.is_round:  # flat sides show their twist by their own edges
            solids += builder.stripes()
    return solids


def _with_starts(arm: continuum.Arm) -> Iterator[tuple[Segment, float]]:
    start = 0.0
    for segment in arm.chain:
        yield segment, start
        start = start + segment.length + segment.cap.length


def _circle(radius: float, sides: int) -> np.ndarray:
    return radius * shapes.unit_vectors(np.arange(sides) * math.tau / sides, np)


class _SegmentSolids:
    """Places along it are fractions of its soft part's length, and sizes are those at its base."""

    def __init__(self, segment: Segment, start: float, bones: np.ndarray) -> None:
        self._segment, self._start = segment, start
        self._bones = (bones - start) / segment.length
        self._tubular = [(t, angle) for t, angle in segment.each_chamber if not t.are_holes]
        self.is_round = isinstance(segment.section, Round)
        self._outline = _circle(segment.outer_radius, _SIDES) if self.is_round else segment.outline

    def body(self) -> Iterator[Solid]:
        """Its soft part: one solid, or a PneuNet's cells and the slots between them."""
        segment, part = self._segment, Part.SEE_THROUGH if self._tubular else Part.BODY
        outlines, ends = [self._outline], np.array([0.0, 1.0])
        if isinstance(pneunet := segment.chambers, PneuNet):
            outlines = [each.outline for each in pneunet.slices(segment.host, np)]
            lengths = [pneunet.cell_length(segment.length), pneunet.gap]
            ends = np.cumsum([0, *np.resize(lengths, 2 * pneunet.cells - 1)]) / segment.length
        for index in range(len(ends) - 1):
            places = self._with_bones(ends[index : index + 2])
            rings = self._rings(outlines[index % len(outlines)], places)
            yield Solid(part, rings, self.is_round, is_outline=True)

    def cap(self) -> Iterator[Solid]:
        """It has the section of the soft part's tip."""
        if length := self._segment.cap.length:
            rings = self._rings(self._outline, np.array([1, 1 + length / self._segment.length]))
            yield Solid(Part.CAP, rings, self.is_round, is_outline=True)

    def tubes(self) -> Iterator[Solid]:
        """The chambers that are no holes in the body, and what is seen with them."""
        segment, reach, protrude = self._segment, 0.0, False
        for table, angle in self._tubular:
            area, centre, _ = shapes.about_centroid(table.area_moments(angle, segment.host, np))
            places, radii = self._profile(table, math.sqrt(area / math.pi))
            yield self._tube(centre, radii, places)
            reach = max(reach, math.hypot(*centre) + radii.max())
            protrude |= not segment.host.encloses(centre[None])
        if self._tubular and segment.spine:
            yield self._tube(np.zeros(2), segment.spine.radius, self._with_bones([0, 1]))
        if protrude:  # plates join them to the body, or they would float beside it
            for ends in ([0, _PLATE], [1 - _PLATE, 1]):
                yield Solid(Part.CAP, self._rings(_circle(reach, _SIDES), np.array(ends)), True)

    def stripes(self) -> Iterator[Solid]:
        """Lengthwise lines on the surface, without which a round body looks the same twisted."""
        radius = self._segment.outer_radius
        for centre in _circle(radius, 2 * _STRIPES)[1::2]:
            yield self._tube(centre, _STRIPE_RADIUS * radius, self._with_bones([0, 1]))

    def _profile(self, table: Chambers, radius: float) -> tuple[np.ndarray, np.ndarray]:
        """A tube's places, and its radius at each [m]. `radius` is that of its bore's area."""
        if isinstance(table, Bellows):
            count, depth = round(self._segment.length / (_PITCH * radius)), _DEPTH * radius
            if folds := table.convolutions:
                count, depth = folds.count, (folds.outer_radius - folds.inner_radius) / 2
            count = int(np.clip(count, 1, _MOST_FOLDS))
            places = np.linspace(0, 1, 4 * count + 1)
            return places, radius - depth * np.cos(math.tau * count * places)
        places = self._with_bones([0, _FITTING, 1 - _FITTING, 1])
        radii = np.full(len(places), radius)
        if isinstance(table, Muscles):
            radii[[0, -1]] *= _FITTING_RADIUS
        return places, radii

    def _tube(self, centre: np.ndarray, radii: np.ndarray | float, places: np.ndarray) -> Solid:
        outlines = centre + np.multiply.outer(radii, _circle(1.0, _TUBE_SIDES))
        return Solid(Part.TUBE, self._rings(outlines, places), True)

    def _with_bones(self, places: np.ndarray | list[float]) -> np.ndarray:
        """Rising `places`, and the bones' between them, so that the solid can follow a bend."""
        bones = self._bones[(self._bones > places[0]) & (self._bones < places[-1])]
        apart = np.abs(np.subtract.outer(bones, places)).min(1) > _NEAR
        return np.union1d(places, bones[apart])

    def _rings(self, outlines: np.ndarray, places: np.ndarray) -> np.ndarray:
        """(m, n, 3) [m], from one (n, 2) outline or one for each of m places. They taper."""
        segment = self._segment
        scales = 1 + (segment.taper - 1) * np.minimum(places, 1)
        across = outlines * scales[:, None, None]
        along = self._start + segment.length * places
        return np.dstack([across, np.broadcast_to(along[:, None], across.shape[:2])])
