"""The Cosserat rod's equations of motion in variable-strain coordinates (Mathew et al. 2023).

The strain along the rod is B(s) q, with the basis B of grid.py. Rotations follow from the curvature
by the fourth-order Magnus expansion (Blanes et al. 2009), and positions by quadrature. The weak
form is

    r(q, q', q'', p) = integral of B^T (stress(strain, p) + viscosity strain' - carried) ds = 0,

where `carried` is the moment and force that the loads and the inertia beyond a section put on it.
Linearised, r is M q'' + C q' + K q - F p. Each of those matrices is written in closed form, apart
from the terms of pose-dependent loads. Vectors are in the base frame.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.mechanics.actuation import Actuation, Response, actuations, piston_stress
from continuum.mechanics.body import Body, Frame
from continuum.mechanics.elasticity import SectionLaw, lever_factors, section_law
from continuum.mechanics.loads import Load, dead_tip_force, live_loads, wrenches
from continuum.mechanics.state import Motion
from continuum.rod.factorisation import Cholesky, Factor, Inverse
from continuum.rod.grid import Grid
from continuum.rod.learned import LearnedLaw, Weights, learned_law
from continuum.rod.node_vectors import (
    accumulate,
    cross,
    magnus_step,
    nodes_first,
    nodes_last,
    rotate,
    stored,
    unrotate,
)
from continuum.rotations import LIBRARY_SIZE, apply_to_columns, compose, skew

_AXIS = np.array([0.0, 0.0, 1.0])


class Kinematics(NamedTuple):
    """The rod at the coordinates q, at each of the N nodes."""

    q: Array  # (Q,)
    strain: Array  # (N, 6)
    rotation: Array  # (N, 3, 3)
    tangent: Array  # (N, 3): the derivative of position along the unstretched rod
    eccentricity: Array  # (N, 3): from the axis to the centre of mass


class Equations(NamedTuple):
    """A body on a grid of N nodes, with Q coordinates and C channels. Pressures are effective."""

    grid: Grid
    scale: Array  # (N, 6): from the grid's strains, for unit length, to the real ones
    ds: Array  # (N,): quadrature weights [m]
    length: Array  # (N,) of the piece that each node is in [m]
    law: SectionLaw
    learned: LearnedLaw | None  # what a surrogate adds to it
    viscosity: Array  # (N, 6, 6): stress for a strain rate
    pistons: Array  # (N, 6, C): stress for each pascal
    mass: Array  # (N,) [kg]
    centroid: Array  # (N, 3) in the section's frame [m]
    inertia: Array  # (N, 3, 3) about the centroid, in the section's frame [kg m^2]
    dead_load: Array  # (N, 3) at the centroids: weight and tip force [N]
    # Each is empty where it is not needed, so that a plain arm compiles no code for it.
    actuations: tuple[Actuation, ...] = ()  # of the chambers that are no pistons
    live: tuple[tuple[Load, ...], Frame] | None = None  # loads that depend on the pose

    @property
    def size(self) -> int:
        """Q."""
        return self.grid.basis.shape[-1]

    @property
    def integral(self) -> Array:
        """(N, N): integrates from the base to each node [m]."""
        return self.grid.integral * self.length

    @property
    def stiffens_with_pressure(self) -> bool:
        """Whether K depends on the pressures at a given q."""
        return self.learned is not None or bool(self.actuations)

    def strain(self, q: Array) -> Array:
        """(N, 6): B q."""
        return self._strain(q).T

    def kinematics(self, q: Array) -> Kinematics:
        strain, curvatures = self._strain(q), self.grid.table(q)[:3]
        rotation = accumulate(magnus_step(*(step(curvatures) for step in self.grid.steps)))
        tangent = rotate(rotation, strain[3:] + _AXIS[:, None])
        eccentricity = rotate(rotation, self.centroid.T)
        return Kinematics(q, *map(nodes_first, (strain, rotation, tangent, eccentricity)))

    def positions(self, at: Kinematics) -> Array:
        """(N, 3) of the axis [m]."""
        return self._from_base(at.tangent.T).T

    def piston_stress(self, pressures: Array) -> Array:
        """(N, 6). It does not depend on q."""
        if self.pistons.size >= LIBRARY_SIZE:
            return self.pistons @ pressures
        return (self.pistons * pressures).sum(-1)

    def response(self, strain: Array, pressures: Array, pushed: Array | None = None) -> Response:
        """The elastic stress less that of the actuators. `pushed` is `piston_stress`, if known."""
        stress, by_strain = self.law.response(strain)
        stress -= self.piston_stress(pressures) if pushed is None else pushed
        parts = [Response(stress, by_strain, -self.pistons)]
        strain = strain - self.law.rest_strain
        parts += [actuation.response(strain, pressures) for actuation in self.actuations]
        if self.learned is not None:
            parts.append(Response._make(self.learned.response(self.grid, strain, pressures)))
        return Response._make(functools.reduce(jnp.add, each) for each in zip(*parts, strict=True))

    def residual(
        self,
        at: Kinematics,
        pressures: Array,
        motion: Motion | None = None,
        pushed: Array | None = None,
    ) -> Array:
        """(Q,): r, which is zero where the rod obeys its equations. Without `motion`, at rest."""
        stress = self.response(at.strain, pressures, pushed).stress.T
        force = self.dead_load.T
        torque = jnp.zeros_like(force)
        if motion is not None:
            rate = self._strain(motion.velocity)
            stress += rotate(nodes_last(self.viscosity), rate)
            inertial, torque = self._inertial(at, rate, self._strain(motion.acceleration))
            force += inertial
        if self.live is not None:
            force, torque = map(jnp.add, (force, torque), self._live_load(at))
        return self.work((self.ds * stress - self._carried_locally(at, force, torque)).T)

    def work(self, stress: Array) -> Array:
        """(Q,): B^T on (N, 6) stresses, which have been multiplied by `ds`."""
        return self.grid.coordinates(self.grid.series.transposed(stored(self.scale.T * stress.T)))

    def project(self, moduli: Array) -> Array:
        """(Q, Q): the integral of B^T moduli B, from (N, 6, 6) moduli."""
        scaled = self.ds[:, None, None] * self.scale[:, :, None] * moduli * self.scale[:, None]
        table = self.grid.products @ scaled.reshape(-1, 36)
        return table.ravel().at[self.grid.entries].get(mode="promise_in_bounds")

    def actuation_matrix(self, at: Kinematics, pressures: Array) -> Array:
        """(Q, C): F, by how much each pressure lowers the residual."""
        weights = self.ds[:, None, None] * self.scale[:, :, None]
        stresses = weights * self.response(at.strain, pressures).by_pressure
        table = self.grid.terms @ stresses.reshape(len(stresses), -1)
        return -table.reshape(6 * len(table), -1)[self.grid.rows]

    def stiffness_matrix(
        self, at: Kinematics, pressures: Array, carried: tuple[Array, Array] | None = None
    ) -> Array:
        """(Q, Q): K, the sum of the material, the geometric and the live loads' stiffness.

        The geometric part is the continuous rod's, so it matches the derivative of `residual` only
        as closely as the grid integrates: ample for Newton's method, and refined for derivatives.
        `carried` is the moment and force on each section, times `ds`, of further dead loads.
        """
        bending, sliding, turning = self.variations(at)
        couple, moment, force = self.geometric_terms(at)
        if carried is not None:
            couple += compose(skew(carried[1]), skew(at.tangent))
            moment, force = moment + carried[0], force + carried[1]
        couples = apply_to_columns(skew(moment), bending) - apply_to_columns(couple, turning)
        turned = _contract(turning, couples)
        slid = _contract(turning, apply_to_columns(skew(force), sliding))
        none = jnp.zeros((slid.shape[1],) * 2)
        geometric = jnp.block([[(turned + turned.T) / 2, slid], [slid.T, none]])
        stiffness = self.project(self.response(at.strain, pressures).by_strain) + geometric
        return stiffness if self.live is None else stiffness + self.live_stiffness(at)

    def geometric_terms(self, at: Kinematics) -> tuple[Array, Array, Array]:
        """Of the dead loads: the couple for a node's turn (N, 3, 3), and the moment and force."""
        dead = self.dead_load.T
        moment, force = (part.T for part in self._carried(at, dead, jnp.zeros_like(dead)))
        couple = compose(skew(force), skew(at.tangent))
        return couple + compose(skew(self.dead_load), skew(at.eccentricity)), moment, force

    def live_stiffness(self, at: Kinematics) -> Array:
        """(Q, Q): the live loads' part of K, by automatic differentiation."""

        def generalised_force(q: Array) -> Array:
            moved = self.kinematics(q)
            return self.work(self._carried_locally(moved, *self._live_load(moved)).T)

        return -jax.jacfwd(generalised_force)(at.q)

    def factorise(self, stiffness: Array) -> Factor:
        """Without live loads K is the Hessian of an energy, and so symmetric."""
        return Cholesky.of(stiffness) if self.live is None else Inverse.of(stiffness)

    def jacobians(self, at: Kinematics, nodes: np.ndarray) -> tuple[Array, Array]:
        """(nodes, 3, Q) each: how the coordinates move these nodes, and how they turn them."""
        _, sliding, turning = self.variations(at)
        along = apply_to_columns(skew(-at.tangent), turning), sliding
        moving = jnp.concatenate([jnp.tensordot(self.integral[nodes], a, 1) for a in along], axis=2)
        return moving, jnp.pad(turning[nodes], ((0, 0), (0, 0), (0, sliding.shape[2])))

    def mass_matrix(self, at: Kinematics) -> Array:
        """(Q, Q): M."""
        moving, turning = self.jacobians(at, np.arange(len(self.mass)))
        moving -= apply_to_columns(skew(at.eccentricity), turning)
        count = self.grid.turning
        spinning = apply_to_columns(at.rotation.swapaxes(1, 2), turning[..., :count])
        spin = _contract(spinning, apply_to_columns(self.inertia, spinning))
        spin = jnp.pad(spin, (0, moving.shape[2] - count))
        return _contract(moving, self.mass[:, None, None] * moving) + spin

    def damping_matrix(self) -> Array:
        """(Q, Q): C."""
        return self.project(self.viscosity)

    def variations(self, at: Kinematics) -> tuple[Array, Array, Array]:
        """How coordinates change curvature (N, 3, R), shear and stretch (N, 3, Q - R), and turn."""
        basis, count = self.grid.basis, self.grid.turning
        bending = apply_to_columns(at.rotation * self.scale[:, None, :3], basis[:, :3, :count])
        sliding = apply_to_columns(at.rotation, basis[:, 3:, count:])
        return bending, sliding, jnp.tensordot(self.integral, bending, 1)

    # From here on, the nodes lie along the last axis, as in node_vectors.py.

    def _strain(self, q: Array) -> Array:
        return stored(self.scale.T * self.grid.series(self.grid.table(q)))

    def _from_base(self, values: Array) -> Array:
        """The integral from the base to each node."""
        return self.grid.from_base(stored(self.length * values))

    def _from_tip(self, values: Array) -> Array:
        """Its transpose: the sum of what lies beyond each node, times `ds`."""
        return stored(self.length * self.grid.from_base.transposed(stored(values)))

    def _live_load(self, at: Kinematics) -> tuple[Array, Array]:
        """Force and torque at each node's centroid."""
        assert self.live is not None
        nodes, none = self.grid.load_nodes, jnp.zeros_like(self.dead_load)
        force, moment = wrenches(*self.live, self.positions(at)[nodes], at.rotation[nodes])
        force = none.at[nodes].add(force).T
        return force, none.at[nodes].add(moment).T - cross(at.eccentricity.T, force)

    def _carried(self, at: Kinematics, force: Array, torque: Array) -> tuple[Array, Array]:
        """The moment and force on each section from the loads beyond it, times `ds`."""
        beyond = self._from_tip(force)
        torque += cross(at.tangent.T, beyond) + cross(at.eccentricity.T, force)
        return self._from_tip(torque), beyond

    def _carried_locally(self, at: Kinematics, force: Array, torque: Array) -> Array:
        """(6, N): the same in each section's own frame, where it is a stress."""
        rotation = nodes_last(at.rotation)
        return jnp.vstack([unrotate(rotation, part) for part in self._carried(at, force, torque)])

    def _inertial(self, at: Kinematics, rate: Array, change: Array) -> tuple[Array, Array]:
        """D'Alembert's force and torque on each node, from the strains' first two rates."""
        rotation, tangent, eccentricity = map(nodes_last, at[2:])
        bending, sliding = rotate(rotation, rate[:3]), rotate(rotation, rate[3:])
        omega = self._from_base(bending)
        alpha = self._from_base(rotate(rotation, change[:3]) + cross(omega, bending))

        def swung(vector: Array, slip: Array | float = 0.0) -> Array:
            """The acceleration of a vector that turns with the section, with Coriolis' term."""
            return cross(alpha, vector) + cross(omega, cross(omega, vector) + 2 * slip)

        along = swung(tangent, sliding) + rotate(rotation, change[3:])
        acceleration = self._from_base(along) + swung(eccentricity)
        # Euler's equations, in the section's frame.
        inertia, spin = nodes_last(self.inertia), unrotate(rotation, omega)
        torque = rotate(inertia, unrotate(rotation, alpha)) + cross(spin, rotate(inertia, spin))
        return -self.mass * acceleration, -rotate(rotation, torque)


