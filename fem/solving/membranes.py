"""Fibres on the solid's faces: the chambers' windings, and strain-limiting layers.

Each family is smeared into a membrane that resists only its strain e = l - 1 along the fibres, with
the energy k e^2 / 2 for each unit of area. A layer is a family that runs lengthwise.

Quadratic faces cannot keep stiff fibres unstrained at every point, unless the cells lie in line
with them: they lock. So fibres that cross the cells have their full stiffness against each face's
mean strain, and less against the rest, as in the B-bar method for incompressibility:

    e = mean(l - 1) + beta (l - 1 - mean(l - 1)),   0 < beta <= 1

That is exact for an even tension, whatever beta is. Displacements and forces are (nodes, 3).
"""

from collections.abc import Sequence
from typing import NamedTuple

import basix
import numpy as np

from fem.meshing.mesh import TRIANGLE_EDGES, SolidMesh, find_faces, quadratic_shapes

_QUADRATURE_DEGREE = 4
# beta^2 k, over the shear modulus times the depth of the cell beneath. It is enough to keep the
# rubber from bulging within a face, and too little to lock.
_UNEVEN_STIFFNESS = 100.0
_TAUT = -1e-9  # the least strain of a fibre that is not slack, so that one at rest is taut


class Winding(NamedTuple):
    """The fibres on one chamber's wall, in one family or two."""

    chamber: int  # counted from 0 over the whole solid
    stiffness: float  # k, of all of them together [N/m]
    angles: tuple[float, ...] = (0.0,)  # from the hoop, positive for a right-handed helix [rad]
    are_rings: bool = True  # so they hold their shape when squeezed. Others go slack


class _Families(NamedTuple):
    """A row for each family of fibres on each face."""

    faces: np.ndarray  # (f, 6)
    stiffness: np.ndarray  # (f,) [N/m]
    angles: np.ndarray  # (f,) from the hoop [rad]
    # (f,): whether they resist compression. A membrane that does wrinkles once the cells are small
    # enough, and tends to one that goes slack (tension-field theory).
    rings: np.ndarray
    crossing: np.ndarray  # (f,): whether they run across the cells


def _families(mesh: SolidMesh, windings: Sequence[Winding], layers: np.ndarray) -> _Families:
    """`layers` (layer's faces,) is the stiffness of each [N/m]."""

    def rows(faces: np.ndarray, *values: float | np.ndarray) -> list[np.ndarray]:
        return [faces, *(np.broadcast_to(value, len(faces)) for value in values)]

    # Only a mesh that is drawn afresh as it is refined has its cells in line with a layer.
    found = [rows(_layer_of(mesh), layers, np.pi / 2, False, mesh.remesh is None)]
    for chamber, stiffness, angles, are_rings in windings:
        wall, share = mesh.walls[mesh.wall_chambers == chamber], stiffness / len(angles)
        found += [rows(wall, share, angle, are_rings, angle != 0) for angle in angles]
    return _Families._make(map(np.concatenate, zip(*found, strict=True)))


def _layer_of(mesh: SolidMesh) -> np.ndarray:
    return np.zeros((0, 6), dtype=int) if mesh.layer is None else mesh.layer


