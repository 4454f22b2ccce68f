"""The poses of cross-sections between a grid's nodes.

A node costs time in every equation of the rod. These cost it only where they are asked for, and
are as exact: each is one more quadrature of the tangent, and one more Magnus step.
"""

import dataclasses
import functools

import jax
import numpy as np
from jax import Array

from continuum.mechanics.structure import Stations
from continuum.rod.equations import Equations, Kinematics
from continuum.rod.grid import Resolution, grid, magnus_terms
from continuum.rod.node_vectors import magnus_step, nodes_first
from continuum.rod.operators import product
from continuum.rotations import compose


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class Sections:
    """F stations on a grid of N nodes. Vectors are in the frame of the Kinematics."""

    shares: np.ndarray  # (F, N): of each node's weight, what lies before the station
    nearest: np.ndarray  # (F,): a node of the same element
    steps: np.ndarray  # (2, terms, F): the two terms of the Magnus step from that node

    def __len__(self) -> int:
        return len(self.nearest)

    def weights(self, rod: Equations) -> Array:
        """(F, N): integrates from the base to each station [m]."""
        return self.shares * rod.ds

    def poses(self, rod: Equations, at: Kinematics) -> tuple[Array, Array]:
        """Positions (F, 3) from the base [m], and rotations (F, 3, 3)."""
        curvatures = rod.grid.table(at.q)[:3]
        turns = nodes_first(magnus_step(*(product(curvatures, each) for each in self.steps)))
        return self.weights(rod) @ at.tangent, compose(at.rotation[self.nearest], turns)


@functools.lru_cache(maxsize=64)
def sections(
    resolution: tuple[Resolution, ...], stations: Stations, loaded: Stations = ()
) -> Sections:
    """On `grid(resolution, (), loaded)`."""
    own, finer = grid(resolution, (), loaded), grid(resolution, stations)
    piece, fraction = finer.piece[finer.stations], finer.fraction[finer.stations]
    weighed = finer.weight > 0
    shares = np.zeros((len(stations), len(own.weight)))
    shares[:, own.weight > 0] = finer.integral[finer.stations][:, weighed] / finer.weight[weighed]

    # There is a node at the end of each element, so none is skipped. A cap does not bend.
    fraction = np.where(piece % 2, 1.0, fraction)
    piece = piece - piece % 2
    apart = np.where(piece[:, None] == own.piece, np.abs(fraction[:, None] - own.fraction), np.inf)
    nearest = apart.argmin(1)
    terms = magnus_terms(resolution, piece, own.fraction[nearest], fraction)
    return Sections(shares, nearest, terms)
