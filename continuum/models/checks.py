"""Checks on what goes into a model and what comes out, whether JAX is tracing or not."""

import enum
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from continuum.errors import BucklingError, ConvergenceError, InputError, warn

Result = TypeVar("Result")

# A sensor's error or a finite difference may stray this share of a limit without comment.
_STRAY = 0.02


class Status(enum.IntEnum):
    SOLVED = 0
    BUCKLED = 1
    UNCONVERGED = 2
    STEP_TOO_LONG = 3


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
        "the motion is too violent to integrate. Check the arm file's units, or ramp the pressures."
    ),
}


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def as_pressures(pressures: Any, limits: tuple[float, ...]) -> Any:
    """A float64 array (..., channels). Warns of pressures beyond the limits."""
    traced = type(pressures) is not np.ndarray and any(map(is_traced, jax.tree.leaves(pressures)))
    values = (jnp if traced else np).asarray(pressures, dtype=float)
    if values.shape[-1:] != (len(limits),):
        raise InputError(
            f"the arm has {len(limits)} channels, but the pressures have shape {values.shape}."
        )
    if not traced and not abs(values / limits - 0.5).max(initial=0) <= 0.5 + _STRAY:
        if not np.isfinite(values).all():
            raise InputError("the pressures must be finite numbers, in Pa.")
        worst = np.unravel_index(abs(values / limits - 0.5).argmax(), values.shape)
        warn(
            f"channel {worst[-1] + 1} reaches {values[worst] / 1e3:.4g} kPa, "
            f"outside its limits of 0 to {limits[worst[-1]] / 1e3:g} kPa."
        )
    return values


def warn_unless_trusted(pressures: Any, trusted: tuple[float, ...]) -> None:
    """`trusted` [Pa] is empty where a model holds all the way to the limits."""
    if trusted and not is_traced(pressures) and (beyond := pressures > np.array(trusted)).any():
        channel = np.argwhere(beyond)[0, -1]
        warn(
            f"channel {channel + 1} goes outside the surrogate's valid range, which ends at "
            f"{trusted[channel] / 1e3:.4g} kPa. The result is an extrapolation."
        )


def require_solved(result: Result, status: Any) -> Result:
    """Pass `result` on, or raise if any status is not SOLVED."""
    if not is_traced(status):
        _raise_unless_solved(status)
        return result

    def ask_host() -> Any:
        shape = jax.ShapeDtypeStruct((), float)
        return jax.pure_callback(
            _raise_unless_solved, shape, jnp.max(status), vmap_method="expand_dims"
        )

    # The result is made to depend on the check, or the compiler would drop it.
    zero = jax.lax.cond(jnp.any(status != Status.SOLVED), ask_host, lambda: jnp.zeros(()))
    return jax.tree.map(lambda leaf: leaf + jnp.asarray(zero, leaf.dtype), result)


def _raise_unless_solved(status: Any) -> np.ndarray:
    worst = np.asarray(status).max(initial=0)
    if worst != Status.SOLVED:
        error = BucklingError if worst == Status.BUCKLED else ConvergenceError
        raise error(_FAILURES[worst])
    return np.zeros(np.shape(status))
