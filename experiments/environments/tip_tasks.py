"""Reaching and tracking. Each target is a rest pose of the episode's own arm, so it can be met."""

import abc
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.models import State, Status
from continuum.models.stepping import Dynamics
from controllers.laws.observation import PREVIEWS
from experiments.environments.task import Task

_MARGIN = 0.05  # of each channel's range, which targets leave to feedback at either end
_HOLD = 2.5  # how long each of Reach's targets stays [s]
# Track's target: the time between its knots, that over which it rises from vented, and the range
# of the periods of its waves [s].
_KNOT, _RISE, _PERIODS = 0.2, 2.0, (3.0, 12.0)
_WAVES = 4


class _TipTask(Task):
    @abc.abstractmethod
    def _knots(self, key: Array) -> Array:
        """(knots, channels): the pressures of the course [Pa]."""

    def _begin(self, dynamics: Dynamics, key: Array) -> tuple[State, Array]:
        def rest(pressures: Array) -> tuple[State, Array]:
            state = dynamics.start(pressures)
            return state, dynamics.marker(state.motion.shape)

        states, tips = jax.lax.map(rest, jnp.pad(self._knots(key), ((1, 0), (0, 0))))
        # Where pressures give no stable pose, the target stays at the last that did.
        solved = jax.lax.cummax(np.arange(len(tips)) * (states.status == Status.SOLVED))
        return jax.tree.map(lambda leaf: leaf[0], states), tips[solved[1:]]

    def _random_pressures(self, key: Array, count: int) -> Array:
        """(count, channels) [Pa]. The far targets need the segments to bend alike, as some do."""
        body, channels = self._numbers.model.body, self.action_size
        slots = (body.hoses / body.hoses.sum(0)).T @ body.chamber_slot  # (channels, slots)
        draws = jax.random.uniform(key, (count, 1 + channels + slots.shape[1]))
        alike, own, by_slot = jnp.split(draws, [1, 1 + channels], axis=1)
        u = alike * (by_slot @ slots.T) + (1 - alike) * own
        return self._numbers.limits.denormalise(_MARGIN + (1 - 2 * _MARGIN) * u)


class Reach(_TipTask):
    """Bring the tip to a target and hold it there. The target jumps every 2.5 s."""

    name = "reach"

    def _target(self, course: Array, time: Any) -> Array:
        return jnp.asarray(course)[jnp.minimum(time // _HOLD, len(course) - 1).astype(int)]

    def _knots_for(self, duration: float) -> int:
        return math.ceil(duration / _HOLD)

    def _knots(self, key: Array) -> Array:
        return self._random_pressures(key, self._sizes.knots)


class Track(_TipTask):
    """Keep the tip on a target that sets off from it, and wanders smoothly."""

    name = "track"

    def _target(self, course: Array, time: Any) -> Array:
        return jax.vmap(jnp.interp, (None, None, 1))(time, _KNOT * np.arange(len(course)), course)

    def _knots_for(self, duration: float) -> int:
        return math.ceil((duration + max(PREVIEWS[self.name])) / _KNOT) + 1

    def _knots(self, key: Array) -> Array:
        times = _KNOT * np.arange(self._sizes.knots)[:, None]
        of_poses, of_waves = jax.random.split(key)
        pace, phase = jax.random.uniform(of_waves, (2, _WAVES))
        periods = _PERIODS[0] * (_PERIODS[1] / _PERIODS[0]) ** pace
        weights = jax.nn.softmax(1.5 * jnp.sin(math.tau * (times / periods + phase)))
        risen = np.sin(np.pi / 2 * np.minimum(times / _RISE, 1)) ** 2
        return risen * (weights @ self._random_pressures(of_poses, _WAVES))
