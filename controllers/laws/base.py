"""What a controller is."""

from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from controllers.motion.planning import Plan

if TYPE_CHECKING:
    from controllers.estimation.estimator import Estimate


class Reference(NamedTuple):
    """What is wanted, now and `ahead` seconds from now: one number, or (n,) for n rows."""

    plan: Plan
    time: float  # the present, on the path's clock [s]

    def target(self, ahead: Any = 0.0) -> np.ndarray:
        """(3,) in the world frame [m]."""
        return self.plan.target_at(self.time + ahead)

    def pressures(self, ahead: Any = 0.0) -> np.ndarray:
        """(channels,) that would hold the model at the target [Pa]."""
        return self.plan.pressures_at(self.time + ahead)

    def jacobian(self) -> np.ndarray:
        """(3, channels): of the tip at rest, in those pressures [m/Pa]."""
        return self.plan.jacobian_at(self.time)


class Controller(Protocol):
    def start(self) -> Any:
        """The state before the first step."""

    def step(self, state: Any, reference: Reference, estimate: "Estimate") -> tuple[Any, Any]:
        """The new state, and (channels,) pressures [Pa]. Pure: it changes nothing."""
