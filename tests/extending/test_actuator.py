"""A new actuator in one file: a pouch that shortens as it fills."""

from typing import Literal, NamedTuple

import numpy as np
import pytest

import continuum
from continuum.arm.actuators import Chambers
from continuum.arm.shapes import disc


class Pouch(NamedTuple):
    stroke: float

    def potential(self, extension, twist, thrust, xp):
        return -thrust * (2 - (1 + extension / self.stroke) ** 2)


class Pouches(Chambers):
    kind: Literal["test-pouch"]

    def area_moments(self, angle, host, xp):
        return disc(0.002, 0.008, angle, xp)

    def actuator(self, host, wall_area, xp):
        return Pouch(0.3)


POUCHES = {"kind": "test-pouch", "count": 3, "max_pressure": 2e5}


@pytest.mark.parametrize("kind", ["pcc", "rod"])
def test_it_contracts_as_the_closed_form_says(make_arm, kind):
    model = continuum.model(make_arm("weightless", repeat=1, chambers=POUCHES), kind)
    extension = model.tip(np.full(3, 2e5))[2] / 0.1 - 1
    pull = 3 * np.pi * 0.002**2 * 2e5 * 2 * (1 + extension / 0.3) / 0.3
    assert extension < -0.05
    assert pull == pytest.approx(-0.5e6 * np.pi * 0.015**2 * extension)
