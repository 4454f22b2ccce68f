"""Memory effects on a pressure: first-order lag, hysteresis (the play operator) and creep.

    lag          T y' = x - y
    hysteresis   z = clip(z, x - r, x + r),  y = x + w (z - x),  r = r0 + mu |x|
    creep        T z' = x - z,               y = x + w (z - x)

x is the input and y the output, z an internal state, w a weight and r a threshold. The hysteresis
is a Prandtl-Ishlinskii model with one play operator (Encyclopedia of Mathematics, Hysteron). Its
threshold may grow with the pressure, as the dry friction in a muscle's braid does. The creep is a
spring in series with one Kelvin-Voigt element (MOOSE, GeneralizedKelvinVoigtBase).
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array


class Ramp(NamedTuple):
    """Pressures (channels,) that are linear in time over one step [Pa].

    Passing on the mean as well as the end lets effects chain accurately at any length of step.
    """

    mean: Array
    end: Array


def first_order_lag(start: Array, source: Ramp, time_constant: Array, dt: Array) -> Ramp:
    """The output over `dt` [s], from its value at the `start`. Exact, also for a lag of zero."""
    ratio = jnp.maximum(time_constant, 1e-12) / dt
    decayed = -jnp.expm1(-1 / ratio)
    first = 2 * source.mean - source.end
    end = source.end + (start - first) * (1 - decayed) - (source.end - first) * ratio * decayed
    return Ramp(source.mean - ratio * (end - start), end)


def play_operator(
    z: Array, source: Ramp, weight: Array, width: Array, friction: Array
) -> tuple[Array, Ramp]:
    """Rate-independent hysteresis: the new state, and the output.

    The threshold is `width` [Pa], plus the share `friction` < 1 of the input's size.
    """
    threshold = width + friction * jnp.abs(source.end)
    z = jnp.clip(z, source.end - threshold, source.end + threshold)
    stuck = weight * (z - source.end)
    return z, Ramp(source.mean + stuck, source.end + stuck)


def kelvin_voigt(
    z: Array, source: Ramp, weight: Array, time_constant: Array, dt: Array
) -> tuple[Array, Ramp]:
    """Creep over `dt` [s]: the new state, and the output, of which the share `weight` is late."""
    late = first_order_lag(z, source, time_constant, dt)
    return late.end, Ramp._make(x + weight * (y - x) for x, y in zip(source, late, strict=True))


def invert_play_operator(
    outputs: np.ndarray, weight: float, width: float, friction: float
) -> np.ndarray:
    """The inputs (n, channels) that give this series of outputs, from a vented start [Pa]."""
    inputs, z = np.empty_like(outputs), np.zeros(outputs.shape[1])
    # While it slides, y = x -+ w (r0 + mu |x|), which is solved for x. While it sticks, z is known.
    above, below = outputs + weight * width, outputs - weight * width
    rising = above / (1 - weight * friction * np.sign(above))
    falling = below / (1 + weight * friction * np.sign(below))
    for row, output in enumerate(outputs):
        inputs[row] = np.clip((output - weight * z) / (1 - weight), falling[row], rising[row])
        threshold = width + friction * np.abs(inputs[row])
        z = np.clip(z, inputs[row] - threshold, inputs[row] + threshold)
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
