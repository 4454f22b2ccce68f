"""The rod's Balance: single Newton steps, with every derivative in closed form."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from continuum.models.balance import Corrected, Tangent
from continuum.models.physics.rotations import compose, skew
from continuum.models.rod.mechanics import Mechanics
from continuum.models.rod.statics import back_substitute, factorise


class RodBalance(NamedTuple):
    rod: Mechanics

    def size(self, change: Array) -> Array:
        return jnp.sqrt((change**2).sum())

    def linearise(self, shape: Array, acting: Array) -> Tangent:
        rod, pose = self.rod, self.rod.pose(shape)
        factor = factorise(rod.stiffness(pose, acting))
        slopes = back_substitute(factor, rod.forcing(pose, acting))
        twists = jnp.concatenate(rod.twists(pose, rod.grid.stations), axis=1)
        both = twists @ slopes
        return Tangent(slopes, both[:, :3], both[:, 3:], (factor, twists))

    def correct(self, tangent: Tangent, shape: Array, acting: Array) -> Corrected:
        rod, pose, (factor, twists) = self.rod, self.rod.pose(shape), tangent.own
        step = -back_substitute(factor, rod.residual(pose, acting))
        twist, nodes = twists @ step, rod.grid.stations
        rotations = pose.rotation[nodes]
        rotations += compose(skew(twist[:, 3:]), rotations)
        return Corrected(
            shape + step, self.size(step), rod.positions(pose)[nodes] + twist[:, :3], rotations
        )
