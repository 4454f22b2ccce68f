"""The bodies of a STEP assembly or a gmsh mesh, and which material each cell is of.

`labels` are the numbers, or the names in lower case, of the arm file's `[[cad.bodies]]`. A material
is the place of its label, from 1, or 0 for the segment's own. Lengths are in the file's unit.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import gmsh
import numpy as np

from continuum.errors import InputError

Labels = Sequence[int | str]

_UNNAMED = ("Open CASCADE STEP translator", "=>", "SOLID", "COMPOUND")  # as exporters fill in


class Body(NamedTuple):
    """One solid of a STEP file, or one volume or physical group of a mesh."""

    number: int
    name: str  # empty if it has none
    volume: float
    centre: Sequence[float]  # (3,)
    material: int = 0

    def __str__(self) -> str:
        return f"{self.number} {self.name!r}" if self.name else str(self.number)


def with_materials(bodies: list[Body], labels: Labels) -> list[Body]:
    """Raises InputError for a label that fits no body, or a body that two fit."""
    materials: dict[int, int] = {}
    for material, label in enumerate(labels, 1):
        chosen = [body for body in bodies if label in (body.number, body.name.lower())]
        if not chosen:
            remedy = "Export the parts as separate bodies, in STEP or in a gmsh mesh."
            if len(bodies) > 1:
                remedy = f"Choose from: {', '.join(map(str, bodies))}."
            raise InputError(f"has no body {label!r}. {remedy}")
        for body in chosen:
            if materials.setdefault(body.number, material) != material:
                raise InputError(f"its body {body} is given two materials. Remove one.")
    return [body._replace(material=materials.get(body.number, 0)) for body in bodies]


def step_bodies() -> list[Body]:
    """Of the STEP file that the open gmsh session has read, numbered in the file's order."""
    occ, found = gmsh.model.occ, []
    occ.synchronize()
    for solid in occ.getEntities(3):
        # gmsh gives a path through the assembly, which ends in the part's name.
        name = gmsh.model.getEntityName(*solid).rpartition("/")[2].strip()
        name = "" if name.startswith(_UNNAMED) else name
        found.append(Body(solid[1], name, abs(occ.getMass(*solid)), occ.getCenterOfMass(*solid)))
    return found


def bond(bodies: list[Body]) -> dict[int, int]:
    """Join a STEP file's bodies where they touch, and give the material of each gmsh volume.

    Those of one material become one. Where two materials overlap the smaller body has the space,
    as an insert has in the rubber that is cast round it.
    """
    occ, parts = gmsh.model.occ, []
    for material in sorted({body.material for body in bodies}):
        solids = [(3, body.number) for body in bodies if body.material == material]
        if len(solids) > 1:
            solids, _ = occ.fuse(solids[:1], solids[1:])
        parts += [(solid, material) for solid in solids]
    if len({material for _, material in parts}) == 1:
        return {tag: material for (_, tag), material in parts}
    parts.sort(key=lambda part: -abs(occ.getMass(*part[0])))
    _, pieces = occ.fragment([solid for solid, _ in parts], [])
    return {
        tag: material for (_, material), own in zip(parts, pieces, strict=True) for _, tag in own
    }


def mesh_bodies(
    points: np.ndarray, cells: np.ndarray, labels: Labels
) -> tuple[list[Body], np.ndarray]:
    """The bodies of the mesh in the open gmsh session, and the (m,) material of each cell.

    A body is a physical volume, by its tag. A volume that is in none is a body too.
    """
    model, groups = gmsh.model, [tag for _, tag in gmsh.model.getPhysicalGroups(3)]
    sizes = {group: len(model.getEntitiesForPhysicalGroup(3, group)) for group in groups}
    owners = {}
    for _, tag in model.getEntities(3):
        own = model.getPhysicalGroupsForEntity(3, tag).tolist()
        owners[tag] = min(own, key=sizes.__getitem__, default=max(groups, default=0) + tag)
    numbers, bodies = by_cell(owners), []
    for number in np.unique(numbers).tolist():
        name = model.getPhysicalName(3, number).strip() if number in groups else ""
        bodies.append(body_of_cells(number, name, points, cells[numbers == number]))
    bodies = with_materials(bodies, labels)
    materials = np.array([body.material for body in bodies])
    return bodies, materials[np.unique(numbers, return_inverse=True)[1]]


def body_of_cells(number: int, name: str, points: np.ndarray, cells: np.ndarray) -> Body:
    """With the volume and the centre that its cells have with straight edges."""
    corners = points[cells[:, :4]]
    volumes = np.abs(np.linalg.det(corners[:, 1:] - corners[:, :1])) / math.factorial(3)
    centre = volumes @ corners.mean(1) / (volumes.sum() or 1.0)
    return Body(number, name, float(volumes.sum()), centre.tolist())


def by_cell(by_volume: dict[int, int]) -> np.ndarray:
    """(m,): for each of the session's tetrahedra, in gmsh's order, the value of its volume."""
    (tags,) = gmsh.model.mesh.getElements(3)[1]
    values = np.zeros(len(tags), dtype=int)
    for volume, value in by_volume.items():
        for own in gmsh.model.mesh.getElements(3, volume)[1]:
            values[np.isin(tags, own)] = value
    return values
