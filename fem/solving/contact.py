"""Frictionless self-contact, by a penalty on points of the surface that lie inside it.

    potential = sum over pressed points of  k A g^2 / 4,     k = C (mu + 2 p) / h

g is a point's gap to the curved face opposite, A its share of the area, mu the shear modulus and h
the height of the cell under it, and p the largest chamber pressure or vacuum. Each wall's points
press on the other, so each takes half. As k follows the cell and the load, walls sink into each
other by a small share of a cell in any material, and by less on every finer mesh.

A step's second-order error is far larger than that. So a point stays pressed, and gives the
tangent its force, by the depth that the step predicted to first order: a primal-dual active set.
That is the true depth once the steps have shrunk to nothing.
"""

import functools
from typing import NamedTuple

import numpy as np
import scipy.sparse

from fem.meshing.mesh import TRIANGLE_EDGES, SolidMesh, quadratic_shapes
from fem.solving.contact_search import Pairs, Surface, dual_basis

# C; the divisions of each edge between the points that press; and between those that measure the
# penetration, most of which do not. A graded mesh keeps wide cells, as high as its walls are thick.
_SETTINGS, _GRADED_SETTINGS = (50.0, 4, 7), (150.0, 6, 10)
_NEARLY_LOST = 0.8  # of the search's reach

_AT_CORNERS = quadratic_shapes(np.eye(3), TRIANGLE_EDGES)[1]
_SECOND_DERIVATIVES = np.stack(_AT_CORNERS[1:] - _AT_CORNERS[0], axis=-1)  # (6, 2, 2)


class Contacts(NamedTuple):
    """The k points of a state that are near another wall."""

    pairs: Pairs
    offsets: scipy.sparse.csr_array  # (k, nodes): from nodal values, a point's less its partner's
    pressed: np.ndarray  # (k,): the active set
    predicted: np.ndarray  # (k,): the depth that the last step aimed at, or 0 if it had none [m]
    unsettled: float  # the largest gap at which that step pressed or freed a point, over its reach

    @property
    def too_deep(self) -> bool:
        """Whether some points may have sunk out of the search's reach."""
        return bool((self.pairs.gaps < -_NEARLY_LOST * self.pairs.reach).any())


