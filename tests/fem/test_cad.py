import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

pytest.importorskip("dolfinx")

import gmsh

import continuum
from continuum.errors import InputError
from experiments.commands.modelling.cad import cad
from fem.meshing import pneunet
from fem.meshing.cad import mesh_cad, survey_file
from fem.meshing.cad_file import MAX_MB
from fem.meshing.mesh import LEAST_QUALITY
from fem.meshing.session import gmsh_session
from fem.solid_model import SolidModel

FINGER_ML = 16 * (3 * 70 + 5 * 6 * 10) / 1e3


def write(path, build, order=1):
    with gmsh_session():
        build(gmsh.model.occ)
        gmsh.model.occ.synchronize()
        if path.suffix == ".msh":
            gmsh.model.mesh.generate(3)
            gmsh.model.mesh.setOrder(order)
        gmsh.write(str(path))
    return path


def hollow(occ, x=0, start=2):
    occ.cut([(3, occ.addBox(x, 0, 0, 10, 10, 40))], [(3, occ.addBox(x + 4, 3, start, 4, 4, 30))])


@pytest.fixture(scope="module")
def finger(tmp_path_factory):
    path = tmp_path_factory.mktemp("finger") / "finger.toml"
    cad(path, example="pneunet")
    return path


def test_the_example_is_drawn_and_its_step_file_is_never_replaced(finger):
    assert finger.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(InputError, match=r"finger\.step: exists already"):
        cad(finger, example="pneunet", overwrite=True)


def test_the_finger_is_found_however_it_lies(finger, tmp_path, capfd):
    turn, shift = np.array([0.9, -1.7, 0.6]), np.array([-120.0, 35.0, -300.0])

    def moved(occ):
        body = occ.importShapes(str(finger.with_suffix(".step")))
        occ.rotate(body, 0, 0, 0, *turn, np.linalg.norm(turn))
        occ.translate(body, *shift)

    file = write(tmp_path / "moved.stp", moved)
    capfd.readouterr()
    cad(tmp_path / "arms" / "moved.toml", file, as_json=True)
    found, rotation = json.loads(capfd.readouterr().out), Rotation.from_rotvec(turn)
    assert [cavity["volume_ml"] for cavity in found["cavities"]] == pytest.approx([FINGER_ML])
    assert found["length_mm"] == pytest.approx(pneunet.LENGTH)
    assert found["base_mm"] == pytest.approx(rotation.apply([pneunet.HEIGHT / 2, 0, 0]) + shift)
    assert found["axis"] == pytest.approx(rotation.apply([0, 0, 1]))
    assert found["x_direction"] == pytest.approx(rotation.apply([1, 0, 0]))

    mesh = mesh_cad(continuum.load_arm(tmp_path / "arms" / "moved.toml"), "coarse")
    assert (mesh.held[:, 2] == (mesh.points[:, 2] == 0)).all()
    assert mesh.stations[[0, -1]] == pytest.approx([0, pneunet.LENGTH / 1e3])
    assert len(np.unique(mesh.cells)) == len(mesh.points)


def test_two_round_cavities_keep_their_order(tmp_path):
    def build(occ):
        holes = [(3, occ.addCylinder(x, 0, 4, 0, 0, 34, r)) for x, r in ((-4, 2), (4, 2.5))]
        occ.cut([(3, occ.addCylinder(0, 0, 0, 0, 0, 40, 8))], holes)

    cad(tmp_path / "arm.toml", write(tmp_path / "two.step", build))
    arm = continuum.load_arm(tmp_path / "arm.toml")
    mesh = mesh_cad(arm, "coarse")
    assert mesh.quality() > LEAST_QUALITY
    for chamber, (x, radius) in enumerate(((4e-3, 2.5e-3), (-4e-3, 2e-3))):
        wall = mesh.points[mesh.walls[mesh.wall_chambers == chamber]]
        assert np.hypot(wall[..., 0] - x, wall[..., 1]).max() == pytest.approx(radius, rel=0.05)
    assert arm.segments[0].chambers.angles == pytest.approx([0, np.pi], abs=0.02)


@pytest.mark.parametrize("order", [1, 2])
def test_a_gmsh_mesh_in_its_own_unit(tmp_path, order):
    file = write(tmp_path / "box.msh", hollow, order)
    found = survey_file(file, 1e-2, "default", flip=order == 2)
    assert found.cavities[0].volume == pytest.approx(480e-6)
    assert found.frame.base == pytest.approx([0.05, 0.05, 0.4 if order == 1 else 0], abs=1e-9)
    assert found.mesh.determinants(found.mesh.points).min() > 0


@pytest.mark.parametrize(
    ("build", "unit", "message"),
    [
        (lambda occ: occ.addRectangle(0, 0, 0, 10, 10), 1e-3, "no solid"),
        (lambda occ: (hollow(occ), hollow(occ, 20)), 1e-3, "2 loose bodies"),
        (lambda occ: hollow(occ, start=0), 1e-3, "no closed cavity.*Plug each inlet"),
        (hollow, 1.0, "--length-unit"),
    ],
)
def test_bodies_that_are_refused(tmp_path, build, unit, message):
    with pytest.raises(InputError, match=message):
        survey_file(write(tmp_path / "body.step", build), unit, "coarse")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("script.geo", "Point(1) = {0, 0, 0};", "not a .step"),
        ("script.msh", "Point(1) = {0, 0, 0};", "does not start"),
        ("cut.step", "ISO-10303-21;\nHEADER;\nFILE_", "cannot be read"),
        ("cut.msh", "$MeshFormat\n4.1 0 8\n$EndMeshFormat\n$Nodes\n1 5 1", "cannot be read"),
    ],
)
def test_files_that_are_refused_in_silence(tmp_path, capfd, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        survey_file(tmp_path / name, 1e-3, "coarse")
    assert capfd.readouterr() == ("", "")


def test_missing_and_oversize_files(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        survey_file(tmp_path / "big.step", 1e-3, "coarse")
    with (tmp_path / "big.step").open("wb") as file:
        file.truncate((MAX_MB + 1) * 2**20)
    with pytest.raises(InputError, match="larger than"):
        survey_file(tmp_path / "big.step", 1e-3, "coarse")


def test_the_arm_file_must_have_a_chamber_for_each_cavity(finger):
    wrong = finger.with_name("wrong.toml")
    wrong.write_text(finger.read_text().replace('["0 deg"]', '["0 deg", "180 deg"]'))
    with pytest.raises(InputError, match=r"cavities is 1.*chambers is 2"):
        mesh_cad(continuum.load_arm(wrong), "coarse")


def test_the_finger_bends_toward_its_bottom(finger):
    solution = SolidModel(continuum.load_arm(finger), "coarse").solve([5e3])
    x, y, _ = solution.tip
    assert x < -0.5e-3
    assert abs(y) < 0.1 * abs(x)
    assert solution.volumes[0] > FINGER_ML * 1e-6
