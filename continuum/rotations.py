"""Rotations as 3 x 3 matrices, batched over leading axes and smooth at the identity.

The exponential map is Rodrigues' formula (Eade, Lie group notes). For a rotation vector w of angle
a, and W = skew(w): exp(w) = I + sin(a)/a W + (1 - cos a)/a^2 W^2.

Products are written as broadcast sums: at this size they fuse into one loop, while a matrix
product is a library call.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_LEVI_CIVITA = np.cross(np.eye(3)[:, None], np.eye(3)[None])
LIBRARY_SIZE = 4096  # terms: XLA hands a sum of so many to a library, which is slow on a short axis


def summed(terms: Array, axis: int) -> Array:
    """Over an axis that is counted from the end."""
    if terms.size < LIBRARY_SIZE:
        return terms.sum(axis)
    first, *others = (
        terms[(..., index) + (slice(None),) * (-1 - axis)] for index in range(terms.shape[axis])
    )
    return sum(others, first)


def rotate(matrix: Array, vector: Array) -> Array:
    """matrix @ vector."""
    return summed(matrix * vector[..., None, :], -1)


def unrotate(matrix: Array, vector: Array) -> Array:
    """matrix.T @ vector."""
    return summed(matrix * vector[..., :, None], -2)


def dot(first: Array, second: Array) -> Array:
    """Of vectors along the last axis."""
    return summed(first * second, -1)


def compose(first: Array, second: Array) -> Array:
    """first @ second."""
    return summed(first[..., :, :, None] * second[..., None, :, :], -2)


def apply_to_columns(matrix: Array, columns: Array | np.ndarray) -> Array:
    """`compose` with a wide matrix. XLA would hand so large a sum to a slow library."""
    terms = [matrix[..., :, i, None] * columns[..., None, i, :] for i in range(matrix.shape[-1])]
    # Fused with a reshape that follows, this loop would not be vectorised.
    return jax.lax.optimization_barrier(sum(terms[1:], terms[0]))


def skew(vector: Array) -> Array:
    """The matrix that multiplies as `vector` x."""
    return -summed(vector[..., None, None, :] * _LEVI_CIVITA, -1)


def cross(first: Array, second: Array) -> Array:
    return rotate(skew(first), second)


def _coefficients(turn: Array) -> tuple[Array, Array, Array]:
    """sin(a)/a, (1 - cos a)/a^2 and (a - sin a)/a^3, for the angle a = |turn|."""
    squared = (turn**2).sum(-1)[..., None, None]
    small = squared < 1e-3
    # Both branches are differentiated, so the unused one needs a harmless argument.
    safe = jnp.where(small, 1.0, squared)
    angle = jnp.sqrt(safe)
    second = jnp.where(
        small,
        1 / 2 - squared / 24 * (1 - squared / 30 * (1 - squared / 56)),
        (1 - jnp.cos(angle)) / safe,
    )
    third = jnp.where(
        small,
        1 / 6 - squared / 120 * (1 - squared / 42 * (1 - squared / 72)),
        (1 - jnp.sin(angle) / angle) / safe,
    )
    return 1 - squared * third, second, third


def exp(turn: Array) -> Array:
    """The rotation by a rotation vector (..., 3) [rad]."""
    first, second, _ = _coefficients(turn)
    generator = skew(turn)
    return first * generator + second * compose(generator, generator) + np.eye(3)


def chord(turn: Array) -> Array:
    """From end to end of an arc of unit length that starts along z and turns by `turn`."""
    _, second, third = _coefficients(turn)
    generator = skew(turn)
    return (second * generator + third * compose(generator, generator) + np.eye(3))[..., 2]


def accumulate(steps: Array) -> Array:
    """Running products of (n, 3, 3) rotations, as a prefix scan of log2(n) rounds."""
    shift = 1
    while shift < len(steps):
        # Not a broadcast, which XLA would make at every call, and wake a thread for.
        identities = np.tile(np.eye(3), (shift, 1, 1))
        steps = compose(jnp.concatenate([identities, steps[:-shift]]), steps)
        shift *= 2
    return steps
