"""The arm and the work that every simulator is given, in plain numbers."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from continuum.arm.actuators import Cavities
from continuum.arm.composite import section_properties
from continuum.arm.description import MOUNTS
from continuum.arm.section import Round
from continuum.errors import InputError

if TYPE_CHECKING:
    from continuum import Arm


BENCHMARK_ARM = Path(__file__).with_name("arm.toml")
TIMES = np.linspace(0, 1, 101)  # after a step from rest, at which the tip is compared [s]
ACCURATE, ROUGH = 0.6e-3, 2e-3  # the levels of equal error, RMS over those [m]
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

    def random_steps(self, count: int) -> np.ndarray:
        """(count, channels): other such pressures. A longer list begins with a shorter one."""
        return np.random.default_rng(0).uniform(0, self.limit, (count, len(self.step)))

    @property
    def pushes(self) -> np.ndarray:
        """(S, 3, channels): each segment's moment about x and y, and its force, for 1 Pa."""
        area, x, y = np.transpose(self.pistons)
        blocks = np.kron(np.eye(self.segments), [area * y, -area * x, area])
        return blocks.reshape(self.segments, 3, -1)


def rms(differences: np.ndarray) -> float:
    """The root mean square of the lengths of (..., 3) vectors."""
    with np.errstate(over="ignore"):  # of an unstable setting
        return float(np.sqrt((differences**2).sum(-1).mean()))


def column_of(arm: "Arm") -> Column:
    """Raises InputError for an arm that the peers cannot be given."""
    if unlike := _beyond_the_peers(arm):
        raise InputError(
            "the peers can be given only a hanging arm of like, round segments, with a linear "
            "material, three or more evenly spaced cavities, and no cap. This one has "
            f"{', '.join(unlike)}. Leave the arm out to use the usual one."
        )
    segment = arm.segments[0]
    cut, material = section_properties(segment), segment.solid
    return Column(
        *(segment.repeat, segment.length, cut.area, float(cut.second_moment[0, 0])),
        *(material.young, material.retardation * material.young, material.density),
        float(arm.limits[0]),
        np.column_stack([cut.chamber_areas, cut.chamber_centres]).tolist(),
    )


def _beyond_the_peers(arm: "Arm") -> list[str]:
    """All that the arm has and a `Column` cannot hold, in words."""
    segment = arm.segments[0]
    tables, moment = segment.chamber_tables, section_properties(segment).second_moment
    kinds = sorted({table.kind for table in tables if type(table) is not Cavities})
    has = {
        "another mount": not np.allclose(arm.gravity_vector, MOUNTS["hanging"]),
        "several [[segments]] tables": arm.segments[1:],
        f"a section of kind '{segment.section.kind}'": type(segment.section) is not Round,
        "a taper": segment.taper != 1,
        "a rest bend": any(segment.rest_bend),
        "a spine": segment.spine,
        "a limiting layer": segment.limiting_layer,
        "a hyperelastic material": segment.solid.hyperelastic,
        "no chambers": not tables,
        "several tables of chambers": tables[1:],
        f"chambers of kind {' and '.join(map(repr, kinds))}": kinds,
        "vacuum": any(table.min_pressure for table in tables),
        "numbered channels": any(table.channels for table in tables),
        "a section that bends unevenly": not np.allclose(moment / moment[0, 0], np.eye(2)),
        "a cap": segment.cap.length or segment.cap.mass,
        "a payload": arm.payload,
        "a calibration": arm.calibration,
        "a CAD file": arm.cad,
    }
    return [words for words, found in has.items() if found]
