"""Any model in time, with adaptive step-size control (SUNDIALS, CVODE guide).

A step that fails its error test is halved. After several that pass, two halves are joined again.
So every part is a power of two of the step that was asked for, and ends where that does.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.bounds import Bounds
from continuum.compiled import Packed, as_one_kernel
from continuum.errors import InputError
from continuum.interpreted import interpreted
from continuum.mechanics.actuation import stiffened
from continuum.mechanics.body import Body
from continuum.mechanics.state import MOST_TRACED_STEPS, State, Status, require_solved
from continuum.precision import is_traced

DEFAULT_TOLERANCE = 2e-4  # see `Model.with_tolerance`
CHUNK = 128  # steps a call: one compiled length serves every program and every rig
MOST_STEPS = 20_000_000
_FINEST = 2**14  # the most parts that a step is split into: a thin tip cracks like a whip
_JOIN_AFTER = 6  # parts that must pass in a row
# Steps in a period of the lowest mode. Damping allows fewer, as it cuts short the ringing of the
# higher modes, and with it their error of phase.
_STEPS_UNDAMPED, _STEPS_DAMPED = 120, 40
_LONGEST_STEP = 0.01  # [s]

Record = TypeVar("Record")


class Dynamics(Protocol):
    """A model as the integrator takes it. It is a pytree, and checks nothing.

    `commands` are the (channels,) pressures [Pa]. For a model that bears loads, three more columns
    may follow: a force on the tip, in the world frame [N].
    """

    @property
    def usual_parts(self) -> int:
        """The most parts that its steps are split into on average, for `integrate` to make room."""

    def start(self, commands: Array) -> State:
        """The state after holding `commands` for ever."""

    def advance(self, state: State, commands: Array, dt: Array) -> State:
        """One step of `dt` seconds. If that is too long, the status is STEP_TOO_LONG."""

    def marker(self, shape: Array) -> Array:
        """(3,): the tracked marker in the world frame [m]."""


@runtime_checkable
class KeepsMatrix(Dynamics, Protocol):
    """Dynamics whose state holds an iteration matrix, which serves many steps."""

    def has_matrix(self, state: State, dt: Array) -> Array:
        """Whether the state's matrix will do for `advance`."""

    def with_matrix(self, state: State, commands: Array, dt: Array) -> State:
        """The state with a matrix that will do."""

    def repeat(self, state: State, after: State, commands: Array, dt: Array) -> State:
        """As `advance` to the known state `after`, but differentiable, and with no matrix."""


class AdaptiveState(NamedTuple):
    """A state, with that of the step-size control."""

    state: State
    part: Array  # the length of the next try, in finest parts of a step
    passed: Array  # tries in a row at that length


class Steps(NamedTuple):
    """What `Stepper.run` found."""

    last: AdaptiveState
    tips: np.ndarray  # (steps, 3): the marker after each [m]
    q: np.ndarray  # (steps, ...)


def choose_time_step(body: Body, bounds: Bounds) -> float:
    """A small share of the lowest mode's period [s], at half of the highest pressures."""
    elastic, gravity = stiffened(body, bounds.upper / 2).fundamental_mode()
    period = math.tau / math.sqrt(elastic + abs(gravity))
    damped = math.sqrt(float(body.retardation.min()) * period / 25)
    step = max(period / _STEPS_UNDAMPED, min(damped, period / _STEPS_DAMPED))
    # One of a few round values, which divide the usual sample times and share compiled code.
    decade = 10 ** math.floor(math.log10(step))
    return min(max(f * decade for f in (1, 2, 2.5, 5) if f * decade <= step * 1.001), _LONGEST_STEP)


class Stepper:
    """A model's steps, compiled so that a call costs microseconds. They have no derivatives."""

    def __init__(self, dynamics: Dynamics) -> None:
        self._dynamics = dynamics
        self._packed: dict[tuple[Callable[..., Any], int], Packed] = {}
        self._latest_rest: tuple[bytes, Any] | None = None  # most programs start vented

    def _compiled(self, function: Callable[..., Any], commands: np.ndarray) -> Packed:
        """Commands with a force and without one each have their own code."""
        key = function, commands.shape[-1]
        if key not in self._packed:
            self._packed[key] = Packed(function, self._dynamics)
        return self._packed[key]

    def tip(self, pressures: np.ndarray) -> Array:
        """The marker alone, as `rest` gives it but with less to carry out of XLA."""
        tip = self._compiled(_tip, pressures).flat(pressures)
        if math.isnan(np.asarray(tip)[0]):
            self.rest(pressures)  # raises, with the cause
        return tip

    def rest(self, commands: np.ndarray) -> tuple[AdaptiveState, np.ndarray]:
        """After holding the commands of a `Dynamics` for ever, and the marker there [m]."""
        key, latest = np.asarray(commands, dtype=float).tobytes(), self._latest_rest
        if not latest or latest[0] != key:
            start, tip = self._compiled(at_rest, commands)(commands)
            latest = self._latest_rest = key, (require_solved(start, start.state.status), tip)
        return latest[1]

    def run(self, last: AdaptiveState, commands: np.ndarray, steps: np.ndarray) -> Steps:
        """Hold each of n rows of such commands for its one of (n,) steps [s]."""
        results = []
        for begin in range(0, len(steps), CHUNK):
            count, table = min(CHUNK, len(steps) - begin), np.zeros((CHUNK, 1 + commands.shape[1]))
            table[:count, 0] = steps[begin : begin + count]
            table[:count, 1:] = commands[begin : begin + count]
            last, rows = self._compiled(_steps, commands)(last, table)
            results.append(require_solved(rows[:count], last.state.status))
        rows = np.concatenate(results)
        return Steps(last, rows[:, :3], rows[:, 3:].reshape(-1, *last.state.motion.shape.shape))


