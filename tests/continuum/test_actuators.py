"""Each kind of chamber against a closed form or a published table."""

import jax
import numpy as np
import pytest
from scipy.integrate import solve_bvp
from scipy.optimize import brentq, minimize
from scipy.spatial.transform import Rotation

import continuum
from continuum.arm.actuators.bellows import Convolutions
from continuum.mechanics.actuation import actuations, at_rest
from continuum.mechanics.body import body_of

L, EA, EI = 0.15, 300.0, 0.02
SECTION = {"axial": EA, "bending": EI, "torsion": 0.015, "mass": 0.07}
MUSCLES = {"kind": "mckibben", "count": 3, "radius": 0.005, "offset": 0.016}
MUSCLES |= {"braid_angle": "25 deg", "max_pressure": 3e5}
BELLOWS = {"kind": "bellows", "count": 3, "area": 2e-4, "offset": 0.015, "stiffness": 400.0}
BELLOWS |= {"min_pressure": -8e4, "max_pressure": 4e4}
KINDS = ["pcc", pytest.param("rod", marks=pytest.mark.slow)]


def arm_of(chambers, repeat=1, **section):
    segment = {"length": L, "radius": 0.025, "section": SECTION | section, "chambers": chambers}
    return continuum.Arm(mount="weightless", segments=[segment | {"repeat": repeat}])


def pull(stretch, pressure=3e5, degrees=25):
    angle = np.radians(degrees)
    return (
        pressure * np.pi * 0.005**2 * (3 * (stretch * np.cos(angle)) ** 2 - 1) / np.sin(angle) ** 2
    )


def end_of(model, pressures):
    """The tip's position, and its turn as a rotation vector."""
    pose = model.backbone(pressures, [model.length])
    return pose.tip, Rotation.from_matrix(pose.rotations[0]).as_rotvec()


def test_the_ideal_braid_pulls_as_published():
    arm = arm_of(MUSCLES)
    assert at_rest(continuum.model(arm, "pcc").body, np.full(3, 3e5)).push == pytest.approx(
        [-193.157] * 3, rel=1e-5
    )
    for contraction, force in [(0.1, 131.392), (0.2, 76.129), (0.3, 27.367)]:
        model = continuum.model(arm_of(MUSCLES, axial=3 * force / contraction), "pcc")
        assert 1 - model.tip([3e5] * 3)[2] / L == pytest.approx(contraction, rel=1e-5)


@pytest.mark.parametrize(("degrees", "sign"), [(54, -1), (55.5, 1), (70, 1)])
def test_a_wide_braid_extends_against_its_rubber(degrees, sign):
    model = continuum.model(
        arm_of(MUSCLES | {"braid_angle": f"{degrees} deg", "stiffness": 500.0}), "pcc"
    )
    spring = EA + 3 * 500 * L
    stretch = brentq(lambda x: 3 * pull(x, degrees=degrees) + spring * (x - 1), 0.5, 2)
    assert np.sign(stretch - 1) == sign
    assert model.tip([3e5] * 3)[2] == pytest.approx(stretch * L)


def test_a_slack_muscle_does_not_push():
    """A strong muscle shortens the arm past where a weak one, beside it on the axis, could."""
    strong = MUSCLES | {"count": 1, "offset": 0.0}
    weak = strong | {"braid_angle": "50 deg", "stiffness": 2000.0}
    rod = continuum.model(arm_of([strong, weak]))
    stretch = brentq(lambda x: pull(x) + EA * (x - 1), 0.5, 1)
    for pressure in (0, 3e5):
        assert rod.tip([3e5, pressure])[2] == pytest.approx(stretch * L)


@pytest.mark.parametrize("kind", KINDS)
def test_bellows_under_vacuum_are_springs_and_pistons(kind):
    model, springs = continuum.model(arm_of(BELLOWS), kind), 3 * 400 * L
    assert model.tip([-8e4] * 3)[2] / L - 1 == pytest.approx(-3 * 8e4 * 2e-4 / (EA + springs))
    turn = 8e4 * 2e-4 * 0.015 * L / (EI + springs * 0.015**2 / 2)
    np.testing.assert_allclose(end_of(model, [-8e4, 0, 0])[1], [0, turn, 0], atol=1e-7)


def test_bellows_stop_where_their_folds_touch():
    bellows = BELLOWS | {"stiffness": 50.0, "closed_length": 0.09}
    model = continuum.model(arm_of(bellows, axial=0.0), "pcc")
    assert model.tip([-1e4] * 3)[2] == pytest.approx(L - 1e4 * 2e-4 / 50)
    assert model.tip([-8e4] * 3)[2] == pytest.approx(0.09, rel=0.01)


