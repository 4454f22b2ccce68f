"""Geometric solvers, for the arcs of a PCC model with piston chambers. They take a tip position.

- Cyclic coordinate descent, CCD (Advanced Methods in Computer Graphics, Kinematics): each arc in
  turn aims the tip, with all beyond it held rigid.
- The closed form, for one segment, is a single such aim. A marker off the axis takes a few repeats.
- FABRIK (Aristidou and Lasenby 2011), with each arc as two straight links that meet where its end
  tangents cross. One pass drags those corners after the target, from the tip. The next rebuilds the
  arcs through them from the base, each within its pressure bounds.

Positions are in the base frame.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.errors import InputError
from continuum.inverse.bounded_least_squares import bounded_step
from continuum.inverse.levenberg_marquardt import Result
from continuum.inverse.problem import FIRST_GUESS, Problem
from continuum.inverse.solver import POSITION
from continuum.mechanics.actuation import piston_stress
from continuum.mechanics.elasticity import section_law
from continuum.models.base import Model
from continuum.models.pcc import PCC
from continuum.precision import jit64
from continuum.rotations import rotate, unrotate

_MOST_SWEEPS = 200
_STRETCHING = 0.3  # the share that FABRIK takes of the change of length that a sweep asks for


class Joints(NamedTuple):
    """Of S segments."""

    origins: Array  # (S + 1, 3): where each starts, and last the tracked marker [m]
    rotations: Array  # (S + 1, 3, 3): there
    ends: Array  # (S, 3): of each soft part [m]
    strains: Array  # (S, 6)


class Chain(NamedTuple):
    """A PCC model as a chain of arcs."""

    model: Model
    low: Any  # (channels,): the bounds on the normalised pressures u
    high: Any

    def _effective(self, u: Array) -> Array:
        return self.model.drive.static_map(self.model.bounds.denormalise(u))

    def _strains(self, u: Array) -> Array:
        return self.model.equilibrium(self._effective(u))[0]

    def joints(self, u: Array) -> Joints:
        strains, pieces = self._strains(u), range(len(self.model.structure.pieces))
        at, turned = self.model.poses(strains, ((0, 0.0), *((piece, 1.0) for piece in pieces)))
        origins = at[::2].at[-1].add(rotate(turned[-1], self.model.frame.marker))
        return Joints(origins, turned[::2], at[1::2], strains)

    def bent(self, u: Array, index: Array, turn: Array, length: Array) -> Array:
        """The u that brings one segment nearest to an arc: a turn (2,) [rad] over a length [m]."""
        body, model = self.model.body, self.model
        strain = jnp.concatenate([turn, jnp.zeros(3), length[None]]) / body.length[index]
        strains = jnp.broadcast_to(strain.at[5].add(-1.0).at[5].max(-0.5), (len(body.length), 6))
        law = section_law(body, model.structure.hyperelastic)
        # Stress over stiffness and times length: how far the tip would be off [m].
        stiffness = jnp.diag(law.small_strain_stiffness()[index])
        lever = jnp.cumsum(body.length[::-1])[::-1][index] - body.length[index] / 2
        reach = body.length[index] * jnp.stack([lever, lever, 1.0])
        parts = np.array([0, 1, 5])

        def excess(u: Array) -> Array:
            pushed = piston_stress(body, self._effective(u))
            return reach * ((pushed - law.response(strains)[0])[index] / stiffness)[parts]

        def newton(_: int, u: Array) -> Array:
            slopes, own = (
                jax.jacfwd(excess)(u),
                jnp.minimum(body.chamber_segment[:, index] @ body.hoses, 1),
            )
            room = own * (self.low - u), own * (self.high - u)
            return u + bounded_step(slopes, -excess(u), *room, 1e-12 * (slopes**2).sum() + 1e-30)

        # One step is exact, unless a calibration has curved the pressure law.
        return jnp.clip(jax.lax.fori_loop(0, 3, newton, u), self.low, self.high)


def _arc_to(point: Array, straight: Array) -> tuple[Array, Array]:
    """The turn (2,) [rad] and length [m] of the arc that leaves the origin along z, and reaches
    `point` by way of a `straight` [m] at its end."""
    radial = jnp.sqrt(point[0] ** 2 + point[1] ** 2 + 1e-24)
    half = jnp.arctan2(radial, point[2] + straight)
    tangent = jnp.hypot(radial, point[2] + straight) / (2 * jnp.cos(half)) - straight
    return 2 * half * jnp.stack([-point[1], point[0]]) / radial, 2 * tangent * half / jnp.tan(half)


Sweep = Callable[[Chain, Array, Array], Array]  # from u and a target, to better u


def _solve_by_sweeps(problem: Problem, rows: slice, sweep: Sweep) -> Result:
    model = problem.solver.model
    if not isinstance(model, PCC) or problem.targets is None or problem.forms != POSITION:
        raise InputError("this solver is for a target alone, on the pcc model. Use the default.")
    if not model.body.has_only_pistons:
        raise InputError("this solver is for chambers that act as pistons. Use the default.")
    segments_fed = np.count_nonzero(model.body.hoses.T @ model.body.chamber_segment, axis=1)
    if np.any(segments_fed > 1) or np.any(model.body.taper != 1):
        raise InputError(
            "this solver is for segments of one size that share no hose. Use the default."
        )
    chain, targets = Chain(model, problem.low, problem.high), problem.targets[rows]
    middle = np.full((len(targets), len(problem.low)), FIRST_GUESS)
    starts = middle if problem.guesses is None else problem.guesses[rows]
    u = [
        _sweep_until_there(chain, start, target, problem.tolerance, sweep)
        for start, target in zip(problem.within(starts), targets, strict=True)
    ]
    return problem.evaluate(rows, np.array(u), np.zeros((len(u), model.straight().size)))


@functools.partial(jit64, static_argnames="sweep")
def _sweep_until_there(
    chain: Chain, start: Array, target: Array, tolerance: Array, sweep: Sweep
) -> Array:
    frame = chain.model.frame
    target = unrotate(frame.rotation, target - frame.origin)

    def again(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        u, best, least, left = carry
        after = sweep(chain, u, target)
        error = jnp.linalg.norm(chain.joints(after).origins[-1] - target)
        going = (jnp.abs(after - u).max() > 1e-8) & (error > 0.8 * tolerance)
        best = jnp.where(error < least, after, best)
        return after, best, jnp.fmin(error, least), going * (left - 1)

    first = start, start, jnp.array(jnp.inf), jnp.array(_MOST_SWEEPS)
    return jax.lax.while_loop(lambda carry: carry[3] > 0, again, first)[1]


def solve_by_ccd(problem: Problem, rows: slice) -> Result:
    return _solve_by_sweeps(problem, rows, _ccd_sweep)


def _ccd_sweep(chain: Chain, u: Array, target: Array) -> Array:
    count = len(chain.model.body.length)
    return jax.lax.fori_loop(0, count, lambda i, f: _aim(chain, f, target, count - 1 - i), u)


def _aim(chain: Chain, u: Array, target: Array, index: Array) -> Array:
    """Exact where the tip lies on the axis of this arc's end. What lies off it is held as it is."""
    origins, rotations, ends, _ = chain.joints(u)
    beyond, axis = origins[-1] - ends[index], rotations[index + 1, :, 2]
    straight = (beyond * axis).sum()
    wanted = target - (beyond - straight * axis) - origins[index]
    return chain.bent(u, index, *_arc_to(unrotate(rotations[index], wanted), straight))


