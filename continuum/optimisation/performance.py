"""What a design does in one pose, with its derivatives: the tip, the air it takes, its stability.

Stability is by linear buckling analysis. The tangent stiffness is K = K_e + K_g, where the
geometric part K_g grows in proportion to the loads. So the loads may grow by the factor 1 / mu,
where mu is the largest eigenvalue of -K_g v = mu K_e v. Its derivative is that of Rayleigh's
quotient at a fixed v.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from continuum.arm.actuators.base import ATMOSPHERE
from continuum.arm.segment import mean_area_factor
from continuum.mechanics.body import Body
from continuum.mechanics.loads import TipForce
from continuum.mechanics.state import Status
from continuum.models.rod import Rod
from continuum.precision import jit64
from continuum.rod.equations import Equations
from continuum.rod.grid import gauss


class Performance(NamedTuple):
    """At rest. As a derivative, each has a last axis of design values, pressures and force."""

    tip: Any  # (3,) in the world frame [m]. NaN where there is no stable equilibrium
    air: Any  # what the chambers have taken since they were vented, as free air [m^3]
    load_share: Any  # mu: of the loads at which this pose would buckle
    vented_load_share: Any  # the same for the straight, vented arm under its weight


# From design values (n,), pressures (channels,) [Pa] and a tip force (3,) [N].
Evaluator = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[Performance, Performance]]


def evaluator(build: Callable[[Any], Any], like: Rod) -> Evaluator:
    """One compiled function for a Performance and its derivative, at the resolution of `like`."""

    @jit64
    def evaluate(values: Array, pressures: Array, force: Array) -> tuple[Performance, Performance]:
        def twice(inputs: Array) -> tuple[Performance, Performance]:
            design, given, push = jnp.split(inputs, [len(values), len(inputs) - 3])
            rod = dataclasses.replace(like, body=build(design).body)
            return (_performance(rod, given, push),) * 2

        inputs = jnp.concatenate([values, pressures, force])
        slopes, found = jax.jacfwd(twice, has_aux=True)(inputs)
        return found, slopes

    # A search asks for the same point several times.
    remembered = functools.lru_cache(maxsize=256)(lambda *key: evaluate(*map(np.array, key)))
    return lambda *arrays: remembered(*(tuple(array.tolist()) for array in arrays))


def air_taken(pressures: Any, volumes: Any, at_first: Any, lower: Any, upper: Any, xp: Any) -> Any:
    """The free air [m^3] that a supply gives, or a vacuum pump draws, at a constant temperature.

    All are (channels,): gauge `pressures` and their bounds [Pa], and the chambers' `volumes` now
    and `at_first` [m^3]. What a channel exchanges with the room through its vent is not counted.
    """
    added = (1 + pressures / ATMOSPHERE) * volumes - at_first
    return (xp.maximum(added, 0) * (upper > 0) + xp.maximum(-added, 0) * (lower < 0)).sum()


def _performance(free: Rod, pressures: Array, force: Array) -> Performance:
    model = free.with_loads(TipForce(force))
    rod, effective = model.equations(), model.drive.static_map(pressures)
    q, status = model.equilibrium(effective)
    at_first = volumes_at_rest(model.body)
    volumes = at_first + _volume_changes(rod, q, effective)
    along_the_axis = free.equations().dead_load * np.array([0, 0, 1])
    pairs = (rod.dead_load, along_the_axis), (q, jnp.zeros_like(q)), (effective, 0 * effective)
    # Mapped, so that the two share their code.
    shares = jax.vmap(lambda load, *state: _load_share(rod._replace(dead_load=load), *state))(
        *map(jnp.stack, pairs)
    )
    return Performance(
        jnp.where(status == Status.SOLVED, model.marker(q), jnp.nan),
        air_taken(pressures, volumes, at_first, *model.bounds, jnp),
        *shares,
    )


def volumes_at_rest(body: Body) -> Any:
    """(channels,): of all the chambers that each feeds [m^3]."""
    lengths = body.chamber_segment @ (body.length * mean_area_factor(body.taper))
    return (body.chamber_area * lengths) @ body.hoses


def _volume_changes(rod: Equations, q: Array, pressures: Array) -> Array:
    """(channels,) [m^3]. A chamber's stress for a pascal is its volume's gradient in the strain.

    That is integrated from the rest shape. Two points are exact for a braid, whose volume is cubic.
    """
    change = rod.strain(q) - rod.law.rest_strain

    def rate(share: Any) -> Array:
        by_pressure = rod.response(rod.law.rest_strain + share * change, pressures).by_pressure
        return -jnp.einsum("n,ni,nic->c", rod.ds, change, by_pressure)

    points, weights = gauss(2)
    return weights @ jax.vmap(rate)(points)


def _load_share(rod: Equations, q: Array, pressures: Array) -> Array:
    at = rod.kinematics(q)
    elastic = rod.project(rod.response(at.strain, pressures).by_strain)
    softening = elastic - rod.stiffness_matrix(at, pressures)
    fixed, soft = jax.lax.stop_gradient((elastic, softening))
    inverse = solve_triangular(jnp.linalg.cholesky(fixed), jnp.eye(len(q)), lower=True)
    mode = inverse.T @ jnp.linalg.eigh(inverse @ soft @ inverse.T)[1][:, -1]
    return (mode @ softening @ mode) / (mode @ elastic @ mode)
