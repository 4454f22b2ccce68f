"""Innovation gating: which readings to believe, and how noisy each sensor is.

A reading is suspect if v^T S^-1 v exceeds a threshold, where v is its innovation and S the
covariance of that (Mathematics Stack Exchange, question 3047184). Suspects that persist are
believed, if the arm could have got there from one reading to the next.
"""

import enum
import math
from typing import Any, NamedTuple

import numpy as np

from continuum.arm.description import GRAVITY
from controllers.estimation.kalman import Innovation

_GATE = 25.0  # five standard deviations, squared
_STREAK = 3  # so many suspects in a row mean that the arm did something, and not the sensor
_ALERT = 0.1  # for this long after that, one is enough [s]
# The noise's variance moves by this share at each reading, and none counts as over three sigma.
_LEARNING, _LARGEST_JITTER = 0.02, 9.0
# As shares of the arm's length: how far from the estimate a reading can be and still be the arm.
_LEAP, _LEAP_A_SECOND, _LONGEST_LEAP, _FIRST = 0.05, 0.4, 0.25, 0.5


class Verdict(enum.Enum):
    """On one reading."""

    USUAL = enum.auto()
    OUTLIER = enum.auto()
    JUMP = enum.auto()  # true, but more than the filter allowed for


class Sensor(NamedTuple):
    """What has been learned of one kind of reading. Times are those of capture [s]."""

    variance: float  # on each axis [m^2]
    innovation: Any = None  # a list, of its last reading [m]
    believed: float = -np.inf  # the time of the newest reading that was used
    jumped: float = -np.inf  # when it last showed a jump
    suspects: int = 0  # in a row
    unbroken: bool = False  # whether the readings lead on from the last believed one, with no leap
    time: float = -np.inf  # of its last reading
    speed: float = 0.0  # at which the innovation was changing, while they are unbroken [m/s]


def gate(sensor: Sensor, found: Innovation, time: float, length: float) -> tuple[Sensor, Verdict]:
    """For a reading with this innovation [m], captured at `time` [s] on an arm of `length` [m]."""
    innovation, variance, change = found.value.tolist(), sensor.variance, 0.0
    if sensor.innovation is not None:
        # Errors of the estimate change slowly, so what changes between readings is noise.
        change = math.dist(innovation, sensor.innovation)
        jitter = change**2 / (2 * len(innovation))
        variance += _LEARNING * (min(jitter, _LARGEST_JITTER * variance) - variance)
    # Only time in which nothing was seen excuses a leap. Readings that leap and then stay there
    # are a camera that was knocked, or another marker, and never come to be believed.
    gap, reach = max(time - sensor.time, 1e-3), _FIRST * length
    if sensor.believed > -np.inf:
        falling = (sensor.speed + _LEAP_A_SECOND * length + GRAVITY * gap / 2) * gap
        reach = min(_LEAP * length + falling, _LONGEST_LEAP * length)
    unbroken = sensor.unbroken and change < reach
    speed, suspects = unbroken * change / gap, sensor.suspects + 1
    possible = unbroken or math.hypot(*innovation) < reach
    suspect = not possible or found.information.dot(found.value).dot(found.value) > _GATE
    believed, jumped = sensor.believed, sensor.jumped
    if suspect and not (possible and (suspects >= _STREAK or time < jumped + _ALERT)):
        verdict = Verdict.OUTLIER
    else:
        believed, suspects, unbroken = max(time, believed), 0, True
        verdict, jumped = (Verdict.JUMP, time) if suspect else (Verdict.USUAL, jumped)
    return Sensor(variance, innovation, believed, jumped, suspects, unbroken, time, speed), verdict
