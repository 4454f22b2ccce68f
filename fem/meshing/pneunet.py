"""A PneuNet as a solid: a grid of bricks whose planes follow its walls, each cut in six.

Bricks may be as flat as the walls are thin. They are short only toward the inner corners, where the
strain has no finite limit: there their size falls as the square of their number.
"""

import dataclasses
import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from continuum.arm.actuators import PneuNet
from continuum.arm.segment import Segment
from fem.meshing.mesh import Plate, SolidMesh, right_handed, with_midsides

_HAIR = 1e-3  # of a face's size: a step off it
# The six ways along a brick's edges from one corner to the opposite one: Kuhn's tetrahedra.
_WAYS = np.cumsum([[[0, 0, 0], *way] for way in itertools.permutations(np.eye(3, dtype=int))], 1)


class Drawing(NamedTuple):
    """A PneuNet's sizes, in any one unit. It lies along z from 0, with its bottom on y = 0."""

    width: float
    height: float
    cells: int
    cell_length: float
    gap: float
    wall: float
    outer_wall: float
    bottom: float
    channel_height: float
    channel_width: float
    root: float = 0.0  # solid rubber before the first cell

    @property
    def starts(self) -> np.ndarray:
        """(cells,): where each cell begins."""
        return self.root + np.arange(self.cells) * (self.cell_length + self.gap)

    @property
    def length(self) -> float:
        return float(self.starts[-1] + self.cell_length)

    @property
    def slot_floor(self) -> float:
        return self.bottom + self.channel_height + self.outer_wall

    def body(self) -> np.ndarray:
        """(1, 2, 3): the lowest and the highest corner of the box that holds it."""
        return np.array([_box(self.width, 0, self.height, 0, self.length)])

    def air(self) -> np.ndarray:
        """(boxes, 2, 3): the same of the channel, and of each cavity."""
        roof, ceiling = self.bottom + self.channel_height, self.height - self.outer_wall
        ends = self.root + self.wall, self.length - self.wall
        inside = self.width - 2 * self.outer_wall
        return np.array(
            [_box(self.channel_width, self.bottom, roof, *ends)]
            + [
                _box(inside, self.bottom, ceiling, z + self.wall, z + self.cell_length - self.wall)
                for z in self.starts
            ]
        )

    def slots(self) -> np.ndarray:
        """The same of the slots, which reach out of the body."""
        sizes = 2 * self.width, self.slot_floor, self.slot_floor + self.height
        return np.array([_box(*sizes, z - self.gap, z) for z in self.starts[1:]])


def _box(width: float, low: float, high: float, start: float, end: float) -> list[list[float]]:
    return [[-width / 2, low, start], [width / 2, high, end]]


def drawing_of(segment: Segment) -> Drawing:
    """In metres, for a segment whose chambers are a PneuNet."""
    pneunet, (width, height) = segment.chambers, np.ptp(segment.outline, axis=0)
    assert isinstance(pneunet, PneuNet)
    along = pneunet.cells, pneunet.cell_length(segment.length), pneunet.gap
    walls = pneunet.wall, pneunet.outer_wall, pneunet.bottom
    return Drawing(width, height, *along, *walls, pneunet.channel, pneunet.channel)


