"""Reading a body's file, and filling it with curved tetrahedra if it holds only the shape.

gmsh and VTK run in a process of their own: a damaged file can make them print, hang or crash.
Lengths are in the file's unit. A mesh is points (n, 3), and cells (m, 4) or (m, 10).
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import gmsh
import numpy as np
from scipy.spatial import KDTree

from continuum.errors import InputError
from fem.meshing import cad_bodies
from fem.meshing.cad_bodies import Body, Labels
from fem.meshing.mesh import TRIANGLE_EDGES, connected_labels, gmsh_session, surface_samples

MAX_MB = 50
_TIME_LIMIT = 300  # [s]
_HEADERS = {".step": b"ISO-10303-21", ".stp": b"ISO-10303-21", ".msh": b"$MeshFormat"}
_READ_BY_VTK = (".stl", ".vtk", ".vtu", ".vtp")
_UNREADABLE = "cannot be read and meshed{}. Export it again, as STEP if you can."

MAX_CELLS = 200_000
TOO_FINE = (
    f"needs more than {MAX_CELLS:,} cells. Use a coarser mesh, or remove its smallest features."
)
# Cell size in mean wall thicknesses, and edges around a circle.
_CELL_SIZES = {"coarse": (4.5, 7), "default": (2.2, 10), "fine": (1.3, 14)}
_SMALLEST = 1 / 6  # of that size, however tight a curve is
# A remeshed shell must keep its volume to this share, or it is meshed again with smaller cells.
_VOLUME_ERROR = {"coarse": 0.03, "default": 0.005, "fine": 0.002}
_SHRINKINGS = (1.0, 0.7, 0.5, 0.35)
_SHARP = np.radians(40)  # triangles that meet at a greater angle have an edge of the shape between


class Tetrahedra(NamedTuple):
    """A file's mesh. cad_bodies.py defines materials."""

    points: np.ndarray  # (n, 3)
    cells: np.ndarray  # (m, 4) or (m, 10)
    materials: np.ndarray  # (m,)
    bodies: list[Body]


def read_tetrahedra(path: Path, resolution: str, labels: Labels = ()) -> Tetrahedra:
    """Every point is used. The bodies with these `labels` keep their own cells."""
    suffix = path.suffix.lower()
    if suffix not in (known := (*_HEADERS, *_READ_BY_VTK)):
        raise InputError(f"is not a {', '.join(known)} file. Export the body as STEP.")
    try:
        if not path.is_file():
            raise InputError("there is no such file. Check the path.")
        if path.stat().st_size > MAX_MB * 2**20:
            raise InputError(f"larger than the limit of {MAX_MB} MB. Export only the rubber.")
        content = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror}). Check the path.") from None
    # gmsh runs as a script any file that it does not recognise, and any NAME.opt beside it. So it
    # gets only a copy, alone in a folder, of a file with the right header.
    if suffix in _HEADERS and not (content := content.lstrip()).startswith(_HEADERS[suffix]):
        raise InputError(_UNREADABLE.format(f" (it does not start as a {suffix} file does)"))
    if suffix == ".stl" and b"\0" not in content:  # as text. VTK wants it to start with "solid"
        content = content.lstrip().lower()
    with tempfile.TemporaryDirectory() as folder:
        copy, result = Path(folder, f"body{suffix}"), Path(folder, "result.npz")
        copy.write_bytes(content)
        start = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import _work; _work()"
        arguments = str(copy), resolution, json.dumps(labels), str(result)
        command = [sys.executable, "-I", "-c", start, *arguments]
        try:
            done = subprocess.run(command, input=b"", capture_output=True, timeout=_TIME_LIMIT)
        except subprocess.TimeoutExpired:
            raise InputError(
                f"was not meshed in {_TIME_LIMIT} s. Remove its smallest features."
            ) from None
        if done.returncode:
            cause = f" (its reader stopped with status {done.returncode})"
            raise InputError(_UNREADABLE.format(cause))
        with np.load(result) as arrays:
            if "error" in arrays:
                raise InputError(str(arrays["error"]).replace(str(copy), path.name))
            bodies = [Body(*row) for row in json.loads(str(arrays["bodies"]))]
            return Tetrahedra(arrays["points"], arrays["cells"], arrays["materials"], bodies)


def _work() -> None:
    """The whole of gmsh's process."""
    file, resolution, labels, result = sys.argv[1:]
    try:
        points, cells, materials, bodies = _tetrahedra(file, resolution, json.loads(labels))
        np.savez(result, points=points, cells=cells, materials=materials, bodies=json.dumps(bodies))
    except InputError as error:
        np.savez(result, error=str(error))
    except Exception as error:  # gmsh raises nothing more exact
        np.savez(result, error=_UNREADABLE.format(f" ({' '.join(str(error).split())[:200]})"))


