"""Running a program of pressures, and of forces on the tip, on a model."""

import dataclasses
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from continuum.arm.description import Arm
from continuum.arm.fitted import MAX_LEAD
from continuum.errors import InputError
from continuum.files.log import NOISE_PAST_ZERO
from continuum.lanes import lane_by_lane
from continuum.mechanics.loads import TipForce
from continuum.mechanics.state import require_solved
from continuum.models.base import Model
from continuum.models.build import model as build_model
from continuum.models.in_scene import RodInScene, Snapshot
from continuum.models.stepping import CHUNK, MOST_STEPS, Dynamics, integrate
from continuum.precision import in_float64, is_traced

_BETWEEN_REPORTS = 8 * CHUNK
_SAME_TIME = 1e-3  # of a step

AnyModel = TypeVar("AnyModel", bound=Model)


class Trajectory(NamedTuple):
    """What `simulate` found."""

    times: np.ndarray  # (n,) [s]
    tip: Any  # (n, 3): the tracked marker in the world frame [m]


def simulate(
    arm: Arm | Model,
    times: ArrayLike,
    pressures: ArrayLike,
    *,
    forces: ArrayLike | None = None,
    progress: Callable[[float], None] | None = None,
) -> Trajectory:
    """Run a pressure program, from rest at its first row. A row's pressures hold until the next.

    `times` is (n,) [s] and `pressures` (n, channels) [Pa]. `forces` (n, 3) [N] act on the tip, in
    the world frame, and hold likewise. Given a Model in place of an Arm, the result can be
    differentiated in the model, the pressures and the forces. `progress` is told the share that is
    done.
    """
    model = build_model(arm) if isinstance(arm, Arm) else arm
    times = np.asarray(times, dtype=float)
    if forces is not None:
        forces = _checked_forces(forces, times)
        model = sized_for(model, forces)
    return Trajectory(times, _tips(model.resized, times, pressures, forces, progress))


@in_float64
def _checked_forces(forces: ArrayLike, times: np.ndarray) -> Any:
    """None if they are all zero, so that such a program suits any model and costs nothing."""
    values = (jnp if is_traced(forces) else np).asarray(forces, dtype=float)
    if values.shape != (times.size, 3):
        raise InputError(
            f"{times.size} times do not go with forces of shape {values.shape}: "
            "give one row of fx, fy and fz for each time."
        )
    if is_traced(values):
        return values
    if not np.isfinite(values).all():
        raise InputError("the forces must be finite numbers, in N.")
    return values if values.any() else None


def sized_for(model: AnyModel, forces: Any) -> AnyModel:
    """With the resolution that (n, 3) tip forces [N] need, if any. A model may refuse them."""
    if forces is None:
        return model
    largest: Any = np.zeros(3) if is_traced(forces) else forces[(forces**2).sum(1).argmax()]
    fine = model.with_loads(*model.loads, TipForce(largest)).resized
    same = getattr(fine, "resolution", None) == getattr(model, "resolution", None)
    return model if same else dataclasses.replace(fine, loads=model.loads)


@in_float64
def _tips(
    model: Model,
    times: np.ndarray,
    pressures: ArrayLike,
    forces: Any,
    progress: Callable[[float], None] | None,
) -> Any:
    program = model.checked(pressures, NOISE_PAST_ZERO)  # a program is often a log
    if not model.is_traced and not is_traced((program, forces)):
        return simulate_readings(model, times, program, times, progress=progress, forces=forces)
    rows, steps, clock = _schedule(model, times, program)
    first, commands = program[0], program[rows]
    if forces is not None:
        forces = jnp.asarray(forces)
        first = jnp.append(first, forces[0])
        commands = jnp.hstack([commands, _step_forces(model, times, forces, clock, jnp)])
    tips = require_solved(*_rollout(model.unsized, first, commands, steps))
    shifted = times - times[0] - _shift(model)
    return jax.vmap(jnp.interp, (None, None, 1), 1)(shifted, clock, tips)


@jax.jit
def _rollout(model: Model, first: Array, commands: Array, steps: Array) -> tuple[Array, Array]:
    """From rest at `first`: the marker before and after each step, and the final Status."""

    @lane_by_lane
    def run(dynamics: Dynamics, first: Array, commands: Array, steps: Array) -> tuple[Array, Array]:
        last, tips = integrate(dynamics, dynamics.start(first), commands, steps)
        return tips, last.status

    return run(model.dynamics(), first, commands, steps)


