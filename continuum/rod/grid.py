"""The rod's variable-strain discretisation (Mathew et al. 2023): strain(s) = B(s) q.

Each strain is a Legendre series along its segment, and the coefficients are the generalised
coordinates q: dimensionless, so that nothing depends on the unit of length. Integrals use
Gauss-Legendre quadrature (SciPy manual, roots_legendre). The grid is for pieces of unit length, and
so is the same for every value of the physical parameters.

Where a segment is touched, it is split into elements, each with a series of its own.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import legendre

from continuum.mechanics.structure import Stations
from continuum.rod.node_vectors import stored
from continuum.rod.operators import BlockDiagonal, Integral, by_block, picked


def gauss(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Points and weights on [0, 1]."""
    points, weights = legendre.leggauss(count) if count else (np.zeros(0), np.zeros(0))
    return (points + 1) / 2, weights / 2


def partial_weights(points: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """(ends, points): integrates the polynomial through values at `points`, from 0 to each end."""
    interpolants = np.linalg.inv(legendre.legvander(2 * points - 1, len(points) - 1))
    return legendre.legval(2 * ends - 1, legendre.legint(interpolants, lbnd=-1)).T / 2


class Element(NamedTuple):
    """A stretch of a segment's soft part, between two fractions of its length."""

    begin: float
    end: float
    degree: int  # of the bending strains; the other four have one less
    points: int


class Resolution(NamedTuple):
    """For one segment. `degree` and `points` are as an Element's."""

    degree: int
    points: int
    capped: bool
    split: tuple[Element, ...] = ()  # empty if it is one element

    @property
    def elements(self) -> tuple[Element, ...]:
        return self.split or (Element(0.0, 1.0, self.degree, self.points),)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class Grid:
    """N nodes in order from base to tip, and Q coordinates, of which the first R turn the rod."""

    piece: np.ndarray  # (N,)
    fraction: np.ndarray  # (N,) of the way along that piece
    weight: np.ndarray  # (N,) quadrature weights; zero at nodes that only mark a place
    integral: np.ndarray  # (N, N): integrates from the base to each node
    basis: np.ndarray  # (N, 6, Q): strains at the nodes
    turning: int  # R
    stations: np.ndarray  # the node at each station
    load_nodes: np.ndarray  # the same for the stations of the live loads
    # A coordinate is one term of one strain in one segment. So values at the nodes are projected
    # by summing them with each term, or each product of two, and then picking out the entries.
    terms: np.ndarray  # (terms, N): every element's first, then its second... or zeros for padding
    turns: np.ndarray  # (2, terms, N): each at two Gauss points before a node, times the gap
    term_segments: np.ndarray  # (terms,)
    rows: np.ndarray  # (Q,): into a flattened (terms, 6)
    products: np.ndarray  # (products, N)
    entries: np.ndarray  # (Q, Q): into a flattened (products, 6, 6)
    gauss: np.ndarray  # (segments, most points): the nodes that carry each soft part's strain
    among_gauss: np.ndarray  # (N,): each node's place in that, flattened; 0 for any other node
    # The same by segment, each padded to the most nodes P and coordinates n by repeating its last.
    nodes: np.ndarray  # (segments, P)
    real_nodes: np.ndarray  # (segments, P): false for the padding
    members: np.ndarray  # (segments, n): its coordinates
    among_members: np.ndarray  # (Q,): each coordinate's place in that, flattened
    own_basis: np.ndarray  # (segments, P, 6, n): `basis`, and zero for the padding

    @property
    def at_tip(self) -> np.ndarray:
        """(N,): true at the last node."""
        return np.arange(len(self.piece)) == len(self.piece) - 1

    def table(self, q: Array) -> Array:
        """(Q,) -> (6, terms): each strain's coefficient of each term, or zero where it has none."""
        places = np.full(6 * len(self.terms), len(self.rows))
        places[self.rows] = np.arange(len(self.rows))
        return stored(picked(jnp.append(q, 0.0), places.reshape(-1, 6).T))

    def coordinates(self, table: Array) -> Array:
        """The inverse of `table`."""
        term, part = np.divmod(self.rows, 6)
        return picked(table.ravel(), part * len(self.terms) + term)

    @functools.cached_property
    def series(self) -> BlockDiagonal:
        """Sums a `table` at the nodes. Its transpose projects values at the nodes on the terms."""
        return BlockDiagonal(self.terms, self.term_segments, self.piece // 2)

    @functools.cached_property
    def steps(self) -> tuple[BlockDiagonal, ...]:
        """The two terms of each Magnus step, from the curvatures' rows of a `table`."""
        return tuple(BlockDiagonal(m, self.term_segments, self.piece // 2) for m in self.turns)

    @functools.cached_property
    def from_base(self) -> Integral:
        """`integral`, on values at the nodes that have been multiplied by their pieces' lengths."""
        return Integral(self.integral, self.weight, self.piece // 2)


@functools.lru_cache(maxsize=64)
def grid(
    resolution: tuple[Resolution, ...], stations: Stations = (), loaded: Stations = ()
) -> Grid:
    """With nodes at the `stations`, and at those that live loads act on."""
    last_piece = 2 * len(resolution) - 1
    marks = [(piece % (last_piece + 1), fraction) for piece, fraction in stations + loaded]
    spans = _spans(resolution)
    ends = [(index, span.end) for index, span in spans if index % 2 == 0] + [(last_piece, 1.0)]
    quadrature = [(index, at) for index, span in spans for at in _gauss_points(span)]
    nodes = sorted({*quadrature, *ends, *marks})
    piece = np.array([node[0] for node in nodes])
    fraction = np.array([node[1] for node in nodes])

    weight, integral = np.zeros(len(nodes)), np.zeros((len(nodes), len(nodes)))
    for index, span in spans:
        (points, weights), size = gauss(span.points), span.end - span.begin
        columns = [nodes.index((index, at)) for at in _gauss_points(span)]
        weight[columns] = size * weights
        covered = np.where(
            piece == index, ((fraction - span.begin) / size).clip(0, 1), piece > index
        )
        integral[:, columns] = size * partial_weights(points, covered)

    previous = np.where(piece == np.roll(piece, 1), np.roll(fraction, 1), 0.0)
    coordinates = _coordinates(resolution)
    at_stations = np.array([nodes.index(mark) for mark in marks], dtype=int)

    inside = [np.flatnonzero((piece == 2 * i) & (weight > 0)) for i in range(len(resolution))]
    carriers = np.array([np.resize(each, max(map(len, inside))) for each in inside])
    among_gauss = np.zeros(len(nodes), dtype=int)
    among_gauss[carriers.ravel()] = np.arange(carriers.size)
    homes = [index // 2 for index, _ in spans if index % 2 == 0]  # each element's segment
    terms, own = _terms(resolution, piece, fraction), coordinates[2] * len(homes) + coordinates[3]
    basis = terms[own].T[:, None] * np.eye(6)[:, coordinates[1]]
    products, entries = _products(coordinates, terms, own)
    (own_nodes, real_nodes), (members, real) = by_block(piece // 2), by_block(coordinates[0])
    own_basis = basis[own_nodes[..., None, None], np.arange(6)[:, None], members[:, None, None]]
    return Grid(
        piece=piece,
        fraction=fraction,
        weight=weight,
        integral=integral,
        basis=basis,
        turning=int((coordinates[1] < 3).sum()),
        stations=at_stations[: len(stations)],
        load_nodes=at_stations[len(stations) :],
        terms=terms,
        turns=magnus_terms(resolution, piece, previous, fraction),
        term_segments=np.resize(homes, len(terms)),
        rows=6 * own + coordinates[1],
        products=products,
        entries=entries,
        gauss=carriers,
        among_gauss=among_gauss,
        nodes=own_nodes,
        real_nodes=real_nodes,
        members=members,
        among_members=np.flatnonzero(real)[np.argsort(members[real])],
        own_basis=own_basis * real[:, None, None],
    )


def magnus_terms(
    resolution: tuple[Resolution, ...], piece: np.ndarray, begin: np.ndarray, end: np.ndarray
) -> np.ndarray:
    """As `Grid.turns`, for steps between these (n,) fractions of these pieces."""
    gap = end - begin
    return np.array([_terms(resolution, piece, begin + at * gap) for at in gauss(2)[0]]) * gap


def _spans(resolution: tuple[Resolution, ...]) -> list[tuple[int, Element]]:
    """Each element and each cap, with its piece."""
    spans = [(2 * i, element) for i, each in enumerate(resolution) for element in each.elements]
    cap = Element(0.0, 1.0, degree=0, points=1)
    return spans + [(2 * i + 1, cap) for i, each in enumerate(resolution) if each.capped]


def _gauss_points(span: Element) -> list[float]:
    return (span.begin + (span.end - span.begin) * gauss(span.points)[0]).tolist()


def low_order_coordinates(resolution: tuple[Resolution, ...]) -> np.ndarray:
    """The indices of the coordinates that mean the same at every resolution.

    For each segment: its bend about x and that bend's trend, the same about y, and its stretch.
    """
    segment, part, term, _ = _coordinates(resolution)
    chosen = np.flatnonzero(((part < 2) & (term < 2)) | ((part == 5) & (term == 0)))
    return chosen[np.argsort(segment[chosen], kind="stable")]


def _coordinates(resolution: tuple[Resolution, ...]) -> np.ndarray:
    """(4, Q): each one's segment, part of the strain, term of the series, and element."""
    return np.transpose(
        [
            (piece // 2, part, term, index)
            for parts in (range(3), range(3, 6))
            for index, (piece, element) in enumerate(_spans(resolution))
            if piece % 2 == 0
            for part in parts
            for term in range(element.degree + (part < 2))
        ]
    )


def _terms(resolution: tuple[Resolution, ...], piece: np.ndarray, at: np.ndarray) -> np.ndarray:
    """(terms, n) at these fractions of these pieces. An element includes its far end."""
    elements = [(index, span) for index, span in _spans(resolution) if index % 2 == 0]
    begin, end, degree, _ = np.transpose([span for _, span in elements])[..., None]
    along = (at - begin) / (end - begin)
    inside = np.array([[index] for index, _ in elements]) == piece
    inside &= ((along > 0) | (begin == 0)) & (along <= 1)
    values = np.moveaxis(legendre.legvander(2 * along - 1, int(degree.max())), -1, 0)
    real = np.arange(len(values))[:, None, None] <= degree
    return (values * inside * real).reshape(-1, len(at))


def _products(
    coordinates: np.ndarray, terms: np.ndarray, own: np.ndarray
) -> tuple[np.ndarray, ...]:
    """`products` and `entries` of a Grid, given which of its `terms` each coordinate has (Q,)."""
    _, part, _, element = coordinates
    pairs = np.minimum.outer(own, own) * len(terms) + np.maximum.outer(own, own)
    pairs = np.where(element[:, None] == element, pairs, -1)  # all of these are zero
    _, first_pairs, pair = np.unique(pairs, return_index=True, return_inverse=True)
    left, right = own[np.array(np.divmod(first_pairs, len(own)))]
    entries = 36 * pair.reshape(pairs.shape) + 6 * part[:, None] + part
    return terms[left] * terms[right], entries.astype(np.int32)