class OneRunStepper(Stepper):
    """It compiles only the steps, which saves seconds. Finding a rest takes some milliseconds."""

    def __init__(self, model: Any) -> None:
        super().__init__(_interpreted_dynamics(model))

    def rest(self, commands: np.ndarray) -> tuple[AdaptiveState, np.ndarray]:
        start, tip = _interpreted_rest(self._dynamics, np.asarray(commands, float))
        return require_solved(start, start.state.status), tip


_interpreted_dynamics = interpreted(lambda model: model.dynamics())
_interpreted_rest = interpreted(lambda dynamics, commands: at_rest(dynamics, commands))


def split(dt: Any, longest: float) -> tuple[Any, Any]:
    """Equal steps (n,) [s] that add up to `dt`, padded with zeros, and whether that can be done."""
    if is_traced(dt):
        count: Any = jnp.maximum(jnp.ceil(dt / longest - 1e-6), 1)
        steps = jnp.where(np.arange(MOST_TRACED_STEPS) < count, dt / count, 0.0)
        possible = (dt >= 0) & (count <= MOST_TRACED_STEPS)
        return jnp.where(possible, steps, 0.0), possible
    if not 0 <= dt <= MOST_STEPS * longest:
        raise InputError(f"dt must be from 0 to {MOST_STEPS * longest:g} s, not {dt}.")
    count = max(math.ceil(dt / longest - 1e-6), 1)
    return np.full(count, dt / count), True


def whole_steps(state: State) -> AdaptiveState:
    return AdaptiveState(state, jnp.array(_FINEST), jnp.array(0))


def at_rest(model: Dynamics, commands: Array) -> tuple[AdaptiveState, Array]:
    state = model.start(commands)
    return whole_steps(state), model.marker(state.motion.shape)


def _tip(model: Dynamics, pressures: Array) -> Array:
    start, tip = at_rest(model, pressures)
    return jnp.where(start.state.status == Status.SOLVED, tip, jnp.nan)


def _steps(model: Dynamics, last: AdaptiveState, table: Array) -> tuple[AdaptiveState, Array]:
    """The marker and q after each row of step and commands that has a step."""

    def record(rows: Array, row: Array, _: Array, state: State, __: Array) -> Array:
        return rows.at[row].set(jnp.append(model.marker(state.motion.shape), state.motion.shape))

    blank = jnp.zeros((CHUNK, 3 + last.state.motion.shape.size))
    return adaptive_steps(model, last, table[:, 1:], table[:, 0], record, blank)


def adaptive_steps(
    model: Dynamics,
    start: AdaptiveState,
    commands: Array,
    steps: Array,
    record: Callable[[Record, Array, Array, State, Array], Record],
    blank: Record,
) -> tuple[AdaptiveState, Record]:
    """Take the steps above zero. After each try, `record(so_far, row, share, state, accepted)`."""
    total = (steps > 0).sum() * _FINEST

    def attempt(carry: tuple[Array, AdaptiveState, Record]) -> tuple[Array, AdaptiveState, Record]:
        done, (state, part, passed), so_far = carry
        row, share = done // _FINEST, part / _FINEST
        after = model.advance(state, commands[row], share * steps[row])
        accepted = (after.status != Status.STEP_TOO_LONG) | (part == 1)
        pair = (each._replace(matrix=()) for each in (after, state))
        state = jax.tree.map(lambda new, old: jnp.where(accepted, new, old), *pair)
        state = state._replace(matrix=after.matrix)
        done += accepted * part
        join = accepted & (passed >= _JOIN_AFTER) & (part < _FINEST) & (done % (2 * part) == 0)
        part = jnp.where(join, 2 * part, jnp.where(accepted, part, part // 2))
        passed = jnp.where(accepted & ~join, passed + 1, 0)
        return done, AdaptiveState(state, part, passed), record(so_far, row, share, after, accepted)

    def unfinished(carry: tuple[Array, AdaptiveState, Record]) -> Array:
        return (carry[0] < total) & (carry[1].state.status == Status.SOLVED)

    if not isinstance(model, KeepsMatrix):
        return jax.lax.while_loop(unfinished, attempt, (jnp.array(0), start, blank))[1:]

    def next_step(done: Array, last: AdaptiveState) -> tuple[Array, Array]:
        return commands[done // _FINEST], last.part / _FINEST * steps[done // _FINEST]

    # Factorising calls LAPACK, so it stays outside the loop that runs as one kernel.
    def stretch(carry: tuple[Array, AdaptiveState, Record]) -> tuple[Array, AdaptiveState, Record]:
        done, last, so_far = carry
        last = last._replace(state=model.with_matrix(last.state, *next_step(done, last)))

        def matrix_holds(now: tuple[Array, AdaptiveState, Record]) -> Array:
            # One try is always made. If rounding had the two tests disagree, no loop would end.
            untried = (now[0] == done) & (now[1].part == last.part)
            holds = model.has_matrix(now[1].state, next_step(*now[:2])[1])
            return unfinished(now) & (untried | holds)

        loop = as_one_kernel(lambda carry: jax.lax.while_loop(matrix_holds, attempt, carry))
        return loop((done, last, so_far))

    return jax.lax.while_loop(unfinished, stretch, (jnp.array(0), start, blank))[1:]
