"""A model in time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from continuum.arm.description import Arm
from continuum.arm.fitted import MAX_LEAD
from continuum.errors import InputError
from continuum.models.base import Model, State
from continuum.models.build import model as build_model
from continuum.models.checks import Status, is_traced, require_solved

_CHUNK = 32  # steps a call: one compiled length serves every program and every rig
_MAX_HALVINGS = 7  # of a step that does not converge
_BETWEEN_REPORTS = 8 * _CHUNK
_MAX_STEPS = 20_000_000


class Trajectory(NamedTuple):
    times: np.ndarray  # (n,) [s]
    tip: Any  # (n, 3): the tracked marker in the world frame [m]


def simulate(
    arm: Arm | Model,
    times: ArrayLike,
    pressures: ArrayLike,
    *,
    progress: Callable[[float], None] | None = None,
) -> Trajectory:
    """Run a pressure program, from rest at its first row. A row's pressures hold until the next.

    `times` is (n,) [s] and `pressures` (n, channels) [Pa]. Given a Model in place of an Arm, the
    result can be differentiated in the model and in the pressures. `progress` is told the share
    that is done.
    """
    model = build_model(arm) if isinstance(arm, Arm) else arm
    times = np.asarray(times, dtype=float)
    program = model.checked(pressures)
    rows, steps, clock = _schedule(model, times, program)
    state, first = start(model, program[0])
    if not (is_traced(first) or is_traced(program)):
        return Trajectory(times, watch(model, times, program, times, progress=progress))
    state, tips = _scan(model, require_solved(state, state.status), program[rows], steps)
    tips = require_solved(jnp.vstack([first, tips]), state.status)
    shifted = times - times[0] - model.drive.delay
    return Trajectory(times, jax.vmap(jnp.interp, (None, None, 1), 1)(shifted, clock, tips))


def watch(
    model: Model,
    times: np.ndarray,
    program: np.ndarray,
    when: np.ndarray,
    observe: Callable[[np.ndarray], np.ndarray] | None = None,
    progress: Callable[[float], None] | None = None,
) -> np.ndarray:
    """As `simulate`, but (m, k) readings at the times `when` (m,), and with no derivatives.

    `observe` makes readings (n, k) of the model's shapes (n, ...). The default is the marker.
    """
    rows, steps, clock = _schedule(model, times, program)
    state, first = start(model, program[0])
    state = require_solved(state, state.status)
    seen = [observe(np.asarray(state.motion.shape)[None]) if observe else np.asarray(first)[None]]
    for begin in range(0, len(rows), _BETWEEN_REPORTS):
        chunk = slice(begin, begin + _BETWEEN_REPORTS)
        state, tips, shapes = _run(model, state, program[rows[chunk]], steps[chunk])
        seen.append(observe(shapes) if observe else tips)
        if progress:
            progress(min(1.0, (begin + _BETWEEN_REPORTS) / len(rows)))
    shifted = when - times[0] - np.asarray(model.drive.delay)
    return np.column_stack([np.interp(shifted, clock, column) for column in np.vstack(seen).T])


def _schedule(
    model: Model, times: np.ndarray, program: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each step's row of the program and its length [s], and the time before and after each."""
    if times.ndim != 1 or not times.size or program.shape[:-1] != times.shape:
        raise InputError(
            f"times of shape {times.shape} do not go with pressures of shape {program.shape}: "
            "give one row of pressures for each time."
        )
    gaps = np.diff(times)
    if not np.isfinite(times).all() or (gaps < 0).any():
        raise InputError("the times must be finite and must not run backward.")
    if gaps.sum() > _MAX_STEPS * model.outline.time_step:
        raise InputError(
            f"the program lasts {gaps.sum():g} s, and this arm's limit is "
            f"{_MAX_STEPS * model.outline.time_step:g} s. Check the unit of time."
        )
    if is_traced(model.drive.delay) or np.asarray(model.drive.delay) < 0:
        gaps = np.append(gaps, MAX_LEAD)
    counts = np.ceil(gaps / model.outline.time_step - 1e-6).astype(int)
    rows = np.repeat(np.arange(len(gaps)), counts)
    steps = gaps[rows] / counts[rows]
    return rows, steps, np.append(0, np.cumsum(steps))


@jax.jit
def start(model: Model, pressures: Array) -> tuple[State, Array]:
    """The state at rest, and the marker there."""
    state = model.rest(pressures)
    return state, model.marker(state.motion.shape)


def run_steps(
    model: Model, state: State, commands: np.ndarray, steps: np.ndarray
) -> tuple[State, np.ndarray]:
    """The final state, and the marker after each step. Steps are split until they converge."""
    return _run(model, state, commands, steps)[:2]


def _run(
    model: Model, state: State, commands: np.ndarray, steps: np.ndarray
) -> tuple[State, np.ndarray, np.ndarray]:
    tips, shapes = [], []
    for begin in range(0, len(steps), _CHUNK):
        count = min(_CHUNK, len(steps) - begin)
        rows = np.minimum(np.arange(_CHUNK) + begin, len(steps) - 1)
        for split in 2 ** np.arange(_MAX_HALVINGS + 1):
            after, moved, bent = _split_steps(
                model, state, commands[rows], steps[rows], count, int(split)
            )
            if np.asarray(after.status) == Status.SOLVED:
                break
        state = require_solved(after, after.status)
        tips.append(np.asarray(moved)[:count])
        shapes.append(np.asarray(bent)[:count])
    return state, np.vstack(tips), np.concatenate(shapes)


@jax.jit
def _scan(model: Model, state: State, commands: Array, steps: Array) -> tuple[State, Array]:
    """Whole steps only, since a loop of varying length has no reverse derivative."""

    def one(state: State, inputs: tuple[Array, Array]) -> tuple[State, Array]:
        state = model.step(state, *inputs)
        return state, model.marker(state.motion.shape)

    return jax.lax.scan(one, state, (commands, steps))


@jax.jit
def _split_steps(
    model: Model, state: State, commands: Array, steps: Array, count: int, split: int
) -> tuple[State, Array, Array]:
    """The first `count` steps, each taken in `split` parts: the state, the markers, the shapes."""

    def one(index: Array, carry: tuple[State, Array, Array]) -> tuple[State, Array, Array]:
        row, (state, tips, shapes) = index // split, carry
        state = model.step(state, commands[row], steps[row] / split)
        shape = state.motion.shape
        return state, tips.at[row].set(model.marker(shape)), shapes.at[row].set(shape)

    tips, shapes = (jnp.zeros((len(steps), *size)) for size in [(3,), state.motion.shape.shape])
    return jax.lax.fori_loop(0, count * split, one, (state, tips, shapes))
