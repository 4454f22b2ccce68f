"""The shapes that are drawn for each kind of arm, against their closed forms."""

from types import SimpleNamespace

import numpy as np
import pytest

import continuum
from continuum.inverse import Workspace, sample_workspace
from experiments.reports.pictures import workspace_figure
from experiments.scene.animation import silhouettes
from experiments.scene.puppet import Puppet
from experiments.scene.skin import skin_of
from experiments.scene.solids import Part, solids_of
from experiments.scene.stage import aim

# A U, which a fan of triangles cannot cover, with one corner in the middle of a side [mm].
U = [[-9, -6], [0, -6], [9, -6], [9, 6], [4, 6], [4, 1], [-4, 1], [-4, 6], [-9, 6]]


def example(name):
    return continuum.load_arm(continuum.example_file(name))


def bar(gravity=None, **keys):
    segment = {"length": 0.1, "material": "dragon-skin-30"} | keys
    return continuum.Arm(mount=None if gravity else "hanging", gravity=gravity, segments=[segment])


def area_vectors(skin):
    a, b, c = skin.vertices[skin.faces.T]
    return np.cross(b - a, c - a) / 2


def volume(skin):
    """By the divergence theorem, so a hole or a face that points inward shows [mm^3]."""
    return (area_vectors(skin) * (skin.vertices[skin.faces[:, 0]] + 0.01)).sum() / 3 * 1e9


def test_a_tapered_concave_section_is_closed_flat_shaded_and_of_its_true_volume():
    section = {"kind": "polygon", "corners": (np.array(U) / 1e3).tolist()}
    skin = skin_of(solids_of(bar(section=section, tip_scale=0.5, cap={"length": 0.004})))
    area = 18 * 12 - 8 * 5
    assert volume(skin) == pytest.approx(area * (100 * 7 / 12 + 4 / 4))
    faces = area_vectors(skin)
    faces /= np.linalg.norm(faces, axis=1, keepdims=True)
    for corner in skin.faces.T:
        np.testing.assert_allclose(skin.normals[corner], faces, atol=1e-9)


def test_a_pneunet_has_its_slots():
    skin = skin_of(solids_of(example("pneunet")))
    assert volume(skin) == pytest.approx(16 * (16 * 80 - 8 * 1 * (16 - 3 - 2 - 2)))
    # The walls of the cells: the slots are open toward +y.
    tops = skin.vertices[(skin.normals[:, 2] == -1) & (skin.vertices[:, 1] > 0), 2]
    np.testing.assert_allclose(np.unique(tops), np.arange(9) * 0.009, atol=1e-12)


@pytest.mark.parametrize(("offset", "plates"), [(0.008, 0), (0.03, 2)])
def test_muscles_are_tubes_at_their_places_inside_or_outside_the_body(offset, plates):
    muscles = {"kind": "mckibben", "angles": [np.pi / 2], "radius": 0.003, "offset": offset}
    muscles |= {"braid_angle": 0.5, "max_pressure": 1e5}
    body, tube, *others = solids_of(bar(radius=0.02, tip_radius=0.01, chambers=muscles))
    assert (body.part, tube.part, len(others)) == (Part.SEE_THROUGH, Part.TUBE, plates)
    ends = [[0, offset, 0], [0, offset / 2, 0.1]]
    np.testing.assert_allclose(tube.rings[[0, -1]].mean(1), ends, atol=1e-12)
    assert np.ptp(tube.rings[len(tube.rings) // 2, :, 0]) == pytest.approx(0.75 * 0.006)


def test_bellows_have_their_convolutions():
    folds = {"count": 7, "inner_radius": 0.004, "outer_radius": 0.006, "wall": 0.0005}
    bellows = {"kind": "bellows", "count": 1, "offset": 0.0, "max_pressure": 1e5}
    bellows["convolutions"] = folds | {"material": "dragon-skin-30"}
    radii = solids_of(bar(radius=0.02, chambers=bellows))[1].rings[:, 0, 0]
    assert (np.isclose(radii, 0.006).sum(), np.isclose(radii, 0.004).sum()) == (7, 8)


def test_only_an_arm_that_twists_has_stripes():
    for name, stripes in (("helical", 8), ("three-segment", 0), ("tapered", 0)):
        assert sum(each.part == Part.TUBE for each in solids_of(example(name))) == stripes


def test_from_the_side_a_rest_bend_is_two_arcs_that_the_sections_height_keeps_apart():
    section = {"kind": "rectangle", "width": 0.03, "height": 0.01}
    puppet = Puppet(bar([0, 1, 0], section=section, rest_bend=[np.pi, 0.0]), "pcc")
    (outline,), _ = silhouettes(puppet, puppet.pose(np.zeros((1, 0))))
    radius = 100 / np.pi  # it curls toward -y, which is up
    radii = np.sort(np.linalg.norm(outline - [0, radius], axis=1)).reshape(2, -1)
    np.testing.assert_allclose(radii.T - radius, [[-5, 5]] * radii.shape[1], atol=1e-6)


@pytest.mark.parametrize("gravity", [[1, 0, 0], [0, -1, 1], [1, 1, -1], [0.02, 0, 1]])
def test_the_view_is_level_and_shows_the_lean_wherever_gravity_points(gravity):
    puppet, camera = Puppet(bar(gravity, radius=0.02), "pcc"), SimpleNamespace()
    aim(camera, puppet)
    down, sight = gravity / np.linalg.norm(gravity), camera.look_at - camera.position
    np.testing.assert_allclose(camera.up, -down)
    assert 0 < sight @ down < 0.3 * np.linalg.norm(sight)
    assert puppet.right @ down == pytest.approx(0, abs=1e-12)
    assert np.hypot(puppet.right[2], down[2]) == pytest.approx(1)  # the arm is not foreshortened


def test_a_hanging_pneunet_is_seen_across_its_bend():
    np.testing.assert_allclose(Puppet(example("pneunet"), "pcc").right, [0, 1, 0], atol=1e-12)


def test_a_one_channel_workspace_is_shown_whole_with_gravity_where_it_points():
    arm = example("pneunet").model_copy(update={"mount": None, "gravity": (0.0, -2.0, 1.0)})
    tips = np.outer(np.linspace(0, 0.08, 50), [0, -1, 1])
    space = Workspace(np.linspace(0, 5e4, 50)[:, None], tips, np.ones(50))
    front, side, *_ = workspace_figure(continuum.model(arm, "pcc"), space).axes
    assert [len(axes.collections[0].get_offsets()) for axes in (front, side)] == [50, 50]
    right, up = np.negative(side.texts[0].xyann)  # from the arrow's tail to its head
    assert side.yaxis_inverted() and right == pytest.approx(2 * up) and up < 0 and not front.texts


@pytest.mark.slow
def test_an_arm_that_bends_in_one_plane_has_that_planes_manipulability():
    finger = example("pneunet").segments[0].model_copy(update={"repeat": 3})
    model = continuum.model(continuum.Arm(mount="hanging", segments=[finger]), "pcc")
    space = sample_workspace(model, 20)
    at, steps = space.pressures[-1], np.eye(3)
    jacobian = np.asarray(model.tip(at + steps) - model.tip(at - steps))[:, 1:] / 2
    expected = np.linalg.det(jacobian.T @ jacobian) ** (1 / 4)
    assert space.manipulability[-1] == pytest.approx(expected, rel=1e-4)
