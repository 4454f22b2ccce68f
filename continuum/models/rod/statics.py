"""The rod's stable equilibrium: Newton's method downhill in energy, differentiated implicitly."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.models.checks import Status
from continuum.models.rod.mechanics import Mechanics

_TOLERANCE = 1e-7  # on the last Newton step [rad], which leaves an error far smaller
_LONGEST_STEP = 0.7  # [rad]: short enough to stay in the valley that loading would follow
_FIRST_STEP = 1.4  # from straight, a turn short of a right angle stays in it too [rad]
_NEAR = 0.05  # a step so short leaves the stiffness as good as it was [rad]
_MAX_ITERATIONS = 400


def factorise(matrix: Array) -> Array:
    """The Cholesky factor, or NaN if the matrix is not positive definite."""
    # LAPACK stores by columns, so the transpose of this symmetric matrix needs no copying.
    return jax.lax.linalg.cholesky(matrix.T, symmetrize_input=False)


def back_substitute(factor: Array, right_side: Array) -> Array:
    return jax.scipy.linalg.cho_solve((factor, True), right_side)


def size_of(rod: Mechanics, change: Array) -> Array:
    """A bound on how far a change of shape turns the tip [rad], or thrice its largest strain."""
    strain = jnp.abs(rod.strain(change))
    return jnp.maximum((rod.weight * strain[:, :3].max(1)).sum(), 3 * strain[:, 3:].max())


class _Search(NamedTuple):
    shape: Array
    step: Array  # the last one taken
    descent: Array  # the rate at which it began to lower the energy
    size: Array  # of that step
    reach: Array  # the longest step allowed
    shift: Array  # added stiffness, which makes a step go downhill where the rod is unstable
    status: Array
    iterations: Array
    factor: Array  # of the stiffness at a recent shape
    serves: Array  # whether that shape is near enough


class Outset(NamedTuple):
    """What a search needs that does not depend on the pressures."""

    elastic: Array  # (Q,): the diagonal of the stiffness with no loads
    sideways: Array  # (Q,): a nudge off a ridge
    factor: Array  # (Q, Q) of the stiffness at the guess. NaN if that is not known


def outset_of(rod: Mechanics, *, straight: bool) -> Outset:
    """`straight` says that the guess will be the straight rod."""
    elastic = jnp.diag(rod.project(rod.slices.small_strain_stiffness()))
    # A push with no symmetry, given as a strain so that it is the same at every resolution.
    along = (jnp.cumsum(rod.weight) - rod.weight / 2) / rod.weight.sum()
    push = rod.weight[:, None] * jnp.cos(4 * along[:, None] + np.arange(6)) * (np.arange(6) < 3)
    basis = rod.grid.basis
    sideways = 1e-3 * jnp.tensordot(push, basis, 2) / (rod.weight @ (basis**2).sum(1))
    factor = jnp.full(2 * elastic.shape, jnp.nan)
    if straight and rod.learned is None:  # a learned stiffness depends on the pressures
        unpressed = jnp.zeros(rod.actuation.shape[-1])
        factor = factorise(rod.stiffness(rod.pose(0 * elastic), unpressed))
    return jax.lax.stop_gradient(Outset(elastic, sideways, factor))


@jax.custom_jvp
def equilibrium(
    rod: Mechanics, acting: Array, guess: Array, outset: Outset | None = None
) -> tuple[Array, Array]:
    """The shape at rest nearest downhill from `guess`, and its Status."""
    elastic, sideways, first = outset or outset_of(rod, straight=False)

    def iterate(search: _Search) -> _Search:
        pose = rod.pose(search.shape)
        residual = rod.residual(pose, acting)
        factor = jax.lax.cond(
            search.serves,
            lambda: search.factor,
            lambda: factorise(rod.stiffness(pose, acting) + jnp.diag(search.shift * elastic)),
        )
        newton = -back_substitute(factor, residual)
        size = size_of(rod, newton)
        definite = jnp.isfinite(size)
        newton, size = jnp.where(definite, newton, 0.0), jnp.where(definite, size, 0.0)

        overshot = residual @ search.step > -0.8 * search.descent
        reach = jnp.where(overshot, search.reach / 2, search.reach * 1.2).clip(1e-3, _LONGEST_STEP)
        straight = jnp.abs(pose.rotation - np.eye(3)).max() < 1e-9
        allowed = jnp.where(straight & (search.iterations == 0), _FIRST_STEP, reach)
        step = newton * allowed / jnp.maximum(size, allowed)

        # Balanced but unstable: a bent rod is pushed off its ridge, and a straight one has buckled.
        on_ridge = definite & (search.shift > 0) & (size < 1e-4)
        balanced = definite & (size < _TOLERANCE)
        status = jnp.where(balanced & straight, Status.BUCKLED, Status.UNCONVERGED)
        status = jnp.where(balanced & (search.shift == 0), Status.SOLVED, status)
        nudge = jnp.where(on_ridge & ~straight & (search.iterations % 8 == 0), sideways, 0.0)
        eased = jnp.where(search.shift > 1e-4, search.shift / 4, 0.0)
        shift = jnp.where(definite, eased, jnp.maximum(3 * search.shift, 0.01))
        shape = search.shape + step + nudge
        # The second iteration judges stability afresh, and so does any after a slow one.
        closing = size < jnp.minimum(_NEAR, 0.05 * search.size)
        serves = definite & (search.shift == 0) & closing
        counted = search.iterations + 1
        return _Search(
            shape, step, residual @ step, size, reach, shift, status, counted, factor, serves
        )

    def unfinished(search: _Search) -> Array:
        return (search.status == Status.UNCONVERGED) & (search.iterations < _MAX_ITERATIONS)

    zero = jnp.zeros(())
    start = _Search(
        *(guess, 0 * guess, zero, zero, zero + _LONGEST_STEP, zero),
        *(jnp.int64(Status.UNCONVERGED), zero, first, jnp.isfinite(first[-1, -1])),
    )
    found = jax.lax.while_loop(unfinished, iterate, start)
    # A linear material can be crushed through zero length. That is no answer.
    crushed = rod.strain(found.shape)[:, 5].min() <= -1
    return found.shape, jnp.where(crushed, Status.UNCONVERGED, found.status)


@equilibrium.defjvp
def _equilibrium_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    rod, acting = primals[:2]
    shape, status = equilibrium(*primals)
    factor = factorise(rod.stiffness(rod.pose(shape), acting))

    def residual(rod: Mechanics, acting: Array, shape: Array) -> Array:
        return rod.residual(rod.pose(shape), acting)

    _, push = jax.jvp(lambda rod, acting: residual(rod, acting, shape), (rod, acting), tangents[:2])
    change = -back_substitute(factor, push)
    # One round of refinement against the exact derivative squares the closed form's small error.
    _, restoring = jax.jvp(lambda shape: residual(rod, acting, shape), (shape,), (change,))
    change -= back_substitute(factor, push + restoring)
    return (shape, status), (change, np.zeros((), jax.dtypes.float0))
