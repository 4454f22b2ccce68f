"""A model's state in time, and the status of the solve that gave it."""

import enum
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.errors import BucklingError, ConvergenceError, InputError
from continuum.mechanics.drive import DriveState
from continuum.precision import is_traced

Result = TypeVar("Result")

MOST_TRACED_STEPS = 256  # compiled code needs a bound on the parts of a step of unknown length


class Motion(NamedTuple):
    """A model's generalised coordinates q, and their first two derivatives in time."""

    shape: Array  # q
    velocity: Array
    acceleration: Array


class State(NamedTuple):
    """All that the next step depends on."""

    motion: Motion
    drive: DriveState
    status: Array  # a Status: once not SOLVED, it stays so
    cache: Any = ()  # what the integrator reuses from step to step

    @classmethod
    def at_rest(cls, q: Array, status: Array, drive: DriveState) -> "State":
        still = jnp.zeros_like(q)
        return cls(Motion(q, still, still), drive, jnp.asarray(status, int))


class Status(enum.IntEnum):
    """How a solve ended. Compiled code cannot raise, so it returns one of these."""

    SOLVED = 0
    BUCKLED = 1
    UNCONVERGED = 2
    STEP_TOO_LONG = 3
    OFF_THE_ARM = 4
    BAD_TIME_STEP = 5
    NO_REST_IN_CONTACT = 6
    OBJECT_FALLS = 7
    DENTED_THROUGH = 8

    @property
    def cause(self) -> str:
        """What went wrong, and what to do about it. Empty if nothing did."""
        return _FAILURES.get(self, "")


_FAILURES = {
    Status.BUCKLED: (
        "buckling: the straight arm is unstable under its weight and tip load, and nothing decides "
        "which way it falls. Hang it, make it shorter or stiffer, or lighten the tip."
    ),
    Status.UNCONVERGED: (
        "no stable equilibrium was found. Check the arm file's units, and that the loads are ones "
        "that this arm could bear."
    ),
    Status.STEP_TOO_LONG: (
        "the motion is too violent to integrate. Check the arm file's units. If a thin end cracks "
        "like a whip, ramp the pressures, or give the material its true viscosity. In a scene, see "
        "that nothing is crushed by what moves on a path."
    ),
    Status.OFF_THE_ARM: "an arc length is not on the arm. Give distances from 0 to its length.",
    Status.NO_REST_IN_CONTACT: (
        "no rest was found in the scene: the arm may slip and snap through on the way. Ramp the "
        "pressures in a simulation, which follows that."
    ),
    Status.OBJECT_FALLS: (
        "an object with a mass falls or rolls away, so the scene has no rest. Put a plane under "
        "it, with gravity along that plane's normal."
    ),
    Status.DENTED_THROUGH: (
        "the arm has pressed right through a soft object. Make that thicker or stiffer."
    ),
    Status.BAD_TIME_STEP: (
        f"dt must be from zero up. Where JAX traces it, it may be at most {MOST_TRACED_STEPS} "
        "times the model's `time_step`: for more, give it as a Python number."
    ),
}
_ERRORS = {
    Status.BUCKLED: BucklingError,
    Status.OFF_THE_ARM: InputError,
    Status.BAD_TIME_STEP: InputError,
}


def require_solved(result: Result, status: Any) -> Result:
    """Pass `result` on, or raise if any status is not SOLVED."""
    if is_traced(status):
        return _after_check(result, status)
    _raise_unless_solved(status)
    return result


@jax.jit
def _after_check(result: Result, status: Array) -> Result:
    """The result and its derivatives depend on the check, or the compiler would drop it."""
    solved = _check(status)
    return jax.tree.map(lambda leaf: leaf * solved, result)


@jax.custom_batching.custom_vmap
def _check(status: Array) -> Array:
    def ask_host() -> Any:
        shape = jax.ShapeDtypeStruct((), bool)
        return jax.pure_callback(_raise_unless_solved, shape, jnp.max(status, initial=0))

    return jax.lax.cond(jnp.any(status != Status.SOLVED), ask_host, lambda: jnp.array(True))


@_check.def_vmap
def _check_all_lanes(_: int, __: Any, status: Array) -> tuple[Array, bool]:
    """One check serves them all. With one for each, every call would go back to the host."""
    return _check(status), False


def _raise_unless_solved(status: Any) -> np.ndarray:
    worst = np.asarray(status).max(initial=0)
    if worst != Status.SOLVED:
        raise _ERRORS.get(worst, ConvergenceError)(_FAILURES[worst])
    return np.ones(np.shape(status), dtype=bool)
