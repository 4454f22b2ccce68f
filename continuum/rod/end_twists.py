"""What lets an iteration matrix from an earlier pose serve at the present one.

A strain near the base swings all that lies beyond it. So the mass matrix in q depends on long
levers, and a solution dq from a nearby pose is already useless. What stays right in it is the twist
that it gives the end of each segment, in that end's own frame. So dq is projected onto the changes
that give those twists now, at the least cost in elastic energy. For one segment with the Jacobian J
and the compliance D, that is the weighted pseudoinverse:

    dq + D J^T (J D J^T)^-1 (twist - J dq).

Forces go through the transpose, which keeps the whole solve symmetric and positive definite.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from continuum.rod.equations import Equations, Kinematics
from continuum.rod.grid import Grid
from continuum.rod.node_vectors import cross, inverse, nodes_last, rotate, stored, unrotate
from continuum.rod.operators import picked


class EndTwists(NamedTuple):
    """At one pose of S segments, whose tables of coefficients have n entries each.

    A twist (6, S) is a turn and then a shift. A wrench is a moment and then a force.
    """

    grid: Grid
    rotation: Array  # (3, 3, S) of each end
    position: Array  # (3, S) [m]
    jacobian: Array  # (6, n, S): J, for the end over the segment's base. At the arm's origin
    compliance: Array  # (n, S): the diagonal of D
    stiffness: Array  # (6, 6, S): (J D J^T)^-1

    @classmethod
    def at(cls, rod: Equations, at: Kinematics, compliance: Array) -> "EndTwists":
        """`compliance` is a table, as `Grid.table` makes."""
        grid, rotation, position = rod.grid, nodes_last(at.rotation), rod.positions(at).T
        starts, ends = grid.nodes[:, 0], grid.nodes[:, -1]
        weighted = stored(grid.weight * rotation)
        turn, shift = (
            grid.series.transposed(each.reshape(9, -1)).reshape(3, -1, len(ends))
            for each in (weighted, cross(position[:, None], weighted))
        )
        by_shear = jnp.vstack([jnp.zeros_like(turn), picked(rod.length, starts) * turn])
        jacobian = stored(jnp.hstack([jnp.vstack([turn, shift]), by_shear]))
        compliance = compliance.reshape(-1, len(ends))
        stiffness = inverse(rotate(jacobian[:, None], stored(compliance * jacobian)))
        rotation, position = (stored(picked(each, ends)) for each in (rotation, position))
        return cls(grid, rotation, position, jacobian, compliance, stiffness)

    def projected(self, change: Array, twists: Array) -> Array:
        """(Q,): the nearest change of q that gives the ends these twists, in their own frames."""
        turns = rotate(self.rotation, twists[:3])
        shifts = rotate(self.rotation, twists[3:]) + cross(self.position, turns)
        at_origin = jnp.vstack([turns, shifts])
        wanted = at_origin - jnp.pad(at_origin[:, :-1], ((0, 0), (1, 0)))
        table = self._table(change)
        wrenches = rotate(self.stiffness, stored(wanted - rotate(self.jacobian, table)))
        return self._coordinates(table + self.compliance * unrotate(self.jacobian, wrenches))

    def split(self, forces: Array) -> tuple[Array, Array]:
        """The transpose: (Q,) forces, as wrenches on the ends and the (Q,) that is left over."""
        table = self._table(forces)
        carried = rotate(self.stiffness, rotate(self.jacobian, self.compliance * table))
        moment, force = jnp.split(carried - jnp.pad(carried[:, 1:], ((0, 0), (0, 1))), 2)
        moment -= cross(self.position, force)
        wrenches = jnp.vstack([unrotate(self.rotation, part) for part in (moment, force)])
        return self._coordinates(table - unrotate(self.jacobian, carried)), wrenches

    def _table(self, values: Array) -> Array:
        return self.grid.table(values).reshape(self.compliance.shape)

    def _coordinates(self, table: Array) -> Array:
        return self.grid.coordinates(stored(table))
