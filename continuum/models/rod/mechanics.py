"""The rod's equations of motion, and their derivatives in closed form.

Loads are summed from the tip to give the force and moment that each slice must carry. The residual
is the virtual work of what the slices carry beyond that. Vectors are in the base frame.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.models.physics.body import Body
from continuum.models.physics.elasticity import Slices, pressure_stress, slices_of
from continuum.models.physics.rotations import (
    accumulate,
    apply_to_columns,
    compose,
    cross,
    exp,
    rotate,
    skew,
    unrotate,
)
from continuum.models.rod.grid import Grid
from continuum.models.rod.learned import Learned, Weights, learned_of
from continuum.models.stepping.state import Motion

_AXIS = np.array([0.0, 0.0, 1.0])


class Pose(NamedTuple):
    """At each of the N nodes."""

    strain: Array  # (N, 6)
    rotation: Array  # (N, 3, 3)
    tangent: Array  # (N, 3): the derivative of position along the unstretched rod
    eccentricity: Array  # (N, 3): from the axis to the centre of mass


class Mechanics(NamedTuple):
    """A body laid on a grid of N nodes, with Q coordinates."""

    grid: Grid
    scale: Array  # (N, 6): from the grid's strains, for unit length, to the real ones
    weight: Array  # (N,) [m]
    integral: Array  # (N, N) [m]
    slices: Slices
    learned: Learned | None  # what a surrogate adds to them
    viscosity: Array  # (N, 6, 6): stress for a strain rate
    actuation: Array  # (N, 6, channels): stress for each acting pressure
    mass: Array  # (N,) [kg]
    centroid: Array  # (N, 3) in the slice's frame [m]
    inertia: Array  # (N, 3, 3) about the centroid, in the slice's frame [kg m^2]
    load: Array  # (N, 3): weight and tip force [N]

    def strain(self, shape: Array) -> Array:
        return self.scale * self.grid.strains(shape)

    def pose(self, shape: Array) -> Pose:
        strain = self.strain(shape)
        early, late = self.grid.steps(shape[: self.grid.turns.shape[-1]])
        # The fourth-order Magnus step.
        rotation = accumulate(exp((early + late) / 2 + np.sqrt(3) / 12 * cross(early, late)))
        tangent = rotate(rotation, strain[:, 3:] + _AXIS)
        return Pose(strain, rotation, tangent, rotate(rotation, self.centroid))

    def positions(self, pose: Pose) -> Array:
        return self._from_base(pose.tangent)

    def response(self, strain: Array, acting: Array) -> tuple[Array, Array, Array]:
        """Stress (N, 6), and its derivatives in the strain (N, 6, 6) and in `acting` (N, 6, C)."""
        stress, tangent = self.slices.response(strain)
        stress -= self.actuation @ acting
        if self.learned is None:
            return stress, tangent, -self.actuation
        added = self.learned.response(self.grid, strain - self.slices.rest_strain, acting)
        return stress + added[0], tangent + added[1], added[2] - self.actuation

    def residual(self, pose: Pose, acting: Array, motion: Motion | None = None) -> Array:
        """(Q,): zero where the rod obeys its equations. Without `motion`, at rest."""
        stress = self.response(pose.strain, acting)[0]
        force, torque = self.load, jnp.zeros_like(self.load)
        if motion is not None:
            rate = self.strain(motion.velocity)
            stress += rotate(self.viscosity, rate)
            inertial, torque = self._inertial(pose, rate, self.strain(motion.acceleration))
            force += inertial
        moment, force = self._carried(pose, force, torque)
        carried = jnp.hstack([unrotate(pose.rotation, moment), unrotate(pose.rotation, force)])
        return self.work(self.weight[:, None] * stress - carried)

    def work(self, stress: Array) -> Array:
        """(Q,): the virtual work of (N, 6) stresses, which carry their nodes' weights."""
        return self.grid.works((self.scale * stress).ravel())

    def forcing(self, pose: Pose, acting: Array) -> Array:
        """(Q, channels): how much each acting pressure lowers the residual."""
        weights = self.weight[:, None, None] * self.scale[:, :, None]
        pushes = weights * self.response(pose.strain, acting)[2]
        table = self.grid.terms @ pushes.reshape(len(pushes), -1)
        return -table.reshape(6 * len(table), -1)[self.grid.rows]

    def stiffness(self, pose: Pose, acting: Array) -> Array:
        """(Q, Q): the second variation of the potential energy.

        It is the continuous rod's, so it matches the derivative of `residual` only as closely as
        the grid integrates: ample for Newton's method, and refined for derivatives.
        """
        bending, sliding, turning = self._variations(pose)
        swing, moment, force = self.load_stiffness(pose)
        couples = apply_to_columns(skew(moment), bending) - apply_to_columns(swing, turning)
        turned = _contract(turning, couples)
        slid = _contract(turning, apply_to_columns(skew(force), sliding))
        none = jnp.zeros((slid.shape[1],) * 2)
        geometric = jnp.block([[(turned + turned.T) / 2, slid], [slid.T, none]])
        return self.project(self.response(pose.strain, acting)[1]) + geometric

    def load_stiffness(self, pose: Pose) -> tuple[Array, Array, Array]:
        """The loads' couple for a node's turn (N, 3, 3), and the moment and force there (N, 3)."""
        moment, force = self._carried(pose, self.load, jnp.zeros_like(self.load))
        swing = compose(skew(force), skew(pose.tangent))
        return swing + compose(skew(self.load), skew(pose.eccentricity)), moment, force

    def twists(self, pose: Pose, nodes: np.ndarray) -> tuple[Array, Array]:
        """(nodes, 3, Q) each: how a coordinate moves these nodes, and how it turns them."""
        _, sliding, turning = self._variations(pose)
        along = apply_to_columns(skew(-pose.tangent), turning), sliding
        moving = jnp.concatenate([jnp.tensordot(self.integral[nodes], a, 1) for a in along], axis=2)
        return moving, jnp.pad(turning[nodes], ((0, 0), (0, 0), (0, sliding.shape[2])))

    def mass_matrix(self, pose: Pose) -> Array:
        """(Q, Q)."""
        moving, turning = self.twists(pose, np.arange(len(self.mass)))
        moving -= apply_to_columns(skew(pose.eccentricity), turning)
        count = self.grid.turns.shape[-1]
        spinning = apply_to_columns(pose.rotation.swapaxes(1, 2), turning[..., :count])
        spin = _contract(spinning, apply_to_columns(self.inertia, spinning))
        spin = jnp.pad(spin, (0, moving.shape[2] - count))
        return _contract(moving, self.mass[:, None, None] * moving) + spin

    def project(self, moduli: Array) -> Array:
        """(Q, Q) from a (N, 6, 6) matrix at each node."""
        scaled = self.weight[:, None, None] * self.scale[:, :, None] * moduli * self.scale[:, None]
        table = self.grid.products @ scaled.reshape(-1, 36)
        return table.ravel().at[self.grid.entries].get(mode="promise_in_bounds")

    def _from_base(self, vectors: Array) -> Array:
        return _integrate(self.integral, vectors)

    def _carried(self, pose: Pose, force: Array, torque: Array) -> tuple[Array, Array]:
        """Moment and force on each slice from the loads beyond it, times the node's weight."""
        beyond = _integrate(self.integral.T, force)
        torque += cross(pose.tangent, beyond) + cross(pose.eccentricity, force)
        return _integrate(self.integral.T, torque), beyond

    def _variations(self, pose: Pose) -> tuple[Array, Array, Array]:
        """How coordinates change curvature (N, 3, R), shear and stretch (N, 3, Q - R), and turn."""
        basis, count = self.grid.basis, self.grid.turns.shape[-1]
        bending = apply_to_columns(pose.rotation * self.scale[:, None, :3], basis[:, :3, :count])
        sliding = apply_to_columns(pose.rotation, basis[:, 3:, count:])
        return bending, sliding, jnp.tensordot(self.integral, bending, 1)

    def _inertial(self, pose: Pose, rate: Array, change: Array) -> tuple[Array, Array]:
        """D'Alembert's force and torque on each node, from the strains' first two rates."""
        rotation = pose.rotation
        bending, sliding = rotate(rotation, rate[:, :3]), rotate(rotation, rate[:, 3:])
        spin = self._from_base(bending)
        spin_up = self._from_base(rotate(rotation, change[:, :3]) + cross(spin, bending))
        whirl = skew(spin_up) + compose(skew(spin), skew(spin))
        acceleration = rotate(whirl, pose.eccentricity) + self._from_base(
            rotate(whirl, pose.tangent) + 2 * cross(spin, sliding) + rotate(rotation, change[:, 3:])
        )
        inertia = compose(compose(rotation, self.inertia), rotation.swapaxes(1, 2))
        torque = rotate(inertia, spin_up) + cross(spin, rotate(inertia, spin))
        return -self.mass[:, None] * acceleration, -torque


