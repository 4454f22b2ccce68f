"""McKibben muscles: a rubber tube in a braid whose threads cannot stretch.

At the stretch l, a braid of rest angle theta from the axis encloses the relative volume

    V = l (1 - l^2 cos^2 theta) / sin^2 theta.

It shortens under pressure if theta is below 54.74 degrees, and else lengthens. The rubber is a
linear spring beside it.
"""

import math
from types import ModuleType
from typing import Annotated, Any, Literal, NamedTuple, Self

import pydantic

from continuum.arm.actuators.base import Chambers, Host, Spring
from continuum.arm.section import Offset, Radius
from continuum.arm.shapes import disc
from continuum.errors import InputError
from continuum.files.schema import Angle, plausible

NEUTRAL_ANGLE = math.atan(math.sqrt(2))  # at which a braid encloses the most [rad]


class Braid(NamedTuple):
    """One that contracts can only pull, and goes slack. One that extends is held so as to push."""

    angle: float  # from the axis, at rest [rad]
    rubber: float  # its E A [N]

    def potential(self, extension: Any, twist: Any, thrust: Any, xp: ModuleType) -> Any:
        stretch, cos2, sin2 = 1 + extension, xp.cos(self.angle) ** 2, xp.sin(self.angle) ** 2
        extends = self.angle > NEUTRAL_ANGLE
        thrust = xp.where(extends | (thrust >= 0), thrust, 0.0)  # a vacuum only flattens the tube
        volume = stretch * (1 - stretch**2 * cos2) / sin2
        energy = self.rubber * extension**2 / 2 - thrust * (volume - 1)

        pull = (3 * stretch**2 * cos2 - 1) / sin2  # for a unit thrust
        tension = thrust * pull + self.rubber * extension
        # With no tension it counts as taut if pressure would pull, so solvers see that it can.
        taut = (tension > 0) | ((tension == 0) & (pull > 0))
        return xp.where(taut | extends, energy, 0.0)


class Muscles(Chambers):
    """`radius` and `braid_angle` are at rest, where each is just taut."""

    kind: Literal["mckibben"]
    radius: Radius
    offset: Offset
    braid_angle: Annotated[Angle, plausible("angle", "5 deg", "85 deg")]
    stiffness: Spring = 0.0  # of each one's rubber, lengthwise

    def area_moments(self, angle: Any, host: Host, xp: ModuleType) -> Any:
        return disc(self.radius, self.offset, angle, xp)

    def actuator(self, host: Host, wall_area: Any, xp: ModuleType) -> Braid:
        return Braid(self.braid_angle, host.axial_rigidity(self.stiffness))

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if not 0 < self.braid_angle < math.pi / 2:
            raise InputError("braid_angle must lie between 0 and 90 deg, from the axis.")
        if self.min_pressure:
            raise InputError("a vacuum flattens a muscle's tube. Remove min_pressure.")
        self._check_apart(self.offset, self.radius)
        return self
