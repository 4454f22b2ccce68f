"""The Cosserat rod as a Model. Its equations and solvers are in continuum/rod/."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from continuum.interpreted import interpreted
from continuum.mechanics.body import Frame
from continuum.mechanics.drive import Drive, DriveState
from continuum.mechanics.loads import Load, TipForce, force_on_straight_arm, live_loads, stations_of
from continuum.mechanics.state import State, Status, require_solved
from continuum.mechanics.structure import Stations
from continuum.models.base import STATIC, Model
from continuum.models.continuation import Corrected, Tangent
from continuum.models.stepping import DEFAULT_TOLERANCE, Dynamics
from continuum.precision import in_float64, jit64
from continuum.rod import statics
from continuum.rod.dynamics import GAMMA, repeated_step, sdirk2_step
from continuum.rod.equations import Equations, Kinematics, equations_of, loaded
from continuum.rod.grid import Resolution, grid, low_order_coordinates
from continuum.rod.iteration_matrix import IterationMatrix, iteration_matrix, no_iteration_matrix
from continuum.rod.learned import Weights
from continuum.rod.modal import LinearModel, ReducedRod
from continuum.rod.resolution import choose_resolution, refined


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Rod(Model):
    """A Cosserat rod: bending, twist, extension and shear, under its weight and any loads."""

    resolution: tuple[Resolution, ...] = dataclasses.field(metadata=STATIC)
    weights: Weights | None = None  # with these, it is the surrogate

    @property
    def kind(self) -> str:
        return "rod" if self.weights is None else "surrogate"

    @property
    def low_order_coordinates(self) -> np.ndarray:
        """Indices into q: each segment's two bends, their trends, and its extension."""
        return low_order_coordinates(self.resolution)

    def _sizes(self) -> dict[str, Any]:
        force = force_on_straight_arm(self.loads, self.frame, self.body.pieces)
        terms, least = self._added_terms(self.tolerance), [0] * len(self.resolution)
        needed = choose_resolution(self.body, self.arm_bounds, force, terms, least)
        pairs = zip(self.resolution, needed, strict=True)
        resolution = tuple(Resolution._make(map(max, now, wanted)) for now, wanted in pairs)
        return super()._sizes() | {"resolution": resolution}

    def _sizes_for(self, tolerance: float) -> dict[str, Any]:
        terms = self._added_terms(tolerance) - self._added_terms(self.tolerance)
        return super()._sizes_for(tolerance) | {"resolution": refined(self.resolution, terms)}

    def _added_terms(self, tolerance: Any) -> int:
        """A term gains about as much as a third of the time step does. Only one can be spared."""
        return max(int(-self._coarseness(tolerance) / 1.4), -1)

    def equations(self, stations: Stations = ()) -> Equations:
        """On a grid that has nodes at these stations."""
        nodes = grid(self.resolution, stations, stations_of(live_loads(self.loads)))
        rod = equations_of(self.body, self.structure.hyperelastic, self.weights, nodes)
        return loaded(rod, self.loads, self.frame)

    def straight(self) -> np.ndarray:
        return np.zeros(grid(self.resolution).basis.shape[-1])

    @in_float64
    def equilibrium(self, effective: Array, guess: Array | None = None) -> tuple[Array, Array]:
        start = jnp.asarray(self.straight() if guess is None else guess)
        return statics.equilibrium(self.equations(), effective, start)

    @in_float64
    def poses(self, q: Array, stations: Stations) -> tuple[Array, Array]:
        rod = self.equations(stations)
        at, nodes = rod.kinematics(q), rod.grid.stations
        return rod.positions(at)[nodes], at.rotation[nodes]

    def dynamics(self) -> Dynamics:
        rod = self.equations()
        known, slack = statics.precompute(rod, straight=True), self.tolerance / DEFAULT_TOLERANCE
        return _Dynamics(rod, self.drive, self.frame, known, slack)

    def continuation(self, stations: Stations) -> "_Continuation":
        return _Continuation(self.equations(stations))

    def linearise(self, pressures: ArrayLike) -> LinearModel:
        status, *matrices = _linearise(self.unsized, self.checked(pressures))
        return require_solved(LinearModel(*matrices), status)

    def reduce(self, stations: Stations, loads: tuple[Load, ...] = ()) -> ReducedRod:
        """The rod in its lowest modes, with poses at these stations. The first must be the tip.

        It has nodes for the `loads` that a Loading will give.
        """
        model = self.with_loads(*self.loads, *live_loads(loads))
        rod, mass, damping, stiffness = _unloaded_matrices(model, stations)
        return ReducedRod.of(rod, self.body.gravity, mass, damping, stiffness)


@jit64
def _linearise(model: Rod, pressures: Array) -> tuple[Array, ...]:
    rod, effective = model.equations(), model.drive.static_map(pressures)
    q, status = model.equilibrium(effective)
    at = rod.kinematics(q)
    return (
        status,
        rod.mass_matrix(at),
        rod.damping_matrix(),
        rod.stiffness_matrix(at, effective),
        -jax.jacfwd(lambda p: rod.residual(at, model.drive.static_map(p)))(pressures),
        jax.jacrev(model.marker)(q),
    )


