"""A model at rest, in the pieces that let inverse kinematics solve for shape and pressure at once.

`Balance` serves any differentiable model. One that must iterate to settle offers its own.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from continuum.models.checks import Status
from continuum.models.physics.outline import Stations
from continuum.models.physics.rotations import compose


class Tangent(NamedTuple):
    """Derivatives in the C acting pressures, at n stations, in the base frame."""

    shape: Array  # (..., C)
    moves: Array  # (n, 3, C) [m/Pa]
    turns: Array  # (n, 3, C) [rad/Pa]
    own: Any = None  # whatever else `correct` needs


class Corrected(NamedTuple):
    shape: Array
    slack: Array  # the size of the correction [rad]. Not finite where the model is unstable
    positions: Array  # (n, 3), right to first order in the correction
    rotations: Array  # (n, 3, 3)


@jax.tree_util.register_static
class Places(tuple):
    """Stations, as a part of a pytree's structure."""


class Balance(NamedTuple):
    model: Any
    stations: Stations  # as Places

    def size(self, change: Array) -> Array:
        """About how far a change of shape turns the arm [rad]."""
        return jnp.zeros(())

    def linearise(self, shape: Array, acting: Array) -> Tangent:
        def placed(acting: Array) -> tuple[Any, Array]:
            found = self.correct(None, shape, acting)
            return (found.shape, found.positions, found.rotations), found.rotations

        (shapes, moves, rates), rotations = jax.jacfwd(placed, has_aux=True)(acting)
        spin = compose(jnp.moveaxis(rates, -1, 1), rotations.swapaxes(1, 2)[:, None])
        return Tangent(
            shapes, moves, jnp.stack([spin[..., 2, 1], spin[..., 0, 2], spin[..., 1, 0]], 1)
        )

    def correct(self, tangent: Tangent | None, shape: Array, acting: Array) -> Corrected:
        """One step toward rest, with a tangent from nearby."""
        shape, status = self.model.settle(acting, shape)
        slack = jnp.where(status == Status.SOLVED, 0.0, jnp.nan)
        return Corrected(shape, slack, *self.model.place(shape, self.stations))
