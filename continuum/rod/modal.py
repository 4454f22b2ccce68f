"""Modal analysis, and the rod reduced to a few modes for estimation and control.

The reduced coordinates are fixed linear measures of q, so they mean the same at every pose.
Whatever they leave free is taken to be at rest under the loads: static condensation (Wikipedia,
Guyan reduction). That part is the residual flexibility (Ansys manual, residual vector method),
and it keeps the statics exact.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.mechanics.body import Frame
from continuum.mechanics.loads import Load, live_loads
from continuum.mechanics.state import Motion
from continuum.rod import node_vectors
from continuum.rod.equations import Equations, loaded
from continuum.rod.factorisation import Cholesky
from continuum.rotations import skew

_MODES = 10  # three bends each way, and the first of twist and extension, with two to spare


class LinearModel(NamedTuple):
    """Small motions about rest: M q'' + C q' + K q = F p, and the marker moves by `output` q."""

    mass: np.ndarray  # (Q, Q)
    damping: np.ndarray  # (Q, Q)
    stiffness: np.ndarray  # (Q, Q)
    actuation: np.ndarray  # (Q, channels)
    output: np.ndarray  # (3, Q) in the world frame [m]


def natural_modes(
    mass: np.ndarray, stiffness: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The lowest natural frequencies (count,) [rad/s], and their modes of unit mass (Q, count).

    Raises LinAlgError where the stiffness is not stable, and ValueError where it is NaN.
    """
    import scipy.linalg  # a fifth of a second, which statics need not wait for

    # Solving for 1 / omega^2 makes the lowest modes the most accurate.
    flexibilities, modes = scipy.linalg.eigh(mass, stiffness)
    omega = flexibilities[::-1][:count] ** -0.5
    return omega, modes[:, ::-1][:, :count] * omega


def _inverse(flexibility: Array) -> Array:
    """A stable one needs no pivoting, which would take several times as long."""
    return node_vectors.inverse(flexibility[..., None])[..., 0]


class Loading(NamedTuple):
    """Loads that depend on parameters x, which then are inputs of a ModalModel."""

    loads: Callable[[Array], tuple[Load, ...]]  # of x. `Rod.reduce` must have been given them
    x: Array  # (k,)
    frame: Frame

    def on(self, rod: Equations, x: Array) -> Equations:
        """A reduced rod under its own loads, and under these at x."""
        loads, live = self.loads(x), rod.live[0] if rod.live else ()
        # The last of its live loads only keep the nodes for these.
        own = live[: len(live) - len(live_loads(loads))]
        return loaded(rod, (*own, *loads), self.frame)


class ModalModel(NamedTuple):
    """M modal coordinates z, zero at the q that was given, and n stations in the base frame.

    z'' + damping z' + omega_squared z = forcing u. The inputs u (U,) are the changes of the
    effective pressures [Pa], the tip mass [kg], the stiffness factor, the tip force [N] and any
    Loading's x, and then 1. `coordinates` and `twists` act on z and u end to end.
    """

    omega_squared: Array  # (M,) [1/s^2]
    damping: Array  # (M,) [1/s]
    forcing: Array  # (M, U)
    modes: Array  # (M, M): from z to the change of the reduced coordinates
    participation: Array  # (M, M): its inverse
    coordinates: Array  # (Q, M + U): the change of q
    positions: Array  # (n, 3) [m]
    rotations: Array  # (n, 3, 3)
    twists: Array  # (n, 6, M + U): how each station moves, then how it turns


class ReducedRod(NamedTuple):
    """A rod whose first station is its tip, with M reduced coordinates."""

    rod: Equations
    gravity: Array  # (3,) [m/s^2]
    damping: Array  # (Q, Q)
    projection: Array  # (M, Q): from q to the reduced coordinates, its RMS travel in each mode [m]
    shift: Array  # () [N/m]: stiffness added to those while factorising, as q may be unstable

    @classmethod
    def of(
        cls, rod: Equations, gravity: Array, mass: np.ndarray, damping: Array, stiffness: np.ndarray
    ) -> "ReducedRod":
        """The coordinates are the lowest modes of these matrices: the straight, unloaded rod's."""
        omega, modes = natural_modes(mass, stiffness, _MODES)
        total = float(rod.mass.sum())
        projection = modes.T @ mass / np.sqrt(total)
        return cls(rod, gravity, damping, projection, total * omega[len(omega) // 2] ** 2)

    def modal_model(
        self,
        motion: Array | tuple[Array, Array],
        pressures: Array,
        tip_mass: Array,
        stiffness_factor: Array,
        loading: Loading | None = None,
        tip_force: Array | float = 0.0,
    ) -> ModalModel:
        """About q and its rate (2, Q), at rest or not, with a further `tip_mass` [kg].

        `stiffness_factor` scales every stress: elastic, viscous and of the effective `pressures`.
        `tip_force` (3,) is in the base frame [N]. It and the `loading` add to the rod's own loads.
        """
        at_tip = self.rod.grid.at_tip
        rod = self.rod._replace(
            ds=stiffness_factor * self.rod.ds,
            mass=self.rod.mass + at_tip * jnp.maximum(tip_mass, 0.0),
            dead_load=self.rod.dead_load + jnp.outer(at_tip, tip_mass * self.gravity + tip_force),
        )
        (q, velocity), damping = motion, stiffness_factor * self.damping
        at, nodes, count = rod.kinematics(q), rod.grid.stations, len(self.projection)
        by_loading = jnp.zeros((rod.size, 0))
        if loading:
            by_loading = -jax.jacfwd(lambda x: loading.on(rod, x).residual(at, pressures))(
                loading.x
            )
            rod = loading.on(rod, loading.x)
        twists = jnp.concatenate(rod.jacobians(at, nodes), axis=1)
        by_tip_force = twists[0, :3] - skew(at.eccentricity[-1]) @ twists[0, 3:]
        residual = rod.residual(at, pressures, Motion(q, velocity, 0 * q))
        elastic = rod.work(rod.ds[:, None] * rod.response(at.strain, pressures).stress)
        forces = jnp.column_stack(
            [
                rod.actuation_matrix(at, pressures),
                self.gravity @ by_tip_force,
                -(elastic + damping @ velocity) / stiffness_factor,
                by_tip_force.T,
                by_loading,
                damping @ velocity - residual,
            ]
        )
        shifted = (
            rod.stiffness_matrix(at, pressures) + self.shift * self.projection.T @ self.projection
        )
        deflections = rod.factorise(shifted).solve(jnp.hstack([self.projection.T, forces]))
        by_coordinate, by_input = deflections[:, :count], deflections[:, count:]
        stiffness = _inverse(self.projection @ by_coordinate)
        basis = by_coordinate @ stiffness
        residual_flexibility = by_input - basis @ (self.projection @ by_input)

        # Unlike `natural_modes`, this runs under jit and allows an unstable stiffness.
        mass = basis.T @ rod.mass_matrix(at) @ basis
        root = jax.scipy.linalg.solve_triangular(
            Cholesky.of(mass).matrix, np.eye(count), lower=True
        )
        omega_squared, modes = jnp.linalg.eigh(
            root @ (stiffness - self.shift * np.eye(count)) @ root.T
        )
        modes = root.T @ modes
        shapes = basis @ modes
        coordinates = jnp.hstack([shapes, residual_flexibility])
        return ModalModel(
            omega_squared=omega_squared,
            damping=(shapes * (damping @ shapes)).sum(0),
            forcing=shapes.T @ forces,
            modes=modes,
            participation=modes.T @ mass,
            coordinates=coordinates,
            positions=rod.positions(at)[nodes],
            rotations=at.rotation[nodes],
            twists=twists @ coordinates,
        )
