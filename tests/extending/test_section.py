"""A new section in one file: a square."""

from typing import Literal

import numpy as np
import pytest

import continuum
from continuum.arm.section import Section


class Square(Section):
    """Its side is twice the segment's radius."""

    kind: Literal["test-square"]

    def outline(self, radius, xp):
        return radius * np.array([[1, -1], [1, 1], [-1, 1], [-1, -1]])


def test_a_square_cantilever_sags_as_timoshenko_says(make_arm):
    section = {"kind": "Test Square"}
    arm = make_arm("horizontal", young=1e9, repeat=1, chambers=None, section=section)
    weight, area, moment = 1070 * 9.81 * 0.03**2, 0.03**2, 0.03**4 / 12
    sag = weight * 0.1**4 / (8 * 1e9 * moment) + weight * 0.1**2 / (2 * 1e9 / 3 * area)
    rod = continuum.model(arm)
    assert rod.tip([])[1] == pytest.approx(-sag, rel=1e-4)
    np.testing.assert_allclose(rod.body.torsion_constant, 0.1406 * 0.03**4, rtol=1e-3)
    with pytest.raises(ValueError, match="Did you mean 'round'"):
        make_arm(section={"kind": "rund"})