def solve_in_closed_form(problem: Problem, rows: slice) -> Result:
    if (count := len(problem.solver.model.structure.radii)) > 1:
        raise InputError(
            f"the closed form is for one segment, not {count}. Use the default solver."
        )
    return _solve_by_sweeps(problem, rows, _one_arc)


def _one_arc(chain: Chain, u: Array, target: Array) -> Array:
    return _aim(chain, u, target, jnp.array(0))


def solve_by_fabrik(problem: Problem, rows: slice) -> Result:
    return _solve_by_sweeps(problem, rows, _fabrik_sweep)


def _fabrik_sweep(chain: Chain, u: Array, target: Array) -> Array:
    origins, rotations, ends, strains = chain.joints(u)
    axes = rotations[:, :, 2]
    chords = jnp.linalg.norm(ends - origins[:-1], axis=1)
    links = chords / jnp.linalg.norm(axes[:-1] + axes[1:], axis=1)
    corners = jnp.vstack([origins[:-1] + links[:, None] * axes[:-1], origins[-1:]])
    spans = jnp.linalg.norm(corners[1:] - corners[:-1], axis=1)

    def drag(leader: Array, follower: tuple[Array, Array]) -> tuple[Array, Array]:
        corner, span = follower
        moved = leader + span * (corner - leader) / jnp.linalg.norm(corner - leader)
        return moved, moved

    dragged = jax.lax.scan(drag, target, (corners[:-1], spans), reverse=True)[1]

    def rebuild(index: Array, u: Array) -> Array:
        origins, rotations, _, _ = chain.joints(u)
        wanted = unrotate(rotations[index], dragged[index + 1] - origins[index])
        turn, length = _arc_to(wanted, spans[index] - links[index])
        # An arc that stretches as far as it can has no pressure left to bend with.
        was = chain.model.body.length[index] * (1 + strains[index, 5])
        return chain.bent(u, index, turn, was + _STRETCHING * (length - was))

    last = len(links) - 1
    return _aim(chain, jax.lax.fori_loop(0, last, rebuild, u), target, jnp.array(last))
