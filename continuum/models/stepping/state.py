"""Where a model is in time."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from continuum.models.physics.drive import DriveState


class Motion(NamedTuple):
    """A model's own coordinates, and their first two rates."""

    shape: Array
    velocity: Array
    acceleration: Array


class State(NamedTuple):
    motion: Motion
    drive: DriveState
    status: Array  # a Status: once not SOLVED, it stays so
    kept: Any = ()  # whatever one step works out that can serve the next


def at_rest(shape: Array, status: Array, drive: DriveState) -> State:
    still = jnp.zeros_like(shape)
    return State(Motion(shape, still, still), drive, jnp.asarray(status, int))
