"""Bounded damped least squares, in the pressures and the model's shape at once.

The model is never settled on the way: each iteration takes one Newton step toward rest and one
toward the goals, and the costly tangent is renewed only once the arm has moved on from it.
Pressures are handled as fills: shares of their limits.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from continuum.inverse.search.bounded import bounded_step
from continuum.inverse.search.residuals import Layout
from continuum.models.balance import Tangent
from continuum.models.base import Frame
from continuum.models.physics.drive import Drive
from continuum.models.physics.rotations import apply_to_columns, compose, rotate

_MAX_ITERATIONS = 120
# Sizes of a change of shape [rad].
_TRUSTED = 0.2  # beyond this a correction is too rough to judge the goals by
_STALE = 0.15  # how far the arm may move on from its tangent
_LONGEST = 0.6
_LONGEST_FILL = 0.5
_ROUGHEST = 1e-6  # that the model's own balance may be left [m]


class Setting(NamedTuple):
    balance: Any
    drive: Drive | None  # None where pressures act just as they are
    frame: Frame


class Task(NamedTuple):
    fill: Any  # (channels,), within the bounds
    shape: Any  # a guess of the shape there
    low: Any  # (channels,)
    high: Any
    tolerance: Any  # [m]. If infinite, the model is only evaluated, with an exact Jacobian
    numbers: Any  # of the goals


class Found(NamedTuple):
    fill: Any
    shape: Any
    error: Any  # the norm of the residuals [m]. Infinite if no stable pose was found
    tip: Any  # (3,) [m]
    jacobian: Any  # (m, channels) of the residuals in the fills [m]; slightly stale


class _Search(NamedTuple):
    fill: Array  # to try next
    shape: Array
    best: Found
    tangent: Tangent
    drift: Array  # how far `shape` is from where the tangent was taken. Infinite: renew it
    damping: Array
    excused: Array  # the next pose counts as the best, whatever its error
    finished: Array
    left: Array  # iterations


class _Move(NamedTuple):
    fill: Array
    shape: Array
    size: Array  # [rad]
    gain: Array  # that the linear model promises in the error [m]


def descend(layout: Layout, setting: Setting, task: Task) -> Found:
    balance, limits = setting.balance, jnp.array(layout.outline.limits)
    length, looking = layout.outline.length, jnp.isinf(task.tolerance)

    def acting_at(fill: Array) -> Array:
        return setting.drive.settled(fill * limits) if setting.drive else fill * limits

    def linearise(fill: Array, acting: Array, shape: Array) -> Tangent:
        """In the fills, and in the world frame."""
        tangent = balance.linearise(shape, acting)
        rates = jax.jacfwd(acting_at)(fill)
        moves, turns = (apply_to_columns(setting.frame.rotation, p @ rates) for p in tangent[1:3])
        return Tangent(tangent.shape @ rates, moves, turns, tangent.own)

    def evaluate(
        fill: Array, acting: Array, shape: Array, tangent: Tangent
    ) -> tuple[Found, Array, Array]:
        near = balance.correct(tangent, shape, acting)

        frame = setting.frame
        positions = rotate(frame.rotation, near.positions) + frame.origin
        rotations = compose(frame.rotation, near.rotations)

        def residuals(change: Array) -> tuple[Array, Any]:
            x, y, z = jnp.split(tangent.turns @ change, 3, axis=1)
            top, middle, bottom = rotations[:, 0], rotations[:, 1], rotations[:, 2]
            turned = jnp.stack(
                [y * bottom - z * middle, z * top - x * bottom, x * middle - y * top], 1
            )
            poses = positions + tangent.moves @ change, rotations + turned, (fill + change) * limits
            values, tip = layout.residuals(task.numbers, frame.marker, *poses)
            return values, (values, tip)

        jacobian, (values, tip) = jax.jacfwd(residuals, has_aux=True)(jnp.zeros_like(fill))
        error = jnp.sqrt((values**2).sum())
        return Found(fill, near.shape, error, tip, jacobian), values, near.slack

    def propose(here: Found, values: Array, tangent: Tangent, damping: Array) -> _Move:
        fill, jacobian = here.fill, here.jacobian
        scale = (jacobian**2).sum() / len(fill) + 1e-30
        step = bounded_step(jacobian, -values, task.low - fill, task.high - fill, damping * scale)
        gain = here.error - jnp.sqrt(((values + rotate(jacobian, step)) ** 2).sum())
        change = rotate(tangent.shape, step)
        size = balance.size(change)
        share = 1 / jnp.maximum(size / _LONGEST, jnp.abs(step).max() / _LONGEST_FILL).clip(1)
        fill = jnp.clip(fill + share * step, task.low, task.high)
        return _Move(fill, here.shape + share * change, share * size, gain)

    def iterate(search: _Search) -> _Search:
        fill, shape, best = search[:3]
        renew, acting = search.drift > _STALE, acting_at(fill)
        tangent = jax.lax.cond(
            renew, lambda: linearise(fill, acting, shape), lambda: search.tangent
        )
        here, values, slack = evaluate(fill, acting, shape, tangent)
        drift = jnp.where(renew, 0.0, search.drift) + slack

        rough = slack > _TRUSTED
        sound = (slack <= _TRUSTED) & jnp.isfinite(here.error + here.jacobian.sum())
        better = sound & ((here.error < best.error) | search.excused)
        failed = ~rough & ~better
        eased = jnp.where(better & ~search.excused, search.damping / 6, search.damping).clip(1e-10)
        damping = jnp.where(failed, jnp.maximum(10 * search.damping, 1e-3), eased)
        move = propose(here, values, tangent, damping)

        # A pose stands only once what is left of its correction cannot matter.
        exact = length * slack * (drift + 0.01) < jnp.minimum(task.tolerance / 10, _ROUGHEST)
        current, met = renew & (slack < 1e-3), here.error < 0.8 * task.tolerance
        stalled = current & (move.gain < 1e-3 * task.tolerance + 1e-5 * here.error)
        arrived = better & (met | stalled)
        moving = better & ~arrived
        slow = looking | (moving & ~search.excused & (here.error > 0.4 * best.error))

        # Go on, or back to the best, or else stay and let the shape catch up.
        caught_up = shape + (here.shape - shape) / (slack / _LONGEST).clip(1)
        return _Search(
            fill=jnp.select([moving, failed], [move.fill, best.fill], fill),
            shape=jnp.select([moving, failed], [move.shape, best.shape], caught_up),
            best=jax.tree.map(lambda new, old: jnp.where(better, new, old), here, best),
            tangent=tangent,
            drift=jnp.where(better & ~slow, drift + moving * move.size, jnp.inf),
            damping=damping,
            excused=failed | arrived | (rough & search.excused),
            finished=arrived & exact & (current | ~looking),
            left=jnp.where(failed & search.excused, 0, search.left - 1),
        )

    def blank(function: Any, *arguments: Any) -> Any:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *arguments))

    tangent = blank(linearise, task.fill, task.fill, task.shape)
    best = blank(evaluate, task.fill, task.fill, task.shape, tangent)[0]
    best = best._replace(fill=task.fill, shape=task.shape, error=jnp.array(jnp.inf))
    start = map(jnp.array, (jnp.inf, 1e-5, True, False, _MAX_ITERATIONS))
    first = _Search(task.fill, task.shape, best, tangent, *start)
    last = jax.lax.while_loop(lambda search: ~search.finished & (search.left > 0), iterate, first)
    # A search that was cut short has no exact pose, and must not pass for a solution.
    floor = jnp.where(last.finished, 0.0, 1.01 * task.tolerance)
    return last.best._replace(error=jnp.maximum(last.best.error, floor))
