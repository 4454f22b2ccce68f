"""Helical fibres, against the closed forms for a thin and a thick wall, and against the rod."""

import numpy as np
import pytest
from scipy.optimize import minimize

pytest.importorskip("dolfinx")

import continuum
import fem

pytestmark = pytest.mark.filterwarnings("ignore:the coarse mesh")

YOUNG, BORE = 6e5, 0.01
WRIST = continuum.load_arm(continuum.example_file("helical")).segment_alone(0)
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
    """Held at every quadrature point, such fibres stop much of the twist."""
    wall, unit = 5e-4, 1e-4
    arm, pressure = tube([-30], wall, 0.04, 1e7), unit * YOUNG * wall / BORE
    _, shear = strains(fem.model(arm, "coarse"), pressure) / unit
    assert shear == pytest.approx(ONE_FAMILY[30][1], rel=0.05)


def endless_tube(segment, pressure):
    """Its axial strain and its twist [rad/m], from the least energy of a thick neo-Hookean wall."""
    chambers, modulus = segment.chambers, segment.material.young / 3
    bore, angles = chambers.radius, np.array(chambers.fibre_angles)
    radii = np.linspace(1, segment.radius / bore, 401)

    def potential(state):
        stretch, shear, volume = state
        hoop = (radii**2 + volume - 1) / (stretch * radii**2)  # squared
        invariant = stretch**2 + hoop + 1 / (hoop * stretch**2) + hoop * (radii * shear) ** 2
        around = np.sqrt(volume / stretch) * (np.cos(angles) + shear * np.sin(angles))
        strain = np.hypot(around, stretch * np.sin(angles)) - 1
        fibres = chambers.fibre_stiffness / bore * np.mean(strain**2)
        return np.trapezoid((invariant - 3) * radii, radii) + (fibres - pressure * volume) / modulus

    bounds = [(0.5, 2), (-1, 1), (0.5, 3)]
    stretch, shear, _ = minimize(potential, [1, 0, 1], method="SLSQP", bounds=bounds, tol=1e-15).x
    return stretch - 1, shear / bore


@pytest.mark.slow
@pytest.mark.parametrize(("degrees", "pressure"), [(15, 3e4), (60, 1.5e4)])
def test_two_families_follow_the_thick_tube_to_large_strain(tube, degrees, pressure):
    arm = tube([degrees, -degrees], 1e-3, 0.1, 1e5)
    strain, shear = strains(fem.model(arm, "coarse"), pressure)
    expected, _ = endless_tube(arm.segments[0], pressure)
    print(f"two families at {degrees} deg: strain {strain:.4f}, against {expected:.4f}")
    assert (strain, shear) == pytest.approx((expected, 0), abs=5e-4)


def test_the_rod_twists_a_thick_tube_as_its_closed_form_says():
    """Without the shear that swelling adds to the wall, it twists a fifth too far."""
    _, twist = endless_tube(WRIST.segments[0], WRIST.limits[0])
    found = continuum.model(WRIST, "pcc").backbone(WRIST.limits).twist_angle
    assert found == pytest.approx(twist * WRIST.length, rel=0.01)


@pytest.mark.slow
def test_the_rod_twists_the_examples_wrist_as_the_solid_does():
    solid, rod = fem.model(WRIST).solve(WRIST.limits), continuum.model(WRIST).backbone(WRIST.limits)
    for name, poses in (("FEM", solid.backbone), ("rod", rod)):
        longer = (poses.tip[2] - WRIST.length) * 1e3
        print(f"{name}: twists {np.degrees(poses.twist_angle):.1f} deg, extends {longer:.2f} mm")
    print(solid.mesh_error, solid.unknowns)
    assert solid.backbone.twist_angle < -1
    assert rod.twist_angle == pytest.approx(solid.backbone.twist_angle, rel=0.06)
