"""The MPC's prediction and errors while the tip may press on a surface.

The free arm's errors e0 become e = e0 + G df, where G is the tip's response to a change df of the
force on it. The surface gives df = df0 - Z e: df0 is the friction's change as the path turns, and Z
a stiff spring along the normal. So

    (I + G Z) e = e0 + G df0.

Along the normal, the error that counts is then the force's, as a distance. It is predicted with
the friction as a damper in Z too, so that the controller does not count on a stuck tip to slide and
ease the force. Out of contact, Z and df0 are zero and nothing changes.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from controllers.estimation.estimator import Estimate
from controllers.estimation.linearisation import TIP, Modes, responses
from controllers.motion.contact import Contact

_RIGID = 100.0  # the surface's stiffness, over that of the free arm along the normal
_VISCOUS = 0.5  # its damping over its stiffness, in steps, or the force would ring at every step
_FORCE_WEIGHT = 0.7  # against a position's: the force is estimated with more noise and lag
_UNSTICKING = 0.3  # the friction comes round to where the tip should slide in about this time [s]
_WEAKEST = 0.02  # damping of the feedforward's inverse, as a share of the tip's travel


class Pressing(NamedTuple):
    """The contact in each of the horizon's S steps, in the world frame."""

    touching: Array  # (): 1 or 0
    normals: Array  # (S, 3)
    excess: Array  # (S,): of the present normal force over the wanted [N]
    changes: Array  # (S, 3): df0 [N]
    damping: Array  # (): of the friction [N s/m]
    error: Array  # (3,): of the tip now [m]


def pressing_ahead(
    contact: Contact, estimate: Estimate, ends: np.ndarray, knots: np.ndarray, span: np.ndarray
) -> tuple[Pressing, np.ndarray, np.ndarray]:
    """For a horizon whose steps have these (1 + S,) `ends`, and whose `knots` act at these times.

    Both are from the estimate's time [s]. Also returns what the contact adds to the aims (S, 3)
    [m], and to the feedforward (knots, channels) [Pa] of channels with this `span`.
    """
    assert estimate.friction
    mu, soft, change, damping = estimate.friction
    ahead = np.concatenate([ends, (ends[1:] + ends[:-1]) / 2, knots])
    within, at_knots = slice(len(ends), -len(knots)), slice(-len(knots), None)
    wanted = contact.wanted(estimate.time + ahead)
    size, normals, shifts, _ = wanted
    friction = wanted.friction(mu) @ soft @ soft.T
    friction -= np.outer(np.expm1(-ahead / _UNSTICKING), size[0] * change)

    touching, pushed = float(contact.touched is not None), normals[0] @ estimate.force
    forces = touching * pushed * normals + friction
    error = estimate.tip - contact.target(estimate.time + ends[0])
    parts = normals[within], pushed - size[within], forces[within] - forces[0], damping * size[0]

    # Damped least squares (Buss 2004), in shares of each span.
    scaled, loads = estimate.jacobian * span, size[:, None] * normals + friction
    square = scaled @ scaled.T
    inverse = np.linalg.solve(square + _WEAKEST**2 * square.trace() * np.eye(3), scaled) * span
    pressures = (shifts - loads @ estimate.modes.compliance.T)[at_knots] @ inverse
    return Pressing._make([touching, *parts, error]), shifts[1 : len(ends)], pressures


def in_contact(
    modes: Modes, pressing: Pressing, step: Array, errors: Array, jacobian: Array
) -> tuple[Array, Array]:
    """From the free arm's `errors` (S, O) and their `jacobian` (S, O, inputs), those in contact.

    The first three of the O outputs are the tip's, and a `step` lasts so long [s].
    """
    touching, normals, excess, changes, damping, error = pressing
    (steps, outputs), compliance = errors.shape, modes.compliance
    ago, times = np.subtract.outer(*[np.arange(steps)] * 2), step * np.arange(1, steps + 1)
    rises = responses(modes.omega_squared, modes.damping, times[:, None])[0]
    held = jnp.einsum("om,sm,mf->sof", modes.output[:outputs], rises, modes.by_force)
    pulses = jnp.diff(held + modes.flexibility[:outputs], axis=0, prepend=0.0)
    response = jnp.where((ago >= 0)[..., None, None], pulses[ago.clip(0)], 0.0)  # G: (S, S, O, 3)

    give, height = normals[0] @ compliance @ normals[0], normals[0] @ error
    stiffness, along = touching * _RIGID / give, normals[:, :, None] * normals[:, None]
    changes += stiffness * height * normals  # the spring is at rest where the tip is now

    def constrained(damper: Array) -> Array:
        """(S, O, 1 + inputs): e and its Jacobian. The `damper` acts on e's change in a step."""
        now = jnp.einsum("skof,kfg->sokg", response, stiffness * along + damper)
        before = jnp.einsum("skof,kfg->sokg", response[:, 1:], damper[1:])
        coupling = now - jnp.pad(before, ((0, 0), (0, 0), (0, 1), (0, 0)))
        coupling = coupling.reshape(steps, outputs, -1)
        pushed = errors + jnp.einsum("skof,kf->so", response, changes.at[0].add(damper[0] @ error))
        free = jnp.concatenate([pushed[..., None], jacobian], axis=-1)
        matrix = np.eye(3 * steps) + coupling[:, TIP].reshape(3 * steps, -1)
        tips = jnp.linalg.solve(matrix, free[:, TIP].reshape(3 * steps, -1))
        others = free[:, 3:] - coupling[:, 3:] @ tips
        return jnp.concatenate([tips.reshape(steps, 3, -1), others], axis=1)

    damper = _VISCOUS * stiffness * along
    sliding, stuck = constrained(damper), constrained(damper + damping / step * (np.eye(3) - along))
    heights, sunk = ((normals[..., None] * each[:, TIP]).sum(1) for each in (sliding, stuck))
    forces = (-stiffness * sunk).at[:, 0].add(excess + stiffness * height)
    # Between the compliance along the normal and across the arm. By the first alone, a force
    # along the arm would count for so little that it would be spent on steering.
    weight = _FORCE_WEIGHT * jnp.sqrt(give * compliance.trace() / 2)
    both = sliding.at[:, TIP].add(
        touching * normals[..., None] * (weight * forces - heights)[:, None]
    )
    return both[..., 0], both[..., 1:]
