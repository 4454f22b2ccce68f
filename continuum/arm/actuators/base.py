"""What every kind of chamber supplies: its cross-section, its pressure range and its potential.

By the principle of virtual work, a pressure p in a volume V(strain) for each unit of length pushes
on the section with the stress p dV/dstrain. So a chamber has the potential energy -p V, plus
whatever its own wall stores. That is all that an actuator has to give.
"""

import abc
import itertools
import math
from types import ModuleType
from typing import Annotated, Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import pydantic
from pydantic import Field, StrictInt

from continuum.arm import shapes
from continuum.arm.section import Round, Section
from continuum.errors import InputError
from continuum.files.schema import Angle, Pressure, Stiffness, Table, plausible

MAX_CHAMBERS = 24
ATMOSPHERE = 101_325.0  # [Pa]
_STOP_STRAIN = 0.005  # by which a full vacuum presses closed walls together

Spring = Annotated[Stiffness, Field(ge=0), plausible("stiffness", "0 N/mm", "1e4 N/mm")]
_PerChamber = Field(min_length=1, max_length=MAX_CHAMBERS)


class Actuator(Protocol):
    """A chamber's potential energy as a function of its strain. Make it a NamedTuple of numbers."""

    def potential(self, extension: Any, twist: Any, thrust: Any, xp: ModuleType) -> Any:
        """For each metre of length [N]: the wall's energy, less `thrust` times the relative volume.

        `extension` is the engineering strain of the chamber's centre line, and `twist` is in rad/m.
        `thrust` is the pressure times the bore's area at rest [N]. All are arrays that broadcast,
        and `xp` is numpy or jax.numpy. Only the derivatives in the two strains have any effect.
        """


class Piston(NamedTuple):
    """A chamber of constant bore, which pushes with pressure times area at its centre."""

    def potential(self, extension: Any, twist: Any, thrust: Any, xp: ModuleType) -> Any:
        return -thrust * (1 + extension)


class StoppedPiston(NamedTuple):
    """A piston that meets a stiff stop as it shortens."""

    closed: float  # the extension at which its walls touch, below zero
    stop: float  # their E A from then on [N]

    @classmethod
    def under(cls, suction: Any, closed: Any) -> "StoppedPiston":
        """One whose stop hardly yields to the pull of a full vacuum, `suction` [N]."""
        return cls(closed, suction / _STOP_STRAIN)

    def potential(self, extension: Any, twist: Any, thrust: Any, xp: ModuleType) -> Any:
        pressed = xp.minimum(extension - self.closed, 0.0)
        return self.stop * pressed**2 / 2 - thrust * (1 + extension)


class Host(NamedTuple):
    """What chambers may need to know of their segment. Sizes are at its base."""

    section: Section
    radius: Any  # as the section takes it [m]
    length: Any  # [m]
    taper: Any  # the size at its tip over that at its base
    young: Any  # [Pa]
    collapses: bool = False  # whether a vacuum could shorten a chamber to nearly nothing

    def axial_rigidity(self, stiffness: Any) -> Any:
        """E A at the base [N], of a spring of this `stiffness` [N/m] that tapers with the body."""
        return stiffness * self.length / self.taper

    def encloses(self, outline: np.ndarray) -> bool:
        """Whether these (n, 2) corners [m] lie inside the section, clear of its edge."""
        if isinstance(self.section, Round):
            return np.linalg.norm(outline, axis=1).max() < self.radius * shapes.TOUCHING
        return shapes.encloses(self.section.outline(self.radius, np), outline)


