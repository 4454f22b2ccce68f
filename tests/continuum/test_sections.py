import numpy as np
import pytest

import continuum
from continuum.arm.composite import section_properties

ANGLES = np.radians([10, 130])
SECTOR = {"inner_radius": 0.005, "outer_radius": 0.012, "span": 1.5}
SHAPES = {"round": {"radius": 0.004, "offset": 0.008}, "sector": {"sector": SECTOR}}
LAYER = {"angle": 4.0, "span": 1.2, "stiffness": 20e3}


def arm_of(make_arm, shape, **keys):
    chambers = {"angles": ANGLES.tolist(), "max_pressure": 1e5} | SHAPES[shape]
    usual = {"repeat": 1, "lumen": 0.003, "chambers": chambers, "limiting_layer": LAYER}
    return make_arm("weightless", **usual | keys)


def sampled(shape):
    """The solid, each chamber and the layer, as points x + iy and each point's area."""
    ticks, step = np.linspace(-0.015, 0.015, 800, retstep=True)
    points = (ticks + 1j * ticks[:, None]).ravel()
    turned = points * np.exp(-1j * ANGLES[:, None])
    if shape == "round":
        holes = abs(turned - 0.008) < 0.004
    else:
        holes = (abs(points) > 0.005) & (abs(points) < 0.012) & (abs(np.angle(turned)) < 0.75)
    solid = (abs(points) < 0.015) & (abs(points) > 0.003) & ~holes.any(0)
    parts = [(points[inside], np.full(inside.sum(), step**2)) for inside in (solid, *holes)]
    arc = 0.015 * np.exp(1j * (4.0 + 1.2 * (np.arange(500) - 249.5) / 500))
    return parts[0], parts[1:], (arc, np.full(500, 20e3 / 0.5e6 * 0.015 * 1.2 / 500))


def integrals(points, areas):
    xy = np.stack([points.real, points.imag])
    return areas.sum(), xy @ areas / areas.sum(), areas.sum() * np.cov(xy, aweights=areas, ddof=0)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_section_matches_numerical_integration(make_arm, shape):
    found = section_properties(arm_of(make_arm, shape).segments[0])
    solid, holes, layer = sampled(shape)
    stiff = map(np.concatenate, zip(solid, layer, strict=True))
    pairs = [(found[:3], integrals(*solid)), (found[3:6], integrals(*stiff))]
    for (area, centre, moment), expected in pairs:
        np.testing.assert_allclose(area, expected[0], rtol=1e-3)
        np.testing.assert_allclose(centre, expected[1], atol=1e-5)
        np.testing.assert_allclose(moment, expected[2], atol=2e-3 * moment.max())
    areas, centres, _ = zip(*(integrals(*hole) for hole in holes), strict=True)
    np.testing.assert_allclose(found.chamber_areas, areas, rtol=2e-3)
    np.testing.assert_allclose(found.chamber_centres, centres, atol=1e-5)


def test_a_sleeve_adds_a_thin_ring(make_arm):
    layer = LAYER | {"span": 2 * np.pi}
    found = section_properties(make_arm(chambers=None, limiting_layer=layer).segments[0])
    ring = np.pi * 0.015**3 * 20e3 / 0.5e6 * np.eye(2)
    np.testing.assert_allclose(found.transformed_moment - found.second_moment, ring, atol=1e-18)


@pytest.mark.parametrize("kind", ["pcc", "rod"])
def test_a_layered_arm_bends_as_its_fibres_say(make_arm, kind):
    solid, holes, layer = sampled("sector")
    pressures = np.array([1e5, 3e4])

    def fibres(points):  # a fibre's extension is this, dotted with (slope x, slope y, on the axis)
        return np.stack([points.real, points.imag, np.ones(len(points))])

    stiffness = sum(0.5e6 * (fibres(at) * area) @ fibres(at).T for at, area in (solid, layer))
    load = pressures @ [fibres(at) @ area for at, area in holes]
    *slope, extension = np.linalg.solve(stiffness, load)
    curvature = np.linalg.norm(slope)
    turn, radius = 0.1 * curvature, (1 + extension) / curvature
    expected = radius * np.append(np.divide(slope, curvature) * (np.cos(turn) - 1), np.sin(turn))
    tip = continuum.model(arm_of(make_arm, "sector"), kind).tip(pressures)
    np.testing.assert_allclose(tip, expected, atol=1e-4)
