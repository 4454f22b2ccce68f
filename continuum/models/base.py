"""What every model offers, built on four methods that each supplies."""

import abc
import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from continuum.models.balance import Balance, Places
from continuum.models.checks import as_pressures, is_traced, require_solved, warn_unless_trusted
from continuum.models.physics.body import Body
from continuum.models.physics.drive import Drive
from continuum.models.physics.outline import TIP, Outline, Stations
from continuum.models.physics.rotations import compose, rotate
from continuum.models.stepping.state import State, at_rest
from continuum.models.stepping.stepper import stepper_of
from continuum.poses import Backbone


class Frame(NamedTuple):
    """A point x of the base frame lies at `rotation` x + `origin` in the world frame."""

    rotation: Array  # (3, 3)
    origin: Array  # (3,) [m]
    marker: Array  # (3,) from the tip, in the tip's own frame [m]

    def marker_on(self, position: Array, rotation: Array) -> Array:
        """(3,) in the world frame, for the tip's pose in the base frame."""
        return rotate(self.rotation, position + rotate(rotation, self.marker)) + self.origin


# Marks a field that is part of a model's structure, not one of its differentiable numbers.
STATIC = {"static": True}


@dataclasses.dataclass(frozen=True, eq=False)
class Model(abc.ABC):
    """Pressures in [Pa], poses out [m, world frame]. A pytree, differentiable in every leaf."""

    body: Body
    drive: Drive
    frame: Frame
    outline: Outline = dataclasses.field(metadata=STATIC)

    @abc.abstractmethod
    def straight(self) -> np.ndarray:
        """The shape of the straight, unloaded arm, in the model's own coordinates."""

    @abc.abstractmethod
    def settle(self, acting: Array, guess: Array | None = None) -> tuple[Array, Array]:
        """The shape at rest under the acting pressures, and its Status."""

    @abc.abstractmethod
    def place(self, shape: Array, stations: Stations) -> tuple[Array, Array]:
        """Positions (n, 3) and rotations (n, 3, 3) of the stations, in the base frame."""

    @abc.abstractmethod
    def step(self, state: State, pressures: Array, dt: Array) -> State:
        """The state after holding `pressures` for `dt` seconds, at most `outline.time_step`."""

    @property
    def kind(self) -> str:
        """The name that `continuum.model` knows it by."""
        return type(self).__name__.lower()

    @property
    def limits(self) -> np.ndarray:
        """(channels,) highest pressures [Pa]. The lowest is zero."""
        return np.array(self.outline.limits)

    @functools.cached_property
    def is_traced(self) -> bool:
        """Whether any of its numbers is under jit, vmap or grad."""
        return any(map(is_traced, jax.tree.leaves(self)))

    def checked(self, pressures: ArrayLike) -> Any:
        """As a float64 array (..., channels). Warns outside the limits and the valid range."""
        values = as_pressures(pressures, self.outline.limits)
        warn_unless_trusted(values, self.outline.trusted)
        return values

    def tip(self, pressures: ArrayLike) -> Array:
        """The tracked marker at rest: (..., channels) Pa -> (..., 3) m.

        Raises ConvergenceError if there is no stable equilibrium. Under jit, JAX raises instead.
        """
        values = self.checked(pressures)
        if values.ndim == 1 and not is_traced(values) and not self.is_traced:
            return stepper_of(self).tip(values)
        return require_solved(*_tip(self, values))

    def backbone(self, pressures: ArrayLike, arc_lengths: ArrayLike | None = None) -> Backbone:
        """Poses at rest, at distances [m] along the unpressurised arm: 41 even ones by default."""
        stations = self.outline.stations(arc_lengths)
        poses, status = _backbone(self, self.checked(pressures), stations)
        poses = require_solved(poses, status)
        return poses if is_traced(status) else jax.device_get(poses)

    def rest(self, pressures: Array) -> State:
        """The state after holding `pressures` for ever."""
        return at_rest(*self.settle(self.drive.settled(pressures)), self.drive.rest(pressures))

    def marker(self, shape: Array) -> Array:
        """(3,): the tracked marker in the world frame, for a shape in the model's coordinates."""
        positions, rotations = self.place(shape, TIP)
        return self.frame.marker_on(positions[0], rotations[0])

    def in_time(self) -> Any:
        """A pytree with `rest`, `step` and `marker`, and whatever they share worked out."""
        return self

    def balance(self, stations: Stations) -> Any:
        """What inverse kinematics needs of the model: a Balance, or its like."""
        return Balance(self, Places(stations))

    def linearised(self, pressures: Array) -> "Linearised | None":
        """Small motions about the rest pose. None for a model with no inertia."""
        return None


class Linearised(NamedTuple):
    """mass q'' + damping q' + stiffness q = forcing p, and the marker moves by `output` q."""

    mass: Array
    damping: Array
    stiffness: Array
    forcing: Array
    output: Array


def _over_rows(function: Any, pressures: Array) -> Any:
    """Apply to each row in turn. Under vmap, every solve would wait for the slowest."""
    if pressures.ndim == 1:
        return function(pressures)
    batch = pressures.shape[:-1]
    results = jax.lax.map(function, pressures.reshape(np.prod(batch), pressures.shape[-1]))
    return jax.tree.map(lambda leaf: leaf.reshape(batch + leaf.shape[1:]), results)


@jax.jit
def _tip(model: Model, pressures: Array) -> tuple[Array, Array]:
    def one(row: Array) -> tuple[Array, Array]:
        shape, status = model.settle(model.drive.settled(row))
        return model.marker(shape), status

    return _over_rows(one, pressures)


@functools.partial(jax.jit, static_argnames="stations")
def _backbone(model: Model, pressures: Array, stations: Stations) -> tuple[Backbone, Array]:
    def one(row: Array) -> tuple[Backbone, Array]:
        shape, status = model.settle(model.drive.settled(row))
        positions, rotations = model.place(shape, stations)
        frame = model.frame
        positions = rotate(frame.rotation, positions) + frame.origin
        return Backbone(positions, compose(frame.rotation, rotations), model.marker(shape)), status

    return _over_rows(one, pressures)
