"""Where a surrogate holds. A softer or stronger arm than was sampled leaves that range sooner."""

import numpy as np

from continuum.arm.description import Arm
from continuum.arm.surrogate import SegmentLaw
from continuum.errors import warn

_GRACE = 1.02


def trusted_pressures(arm: Arm, laws: list[SegmentLaw]) -> tuple[float, ...]:
    """For each channel [Pa], or nothing for a model with no laws."""
    if not laws:
        return ()
    homes, fit = arm.chamber_segments[arm.hoses], arm.fit
    return tuple(
        _GRACE * laws[home].max_pressure * fit.segments[home].stiffness / channel.strength
        for home, channel in zip(homes, fit.channels, strict=True)
    )


def warn_of_loads(arm: Arm, laws: list[SegmentLaw], tip_force: np.ndarray) -> None:
    """`tip_force` (3,) is in the base frame [N]."""
    for place, law in enumerate(laws):
        load = np.linalg.norm(arm.mass_beyond(place) * arm.gravity + tip_force)
        most = law.max_force * arm.fit.segments[place].stiffness
        if load > _GRACE * most:
            warn(
                f"segment {place + 1} carries {load:.3g} N, outside the surrogate's valid range of "
                f"{most:.3g} N. Set that payload in the arm file, and build the surrogate again."
            )
            return
