"""FEM on a calibrated file is the arm that was measured, or is refused."""

import numpy as np
import pytest

pytest.importorskip("dolfinx")

import continuum
import fem

pytestmark = pytest.mark.filterwarnings("ignore:the coarse mesh")

CHAMBERS = {"count": 2, "radius": 0.002, "offset": 0.004, "max_pressure": 3e5}
# Each number moves the tip by more than the rod and the solid differ.
FIT = {
    "rotation": [0.8, 0, 0.6, 0],
    "origin": [0.01, 0.02, 0.03],
    "fitted_up_to": 2e5,
    "segments": [{"stiffness": 0.7, "mass": 1.4, "length": 1.1, "rest_bend": [0.08, -0.1]}],
    "channels": [
        {"chamber": 2, "strength": 1.3, "lever": 1.25, "turn": 0.3, "offset": 2e4, "coupling": 0.6}
        | {"slopes": np.linspace(0.5, 1.1, 8).tolist()},
        {"chamber": 1, "strength": 0.6},
    ],
    "residual": [{"centre": [1e5, 5e4], "width": 1e5, "added": [3e4, 0]}],
}


def calibrated(arm, fit=FIT):
    return continuum.Arm.model_validate(dict(arm) | {"calibration": fit})


@pytest.fixture(scope="module")
def drawn(make_arm):
    cap = {"length": 0.01, "mass": 0.003}
    return make_arm(
        "horizontal", young=2e6, repeat=1, length=0.09, radius=0.0075, chambers=CHAMBERS, cap=cap
    )


def test_the_solid_follows_the_fit_as_the_rod_does(drawn):
    arm, pressures = calibrated(drawn), np.array([2e5, 6e4])
    solid, rod = fem.model(arm, "coarse"), continuum.model(arm).backbone(pressures)
    found = solid.solve(pressures)
    np.testing.assert_allclose(found.backbone.positions, rod.positions, atol=0.02 * arm.length)
    assert found.backbone.bend_angle == pytest.approx(rod.bend_angle, rel=0.07)

    step = np.array([300, -200])
    more, less = solid.tip([pressures + step, pressures - step])
    np.testing.assert_allclose(found.jacobian @ step, (more - less) / 2, rtol=2e-3, atol=2e-8)


@pytest.mark.slow
def test_a_fit_acts_on_every_chamber_of_a_shared_hose_along_a_taper(drawn):
    tables = [
        CHAMBERS | {"channels": [2, 1]},
        CHAMBERS | {"count": 1, "angles": [np.pi / 2], "channels": [2]},
    ]
    segment = dict(drawn.segments[0]) | {"chambers": tables, "tip_radius": 0.0055}
    arm, pressures = calibrated(dict(drawn) | {"segments": [segment]}), np.array([2e5, 6e4])
    found, rod = fem.model(arm, "coarse").solve(pressures), continuum.model(arm).backbone(pressures)
    np.testing.assert_allclose(found.backbone.positions, rod.positions, atol=0.02 * arm.length)
    assert found.volumes[0] > 1.9 * found.volumes[1]


def test_a_fit_that_made_up_for_the_rod_is_refused(drawn):
    """The rod takes any fibres to hold their chamber's bore, and these are far too soft to."""
    soft = drawn.segments[0].chambers.model_copy(update={"fibre_stiffness": 1.0})
    arm = drawn.model_copy(
        update={"segments": (drawn.segments[0].model_copy(update={"chambers": soft}),)}
    )
    with pytest.raises(continuum.InputError, match=r"fitted on the rod, whose tip is .* surrogate"):
        fem.model(calibrated(arm), "coarse").solve([1.5e5, 0])


@pytest.mark.parametrize(
    ("fibres", "cad", "channel", "message"),
    [
        (False, None, {"strength": 0.5}, "ballooning of bare chambers"),
        (True, {"file": "body.step"}, {"offset": 1e3}, "the body's shape"),
        (True, None, {"lever": 17}, "a lever of 17"),
    ],
)
def test_a_fit_with_no_meaning_in_the_solid_is_refused(make_arm, fibres, cad, channel, message):
    arm = make_arm(repeat=1, chambers=CHAMBERS | {"count": 1, "fibres": fibres})
    fit = {"segments": [{}], "channels": [{"chamber": 1} | channel]}
    with pytest.raises(continuum.InputError, match=rf"{message}.*delete \[calibration\]"):
        fem.model(calibrated(dict(arm) | {"cad": cad}, fit))


def test_frames_and_lags_alone_suit_any_solid(make_arm):
    arm = make_arm("weightless", repeat=1, chambers=CHAMBERS | {"count": 1, "fibres": False})
    fit = {"origin": [0.01, 0, 0], "lag": 0.1, "segments": [{}], "channels": [{"chamber": 1}]}
    assert fem.model(calibrated(arm, fit), "coarse").tip([0]) == pytest.approx([0.01, 0, 0.1])
