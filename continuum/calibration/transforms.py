"""The scales on which parameters are fitted: from theta to a value, and to the arm file."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import expit

from continuum import rotations
from continuum.arm.fitted import MAX_SHARE
from continuum.calibration.declaration import Setup, Transform, Value, array_module, rounded
from continuum.precision import is_traced


def quaternion_of(rotation: np.ndarray) -> tuple[float, ...]:
    """(w, x, y, z) of a (3, 3) rotation, as the arm file keeps it."""
    quaternion = Rotation.from_matrix(np.array(rotation)).as_quat(canonical=True, scalar_first=True)
    return tuple(rounded(quaternion, 9))


def to_digits(digits: int) -> Callable[[Value], Any]:
    """Rounds a value for the arm file."""
    return lambda value: rounded(value, digits)


def linear(unit: str, low: float, high: float, digits: int = 6) -> Transform:
    """theta itself, kept between two bounds."""
    return Transform(unit, lambda x, _: x.clip(low, high), to_digits(digits))


def duration(typical: float) -> Transform:
    """A time that is `typical` [s] where theta is zero."""
    return Transform("s", lambda x, _: typical * np.exp(x), to_digits(5))


def pressure(share: Callable[[Value], Value]) -> Transform:
    """A pressure whose ratio to the largest one logged is `share` of theta."""
    return Transform("Pa", lambda x, start: start.drive.reach * share(x), to_digits(0))


def shifted(path: str) -> Transform:
    """The length or the point at this path of a Setup, plus theta."""
    return Transform("m", lambda x, start: attrgetter(path)(start) + x, to_digits(7))


def turned(path: str) -> Transform:
    """The rotation at this path of a Setup, turned about its own axes by the vector theta."""

    def value(x: Value, start: Setup) -> Value:
        if is_traced(x):
            return rotations.compose(attrgetter(path)(start), rotations.exp(x))
        return attrgetter(path)(start) @ Rotation.from_rotvec(x).as_matrix()

    return Transform("", value, quaternion_of)


FACTOR = Transform("", lambda x, _: array_module(x).exp(x), lambda y: rounded(y.clip(1e-4, 1e4)))
ANGLE = Transform("rad", lambda x, _: x, lambda y: np.radians(rounded(np.degrees(y), 4)).tolist())
# Where theta is zero, the share is a typical 8%.
SHARE = Transform("", lambda x, _: MAX_SHARE * expit(x - 2.2), to_digits(5))
