"""A model's state in time, and the status of the solve that gave it."""

import enum
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.errors import BucklingError, ConvergenceError, InputError, warn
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
    cache: Any = ()  # what the integrator remembers of earlier steps
    matrix: Any = ()  # its iteration matrix, which only speeds a step up and so has no derivative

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
    NOT_FINITE = 9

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
    Status.NOT_FINITE: "its pressures or forces are not all finite numbers.",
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
    return _reported(result, status, _raise)


def warn_of_failures(result: Result, status: Any) -> Result:
    """Pass `result` on, with one warning if the status of any lane (lanes,) is not SOLVED."""
    return _reported(result, status, _warn)


def _reported(result: Result, status: Any, report: Callable[[np.ndarray], None]) -> Result:
    if is_traced(status):
        return _reported_by_compiled_code(result, status, report)
    if (status := np.asarray(status)).any():
        report(status)
    return result


@functools.partial(jax.jit, static_argnames="report")
def _reported_by_compiled_code(
    result: Result, status: Array, report: Callable[[np.ndarray], None]
) -> Result:
    def on_host(status: Array) -> np.ndarray:
        report(np.asarray(status))
        return np.array(True)

    @jax.custom_batching.custom_vmap
    def check(status: Array) -> Array:
        def ask_host() -> Any:
            return jax.pure_callback(
                on_host, jax.ShapeDtypeStruct((), bool), status.astype(np.int8)
            )

        return jax.lax.cond(status.any(), ask_host, lambda: jnp.array(True))

    # One check serves all the lanes of a vmap. With one for each, every call would ask the host.
    check.def_vmap(lambda _, __, status: (check(status), False))
    # The result and its derivatives are made to depend on the check, or the compiler would drop it.
    checked = check(status)
    return jax.tree.map(lambda leaf: leaf * checked, result)


def _raise(status: np.ndarray) -> None:
    worst = Status(status.max())
    raise _ERRORS.get(worst, ConvergenceError)(worst.cause)


def _warn(status: np.ndarray) -> None:
    failed = np.flatnonzero(status)
    warn(
        f"{len(failed)} of {status.size} lanes failed, and have NaN in their tips. The first is "
        f"lane {failed[0]}, counting from 0: {Status(status.flat[failed[0]]).cause}"
    )