class Contact:
    """A mesh's contact with itself. Positions, motions and forces are (nodes, 3)."""

    def __init__(self, mesh: SolidMesh, moduli: np.ndarray) -> None:
        """`moduli` (cells,) are the shear moduli [Pa]."""
        self.surface = Surface(mesh)
        self._moduli = moduli[self.surface.cells]
        settings = _GRADED_SETTINGS if mesh.graded else _SETTINGS
        self._penalty, self._divisions, self._measured_divisions = settings

    def find(
        self,
        positions: np.ndarray,
        before: Contacts | None = None,
        motion: np.ndarray | None = None,
    ) -> Contacts | None:
        """None if no walls are near. A step's linear `motion` [m] led here from `before`."""
        pairs = self.surface.pairs(positions, self._divisions, before.pairs if before else None)
        if not len(pairs.points):
            return None
        interpolation = self.surface.lattice(self._divisions).interpolation
        aimed = np.full(interpolation.shape[0], np.nan)
        if before and motion is not None:
            gaps = before.pairs.gaps + (before.offsets @ motion * before.pairs.normals).sum(1)
            aimed[before.pairs.points[before.pressed]] = -gaps[before.pressed]
        was_pressed = ~np.isnan(aimed[pairs.points])
        depths = np.where(was_pressed, aimed[pairs.points], -pairs.gaps)
        pressed, shapes = depths > 0, quadratic_shapes(pairs.places, TRIANGLE_EDGES)[0]
        return Contacts(
            pairs,
            interpolation[pairs.points] - self.surface.spread(pairs.faces, shapes),
            pressed,
            predicted=depths * (pressed & was_pressed),
            unsettled=float(np.abs(depths / pairs.reach)[pressed != was_pressed].max(initial=0)),
        )

    def penetration(self, positions: np.ndarray) -> float:
        """The farthest that any wall lies inside another [m]."""
        return float((-self.surface.pairs(positions, self._measured_divisions).gaps).max(initial=0))

    def forces(self, contacts: Contacts, pressures: np.ndarray) -> np.ndarray:
        """The potential's gradient [N], under (chambers,) pressures [Pa]."""
        pulls = self._springs(contacts, pressures) * contacts.pairs.gaps
        return contacts.offsets.T @ (pulls[:, None] * contacts.pairs.normals)

    def stiffness(
        self, contacts: Contacts, pressures: np.ndarray, positions: np.ndarray
    ) -> scipy.sparse.csr_array:
        """(3 nodes, 3 nodes): its Hessian [N/m], but for terms as small as the gaps.

        With n the normal, K the face's curvature, s a point's slide over the face and t the face's
        tilt, a pressed point with the force f adds  k (n . offset)^2 + f (2 s . t + s . K s).
        """
        chosen = np.flatnonzero(contacts.pressed)
        pairs, offsets = (
            Pairs._make(each[chosen] for each in contacts.pairs),
            contacts.offsets[chosen],
        )
        springs = self._springs(contacts, pressures)[chosen]
        nodes = positions[self.surface.faces[pairs.faces]]
        derivatives = quadratic_shapes(pairs.places, TRIANGLE_EDGES)[1]
        duals = dual_basis(nodes.swapaxes(1, 2) @ derivatives)
        curvatures = np.einsum("kni,ki,nab->kab", nodes, pairs.normals, _SECOND_DERIVATIVES)

        # The five measures of each point: its gap, two slides and two tilts.
        slopes = (self.surface.spread(pairs.faces, derivatives[..., axis]) for axis in range(2))
        measures = scipy.sparse.vstack(
            [_along(offsets, direction) for direction in (pairs.normals, duals[:, 0], duals[:, 1])]
            + [_along(slope, pairs.normals) for slope in slopes]
        )
        blocks = np.zeros((len(chosen), 5, 5))
        blocks[:, 1:3, 1:3], blocks[:, 1:3, 3:], blocks[:, 3:, 1:3] = (
            curvatures,
            np.eye(2),
            np.eye(2),
        )
        blocks *= (springs * contacts.predicted[chosen])[:, None, None]
        blocks[:, 0, 0] = springs
        point, row, column = np.nonzero(blocks)
        entries = row * len(chosen) + point, column * len(chosen) + point
        moduli = scipy.sparse.csr_array(
            (blocks[point, row, column], entries), (5 * len(chosen),) * 2
        )
        return measures.T.tocsr() @ (moduli @ measures)

    def couplings(self, contacts: Contacts) -> scipy.sparse.csr_array:
        """(nodes, nodes): positive wherever `stiffness` would have entries, with all pressed."""
        links = abs(contacts.offsets) + self.surface.spread(
            contacts.pairs.faces, np.ones((len(contacts.pressed), 6))
        )
        return links.T.tocsr() @ links

    def _springs(self, contacts: Contacts, pressures: np.ndarray) -> np.ndarray:
        """(k,): k A / 2, or zero where a point is not pressed [N/m]."""
        for_modulus, for_pressure = self._weights[:, contacts.pairs.points]
        most = np.abs(pressures).max(initial=0)
        return self._penalty * (for_modulus + 2 * most * for_pressure) / 2 * contacts.pressed

    @functools.cached_property
    def _weights(self) -> np.ndarray:
        """(2, P): mu A / h, and A / h. Each face shares its area evenly between its points."""
        points = self.surface.lattice(self._divisions).on_faces
        shares = self.surface.areas / self.surface.heights / points.shape[1]
        by_face = self._moduli * shares, shares
        return np.array([np.bincount(points.ravel(), w.repeat(points.shape[1])) for w in by_face])


def _along(rows: scipy.sparse.csr_array, directions: np.ndarray) -> scipy.sparse.csr_array:
    """(k, 3 nodes): (k, nodes) rows on nodal vectors, each along its own of (k, 3) directions."""
    values = rows.data[:, None] * directions.repeat(np.diff(rows.indptr), axis=0)
    columns = 3 * rows.indices[:, None] + np.arange(3)
    shape = rows.shape[0], 3 * rows.shape[1]
    return scipy.sparse.csr_array((values.ravel(), columns.ravel(), 3 * rows.indptr), shape)