@functools.partial(interpreted, static_argnames="stations")
def _unloaded_matrices(model: Rod, stations: Stations) -> tuple[Equations, Array, Array, Array]:
    rod = model.equations(stations)
    mass = rod.mass_matrix(rod.kinematics(jnp.zeros(rod.size)))
    return rod, mass, rod.damping_matrix(), rod.project(rod.law.small_strain_stiffness())


@jit64
def stands_straight(model: Rod) -> Array:
    """Whether the straight, vented rod is stable under the dead loads along its axis."""
    rod = model.equations()
    rod = rod._replace(dead_load=rod.dead_load * jnp.array([0.0, 0.0, 1.0]))
    vented = jnp.zeros(len(model.structure.upper))
    stiffness = rod.stiffness_matrix(rod.kinematics(jnp.zeros(rod.size)), vented)
    return jnp.isfinite(rod.factorise(stiffness).matrix).all()


class _Dynamics(NamedTuple):
    rod: Equations
    drive: Drive
    frame: Frame
    known: statics.Precomputed
    slack: Array  # the factor on the errors that a step is allowed

    @property
    def usual_parts(self) -> int:
        return 6

    def under(self, commands: Array) -> tuple[Equations, Array]:
        """The rod with any tip force that the commands hold, and their pressures."""
        channels = len(self.drive.offset)
        if len(commands) == channels:
            return self.rod, commands
        return loaded(self.rod, (TipForce(commands[channels:]),), self.frame), commands[:channels]

    def start(self, commands: Array) -> State:
        rod, pressures = self.under(commands)
        effective, straight = self.drive.static_map(pressures), jnp.zeros(rod.size)
        # A force changes the stiffness that is known, and may buckle the rod.
        known = self.known if rod is self.rod else None
        q, status = statics.equilibrium(rod, effective, straight, known)
        state = State.at_rest(q, status, self.drive.rest(pressures))
        return state._replace(matrix=no_iteration_matrix(rod))

    def has_matrix(self, state: State, dt: Array) -> Array:
        return state.matrix.holds(state.motion, GAMMA * dt)

    def with_matrix(self, state: State, commands: Array, dt: Array) -> State:
        rod, pressures = self.under(commands)

        def renewed() -> IterationMatrix:
            effective = self._driven(state.drive, pressures, dt)[1].mean(0)
            return iteration_matrix(rod, state.motion, effective, GAMMA * dt)

        matrix = jax.lax.cond(self.has_matrix(state, dt), lambda: state.matrix, renewed)
        return state._replace(matrix=matrix)

    def advance(self, state: State, commands: Array, dt: Array) -> State:
        rod, pressures = self.under(commands)
        drive, stages = self._driven(state.drive, pressures, dt)
        motion, matrix, accurate = sdirk2_step(
            rod, state.motion, state.matrix, stages, dt, self.slack
        )
        failed = (state.status == Status.SOLVED) & ~accurate
        status = jnp.where(failed, Status.STEP_TOO_LONG, state.status)
        return State(motion, drive, status, matrix=matrix)

    def repeat(self, state: State, after: State, commands: Array, dt: Array) -> State:
        rod, pressures = self.under(commands)
        drive, stages = self._driven(state.drive, pressures, dt)
        motion = repeated_step(rod, state.motion, after.motion, stages, dt)
        return after._replace(motion=motion, drive=drive)

    def _driven(self, drive: DriveState, pressures: Array, dt: Array) -> tuple[DriveState, Array]:
        """The drive after a step, and the effective pressures (2, C) at its two stages."""
        drives, stages = jax.vmap(self.drive.step, (None, None, 0))(
            drive, pressures, dt * np.array([GAMMA, 1.0])
        )
        return jax.tree.map(lambda leaf: leaf[1], drives), stages

    def marker(self, shape: Array) -> Array:
        at = self.rod.kinematics(shape)
        return self.frame.marker_on(self.rod.positions(at)[-1], at.rotation[-1])


class _Continuation(NamedTuple):
    """The tangent is K^-1 F, and the corrector one Newton step with that same K."""

    rod: Equations

    def size(self, dq: Array) -> Array:
        return jnp.sqrt(dq @ dq)

    def near(self, q: Array, pressures: Array) -> tuple[Kinematics, Array, Array, Array]:
        rod, at = self.rod, self.rod.kinematics(q)
        return at, pressures, rod.residual(at, pressures), rod.positions(at)

    def tangent(self, near: tuple[Kinematics, Array, Array, Array]) -> Tangent:
        rod, (at, pressures, _, _) = self.rod, near
        factor = rod.factorise(rod.stiffness_matrix(at, pressures))
        slopes = factor.solve(rod.actuation_matrix(at, pressures))
        jacobians = jnp.concatenate(rod.jacobians(at, rod.grid.stations), axis=1)
        twists = jacobians @ slopes
        return Tangent(slopes, twists[:, :3], twists[:, 3:], (factor, jacobians))

    def correct(self, tangent: Tangent, near: tuple[Kinematics, Array, Array, Array]) -> Corrected:
        (at, _, residual, positions), (factor, jacobians) = near, tangent.cache
        step, nodes = -factor.solve(residual), self.rod.grid.stations
        twist, rotations = jacobians @ step, at.rotation[nodes]
        rotations += jnp.cross(twist[:, 3:, None], rotations, axis=1)
        return Corrected(at.q + step, self.size(step), positions[nodes] + twist[:, :3], rotations)