def test_a_vacuum_does_not_make_a_muscle_push():
    """A sensor's offset is enough to log one."""
    np.testing.assert_allclose(
        continuum.model(arm_of(MUSCLES), "pcc").tip([-5e3, 0, 0]), [0, 0, L], atol=1e-9
    )


@pytest.mark.parametrize("kind", KINDS)
def test_soft_bellows_stop_short_of_zero_length_by_default(kind):
    model = continuum.model(arm_of(BELLOWS | {"stiffness": 50.0}, axial=0.0), kind)
    assert model.tip([-1e4] * 3)[2] == pytest.approx(L - 1e4 * 2e-4 / 50)
    assert model.tip([-8e4] * 3)[2] == pytest.approx(0.1 * L, abs=0.005 * L)


def test_a_vacuum_bends_a_pneunet_back_until_its_slots_close():
    (segment,) = continuum.load_arm(continuum.example_file("pneunet")).segments
    cells = segment.chambers.model_copy(update={"min_pressure": -8e4})
    arm = continuum.Arm(mount="weightless", segments=[dict(segment) | {"chambers": cells}])
    closed = (cells.cells - 1) * cells.gap / segment.section.height
    assert end_of(continuum.model(arm, "pcc"), [-8e4])[1][0] == pytest.approx(-closed, rel=0.15)


def test_a_helical_tube_that_is_unstable_until_it_twists_solves_from_straight():
    tube = {"kind": "helical", "count": 1, "radius": 0.005, "offset": 0, "max_pressure": 1e5}
    segment = {"length": 0.08, "radius": 0.008, "material": "dragon-skin-10"}
    segment["chambers"] = tube | {"fibre_angles": ["60 deg"]}
    model = continuum.model(continuum.Arm(mount="weightless", segments=[segment]), "pcc")
    ramp = continuum.simulate(model, np.arange(51.0), np.linspace(0, 1e5, 51).clip(0, 9e4)[:, None])
    np.testing.assert_allclose(model.tip([9e4]), ramp.tip[-1], atol=1e-8)


def test_convolutions_are_as_stiff_as_the_plate_equation_says():
    inner, outer, wall, young = 5e-3, 11e-3, 6e-4, 2e7
    rigidity = young * wall**3 / (12 * 0.75)

    def slopes(r, y):  # of the deflection, its slope and the Laplacian, under a unit force
        return np.vstack([y[1], y[2] - y[1] / r, 1 / (2 * np.pi * r * rigidity)])

    radii = np.linspace(inner, outer, 50)
    plate = solve_bvp(slopes, lambda a, b: [a[1], b[1], b[0]], radii, np.zeros((3, 50)), tol=1e-7)
    material = {"young": young, "density": 1200}
    folds = Convolutions(
        count=8, inner_radius=inner, outer_radius=outer, wall=wall, material=material
    )
    assert folds.stiffness(np) == pytest.approx(1 / (16 * plate.sol(inner)[0]), rel=1e-4)


def wound_tube(degrees, wall):
    chambers = {"kind": "helical", "count": 1, "radius": 0.01, "offset": 0.0, "max_pressure": 1e3}
    chambers |= {"fibre_angles": np.radians(degrees).tolist(), "fibre_stiffness": 1e6}
    material = {"law": "neo-hookean", "young": 6e5, "density": 1000}
    segment = {"length": 0.01, "radius": 0.01 + wall, "material": material, "chambers": chambers}
    return continuum.model(continuum.Arm(mount="weightless", segments=[segment]), "pcc")


@pytest.mark.parametrize(
    ("degrees", "axial", "shear"),
    [
        (0, 0.375, 0),
        (15, 0.2796, 0.5248),
        (30, 0.0703, 0.7307),
        (45, -0.0938, 0.5625),
        (60, -0.1172, 0.2436),
        (90, 0, 0),
    ],
)
def test_one_family_of_fibres_extends_and_untwists_as_published(degrees, axial, shear):
    wall, unit = 1e-5, 1e-4  # p R / (E t)
    tip, turn = end_of(wound_tube([degrees], wall), [unit * 6e5 * wall / 0.01])
    assert (tip[2] / 0.01 - 1) / unit == pytest.approx(axial, rel=5e-3, abs=1e-4)
    assert -turn[2] / unit == pytest.approx(shear, rel=5e-3, abs=1e-4)


@pytest.mark.parametrize("degrees", [10, 30, 60])
def test_two_families_follow_the_braided_membrane_to_large_strain(degrees):
    wall, pressure, angle = 5e-5, 1e3, np.radians(degrees)

    def potential(x):
        stretch = x[0]
        hoop2 = (1 - (stretch * np.sin(angle)) ** 2) / np.cos(angle) ** 2
        rubber = 1e5 * 2 * wall / 0.01 * (stretch**2 + hoop2 + 1 / (hoop2 * stretch**2))
        return rubber - pressure * hoop2 * stretch

    stretch = minimize(potential, [1.0], bounds=[(0.5, 0.99 / np.sin(angle))], tol=1e-12).x[0]
    tip, turn = end_of(wound_tube([degrees, -degrees], wall), [pressure])
    assert tip[2] / 0.01 - 1 == pytest.approx(stretch - 1, rel=0.01)
    assert abs(turn[2]) < 1e-9


