"""What every task shares: an arm behind valves and a sensor, as a pure `reset` and `step`.

An action passes the slew limit and the valves' dead time, and the rod takes its own time steps
through the policy's period. The sensor gives a noisy position from a little while ago.
"""

import abc
import math
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

import continuum
from continuum.errors import InputError
from continuum.files.disk import PathLike
from continuum.lanes import lane_by_lane
from continuum.models import State, Status
from continuum.models.adjoint import integrate
from continuum.models.stepping import Dynamics
from continuum.precision import in_float64
from controllers.laws.observation import PREVIEWS, RATE, Memory, Observer, observation_size
from controllers.laws.policy import check_rate
from controllers.running.planner import valves_of
from experiments.environments.variation import Ranges, Variation, noise_of, with_memory

BAD_ACTION = -1  # an Episode's status, beside the models' own
_EFFORT = 0.3  # the reward's weight on the change of an action
# Beyond its latency, a position waits up to a frame at 60 Hz, and a cycle of the estimator [s].
_WAIT = 0.045
_HISTORY = 0.25  # at least so much is kept, so that calibrations share compiled code [s]
_WIDEST_SPREAD, _LONGEST = 3.0, 600.0  # and the longest episode [s]


class Episode(NamedTuple):
    """All that the next step depends on, and what the last one gave."""

    observation: Any  # (observation_size,)
    reward: Any  # ()
    truncated: Any  # (): whether the time is up, or the simulation has failed
    status: Any  # (): zero, or else a continuum.models.Status or BAD_ACTION. It then stays so
    target: Any  # (3,): that of the last step [m, world frame]
    distance: Any  # (): the true one to it [m]
    elapsed: Any  # (): the steps so far
    variation: Variation
    course: Any  # (knots, 3): the points that the target goes by [m, world frame]
    body: State
    commands: Any  # (n, channels) [Pa] at the latest of the rod's time steps, the newest last
    positions: Any  # (n, points, 3): likewise, those that the sensor watches [m]
    memory: Memory
    seed: Any  # (2,) of the sensor's noise


class _Numbers(NamedTuple):
    """A task's arrays."""

    model: Any
    observer: Observer
    ranges: Ranges
    limits: continuum.Bounds  # what a rig may be sent
    slews: Any  # (channels,) [Pa/s]
    noise: Any  # () [m]
    steps: Any  # () in an episode


class _Sizes(NamedTuple):
    """What code is compiled for."""

    rate: float  # [Hz]
    substeps: int  # the rod's time steps in each of a policy's
    history: int  # the rows of an Episode's commands and positions
    knots: int  # of its course


