"""Inverse kinematics by the Levenberg-Marquardt method, or damped least squares (Buss 2004).

Each step minimises |r + J du|^2 + damping |du|^2 within the bounds on the normalised pressures u,
where r holds the goals' residuals. The model is never solved to rest on the way: each iteration
takes one Newton step toward equilibrium and one toward the goals, and the costly tangent is renewed
only once the arm has moved on from it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.compiled import as_one_kernel
from continuum.inverse.bounded_least_squares import bounded_step
from continuum.inverse.residuals import GoalLayout
from continuum.mechanics.body import Frame
from continuum.mechanics.drive import Drive
from continuum.models.continuation import Continuation, Corrected, Tangent
from continuum.rotations import apply_to_columns

_MAX_ITERATIONS = 120
# Sizes of a change of the coordinates q [rad].
_ROUGH = 0.2  # beyond this a correction is too large to judge the goals by
_STALE = 0.15  # how far the arm may move on from its tangent
_CURRENT = 1e-3  # with a smaller correction, a new tangent is as good as exact
_LONGEST = 0.6
_LONGEST_IN_U = 0.5
_EQUILIBRIUM_ERROR = 1e-6  # the most that an answer's pose may be from rest [m]
# Against the mean squared column of J: at first, at least, and at least after a failed step.
_FIRST_DAMPING, _LEAST_DAMPING, _DAMPING_AFTER_FAILURE = 1e-5, 1e-10, 1e-3
_SLOW = 0.4  # a step that leaves more than this share of the error renews the tangent


class Constants(NamedTuple):
    """What the iteration needs of a model."""

    continuation: Continuation
    drive: Drive | None  # None where the effective pressures are the commands
    frame: Frame


class Start(NamedTuple):
    """Where an iteration starts, and what it is to do. Outside XLA, it has a row for each."""

    u: Any  # (channels,), within the bounds
    q: Any  # a guess of the coordinates there
    low: Any  # (channels,): the bounds on u
    high: Any
    tolerance: Any  # [m]. If infinite, the model is only evaluated, with an exact Jacobian
    numbers: Any  # of the goals


class Result(NamedTuple):
    """Where an iteration ended. Outside XLA, each field has a row for each start."""

    u: Any
    q: Any
    error: Any  # the norm of the residuals [m]. Infinite if no stable pose was found
    tip: Any  # (3,) [m]
    jacobian: Any  # (m, channels) of the residuals in u [m]; slightly stale

    @property
    def worst(self) -> float:
        """The largest error of any row [m]."""
        return float(self.error[0] if len(self.error) == 1 else self.error.max(initial=0.0))

    def take(self, rows: Any) -> "Result":
        return Result._make(part[rows] for part in self)

    def with_rows(self, rows: Any, others: "Result") -> "Result":
        parts = [part.copy() for part in self]
        for part, other in zip(parts, others, strict=True):
            part[rows] = other
        return Result._make(parts)

    @staticmethod
    def concatenate(parts: Sequence["Result"]) -> "Result":
        return Result._make(map(np.concatenate, zip(*parts, strict=True)))


class _Iterate(NamedTuple):
    u: Array  # to try next
    q: Array
    best: Result
    drift: Array  # how far q is from where the tangent was taken. Infinite: renew it
    damping: Array
    accept: Array  # the next pose counts as the best, whatever its error
    finished: Array
    left: Array  # iterations


class _Step(NamedTuple):
    u: Array
    q: Array
    size: Array  # [rad]
    decrease: Array  # of the error, as the linear model predicts it [m]


def _norm(array: Array) -> Array:
    return jnp.sqrt(jnp.vdot(array, array))


def minimise(layout: GoalLayout, constants: Constants, start: Start) -> Result:
    """For one start, under jit."""
    (continuation, drive, frame), bounds = constants, layout.structure.bounds
    length, only_evaluating = layout.structure.length, jnp.isinf(start.tolerance)

    def effective(u: Array) -> Array:
        return drive.static_map(bounds.denormalise(u)) if drive else bounds.denormalise(u)

    def linearise(u: Array, near: Any) -> Tangent:
        """In u, and in the world frame."""
        tangent = continuation.tangent(near)
        rates = jax.jacfwd(effective)(u)
        q, moves, turns = (part @ rates if drive else part * bounds.span for part in tangent[:3])
        moves, turns = (apply_to_columns(frame.rotation, part) for part in (moves, turns))
        return Tangent(q, moves, turns, tangent.cache)

    def evaluate(u: Array, pose: Corrected, tangent: Tangent) -> tuple[Result, Array]:
        """Also the residuals."""

        def residuals(*poses_and_pressures: Array) -> tuple[Array, Array]:
            return layout.residuals(start.numbers, frame.marker, *poses_and_pressures)

        positions, rotations = frame.to_world(pose.positions, pose.rotations)
        (values, tip), slope = jax.linearize(residuals, positions, rotations, bounds.denormalise(u))
        turned = jnp.cross(tangent.turns[:, :, None], rotations[..., None], axis=1)
        jacobian = jax.vmap(slope, -1, -1)(tangent.moves, turned, np.diag(bounds.span))[0]
        return Result(u, pose.q, _norm(values), tip, jacobian), values

    def propose(here: Result, values: Array, tangent: Tangent, damping: Array) -> _Step:
        u, jacobian = here.u, here.jacobian
        scale = jnp.vdot(jacobian, jacobian) / len(u) + 1e-30
        du = bounded_step(jacobian, -values, start.low - u, start.high - u, damping * scale)
        decrease = here.error - _norm(values + jacobian @ du)
        dq = tangent.q @ du
        size = continuation.size(dq)
        share = 1 / jnp.maximum(size / _LONGEST, jnp.abs(du).max() / _LONGEST_IN_U).clip(1)
        u = jnp.clip(u + share * du, start.low, start.high)
        return _Step(u, here.q + share * dq, share * size, decrease)

    def near(u: Array, q: Array) -> Any:
        return continuation.near(q, effective(u))

    def iterate(carry: tuple[_Iterate, Tangent]) -> tuple[_Iterate, Tangent]:
        last, stale = carry
        here = as_one_kernel(near)(last.u, last.q)
        tangent = jax.lax.cond(last.drift > _STALE, lambda: linearise(last.u, here), lambda: stale)
        pose = continuation.correct(tangent, here)
        return as_one_kernel(decide)(last, pose, tangent._replace(cache=None)), tangent

    def decide(last: _Iterate, pose: Corrected, tangent: Tangent) -> _Iterate:
        """Where to go from a corrected pose."""
        (u, q, best), renew, correction = last[:3], last.drift > _STALE, pose.size
        here, values = evaluate(u, pose, tangent)
        drift = jnp.where(renew, 0.0, last.drift) + correction

        rough = correction > _ROUGH
        sound = (correction <= _ROUGH) & jnp.isfinite(here.error + _norm(here.jacobian))
        better = sound & ((here.error < best.error) | last.accept)
        failed = ~rough & ~better
        eased = jnp.where(better & ~last.accept, last.damping / 6, last.damping).clip(
            _LEAST_DAMPING
        )
        damping = jnp.where(failed, jnp.maximum(10 * last.damping, _DAMPING_AFTER_FAILURE), eased)
        step = propose(here, values, tangent, damping)

        # A pose stands only once what is left of its correction cannot matter.
        allowed = jnp.minimum(start.tolerance / 10, _EQUILIBRIUM_ERROR)
        exact = length * correction * (drift + 0.01) < allowed
        current, met = renew & (correction < _CURRENT), here.error < 0.8 * start.tolerance
        stalled = current & (step.decrease < 1e-3 * start.tolerance + 1e-5 * here.error)
        arrived = better & (met | stalled)
        moving = better & ~arrived
        slow = only_evaluating | (moving & ~last.accept & (here.error > _SLOW * best.error))

        # Go on, or back to the best, or else stay and let q catch up.
        caught_up = q + (here.q - q) / (correction / _LONGEST).clip(1)
        return _Iterate(
            u=jnp.where(moving, step.u, jnp.where(failed, best.u, u)),
            q=jnp.where(moving, step.q, jnp.where(failed, best.q, caught_up)),
            best=jax.tree.map(lambda new, old: jnp.where(better, new, old), here, best),
            drift=jnp.where(better & ~slow, drift + moving * step.size, jnp.inf),
            damping=damping,
            accept=failed | arrived | (rough & last.accept),
            finished=arrived & exact & (current | ~only_evaluating),
            left=jnp.where(failed & last.accept, 0, last.left - 1),
        )

    def forms() -> tuple[Tangent, Result]:
        here = near(start.u, start.q)
        tangent = linearise(start.u, here)
        return tangent, evaluate(start.u, continuation.correct(tangent, here), tangent)[0]

    def unfinished(carry: tuple[_Iterate, Tangent]) -> Array:
        return ~carry[0].finished & (carry[0].left > 0)

    tangent, best = jax.tree.map(jnp.zeros_like, jax.eval_shape(forms))
    best = best._replace(u=start.u, q=start.q, error=jnp.array(jnp.inf))
    counters = map(jnp.array, (jnp.inf, _FIRST_DAMPING, True, False, _MAX_ITERATIONS))
    first = _Iterate(start.u, start.q, best, *counters)
    last, _ = jax.lax.while_loop(unfinished, iterate, (first, tangent))
    # An iteration that was cut short has no exact pose, and must not pass for a solution.
    floor = jnp.where(last.finished, 0.0, 1.01 * start.tolerance)
    return last.best._replace(error=jnp.maximum(last.best.error, floor))