def simulate_readings(
    model: Model,
    times: np.ndarray,
    program: np.ndarray,
    when: np.ndarray,
    observe: Callable[[np.ndarray], np.ndarray] | None = None,
    progress: Callable[[float], None] | None = None,
    forces: np.ndarray | None = None,
) -> np.ndarray:
    """As `simulate`, but (m, k) readings at the times `when` (m,), and with no derivatives.

    `observe` makes readings (n, k) of the model's coordinates (n, ...). The default is the marker.
    The model must be `sized_for` any `forces`.
    """
    rows, steps, clock = _schedule(model, times, program)
    stepper = model.stepper
    pushes = None if forces is None else _step_forces(model, times, forces, clock, np)
    last, first = stepper.rest(program[0] if forces is None else np.append(program[0], forces[0]))
    seen = [observe(np.asarray(last.state.motion.shape)[None]) if observe else first[None]]
    for begin in range(0, len(rows), _BETWEEN_REPORTS):
        chunk = slice(begin, begin + _BETWEEN_REPORTS)
        commands = program[rows[chunk]]
        if pushes is not None:
            commands = np.hstack([commands, pushes[chunk]])
        last, tips, q = stepper.run(last, commands, steps[chunk])
        seen.append(observe(q) if observe else tips)
        if progress:
            progress(min(1.0, (begin + _BETWEEN_REPORTS) / len(rows)))
    if not observe and (finer := model.refined(last.state)) is not model:
        return simulate_readings(finer, times, program, when, None, progress, forces)
    shifted = when - times[0] - np.asarray(_shift(model))
    return np.column_stack([np.interp(shifted, clock, column) for column in np.vstack(seen).T])


def snapshots(
    model: RodInScene,
    times: ArrayLike,
    pressures: ArrayLike,
    when: ArrayLike | None = None,
    arc_lengths: ArrayLike | None = None,
    *,
    forces: ArrayLike | None = None,
    progress: Callable[[float], None] | None = None,
) -> list[Snapshot]:
    """Run a program as `simulate` does, with a Snapshot of the scene at each of its rows.

    `when` gives other times [s], and `arc_lengths` the backbones' places [m].
    """
    times = np.asarray(times, dtype=float)
    when = times if when is None else np.asarray(when, dtype=float)
    if not isinstance(model, RodInScene):
        raise InputError("snapshots are of a scene. Build the model with `scene`.")
    checked = None if forces is None else _checked_forces(forces, times)
    model, program = sized_for(model, checked).resized, model.checked(pressures, NOISE_PAST_ZERO)
    rows, _, clock = _schedule(model, times, program)
    # Steps end at those times too. A step far shorter than the others would be lost in rounding.
    stops = np.clip(when - times[0] - np.asarray(_shift(model)), 0, clock[-1])
    edges = np.union1d(clock, stops)
    edges = edges[np.diff(edges, prepend=-np.inf) > _SAME_TIME * model.time_step]
    middles = (edges[:-1] + edges[1:]) / 2
    first, commands = program[0], program[rows[np.searchsorted(clock, middles) - 1]]
    if checked is not None:
        first = np.append(first, checked[0])
        commands = np.hstack([commands, _step_forces(model, times, checked, edges, np)])
    counts, steps = np.searchsorted(edges, stops, side="right") - 1, np.diff(edges)

    last, done, taken = model.stepper.rest(first)[0], 0, {}
    for count in np.unique(counts):
        if count > done:
            last = model.stepper.run(last, commands[done:count], steps[done:count]).last
        done, taken[count] = count, model.snapshot(last.state, arc_lengths)
        if progress:
            progress(count / max(counts.max(), 1))
    if (finer := model.refined(last.state)) is not model:
        return snapshots(
            finer, times, program, when, arc_lengths, forces=checked, progress=progress
        )
    return [taken[count] for count in counts]


def _step_forces(
    model: Model, times: np.ndarray, forces: Any, clock: np.ndarray, xp: ModuleType
) -> Any:
    """(steps, 3): the mean force in each step [N].

    The whole response is shifted by the pressures' delay afterwards. Forces have a delay of their
    own, so here they are shifted by the difference.
    """
    since = times - times[0]
    edges = clock + _shift(model) - model.drive.force_delay
    row = (xp.searchsorted(since, edges, side="right") - 1).clip(0)
    impulses = xp.cumsum(forces[:-1] * np.diff(since)[:, None], axis=0)
    impulses = xp.vstack([np.zeros(3), impulses])[row]
    impulses += forces[row] * (edges - xp.asarray(since)[row])[:, None]
    return xp.diff(impulses, axis=0) / np.diff(clock)[:, None]


def _delays_commands(model: Model) -> bool:
    """Whether the delay goes on the commands, as a scene's paths must keep to their own times."""
    has_paths = isinstance(model, RodInScene) and model.world.times.shape[1] > 1
    return has_paths and not is_traced(model.drive.delay)


def _shift(model: Model) -> Any:
    """The delay that goes on the whole response [s]."""
    return 0.0 if _delays_commands(model) else model.drive.delay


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
    if gaps.sum() > MOST_STEPS * model.time_step:
        raise InputError(
            f"the program lasts {gaps.sum():g} s, and this arm's limit is "
            f"{MOST_STEPS * model.time_step:g} s. Check the unit of time."
        )
    if _delays_commands(model):
        starts = np.clip(times[1:] + np.asarray(model.drive.delay), times[0], times[-1])
        gaps = np.diff([times[0], *starts, times[-1]])
    elif is_traced(model.drive.delay) or np.asarray(model.drive.delay) < 0:
        gaps = np.append(gaps, MAX_LEAD)
    counts = np.ceil(gaps / model.time_step - 1e-6).astype(int)
    rows = np.repeat(np.arange(len(gaps)), counts)
    steps = gaps[rows] / counts[rows]
    return rows, steps, np.append(0, np.cumsum(steps))
