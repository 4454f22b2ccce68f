"""Stepping one model many times, with its constants worked out once."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.models.base import Model, State
from continuum.models.checks import Status, require_solved
from continuum.models.packed import Packed

CHUNK = 32  # steps a call: one compiled length serves every program and every rig
_MAX_HALVINGS = 7  # of a step that does not converge


class Moved(NamedTuple):
    state: State  # after the last step
    tips: np.ndarray  # (steps, 3): the marker after each [m]
    shapes: np.ndarray  # (steps, ...)


class Stepper:
    """Not for use under jit. Steps are split until they converge."""

    def __init__(self, model: Model) -> None:
        moving = _in_time(model)
        self._rest, self._steps = Packed(_rest, moving), Packed(_steps, moving)

    def rest(self, pressures: np.ndarray) -> tuple[State, np.ndarray]:
        """The state after holding (channels,) pressures for ever, and the marker there."""
        state, tip = self._rest(pressures)
        return require_solved(state, state.status), tip

    def run(self, state: State, commands: np.ndarray, steps: np.ndarray) -> Moved:
        """Hold each of (n, channels) commands [Pa] for its one of (n,) steps [s]."""
        inputs, results = np.column_stack([steps, commands]), []
        for begin in range(0, len(steps), CHUNK):
            count, table = min(CHUNK, len(steps) - begin), np.zeros((CHUNK, inputs.shape[1]))
            table[:count] = inputs[begin : begin + count]
            for halvings in range(_MAX_HALVINGS + 1):
                after, rows = self._steps(state, table, 2**halvings)
                if after.status == Status.SOLVED:
                    break
            state = require_solved(after, after.status)
            results.append(rows[:count])
        rows = np.vstack(results)
        return Moved(state, rows[:, :3], rows[:, 3:].reshape(-1, *state.motion.shape.shape))


_in_time = jax.jit(lambda model: model.in_time())


def _rest(model: Any, pressures: Array) -> tuple[State, Array]:
    state = model.rest(pressures)
    return state, model.marker(state.motion.shape)


def _steps(model: Any, state: State, table: Array, split: Array) -> tuple[State, Array]:
    """The rows of step and commands that have a step, each taken in `split` parts."""

    def one(index: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        row, (state, rows) = index // split, carry
        state = model.step(state, table[row, 1:], table[row, 0] / split)
        shape = state.motion.shape
        return state, rows.at[row].set(jnp.append(model.marker(shape), shape))

    rows = jnp.zeros((CHUNK, 3 + state.motion.shape.size))
    return jax.lax.fori_loop(0, (table[:, 0] > 0).sum() * split, one, (state, rows))
