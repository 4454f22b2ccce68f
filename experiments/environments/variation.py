"""Domain randomisation: the arm and the sensor of one episode, drawn around the arm file's.

Each number is uniform over its calibration's 95% interval. Where the file gives none, the range is
that of a first casting, which holds the `sim` rig's arm.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

import continuum
from continuum.models import Model, RodInScene
from controllers.rigs.base import USUAL_LAG
from controllers.rigs.simulated import plant_of

_SIDE = 1.96  # standard deviations to each end of a 95% interval
_CREEP_TIME, _HYSTERESIS_WIDTH = 3.0, 0.05  # if not calibrated: [s], and as a share of the limit


class Variation(NamedTuple):
    """How one arm differs from its file. A factor is given by its logarithm."""

    stiffness: Any  # () factor on every modulus
    scale: Any  # () factor on every modulus and chamber alike, which only weight and inertia show
    strength: Any  # (channels,) factors on the chambers' areas
    turn: Any  # (channels,) of the chambers about the axis [rad]
    damping: Any  # () factor
    lag: Any  # () added to the hoses' [s]
    regulator_lag: Any  # () [s]
    creep: Any  # (): the weights of these two
    hysteresis: Any
    latency: Any  # () of the sensor [s]
    mass: Any  # () factor on a scene's free objects
    friction: Any  # () factor on a scene's

    def applied_to(self, model: Model) -> Any:
        """The model with these changes."""
        body, drive = model.body, model.drive
        centres = (body.chamber_centre @ np.array([1, 1j])) * jnp.exp(1j * body.hoses @ self.turn)
        changes: dict[str, Any] = {
            "body": body._replace(
                young=body.young * jnp.exp(self.stiffness + self.scale),
                chamber_area=body.chamber_area * jnp.exp(body.hoses @ self.strength + self.scale),
                chamber_centre=jnp.column_stack([centres.real, centres.imag]),
                retardation=body.retardation * jnp.exp(self.damping),
            ),
            "drive": drive._replace(
                lag=jnp.maximum(drive.lag + self.lag, 0),
                regulator_lag=jnp.maximum(self.regulator_lag, 0),
                creep=jnp.maximum(self.creep, 0),
                hysteresis=jnp.maximum(self.hysteresis, 0),
            ),
        }
        if isinstance(model, RodInScene):
            mass, friction = model.world.mass, model.world.friction
            changes["world"] = model.world._replace(
                mass=mass * jnp.exp(self.mass), friction=friction * jnp.exp(self.friction)
            )
        return dataclasses.replace(model, **changes)


class Ranges(NamedTuple):
    """Each number lies within `half_width` of `middle`."""

    middle: Variation
    half_width: Variation

    @classmethod
    def of(cls, arm: continuum.Arm, spread: float) -> "Ranges":
        """With every width multiplied by `spread`."""
        fit, plant, each = arm.fit, plant_of(arm, None), np.ones(arm.channels)
        latency = fit.latency + fit.camera_delay
        pairs: dict[str, tuple[Any, Any]] = {
            "stiffness": (0, 0.25),
            "scale": (0, 0),
            "strength": (0 * each, 0.15 * each),
            "turn": (0 * each, math.radians(8) * each),
            "damping": (0, math.log(2)),
            "lag": (0, 0),
            # A log of measured pressures alone does not show the valves.
            "regulator_lag": (fit.regulator_lag, 0) if fit.regulator_lag else (USUAL_LAG, 0.03),
            "creep": (plant.creep, plant.creep / 2),
            "hysteresis": (plant.hysteresis, plant.hysteresis / 2),
            "latency": (latency, 0) if latency else (plant.latency, plant.latency),
            "mass": (0, 0.2),
            "friction": (0, 0.2),
        }
        if arm.calibration:
            # Logs fix the strength over the stiffness far better than either.
            known = np.array([channel.identified for channel in fit.channels])
            strength = _SIDE * fit.bending_error or 0.05
            turn = _SIDE * fit.turn_error or math.radians(2)
            pairs |= {
                "stiffness": (0, 0),
                "scale": (0, _SIDE * fit.stiffness_error or 0.25),
                "strength": (0 * each, np.where(known, strength, pairs["strength"][1])),
                "turn": (0 * each, np.where(known, turn, pairs["turn"][1])),
                "damping": (0, _SIDE * fit.damping_error or 0.3),
                "lag": (0, _SIDE * fit.lag_error or 0.01),
                "creep": (fit.creep, 0),
                "hysteresis": (fit.hysteresis, 0),
            }
        middle = {name: np.array(pair[0], float) for name, pair in pairs.items()}
        half_width = {name: np.array(spread * pair[1], float) for name, pair in pairs.items()}
        return cls(Variation(**middle), Variation(**half_width))

    def draw(self, key: Array) -> Variation:
        """One episode's."""
        (middle, unravel), (half_width, _) = map(ravel_pytree, self)
        return unravel(middle + half_width * jax.random.uniform(key, middle.shape, minval=-1))


def with_memory(model: Model, arm: continuum.Arm) -> Any:
    """With the time of creep and the width of hysteresis that an uncalibrated arm's file lacks."""
    if arm.calibration:
        return model
    width = _HYSTERESIS_WIDTH * arm.bounds.magnitude.min()
    sizes: dict[str, Any] = {
        "creep_time": np.array(_CREEP_TIME),
        "hysteresis_width": np.array(width),
    }
    return dataclasses.replace(model, drive=model.drive._replace(**sizes))


def noise_of(arm: continuum.Arm) -> float:
    """Of the sensor, on each axis [m]. All of a fit's error on held-out data is put down to it."""
    return arm.fit.tip_error / math.sqrt(3) or plant_of(arm, None).noise
