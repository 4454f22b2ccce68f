"""What a surrogate learns from, and is checked against: plain arrays, in the base frame."""

from typing import NamedTuple

import numpy as np

from continuum.arm.description import Arm

HEIGHTS = (0.25, 0.5, 0.75, 1.0)  # at which poses are taken, as shares of the length
PERTURBATION = (
    1e-3  # from a solved state to each of its neighbours, as a share of that load's range
)


class SegmentSamples(NamedTuple):
    """n states of a clamped segment. On the second axis, each is followed by its k - 1 neighbours.

    A neighbour differs slightly in one load, so it gives a derivative, and costs no new solve.
    """

    pressures: np.ndarray  # (n, k, chambers) [Pa]
    gravity: np.ndarray  # (n, k, 3) [m/s^2]
    force: np.ndarray  # (n, k, 3) on the far end, of fixed direction [N]
    lever: np.ndarray  # (n, k, 3) from that end to the force, in the end's own frame [m]
    positions: np.ndarray  # (n, k, heights, 3) [m]
    rotation: np.ndarray  # (n, k, 3, 3) of the far end


class SegmentData(NamedTuple):
    arm: Arm  # the segment alone
    pressure: float  # the highest sampled [Pa]
    vacuum: float  # and the deepest, as a positive number [Pa]
    training: SegmentSamples
    held_out: SegmentSamples  # from walks of their own


class ArmSamples(NamedTuple):
    """n states of a whole arm."""

    pressures: np.ndarray  # (n, channels) [Pa]
    tips: np.ndarray  # (n, 3) [m]
    seconds: np.ndarray  # (n,): of CPU time, to reach each from the one before