def mesh_pneunet(segment: Segment, density: float) -> SolidMesh:
    """Clamped at z = 0, and ending in a rigid plate. `density` scales the bricks' counts."""
    drawing = drawing_of(segment)
    sizes = _grid(drawing, density)
    planes = [np.append(0, np.cumsum(np.abs(each))) for each in sizes]
    planes[0] = (planes[0] - planes[0][::-1]) / 2  # so that the middle one is exactly x = 0
    corners = np.stack(np.meshgrid(*planes, indexing="ij"), axis=-1)
    middles = (corners[:-1, :-1, :-1] + corners[1:, 1:, 1:]) / 2
    bricks = np.argwhere(~_inside(middles, np.vstack([drawing.air(), drawing.slots()])))
    flips = np.column_stack([each[index] < 0 for each, index in zip(sizes, bricks.T, strict=True)])
    places = bricks[:, None, None] + (_WAYS ^ flips[:, None, None])
    numbers = np.ravel_multi_index(tuple(places.reshape(-1, 3).T), corners.shape[:3])
    used, cells = np.unique(numbers, return_inverse=True)
    points, cells = with_midsides(corners.reshape(-1, 3)[used], cells.reshape(-1, 4))

    none, length = np.zeros(0, dtype=int), segment.length
    mesh = SolidMesh(
        points=points - [0, drawing.height / 2, 0],
        cells=right_handed(points, cells),
        cell_segments=0 * cells[:, 0],
        walls=none,
        wall_chambers=none,
        held=np.repeat(points[:, 2:] == 0, 3, axis=1),
        stations=np.array([0, *(drawing.starts + drawing.cell_length / 2), length]),
        length=length,
        plates=(Plate(np.flatnonzero(points[:, 2] == planes[2][-1])),),
        graded=True,
        mirror=KDTree(points).query(points * [-1, 1, 1])[1],
    )
    faces, _ = mesh.surface()
    a, b, c = points[faces[:, :3]].swapaxes(0, 1)
    normals = np.cross(b - a, c - a)
    outside = (a + b + c) / 3 + _HAIR * normals / np.linalg.norm(normals, axis=1)[:, None] ** 0.5
    walls = faces[_inside(outside, drawing.air())]
    layer = faces[(outside[:, 1] < 0) & bool(segment.limiting_layer)]
    return dataclasses.replace(mesh, walls=walls, wall_chambers=0 * walls[:, 0], layer=layer)


def _inside(points: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """(...,): whether each of (..., 3) points is in any of (k, 2, 3) boxes."""
    return np.any([((low < points) & (points < high)).all(-1) for low, high in boxes], axis=0)


def _grid(drawing: Drawing, density: float) -> list[np.ndarray]:
    """The bricks' sizes along x, y and z. A negative one is cut as the mirror image of the others.

    The counts and the cuts are those that converged fastest on a finger of two cells. Cuts that
    alternate from brick to brick need about three times the unknowns for the same error.
    """

    def across(size: float, bricks: float) -> np.ndarray:
        """Least at both ends."""
        return size * np.diff(np.sin(quarter_turn(bricks)) ** 2)

    def toward(size: float, bricks: float) -> np.ndarray:
        """Least at the far end."""
        return away(size, bricks)[::-1]

    def away(size: float, bricks: float) -> np.ndarray:
        """Least at the near end."""
        return size * np.diff((quarter_turn(bricks) * 2 / np.pi) ** 2)

    def quarter_turn(bricks: float) -> np.ndarray:
        return np.linspace(0, np.pi / 2, max(math.floor(density * bricks + 0.5), 1) + 1)

    def slender(span: float, thickness: float) -> float:
        return max(math.sqrt(span / thickness), 1)

    def mirrored(sizes: np.ndarray, low: float, high: float) -> np.ndarray:
        """With those reversed whose middles lie between these shares of the way."""
        middles = (np.cumsum(sizes) - sizes / 2) / sizes.sum()
        return np.where((low < middles) & (middles < high), -sizes, sizes)

    wall, outer = drawing.wall, drawing.outer_wall
    beside = (drawing.width - drawing.channel_width) / 2 - outer
    above = drawing.height - drawing.slot_floor - outer
    hollow = drawing.cell_length - 2 * wall
    x = [
        across(drawing.channel_width / 2, 0.6),
        toward(beside, 0.95 * slender(beside, wall)),
        away(outer, 1.2),
    ]
    y = [
        toward(drawing.bottom, 1.2),
        across(drawing.channel_height, 1.1),
        toward(outer, 1.1),
        -mirrored(across(above, 1.2 * slender(above, wall)), 0.2, 0.8),
        -away(outer, 1.2),
    ]
    cavity = mirrored(across(hollow, 1.6 * slender(hollow, outer)), 0, 0.49)
    gap = mirrored(across(drawing.gap, max(0.7, 3 * drawing.gap / drawing.slot_floor)), 0.51, 1)
    period = [cavity, across(wall, 0.9), gap, -across(wall, 0.9)]
    z = [np.array([-wall]), *period * (drawing.cells - 1), cavity, np.array([wall])]
    half = np.concatenate(x)
    return [np.append(half[::-1], -half), np.concatenate(y), np.concatenate(z)]