class Task(abc.ABC):
    """`reset` and `step` work under jit, vmap, scan and grad, in float32 or float64.

    `arm` is an Arm or its file. A policy acts at `rate` [Hz], for `duration` [s]. `spread`
    multiplies the ranges that the arm is drawn from, so at zero it is the file's. `noise` is the
    sensor's on each axis [m]. `model` is as `continuum.model`'s kind, and `tolerance` as
    `Model.with_tolerance` takes it.
    """

    name: ClassVar[str]
    example: ClassVar[str] = "three-segment"  # the arm, if none is given
    watched: ClassVar[int] = 1  # points that the sensor measures. The first is to meet the target
    scene: continuum.Scene | None = None

    def __init__(
        self,
        arm: continuum.Arm | PathLike | None = None,
        *,
        rate: float = RATE,
        duration: float = 10.0,
        spread: float = 1.0,
        noise: float | None = None,
        model: str | None = None,
        tolerance: float | None = None,
    ) -> None:
        self.arm = arm = self.opened(arm)
        valves, noise = valves_of(arm, None, None), noise_of(arm) if noise is None else noise
        check_rate(rate)
        _check_range("duration", duration, 2 / rate, _LONGEST, " s")
        _check_range("spread", spread, 0, _WIDEST_SPREAD)
        _check_range("noise", noise, 0, arm.length / 10, " m")
        built = continuum.model(arm, model, scene=self.scene)
        built = with_memory(built if tolerance is None else built.with_tolerance(tolerance), arm)
        ranges, sets = Ranges.of(arm, spread), len(built.limits) // arm.channels
        self._numbers = _Numbers(
            built.unsized,
            Observer.of(arm, rate, built.bounds),
            ranges,
            continuum.Bounds(*np.tile(valves.bounds, sets)),
            np.tile(valves.slews, sets),
            np.array(noise, float),
            np.array(round(duration * rate)),
        )
        substeps = math.ceil(1 / rate / built.time_step - 1e-6)
        oldest = max(sum(each.latency for each in ranges) + _WAIT, built.drive.delay, _HISTORY)
        history = math.ceil(oldest * rate * substeps) + 1
        self._sizes = _Sizes(float(rate), substeps, history, self._knots_for(duration))
        self.model = built

    @classmethod
    def opened(cls, arm: continuum.Arm | PathLike | None) -> continuum.Arm:
        """The Arm that a task's first argument gives."""
        if isinstance(arm, continuum.Arm):
            return arm
        return continuum.load_arm(continuum.example_file(cls.example) if arm is None else arm)

    @property
    def rate(self) -> float:
        """Of the steps [Hz]."""
        return self._sizes.rate

    @property
    def steps(self) -> int:
        """In an episode."""
        return int(self._numbers.steps)

    @property
    def action_size(self) -> int:
        """One for each channel."""
        return len(self._numbers.slews)

    @property
    def observation_size(self) -> int:
        """The length of an observation."""
        return observation_size(len(PREVIEWS[self.name]) + self.watched - 1, self.action_size)

    def reset(self, key: Any) -> Episode:
        """A new arm and new targets, for one of JAX's random keys. The arm is vented, at rest."""
        is_typed = jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
        return _reset(self, (jax.random.key_data(key) if is_typed else key))

    def step(self, episode: Episode, action: ArrayLike) -> Episode:
        """After one period under an `action` (channels,), which is clipped to -1 and 1.

        It never raises for a failed solve or a NaN action. The Episode's `status` tells of those.
        """
        if np.shape(action) != (self.action_size,):
            raise InputError(
                f"an action has shape ({self.action_size},), not {np.shape(action)}. For a batch, "
                "use jax.vmap."
            )
        return _step(
            self, episode, np.array(action) if isinstance(action, list | tuple) else action
        )

    @abc.abstractmethod
    def _target(self, course: Array, time: Any) -> Array:
        """(3,) in the world frame [m], at a `time` [s] of an Episode with this `course`."""

    @abc.abstractmethod
    def _begin(self, dynamics: Dynamics, key: Array) -> tuple[State, Array]:
        """The vented arm at rest, and the episode's course."""

    def _knots_for(self, duration: float) -> int:
        """How many the course of so long an episode has."""
        return 1

    def _watch(self, tips: Array, before: State, after: State) -> Array:
        """(n, watched, 3) [m], for the (n, 3) `tips` at even times from `before` to `after`."""
        return tips[:, None]

    def _first(self, seed: Array) -> Episode:
        numbers, sizes = self._numbers, self._sizes
        of_arm, of_course, of_sensor = jax.random.split(_key(seed), 3)
        variation, vented = numbers.ranges.draw(of_arm), jnp.zeros(self.action_size)
        dynamics = variation.applied_to(numbers.model).dynamics()
        body, course = self._begin(dynamics, of_course)
        points = self._watch(dynamics.marker(body.motion.shape)[None], body, body)
        points, course = jnp.nan_to_num(points), jnp.nan_to_num(course)  # if no rest was found
        episode = Episode(
            observation=jnp.zeros(self.observation_size),
            reward=jnp.zeros(()),
            truncated=jnp.array(False),
            status=body.status,
            target=(target := self._target(course, 0.0)),
            distance=_norm(target - points[0, 0]),
            elapsed=jnp.zeros((), int),
            variation=variation,
            course=course,
            body=body,
            commands=jnp.tile(vented, (sizes.history, 1)),
            positions=jnp.tile(points, (sizes.history, 1, 1)),
            memory=numbers.observer.start(points[0, 0], vented),
            seed=jax.random.key_data(of_sensor),
        )
        return self._observed(episode)

    def _next(self, episode: Episode, action: Array) -> Episode:
        numbers, sizes, last = self._numbers, self._sizes, episode.memory.command
        model = jax.lax.stop_gradient(episode.variation).applied_to(numbers.model)
        dt, is_number = 1 / sizes.rate / sizes.substeps, jnp.isfinite(action).all()
        command = jnp.clip(jnp.where(is_number, action, last), -1, 1)

        sent = episode.commands[-1]
        change = jnp.clip(numbers.observer.pressures(command), *numbers.limits) - sent
        most = numbers.slews * dt * np.arange(1, sizes.substeps + 1)[:, None]
        commands = jnp.vstack([episode.commands, sent + jnp.clip(change, -most, most)])
        ages = np.arange(sizes.substeps)[::-1] + jnp.maximum(model.drive.delay, 0) / dt
        acting, steps = _earlier(commands, ages), np.full(sizes.substeps, dt)
        body, tips = integrate(model.dynamics(), episode.body, acting, jnp.array(steps))

        status = jnp.where(is_number, body.status, BAD_ACTION)
        status = jnp.where(episode.status == Status.SOLVED, status, episode.status)
        points = self._watch(tips, episode.body, body)[1:]
        points = jnp.where(status == Status.SOLVED, points, episode.positions[-1])
        elapsed = episode.elapsed + 1
        # A target that jumps just now could not be foreseen.
        target = self._target(episode.course, elapsed / sizes.rate - 1e-9)
        distance = _norm(target - points[-1, 0])
        episode = episode._replace(
            reward=-distance / numbers.observer.length - _EFFORT * ((command - last) ** 2).mean(),
            truncated=(elapsed >= numbers.steps) | (status != Status.SOLVED),
            status=status,
            target=target,
            distance=distance,
            elapsed=elapsed,
            body=body,
            commands=commands[-sizes.history :],
            positions=jnp.vstack([episode.positions, points])[-sizes.history :],
            memory=episode.memory._replace(command=command),
        )
        return self._observed(episode)

    def _observed(self, episode: Episode) -> Episode:
        numbers, sizes = self._numbers, self._sizes
        key = jax.random.fold_in(_key(episode.seed), episode.elapsed)
        draws = jax.random.normal(key, (1 + 3 * self.watched,))
        age = jnp.maximum(episode.variation.latency, 0) + _WAIT * jax.scipy.special.ndtr(draws[:1])
        seen = _earlier(episode.positions, jax.lax.stop_gradient(age) * sizes.rate * sizes.substeps)
        seen = seen[0] + numbers.noise * draws[1:].reshape(-1, 3)
        times = episode.elapsed / sizes.rate + np.array([0.0, *PREVIEWS[self.name]])
        points = jnp.vstack([jax.vmap(self._target, (None, 0))(episode.course, times), seen[1:]])
        memory, observation = numbers.observer.observe(episode.memory, seen[0], points, jnp)
        return episode._replace(memory=memory, observation=observation)

    def __init_subclass__(cls) -> None:
        """A task is a pytree, so that those of like arms share their compiled code."""
        jax.tree_util.register_pytree_node(
            cls, lambda task: ([task._numbers], task._sizes), cls._unflattened
        )

    @classmethod
    def _unflattened(cls, sizes: _Sizes, children: Any) -> Self:
        task = object.__new__(cls)
        task._sizes, (task._numbers,) = sizes, children
        return task


@in_float64
@jax.jit
def _reset(task: Task, seed: Array) -> Episode:
    return lane_by_lane(Task._first)(task, seed)


@in_float64
@jax.jit
def _step(task: Task, episode: Episode, action: Array) -> Episode:
    return lane_by_lane(Task._next)(task, episode, action.astype(float))


def _key(seed: Array) -> Array:
    return jax.random.wrap_key_data(seed[:2].astype(np.uint32), impl="threefry2x32")


def _earlier(history: Array, ages: Any) -> Array:
    """Its rows as they were (n,) `ages` before the last, in rows. Linear between them."""
    weights = jnp.maximum(1 - jnp.abs(ages[:, None] - np.arange(len(history))[::-1]), 0)
    return jnp.tensordot(weights, history, 1)


def _norm(vector: Array) -> Array:
    """With a derivative at zero."""
    return jnp.sqrt(vector @ vector + 1e-18)


def _check_range(name: str, value: Any, least: float, most: float, unit: str = "") -> None:
    if not (isinstance(value, Real) and least <= float(value) <= most):
        raise InputError(f"{name} must be from {least:g} to {most:g}{unit}, not {value!r:.60}.")
