"""Memory effects on a pressure: first-order lag, hysteresis, dry friction and creep.

    lag          T y' = x - y
    hysteresis   z = clip(z, x - r, x + r),  y = x + w (z - x)
    friction     r z' = x' - z |x'|,         y = x - w z |x|
    creep        T z' = x - z,               y = x + w (z - x)

x is the input and y the output, z an internal state, w a weight and r a width. The hysteresis is a
Prandtl-Ishlinskii model of play operators in series (Encyclopedia of Mathematics, Hysteron). The
friction is Dahl's model (Altair manual, Friction Formulation) for a muscle's braid: the pressure is
the normal load, and its change stands for the sliding. The creep is a spring in series with one
Kelvin-Voigt element (MOOSE, GeneralizedKelvinVoigtBase).
"""

import math
from types import ModuleType
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

# Of the friction's width. Dahl's state fades under small reversals, so a sensor's noise in a log
# would wipe it out, if changes as small as this counted.
_DEAD_BAND = 0.02
# The width is at least this many times the friction, so the output never turns against the input.
_LEAST_WIDTH = 3.0
_TOLERANCE = 0.5  # of the friction's inverse [Pa]


class Ramp(NamedTuple):
    """Pressures (channels,) that are linear in time over one step [Pa].

    Passing on the mean as well as the end lets effects chain accurately at any length of step.
    """

    mean: Any
    end: Any


def first_order_lag(start: Array, source: Ramp, time_constant: Array, dt: Array) -> Ramp:
    """The output over `dt` [s], from its value at the `start`. Exact, also for a lag of zero."""
    ratio = jnp.maximum(time_constant, 1e-12) / dt
    decayed = -jnp.expm1(-1 / ratio)
    first = 2 * source.mean - source.end
    end = source.end + (start - first) * (1 - decayed) - (source.end - first) * ratio * decayed
    return Ramp(source.mean - ratio * (end - start), end)


def play_operator(z: Array, source: Ramp, weight: Array, width: Array) -> tuple[Array, Ramp]:
    """Rate-independent hysteresis with the threshold `width` [Pa]: the new state, and output."""
    z = jnp.clip(z, source.end - width, source.end + width)
    stuck = weight * (z - source.end)
    return z, Ramp(source.mean + stuck, source.end + stuck)


class Slip(NamedTuple):
    """The state of Dahl's friction. Each is (channels,) [Pa], and at rest equals the input."""

    slid: Any  # the input, behind a dead band
    held: Any  # that, less z times the width


def dahl_friction(
    state: Slip, source: Ramp, weight: Any, width: Any, xp: ModuleType = jnp
) -> tuple[Slip, Ramp]:
    """Friction of up to the share `weight` of the input: the new state, and the output.

    After a reversal it goes 63% of its way as the input changes by `width` [Pa].
    """
    most, band = weight * xp.abs(source.end), _DEAD_BAND * width
    slid = xp.minimum(xp.maximum(state.slid, source.end - band), source.end + band)
    change, z = slid - state.slid, (state.slid - state.held) / width
    z -= (xp.sign(change) - z) * xp.expm1(-xp.abs(change) / xp.maximum(width, _LEAST_WIDTH * most))
    return Slip(slid, slid - width * z), Ramp(source.mean - most * z, source.end - most * z)


def kelvin_voigt(
    z: Array, source: Ramp, weight: Array, time_constant: Array, dt: Array
) -> tuple[Array, Ramp]:
    """Creep over `dt` [s]: the new state, and the output, of which the share `weight` is late."""
    late = first_order_lag(z, source, time_constant, dt)
    return late.end, Ramp._make(x + weight * (y - x) for x, y in zip(source, late, strict=True))


def invert_play_operator(outputs: np.ndarray, weight: float, width: float) -> np.ndarray:
    """The inputs (n, channels) that give this series of outputs, from a vented start [Pa]."""
    inputs, z = np.empty_like(outputs), np.zeros(outputs.shape[1])
    reach = (1 - weight) * width  # the output's own threshold
    for row, output in enumerate(outputs):
        z = np.clip(z, output - reach, output + reach)
        inputs[row] = (output - weight * z) / (1 - weight)
    return inputs


def invert_dahl_friction(outputs: np.ndarray, weight: float, width: float) -> np.ndarray:
    """The inputs (n, channels) that give this series of outputs, from a vented start [Pa].

    By fixed-point iteration. It converges, as the output's slope lies between 0 and 2.
    """
    inputs, friction = np.empty_like(outputs), np.zeros(outputs.shape[1])
    state = Slip(friction, friction)
    for row, output in enumerate(outputs):
        miss = np.inf
        while miss > _TOLERANCE:
            inputs[row] = x = output + friction
            after, (_, y) = dahl_friction(state, Ramp(x, x), weight, width, np)
            friction, miss = x - y, np.abs(y - output).max()
        state = after
    return inputs


def invert_kelvin_voigt(
    times: np.ndarray, outputs: np.ndarray, weight: float, time_constant: float
) -> np.ndarray:
    """The inputs (n, channels) that give these outputs at (n,) times, from a vented start [Pa]."""
    if not weight:
        return outputs
    inputs, z = np.empty_like(outputs), np.zeros(outputs.shape[1])
    relaxation_time = max(time_constant * (1 - weight), 1e-9)
    for row, dt in enumerate(np.diff(times, prepend=times[0])):
        z += -math.expm1(-dt / relaxation_time) * (outputs[row] - z)
        inputs[row] = (outputs[row] - weight * z) / (1 - weight)
    return inputs
