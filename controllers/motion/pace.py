"""Whether the valves can keep up with a plan."""

import numpy as np
from scipy.ndimage import gaussian_filter1d, median_filter

from controllers.laws.traits import Traits
from controllers.motion.planning import Plan
from controllers.rigs.base import Valves

_BLUR = 0.06  # a corner is rounded over about this time, as the controller would [s]
_EXCESS = 0.08  # of a limit: other channels make up for this much
_SLOWEST = 1000.0


def slowing_needed(plan: Plan, duration: float, traits: Traits, valves: Valves) -> float:
    """The least factor on the path's time, from 1 up, at which the commands keep their limits."""
    rows = (plan.times >= 0) & (plan.times <= duration)
    spacing, pressures = duration / (rows.sum() - 1), plan.pressures[rows]
    moves = np.diff(pressures, axis=0, append=2 * pressures[-1:] - pressures[-2:-1])
    # A step is taken as fast as the valves allow, and no slowing would change that.
    speeds = median_filter(moves, (5, 1), mode="mirror") / spacing
    slopes = [
        gaussian_filter1d(speeds, max(_BLUR / spacing, 1), 0, order, mode="nearest", truncate=6)
        / spacing**order
        for order in range(4)
    ]
    # The valves' lag in series with the slowest swing, undone.
    weights = np.array([1, traits.lag, traits.swing**-2, traits.lag * traits.swing**-2])

    def fits(slowing: float) -> bool:
        scaled = weights / slowing ** np.arange(4)
        commands = pressures + np.tensordot(scaled[1:], slopes[:3], 1)
        rates = np.tensordot(scaled / slowing, slopes, 1)
        within = np.abs(commands / valves.limits - 0.5) <= 0.5 + _EXCESS
        return bool(within.all() and (np.abs(rates) <= valves.slews).all())

    slowing = 1.0
    while slowing < _SLOWEST and not fits(slowing):
        slowing *= 1.1
    return slowing