class Membranes:
    """All the fibres of a solid, at q quadrature points on each of f `faces` (f, 6)."""

    def __init__(
        self,
        mesh: SolidMesh,
        windings: Sequence[Winding],
        layers: np.ndarray,
        moduli: np.ndarray,
        scales: np.ndarray,
    ) -> None:
        """For each cell: the `layers`' stiffness [N/m], the rubber's shear modulus [Pa], and the
        factor that a taper puts on every membrane there.
        """
        surface, owners = mesh.surface()
        under_layer = owners[find_faces(_layer_of(mesh)[:, :3], surface)]
        families = _families(mesh, windings, layers[under_layer])
        self.faces, self._rings = families.faces, families.rings[:, None]
        cells = owners[find_faces(self.faces[:, :3], surface)]
        stiffness = families.stiffness * scales[cells]

        rule = basix.make_quadrature(basix.CellType.triangle, _QUADRATURE_DEGREE)
        places, weights = map(np.asarray, rule)
        barycentric = np.column_stack([1 - places.sum(1), places])
        derivatives = quadratic_shapes(barycentric, TRIANGLE_EDGES)[1]
        tangents = np.einsum("fni,qnj->fqij", mesh.points[self.faces], derivatives)
        normals = np.cross(tangents[..., 0], tangents[..., 1])
        areas = np.linalg.norm(normals, axis=-1)
        along = _directions(normals / areas[..., None], families.angles)
        areas, presence = areas * weights, (along**2).sum(-1)
        self._units = along / np.sqrt(presence + 1e-12)[..., None]  # (f, q, 3)
        in_face = np.linalg.pinv(tangents) @ self._units[..., None]
        self._rates = (derivatives @ in_face)[..., 0]  # (f, q, 6): of shape functions, along them
        self._weights = stiffness[:, None] * presence * areas  # (f, q) [N m]

        depths = np.abs(mesh.determinants(mesh.points)[cells, -1]) / (2 * areas.sum(1))
        uneven = np.minimum(_UNEVEN_STIFFNESS * moduli[cells] * depths / stiffness, 1.0)
        beta = np.where(families.crossing, np.sqrt(uneven), 1.0)[:, None, None]
        means = self._weights / (self._weights.sum(1, keepdims=True) + np.finfo(float).tiny)
        self._blend = beta * np.eye(len(weights)) + (1 - beta) * means[:, None]  # (f, q, q)

    def forces(self, displacements: np.ndarray, slack: np.ndarray) -> np.ndarray:
        """(f, 6, 3): the energy's gradient in each face's nodes [N]."""
        stretches, directions = self._fibres(displacements)
        tensions = self._tensions(stretches, slack)
        return self._rates.swapaxes(1, 2) @ (tensions[..., None] * directions)

    def tangents(
        self, now: np.ndarray, slack: np.ndarray, before: np.ndarray, step: np.ndarray
    ) -> np.ndarray:
        """(f, 18, 18) [N/m], at the displacements that a Newton `step` from `before` led to.

        They are inexact on purpose. A step's second-order error strains stiff fibres wildly, so the
        geometric term takes the tension that the step predicted to first order. That is the true
        tension once the steps have shrunk to nothing.
        """
        stretches, directions = self._fibres(now)
        # A fibre that was slack took no part in that step, which so predicts no tension in it.
        predicted = np.where(self.slack(before, 0 * step), 1.0, self._predicted(before, step))
        geometric = (self._tensions(predicted, slack) / stretches)[..., None]
        pulls = (self._rates[..., None] * directions[:, :, None]).reshape(*stretches.shape, 18)
        blended, stiffness = self._blend @ pulls, self._weights * ~slack
        blocks = blended.swapaxes(1, 2) @ (stiffness[..., None] * blended)
        blocks -= pulls.swapaxes(1, 2) @ (geometric * pulls)
        return blocks + np.kron(self._rates.swapaxes(1, 2) @ (geometric * self._rates), np.eye(3))

    def slack(self, before: np.ndarray, step: np.ndarray) -> np.ndarray:
        """(f, q): where fibres have no stiffness, after a `step` from the displacements `before`.

        It goes by the strain to first order, as the rest would pull every fibre taut.
        """
        return ~self._rings & (self._strains(self._predicted(before, step)) <= _TAUT)

    def _predicted(self, before: np.ndarray, step: np.ndarray) -> np.ndarray:
        """The stretches (f, q), to first order in the step."""
        stretches, directions = self._fibres(before)
        return stretches + (directions * (self._rates @ step[self.faces])).sum(-1)

    def _fibres(self, displacements: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their stretches (f, q), and their directions (f, q, 3)."""
        vectors = self._units + self._rates @ displacements[self.faces]
        stretches = np.sqrt((vectors**2).sum(-1) + 1e-12)
        return stretches, vectors / stretches[..., None]

    def _strains(self, stretches: np.ndarray) -> np.ndarray:
        return np.einsum("fpq,fq->fp", self._blend, stretches - 1)

    def _tensions(self, stretches: np.ndarray, slack: np.ndarray) -> np.ndarray:
        """(f, q): the energy's derivative in each stretch [N m]."""
        pulls = self._weights * ~slack * self._strains(stretches)
        return np.einsum("fpq,fp->fq", self._blend, pulls)


def _directions(normals: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """(f, q, 3), at (f,) angles from the hoop [rad], on faces with these outward unit normals.

    They shrink to nothing where a face lies across the axis, so that a cavity's ends are bare.
    """
    hoops = np.cross(normals, [0.0, 0.0, 1.0])  # anticlockwise, on a cavity's wall
    cosines, sines = np.cos(angles)[:, None, None], np.sin(angles)[:, None, None]
    return cosines * hoops + sines * np.cross(hoops, normals)