def _tetrahedra(file: str, resolution: str, labels: Labels) -> Tetrahedra:
    with gmsh_session():
        if file.endswith(_READ_BY_VTK):
            from fem.meshing.vtk_file import read_cells

            points, cells = read_cells(file, MAX_CELLS)
            if cells.shape[1] == 3:
                points, cells = fill_surface(points, cells, resolution)
            whole = cad_bodies.body_of_cells(1, "", points, cells)
            bodies = cad_bodies.with_materials([whole], labels)
            materials = np.full(len(cells), bodies[0].material)
        elif file.endswith(".msh"):
            gmsh.merge(file)
            points, cells = tetrahedra_in_gmsh()
            bodies, materials = cad_bodies.mesh_bodies(points, cells, labels)
        else:
            points, cells, materials, bodies = fill_step(file, resolution, labels)
    if len(cells) > MAX_CELLS:
        raise InputError(TOO_FINE)
    for body in bodies:
        if body.material and body.material not in materials:
            raise InputError(f"its body {body} lies wholly within others. Remove one of them.")
    used, renumbered = np.unique(cells, return_inverse=True)
    return Tetrahedra(points[used], renumbered.reshape(cells.shape), materials, bodies)


def tetrahedra_in_gmsh() -> tuple[np.ndarray, np.ndarray]:
    """The points and cells of the open gmsh session's solid."""
    kinds, _, nodes = gmsh.model.mesh.getElements(3)
    tags, points, _ = gmsh.model.mesh.getNodes()
    if not len(kinds):
        raise InputError("holds no solid. Export a solid body or a 3-D mesh, not only surfaces.")
    if list(kinds) not in ([4], [11]):
        raise InputError("must be of tetrahedra alone, all of first or all of second order.")
    order = np.argsort(tags)
    cells = order[np.searchsorted(tags[order], nodes[0])]
    return points.reshape(-1, 3), cells.reshape(-1, 4 if kinds[0] == 4 else 10)


def fill_step(file: str, resolution: str, labels: Labels) -> Tetrahedra:
    """A STEP file, meshed in the open gmsh session."""
    occ, (thicknesses, edges) = gmsh.model.occ, _CELL_SIZES[resolution]
    occ.importShapes(file)
    bodies, materials = cad_bodies.step_bodies(), {}
    if bodies:
        bodies = cad_bodies.with_materials(bodies, labels)
        materials = cad_bodies.bond(bodies)
        solids = [(3, tag) for tag in materials]
        occ.synchronize()
        volume = sum(abs(occ.getMass(*solid)) for solid in solids)
        area = sum(occ.getMass(*face) for face in gmsh.model.getBoundary(solids, oriented=False))
        _set_cell_size(volume, area, thicknesses)
        gmsh.option.setNumber("Mesh.MeshSizeFromCurvature", edges)
        gmsh.model.mesh.generate(3)
        gmsh.model.mesh.setOrder(2)
    return Tetrahedra(*tetrahedra_in_gmsh(), cad_bodies.by_cell(materials), bodies)


