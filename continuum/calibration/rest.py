"""The arm at rest under each sample's inputs: its readings, their derivatives, and its matrices.

With r(q, u, theta) = 0 the rod's equilibrium under the inputs u, and y(q, theta) the readings, the
adjoint method gives

    dy = y_theta dtheta - lambda (r_theta dtheta + r_u du),   lambda = y_q K^-1

y_q and K are the rod's closed forms, which match the derivatives as closely as its grid integrates.
Only the work for each sample is compiled. How theta changes the rod is found once for all of them.

Inputs are the effective pressures [Pa]. Where logs have loads, the force on the tip [N] and the
added payload [kg] follow.
"""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from continuum.calibration.declaration import Effect, Parameter, Setup, Space, applied
from continuum.calibration.sensors import Sensors, chunks, readings_at, stations_read
from continuum.calibration.tracks import Layout
from continuum.compiled import ON_ONE_THREAD, calling_thread
from continuum.cores import cores
from continuum.interpreted import interpreted
from continuum.mechanics.body import Frame
from continuum.mechanics.state import Status
from continuum.models import TIP, LinearModel
from continuum.models.rod import Rod
from continuum.precision import jit64
from continuum.rod import statics
from continuum.rod.equations import Equations
from continuum.rotations import compose, skew, unrotate

_CHUNK = 40  # samples a call: one compiled length serves every fit
_NEAR = 1e-4  # to the rest pose, where the solver's last stiffness matrix serves as K [rad]


class AtRest(NamedTuple):
    """The arm at rest under n sets of inputs, with k readings of each."""

    readings: np.ndarray  # (n, k) [m]
    q: np.ndarray  # (n, Q)
    solved: np.ndarray  # (n,)
    by_theta: np.ndarray  # (n, k, the entries of theta that act on the statics)
    by_pressure: np.ndarray  # (n, k, inputs) [m/Pa, m/N, m/kg]


class _Mounted(NamedTuple):
    """All that the readings at rest depend on."""

    rod: Equations
    finer: Equations | None  # with nodes at the stations that are read, unless that is the tip
    frame: Frame
    sensors: Sensors
    gravity: Array  # (3,) in the base frame [m/s^2]
    pieces: Array  # their lengths in the arm file [m]

    def under(self, inputs: Array, channels: int) -> tuple[Equations, Array]:
        """The rod with any loads among the inputs, and their pressures."""
        if len(inputs) == channels:
            return self.rod, inputs
        at_tip, force, payload = self.rod.grid.at_tip, inputs[channels:-1], inputs[-1]
        load = unrotate(self.frame.rotation, force) + payload * self.gravity
        dead_load = self.rod.dead_load + at_tip[:, None] * load
        rod = self.rod._replace(mass=self.rod.mass + at_tip * payload, dead_load=dead_load)
        return rod, inputs[:channels]


class Statics:
    """The `start` at one theta, to be solved under any inputs."""

    def __init__(self, space: Space, theta: np.ndarray, start: Setup, layout: Layout) -> None:
        entries, parameters = space.split(theta, Effect.STATICS), space.having(Effect.STATICS)
        found = _mounted(entries, start, parameters, layout)
        self._arm, self._straight = found[0], start.model.straight()
        self._layout, self._channels = layout, len(start.drive.offset)
        with jax.enable_x64(True):  # handed over once, and not at every call
            self._fixed = jax.device_put(found, calling_thread())

    def at_rest(
        self, inputs: np.ndarray, guesses: np.ndarray | None = None, *, derivatives: bool = True
    ) -> AtRest:
        """Under (n, inputs), from (n, Q) `guesses`. Derivatives that are not asked for are zero."""
        if guesses is None:
            guesses = np.tile(self._straight, (len(inputs), 1))

        def run(rows: np.ndarray) -> tuple[np.ndarray, ...]:
            samples = inputs[rows], guesses[rows]
            return _at_rest(*self._fixed, samples, derivatives, self._channels, self._layout)

        first, *others = chunks(len(inputs), _CHUNK)
        parts = [run(first)]  # alone, or each thread would compile it
        with ThreadPoolExecutor(min(cores(), 8)) as pool:
            parts += pool.map(run, others)
        found = AtRest._make(np.concatenate(p)[: len(inputs)] for p in zip(*parts, strict=True))
        total = found.readings + found.by_theta.sum(2) + found.by_pressure.sum(2)
        return found._replace(solved=found.solved & np.isfinite(total).all(1))

    def linearised(self, inputs: np.ndarray) -> list[LinearModel | None]:
        """Small motions about rest under each of (n, inputs). None where that is not stable."""
        rest = self.at_rest(inputs, derivatives=False)
        matrices = _linearised(self._arm, inputs, rest.q, self._channels)
        each = zip(rest.solved, *matrices, strict=True)
        return [LinearModel(*own) if solved else None for solved, *own in each]


