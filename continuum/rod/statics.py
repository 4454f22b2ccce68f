"""The rod's stable equilibrium r(q, p) = 0, by a trust-region Newton method (NEOS Guide).

Each step solves (K + shift D) dq = -r, with D the diagonal of the elastic stiffness, and is cut to
the trust radius. The shift is zero wherever K is stable, and elsewhere makes the step go downhill
in energy. Derivatives come from the implicit function theorem (Blondel et al.): K dq = -dr.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.mechanics.state import Status
from continuum.rod.equations import Equations
from continuum.rod.factorisation import Factor

# Sizes of a step, as `step_size` measures them [rad].
_TOLERANCE = 1e-7  # on the last Newton step, which leaves an error far smaller
_SMALLEST_RADIUS = 1e-3
_LARGEST_RADIUS = 0.7  # short enough to stay in the valley that loading would follow
_FIRST_RADIUS = 1.4  # from straight, a turn short of a right angle stays in it too
_REUSE_BELOW = 0.05  # a step so short leaves the stiffness as good as it was
_SADDLE = 1e-4  # a shifted step so short shows an unstable equilibrium
_PERTURBATION = 1e-3  # off such an equilibrium, at every eighth iteration

_OVERSHOOT = (
    0.8  # of the energy's slope at a step's start: more uphill at its end halves the radius
)
_FAST_CONVERGENCE = 0.05  # a step must shrink by this factor for the factorisation to be reused
_FIRST_SHIFT, _LEAST_SHIFT = 0.01, 1e-4
_MAX_ITERATIONS = 400


def step_size(rod: Equations, dq: Array) -> Array:
    """A bound on how far a change of coordinates turns the tip [rad], or thrice its strain."""
    strain = jnp.abs(rod.strain(dq))
    return jnp.maximum((rod.ds * strain[:, :3].max(1)).sum(), 3 * strain[:, 3:].max())


class _Iterate(NamedTuple):
    q: Array
    step: Array  # the last one taken
    slope: Array  # of the energy along it, at its start
    size: Array  # of the Newton step that it was cut from
    radius: Array  # of the trust region
    shift: Array
    status: Array
    iteration: Array
    factor: Factor  # of the stiffness at a recent q
    reusable: Array  # whether that q is near enough


class Precomputed(NamedTuple):
    """What a solve needs that does not depend on the pressures."""

    diagonal: Array  # (Q,): D
    perturbation: Array  # (Q,): a step off an unstable equilibrium
    factor: Factor  # of the stiffness at the guess. NaN if that is not known


def precompute(rod: Equations, *, straight: bool) -> Precomputed:
    """`straight` says that the guess will be the straight rod."""
    diagonal = jnp.diag(rod.project(rod.law.small_strain_stiffness()))
    # It has no symmetry, and is given as a strain so that it is the same at every resolution.
    along = (jnp.cumsum(rod.ds) - rod.ds / 2) / rod.ds.sum()
    curvature = rod.ds[:, None] * jnp.cos(4 * along[:, None] + np.arange(6)) * (np.arange(6) < 3)
    basis = rod.grid.basis
    perturbation = _PERTURBATION * jnp.tensordot(curvature, basis, 2) / (rod.ds @ (basis**2).sum(1))
    if straight and not rod.stiffens_with_pressure:
        vented = jnp.zeros(rod.pistons.shape[-1])
        factor = rod.factorise(rod.stiffness_matrix(rod.kinematics(0 * diagonal), vented))
    else:
        form = jax.eval_shape(rod.factorise, jnp.diag(diagonal))
        factor = jax.tree.map(lambda leaf: jnp.full_like(leaf, jnp.nan), form)
    return jax.lax.stop_gradient(Precomputed(diagonal, perturbation, factor))


@jax.custom_jvp
def equilibrium(
    rod: Equations, pressures: Array, guess: Array, known: Precomputed | None = None
) -> tuple[Array, Array]:
    """The coordinates at rest nearest downhill from `guess`, and their Status."""
    return solve(rod, pressures, guess, known)[:2]


def solve(
    rod: Equations,
    pressures: Array,
    guess: Array,
    known: Precomputed | None = None,
    reuse_below: float = _REUSE_BELOW,
) -> tuple[Array, Array, Factor]:
    """The same with no derivatives, and the stiffness within `reuse_below` of there [rad]."""
    diagonal, perturbation, first_factor = known or precompute(rod, straight=False)

    def iterate(last: _Iterate) -> _Iterate:
        at = rod.kinematics(last.q)
        residual = rod.residual(at, pressures)

        def factorised() -> Factor:
            return rod.factorise(
                rod.stiffness_matrix(at, pressures) + jnp.diag(last.shift * diagonal)
            )

        factor = jax.lax.cond(last.reusable, lambda: last.factor, factorised)
        newton = -factor.solve(residual)
        size = step_size(rod, newton)
        stable = jnp.isfinite(size)
        newton, size = jnp.where(stable, newton, 0.0), jnp.where(stable, size, 0.0)

        overshot = residual @ last.step > -_OVERSHOOT * last.slope
        radius = jnp.where(overshot, last.radius / 2, last.radius * 1.2)
        radius = radius.clip(_SMALLEST_RADIUS, _LARGEST_RADIUS)
        straight = jnp.abs(at.rotation - np.eye(3)).max() < 1e-9
        allowed = jnp.where(straight & (last.iteration == 0), _FIRST_RADIUS, radius)
        step = newton * allowed / jnp.maximum(size, allowed)

        # In balance but unstable: a bent rod is pushed off its saddle, and a straight one buckles.
        on_saddle = stable & (last.shift > 0) & (size < _SADDLE)
        balanced = stable & (size < _TOLERANCE)
        status = jnp.where(balanced & straight, Status.BUCKLED, Status.UNCONVERGED)
        status = jnp.where(balanced & (last.shift == 0), Status.SOLVED, status)
        push = jnp.where(on_saddle & ~straight & (last.iteration % 8 == 0), perturbation, 0.0)
        eased = jnp.where(last.shift > _LEAST_SHIFT, last.shift / 4, 0.0)
        # The second iteration judges stability afresh, and so does any after a slow one.
        closing = size < jnp.minimum(reuse_below, _FAST_CONVERGENCE * last.size)
        return _Iterate(
            q=last.q + step + push,
            step=step,
            slope=residual @ step,
            size=size,
            radius=radius,
            shift=jnp.where(stable, eased, jnp.maximum(3 * last.shift, _FIRST_SHIFT)),
            status=status,
            iteration=last.iteration + 1,
            factor=factor,
            reusable=stable & (last.shift == 0) & closing,
        )

    def unfinished(last: _Iterate) -> Array:
        return (last.status == Status.UNCONVERGED) & (last.iteration < _MAX_ITERATIONS)

    zero = jnp.zeros(())
    start = _Iterate(
        q=guess,
        step=0 * guess,
        slope=zero,
        size=zero,
        radius=zero + _LARGEST_RADIUS,
        shift=zero,
        status=jnp.int64(Status.UNCONVERGED),
        iteration=zero,
        factor=first_factor,
        reusable=jnp.isfinite(first_factor.matrix[-1, -1]),
    )
    found = jax.lax.while_loop(unfinished, iterate, start)
    # A linear material can be crushed through zero length. That is no answer.
    crushed = rod.strain(found.q)[:, 5].min() <= -1
    return found.q, jnp.where(crushed, Status.UNCONVERGED, found.status), found.factor


@equilibrium.defjvp
def _equilibrium_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    rod, pressures = primals[:2]
    q, status = equilibrium(*primals)
    factor = rod.factorise(rod.stiffness_matrix(rod.kinematics(q), pressures))

    def residual(rod: Equations, pressures: Array, q: Array) -> Array:
        return rod.residual(rod.kinematics(q), pressures)

    _, dr = jax.jvp(lambda rod, p: residual(rod, p, q), (rod, pressures), tangents[:2])
    dq = -factor.solve(dr)
    # One round of iterative refinement against the exact derivative squares K's small error.
    _, restoring = jax.jvp(lambda q: residual(rod, pressures, q), (q,), (dq,))
    dq -= factor.solve(dr + restoring)
    return (q, status), (dq, np.zeros((), jax.dtypes.float0))
