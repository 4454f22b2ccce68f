"""A new kind of actuator: a pouch motor, two flat sheets that bulge into arcs and so shorten."""

from typing import Literal, NamedTuple

import numpy as np

import continuum
from continuum.arm.actuators import Chambers
from continuum.arm.shapes import disc
from continuum.files.schema import Length


class Pouch(NamedTuple):
    """A parabola stands in for its volume, which is greatest at the contraction `stroke`."""

    stroke: float

    def potential(self, extension, twist, thrust, xp):
        volume = 2 - (1 + extension / self.stroke) ** 2
        return -thrust * volume


class Pouches(Chambers):
    """Its keys in an arm file, beside `count` and `max_pressure`."""

    kind: Literal["my-pouch"]
    radius: Length  # of a circle with the bore's area at rest
    offset: Length
    stroke: float

    def area_moments(self, angle, host, xp):
        return disc(self.radius, self.offset, angle, xp)

    def actuator(self, host, wall_area, xp):
        return Pouch(self.stroke)


pouches = Pouches(
    kind="my-pouch", count=3, radius="2 mm", offset="8 mm", stroke=0.3, max_pressure=1e5
)
segment = {"length": "100 mm", "radius": "12 mm", "material": "dragon-skin-30", "chambers": pouches}
model = continuum.model(continuum.Arm(mount="hanging", segments=[segment]))

for pressures in ([0, 0, 0], [1e5, 1e5, 1e5], [1e5, 0, 0]):
    print(f"At {pressures} Pa the tip is at {np.round(model.tip(pressures) * 1e3, 1)} mm")
