"""A scene at rest, by load stepping.

Friction makes the rest pose depend on the way there. So it is found by raising the weight and any
tip force from zero, and then the pressures. To the integrator those are steps like any others,
which it halves where much happens, and differentiates.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.contact import newton
from continuum.contact.bodies import Bodies, Loads
from continuum.contact.memory import Memory, station_forces
from continuum.contact.step import Step
from continuum.mechanics.state import State, Status
from continuum.models.adjoint import integrate
from continuum.rod import statics

_WEIGHT_STEPS, _PRESSURE_STEPS = 4, 20
# How far a step may end from where the last one pointed, as `Bodies.size` measures it.
_ERROR_IN_CONTACT, _ERROR_IN_AIR = 0.01, 0.05
_SNAP, _SHORTEST_STEP = 1 / 16, 1 / 64  # a jump within the first of these steps is a true snap
_FALLEN = 3  # lengths of the arm


def unloaded(bodies: Bodies, loads: Loads, sagged: bool) -> State:
    """Before the first load step. `sagged` arms already bear their weight, as in free air."""
    world, rod = bodies.world, bodies.rod
    # The series of each element are orthogonal, so this is the projection of the rest strain.
    squares = jnp.diag(rod.project(jnp.tile(jnp.eye(6), (len(rod.ds), 1, 1))))
    natural = rod.work(rod.ds[:, None] * rod.law.rest_strain) / squares

    def arm(rotation: Array) -> Array:
        if not sagged:
            return natural
        weighed = rod._replace(dead_load=rod.mass[:, None] * (loads.on_arm @ rotation))
        return statics.equilibrium(weighed, 0 * loads.pressures[0], natural)[0]

    centres = world.objects.positions[np.array(world.layout.free, dtype=int)]
    arms = bodies.each_arm(arm, bodies.mounts.rotations)
    x = jnp.append(arms, jnp.pad(centres, ((0, 0), (0, 3))))
    no_drive: Any = ()
    state = State.at_rest(jnp.pad(x, (0, 3)), jnp.array(Status.SOLVED), no_drive)
    return state._replace(cache=Memory.at_start(bodies, x, loads))


def rest(bodies: Bodies, loads: Loads, sagged: bool) -> State:
    """Under these loads. Its drive is left empty."""
    state = _follow(
        _LoadSteps(bodies, loads, jnp.array(1.0 * sagged)), unloaded(bodies, loads, sagged)
    )
    memory, zero = state.cache, jnp.zeros(())
    history = memory.history._replace(earlier=memory.history.poses, ratio=zero)
    memory = memory._replace(time=zero, history=history, shape=0 * memory.shape)
    failed = state.status == Status.STEP_TOO_LONG
    status = jnp.where(failed, Status.NO_REST_IN_CONTACT, state.status)
    return state._replace(status=status, cache=memory)


class _LoadSteps(NamedTuple):
    """Dynamics whose time counts load steps."""

    bodies: Bodies
    full: Loads
    first_share: Array  # of the arms' weight

    @property
    def usual_parts(self) -> int:
        return 8

    def loads_at(self, time: Array) -> Loads:
        # A slender arm bends far under a small share of its weight, so that starts gently.
        weight = jnp.minimum(time / _WEIGHT_STEPS, 1) ** 3
        return Loads(
            pressures=self.full.pressures * jnp.maximum(time - _WEIGHT_STEPS, 0) / _PRESSURE_STEPS,
            on_arm=self.full.on_arm * jnp.maximum(weight, self.first_share),
            on_objects=self.full.on_objects * weight,
            tip_force=self.full.tip_force * weight,
        )

    def advance(self, state: State, _: Array, dt: Array) -> State:
        bodies, memory, x = self.bodies, state.cache, state.motion.shape[:-3]
        # The last step says nothing of this one if it raised other loads.
        ratio = jnp.where(memory.time == _WEIGHT_STEPS, 0.0, dt * memory.history.ratio)
        history, placement = (
            memory.history._replace(ratio=ratio),
            memory.placement(bodies, x, 0 * dt),
        )
        step = Step(bodies, self.loads_at(memory.time + dt), placement, history, None)
        # Nothing would bring a free object back from a wrong guess, so those start where they are.
        q, free = bodies.split(ratio * memory.shape)
        found = newton.solve(step, x + jnp.append(q, 0 * free), memory.penalty)

        moved = jnp.abs(bodies.split(found.x - x)[1][:, :3]).max(initial=0)
        touches = (found.contacts.pressing > 0).any() | (history.contacts.pressing > 0).any()
        smooth = found.distance < jnp.where(touches, _ERROR_IN_CONTACT, _ERROR_IN_AIR)
        accepted = smooth | (dt <= _SNAP)
        outcomes = {
            Status.OBJECT_FALLS: moved > _FALLEN * bodies.world.surfaces.length,
            Status.DENTED_THROUGH: history.contacts.dented_through(bodies.world, found.contacts)
            & accepted,
            Status.SOLVED: found.converged & accepted,
            Status.NO_REST_IN_CONTACT: dt <= _SHORTEST_STEP,
        }
        status = jnp.select(list(outcomes.values()), list(map(int, outcomes)), Status.STEP_TOO_LONG)

        memory, forces = memory.after(x, found, dt), station_forces(bodies.world, found.contacts)
        memory = memory._replace(shape=smooth * memory.shape, recent=forces, sustained=forces)
        motion = state.motion._replace(shape=jnp.pad(found.x, (0, 3)))
        return State(motion, state.drive, status.astype(int), memory)

    def marker(self, shape: Array) -> Array:
        return shape[-3:]


def _schedule() -> tuple[Array, Array]:
    count = _WEIGHT_STEPS + _PRESSURE_STEPS
    return jnp.zeros((count, 0)), jnp.ones(count)


def _follow(steps: Any, start: State) -> State:
    return integrate(steps, start, *_schedule())[0]
