"""The arm and the work that every simulator is given, in plain numbers."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from continuum.arm.composite import section_properties
from continuum.errors import InputError

if TYPE_CHECKING:
    from continuum import Arm


BENCHMARK_ARM = Path(__file__).with_name("arm.toml")
TIMES = np.linspace(0, 1, 101)  # after a step from rest, at which the tip is compared [s]
ACCURACY = 0.4e-3  # RMS over those [m]
_STEP = np.array([8, 0, 0, 0, 6, 0, 0, 0, 10]) / 15  # normalised pressures


class Column(NamedTuple):
    """A hanging arm of S like segments. SI, and the base frame."""

    segments: int
    length: float  # of one
    area: float
    moment: float  # the second, of the area
    young: float
    viscosity: float
    density: float
    limit: float
    pistons: list[list[float]]  # for each chamber of a segment: its area, and its centre's x and y

    @property
    def radius(self) -> float:
        """Peers' sections are solid. This one has the real second moment over area."""
        return math.sqrt(4 * self.moment / self.area)

    @property
    def solidity(self) -> float:
        """The factor on modulus, viscosity and density that makes up for that section's area."""
        return self.area / (math.pi * self.radius**2)

    @property
    def step(self) -> np.ndarray:
        """(channels,): the pressures that are switched on at time 0."""
        return np.resize(_STEP, self.segments * len(self.pistons)) * self.limit

    @property
    def pushes(self) -> np.ndarray:
        """(S, 3, channels): each segment's moment about x and y, and its force, for 1 Pa."""
        area, x, y = np.transpose(self.pistons)
        blocks = np.kron(np.eye(self.segments), [area * y, -area * x, area])
        return blocks.reshape(self.segments, 3, -1)


def column_of(arm: "Arm") -> Column:
    """Raises InputError for an arm that the peers cannot be given."""
    segment = arm.segments[0]
    cut, material = section_properties(segment), segment.solid
    extras = segment.cap.length, segment.cap.mass, segment.limiting_layer, arm.payload
    plain = not (any(extras) or material.hyperelastic or arm.calibration or arm.cad)
    round_enough = np.allclose(cut.second_moment / cut.second_moment[0, 0], np.eye(2))
    hangs = arm.mount == "hanging" and not arm.segments[1:]
    if not (plain and round_enough and hangs and arm.channels):
        raise InputError(
            "the peers can be given only a hanging arm of like segments, with a linear material, "
            "three or more evenly spaced chambers, and no cap, layer, payload or calibration. "
            "Leave the arm out to use the usual one."
        )
    return Column(
        *(segment.repeat, segment.length, cut.area, float(cut.second_moment[0, 0])),
        *(material.young, material.retardation * material.young, material.density),
        float(arm.limits[0]),
        np.column_stack([cut.chamber_areas, cut.chamber_centres]).tolist(),
    )