class Chambers(Table):
    """A `chambers` table of a segment: equal actuators that run its length."""

    kind: str
    count: Annotated[StrictInt, Field(ge=1, le=MAX_CHAMBERS)] | None = None
    angles: Annotated[tuple[Angle, ...], _PerChamber] | None = None
    # The channel whose hose feeds each, counted from 1 over the whole arm.
    channels: Annotated[tuple[Annotated[StrictInt, Field(ge=1)], ...], _PerChamber] | None = None
    min_pressure: Pressure = 0.0
    max_pressure: Pressure

    are_holes: ClassVar[bool] = False  # whether their area is taken out of the section

    @abc.abstractmethod
    def area_moments(self, angle: Any, host: Host, xp: ModuleType) -> Any:
        """(3, 3) of the bore at `angle` [rad], at rest, as shapes.py defines them."""

    @abc.abstractmethod
    def actuator(self, host: Host, wall_area: Any, xp: ModuleType) -> Actuator:
        """Each chamber's. `wall_area` is its share of the section's solid [m^2]."""

    def outline(self, angle: Any, xp: ModuleType) -> Any:
        """(n, 2) corners of that bore [m]. Only a kind whose chambers `are_holes` needs it."""
        raise NotImplementedError

    def spring_moments(self, angle: Any, host: Host, xp: ModuleType) -> Any:
        """(3, 3) area moments times a modulus: the linear stiffness that the chamber adds."""
        return xp.zeros((3, 3))

    def check_fit(self, host: Host, core: float) -> None:
        """Raise InputError if they do not fit, round a lumen or spine of the radius `core` [m]."""

    @property
    def pressure_range(self) -> tuple[float, float]:
        """The lowest and the highest gauge pressure [Pa]."""
        return self.min_pressure, self.max_pressure

    @property
    def directions(self) -> tuple[float, ...]:
        """Each chamber's angle from +x toward +y [rad]."""
        count = self.count or 0
        return self.angles or tuple(math.tau * index / count for index in range(count))

    def _check_apart(self, offset: float, least: float) -> None:
        """Raise InputError unless centres at this `offset` are more than `least` apart [m]."""
        for (i, first), (j, second) in itertools.combinations(enumerate(self.directions, 1), 2):
            if 2 * offset * abs(np.sin((first - second) / 2)) <= least * (1 + 1e-9):
                raise InputError(
                    f"chambers {i} and {j} overlap. Make them smaller, or their offset larger."
                )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _vacuum_alone_needs_no_maximum(cls, given: Any) -> Any:
        if isinstance(given, dict) and "min_pressure" in given:
            return {"max_pressure": "0 kPa"} | given
        return given

    @pydantic.model_validator(mode="after")
    def _check_count(self) -> Self:
        if not self.directions:
            raise InputError("give 'count' for evenly spaced chambers, or their 'angles'.")
        if self.count and self.angles and self.count != len(self.angles):
            raise InputError(f"count is {self.count}, with {len(self.angles)} angles. Remove one.")
        if self.channels and len(self.channels) != len(self.directions):
            raise InputError(
                f"there are {len(self.directions)} chambers and {len(self.channels)} channels. "
                "Give a channel for each, and repeat a number where one hose feeds several."
            )
        return self

    @pydantic.model_validator(mode="after")
    def _check_pressures(self, info: pydantic.ValidationInfo) -> Self:
        lower, upper = self.pressure_range
        if not -ATMOSPHERE <= lower <= 0:
            raise InputError(
                f"min_pressure is {lower / 1e3:g} kPa. Pressures are gauge, and a vented chamber "
                "is at zero: give a vacuum between -101.3 and 0 kPa, or leave it out."
            )
        if upper < 0 or upper == lower:
            raise InputError(
                f"max_pressure must be greater than 0, and is {upper / 1e3:g} kPa. For a vacuum, "
                "give it as min_pressure, and leave max_pressure out."
            )
        if info.context and not (upper - lower >= 100 and upper <= 10e6):
            key, given = ("max_pressure", upper) if upper else ("min_pressure", lower)
            raise InputError(
                f"{key}: {given / 1e3:g} kPa is outside the range 100 Pa to 10 MPa from the other "
                "limit. Check the number and its unit."
            )
        return self