def _integrate(weights: Array, vectors: Array) -> Array:
    """(N, N) times (N, 3). For a few nodes, a library call would cost more than the sums."""
    return weights @ vectors if len(weights) > 32 else (weights[:, :, None] * vectors).sum(1)


def _contract(first: Array, second: Array) -> Array:
    rows = first.shape[0] * first.shape[1]
    return first.reshape(rows, -1).T @ second.reshape(rows, second.shape[-1])


def mechanics_of(
    body: Body, hyperelastic: tuple[bool, ...], weights: Weights | None, grid: Grid
) -> Mechanics:
    segment, soft = grid.piece // 2, grid.piece % 2 == 0
    at_tip = np.arange(len(segment)) == len(segment) - 1
    length = jnp.where(soft, body.length[segment], body.cap_length[segment])
    weight = grid.weight * length
    per_length = jnp.where(np.arange(6) < 3, 1 / body.length[segment, None], 1.0)
    slices = jax.tree.map(lambda leaf: leaf[segment], slices_of(body, hyperelastic))

    pushes = jax.vmap(pressure_stress, (None, 0), 2)(body, jnp.eye(len(body.chamber_area)))

    line_density = (body.density * body.area)[segment]
    mass = jnp.where(soft, line_density * weight, body.cap_mass[segment] * grid.weight)
    # Mass is spread over the section as the solid is; a cap's also along its length.
    spread = jnp.pad(
        (body.second_moment / body.area[:, None, None])[segment], ((0, 0), (0, 1), (0, 1))
    )
    spread += (~soft * length**2 / 12)[:, None, None] * np.diag(_AXIS)
    inertia = mass[:, None, None] * (
        jnp.trace(spread, axis1=1, axis2=2)[:, None, None] * np.eye(3) - spread
    )
    mass += at_tip * body.payload
    learned, at_rest = None, slices.small_strain_stiffness()
    if weights is not None:
        learned = learned_of(weights, body, grid)
        at_rest += learned.response(grid, 0 * per_length, 0 * body.chamber_area)[1]
    return Mechanics(
        grid=grid,
        scale=per_length,
        weight=weight,
        integral=grid.integral * length,
        slices=slices,
        learned=learned,
        viscosity=body.retardation[segment, None, None] * at_rest,
        actuation=soft[:, None, None] * pushes[segment],
        mass=mass,
        centroid=jnp.pad(soft[:, None] * body.centroid[segment], ((0, 0), (0, 1))),
        inertia=inertia,
        load=mass[:, None] * body.gravity + at_tip[:, None] * body.tip_force,
    )
