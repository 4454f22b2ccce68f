"""Running programs of pressures, and of forces on the tip, on models."""

import bisect
import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from continuum.arm.description import Arm
from continuum.errors import InputError
from continuum.files.log import NOISE_PAST_ZERO
from continuum.lanes import lane_by_lane
from continuum.mechanics.loads import TipForce, dead_tip_force
from continuum.mechanics.state import Status, require_solved, warn_of_failures
from continuum.models.adjoint import integrate
from continuum.models.base import Model
from continuum.models.batches import Lanes, Runner
from continuum.models.build import model as build_model
from continuum.models.in_scene import RodInScene, Snapshot
from continuum.models.schedule import Schedule, check_times, schedule_for
from continuum.models.stepping import CHUNK, Dynamics, Stepper
from continuum.precision import in_float64, is_traced

_BETWEEN_REPORTS = 8 * CHUNK
_SAME_TIME = 1e-3  # of a step

AnyModel = TypeVar("AnyModel", bound=Model)


class Trajectory(NamedTuple):
    """What `simulate` found."""

    times: np.ndarray  # (n,) [s]
    tip: Any  # (n, 3): the tracked marker in the world frame [m]


class Batch(NamedTuple):
    """What `simulate` found for each lane of a batch."""

    times: np.ndarray  # (n,) [s]
    tip: Any  # (lanes, n, 3) [m]. NaN from where a lane failed
    status: Any  # (lanes,): each a Status, which is zero if solved

    @property
    def failed(self) -> Any:
        """(lanes,): whether each did."""
        return (self.status if is_traced(self.status) else np.asarray(self.status)) != Status.SOLVED

    @property
    def causes(self) -> dict[int, str]:
        """Why each lane failed that did, by its index."""
        statuses = np.asarray(self.status).tolist()
        return {lane: Status(status).cause for lane, status in enumerate(statuses) if status}


def simulate(
    arm: Arm | Model | Sequence[Arm | Model],
    times: ArrayLike,
    pressures: ArrayLike,
    *,
    forces: ArrayLike | None = None,
    progress: Callable[[float], None] | None = None,
) -> Trajectory | Batch:
    """Run a pressure program, from rest at its first row. A row's pressures hold until the next.

    `times` is (n,) [s] and `pressures` (n, channels) [Pa]. `forces` (n, 3) [N] act on the tip, in
    the world frame, and hold likewise. Given a Model in place of an Arm, the result can be
    differentiated in the model, the pressures and the forces. `progress` is told the share that is
    done.

    A list of arms or models, or a first axis of lanes on the pressures or the forces, makes it a
    batch. What is given once serves every lane. A lane that fails is marked, and does not raise.
    """
    times, pressures = _numbers("times", times), _numbers("pressures", pressures)
    forces = None if forces is None else _numbers("forces", forces)
    several = not isinstance(arm, Arm | Model)
    if several or np.ndim(pressures) > 2 or np.ndim(forces) > 2:  # type: ignore[arg-type]
        return Batch(times, *_batch(_models(arm), times, pressures, forces, progress))
    (model,) = _models(arm)
    if forces is not None:
        forces = _checked_forces(forces, times)
        model = sized_for(model, forces)
    return Trajectory(times, _tips(model.resized, times, pressures, forces, progress))


def _numbers(name: str, values: Any) -> Any:
    """As an array. JAX's own stay as they are, since they decide the type of the result."""
    if isinstance(values, jax.Array) and name != "times":
        return values
    try:
        return np.asarray(values, dtype=float)
    except jax.errors.TracerArrayConversionError:
        if name == "times":
            raise
        return in_float64(jnp.asarray)(values)
    except ValueError:
        raise InputError(
            f"the {name} must be numbers, in rows of one length. The programs of a batch share "
            "their times, so repeat the last row of a shorter one."
        ) from None


