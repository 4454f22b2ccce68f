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
    """A group of k actuators, as n cross-sections meet them."""

    group: ActuatorGroup
    inside: Array  # (n, k): 1 where the chamber passes through the section
    weight: Array  # (n, k): the same, times the factors on the section's area and modulus
    levers: Array  # (n, 6): the factors that a taper puts on the strains
    fibres: Array  # (k, 6): dotted with a strain, each chamber's extension
    thrust: Array  # (k, C): for each pascal, over the factor on the modulus [m^2]

    def response(self, strain: Array, pressures: Array) -> Response:
        """The potential's gradient, for (n, 6) strains from the rest shape and (C,) pressures."""
        strain = self.levers * strain
        # Chambers of other segments are held at rest, where no potential can be NaN.
        extension = self.inside * (strain[:, None] * self.fibres).sum(-1)
        twist = self.inside * strain[:, 2:3]
        thrust = self.inside * (self.thrust * pressures).sum(1)

        def potential(extension: Array, twist: Array, thrust: Array) -> Array:
            return (
                self.weight * self.group.actuator.potential(extension, twist, thrust, jnp)
            ).sum()

        # Each term of that sum has its own arguments, so one pass differentiates them all.
        def derivatives(argument: int) -> tuple[Array, Array]:
            def gradient(value: Array) -> tuple[Array, Array]:
                state = [extension, twist, thrust]
                state[argument] = value
                return jax.grad(potential, (0, 1))(*state)

            value = (extension, twist, thrust)[argument]
            return jax.jvp(gradient, (value,), (jnp.ones_like(value),))[1]

        def as_stress(tension: Array, torque: Array) -> Array:
            """(n, k, 6)."""
            return tension[..., None] * self.fibres + torque[..., None] * _TWIST

        stress = as_stress(*jax.grad(potential, (0, 1))(extension, twist, thrust)).sum(1)
        by_extension, by_twist, by_thrust = (as_stress(*derivatives(i)) for i in range(3))
        by_strain = (by_extension[..., None] * self.fibres[:, None]).sum(1)
        by_strain += by_twist.sum(1)[..., None] * _TWIST
        return Response(
            self.levers * stress,
            self.levers[:, :, None] * by_strain * self.levers[:, None],
            self.levers[:, :, None] * (by_thrust.swapaxes(1, 2) @ self.thrust),
        )


def actuations(body: Body, segments: np.ndarray, scale: Array) -> tuple[Actuation, ...]:
    """Of all chambers that are no pistons, at n sections of (n,) times their segment's base's size.

    `segments` (n,) holds each section's segment, or -1 in a cap.
    """
    found = []
    for group in body.actuators:
        chambers = np.array(group.chambers)
        homes = body.chamber_segment[chambers]
        inside = homes.T[segments] * (segments >= 0)[:, None]
        # Calibration's factor on a modulus scales the chambers' walls too, but not the pressure.
        factor = (homes * body.young).sum(1) / group.young
        thrust = body.hoses[chambers] * (body.chamber_area[chambers] / factor)[:, None]
        weight = inside * scale[:, None] ** 2 * factor
        fibres = fibre(body.chamber_centre[chambers])
        found.append(Actuation(group, inside, weight, lever_factors(scale), fibres, thrust))
    return tuple(found)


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
        factor = body.chamber_segment[chambers] @ body.young / group.young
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
