"""The range of pressure that each channel may be given."""

from typing import Any, NamedTuple

import numpy as np


class Bounds(NamedTuple):
    """Gauge pressures (channels,) [Pa].

    A vented chamber is at zero, which under vacuum is not the lower bound. Solvers work in
    normalised pressures u, which run from 0 at the lower bound to 1 at the upper.
    """

    lower: np.ndarray
    upper: np.ndarray

    @property
    def span(self) -> np.ndarray:
        """From the lower bound to the upper [Pa]."""
        return self.upper - self.lower

    @property
    def magnitude(self) -> np.ndarray:
        """The farthest from vented, either way [Pa]."""
        return np.maximum(self.upper, -self.lower)

    @property
    def farthest(self) -> np.ndarray:
        """The bound that is farther from vented, with its sign [Pa]."""
        return np.where(self.upper >= -self.lower, self.upper, self.lower)

    @property
    def common(self) -> "Bounds":
        """What is safe if any hose may feed any chamber: the least pressure, and the least vacuum.

        Chambers that take none of either are left out of that: their hoses come from other
        hardware.
        """
        lower, upper = self
        return Bounds(
            np.maximum(lower, lower[lower < 0].max(initial=-np.inf)),
            np.minimum(upper, upper[upper > 0].min(initial=np.inf)),
        )

    def describe(self, channel: int) -> str:
        """One channel's range, for a message. `channel` counts from 0."""
        return f"{self.lower[channel] / 1e3 + 0:g} to {self.upper[channel] / 1e3 + 0:g} kPa"

    def normalise(self, pressures: Any) -> Any:
        """(..., channels) [Pa] as normalised pressures."""
        return (pressures - self.lower) / self.span

    def denormalise(self, u: Any) -> Any:
        """(..., channels) normalised pressures in Pa."""
        return self.lower + u * self.span

    def excess(self, pressures: np.ndarray, past_limit: float, past_zero: float) -> np.ndarray:
        """How far (..., channels) pressures [Pa] lie outside, as shares of the span.

        They are allowed the share `past_zero` where the bound is zero, and else `past_limit`.
        """
        u, (below, above) = self.normalise(pressures), np.where(self, past_limit, past_zero)
        return np.maximum(u - 1 - above, -u - below)

    def outside(self, channel: int, pressure: float) -> str:
        """The end of a message like "p1 is ...", about a `pressure` [Pa] that it does not take."""
        found = f"{pressure / 1e3:.6g} kPa, outside its limits of {self.describe(channel)}."
        if pressure > 0 and not self.upper[channel]:
            return f"{found} A vacuum is below zero, as pressures are gauge."
        return f"{found} It takes no vacuum." if pressure < 0 and not self.lower[channel] else found

    def clip(self, pressures: np.ndarray) -> np.ndarray:
        """The nearest pressures within the bounds [Pa]."""
        return np.minimum(np.maximum(pressures, self.lower), self.upper)

    def limited_to(self, limits: Any) -> "Bounds":
        """With no pressure farther from vented than `limits` (channels,) [Pa], or beyond Bounds."""
        lower, upper = limits if isinstance(limits, Bounds) else (np.subtract(0, limits), limits)
        return Bounds(np.maximum(self.lower, lower), np.minimum(self.upper, upper))