def _models(arms: Any) -> list[Model]:
    """An arm that is given twice gives the same model."""
    arms = list(arms) if isinstance(arms, Sequence | Iterator | np.ndarray) else [arms]
    built = {}
    for arm in arms:
        if id(arm) in built:
            continue
        if not isinstance(arm, Arm | Model):
            raise InputError("give an arm, a model or a list of them. `load_arm` reads a file.")
        if isinstance(arm, Model) and np.ndim(arm.body.payload):
            raise InputError("this model has a batch axis. Give a list of models, or use jax.vmap.")
        built[id(arm)] = build_model(arm) if isinstance(arm, Arm) else arm
    return [built[id(arm)] for arm in arms]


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
    check_times(times, program.shape)
    return require_solved(*_rollout(model.unsized, schedule_for(model, times), program, forces))


@jax.jit
def _rollout(
    model: Model, schedule: Schedule, program: Array, forces: Array | None
) -> tuple[Array, Array]:
    """Differentiable: the marker at each row, and the final Status."""

    @lane_by_lane
    def run(dynamics: Dynamics, first: Array, commands: Array, steps: Array) -> tuple[Array, Array]:
        last, tips = integrate(dynamics, dynamics.start(first), commands, steps)
        return tips, last.status

    first = program[0] if forces is None else jnp.append(program[0], forces[0])
    commands = schedule.commands(program, forces, jnp)
    tips, status = run(model.dynamics(), first, commands, schedule.steps)
    return schedule.readings(tips, schedule.times, jnp), status


@in_float64
def _batch(
    models: list[Model],
    times: np.ndarray,
    pressures: Any,
    forces: Any,
    progress: Callable[[float], None] | None,
) -> tuple[Any, Any]:
    """The markers (lanes, n, 3) and the statuses (lanes,)."""
    count = _count_lanes(models, times, pressures, forces)
    traced = is_traced((pressures, forces)) or any(model.is_traced for model in models)
    pressures, finite = _for_each_lane(pressures, count)
    if forces is not None:
        forces, finite_forces = _for_each_lane(forces, count)
        finite &= finite_forces
        forces = forces if is_traced(forces) or forces.any() else None

    lanes_of = defaultdict(list)
    for lane, model in enumerate(models * count if len(models) == 1 else models):
        if traced or finite[lane]:
            lanes_of[model].append(lane)
    work = []
    for model, lanes in lanes_of.items():
        model.checked(
            pressures if len(lanes) == count else pressures[np.array(lanes)], NOISE_PAST_ZERO
        )
        work += _by_resolution(model, np.array(lanes), forces)

    tips: Any
    status: Any
    if traced and work:
        tips, status = _traced_lanes(work, times, pressures, forces)
        status = jnp.where(finite, status, Status.NOT_FINITE)
        tips = jnp.where(status[:, None, None] == Status.SOLVED, tips, jnp.nan)
    else:
        runner = Runner(times, pressures, forces)
        runner.run(work, progress)
        tips, status = runner.tips, np.where(finite, runner.status, Status.NOT_FINITE)
    return warn_of_failures(tips, status), status


def _count_lanes(models: list[Model], times: np.ndarray, pressures: Any, forces: Any) -> int:
    """Raises InputError unless the shapes go together."""
    if times.ndim > 1:
        raise InputError(f"the lanes share their times. Give one row of them, not {times.shape}.")
    check_times(times, pressures.shape[1:] if pressures.ndim == 3 else pressures.shape)
    counts = {"arms": len(models), "programs": len(pressures) if pressures.ndim == 3 else 1}
    if forces is not None:
        if forces.shape[-2:] != (len(times), 3) or forces.ndim > 3:
            raise InputError(
                f"{len(times)} times do not go with forces of shape {forces.shape}: "
                "give one row of fx, fy and fz for each time, for one lane or for each."
            )
        counts["sets of forces"] = len(forces) if forces.ndim == 3 else 1
    many = {name: count for name, count in counts.items() if count != 1}
    if len(set(many.values())) > 1:
        given = " and ".join(f"{count} {name}" for name, count in many.items())
        raise InputError(f"there are {given}. Give one for each lane, or one for all.")
    return max(many.values(), default=1)


def _for_each_lane(values: Any, count: int) -> tuple[Any, Any]:
    """(lanes, n, k) with zeros for what is not finite, and whether each lane is without such."""
    xp = jnp if is_traced(values) else np
    values = xp.asarray(values, dtype=float)
    finite = xp.isfinite(values)
    if xp is jnp or not finite.all():
        values = xp.where(finite, values, 0.0)
    whole = xp.ones(count, dtype=bool) & finite.all((-2, -1))
    return xp.broadcast_to(values, (count, *values.shape[-2:])), whole


