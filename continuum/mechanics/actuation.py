"""The stress that chambers put on a cross-section, by the principle of virtual work.

It is minus the gradient, in the strain, of their potential energy for each unit of length. A
piston's is linear, so its gradient is written out. Any other actuator's is found by automatic
differentiation in two numbers: its centre line's extension, and the twist.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.arm.actuators import Actuator
from continuum.mechanics.body import ActuatorGroup, Body
from continuum.mechanics.elasticity import fibre, lever_factors

_TWIST = np.eye(6)[2]
_STEP = 1e-4  # of a strain, in the finite differences of `at_rest`


def piston_stress(body: Body, pressures: Array) -> Array:
    """(S, 6) at each segment's base, of the chambers that are pistons, for (C,) pressures [Pa]."""
    others = [index for group in body.actuators for index in group.chambers]
    thrusts = body.thrusts(pressures) * ~np.isin(np.arange(len(body.chamber_area)), others)
    stresses = thrusts[:, None] * fibre(body.chamber_centre)
    return (body.chamber_segment[:, :, None] * stresses[:, None, :]).sum(0)


class Response(NamedTuple):
    """The stress in n sections, and its derivatives."""

    stress: Array  # (n, 6)
    by_strain: Array  # (n, 6, 6)
    by_pressure: Array  # (n, 6, C)


class Actuation(NamedTuple):
    """Actuators of one kind, as n cross-sections meet them. Each section has m at most."""

    actuator: Actuator  # each of its numbers is (m, n)
    weight: Array  # (m, n): the factors on the section's area and modulus. Zero for padding
    fibres: Array  # (m, n, 6): dotted with a strain, each chamber's extension
    twists: Array  # (m, n, 6): the same for its twist, as if it had its base's size
    thrust: Array  # (m, n, C): for each pascal, over the factor on the modulus [m^2]

    def response(self, strain: Array, pressures: Array) -> Response:
        """The potential's gradient, for (n, 6) strains from the rest shape and (C,) pressures."""
        arguments = self.fibres * strain, self.twists * strain, self.thrust * pressures
        state = [each.sum(-1) for each in arguments]

        def potential(extension: Array, twist: Array, thrust: Array) -> Array:
            return (self.weight * self.actuator.potential(extension, twist, thrust, jnp)).sum()

        # Each term of that sum has its own arguments, so one pass differentiates them all.
        def derivative(index: int) -> tuple[Array, Array]:
            def gradient(value: Array) -> tuple[Array, Array]:
                return jax.grad(potential, (0, 1))(*state[:index], value, *state[index + 1 :])

            return jax.jvp(gradient, (state[index],), (jnp.ones_like(state[index]),))[1]

        def as_stress(pair: tuple[Array, Array]) -> Array:
            """(m, n, 6), from a tension and a torque."""
            # Or XLA would work the pair out again for each part of the stress.
            tension, torque = jax.lax.optimization_barrier(pair)
            return tension[..., None] * self.fibres + torque[..., None] * self.twists

        def total(parts: Array) -> Array:
            """Over the chambers. So few terms add faster than they reduce."""
            return sum(parts[1:], parts[0])

        def outer(index: int, rows: Array) -> Array:
            return total(as_stress(derivative(index))[..., None] * rows[:, :, None])

        stress = total(as_stress(jax.grad(potential, (0, 1))(*state)))
        return Response(
            stress, outer(0, self.fibres) + outer(1, self.twists), outer(2, self.thrust)
        )


def actuations(body: Body, segments: np.ndarray, scale: Array) -> tuple[Actuation, ...]:
    """Of all chambers that are no pistons, at n sections of (n,) times their segment's base's size.

    `segments` (n,) holds each section's segment, or -1 in a cap.
    """
    return tuple(_actuation(body, group, segments, scale) for group in body.actuators)


def _actuation(body: Body, group: ActuatorGroup, segments: np.ndarray, scale: Array) -> Actuation:
    inside = np.array(group.segments)[:, None] == segments
    # (m, n): each section's own chambers come first. Padding is held at rest, so gives no NaN.
    members = np.argsort(~inside, axis=0, kind="stable")[: max(inside.sum(0).max(), 1)]
    real = np.take_along_axis(inside, members, axis=0)[..., None]
    chambers, levers = np.array(group.chambers)[members], real * lever_factors(scale)
    # Calibration's factor on a modulus scales the chambers' walls too, but not the pressure.
    factor = (body.young[np.array(group.segments)] / group.young)[members]
    return Actuation(
        actuator=jax.tree.map(lambda numbers: numbers[members], group.actuator),
        weight=real[..., 0] * scale**2 * factor,
        fibres=levers * fibre(body.chamber_centre[chambers]),
        twists=levers * _TWIST,
        thrust=real * body.hoses[chambers] * (body.chamber_area[chambers] / factor)[..., None],
    )


class AtRest(NamedTuple):
    """What each of K chambers does to the undeformed arm, at its segment's base."""

    push: np.ndarray  # (K,): negative if it pulls [N]
    stiffness: np.ndarray  # (K,): the E A that it adds [N]
    torque: np.ndarray  # (K,) about the axis [N m]


def at_rest(body: Body, pressures: np.ndarray) -> AtRest:
    """Under (C,) pressures [Pa], by finite differences in NumPy, so that nothing is compiled."""
    body = jax.tree.map(lambda leaf: np.asarray(leaf, dtype=float), body)
    push = np.array(body.thrusts(pressures))
    stiffness, torque = np.zeros((2, len(push)))
    extensions, twists = _STEP * np.array([[-1, 0, 1, 0, 0], [0, 0, 0, -1, 1]])[..., None]
    for group in body.actuators:
        chambers = np.array(group.chambers)
        factor = body.young[np.array(group.segments)] / group.young
        potential: Any = group.actuator.potential(extensions, twists, push[chambers] / factor, np)
        shorter, rest, longer, left, right = factor * potential
        push[chambers] = (shorter - longer) / (2 * _STEP)
        stiffness[chambers] = (shorter - 2 * rest + longer) / _STEP**2
        torque[chambers] = (left - right) / (2 * _STEP)
    return AtRest(push, stiffness, torque)


def effective_areas(body: Body) -> np.ndarray:
    """(K,): each chamber's lengthwise push for a pascal, at rest [m^2]. Negative if it pulls."""
    return at_rest(body, np.ones(body.hoses.shape[1])).push


def stiffened(body: Body, pressures: np.ndarray) -> Body:
    """With the bending stiffness that its chambers add under these (C,) pressures [Pa]."""
    if body.has_only_pistons:
        return body
    added = np.maximum(at_rest(body, pressures).stiffness, 0)
    levers = np.asarray(body.chamber_centre - body.chamber_segment @ body.neutral_axis)
    moments = np.einsum("ks,k,ki,kj->sij", body.chamber_segment, added, levers, levers)
    moments /= np.asarray(body.young)[:, None, None]
    return body._replace(transformed_moment=body.transformed_moment + moments)
