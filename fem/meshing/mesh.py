"""A solid's mesh as plain arrays, in the base frame and in metres."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from continuum.errors import ConvergenceError, InputError, suggest

# The corners that each mid-side node lies between, in gmsh's order.
TRIANGLE_EDGES = np.array([[0, 1], [1, 2], [2, 0]])
TETRAHEDRON_EDGES = np.array([[0, 1], [1, 2], [2, 0], [3, 0], [3, 2], [3, 1]])
TETRAHEDRON_NODES = np.vstack([np.eye(4), np.eye(4)[TETRAHEDRON_EDGES].mean(1)])  # barycentric
_TETRAHEDRON_FACES = np.array(
    [[0, 2, 1, 6, 5, 4], [0, 1, 3, 4, 9, 7], [0, 3, 2, 7, 8, 6], [1, 2, 3, 5, 8, 9]]
)
VTK_ORDER = [0, 1, 2, 3, 4, 5, 6, 7, 9, 8]  # to or from VTK, whose last two edges are swapped
RESOLUTIONS = ("coarse", "default", "fine")
LEAST_QUALITY = 0.1  # the scaled Jacobian under which a cell is too near to folding


def check_resolution(name: str) -> None:
    """Raise InputError unless `name` is one of RESOLUTIONS."""
    if name not in RESOLUTIONS:
        raise InputError(f"there is no mesh '{name}'. {suggest(name, RESOLUTIONS)}")


class Lid(NamedTuple):
    """The flat end of a chamber, on a rigid plate."""

    chamber: int
    area: float  # signed: positive where pressure pushes the plate toward +z [m^2]
    centre: np.ndarray  # (3,) [m]


class Plate(NamedTuple):
    """A rigid body, and the nodes that are bonded to it."""

    nodes: np.ndarray
    lids: tuple[Lid, ...] = ()
    mass: float = 0.0  # [kg]
    centre: np.ndarray = np.zeros(3)  # of mass [m]


@dataclasses.dataclass(frozen=True, eq=False)
class SolidMesh:
    """Second-order tetrahedra and triangles, with nodes in gmsh's order. Indices count from 0."""

    points: np.ndarray  # (n, 3)
    cells: np.ndarray  # (m, 10), each right-handed
    cell_segments: np.ndarray  # (m,): the segment that each cell is in
    walls: np.ndarray  # (k, 6): the faces that pressure acts on
    wall_chambers: np.ndarray  # (k,)
    held: np.ndarray  # (n, 3): true where a node may not move along an axis
    # (s,) heights, rising from 0, at which the backbone is fitted to the nodes nearby. The tip is
    # on the z axis at `length`, and moves with the last.
    stations: np.ndarray
    length: float
    plates: tuple[Plate, ...] = ()  # from base to tip. The last, if any, carries the tip
    layer: np.ndarray | None = None  # (j, 6): the faces under a strain-limiting layer
    # Makes the next finer mesh, where that is to be drawn afresh and not by splitting these cells.
    remesh: Callable[[], "SolidMesh"] | None = None
    # (m,): 0 in a segment's own material, and from 1 in any others that are bonded to it.
    cell_bodies: np.ndarray | None = None
    graded: bool = False  # whether `remesh` shrinks cells at corners by the square of its factor
    mirror: np.ndarray | None = None  # (n,): each node's image, if x = 0 is a plane of symmetry

    @property
    def segment_count(self) -> int:
        return int(self.cell_segments.max()) + 1

    @property
    def cell_rubbers(self) -> np.ndarray:
        """(m,): each cell's material, counting body 0 of every segment, then body 1, and so on."""
        if self.cell_bodies is None:
            return self.cell_segments
        return self.cell_segments + self.segment_count * self.cell_bodies

    def unbonded(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Cells (m, 10) whose bodies share no nodes; and each new node's old number and body."""
        bodies = self.cell_rubbers[:, None] // self.segment_count
        used, cells = np.unique(self.cells + len(self.points) * bodies, return_inverse=True)
        return cells.reshape(-1, 10), used % len(self.points), used // len(self.points)

    def shares_along(self) -> np.ndarray:
        """(m,): how far along its segment each cell's middle lies, from 0 to 1."""
        heights, shares = self.points[self.cells, 2], np.zeros(len(self.cells))
        for inside in self.cell_segments == np.arange(self.segment_count)[:, None]:
            middles = (heights[inside].min(1) + heights[inside].max(1)) / 2
            shares[inside] = (middles - heights[inside].min()) / np.ptp(heights[inside])
        return shares

    def surface(self) -> tuple[np.ndarray, np.ndarray]:
        """Boundary faces (f, 6), anticlockwise from outside the solid, and each one's cell (f,)."""
        faces = self.cells[:, _TETRAHEDRON_FACES].reshape(-1, 6)
        corners = np.sort(faces[:, :3])
        _, first, counts = np.unique(corners, axis=0, return_index=True, return_counts=True)
        outer = np.sort(first[counts == 1])
        return faces[outer], outer // 4

    def determinants(self, positions: np.ndarray) -> np.ndarray:
        """(m, 11): of the Jacobian of each cell, at its nodes and its centre [m^3]."""
        places = np.vstack([TETRAHEDRON_NODES, np.full(4, 0.25)])
        return inverted(self.derivatives(positions, places))[0]

    def derivatives(self, field: np.ndarray, places: np.ndarray) -> np.ndarray:
        """(m, q, 3, 3): of a nodal field (n, 3) in each cell's coordinates, at (q, 4) places."""
        shapes = quadratic_shapes(places, TETRAHEDRON_EDGES)[1]
        return np.tensordot(field[self.cells], shapes, (1, 1)).swapaxes(1, 2)

    def gradients(self, field: np.ndarray) -> np.ndarray:
        """(m, 3, 3): the gradient of a nodal field (n, 3) in the unloaded body, at cell centres."""
        centre = np.full((1, 4), 0.25)
        changed, plain = (self.derivatives(each, centre)[:, 0] for each in (field, self.points))
        return products(changed, inverted(plain)[1])

    def quality(self) -> float:
        """The worst scaled Jacobian: 1 if no cell is curved, 0 if one is about to fold."""
        determinants = self.determinants(self.points)
        return float((determinants.min(1) / np.abs(determinants).max(1)).min())

    def check(self) -> None:
        """Raise ConvergenceError if any cell is nearly folded."""
        if (quality := self.quality()) < LEAST_QUALITY:
            raise ConvergenceError(
                f"the mesh has nearly folded cells (scaled Jacobian {quality:.2f}, under "
                f"{LEAST_QUALITY}). Use a finer --mesh, or thicken the thinnest wall."
            )


def inverted(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The determinants (...,) and inverses of (..., 3, 3) matrices. A singular one's is not finite.

    By Cramer's rule, which is many times faster than LAPACK on matrices so small.
    """
    cofactors = np.cross(matrices[..., [1, 2, 0], :], matrices[..., [2, 0, 1], :])
    determinants = np.einsum("...i,...i->...", matrices[..., 0, :], cofactors[..., 0, :])
    with np.errstate(divide="ignore", invalid="ignore"):
        return determinants, cofactors.swapaxes(-1, -2) / determinants[..., None, None]


def products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of (..., 3, 3) matrices. The @ operator is slower, as it calls BLAS for each pair."""
    a, b, c = (first[..., :, k, None] * second[..., None, k, :] for k in range(3))
    return a + b + c


def with_midsides(points: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """First-order cells (m, 4) as second-order ones (m, 10), and the points with those added."""
    ends = np.sort(cells[:, TETRAHEDRON_EDGES]).reshape(-1, 2)
    edges, middles = np.unique(ends, axis=0, return_inverse=True)
    cells = np.hstack([cells, len(points) + middles.reshape(-1, 6)])
    return np.vstack([points, points[edges].mean(1)]), cells


def right_handed(points: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The same second-order cells, with the nodes of mirrored ones in the other order."""
    mirrored = np.linalg.det(points[cells[:, 1:4]] - points[cells[:, :1]]) < 0
    return np.where(mirrored[:, None], cells[:, [1, 0, 2, 3, 4, 6, 5, 9, 8, 7]], cells)


def connected_labels(nodes: np.ndarray) -> np.ndarray:
    """A label from 0 for each row of nodes. Rows that share a node get the same one."""
    count, width = nodes.shape
    links = (np.repeat(np.arange(count), width), count + nodes.ravel())
    graph = scipy.sparse.coo_array((np.ones(nodes.size), links), (links[1].max() + 1,) * 2)
    return np.unique(connected_components(graph, directed=False)[1][:count], return_inverse=True)[1]


def find_faces(faces: np.ndarray, known: np.ndarray) -> np.ndarray:
    """(f,): the row of `known` that has the three corners of each of (f, 3) faces, or -1."""
    rows = {tuple(face): row for row, face in enumerate(np.sort(known[:, :3]).tolist())}
    return np.array([rows.get(tuple(face), -1) for face in np.sort(faces).tolist()], dtype=int)


def quadratic_shapes(places: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shape functions (q, nodes) and their derivatives (q, nodes, d), at barycentric (q, d + 1)."""
    count = places.shape[1]
    linear = np.vstack([-np.ones(count - 1), np.eye(count - 1)])
    a, b = edges.T
    values = np.hstack([places * (2 * places - 1), 4 * places[:, a] * places[:, b]])
    at = places[:, :, None]
    middles = 4 * (at[:, a] * linear[b] + at[:, b] * linear[a])
    return values, np.concatenate([(4 * at - 1) * linear, middles], axis=1)


def triangle_rule() -> tuple[np.ndarray, np.ndarray]:
    """Barycentric places (q, 3) and weights (q,), exact to degree four on the unit triangle."""
    points, weights = np.polynomial.legendre.leggauss(3)
    u, v = (grid.ravel() for grid in np.meshgrid((points + 1) / 2, (points + 1) / 2))
    places = np.column_stack([(1 - u) * (1 - v), u, v * (1 - u)])
    return places, np.outer(weights, weights).ravel() * (1 - u) / 4


def surface_samples(positions: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Quadrature on faces: points (f, q, 3) [m], and normals times area (f, q, 3) [m^2]."""
    places, weights = triangle_rule()
    values, derivatives = quadratic_shapes(places, TRIANGLE_EDGES)
    tangents = np.einsum("fni,qnj->jfqi", positions[faces], derivatives)
    return values @ positions[faces], np.cross(*tangents) * weights[:, None]


@contextlib.contextmanager
def gmsh_session() -> Iterator[None]:
    """Silent, repeatable, and with no part taken by the user's own gmsh settings."""
    import gmsh  # the rest of this module works without it

    gmsh.initialize(readConfigFiles=False, interruptible=False)
    try:
        gmsh.option.setNumber("General.Terminal", 0)
        gmsh.option.setNumber("General.NumThreads", 1)
        yield
    finally:
        gmsh.finalize()
