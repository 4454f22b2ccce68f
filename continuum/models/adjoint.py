"""A motion that can be differentiated, in forward or reverse mode.

The step-size control is a loop of varying length, which has no reverse derivative. So where a
derivative is wanted, the parts that the steps were split into are recorded, and then differentiated
one by one. In reverse mode that is the discrete adjoint method.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.mechanics.state import State, Status
from continuum.models.stepping import Dynamics, KeepsMatrix, adaptive_steps, whole_steps

_SPARE_STEPS = 32  # for which the record has room, beyond those that were asked for


@jax.custom_jvp
def integrate(model: Dynamics, start: State, commands: Array, steps: Array) -> tuple[State, Array]:
    """As `Stepper.run`, but differentiable: the last state, and markers from the first on."""
    tips = jnp.tile(model.marker(start.motion.shape), (len(steps) + 1, 1))
    if not len(steps):
        return start, tips

    def record(tips: Array, row: Array, _: Array, state: State, __: Array) -> Array:
        return tips.at[row + 1].set(model.marker(state.motion.shape))

    end, tips = adaptive_steps(model, whole_steps(start), commands, steps, record, tips)
    return end.state, tips


@integrate.defjvp
def _integrate_jvp(primals: Any, tangents: Any) -> Any:
    return jax.jvp(_by_parts, primals, tangents)


def _by_parts(model: Dynamics, start: State, commands: Array, steps: Array) -> tuple[State, Array]:
    last, ends = start, start.motion.shape[None]
    if len(steps):
        last, parts = _parts(model, start, commands, steps)
        counts = jnp.searchsorted(parts.rows, np.arange(len(steps) + 1))  # of parts before each
        ends = parts.states.motion.shape[counts]
    return last, jax.lax.map(jax.checkpoint(model.marker), ends)


class _Parts(NamedTuple):
    """The parts that were accepted, in order, and then padding."""

    rows: Any  # (n,): the step that each is part of. For padding, the number of steps
    shares: Array  # (n,) of that step
    states: State  # n + 1 of them, before and after each, with no matrix


@jax.custom_jvp
def _parts(model: Dynamics, start: State, commands: Array, steps: Array) -> tuple[State, _Parts]:
    room = model.usual_parts * (len(steps) + _SPARE_STEPS)

    def record(so_far: Any, row: Array, share: Array, state: State, accepted: Array) -> Any:
        count, (rows, shares, states) = so_far
        after = state._replace(matrix=())
        states = jax.tree.map(lambda each, new: each.at[count + 1].set(new), states, after)
        return count + accepted, _Parts(
            rows.at[count].set(row), shares.at[count].set(share), states
        )

    states = jax.tree.map(
        lambda leaf: jnp.broadcast_to(leaf, (room + 1, *jnp.shape(leaf))), start._replace(matrix=())
    )
    blank = jnp.array(0), _Parts(jnp.full(room, len(steps)), jnp.ones(room), states)
    end, (count, parts) = adaptive_steps(model, whole_steps(start), commands, steps, record, blank)
    status = jnp.where(count > room, Status.STEP_TOO_LONG, end.state.status)
    return end.state._replace(status=status), parts


@_parts.defjvp
def _parts_jvp(primals: Any, tangents: Any) -> Any:
    (model, _, commands, steps), (last, parts) = primals, _parts(*primals)
    d_model, d_start, d_commands, d_steps = tangents

    @jax.checkpoint
    def repeat(d_state: State, index: Array) -> tuple[State, State]:
        row, share = parts.rows[index], parts.shares[index]
        before, after = (
            jax.tree.map(lambda x, i=i: x[i], parts.states) for i in (index, index + 1)
        )

        def part(model: Dynamics, state: State, commands: Array, dt: Array) -> State:
            if isinstance(model, KeepsMatrix):
                return model.repeat(state, after, commands, share * dt)
            return model.advance(state, commands, share * dt)

        given = model, before, commands[row], steps[row]
        changes = d_model, d_state, d_commands[row], d_steps[row]
        d_state = jax.lax.cond(
            row < len(steps), lambda: jax.jvp(part, given, changes)[1], lambda: d_state
        )
        return d_state, d_state

    d_first = d_start._replace(matrix=())
    d_last, d_states = jax.lax.scan(repeat, d_first, jnp.arange(len(parts.rows)))
    d_states = jax.tree.map(_prepended, d_first, d_states)
    d_parts = _Parts(np.zeros(len(parts.rows), jax.dtypes.float0), 0 * parts.shares, d_states)
    return (last, parts), (d_last._replace(matrix=d_start.matrix), d_parts)


def _prepended(first: Array, others: Array) -> Any:
    if first.dtype == jax.dtypes.float0:  # the tangent of a whole number
        return np.zeros((len(others) + 1, *first.shape), first.dtype)
    return jnp.concatenate([first[None], others])
