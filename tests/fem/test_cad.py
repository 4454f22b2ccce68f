import itertools
import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

pytest.importorskip("dolfinx")

import gmsh

import continuum
import fem
from continuum.errors import InputError
from experiments.commands.modelling.cad import cad
from fem.meshing import pneunet_step
from fem.meshing.cad import mesh_cad, survey_file
from fem.meshing.cad_file import MAX_MB
from fem.meshing.mesh import LEAST_QUALITY, gmsh_session

pytestmark = pytest.mark.filterwarnings("ignore:the coarse mesh")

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
    assert found["length_mm"] == pytest.approx(pneunet_step.FINGER.length)
    assert found["base_mm"] == pytest.approx(
        rotation.apply([pneunet_step.FINGER.height / 2, 0, 0]) + shift
    )
    assert found["axis"] == pytest.approx(rotation.apply([0, 0, 1]))
    assert found["x_direction"] == pytest.approx(rotation.apply([1, 0, 0]))

    mesh = mesh_cad(continuum.load_arm(tmp_path / "arms" / "moved.toml"), "coarse")
    assert (mesh.held[:, 2] == (mesh.points[:, 2] == 0)).all()
    assert mesh.stations[[0, -1]] == pytest.approx([0, pneunet_step.FINGER.length / 1e3])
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
        ("cut.stl", "solid a\nfacet normal 0 0 1\nouter loop\nvertex 0 0", "cannot be read"),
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


@pytest.mark.slow
def test_the_finger_bends_toward_its_bottom(finger):
    solution = fem.model(continuum.load_arm(finger), "coarse").solve([2e3])
    x, y, _ = solution.tip
    assert x < -0.5e-3
    assert abs(y) < 0.1 * abs(x)
    assert solution.volumes[0] > FINGER_ML * 1e-6


@pytest.mark.slow
def test_the_finger_converges(finger):
    """Cells of one size give 72, 84 and 87 degrees on the three meshes, and go on rising."""
    found = fem.model(continuum.load_arm(finger)).solve([20e3])
    angle = np.degrees(found.backbone.bend_angle)
    print(f"{angle:.1f} deg on {found.unknowns} unknowns, {found.mesh_error}")
    assert 89.5 < angle < 93
    assert found.mesh_error.relative < 0.03


def blocks(xs, ys, zs, is_rubber):
    """Points and tetrahedra of the grid's boxes whose centres are rubber."""
    points = np.array(list(itertools.product(xs, ys, zs)), dtype=float)
    number = np.arange(len(points)).reshape(len(xs), len(ys), len(zs))
    cells = []
    for box in np.ndindex(*np.subtract(number.shape, 1)):
        if is_rubber(*(points[number[box]] + points[number[tuple(np.add(box, 1))]]) / 2):
            for order in itertools.permutations(np.eye(3, dtype=int)):
                cells.append(number[tuple(np.cumsum([box, *order], axis=0).T)])
    return points, np.array(cells)


def bar(xs=(-6, -3, 0, 4, 6), ys=(-6, -2, 2, 6), zs=(0, 6, 22, 38, 54, 60)):
    """12 by 12 by 60 mm, with a cavity of 0.768 mL about (2, 0, 30)."""
    return blocks(xs, ys, zs, lambda x, y, z: not (0 < x < 4 and abs(y) < 2 and 6 < z < 54))


def write_cells(path, points, cells):
    """In the format of the name's ending, by gmsh."""
    with gmsh_session():
        volume = gmsh.model.addDiscreteEntity(3)
        gmsh.model.mesh.addNodes(3, volume, np.arange(len(points)) + 1, points.ravel())
        gmsh.model.mesh.addElementsByType(volume, 4, [], cells.ravel() + 1)
        gmsh.write(str(path))
    return path


def arm_of(file, **options):
    cad(file.with_suffix(".toml"), file, mount="weightless", **options)
    return continuum.load_arm(file.with_suffix(".toml"))