@functools.partial(interpreted, static_argnames=("parameters", "layout"))
def _mounted(
    entries: list[Array], start: Setup, parameters: tuple[Parameter, ...], layout: Layout
) -> tuple[_Mounted, _Mounted, statics.Precomputed]:
    """The arm, its derivatives with a last axis over the `entries`, and what its solves share."""
    vector, unravel = ravel_pytree(entries)

    def mounted(vector: Array) -> tuple[_Mounted, _Mounted]:
        model, sensors, *_ = applied(parameters, unravel(vector), start)
        equations, stations = cast(Rod, model).equations, stations_read(model.structure, layout)
        finer = None if stations == TIP else equations(stations)
        pieces = jnp.array(model.structure.pieces)
        arm = _Mounted(equations(TIP), finer, model.frame, sensors, model.body.gravity, pieces)
        return arm, arm

    slopes, arm = jax.jacfwd(mounted, has_aux=True)(vector)
    # Each sample reads them all, which takes half as long in single precision.
    slopes = jax.tree.map(lambda slope: slope.astype(np.float32), slopes)
    return arm, slopes, statics.precompute(arm.rod, straight=False)


def _moved(positions: Array, rotations: Array, twists: Array) -> tuple[Array, Array]:
    """Poses after small (n, 6) twists: how each moves, then how it turns."""
    return positions + twists[:, :3], rotations + compose(skew(twists[:, 3:]), rotations)


@functools.partial(jit64, static_argnames=("channels", "layout"), compiler_options=ON_ONE_THREAD)
def _at_rest(
    arm: _Mounted,
    slopes: _Mounted,
    known: statics.Precomputed,
    samples: tuple[Array, Array],
    derivatives: Array,
    channels: int,
    layout: Layout,
) -> tuple[Array, ...]:
    seen, entries = arm.finer or arm.rod, np.zeros(slopes.gravity.shape[-1], np.float32)
    nodes = seen.grid.stations

    def one(sample: tuple[Array, Array]) -> tuple[Array, ...]:
        inputs, guess = sample
        rod, pressures = arm.under(inputs, channels)
        q, status, stiffness = statics.solve(rod, pressures, guess, known, _NEAR)

        def read(arm: _Mounted, twists: Array | None = None) -> Array:
            seen = arm.finer or arm.rod
            at = seen.kinematics(q)
            poses = seen.positions(at)[nodes], at.rotation[nodes]
            poses = poses if twists is None else _moved(*poses, twists)
            return readings_at(*poses, arm.frame, arm.sensors, arm.pieces, layout)

        def at_fixed_q(arm: _Mounted, inputs: Array) -> tuple[Array, Array]:
            rod, pressures = arm.under(inputs, channels)
            return read(arm), rod.residual(rod.kinematics(q), pressures)

        (readings, _), linear = jax.linearize(at_fixed_q, arm, inputs)
        by_twist = jax.jacrev(read, 1)(arm, np.zeros((len(nodes), 6)))
        twists = jnp.concatenate(seen.jacobians(seen.kinematics(q), nodes), axis=1)
        by_q = jnp.tensordot(by_twist, twists, 2)
        (adjoint,) = jax.vmap(jax.linear_transpose(stiffness.solve, q))(by_q)

        def change(step: Array, of_inputs: Array) -> Any:
            of_arm = jax.tree.map(lambda slope: (slope @ step).astype(float), slopes)
            return linear(of_arm, of_inputs)

        def pulled_back() -> tuple[Array, Array]:
            seeds = np.eye(len(readings)), -adjoint
            return jax.vmap(jax.linear_transpose(change, entries, inputs))(seeds)

        none = tuple(
            jnp.zeros((len(readings), len(each)), each.dtype) for each in (entries, inputs)
        )
        found = jax.lax.cond(derivatives, pulled_back, lambda: none)
        return readings, q, status == Status.SOLVED, *found

    return jax.lax.map(one, samples)


@functools.partial(interpreted, static_argnames="channels")
def _linearised(arm: _Mounted, inputs: Array, qs: Array, channels: int) -> tuple[Array, ...]:
    """The fields of a LinearModel, each with a first axis over the poses."""

    def one(inputs: Array, q: Array) -> tuple[Array, ...]:
        rod, pressures = arm.under(inputs, channels)
        at = rod.kinematics(q)
        moving, turning = (each[0] for each in rod.jacobians(at, np.array([-1])))
        output = arm.frame.rotation @ (moving - skew(at.rotation[-1] @ arm.frame.marker) @ turning)
        matrices = rod.mass_matrix(at), rod.damping_matrix(), rod.stiffness_matrix(at, pressures)
        return *matrices, rod.actuation_matrix(at, pressures), output

    return jax.vmap(one)(inputs, qs)
