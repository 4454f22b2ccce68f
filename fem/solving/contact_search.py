"""The geometry of self-contact: which parts of a deformed solid's surface meet.

k-d trees find the faces whose bounding boxes overlap. Points on each are then projected onto the
other's curved surface. A point counts as inside a face only to about the depth of the cells under
the two, so the far side of a thin wall is never taken for a contact. Walls that have gone deeper
are found by testing edges against triangles.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.spatial import KDTree

from fem.meshing.mesh import TETRAHEDRON_EDGES, TRIANGLE_EDGES, SolidMesh, quadratic_shapes

_FACETS = np.array([[0, 3, 5], [3, 1, 4], [5, 4, 2], [3, 4, 5]])  # a curved face as four flat ones
_BATCH = 20_000  # pairs of faces
_GRAZING = 1e-6
# In heights of the cell under a face: its share of how far a pair is searched, and of how deep the
# pair must cross to have passed through each other.
_REACH, _THROUGH = 0.45, 0.2
_OPPOSED, _ASKEW = -0.2, 0.5  # cosines between normals, under which faces may press, or cross
_NEIGHBOURHOOD = 2.0  # in the sum of two faces' diameters
_BEHIND = 0.05  # the sine of the least angle by which one face lies behind another's plane
# How far outside a face a point may project, in barycentric coordinates: onto its flat triangle, to
# be tried; onto the curved one, to be paired; and to stay paired. As the last is the wider, a point
# on the kink between two faces does not hop between them for ever.
_TRIED, _PAIRED, _KEPT = 0.3, 0.02, 0.05
_PROJECTION_STEPS = 4

_U, _V = np.vstack([np.eye(3), np.eye(3)[TRIANGLE_EDGES].mean(1)])[:, 1:].T  # of a face's nodes
# From the values at those nodes to the coefficients of 1, u, v, u^2, u v and v^2.
_MONOMIALS = np.linalg.inv(np.column_stack([_U**0, _U, _V, _U**2, _U * _V, _V**2]))


class Lattice(NamedTuple):
    """P points, spread evenly over a surface's faces, their edges and their corners."""

    on_faces: np.ndarray  # (f, q): each face's points
    interpolation: scipy.sparse.csr_array  # (P, nodes)


class Pairs(NamedTuple):
    """k points of a lattice, each with the nearest place on a face opposite it."""

    points: np.ndarray  # (k,)
    faces: np.ndarray  # (k,)
    places: np.ndarray  # (k, 3), barycentric
    normals: np.ndarray  # (k, 3) there, out of the rubber
    gaps: np.ndarray  # (k,) along them: negative where the point is inside [m]
    reach: np.ndarray  # (k,): no gap beyond this, either way, would have been found [m]


class _Near(NamedTuple):
    """The faces that are near each other, with the nodes at `positions`."""

    positions: np.ndarray
    pairs: np.ndarray  # (p, 2)
    cosines: np.ndarray  # (p,) between their normals
    normals: np.ndarray  # (f, 3)
    heights: np.ndarray  # (f,) of the cells under them, as they are now [m]