@pytest.mark.parametrize("flat_patch", [True, False])
def test_an_end_that_is_not_quite_flat_is_held_whole(tmp_path, flat_patch):
    points, cells = bar()
    x, y, z = points.T.copy()
    sinks = np.random.default_rng(0).uniform(0.1, 0.3, len(z))
    sinks[(x <= -3) & (y >= 2) if flat_patch else (x == 0) & (y == 2)] = 0
    points[:, 2] += sinks * (z == 0) - sinks * (z == 60)
    turn = Rotation.from_rotvec([0, 0, 0] if flat_patch else [0.4, -1.1, 0.7])
    found = survey_file(write_cells(tmp_path / "a.msh", turn.apply(points), cells), 1e-3, "default")
    assert found.frame.base * 1e3 == pytest.approx([0, 0, 0], abs=0.01)
    assert found.cavities[0].centre * 1e3 == pytest.approx([2, 0, 30], abs=0.01)
    assert (found.mesh.held[:, 2] == (found.mesh.points[:, 2] < 0.4e-3)).all()


def test_a_body_that_stands_on_a_stub_is_warned_of(tmp_path):
    def is_rubber(x, y, z):
        stub = 0 < x < 4 and abs(y) < 2
        return (not stub or not 6 < z < 54) if 0 < z < 60 else stub

    grid = (-6, 0, 4, 6), (-6, -2, 2, 6), (-5, 0, 6, 54, 60, 65)
    with pytest.warns(continuum.SoftarmWarning, match="held by 16 mm²"):
        survey_file(write_cells(tmp_path / "a.msh", *blocks(*grid, is_rubber)), 1e-3, "coarse")


def test_vtk_bodies(tmp_path):
    from vtkmodules.vtkIOLegacy import vtkDataSetReader
    from vtkmodules.vtkIOXML import vtkXMLUnstructuredGridWriter

    reader, writer = vtkDataSetReader(), vtkXMLUnstructuredGridWriter()
    reader.SetFileName(str(write_cells(tmp_path / "bar.vtk", *bar())))
    writer.SetInputConnection(reader.GetOutputPort())
    writer.SetFileName(str(tmp_path / "bar.vtu"))  # compressed, and appended
    writer.Write()
    for name in ("bar.vtk", "bar.vtu"):
        found = survey_file(tmp_path / name, 1e-3, "default")
        assert [cavity.volume * 1e6 for cavity in found.cavities] == pytest.approx([0.768])
        assert found.mesh.length == pytest.approx(0.06)


def write_stl(path, build, binary):
    with gmsh_session():
        build(gmsh.model.occ)
        gmsh.model.occ.synchronize()
        gmsh.option.setNumber("Mesh.MeshSizeFromCurvature", 30)
        gmsh.option.setNumber("Mesh.MeshSizeExtendFromBoundary", 0)
        gmsh.model.mesh.generate(2)
        gmsh.option.setNumber("Mesh.Binary", binary)
        gmsh.write(str(path))
    return path


def test_stl_bodies(tmp_path):
    def bores(occ):
        holes = [(3, occ.addCylinder(x, 0, 4, 0, 0, 6, r)) for x, r in ((-4, 2.6), (4, 3))]
        occ.cut([(3, occ.addBox(-8, -5, 0, 16, 10, 18))], holes)

    # Some programs start a binary file as a text one starts, and some write capitals.
    binary, text = write_stl(tmp_path / "a.stl", bores, 1), write_stl(tmp_path / "b.stl", hollow, 0)
    binary.write_bytes(b"solid body".ljust(80) + binary.read_bytes()[80:])
    text.write_text(text.read_text().upper())
    volumes = sorted(cavity.volume for cavity in survey_file(binary, 1e-3, "default").cavities)
    assert volumes == pytest.approx(np.pi * np.array([2.6, 3]) ** 2 * 6e-9, rel=0.015)
    assert survey_file(text, 1e-3, "coarse").cavities[0].volume == pytest.approx(480e-9)


