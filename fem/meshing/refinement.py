"""From a mesh to a finer one, and the prolongation that carries nodal fields over."""

import dataclasses

import basix.ufl
import dolfinx
import numpy as np
import scipy.sparse
import ufl
from mpi4py import MPI
from scipy.spatial import KDTree

from fem.meshing.mesh import (
    TETRAHEDRON_EDGES,
    SolidMesh,
    find_faces,
    inverted,
    quadratic_shapes,
    right_handed,
    with_midsides,
)

_CANDIDATES, _SHORT_LIST = 60, 12  # near cells that are tried, with repeats, to hold a point
_STRAIGHT = 1e-12  # a mid-side node that is so near the middle is on a straight edge [m]


def refine(mesh: SolidMesh, marked: np.ndarray) -> tuple[SolidMesh, scipy.sparse.csr_array]:
    """The next finer mesh, and the prolongation (its nodes, the old ones).

    A mesh that can be drawn afresh is finer all over. Any other has the `marked` cells split.
    """
    if not mesh.remesh:
        return _split(mesh, marked)
    finer = mesh.remesh()
    return finer, _prolongation(mesh, *_located(mesh, finer.points))


def _prolongation(mesh: SolidMesh, cells: np.ndarray, places: np.ndarray) -> scipy.sparse.csr_array:
    """To points at barycentric `places` (n, 4) in these `cells` (n,)."""
    weights = quadratic_shapes(places, TETRAHEDRON_EDGES)[0]
    entries = np.repeat(np.arange(len(cells)), 10), mesh.cells[cells].ravel()
    return scipy.sparse.csr_array((weights.ravel(), entries), (len(cells), len(mesh.points)))


def _located(mesh: SolidMesh, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cell (n,) that holds each point, or nearly so, and the point's place in it (n, 4)."""
    nodes = mesh.points[mesh.cells]
    near = KDTree(nodes[:, 4:].reshape(-1, 3)).query(points, _CANDIDATES)[1] // 6
    inverses = inverted(nodes[:, 1:4] - nodes[:, :1])[1]
    alongs = (np.einsum("ni,nij->jn", points - nodes[c, 0], inverses[c]) for c in near.T)
    depths = [np.minimum(along.min(0), 1 - along.sum(0)) for along in alongs]
    if np.allclose(nodes[:, 4:], nodes[:, TETRAHEDRON_EDGES].mean(2), rtol=0, atol=_STRAIGHT):
        cells = near[np.arange(len(points)), np.argmax(depths, axis=0)]
        return cells, _barycentric(points, nodes[cells, :4])
    # Straight sides give only a short list. Newton's method finds the place in each curved cell.
    cells = np.take_along_axis(near, np.argsort(depths, axis=0)[-_SHORT_LIST:].T, axis=1).ravel()
    nodes, wanted = nodes[cells], points.repeat(_SHORT_LIST, axis=0)
    places = _barycentric(wanted, nodes[:, :4])
    for _ in range(3):
        values, derivatives = quadratic_shapes(places, TETRAHEDRON_EDGES)
        miss = wanted - np.einsum("nk,nki->ni", values, nodes)
        step = np.einsum("nij,nj->ni", inverted(nodes.swapaxes(1, 2) @ derivatives)[1], miss)
        places += np.column_stack([-step.sum(1), step])
    best = places.min(1).reshape(-1, _SHORT_LIST).argmax(1) + _SHORT_LIST * np.arange(len(points))
    return cells[best], places[best]


def _split(mesh: SolidMesh, marked: np.ndarray) -> tuple[SolidMesh, scipy.sparse.csr_array]:
    """Bisect the longest edge of the `marked` cells, and of neighbours so that the mesh conforms.

    The finer mesh fills the same curved shape exactly.
    """
    straight, cells, parents = _bisected(mesh, marked)
    # A new node takes its place on the curved parent from its place in the straight-sided one.
    # That is a whole number of quarters, so rounding makes it exact.
    homes = parents[np.unique(cells, return_index=True)[1] // 10]
    places = np.round(4 * _barycentric(straight, mesh.points[mesh.cells[homes, :4]])) / 4
    prolongation = _prolongation(mesh, homes, places)

    def among(chosen: np.ndarray) -> np.ndarray:
        """Whether each new node depends on the `chosen` old ones alone."""
        return abs(prolongation) @ ~chosen == 0

    old_nodes = np.arange(len(mesh.points))
    finer = dataclasses.replace(
        mesh,
        points=prolongation @ mesh.points,
        cells=cells,
        cell_segments=mesh.cell_segments[parents],
        cell_bodies=None if mesh.cell_bodies is None else mesh.cell_bodies[parents],
        held=among(mesh.held),
        mirror=None,
        plates=tuple(
            plate._replace(nodes=np.flatnonzero(among(np.isin(old_nodes, plate.nodes))))
            for plate in mesh.plates
        ),
    )
    # An outer face lies in a face of its parent, and has no share in the corner opposite that.
    faces, owners = finer.surface()
    corners = mesh.cells[parents[owners], :4]
    shares = _barycentric(straight[faces].mean(1), mesh.points[corners])
    old_faces = np.take_along_axis(corners, shares.argsort(1)[:, 1:], axis=1)
    wall = find_faces(old_faces, mesh.walls)
    walls, chambers = faces[wall >= 0], mesh.wall_chambers[wall[wall >= 0]]
    layer = None if mesh.layer is None else faces[find_faces(old_faces, mesh.layer) >= 0]
    finer = dataclasses.replace(finer, walls=walls, wall_chambers=chambers, layer=layer)
    return finer, prolongation


def _bisected(mesh: SolidMesh, marked: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Points, second-order cells with straight sides, and each cell's parent.

    dolfinx splits only first-order cells. Every MPI rank splits the whole mesh alike.
    """
    used, corners = np.unique(mesh.cells[:, :4], return_inverse=True)
    element = ufl.Mesh(basix.ufl.element("Lagrange", "tetrahedron", 1, shape=(3,)))
    corners = corners.reshape(-1, 4)
    coarse = dolfinx.mesh.create_mesh(MPI.COMM_SELF, corners, element, mesh.points[used])
    original = np.asarray(coarse.topology.original_cell_index)
    coarse.topology.create_connectivity(3, 1)
    coarse.topology.create_connectivity(1, 3)
    edges = coarse.topology.connectivity(3, 1).array.reshape(-1, 6)[np.isin(original, marked)]
    ends = coarse.geometry.x[dolfinx.mesh.entities_to_geometry(coarse, 1, edges.ravel())]
    lengths = np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1).reshape(-1, 6)
    longest = np.take_along_axis(edges, lengths.argmax(1)[:, None], axis=1)
    fine, parents, _ = dolfinx.mesh.refine(coarse, np.unique(longest), partitioner=None)
    points, cells = with_midsides(fine.geometry.x, fine.geometry.dofmaps[0].astype(int))
    parents = parents[fine.topology.original_cell_index]
    return points, right_handed(points, cells), original[parents]


def _barycentric(points: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """(n, 4): where each of (n, 3) points lies in its tetrahedron, of (n, 4, 3) corners."""
    along = np.einsum(
        "ni,nij->nj", points - corners[:, 0], inverted(corners[:, 1:] - corners[:, :1])[1]
    )
    return np.column_stack([1 - along.sum(1), along])
