"""Bound-constrained damped least squares, by an active-set method (SciPy manual, lsq_linear).

It minimises |J x - b|^2 + damping |x|^2 for low <= x <= high, under jit, for small matrices.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_MOST_PASSES = 8
_BY_HAND = 9  # up to this size, a library call costs more than the elimination


class _Pass(NamedTuple):
    side: Array  # for each unknown: -1 or 1 if held at that bound, else 0
    best: Array
    cost: Array
    left: Array  # passes


def bounded_step(jacobian: Array, miss: Array, low: Array, high: Array, damping: Array) -> Array:
    """The step from `low` to `high` that minimises |jacobian step - miss|^2 + damping |step|^2.

    Each pass holds the unknowns that passed a bound, and frees those that pull away from theirs.
    """

    def cost_of(step: Array) -> Array:
        left = jacobian @ step - miss
        return left @ left + damping * (step @ step)

    def improve(last: _Pass) -> _Pass:
        held = jnp.where(last.side < 0, low, jnp.where(last.side > 0, high, 0.0))
        free = jnp.where(last.side == 0, jacobian, 0.0)
        step = held + _damped(free, miss - jacobian @ held, damping)
        pull = (miss - jacobian @ step) @ jacobian - damping * step
        keep = (last.side * pull > 0) | (low == high)
        passed = 1.0 * (step > high) - 1.0 * (step < low)
        side = jnp.where(last.side == 0, passed, last.side * keep)
        step = jnp.clip(step, low, high)
        cost = cost_of(step)
        left = jnp.where((side == last.side).all(), 0, last.left - 1)
        return _Pass(
            side, jnp.where(cost < last.cost, step, last.best), jnp.fmin(cost, last.cost), left
        )

    # Passes can cycle. A short step downhill is always some progress.
    downhill = jnp.clip(miss @ jacobian / (jnp.vdot(jacobian, jacobian) + damping), low, high)
    first = _Pass(1.0 * (low == high), downhill, cost_of(downhill), jnp.array(_MOST_PASSES))
    return jax.lax.while_loop(lambda last: last.left > 0, improve, first).best


def _damped(matrix: Array, miss: Array, damping: Array) -> Array:
    """By the smaller of the two normal equations."""
    rows, columns = matrix.shape
    if rows <= columns:
        return _solve(matrix @ matrix.T + damping * np.eye(rows), miss) @ matrix
    return _solve(matrix.T @ matrix + damping * np.eye(columns), miss @ matrix)


def _solve(definite: Array, right_side: Array) -> Array:
    if len(definite) > _BY_HAND:
        return jax.scipy.linalg.solve(definite, right_side, assume_a="pos")

    def eliminate(index: Array, table: Array) -> Array:
        pivot = table[index] / table[index, index]
        own = (jnp.arange(len(table)) == index)[:, None]
        return jnp.where(own, pivot, table - table[:, index, None] * pivot)

    table = jnp.column_stack([definite, right_side])
    return jax.lax.fori_loop(0, len(table), eliminate, table)[:, -1]