def test_a_surface_that_is_not_one_closed_body_is_refused(tmp_path):
    from fem.meshing.vtk_file import read_cells

    file = write_stl(tmp_path / "a.stl", lambda occ: (hollow(occ), hollow(occ, 20)), 0)
    with pytest.raises(InputError, match="loose bodies"):
        read_cells(str(file), 10_000)
    lines = file.read_text().splitlines()
    file.write_text("\n".join(lines[:1] + lines[8:]))
    with pytest.raises(InputError, match="has a hole"):
        read_cells(str(file), 10_000)


def test_two_bellows_press_on_each_other(tmp_path):
    def is_rubber(x, y, z):
        air = (
            2 < x < 11 and abs(y) < 5 and (2 < z < 8 or 10.2 < z < 16.2 or (x < 3 and 2 < z < 16.2))
        )
        return not air and not (x > 4 and 9 < z < 9.2)

    grid = (0, 2, 3, 4, 7.5, 11, 12), (-6, -5, 0, 5, 6), (0, 2, 8, 9, 9.2, 10.2, 16.2, 18)
    arm = arm_of(write_cells(tmp_path / "a.msh", *blocks(*grid, is_rubber)))
    last = fem.model(arm, "coarse").solve([12e3])
    # The walls face each other node for node, and the nearest pair has met.
    x, y, z = last.mesh.points.T * 1e3
    order = np.lexsort((x.round(6), y.round(6)))
    lower, upper = (order[np.isclose(z[order], height)] for height in (9, 9.2))
    gaps = last.positions[upper, 2] - last.positions[lower, 2]
    assert abs(gaps.min()) < 0.02e-3
    assert 0 < last.penetration < 0.02e-3


def test_an_answer_whose_estimate_does_not_hold_is_not_given(softarm, monkeypatch, tmp_path):
    monkeypatch.setattr("fem.solving.adaptivity.MOST_UNKNOWNS", 1)
    file = write_cells(tmp_path / "a.msh", *bar((-6, 0, 4, 6), zs=(0, 6, 54, 60)))
    arm_of(file, material="dragon-skin-10")
    result = softarm("fk", "a.toml", "--model", "fem", "--pressures", 30)
    assert result.status == 1
    assert "the mesh has not converged" in result.err


@pytest.mark.slow
def test_the_estimate_covers_the_distance_to_an_independent_finer_mesh(tmp_path):
    """That one is a grid, graded by hand toward the cavity's edges, and is never refined."""
    xs = -6, -3, -1, -0.25, 0, 0.25, 1, 2, 3, 3.75, 4, 4.2, 4.7, 5.3, 6
    ys = -6, -4, -2.7, -2.2, -2, -1.75, -1, 0, 1, 1.75, 2, 2.2, 2.7, 4, 6
    zs = (
        0,
        2,
        4.5,
        5.7,
        6,
        6.3,
        7.2,
        9,
        12,
        16,
        22,
        30,
        38,
        44,
        48,
        51,
        52.8,
        53.7,
        54,
        54.3,
        55.5,
        57.5,
        60,
    )
    options = {"material": "dragon-skin-10", "max_pressure": "50"}
    graded = arm_of(write_cells(tmp_path / "graded.msh", *bar(xs, ys, zs)), **options)
    plain = arm_of(write_cells(tmp_path / "plain.msh", *bar()), **options)
    best, rough = (fem.model(arm, "coarse").solve([22e3]) for arm in (graded, plain))
    found = fem.model(plain).solve([22e3])
    travel = np.linalg.norm(best.tip - [0, 0, 0.06])
    before, after = (np.linalg.norm(each.tip - best.tip) / travel for each in (rough, found))
    print(f"{before:.1%}, then {after:.1%} on {found.unknowns}, from {best.unknowns} unknowns")
    print(found.mesh_error)
    assert after < found.mesh_error.relative <= 0.03 < before
