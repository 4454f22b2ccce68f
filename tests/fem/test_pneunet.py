"""A PneuNet's solid, and the half of it that is solved where it is symmetric."""

import numpy as np
import pytest

pytest.importorskip("dolfinx")

import continuum
import fem
from fem.meshing.extrusion import Fineness, mesh_arm
from fem.meshing.mesh import surface_samples
from fem.solving.continuation import from_rest
from fem.solving.mirror import MirroredSolid, solid_for
from fem.solving.solid import Loads, Solid
from fem.specimen import rubbers_of

EXAMPLE = continuum.load_arm(continuum.example_file("pneunet"))


def finger(length=0.017, layer=-np.pi / 2, **sizes):
    segment = EXAMPLE.segments[0]
    changes = {
        "length": length,
        "chambers": segment.chambers.model_copy(update={"cells": 2} | sizes),
        "limiting_layer": segment.limiting_layer.model_copy(update={"angle": layer}),
    }
    return EXAMPLE.model_copy(update={"segments": (segment.model_copy(update=changes),)})


def rough_mesh(arm):
    return mesh_arm(arm, Fineness(8, 1, 1, bricks=0.5))


def test_the_mesh_has_the_air_the_rubber_and_the_layer_of_the_drawing():
    mesh = rough_mesh(arm := finger(0.034, cells=3, gap=0.002, wall=0.001, channel=0.003))
    air = 3 * 12 * 11 * 8 + 2 * 3 * 3 * 4  # cavities, and the channel between them [mm^3]
    points, normals = surface_samples(mesh.points, mesh.walls)
    assert -(points * normals).sum() / 3 * 1e9 == pytest.approx(air)
    rubber = mesh.determinants(mesh.points)[:, -1].sum() / 6
    assert rubber * 1e9 == pytest.approx(16 * 16 * 34 - air - 2 * 16 * 8 * 2)
    assert arm.mass_beyond(-1) == pytest.approx(rubber * arm.segments[0].solid.density)
    covered = surface_samples(mesh.points, mesh.layer)[1].sum((0, 1))
    assert covered * 1e6 == pytest.approx([0, -16 * 34, 0], abs=1e-9)


def test_half_of_it_presses_on_itself_and_yields_sideways_as_the_whole_does():
    arm = finger(gap=2e-4)
    mesh, loads = rough_mesh(arm), Loads(np.array([15e3]), np.array([0, 6.0, 8.0]))
    pushed, results = loads._replace(tip_force=np.array([0.1, 0.1, 0])), []
    for solid in (solid_for(mesh, rubbers_of(arm), loads), Solid(mesh, rubbers_of(arm))):
        state, _, factor, *_ = from_rest(solid, loads)
        assert factor == 1
        assert 0 < solid.contact.penetration(solid.positions(state)) < 0.02 * 1.2e-3
        solid.factorise(state, loads)
        results.append([solid.positions(state), solid.motion(solid.response(state, loads, pushed))])
        assert isinstance(solid, MirroredSolid) == (len(results) == 1)
    np.testing.assert_allclose(*results, atol=2e-7)
    assert results[0][1][:, 0].max() > 2e-5


@pytest.mark.parametrize("load", ["gravity", "tip_force"])
def test_a_sideways_load_is_solved_on_the_whole(load):
    loads = Loads(np.zeros(1))._replace(**{load: np.array([1e-3, 0, 1])})
    assert type(solid_for(rough_mesh(finger()), rubbers_of(finger()), loads)) is Solid


@pytest.mark.slow
def test_half_of_it_buckles_sideways_where_the_whole_does():
    """It is narrow, so a push along it buckles it out of its plane of symmetry first."""
    narrow = finger(0.08, cells=3, bottom=0.009, outer_wall=0.001, channel=0.001).segments[0]
    section = narrow.section.model_copy(update={"width": 0.004})
    narrow = narrow.model_copy(update={"section": section, "limiting_layer": None})
    arm = EXAMPLE.model_copy(update={"segments": (narrow,)})
    mesh, loads = rough_mesh(arm), Loads(np.zeros(1), tip_force=np.array([0, 0, -0.05]))
    half, whole = (from_rest(kind(mesh, rubbers_of(arm)), loads) for kind in (MirroredSolid, Solid))
    assert half.bifurcated
    assert 0.1 < half.load_factor < 0.9
    assert half.load_factor == pytest.approx(whole.load_factor, abs=0.01)


def test_a_layer_that_is_not_on_the_bottom_is_refused():
    with pytest.raises(continuum.InputError, match=r"segments\[1\].*slots.*-90 deg"):
        fem.model(finger(layer=0.0))


@pytest.mark.slow
def test_the_example_curls_past_half_a_circle_with_its_walls_in_contact():
    found = fem.model(EXAMPLE).solve(EXAMPLE.limits)
    assert found.backbone.rotations[-1, 2, 2] < -0.9
    assert found.backbone.rotations[-1, 1, 2] > 0
    assert 0 < found.penetration < 0.02 * EXAMPLE.segments[0].chambers.wall
    assert found.mesh_error.relative < 0.03
