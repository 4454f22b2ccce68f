import dataclasses

import jax
import numpy as np
import pytest

import continuum

STIFFNESS = 1e6 * np.pi * 0.001**4 / 4

MUSCLES = {"kind": "mckibben", "count": 3, "radius": 0.004, "offset": 0.012, "stiffness": 300.0}
MUSCLES |= {"braid_angle": "25 deg", "max_pressure": 2e5}


@pytest.fixture(scope="module")
def wire(make_arm):
    """So slender that it is the inextensible elastica."""
    return make_arm("weightless", young=1e6, repeat=1, length=1.0, radius=0.001, chambers=None)


@pytest.mark.parametrize(
    ("load", "shortening", "deflection", "angle"),
    [
        (1, 0.056433, 0.301721, 0.461352),
        (2, 0.160642, 0.493457, 0.781750),
        (5, 0.387628, 0.713792, 1.215368),
        (10, 0.554996, 0.810609, 1.430286),
    ],
)
def test_cantilever_table(wire, load, shortening, deflection, angle):
    pose = continuum.model(wire, tip_force=[load * STIFFNESS, 0, 0]).backbone([], [0, 1])
    error = np.linalg.norm(pose.tip - [deflection, 0, 1 - shortening])
    print(f"cantilever {load}: {error:.4%} of L")
    assert error < 0.002
    assert pose.bend_angle == pytest.approx(angle, abs=0.005)


def test_a_stubby_beam_shears_as_timoshenko_says(make_arm):
    arm = make_arm("weightless", repeat=1, length=0.03, chambers=None)
    area, inertia = np.pi * 0.015**2, np.pi * 0.015**4 / 4
    expected = 0.01 * (0.03**3 / (3 * 0.5e6 * inertia) + 0.03 / (0.5e6 / 3 * area))
    assert continuum.model(arm, tip_force=[0, 0.01, 0]).tip([])[1] == pytest.approx(expected, 1e-5)


@pytest.mark.slow
def test_weight_and_payload_stretch_a_hanging_arm_and_do_not_bend_it(make_arm):
    # Its one chamber puts the centroid off the axis, where the weight must act too.
    chambers = {"count": 1, "radius": 0.005, "offset": 0.008, "max_pressure": 1e5}
    tip = continuum.model(make_arm(repeat=1, chambers=chambers)).tip([0])
    np.testing.assert_allclose(tip, [0, 0, 0.1 + 1070 * 9.81 * 0.1**2 / (2 * 0.5e6)], atol=1e-9)

    loaded = make_arm(repeat=1, payload=0.1, chambers=None, cap={"length": 0.01, "mass": 0.02})
    extra = 0.12 * 9.81 * 0.1 / (0.5e6 * np.pi * 0.015**2)
    assert continuum.model(loaded).tip([])[2] == pytest.approx(tip[2] + 0.01 + extra)


def test_buckling_sets_in_at_greenhills_load(make_arm):
    def column(load):
        young = 1070 * 9.81 * 4 / 0.002**2 * 0.3**3 / load
        return make_arm("upright", young=young, repeat=1, length=0.3, radius=0.002, chambers=None)

    assert continuum.model(column(7.78)).tip([])[2] == pytest.approx(0.3, rel=1e-3)
    with pytest.warns(continuum.SoftarmWarning, match="buckles"):
        fallen = continuum.model(column(7.9))
    with pytest.raises(continuum.BucklingError, match="buckling"):
        fallen.tip([])


def test_a_buckled_arm_falls_the_way_it_is_pushed(make_arm):
    with pytest.warns(continuum.SoftarmWarning, match="buckles"):
        rod = continuum.model(make_arm("upright"))
    # Newton's method alone would find the unstable pose that leans the other way.
    assert rod.tip(np.eye(9)[0] * 1e3)[0] < -0.1


@pytest.mark.parametrize(
    ("changes", "seed"),
    [
        ({}, 0),
        ({"mount": "horizontal", "payload": 0.05, "repeat": 2}, 1),
        ({"young": 0.2e6, "payload": 0.1, "length": 0.25, "repeat": 1}, 2),
        ({"mount": "horizontal", "tip_radius": 0.005, "length": 0.2, "repeat": 1}, 3),
        ({"mount": "horizontal", "chambers": MUSCLES}, 4),
    ],
)
@pytest.mark.slow
def test_default_resolution_is_near_the_converged_one(make_arm, changes, seed):
    arm = make_arm(**changes)
    pressures = np.random.default_rng(seed).beta(0.3, 0.3, (100, arm.channels)) * arm.limits
    default, fine = (continuum.model(arm, refine=n).tip(pressures) for n in (0, 4))
    error = np.linalg.norm(default - fine, axis=1).max() / arm.length
    print(f"resolution {changes}: {error:.4%} of L")
    assert error < 0.002


@pytest.mark.parametrize("kind", ["pcc", "rod"])
@pytest.mark.parametrize("pressures", [[0.0, 0.0, 0.0], [9e4, 1e4, 4e4]])
def test_gradients_match_finite_differences(kind, pressures):
    arm = continuum.load_arm(continuum.example_file("actuator"))
    model, pressures = continuum.model(arm, kind), np.array(pressures)
    by_model, by_pressure = jax.jacrev(lambda m, p: m.tip(p), (0, 1))(model, pressures)
    steps = [(model.tip(pressures + h) - model.tip(pressures - h)) / 20 for h in 10 * np.eye(3)]
    np.testing.assert_allclose(by_pressure, np.transpose(steps), rtol=1e-5, atol=1e-13)

    for name in ("young", "length", "density", "chamber_centre", "cap_mass", "transformed_moment"):
        value = getattr(model.body, name)
        more, less = (
            dataclasses.replace(model, body=model.body._replace(**{name: value * factor}))
            for factor in (1 + 1e-5, 1 - 1e-5)
        )
        slope = np.tensordot(getattr(by_model.body, name), value, value.ndim)
        expected = (more.tip(pressures) - less.tip(pressures)) / 2e-5
        np.testing.assert_allclose(slope, expected, rtol=1e-4, atol=1e-9, err_msg=name)
