"""What every model offers, built on the few methods that each supplies."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from continuum.bounds import Bounds
from continuum.errors import InputError, warn
from continuum.lanes import MOST_LANES, lane_by_lane, on_accelerator
from continuum.mechanics.body import Body, Frame
from continuum.mechanics.drive import Drive
from continuum.mechanics.loads import Load
from continuum.mechanics.state import Motion, State, Status, require_solved
from continuum.mechanics.structure import TIP, Stations, Structure
from continuum.models.adjoint import integrate
from continuum.models.continuation import Continuation
from continuum.models.interpolation import interpolated, node_stations
from continuum.models.stepping import (
    DEFAULT_TOLERANCE,
    Dynamics,
    OneRunStepper,
    Stepper,
    choose_time_step,
    split,
)
from continuum.poses import Backbone
from continuum.precision import as_numpy64, in_float64, is_traced, jit64
from continuum.rod.modal import LinearModel

# Marks a field that is part of a model's structure, not one of its differentiable numbers.
STATIC = {"static": True}
# A sensor's error or a finite difference may stray this share of the range without comment.
_STRAY = 0.02
_TIGHTEST, _LOOSEST = 1e-8, 0.1  # tolerances


@dataclasses.dataclass(frozen=True, eq=False)
class Model(abc.ABC):
    """Pressures in [Pa], poses out [m, world frame]. A pytree, differentiable in every leaf."""

    body: Body
    drive: Drive
    frame: Frame
    loads: tuple[Load, ...]
    structure: Structure = dataclasses.field(metadata=STATIC)
    # Whether one step may span several rows of a program, and take their mean.
    averages_rows: bool = dataclasses.field(default=False, kw_only=True, metadata=STATIC)
    tolerance: Any = dataclasses.field(
        default_factory=lambda: np.array(DEFAULT_TOLERANCE), kw_only=True
    )

    @abc.abstractmethod
    def straight(self) -> np.ndarray:
        """The generalised coordinates q of the straight, unloaded arm."""

    @abc.abstractmethod
    def equilibrium(self, effective: Array, guess: Array | None = None) -> tuple[Array, Array]:
        """q at rest under (channels,) effective pressures [Pa], and its Status."""

    @abc.abstractmethod
    def poses(self, q: Array, stations: Stations) -> tuple[Array, Array]:
        """Positions (n, 3) [m] and rotations (n, 3, 3) of the stations, in the base frame."""

    @abc.abstractmethod
    def dynamics(self) -> Dynamics:
        """The model as the integrator takes it, with whatever its steps share worked out."""

    @abc.abstractmethod
    def continuation(self, stations: Stations) -> Continuation:
        """The model as inverse kinematics takes it."""

    def at_rest(self, pressures: Array) -> tuple[Array, Array]:
        """q after holding (channels,) commanded pressures [Pa] for ever, and its Status."""
        return self.equilibrium(self.drive.static_map(pressures))

    def refined(self, state: State) -> Self:
        """With the resolution that a run up to this state has shown it to need."""
        return self

    def linearise(self, pressures: ArrayLike) -> LinearModel:
        """Small motions about the rest pose under (channels,) `pressures` [Pa]."""
        raise InputError(f"the {self.kind} model has no inertia, and so no modes. Use the rod.")

    @property
    def kind(self) -> str:
        """The name that `continuum.model` knows it by."""
        return type(self).__name__.lower()

    @functools.cached_property
    def bounds(self) -> Bounds:
        """The range of each channel's pressure."""
        return self.structure.bounds

    @property
    def arm_bounds(self) -> Bounds:
        """The same for one arm, where a gripper gives each of its arms a set of channels."""
        return Bounds._make(ends[: self.body.hoses.shape[1]] for ends in self.bounds)

    @property
    def limits(self) -> np.ndarray:
        """(channels,): the upper bounds [Pa]."""
        return np.array(self.structure.upper)

    @property
    def length(self) -> float:
        """From base to tip, as the arm file gives it [m]."""
        return self.structure.length

    @property
    def time_step(self) -> float:
        """The longest step that keeps the motion accurate [s]."""
        return self.structure.time_step

    def __getstate__(self) -> dict[str, Any]:
        """A copy, or another process, gets the fields and none of the compiled code."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def with_loads(self, *loads: Load) -> Self:
        """The same model under these loads, in place of any that it has."""
        as_floats = jax.tree.map(lambda x: x if is_traced(x) else np.array(x, float), loads)
        return dataclasses.replace(self, loads=as_floats)

    def with_tolerance(self, tolerance: float) -> Self:
        """With this bound on the error of a time step, over the arm's length. More is quicker.

        In free air the time step and the rod's resolution follow it. Where that makes the step
        longer than a program's rows, it takes their mean pressures.
        """
        is_number = np.ndim(tolerance) == 0 and np.asarray(tolerance).dtype.kind == "f"
        if not is_number or not _TIGHTEST <= tolerance <= _LOOSEST:
            raise InputError(
                f"the tolerance must be a number from {_TIGHTEST:g} to {_LOOSEST:g}, not "
                f"{tolerance!r}. The default is {DEFAULT_TOLERANCE:g}."
            )
        sizes = self._sizes_for(float(tolerance))
        # With no inertia, a PCC arm follows each row at once.
        sizes["averages_rows"] = self._coarseness(tolerance) > 0 and self.kind != "pcc"
        return dataclasses.replace(self, tolerance=np.array(tolerance, float), **sizes)

    def _sizes_for(self, tolerance: float) -> dict[str, Any]:
        doublings = self._coarseness(tolerance) - self._coarseness(self.tolerance)
        return {"structure": self.structure._replace(time_step=self.time_step * 2**doublings)}

    def _coarseness(self, tolerance: Any) -> float:
        """How often a tolerance doubles the time step. The error goes as the step's square."""
        if is_traced(tolerance):
            raise InputError("call `with_tolerance` before the model goes into jit, vmap or grad.")
        return math.log(tolerance / DEFAULT_TOLERANCE, 4)

    @functools.cached_property
    def is_traced(self) -> bool:
        """Whether any of its numbers is under jit, vmap or grad."""
        return is_traced(self)

    @functools.cached_property
    def numpy_copy(self) -> Self:
        """Its `as_numpy64`, which stands in for it in a float32 program."""
        return as_numpy64(self)

    @functools.cached_property
    def unsized(self) -> Self:
        """As compiled functions take it, so that arms that differ only in size share their code."""
        return dataclasses.replace(self, structure=self.structure.unsized, averages_rows=False)

    @functools.cached_property
    def prepared(self) -> Dynamics:
        """Its `dynamics`, worked out once, in NumPy arrays. Not for use while JAX traces it."""
        return _dynamics(as_numpy64(self.unsized))

    @functools.cached_property
    def stepper(self) -> Stepper:
        """For stepping it many times with little overhead, where JAX traces nothing."""
        return Stepper(self.prepared)

    def stepper_for_one_run(self) -> Stepper:
        """The same, with less to compile, where it starts from rest only once or a few times."""
        return OneRunStepper(as_numpy64(self.unsized))

    @functools.cached_property
    def resized(self) -> Self:
        """With the lengths, time step and resolution that suit its numbers, which may be changed.

        These are fixed when code is compiled, so they stay as they are while JAX traces the model.
        """
        if is_traced((self.body, self.loads, self.frame)):
            return self
        changes = as_numpy64(self)._sizes()
        if all(getattr(self, name) == value for name, value in changes.items()):
            return self
        return dataclasses.replace(self, **changes)

    def _sizes(self) -> dict[str, Any]:
        structure = self.structure.with_pieces(self.body.pieces)
        usual = choose_time_step(self.body, self.arm_bounds)
        time_step = min(structure.time_step, usual * 2 ** self._coarseness(self.tolerance))
        return {"structure": structure._replace(time_step=time_step)}

    def checked(self, pressures: ArrayLike, past_zero: float = _STRAY) -> Any:
        """As a float64 array (..., channels). Warns outside the bounds and the valid range.

        `past_zero` is the share of its range by which a pressure may pass a bound of zero.
        """
        traced, bounds = is_traced(pressures), self.bounds
        values = (jnp if traced else np).asarray(pressures, dtype=float)
        if values.shape[-1:] != bounds.upper.shape:
            raise InputError(
                f"the arm has {len(bounds.upper)} channels, but the pressures have shape "
                f"{values.shape}."
            )
        if traced:
            return values
        excess = bounds.excess(values, _STRAY, past_zero)
        if not excess.max(initial=0) <= 0:
            if not np.isfinite(values).all():
                raise InputError("the pressures must be finite numbers, in Pa.")
            worst = np.unravel_index(excess.argmax(), values.shape)
            warn(
                f"channel {worst[-1] + 1} reaches {values[worst] / 1e3:.4g} kPa, "
                f"outside its limits of {bounds.describe(int(worst[-1]))}."
            )
        self.warn_outside_valid_range(values)
        return values

    def warn_outside_valid_range(self, pressures: Any) -> None:
        """A surrogate holds only up to the pressures that it was sampled at."""
        if not self.structure.valid_range:
            return
        lowest, highest = np.array(self.structure.valid_range).T
        if (beyond := (pressures > highest) | (pressures < lowest)).any():
            place = tuple(np.argwhere(beyond)[0])
            channel, end = place[-1], highest if np.asarray(pressures)[place] > 0 else lowest
            warn(
                f"channel {channel + 1} goes outside the surrogate's valid range, which ends at "
                f"{end[channel] / 1e3:.4g} kPa. The result is an extrapolation."
            )

    @in_float64
    def tip(self, pressures: ArrayLike) -> Array:
        """The tracked marker at rest: (..., channels) Pa -> (..., 3) m.

        Raises ConvergenceError if there is no stable equilibrium. Under jit, JAX raises instead.
        """
        values = self.checked(pressures)
        if values.ndim == 1 and not is_traced(values) and not self.is_traced:
            return self.resized.stepper.tip(values)
        return require_solved(*_tip(self.resized.unsized, values))

    @in_float64
    def backbone(self, pressures: ArrayLike, arc_lengths: ArrayLike | None = None) -> Backbone:
        """Poses at rest, at distances [m] along the unpressurised arm: 41 even ones by default.

        Distances are as the arm file measures them, before calibration's factors on the lengths.
        """
        values = self.checked(pressures)
        model = self.resized.unsized
        if self.structure.is_design or is_traced((self.body.pieces, arc_lengths)):
            # Stations move with the lengths, and code is compiled for its stations.
            poses, status = _backbone(model, values, node_stations(len(self.structure.pieces)))
            poses, on_arm = interpolated(poses, jnp.array(self.body.pieces), arc_lengths)
            status = jnp.where(on_arm, status, Status.OFF_THE_ARM)
        else:
            stations = self.structure.with_pieces(self.body.pieces).stations(arc_lengths)
            poses, status = _backbone(model, values, stations)
        poses = require_solved(poses, status)
        return poses if is_traced(status) else jax.device_get(poses)

    @in_float64
    def rest(self, pressures: ArrayLike) -> State:
        """The state after holding (channels,) `pressures` [Pa] for ever."""
        state = self.try_rest(pressures)
        return require_solved(state, state.status)

    @in_float64
    def step(self, state: State, pressures: ArrayLike, dt: ArrayLike) -> State:
        """The state after holding (channels,) `pressures` [Pa] for `dt` seconds.

        The time is split into as many steps as accuracy needs, just as `simulate` splits it.
        """
        after = self.try_step(state, pressures, dt)
        return require_solved(after, after.status)

    @in_float64
    def try_rest(self, pressures: ArrayLike) -> State:
        """As `rest`, but a failed solve does not raise, so under vmap it stops no other lane.

        The state's `status` then gives the cause, and its `motion` is NaN.
        """
        return _rest(self.unsized, self.checked(pressures))

    @in_float64
    def try_step(self, state: State, pressures: ArrayLike, dt: ArrayLike) -> State:
        """As `step`, but it fails as `try_rest` does. A state that has failed stays so."""
        steps, possible = split(dt, self.resized.time_step)
        return _step(self.unsized, state, self.checked(pressures), steps, possible)

    @in_float64
    def marker(self, shape: Array) -> Array:
        """(3,): the tracked marker in the world frame [m], for the coordinates q of a state."""
        positions, rotations = self.poses(shape, TIP)
        return self.frame.marker_on(positions[0], rotations[0])