def test_one_hose_feeds_several_chambers_in_any_segments():
    apart = continuum.model(arm_of(BELLOWS, repeat=2), "pcc")
    shared = arm_of(BELLOWS | {"channels": [2, 1, 1]}, repeat=2)
    assert shared.channels == 2
    np.testing.assert_allclose(
        continuum.model(shared, "pcc").tip([-5e4, 2e4]),
        apart.tip([2e4, -5e4, -5e4] * 2),
        atol=1e-12,
    )


def test_a_channel_takes_what_all_its_chambers_allow():
    muscles = MUSCLES | {"count": 2, "channels": [1, 4]}
    arm = arm_of([BELLOWS | {"count": 2}, muscles, BELLOWS | {"channels": [4, 5, 6]}])
    assert arm.chamber_channels.tolist() == [1, 2, 0, 3, 3, 4, 5]
    assert (arm.bounds.lower / 1e3).tolist() == [0, -80, -80, 0, -80, -80]
    assert (arm.bounds.upper / 1e3).tolist() == [300, 40, 40, 40, 40, 40]
    assert (arm.rig_bounds.upper / 1e3).tolist() == [40] * 6


@pytest.mark.slow
def test_a_mixed_tapered_rod_has_true_derivatives_and_turns_as_its_arcs_do(float64):
    helical = {"kind": "helical", "angles": [1.0], "radius": 0.004, "offset": 0.006}
    helical |= {"fibre_angles": [0.5], "max_pressure": 1e5}
    muscles = MUSCLES | {"count": 2, "radius": 0.002, "stiffness": 100.0}
    chambers = [helical, muscles, BELLOWS | {"count": 1, "area": 5e-5, "stiffness": 50.0}]
    segment = {"length": 0.08, "radius": 0.014, "tip_radius": 0.01, "material": "dragon-skin-20"}
    arm = continuum.Arm(mount="weightless", segments=[segment | {"chambers": chambers}])
    rod, pressures = continuum.model(arm), np.array([6e4, 9e4, 3e4, -4e4])
    equations = rod.equations()

    @jax.jit
    def matrices(q):
        def residual(q, p):
            return equations.residual(equations.kinematics(q), p)

        at = equations.kinematics(q)
        ours = equations.stiffness_matrix(at, pressures), -equations.actuation_matrix(at, pressures)
        return ours, jax.jacfwd(residual, (0, 1))(q, pressures)

    for ours, true in zip(*matrices(rod.rest(pressures).motion.shape), strict=True):
        np.testing.assert_allclose(ours, true, atol=1e-10 * np.abs(true).max())
    pcc = continuum.model(arm, "pcc")
    turn = end_of(rod, pressures)[1]
    assert np.abs(turn).min() > 0.005
    np.testing.assert_allclose(end_of(pcc, pressures)[1], turn, atol=1e-4)
    steps = [(pcc.tip(pressures + h) - pcc.tip(pressures - h)) / 20 for h in 10 * np.eye(4)]
    np.testing.assert_allclose(
        jax.jit(jax.jacrev(pcc.tip))(pressures), np.transpose(steps), rtol=1e-4, atol=1e-13
    )


def test_the_actuators_tangents_are_the_derivatives_of_their_stress(float64):
    helical = {"kind": "helical", "count": 2, "radius": 0.004, "offset": 0.006, "max_pressure": 1e5}
    chambers = [helical | {"fibre_angles": [0.5, -0.2]}, MUSCLES | {"channels": [1, 3, 3]}]
    segment = {"length": 0.08, "radius": 0.014, "material": "dragon-skin-20", "chambers": chambers}
    body = body_of(continuum.Arm(mount="hanging", segments=[segment]))
    strain, pressures = np.array([[2, -3, 1, 0, 0, 0.02]]), np.array([3e4, 5e4, 2e4, 1e4])

    @jax.jit
    def pairs(body):
        found = []
        for actuation in actuations(body, np.array([0]), np.array([0.7])):
            _, by_strain, by_pressure = actuation.response(strain, pressures)
            true = jax.jacfwd(actuation.response, (0, 1))(strain, pressures).stress
            found += [(by_strain, true[0][:, :, 0]), (by_pressure, true[1])]
        return found

    for ours, true in pairs(body):
        np.testing.assert_allclose(ours, true, atol=1e-12 * np.abs(true).max())