class Surface:
    """The boundary of a mesh, outside and in its cavities. Positions are (nodes, 3) [m]."""

    def __init__(self, mesh: SolidMesh) -> None:
        faces, cells = mesh.surface()
        self._rest, plates = mesh.points, np.full(len(mesh.points), -1)
        for index, plate in enumerate(mesh.plates):
            plates[plate.nodes] = index
        covered = (plates[faces].min(1) >= 0) & (np.ptp(plates[faces], axis=1) == 0)
        covered &= ~np.isclose(mesh.points[faces, 2], mesh.length).all(1)  # a tip with no cap
        self.faces, self.cells = faces[~covered], cells[~covered]
        # Faces that are joined, at a node or through a plate, touch without being in contact.
        self._joints = np.where(plates >= 0, -1 - plates, np.arange(len(plates)))[self.faces[:, :3]]
        self.areas, self._rest_normals = _areas_and_normals(mesh.points[self.faces])
        at_centre = quadratic_shapes(np.full((1, 4), 0.25), TETRAHEDRON_EDGES)[1][0]
        a, b, c = (at_centre.T @ mesh.points[mesh.cells[self.cells]]).swapaxes(0, 1)
        self.heights = (np.cross(a, b) * c).sum(1) / (2 * self.areas)  # of the cells under them
        self.lattice = functools.cache(self._lattice)
        self._last: _Near | None = None

    def _lattice(self, divisions: int) -> Lattice:
        """With so many steps along each edge."""
        # A point is the mean of that many corners, which name it alike in every face that has it.
        corners = np.array(list(itertools.combinations_with_replacement(range(3), divisions)))
        names = np.sort(self.faces[:, corners]).reshape(-1, divisions)
        _, first, points = np.unique(names, axis=0, return_index=True, return_inverse=True)
        faces, places = np.divmod(first, len(corners))
        shapes = quadratic_shapes(np.eye(3)[corners].mean(1), TRIANGLE_EDGES)[0]
        return Lattice(points.reshape(-1, len(corners)), self.spread(faces, shapes[places]))

    def spread(self, faces: np.ndarray, weights: np.ndarray) -> scipy.sparse.csr_array:
        """(k, nodes), from (k, 6) weights on the nodes of (k,) faces."""
        rows = weights.ravel(), self.faces[faces].ravel(), 6 * np.arange(len(faces) + 1)
        return scipy.sparse.csr_array(rows, (len(faces), len(self._rest)))

    def pairs(self, positions: np.ndarray, divisions: int, before: Pairs | None = None) -> Pairs:
        """Of the lattice of so many `divisions`. Points keep the faces of `before` if they can."""
        points, faces, places, reach = self._candidates(positions, divisions)
        if not len(points):
            return Pairs(points, faces, places, places, reach, reach)
        lattice, nodes = self.lattice(divisions), positions[self.faces[faces]]
        places, normals, gaps = _projected(
            (lattice.interpolation @ positions)[points], nodes, places
        )

        partners = np.full(lattice.interpolation.shape[0], -1)
        if before:
            partners[before.points] = before.faces
        kept, outside = partners[points] == faces, np.maximum(-places.min(1), 0)
        valid = (outside < np.where(kept, _KEPT, _PAIRED)) & (np.abs(gaps) < reach)
        order = np.lexsort((np.abs(gaps) / reach + outside, ~kept, points))
        order = order[valid[order]]
        best = order[np.unique(points[order], return_index=True)[1]]
        return Pairs._make(each[best] for each in (points, faces, places, normals, gaps, reach))

    def crossings(self, positions: np.ndarray) -> np.ndarray:
        """(k, 3): places where the surface passes through itself, beyond pressing on itself [m]."""
        near = self._near(positions)
        sunk = positions[self.faces] - (_THROUGH * near.heights[:, None] * near.normals)[:, None]
        facets = sunk[:, _FACETS]
        low, high, places = facets.min(2), facets.max(2), [np.zeros((0, 3))]
        for start in range(0, len(near.pairs), _BATCH):
            a, b = near.pairs[start : start + _BATCH].T
            apart = (low[a, :, None] > high[b, None]) | (low[b, None] > high[a, :, None])
            pair, i, j = np.nonzero(~apart.any(-1))
            first, second = facets[a[pair], i], facets[b[pair], j]
            places += [_piercings(first, second), _piercings(second, first)]
        return np.unique(np.vstack(places).round(9), axis=0)

    def _near(self, positions: np.ndarray) -> _Near:
        if self._last and np.array_equal(self._last.positions, positions):
            return self._last
        nodes = positions[self.faces]
        areas, normals = _areas_and_normals(nodes)
        heights = self.heights * self.areas / areas  # rubber keeps its volume
        margins = _REACH * heights[:, None]
        pairs = _overlapping(nodes.min(1) - margins, nodes.max(1) + margins)
        cosines = np.einsum("pi,pi->p", *normals[pairs.T])
        pairs, cosines = pairs[cosines < _ASKEW], cosines[cosines < _ASKEW]
        a, b = pairs.T
        joined = (self._joints[a, :, None] == self._joints[b, None]).any((1, 2))
        free = ~joined & ~self._back_to_back(a, b)
        self._last = _Near(positions, pairs[free], cosines[free], normals, heights)
        return self._last

    def _back_to_back(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """(p,): whether these faces are close at rest with rubber between, as across one wall."""
        nodes = self._rest[self.faces]
        centres = nodes[:, 3:].mean(1) * 4 / 3 - nodes[:, :3].mean(1) / 3
        diameters, across = np.linalg.norm(np.ptp(nodes, axis=1), axis=1), centres[b] - centres[a]
        distances, normals = np.linalg.norm(across, axis=1), self._rest_normals
        ahead = np.minimum((across * normals[a]).sum(1), -(across * normals[b]).sum(1))
        close = distances < _NEIGHBOURHOOD * (diameters[a] + diameters[b])
        return close & (ahead < -_BEHIND * distances)

    def _candidates(self, positions: np.ndarray, divisions: int) -> tuple[np.ndarray, ...]:
        """Points (k,), faces (k,) that they lie over, rough places (k, 3), and the reach (k,)."""
        near = self._near(positions)
        opposed = near.pairs[near.cosines < _OPPOSED]
        own, other = np.vstack([opposed, opposed[:, ::-1]]).T
        if not len(own):
            return own, other, np.zeros((0, 3)), np.zeros(0)
        lattice, corners = self.lattice(divisions), positions[self.faces[:, :3]]
        duals = dual_basis((corners[:, 1:] - corners[:, :1]).swapaxes(1, 2)).swapaxes(1, 2)
        at = (lattice.interpolation @ positions)[lattice.on_faces]
        u, v = np.moveaxis((at[own] - corners[other, :1]) @ duals[other], -1, 0)
        pair, place = np.nonzero((u > -_TRIED) & (v > -_TRIED) & (u + v < 1 + _TRIED))
        points = lattice.on_faces[own[pair], place]
        once = np.unique(points * len(corners) + other[pair], return_index=True)[1]
        pair, place = pair[once], place[once]
        u, v = u[pair, place], v[pair, place]
        reach = _REACH * (near.heights[own[pair]] + near.heights[other[pair]])
        return points[once], other[pair], np.column_stack([1 - u - v, u, v]), reach


def _areas_and_normals(nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(f,) [m^2] and (f, 3) of unit length, at the centres of (f, 6, 3) faces."""
    derivatives = quadratic_shapes(np.full((1, 3), 1 / 3), TRIANGLE_EDGES)[1][0]
    vectors = np.cross(*(derivatives.T @ nodes).swapaxes(0, 1))
    sizes = np.linalg.norm(vectors, axis=1)
    return sizes / 2, vectors / sizes[:, None]


def dual_basis(tangents: np.ndarray) -> np.ndarray:
    """(k, 2, 3): the pseudo-inverses of (k, 3, 2) tangents."""
    first, second = tangents[..., 0], tangents[..., 1]
    normals = np.cross(first, second)
    normals /= np.einsum("ki,ki->k", normals, normals)[:, None]
    return np.stack([np.cross(second, normals), np.cross(normals, first)], axis=1)


def _projected(
    points: np.ndarray, nodes: np.ndarray, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From rough `places`, the nearest to (k, 3) points on (k, 6, 3) faces; normals; and gaps."""
    # As polynomials in u and v, each coefficient (3, k). This is most of a search's time.
    origin, by_u, by_v, by_uu, by_uv, by_vv = np.tensordot(_MONOMIALS, nodes.T, (1, 1))
    targets, (u, v) = points.T - origin, places[:, 1:].T
    for step in range(_PROJECTION_STEPS + 1):
        first, second = by_u + 2 * u * by_uu + v * by_uv, by_v + u * by_uv + 2 * v * by_vv
        misses = targets - (u * (by_u + first) + v * (by_v + second)) / 2
        if step < _PROJECTION_STEPS:  # Gauss-Newton, kept near the face, where its shape is sound
            a, b, c = _dots(first, first), _dots(first, second), _dots(second, second)
            along, across = np.array([_dots(first, misses), _dots(second, misses)]) / (a * c - b**2)
            u = (u + c * along - b * across).clip(-_TRIED, 1 + _TRIED)
            v = (v + a * across - b * along).clip(-_TRIED, 1 + _TRIED)
    normals = np.cross(first, second, axis=0)
    normals /= np.sqrt(_dots(normals, normals))
    return np.column_stack([1 - u - v, u, v]), normals.T, _dots(misses, normals)


def _dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ik,ik->k", first, second)


def _overlapping(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """(p, 2): the pairs of boxes that overlap, from their (f, 3) lowest and highest corners."""
    centres, diameters = (low + high) / 2, np.linalg.norm(high - low, axis=1)
    # Faces are searched in classes of size, so that a few large ones do not widen every search.
    classes = np.floor(2 * np.log2(diameters.max() / diameters))
    groups = [np.flatnonzero(classes == size) for size in np.unique(classes)]
    trees, pairs = [KDTree(centres[group]) for group in groups], []
    for i, first in enumerate(groups):
        for j, second in enumerate(groups[: i + 1]):
            reach = (diameters[first].max() + diameters[second].max()) / 2
            if i == j:
                a, b = trees[i].query_pairs(reach, output_type="ndarray").T
            else:
                near = trees[i].sparse_distance_matrix(trees[j], reach, output_type="ndarray")
                a, b = near["i"], near["j"]
            a, b = first[a], second[b]
            for lows, highs in zip(low.T, high.T, strict=True):
                overlap = (lows[a] <= highs[b]) & (lows[b] <= highs[a])
                a, b = a[overlap], b[overlap]
            pairs.append(np.column_stack([a, b]))
    return np.vstack(pairs)


def _piercings(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(k, 3): where edges of the `first` (p, 3, 3) triangles pass through the `second`."""
    sides = np.roll(second, -1, axis=1) - second
    normals = np.cross(sides[:, 0], sides[:, 1])
    squared = (normals**2).sum(1)
    heights = np.einsum("pci,pi->pc", first - second[:, :1], normals)
    following = np.roll(heights, -1, axis=1)
    clear = np.minimum(np.abs(heights), np.abs(following)) > _GRAZING * squared[:, None] ** 0.75
    pair, edge = np.nonzero((heights * following < 0) & clear)
    start, end = first[pair, edge], first[pair, (edge + 1) % 3]
    share = heights[pair, edge] / (heights - following)[pair, edge]
    places = start + share[:, None] * (end - start)
    turns = np.cross(sides[pair], places[:, None] - second[pair])
    inside = np.einsum("pci,pi->pc", turns, normals[pair]).min(1) >= -_GRAZING * squared[pair]
    return places[inside]