def _contract(first: Array, second: Array) -> Array:
    """The sum over the nodes of first^T second."""
    rows = first.shape[0] * first.shape[1]
    return first.reshape(rows, -1).T @ second.reshape(rows, second.shape[-1])


def equations_of(
    body: Body, hyperelastic: tuple[bool, ...], weights: Weights | None, grid: Grid
) -> Equations:
    """Under its weight alone. With `weights`, it has the surrogate's learned law."""
    segment, soft = grid.piece // 2, grid.piece % 2 == 0
    length = jnp.where(soft, body.length[segment], body.cap_length[segment])
    ds = grid.weight * length
    scale = jnp.where(np.arange(6) < 3, 1 / body.length[segment, None], 1.0)
    size = body.scale(segment, np.where(soft, grid.fraction, 1.0))  # over that at the base
    law = jax.tree.map(lambda leaf: leaf[segment], section_law(body, hyperelastic)).scaled(size)
    vented = jnp.zeros(body.hoses.shape[1])
    pistons = jax.jacfwd(piston_stress, 1)(body, vented)[segment]
    pistons *= ((soft * size**2)[:, None] * lever_factors(size))[..., None]

    line_density = (body.density * body.area)[segment] * size**2
    mass = jnp.where(soft, line_density * ds, body.cap_mass[segment] * grid.weight)
    # Mass is spread over the section as the solid is; a cap's also along its length.
    gyration = (body.second_moment / body.area[:, None, None])[segment] * size[:, None, None] ** 2
    gyration = jnp.pad(gyration, ((0, 0), (0, 1), (0, 1)))
    gyration += (~soft * length**2 / 12)[:, None, None] * np.diag(_AXIS)
    polar = jnp.trace(gyration, axis1=1, axis2=2)[:, None, None]
    inertia = mass[:, None, None] * (polar * np.eye(3) - gyration)
    mass += grid.at_tip * body.payload
    centroid = jnp.pad((soft * size)[:, None] * body.centroid[segment], ((0, 0), (0, 1)))

    learned, moduli = None, law.small_strain_stiffness()
    if weights is not None:
        learned = learned_law(weights, body, grid)
        moduli += learned.response(grid, 0 * scale, vented)[1]
    return Equations(
        grid=grid,
        scale=scale,
        ds=ds,
        length=length,
        law=law,
        learned=learned,
        viscosity=body.retardation[segment, None, None] * moduli,
        pistons=pistons,
        mass=mass,
        centroid=centroid + grid.at_tip[:, None] * body.force_point,
        inertia=inertia,
        dead_load=mass[:, None] * body.gravity,
        actuations=actuations(body, np.where(soft, segment, -1), size),
    )


def loaded(rod: Equations, loads: tuple[Load, ...], frame: Frame) -> Equations:
    """With these loads too. The grid must have nodes for the live ones."""
    live = live_loads(loads)
    if len(live) < len(loads):
        force = rod.grid.at_tip[:, None] * dead_tip_force(loads, frame)
        rod = rod._replace(dead_load=rod.dead_load + force)
    return rod._replace(live=(live, frame)) if live else rod
