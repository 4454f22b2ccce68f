"""Constant matrices on the last axis of an array: the rod's series and its integrals.

A short rod's are applied whole. A long one's are applied segment by segment, at a cost that is
linear in its length.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.rod.node_vectors import stored
from continuum.rotations import LIBRARY_SIZE, summed

_MANY_BLOCKS = 6
_LONGEST_SUM = 32  # terms: XLA splits a longer one in two, which is slow


def by_block(blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For things in these blocks: the indices of each block's, and which are not padding."""
    counts = np.bincount(blocks)[:, None]
    places, starts = np.arange(counts.max()), np.cumsum(counts, axis=0) - counts
    order = np.argsort(blocks, kind="stable")
    return order[starts + np.minimum(places, counts - 1)], places < counts


def picked(values: Array, indices: np.ndarray) -> Array:
    """values[..., indices], with no check of the bounds."""
    return jnp.asarray(values).at[..., indices].get(mode="promise_in_bounds")


def product(values: Array, matrix: np.ndarray) -> Array:
    """(r, m) @ (m, n). For a small one, a call to a library costs more than the sums."""
    if len(values) * matrix.size >= LIBRARY_SIZE or len(matrix) > _LONGEST_SUM:
        return values @ matrix
    return stored((values[:, :, None] * matrix).sum(1))


class BlockDiagonal:
    """An (m, n) matrix that is zero unless its row and its column are of the same segment."""

    def __init__(self, matrix: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
        """`rows` (m,) and `columns` (n,) give the segment of each."""
        self._matrix, self._rows, self._columns = matrix, rows, columns

    def __call__(self, values: Array) -> Array:
        """(r, m) -> (r, n)."""
        if self._rows.max() + 1 < _MANY_BLOCKS:
            return product(values, self._matrix)
        inputs, blocks, outputs = self._blocks
        found = stored(summed(stored(picked(values, inputs))[:, :, None] * blocks, -3))
        return stored(picked(found.reshape(len(values), -1), outputs))

    @functools.cached_property
    def transposed(self) -> "BlockDiagonal":
        return BlockDiagonal(self._matrix.T, self._columns, self._rows)

    @functools.cached_property
    def _blocks(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each block's rows (K, S), the blocks (K, P, S), and each column's place in (P, S)."""
        (rows, real_rows), (columns, real) = by_block(self._rows), by_block(self._columns)
        blocks = self._matrix[rows.T[:, None], columns.T] * real_rows.T[:, None]
        return rows.T, blocks, np.flatnonzero(real.T)[np.argsort(columns.T[real.T])]


class Integral:
    """From the base to each of N nodes: over the segments before it, and part of its own."""

    def __init__(self, matrix: np.ndarray, weights: np.ndarray, segments: np.ndarray) -> None:
        """`matrix` (N, N) has the quadrature `weights` (N,) in each row's earlier `segments`."""
        self._matrix, each = matrix, np.arange(segments.max() + 1)
        self._own = BlockDiagonal(matrix.T, segments, segments)
        self._totals = BlockDiagonal(np.outer(weights, np.ones_like(each)), segments, each)
        self._spread = BlockDiagonal(np.ones((len(each), len(segments))), each, segments)
        self._before = np.triu(np.ones((len(each),) * 2), 1)

    def __call__(self, values: Array) -> Array:
        """(r, N) -> (r, N)."""
        if len(self._before) < _MANY_BLOCKS:
            return product(values, self._matrix.T)
        return stored(self._own(values) + self._spread(product(self._totals(values), self._before)))

    def transposed(self, values: Array) -> Array:
        """From the tip."""
        if len(self._before) < _MANY_BLOCKS:
            return product(values, self._matrix)
        beyond = product(self._spread.transposed(values), self._before.T)
        return stored(self._own.transposed(values) + self._totals.transposed(beyond))