def _over_rows(function: Callable[..., Any], shared: Any, pressures: Array) -> Any:
    """`function(shared, row)` for each row of (..., channels) pressures."""
    one = functools.partial(lane_by_lane(function), shared)
    if pressures.ndim == 1:
        return one(pressures)
    batch = pressures.shape[:-1]
    rows = pressures.reshape(np.prod(batch), pressures.shape[-1])
    results = jax.lax.map(one, rows, batch_size=MOST_LANES if on_accelerator() else None)
    return jax.tree.map(lambda leaf: leaf.reshape(batch + leaf.shape[1:]), results)


def _nan_if_failed(state: State) -> State:
    solved = state.status == Status.SOLVED
    motion = Motion._make(jnp.where(solved, part, jnp.nan) for part in state.motion)
    return state._replace(motion=motion)


@jit64
def _dynamics(model: Model) -> Dynamics:
    return model.dynamics()


@jax.jit
def _rest(model: Model, pressures: Array) -> State:
    start = lane_by_lane(lambda dynamics, pressures: dynamics.start(pressures))
    return _nan_if_failed(start(model.dynamics(), pressures))


@jax.jit
@jax.checkpoint  # or a caller's loop of steps would keep every part of each for its gradient
def _step(model: Model, state: State, pressures: Array, steps: Array, possible: Array) -> State:
    commands = jnp.broadcast_to(pressures, (len(steps), len(pressures)))
    last = lane_by_lane(lambda *given: integrate(*given)[0])
    after = last(model.dynamics(), state, commands, steps)
    status = jnp.where(possible, after.status, Status.BAD_TIME_STEP)
    return _nan_if_failed(after._replace(status=status))


@jax.jit
def _tip(model: Model, pressures: Array) -> tuple[Array, Array]:
    def one(dynamics: Dynamics, row: Array) -> tuple[Array, Array]:
        state = dynamics.start(row)
        return dynamics.marker(state.motion.shape), state.status

    return _over_rows(one, model.dynamics(), pressures)


@functools.partial(jax.jit, static_argnames="stations")
def _backbone(model: Model, pressures: Array, stations: Stations) -> tuple[Backbone, Array]:
    def one(model: Model, row: Array) -> tuple[Backbone, Array]:
        q, status = model.at_rest(row)
        return Backbone(*model.frame.to_world(*model.poses(q, stations)), model.marker(q)), status

    return _over_rows(one, model, pressures)
