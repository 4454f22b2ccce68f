"""A model's statics as the predictor and the corrector of numerical continuation.

Inverse kinematics moves the pressures and the coordinates q together, and never solves for an
equilibrium on the way. It predicts along the tangent dq/dp, and corrects by one Newton step
(BifurcationKit manual, Continuation methods).
"""

from typing import Any, NamedTuple, Protocol

from jax import Array


class Tangent(NamedTuple):
    """Derivatives in the C effective pressures, at n stations, in the base frame."""

    q: Array  # (..., C)
    moves: Array  # (n, 3, C) [m/Pa]
    turns: Array  # (n, 3, C) [rad/Pa]
    cache: Any = None  # whatever else the corrector needs


class Corrected(NamedTuple):
    """One step nearer to equilibrium."""

    q: Array
    size: Array  # of the correction [rad]. Not finite where the model is unstable
    positions: Array  # (n, 3), right to first order in the correction
    rotations: Array  # (n, 3, 3)


class Continuation(Protocol):
    """A pytree. Pressures are effective ones [Pa]."""

    def size(self, dq: Array) -> Array:
        """About how far a change of coordinates turns the arm [rad]."""

    def near(self, q: Array, pressures: Array) -> Any:
        """What the tangent and the corrector both need, at a q that is near equilibrium."""

    def tangent(self, near: Any) -> Tangent:
        """There."""

    def correct(self, tangent: Tangent, near: Any) -> Corrected:
        """With a tangent from there, or from nearby."""
