"""Vectors (3, N) and matrices (3, 3, N) at the rod's N nodes, which lie along the last axis.

That is the axis that a processor's vector instructions run along. The rod's residual, which takes
most of a simulation's time, is three times as fast this way as with the (N, 3) of rotations.py.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.rotations import summed

# Of the series in `exp`, which is exact to rounding for half a turn, and to 1e-6 for a whole one.
_TERMS = 12


def nodes_last(array: Array | np.ndarray) -> Array:
    """(N, ...) -> (..., N)."""
    return jnp.moveaxis(array, 0, -1)


def nodes_first(array: Array) -> Array:
    """(..., N) -> (N, ...)."""
    return jnp.moveaxis(array, -1, 0)


def stored(array: Array) -> Array:
    """The same array. Without this, XLA would work each entry out again wherever it is used."""
    return jax.lax.optimization_barrier(array)


def rotate(matrix: Array, vector: Array) -> Array:
    """matrix @ vector."""
    return stored(summed(matrix * vector, -2))


def unrotate(matrix: Array, vector: Array) -> Array:
    """matrix.T @ vector."""
    return stored(summed(matrix * vector[:, None], -3))


def cross(first: Array, second: Array) -> Array:
    (a, b, c), (x, y, z) = first, second
    return stored(jnp.stack([b * z - c * y, c * x - a * z, a * y - b * x]))


def inverse(definite: Array) -> Array:
    """Of small positive definite matrices, by Gauss-Jordan elimination in place."""

    def eliminate(index: Array, matrix: Array) -> Array:
        own = (np.arange(len(matrix)) == index)[:, None]
        pivot = 1 / matrix[index, index]
        row, column = jnp.where(own, 1.0, matrix[index]) * pivot, matrix[:, index]
        others = jnp.where(own, 0.0, matrix) - column[:, None] * row
        return stored(jnp.where(own[:, None], row, others))

    return jax.lax.fori_loop(0, len(definite), eliminate, definite)


def magnus_step(early: Array, late: Array) -> Array:
    """(3, 3, n): the turn over a step, from the curvature at its Gauss points times its length."""
    return exp(stored((early + late) / 2 + np.sqrt(3) / 12 * cross(early, late)))


def exp(turn: Array) -> Array:
    """Rodrigues' formula, for the turn from one node to the next [rad].

    Taylor series stand for sin(a)/a and (1 - cos a)/a^2. They are quicker, and smooth at zero.
    """
    squared = (turn**2).sum(0)
    series = jnp.zeros((2, 1))
    for term in reversed(range(_TERMS)):
        factors = np.array([[1 / math.factorial(2 * term + first)] for first in (1, 2)])
        series = factors - squared * series
    sine, versine = stored(series)
    skew = summed(turn * _GENERATORS, -2)
    outer = turn[:, None] * turn
    return stored((1 - versine * squared) * _IDENTITY + sine * skew + versine * outer)


def accumulate(steps: Array) -> Array:
    """Running products of rotations, as a prefix scan of log2(N) rounds."""
    shift = 1
    while shift < steps.shape[-1]:
        before = stored(jnp.concatenate([np.tile(_IDENTITY, shift), steps[..., :-shift]], axis=-1))
        steps = stored(summed(before[:, :, None] * steps, -3))
        shift *= 2
    return steps


_IDENTITY = np.eye(3)[..., None]
_GENERATORS = -np.cross(np.eye(3)[:, None], np.eye(3)[None])[..., None]
