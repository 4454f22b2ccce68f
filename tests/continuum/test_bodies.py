"""Tapers, sections, spines, rest curvature and gravity, against beam theory's closed forms."""

import jax
import numpy as np
import pytest
from scipy.integrate import quad

import continuum
from continuum.arm.composite import section_properties
from continuum.arm.shapes import circle_outline
from continuum.arm.torsion import torsion_constant

STIFF = {"young": 1e9, "density": 1000}


def arm_of(mount="weightless", gravity=None, **segment):
    segment = {"length": 0.2, "radius": 0.01, "material": STIFF} | segment
    return continuum.Arm(mount=None if gravity else mount, gravity=gravity, segments=[segment])


def shape_of(**section):
    return section_properties(arm_of(section=section, radius=None).segments[0])


@pytest.mark.parametrize("taper", [0.3, pytest.param(2.0, marks=pytest.mark.slow)])
def test_a_tapered_cantilever_bends_under_a_tip_load_and_its_weight(taper):
    arm = arm_of("horizontal", tip_radius=0.01 * taper)

    def area(s):
        return np.pi * (0.01 * (1 + (taper - 1) * s / 0.2)) ** 2

    def sag(s):
        weight = quad(lambda x: 9810 * area(x), s, 0.2)[0]
        moment = quad(lambda x: 9810 * area(x) * (x - s), s, 0.2)[0]
        return moment * (0.2 - s) * 4 * np.pi / area(s) ** 2 + 3 * weight / area(s)

    tip = continuum.model(arm, tip_force=[0.1, 0, 0]).tip([])
    bending = 0.1 * 0.2**3 / (3 * 1e9 * np.pi * 0.01**4 / 4 * taper)
    shear = 0.1 * 0.2 / (1e9 / 3 * area(0) * taper)
    assert tip[0] == pytest.approx(bending + shear, rel=1e-3)
    assert -tip[1] == pytest.approx(quad(sag, 0, 0.2)[0] / 1e9, rel=1e-3)


@pytest.mark.parametrize("aspect", [1, 2, 5, 30])
def test_a_rectangle_has_saint_venants_torsion_constant(aspect):
    n = np.arange(1, 200, 2)
    series = (np.tanh(n * np.pi * aspect / 2) / n**5).sum()
    exact = aspect * 1e-12 * (1 / 3 - 64 / (np.pi**5 * aspect) * series)
    found = shape_of(kind="rectangle", width=aspect * 1e-3, height=1e-3)
    assert found.torsion_constant == pytest.approx(exact, rel=1e-3, abs=0)
    np.testing.assert_allclose(np.diag(found.second_moment), [aspect**3 / 12e12, aspect / 12e12])


def test_a_triangle_anywhere_and_a_hollow_ellipse_have_theirs():
    clockwise = 0.01 * np.array([[0, 0], [0.5, 0.75**0.5], [1, 0]]) + 0.003
    found = shape_of(kind="polygon", corners=clockwise.tolist())
    assert found.torsion_constant == pytest.approx(3**0.5 / 80 * 1e-8, rel=1e-3, abs=0)
    ellipse = circle_outline(1.0, 0, 0, np) * [3, 1]
    hollow = np.pi * 27 / 10 * (1 - 0.8**4)
    assert torsion_constant(ellipse, [0.8 * ellipse], np) == pytest.approx(hollow, rel=0.01)


def test_a_thin_box_has_bredts():
    square = np.array([[1.0, -1], [1, 1], [-1, 1], [-1, -1]])
    bredt = 4 * 1.95**4 * 0.05 / (4 * 1.95)
    assert torsion_constant(square, [0.95 * square], np) == pytest.approx(bredt, rel=0.02)


def test_a_given_section_is_rigid_in_shear_and_has_its_mass():
    section = {"axial": 3e3, "bending": 20.0, "bending_y": 5.0, "torsion": 1.0, "mass": 0.07}
    arm = arm_of(gravity=(0, -3, 4), material=None, section=section)
    tip = continuum.model(arm, tip_force=[0.1, 0, 0]).tip([])
    weight = 0.07 * 9.81
    expected = 0.1 * 0.2**3 / 15, -0.6 * weight * 0.2**3 / 160, 0.8 * weight * 0.2 / 6e3
    np.testing.assert_allclose(tip - [0, 0, 0.2], expected, rtol=3e-3)


def test_a_spine_adds_its_stiffness_and_mass_in_place_of_the_rubbers():
    steel = {"radius": 0.001, "material": {"young": 2e11, "density": 7800}}
    body = continuum.model(arm_of(material="dragon-skin-20", spine=steel), "pcc").body
    rubber = 480e3 * np.pi * (0.01**4 - 0.001**4) / 4
    assert body.bending_stiffness()[0] == pytest.approx(rubber + 2e11 * np.pi * 1e-12 / 4)
    assert body.soft_mass[0] == pytest.approx(0.2 * np.pi * (1080 * 99e-6 + 7800e-6))


@pytest.mark.parametrize("kind", ["pcc", "rod"])
def test_a_curved_segment_rests_on_its_arc(kind):
    model = continuum.model(arm_of(rest_bend=["0 deg", "180 deg"]), kind)
    np.testing.assert_allclose(model.tip([]), [0.4 / np.pi, 0, 0], atol=1e-5)


def test_a_layer_covers_the_side_that_faces_it():
    section = {"kind": "rectangle", "width": 0.02, "height": 0.01}
    layer = {"angle": "-90 deg", "stiffness": 1e7}  # as stiff as the whole bar
    arm = arm_of(section=section, radius=None, limiting_layer=layer)
    found = section_properties(arm.segments[0])
    np.testing.assert_allclose(found.neutral_axis, [0, -0.0025], atol=1e-12)


@pytest.mark.slow
def test_new_sizes_have_gradients(float64):
    section = {"kind": "rectangle", "width": 0.02, "height": 0.01}
    arm = arm_of("horizontal", section=section, radius=None, tip_scale=0.6)
    values, build = continuum.parametrise(arm, ["segments.section.height", "segments.tip_scale"])
    found = jax.jit(jax.grad(lambda v: build(v).tip(np.zeros(0))[1]))(values)
    for slope, step in zip(found, 1e-4 * np.diag(values), strict=True):
        change = build(values + step).tip([])[1] - build(values - step).tip([])[1]
        assert float(slope) == pytest.approx(float(change) / (2 * step.sum()), rel=1e-4)


@pytest.mark.slow
def test_an_arm_that_cannot_stretch_swings_as_accurately_as_any():
    section = {"axial": 1e6, "bending": 0.02, "torsion": 0.015, "mass": 0.07}
    muscles = {"kind": "mckibben", "count": 3, "radius": 0.004, "offset": 0.016}
    muscles |= {"braid_angle": "25 deg", "max_pressure": 2e5}
    sizes = {"length": 0.15, "radius": 0.025, "repeat": 3}
    rod = continuum.model(
        arm_of("hanging", material=None, section=section, chambers=muscles, **sizes)
    )
    start, _ = rod.stepper.rest(np.zeros(9))

    def tips(parts):
        commands = np.tile([1e5, 0, 0, 0, 1e5, 0, 0, 0, 1e5], (100 * parts, 1))
        steps = np.full(100 * parts, rod.time_step / parts)
        return rod.stepper.run(start, commands, steps).tips[parts - 1 :: parts]

    assert np.sqrt(((tips(1) - tips(40)) ** 2).sum(1).mean()) < 0.004 * rod.length
