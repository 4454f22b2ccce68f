"""Round cavities wound with one or two families of helical fibres.

The wall is incompressible and neo-Hookean. At the stretch l and the twist t, let the bore of radius
R hold the relative volume v. A fibre at the angle a from the hoop then has the Green strain

    (v (cos a + R t sin a)^2 / l + l^2 sin^2 a - 1) / 2,

which is linear in v. The section's own law has the wall's energy at constant volume, so what is
added here is that of swelling, G A (v - 1)^2 / (2 l v), and that of the fibres. A swollen wall is
also further from its axis, where twist shears it more: that adds G A (R t)^2 (v - 1) / (2 l). The
volume is no coordinate of the rod: it is condensed out, as the v that minimises the potential.
"""

from types import ModuleType
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
import pydantic
from pydantic import Field

from continuum.arm.actuators.base import Host
from continuum.arm.actuators.cavities import Cavities
from continuum.errors import InputError
from continuum.files.schema import Angle, plausible

_LEAST_VOLUME = 0.2  # in the wall's energy, which a solver's trial step must not make infinite


class WoundTube(NamedTuple):
    """One family of fibres is held as two at the same angle."""

    # Each family's cosine and sine from the hoop, which would be slow to work out at every step.
    # The sine is positive for a right-handed helix.
    directions: tuple[tuple[float, float], ...]
    radius: float  # of the bore [m]
    fibres: float  # E A of each family [N]
    wall: float  # G A against swelling [N]
    wall_in_shear: float  # G A [N]

    def potential(self, extension: Any, twist: Any, thrust: Any, xp: ModuleType) -> Any:
        stretch = 1 + extension
        # Each family's strain is slope v + intercept.
        families = [
            ((cos + self.radius * twist * sin) ** 2 / (2 * stretch), ((stretch * sin) ** 2 - 1) / 2)
            for cos, sin in self.directions
        ]
        # The minimum has a closed form with the wall's energy taken as quadratic. That moves it
        # little, as the fibres are far stiffer, and the error in the potential is of second order.
        wall = self.wall / stretch
        shearing = self.wall_in_shear * (self.radius * twist) ** 2 / (2 * stretch)
        volume = (wall + thrust - shearing - self.fibres * sum(a * b for a, b in families)) / (
            wall + self.fibres * sum(a**2 for a, _ in families)
        )
        swelling = wall * (volume - 1) ** 2 / (2 * xp.maximum(volume, _LEAST_VOLUME))
        straining = self.fibres * sum((a * volume + b) ** 2 for a, b in families) / 2
        return swelling + shearing * (volume - 1) + straining - thrust * volume


class HelicalCavities(Cavities):
    """The fibres lie on each cavity's wall. `fibre_stiffness` is that of all of them together."""

    kind: Literal["helical"]  # type: ignore[assignment]
    fibre_angles: Annotated[
        tuple[Annotated[Angle, plausible("angle", "-90 deg", "90 deg")], ...],
        Field(min_length=1, max_length=2),
    ]

    def actuator(self, host: Host, wall_area: Any, xp: ModuleType) -> WoundTube:
        assert self.radius is not None
        bore, angles = np.pi * self.radius**2, (self.fibre_angles[0], self.fibre_angles[-1])
        return WoundTube(
            directions=tuple((xp.cos(angle), xp.sin(angle)) for angle in angles),
            radius=self.radius,
            fibres=np.pi * self.radius * self.fibre_stiffness,
            # Swelling dies away as 1 / r^2 through a thick wall, as in Lame's tube.
            wall=host.young / 3 * wall_area * bore / (wall_area + bore),
            wall_in_shear=host.young / 3 * wall_area,
        )

    @pydantic.model_validator(mode="after")
    def _check_winding(self) -> Self:
        if self.sector or not self.fibres:
            key = "sector" if self.sector else "fibres"
            raise InputError(f"helical fibres are wound round a round cavity. Remove '{key}'.")
        return self