def fill_surface(
    points: np.ndarray, triangles: np.ndarray, resolution: str
) -> tuple[np.ndarray, np.ndarray]:
    """A closed shell of (m, 3) triangles, less the shells inside it.

    CAD programs export long slivers, so the surface is meshed afresh.
    """
    mesh, geo, (thicknesses, edges) = gmsh.model.mesh, gmsh.model.geo, _CELL_SIZES[resolution]
    shells, corners = connected_labels(triangles), points[triangles]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    cones = ((corners[:, 0] - points.mean(0)) * normals).sum(1) / 6
    volumes, area = np.abs(np.bincount(shells, cones)), np.linalg.norm(normals, axis=1).sum() / 2
    size = _set_cell_size(2 * volumes.max() - volumes.sum(), area, thicknesses)

    surface = gmsh.model.addDiscreteEntity(2)
    mesh.addNodes(2, surface, np.arange(len(points)) + 1, points.ravel())
    mesh.addElementsByType(surface, 2, [], triangles.ravel() + 1)
    mesh.classifySurfaces(_SHARP, True, True, _SHARP)
    mesh.createGeometry()
    loops: list[list[int]] = [[] for _ in volumes]
    old_corners = KDTree(corners.reshape(-1, 3))
    for _, patch in gmsh.model.getEntities(2):
        corner = mesh.getNode(mesh.getElementsByType(2, patch)[1][0])[0]
        loops[shells[old_corners.query(corner)[1] // 3]].append(patch)
    geo.addVolume([geo.addSurfaceLoop(loops[shell]) for shell in np.argsort(-volumes)])
    geo.synchronize()

    places, sizes = _sizes_on_curves(points, triangles, normals, edges, size)
    tight, sizes = KDTree(places), np.append(sizes, size)  # the last is for a neighbour not found

    def size_at(_dimension: int, _tag: int, x: float, y: float, z: float, usual: float) -> float:
        distances, nearest = tight.query((x, y, z), k=4)
        return float(min(usual, np.maximum(sizes[nearest], distances).min()))

    mesh.setSizeCallback(size_at)
    gmsh.option.setNumber("Mesh.MinimumCurveNodes", 2)
    for shrinking in _SHRINKINGS:
        gmsh.option.setNumber("Mesh.MeshSizeFactor", shrinking)
        mesh.generate(2)
        _curve_onto_surface()
        errors = np.array([_volume_within(loop) for loop in loops]) / volumes - 1
        if np.abs(errors).max() < _VOLUME_ERROR[resolution]:
            break
    else:
        raise InputError("cannot be meshed without changing its shape. Export it as STEP.")
    mesh.setOrder(1)
    mesh.generate(3)
    _curve_onto_surface()
    return tetrahedra_in_gmsh()


def _curve_onto_surface() -> None:
    """Make the mesh second-order. gmsh would slide mid-side nodes far along a faceted surface."""
    mesh = gmsh.model.mesh
    gmsh.option.setNumber("Mesh.SecondOrderLinear", 1)
    mesh.setOrder(2)
    for dimension, tag in gmsh.model.getEntities(1) + gmsh.model.getEntities(2):
        nodes, straight, _ = mesh.getNodes(dimension, tag)
        if len(nodes):
            onto = gmsh.model.getClosestPoint(dimension, tag, straight)[0]
            for node, place in zip(nodes, onto.reshape(-1, 3), strict=True):
                mesh.setNode(node, place, [])


def _volume_within(patches: list[int]) -> float:
    """Of the second-order triangles on these surfaces, which close."""
    tags, coordinates, _ = gmsh.model.mesh.getNodes()
    points = np.zeros((int(tags.max()) + 1, 3))
    points[tags] = coordinates.reshape(-1, 3)
    faces = np.concatenate([gmsh.model.mesh.getElementsByType(9, patch)[1] for patch in patches])
    at, normals = surface_samples(points, faces.reshape(-1, 6))
    return abs(float((at * normals).sum())) / 3


def _sizes_on_curves(
    points: np.ndarray, triangles: np.ndarray, normals: np.ndarray, edges: int, largest: float
) -> tuple[np.ndarray, np.ndarray]:
    """Places (k, 3) where a closed surface curves tightly, and sizes (k,) for `edges` a circle.

    gmsh's own estimate of curvature is far too high on slivers.
    """
    ends = np.sort(triangles[:, TRIANGLE_EDGES]).reshape(-1, 2)
    twins = np.lexsort(ends.T).reshape(-1, 2)
    start, end = points[ends[twins[:, 0]]].swapaxes(0, 1)
    first, second = normals[twins // 3].swapaxes(0, 1)
    angles = np.arctan2(np.linalg.norm(np.cross(first, second), axis=1), (first * second).sum(1))
    lengths = np.linalg.norm(end - start, axis=1)
    widths = np.linalg.norm([first, second], axis=2).mean(0) / lengths
    sizes = np.maximum(2 * np.pi / edges * widths / np.maximum(angles, 1e-9), _SMALLEST * largest)
    counts = np.ceil(lengths / sizes).astype(int) * ((angles < _SHARP) & (sizes < largest))
    rows = np.repeat(np.arange(len(counts)), counts)
    shares = (np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows] + 0.5) / counts[rows]
    return start[rows] + shares[:, None] * (end - start)[rows], sizes[rows]


def _set_cell_size(volume: float, area: float, thicknesses: float) -> float:
    """For a body of this volume and surface. Returns the size of a cell away from tight curves."""
    size = thicknesses * min(2 * volume / area, volume ** (1 / 3) / 6)
    if 5 * area / size**2 > MAX_CELLS:
        raise InputError(TOO_FINE)
    options = {"Max": size, "Min": _SMALLEST * size, "FromPoints": 0, "ExtendFromBoundary": 0}
    for name, value in options.items():
        gmsh.option.setNumber(f"Mesh.MeshSize{name}", value)
    return size
