"""The simple controller: feedforward, plus integral feedback through the model's Jacobian."""

import dataclasses
from typing import NamedTuple

import numpy as np
import scipy.signal

from controllers.estimation.estimator import Estimate
from controllers.laws.base import Reference
from controllers.laws.feedforward import Playback

_STALE = 0.3  # a position older than this no longer steers [s]
_BEHIND = 0.1  # nor does any, while the slew limit holds a command back by this share of its limit
_WEAKEST = 0.1  # directions weaker than this share of the strongest are left mostly alone


def damped_inverse(jacobian: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """(channels, 3) [Pa/m]: the least change, as shares of `limits`, that moves the tip."""
    scaled = jacobian * limits
    normal = scaled @ scaled.T
    damping = _WEAKEST**2 * np.trace(normal) / 2 + 1e-30
    return limits[:, None] * np.linalg.solve(normal + damping * np.eye(3), scaled).T


class FeedbackState(NamedTuple):
    correction: np.ndarray  # (channels,) [Pa]
    memory: np.ndarray  # of the filter
    asked: np.ndarray | float = 0.0  # the last pressures [Pa]


@dataclasses.dataclass(frozen=True)
class Feedback:
    """Adds to the feedforward the integral of the filtered tip error."""

    feedforward: Playback
    gain: float  # [1/s]
    filter: np.ndarray  # second-order sections at the loop's rate
    dt: float  # [s]
    # The pressure law, in tables (channels, n) from zero to each limit.
    pressures: np.ndarray  # [Pa]
    slopes: np.ndarray
    acting: np.ndarray  # [Pa]

    def start(self) -> FeedbackState:
        return FeedbackState(np.zeros(len(self.slopes)), np.zeros((len(self.filter), 2, 3)))

    def step(
        self, state: FeedbackState, reference: Reference, estimate: Estimate
    ) -> tuple[FeedbackState, np.ndarray]:
        plan, now = reference
        error = np.zeros(3)
        behind = np.abs(state.asked - estimate.commands) > _BEHIND * self.pressures[:, -1]
        if now - estimate.seen_time < _STALE and not behind.any():
            error = plan.target_at(estimate.seen_time) - estimate.seen
        filtered, memory = scipy.signal.sosfilt(self.filter, error[None], axis=0, zi=state.memory)

        # The correction is kept in acting pressures, as a chamber that feedback has moved far from
        # the plan may answer several times as strongly.
        planned = _each(self.feedforward.at(reference, 0.0), self.pressures, self.acting)
        jacobian = reference.jacobian() / _each(reference.pressures(), self.pressures, self.slopes)
        move, highest = self.gain * self.dt * filtered[0], self.acting[:, -1]
        wanted = planned + state.correction + damped_inverse(jacobian, highest) @ move
        free = (wanted >= 0) & (wanted <= highest)
        if not free.all():
            spread = damped_inverse(jacobian * free, highest) @ move
            wanted = np.where(free, planned + state.correction + spread, wanted)
        acting = np.clip(wanted, 0, highest)
        # Keeping only what was really sent leaves nothing to wind up.
        pressures = _each(acting, self.acting, self.pressures)
        return FeedbackState(acting - planned, memory, pressures), pressures


def _each(values: np.ndarray, known: np.ndarray, results: np.ndarray) -> np.ndarray:
    """Look each channel's value up in its own row of two tables."""
    return np.array(list(map(np.interp, values, known, results)))
