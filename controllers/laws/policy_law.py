"""A learned policy as a control law."""

import math
from typing import NamedTuple

import numpy as np

import continuum
from continuum.errors import InputError, SoftarmError
from controllers.estimation.estimator import Estimate
from controllers.laws.base import Reference
from controllers.laws.observation import PREVIEWS, Memory, Observer, observation_size
from controllers.laws.policy import Policy, check_suits
from controllers.rigs.custom import told_as

_STALE = 0.3  # a measured tip that is older than this gives way to the estimate [s]


class _Held(NamedTuple):
    memory: Memory
    due: float  # the next action's time [s]


class PolicyLaw:
    """Asks a policy for an action at its own rate, in a loop of period `dt` [s].

    Raises InputError if the policy is for another arm, or for a task or rate that cannot be kept.
    """

    def __init__(self, policy: Policy, arm: continuum.Arm, dt: float) -> None:
        check_suits(policy, arm)
        steps = 1 / (policy.rate * dt)
        if not math.isclose(steps, round(steps), rel_tol=1e-3):
            raise InputError(
                f"the policy acts at {policy.rate:g} Hz, and the loop's {1 / dt:g} Hz is no "
                f"multiple of that. Use --rate {policy.rate * math.ceil(steps):g}."
            )
        self._policy, self._dt = policy, dt
        self._observer = Observer.of(arm, policy.rate, arm.bounds)
        self._ahead = np.array([0.0, *PREVIEWS[policy.task]])
        # Whatever the policy compiles or loads, it does so before any air flows.
        self._action(np.zeros(observation_size(len(self._ahead) - 1, arm.channels)))

    def start(self) -> None:
        return None

    def step(
        self, state: _Held | None, reference: Reference, estimate: Estimate
    ) -> tuple[_Held, np.ndarray]:
        observer, now = self._observer, reference.time
        tip = estimate.seen if now - estimate.seen_time < _STALE else estimate.tip
        if state is None or now > state.due + _STALE:  # at first, or after the pressures were held
            state = _Held(observer.start(tip, estimate.commands), now)
        if now > state.due - self._dt / 2:
            memory, observation = observer.observe(state.memory, tip, reference.target(self._ahead))
            due = max(state.due, now - observer.period / 2) + observer.period
            state = _Held(memory._replace(command=self._action(observation)), due)
        return state, observer.pressures(state.memory.command)

    def _action(self, observation: np.ndarray) -> np.ndarray:
        channels = len(self._observer.bounds.upper)
        failure = f"the policy failed on an observation of {len(observation)} numbers"
        with told_as(SoftarmError, failure):
            action = np.array(self._policy.act(observation.astype(np.float32)), float).ravel()
        if len(action) != channels or not np.isfinite(action).all():
            raise SoftarmError(
                f"the policy gave {action!s:.100} in place of {channels} finite numbers. Check "
                "that it was trained for this arm."
            )
        return action.clip(-1, 1)
