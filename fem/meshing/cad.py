"""A user's own CAD file or mesh, as a solid's mesh."""

import dataclasses
from pathlib import Path

import numpy as np

from continuum.arm.description import Arm
from continuum.errors import InputError, warn
from fem.meshing.cad_bodies import Labels
from fem.meshing.cad_file import read_tetrahedra
from fem.meshing.cad_survey import Frame, Survey, layer_faces, survey
from fem.meshing.mesh import TETRAHEDRON_EDGES, SolidMesh, right_handed, with_midsides
from fem.meshing.refinement import refine

_SIZES = (2e-3, 3.0)  # the least and the most that a body may measure [m]
_GOOD_QUALITY = 0.2  # a scaled Jacobian, with a margin over the least that is accepted
_STRAIGHTENING, _MOST_ROUNDS = 0.15, 60  # small shares, so that no edge is moved more than it must
_TIP_SECTION = 1 / 18  # of the length. In an even bend its mean turn is 2% short of the tip's


def mesh_cad(arm: Arm, resolution: str) -> SolidMesh:
    """The mesh of an arm with a [cad] table. A file of cells keeps them at every resolution."""
    if (cad := arm.cad) is None:
        raise InputError("the arm has no [cad] table. Make one with: softarm cad FILE -o ARM.toml")
    frame = Frame(np.array(cad.base), np.array(cad.axis), np.array(cad.x_direction))
    (segment,), labels = arm.chain, [body.label for body in cad.bodies]
    if segment.cap.length or segment.cap.mass:
        warn("FEM leaves out the 'cap' of a [cad] arm. Draw it as a body, or give a 'payload'.")
    found = survey_file(Path(cad.file), cad.unit, resolution, frame, labels=labels)
    if len(found.cavities) != segment.chamber_count:
        raise InputError(
            f"{cad.file}: the number of closed cavities is {len(found.cavities)}, but the arm "
            f"file's number of chambers is {segment.chamber_count}. Run softarm cad on it again."
        )
    mesh = found.mesh
    if layer := segment.limiting_layer:
        mesh = dataclasses.replace(mesh, layer=layer_faces(mesh, layer.angle, layer.span))
    return mesh if resolution == "coarse" else _with_a_thin_tip(mesh)


def _with_a_thin_tip(mesh: SolidMesh) -> SolidMesh:
    """The tip's pose is a mean over the last cells, and no refinement mends thick ones' lag."""
    thickest = _TIP_SECTION * mesh.length
    if mesh.length - mesh.stations[-2] < 1.5 * thickest:
        return mesh
    while True:
        heights = mesh.points[mesh.cells, 2]
        at_the_tip = heights.max(1) > mesh.length - thickest
        tall = at_the_tip & (np.ptp(heights, axis=1) > 1.5 * thickest)
        if not tall.any():
            stations = np.insert(mesh.stations, -1, mesh.length - thickest)
            return dataclasses.replace(mesh, stations=stations)
        mesh = refine(mesh, np.flatnonzero(tall))[0]


def survey_file(
    path: Path,
    unit: float,
    resolution: str,
    frame: Frame | None = None,
    flip: bool = False,
    labels: Labels = (),
) -> Survey:
    """Mesh a file whose unit of length is `unit` [m], and find what it holds.

    The bodies with these `labels` become the mesh's bodies 1, 2 and so on. The rest are body 0.
    """
    try:
        points, cells, materials, bodies = read_tetrahedra(path, resolution, labels)
        size = np.ptp(points, axis=0).max() * unit
        if not _SIZES[0] <= size <= _SIZES[1]:
            raise InputError(
                f"measures {size * 1e3:.3g} mm, and must be from {_SIZES[0] * 1e3:g} mm to "
                f"{_SIZES[1]:g} m. Is its unit right? Set it with --length-unit."
            )
        mesh = dataclasses.replace(_quadratic(points * unit, cells), cell_bodies=materials)
        found = survey(_untangled(mesh), frame, flip)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    found.mesh.check()
    placed = [
        body._replace(
            volume=body.volume * unit**3,
            centre=found.frame.local(unit * np.array(body.centre)).tolist(),
        )
        for body in bodies
    ]
    return found._replace(bodies=tuple(placed))


def _quadratic(points: np.ndarray, cells: np.ndarray) -> SolidMesh:
    """Right-handed second-order cells, with nothing yet held or under pressure."""
    if cells.shape[1] == 4:
        points, cells = with_midsides(points, cells)
    sides = points[cells[:, 1:4]] - points[cells[:, :1]]
    volumes = np.linalg.det(sides)
    if (np.abs(volumes) <= 1e-10 * np.abs(sides).max((1, 2)) ** 3).any():
        raise InputError("has cells of no volume. Remove its slivers, or mesh it again.")
    cells = right_handed(points, cells)
    none, held = np.zeros(0, dtype=int), np.zeros(points.shape, dtype=bool)
    return SolidMesh(points, cells, 0 * cells[:, 0], none, none, held, none, 0.0)


def _untangled(mesh: SolidMesh) -> SolidMesh:
    """Straighten the edges of nearly folded cells, a little at a time and no more than needed.

    gmsh's own optimiser keeps the surface exact, but takes many times as long as the meshing.
    """
    points, suspect = mesh.points.copy(), mesh
    for _ in range(_MOST_ROUNDS):
        determinants = suspect.determinants(points)
        bad = suspect.cells[determinants.min(1) < _GOOD_QUALITY * np.abs(determinants).max(1)]
        if not len(bad):
            break
        straight = points[bad[:, TETRAHEDRON_EDGES]].mean(2)
        points[bad[:, 4:]] += _STRAIGHTENING * (straight - points[bad[:, 4:]])
        moved = np.isin(mesh.cells, bad[:, 4:]).any(1)
        suspect = dataclasses.replace(mesh, cells=mesh.cells[moved])
    return dataclasses.replace(mesh, points=points)
