"""The backbone of a deformed solid: the rigid motion that best fits each cross-section's nodes.

    R = argmin sum of w |(x - mean x) - R (X - mean X)|^2

X and x are a node's places before and after, and w its share of the volume around that station.
The Kabsch algorithm solves it by one SVD (SciPy manual, align_vectors).
"""

import numpy as np
import scipy.sparse
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation

from fem.meshing.mesh import SolidMesh


class CrossSections:
    """The nodes around each of a mesh's stations. Positions and motions are (nodes, 3) [m]."""

    def __init__(self, mesh: SolidMesh) -> None:
        self.mesh, count = mesh, len(mesh.stations)
        volumes = np.zeros(len(mesh.points))
        np.add.at(volumes, mesh.cells, np.abs(mesh.determinants(mesh.points)[:, -1:]))
        place = np.interp(mesh.points[:, 2], mesh.stations, np.arange(count)).round(6)
        below = np.minimum(place.astype(int), count - 2)
        nodes = np.tile(np.arange(len(place)), 2)
        # (nodes, stations): each node belongs to the two stations around it.
        self.shares = scipy.sparse.csr_array(
            (np.append(below + 1 - place, place - below), (nodes, np.append(below, below + 1)))
        )
        weights = scipy.sparse.coo_array(self.shares.T * volumes)
        # A station on a rigid plate moves with that alone.
        rigid = np.zeros(len(place), dtype=bool)
        for plate in mesh.plates:
            rigid[plate.nodes] = True
        weights.data *= rigid[weights.col] | ~np.isin(weights.row, place[rigid])
        self.weights = scipy.sparse.csr_array(weights / weights.sum(1)[:, None])

    def centres(self, values: np.ndarray) -> np.ndarray:
        """(stations, ...): the volume-weighted mean of (nodes, ...) values at each station."""
        return self.weights @ values

    def _covariance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        products = (first[:, :, None] * second[:, None, :]).reshape(-1, 9)
        means = self.centres(first)[:, :, None] * self.centres(second)[:, None, :]
        return (self.weights @ products).reshape(-1, 3, 3) - means

    def spins(self, positions: np.ndarray, motion: np.ndarray) -> np.ndarray:
        """(stations, 3): the small rotation that best fits a motion of the nodes [rad]."""
        spread, drift = self._covariance(positions, positions), self._covariance(positions, motion)
        inertia = np.trace(spread, axis1=1, axis2=2)[:, None, None] * np.eye(3) - spread
        momentum = (drift - drift.swapaxes(1, 2))[:, [1, 2, 0], [2, 0, 1]]
        return np.linalg.solve(inertia, momentum[..., None])[..., 0]

    def rotation_correction(self, positions: np.ndarray, motion: np.ndarray) -> np.ndarray:
        """(nodes, 3): what to add to a linear `motion` so that it rotates each section rigidly [m].

        A linearised rotation swells the section. Rubber resists any change of volume, so without
        this a step could rotate it only a little.
        """
        spins, centres = self.spins(positions, motion), self.centres(positions)
        # On a chord between two stations the spin varies, so Simpson's rule is used.
        chords, halfway = np.diff(centres, axis=0), (spins[1:] + spins[:-1]) / 2
        simpson = (1, spins[:-1]), (4, halfway), (1, spins[1:])
        gains = sum(weight * _beyond_linear(spin, chords) for weight, spin in simpson)
        drift = np.vstack([np.zeros(3), np.cumsum(gains / 6, axis=0)])
        arms = positions - self.shares @ centres
        return self.shares @ drift + _beyond_linear(self.shares @ spins, arms)

    def fit(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Positions (stations, 3) of the axis [m], and rotations (stations, 3, 3)."""
        left, _, right = np.linalg.svd(self._covariance(positions, self.mesh.points))
        left[:, :, 2] *= np.linalg.det(left @ right)[:, None]
        rotations = left @ right
        offsets = np.outer(self.mesh.stations, [0, 0, 1]) - self.centres(self.mesh.points)
        axis = self.centres(positions) + np.einsum("sij,sj->si", rotations, offsets)
        axis[0], rotations[0] = 0.0, np.eye(3)  # the base is clamped
        return axis, rotations

    def poses(self, positions: np.ndarray, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `fit`, at any heights [m] along the unpressurised arm."""
        axis, rotations = self.fit(positions)
        stations = self.mesh.stations
        within = np.minimum(heights, stations[-1])
        below = np.clip(np.searchsorted(stations, within) - 1, 0, len(stations) - 2)
        share = ((within - stations[below]) / np.diff(stations)[below])[:, None]
        start, end = (Rotation.from_matrix(rotations[below + i]) for i in (0, 1))
        turned = (start * Rotation.from_rotvec(share * (start.inv() * end).as_rotvec())).as_matrix()
        beyond = (heights - within)[:, None] * turned[:, :, 2]
        return CubicSpline(stations, axis)(within) + beyond, turned


def _beyond_linear(spins: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return Rotation.from_rotvec(spins).apply(vectors) - vectors - np.cross(spins, vectors)