def _by_resolution(model: Model, lanes: np.ndarray, forces: Any) -> list[Lanes]:
    """Each lane with the model that it would have alone.

    That is slow to choose. But more force never needs less, so bisection finds where it changes.
    """
    if forces is None or is_traced((model.loads, model.frame, forces)):
        return [Lanes(sized_for(model, None if forces is None else forces[0]).resized, lanes)]
    own = forces[lanes]
    largest = own[np.arange(len(own)), (own**2).sum(-1).argmax(1)]
    standing = np.asarray(model.frame.rotation) @ np.asarray(
        dead_tip_force(model.loads, model.frame)
    )
    order = np.linalg.norm(largest + standing, axis=1).argsort()

    @functools.cache
    def sized(place: int) -> Model:
        return sized_for(model, largest[order[place], None]).resized

    def resolution(place: int) -> Any:
        return getattr(sized(place), "resolution", ())

    groups, begin = [], 0
    while begin < len(lanes):
        end = bisect.bisect(range(len(lanes)), resolution(begin), begin, key=resolution)
        groups.append(Lanes(sized(begin), lanes[order[begin:end]]))
        begin = end
    return groups


def _traced_lanes(
    work: list[Lanes], times: np.ndarray, pressures: Any, forces: Any
) -> tuple[Array, Array]:
    found = []
    for model, lanes in work:
        own = pressures[lanes], None if forces is None else forces[lanes]
        schedule = schedule_for(model, times)
        found.append(jax.vmap(_rollout, (None, None, 0, 0))(model.unsized, schedule, *own))
    order = np.concatenate([each.indices for each in work]).argsort()
    return jax.tree.map(lambda *parts: jnp.concatenate(parts)[order], *found)


def simulate_readings(
    model: Model,
    times: np.ndarray,
    program: np.ndarray,
    when: np.ndarray,
    observe: Callable[[np.ndarray], np.ndarray] | None = None,
    progress: Callable[[float], None] | None = None,
    forces: np.ndarray | None = None,
    stepper: Stepper | None = None,
) -> np.ndarray:
    """As `simulate`, but (m, k) readings at the times `when` (m,), and with no derivatives.

    `observe` makes readings (n, k) of the model's coordinates (n, ...). The default is the marker.
    The model must be `sized_for` any `forces`. Any `stepper` must be one of the model's.
    """
    check_times(times, program.shape)
    schedule, stepper = schedule_for(model, times), stepper or model.stepper
    commands, steps = schedule.commands(program, forces), schedule.steps
    last, first = stepper.rest(program[0] if forces is None else np.append(program[0], forces[0]))
    seen = [observe(np.asarray(last.state.motion.shape)[None]) if observe else first[None]]
    for begin in range(0, len(steps), _BETWEEN_REPORTS):
        chunk = slice(begin, begin + _BETWEEN_REPORTS)
        last, tips, q = stepper.run(last, commands[chunk], steps[chunk])
        seen.append(observe(q) if observe else tips)
        if progress:
            progress(min(1.0, (begin + _BETWEEN_REPORTS) / len(steps)))
    if not observe and (finer := model.refined(last.state)) is not model:
        return simulate_readings(finer, times, program, when, None, progress, forces)
    return schedule.readings(np.concatenate(seen), when - times[0])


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
    check_times(times, program.shape)
    schedule = schedule_for(model, times)
    rows, clock = schedule.rows, schedule.clock
    # Steps end at those times too. A step far shorter than the others would be lost in rounding.
    stops = np.clip(when - times[0] - schedule.delay, 0, clock[-1])
    edges = np.union1d(clock, stops)
    edges = edges[np.diff(edges, prepend=-np.inf) > _SAME_TIME * model.time_step]
    middles = (edges[:-1] + edges[1:]) / 2
    first, commands = program[0], program[rows[np.searchsorted(clock, middles) - 1]]
    if checked is not None:
        first = np.append(first, checked[0])
        commands = np.hstack([commands, schedule._replace(clock=edges).mean_forces(checked)])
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
