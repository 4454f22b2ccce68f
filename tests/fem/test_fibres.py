"""Helical fibres, against the closed form for a thin wall and against the rod."""

import numpy as np
import pytest

pytest.importorskip("dolfinx")

import continuum
import fem

pytestmark = pytest.mark.filterwarnings("ignore:the coarse mesh")

YOUNG, BORE = 6e5, 0.01
# At each angle from the hoop [deg]: axial strain, and twist times R / L, in units of p R / (E t).
ONE_FAMILY = {
    0: (0.375, 0),
    15: (0.2796, 0.5248),
    30: (0.0703, 0.7307),
    45: (-0.0938, 0.5625),
    60: (-0.1172, 0.2436),
    90: (0, 0),
}


@pytest.fixture
def tube(make_arm):
    def make(degrees, wall, length, stiffness):
        chambers = {"kind": "helical", "count": 1, "radius": BORE, "offset": 0, "max_pressure": 1e5}
        chambers |= {"fibre_angles": np.radians(degrees).tolist(), "fibre_stiffness": stiffness}
        sizes = {"repeat": 1, "length": length, "radius": BORE + wall}
        return make_arm("weightless", young=YOUNG, chambers=chambers, **sizes)

    return make


def strains(model, pressure):
    """Axial strain and shear, clear of the end plates."""
    length = model.arm.length
    middle = model.backbone([pressure], [0.3 * length, 0.7 * length])
    stretch = np.diff(middle.positions[:, 2]).item() / (0.4 * length)
    return np.array([stretch - 1, middle.twist_angle * BORE / (0.4 * length)])


@pytest.mark.slow
@pytest.mark.parametrize("degrees", ONE_FAMILY)
def test_one_family_on_a_thin_wall_follows_the_closed_form(tube, degrees):
    wall, unit = 2e-4, 1e-4
    model = fem.model(tube([degrees], wall, 0.1, 1e5), "coarse")
    found = strains(model, unit * YOUNG * wall / BORE) * [1, -1] / unit
    print(f"{degrees} deg: {found.round(4)}, against {ONE_FAMILY[degrees]}")
    assert found == pytest.approx(ONE_FAMILY[degrees], rel=0.05, abs=1e-3)


def test_very_stiff_fibres_untwist_a_thin_tube_and_do_not_lock(tube):
    """Held at every quadrature point, these give under half the twist."""
    wall, unit = 5e-4, 1e-4
    arm, pressure = tube([-30], wall, 0.04, 1e7), unit * YOUNG * wall / BORE
    _, shear = strains(fem.model(arm, "coarse"), pressure) / unit
    assert shear == pytest.approx(ONE_FAMILY[30][1], rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("degrees", [15, 60])
def test_two_families_follow_the_rod_to_large_strain(tube, degrees):
    arm = tube([degrees, -degrees], 1e-3, 0.1, 1e5)
    solid, rod = strains(fem.model(arm, "coarse"), 3e4), strains(continuum.model(arm), 3e4)
    print(f"two families at {degrees} deg: strain {solid[0]:.4f}, and {rod[0]:.4f} in the rod")
    assert abs(rod[0]) > 0.05
    assert solid == pytest.approx(rod, rel=0.05, abs=1e-3)


@pytest.mark.slow
def test_the_rod_twists_the_examples_wrist_as_the_solid_does():
    arm = continuum.load_arm(continuum.example_file("helical")).segment_alone(0)
    solid, rod = fem.model(arm).solve(arm.limits), continuum.model(arm).backbone(arm.limits)
    for name, poses in (("FEM", solid.backbone), ("rod", rod)):
        longer = (poses.tip[2] - arm.length) * 1e3
        print(f"{name}: twists {np.degrees(poses.twist_angle):.1f} deg, extends {longer:.2f} mm")
    print(solid.mesh_error, solid.unknowns)
    assert solid.backbone.twist_angle < -1
    assert rod.twist_angle == pytest.approx(solid.backbone.twist_angle, rel=0.15)
