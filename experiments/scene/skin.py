"""Solids as one mesh of triangles, bound to a chain of bones by linear blend skinning."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from continuum.arm import shapes
from experiments.scene.solids import Solid


class Skin(NamedTuple):
    """The straight arm, in the base frame."""

    vertices: np.ndarray  # (v, 3) [m]
    normals: np.ndarray  # (v, 3)
    faces: np.ndarray  # (f, 3), anticlockwise from outside
    parts: np.ndarray  # (v,): the `Part` that each vertex is on

    def where(self, kept: np.ndarray) -> "Skin":
        """With only the vertices for which the (v,) mask holds. It must take whole solids."""
        faces = (np.cumsum(kept) - 1)[self.faces[kept[self.faces[:, 0]]]]
        return Skin(self.vertices[kept], self.normals[kept], faces, self.parts[kept])


def skin_of(solids: Iterable[Solid]) -> Skin:
    """Each solid is closed at both ends. Vertices are repeated at an edge, to keep it sharp."""
    pieces, count = [], 0
    for solid in solids:
        for vertices, normals, faces in (_sides(solid), *_ends(solid)):
            pieces.append((vertices, normals, faces + count, np.full(len(vertices), solid.part)))
            count += len(vertices)
    return Skin(*map(np.concatenate, zip(*pieces, strict=True)))


def binding(points: np.ndarray, along: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two bones that each of (n, 3) points [m] follows, and their weights: both (n, 2).

    `along` holds the bones' places [m]. A bone of no weight is bone 0, as glTF asks.
    """
    # Rounded, so that a point at a bone follows it alone.
    index, share = np.divmod(np.interp(points[:, 2], along, np.arange(len(along))).round(6), 1)
    bones = np.column_stack([index, np.where(share > 0, index + 1, 0)]).astype(int)
    return bones, np.column_stack([1 - share, share])


_Surface = tuple[np.ndarray, np.ndarray, np.ndarray]  # vertices, normals and faces


def _sides(solid: Solid) -> _Surface:
    rings = solid.rings
    following, left = np.roll(rings, -1, axis=1), np.arange(rings.shape[1])
    if solid.smooth:
        around, right = following - np.roll(rings, 1, axis=1), np.roll(left, -1)
    else:  # each side has corners of its own
        around, right = np.tile(following - rings, (1, 2, 1)), left + len(left)
        rings = np.hstack([rings, following])
    normals = np.cross(around, np.gradient(rings, axis=0))
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True)
    count, size = rings.shape[:2]
    band = np.hstack([[left, right, right + size], [left, right + size, left + size]]).T
    faces = np.vstack([band + size * index for index in range(count - 1)])
    return rings.reshape(-1, 3), normals.reshape(-1, 3), faces


def _ends(solid: Solid) -> Iterator[_Surface]:
    first, last = solid.rings[[0, -1]]
    faces, axis = _triangles(first[:, :2]), np.tile([0.0, 0.0, 1.0], (len(first), 1))
    yield first, -axis, faces[:, ::-1]
    yield last, axis, faces


def _triangles(outline: np.ndarray) -> np.ndarray:
    """(n - 2, 3) corners that cover an outline, which may be concave, by clipping its ears."""
    left, triangles = list(range(len(outline))), []
    flat = 1e-12 * np.ptp(outline, axis=0).max() ** 2  # an area that is only rounding [m^2]

    def is_ear(corners: list[int]) -> bool:
        triangle, others = outline[corners], outline[[i for i in left if i not in corners]]
        sides = np.roll(triangle, -1, axis=0) - triangle
        inside = (shapes.cross(sides, others[:, None] - triangle) >= -flat).all(1)
        return shapes.cross(sides[0], sides[1]) > flat and not inside.any()

    while len(left) > 3:
        ear = next(filter(is_ear, (left[i : i + 3] for i in range(len(left) - 2))), left[:3])
        triangles.append(ear)
        left.remove(ear[1])
    return np.array([*triangles, left])
