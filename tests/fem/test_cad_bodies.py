"""CAD of several materials, and its limiting layer, against composite beam theory."""

import json
import re

import numpy as np
import pytest

pytest.importorskip("dolfinx")

import gmsh

import continuum
import fem
from continuum.arm.surrogate import fingerprint
from continuum.errors import InputError
from fem.meshing import cad_bodies
from fem.meshing.cad import mesh_cad
from fem.meshing.mesh import gmsh_session, surface_samples

pytestmark = pytest.mark.filterwarnings("ignore:the coarse mesh")

YOUNG, WIDTH, HEIGHT, LENGTH = 5e5, 8.0, 6.0, 40.0  # [Pa], and then [mm]


def bar(path, bottom):
    """A bar whose only cavity is by its tip, on a `bottom` of this thickness [mm] at -x."""
    with gmsh_session():
        occ = gmsh.model.occ
        top = (3, occ.addBox(0, -WIDTH / 2, 0, HEIGHT, WIDTH, LENGTH))
        occ.cut([top], [(3, occ.addBox(2, -1, LENGTH - 4, 2, 2, 2))])
        if bottom:
            occ.addBox(-bottom, -WIDTH / 2, 0, bottom, WIDTH, LENGTH)
        if path.suffix == ".msh":
            occ.removeAllDuplicates()
            occ.synchronize()
            for (_, tag), name in zip(gmsh.model.getEntities(3), ("Top", "Bottom"), strict=False):
                gmsh.model.addPhysicalGroup(3, [tag], 10 * tag, name)
            gmsh.option.setNumber("Mesh.MeshSizeMax", 6)
            gmsh.option.setNumber("Mesh.MeshSizeExtendFromBoundary", 0)
            gmsh.model.mesh.generate(3)
        occ.synchronize()
        gmsh.write(str(path))
    if path.suffix == ".step":
        names = {"1": "Top", "2": "Bottom"}
        unnamed = r"Open CASCADE STEP translator [\d.]+ \d+\.(\d)"
        path.write_text(re.sub(unnamed, lambda found: names[found[1]], path.read_text()))
    return path


def arm_of(make_arm, file, bodies=(), **changes):
    chambers = {"count": 1, "radius": 0.001, "offset": 0, "max_pressure": 1e4, "fibres": False}
    drawn = make_arm(young=YOUNG, repeat=1, length=LENGTH / 1e3, chambers=chambers, **changes)
    cad = {"file": str(file), "bodies": bodies}
    return continuum.Arm(mount="weightless", segments=drawn.segments, cad=cad)


def curvature_under_a_pull(arm, bottom, stiffness, mesh):
    """FEM's over beam theory's. The pull is at the centroid, and the bottom's E t in N/mm."""
    young, force = YOUNG / 1e6, 1e-4  # in mm and N
    rigidities = WIDTH * np.array([young * HEIGHT, stiffness])
    places, depths = np.array([HEIGHT / 2, -bottom / 2]), np.array([HEIGHT, bottom])
    neutral = rigidities @ places / rigidities.sum()
    bending = rigidities @ (depths**2 / 12 + (places - neutral) ** 2)
    expected = force * ((HEIGHT - bottom) / 2 - neutral) / bending
    model = fem.model(arm, mesh, tip_force=[0, 0, force])
    axes = model.backbone([0], [0.25 * arm.length, 0.65 * arm.length]).rotations[:, 0, 2]
    return -np.diff(axes).item() / (0.4 * LENGTH) / expected


@pytest.mark.parametrize(
    ("name", "bottom", "young", "mesh"),
    [
        ("a.msh", 2, 10 * YOUNG, "coarse"),
        pytest.param("a.step", 2, 10 * YOUNG, "default", marks=pytest.mark.slow),
        pytest.param("a.step", 0.2, 1e9, "default", marks=pytest.mark.slow),
    ],
)
def test_a_bilayer_bends_under_a_pull(make_arm, tmp_path, name, bottom, young, mesh):
    bodies = [{"name": "bottom", "material": {"young": young, "density": 1000}}]
    arm = arm_of(make_arm, bar(tmp_path / name, bottom), bodies)
    ratio = curvature_under_a_pull(arm, bottom, young / 1e6 * bottom, mesh)
    print(f"bilayer, {bottom} mm of {young / 1e6:g} MPa: {ratio - 1:+.2%}")
    assert ratio == pytest.approx(1, abs=0.02 if mesh == "default" else 0.05)


@pytest.mark.parametrize("mesh", ["coarse", pytest.param("default", marks=pytest.mark.slow)])
def test_a_limiting_layer_lies_on_the_side_that_it_faces(make_arm, tmp_path, mesh):
    """A pull at the centroid of a bar squeezes neither side, so the layer stays taut."""
    layer = {"angle": np.radians(170), "stiffness": 2e4}
    arm = arm_of(make_arm, bar(tmp_path / "a.msh", 0), limiting_layer=layer)
    ratio = curvature_under_a_pull(arm, 0, 20, mesh)
    print(f"limiting layer: {ratio - 1:+.2%}")
    assert ratio == pytest.approx(1, abs=0.02 if mesh == "default" else 0.05)


def test_the_command_lists_an_assembly_and_writes_its_materials(softarm, tmp_path):
    file = bar(tmp_path / "a.step", 2)
    flags = "--body", "BOTTOM=2 GPa", "--layer", 180, "--min-pressure", -30, "--max-pressure", 0
    result = softarm("cad", file, "-o", "a.toml", *flags, "--json")
    assert result.status == 0, result.err
    top, bottom = json.loads(result.out)["bodies"]
    assert (top["name"], top["material"], bottom["number"]) == ("Top", "dragon-skin-30", 2)
    assert [top["volume_ml"], bottom["volume_ml"]] == pytest.approx([1.912, 0.64])
    arm = continuum.load_arm("a.toml")
    assert np.concatenate(arm.bounds) == pytest.approx([-3e4, 0])
    assert [(body.number, body.material.young) for body in arm.cad.bodies] == [(2, 2e9)]
    mesh = mesh_cad(arm, "coarse")
    volumes = np.bincount(mesh.cell_rubbers, mesh.determinants(mesh.points)[:, -1] / 6)
    assert volumes * 1e6 == pytest.approx([1.912, 0.64])
    covered = surface_samples(mesh.points, mesh.layer)[1].sum((0, 1))
    assert covered * 1e6 == pytest.approx([-WIDTH * LENGTH, 0, 0], abs=1e-6)

    softer = arm.cad.bodies[0].model_copy(update={"material": arm.segments[0].material})
    tables = [arm.cad.model_copy(update={"bodies": each}) for each in ((), (softer,))]
    assert len({fingerprint(arm.segments[0], cad) for cad in (arm.cad, *tables)}) == 3


def test_an_insert_has_the_space_that_it_shares_with_the_rubber():
    with gmsh_session():
        for corner, size in ((1, 2), (0, 10), (9, 2)):
            gmsh.model.occ.addBox(*[corner] * 3, *[size] * 3)
        materials = cad_bodies.bond(cad_bodies.with_materials(cad_bodies.step_bodies(), [1]))
        volumes = [gmsh.model.occ.getMass(3, tag) for tag in materials]
    assert np.bincount(list(materials.values()), volumes) == pytest.approx([999, 8])


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["lid"], "no body 'lid'. Choose from: 1 'Top', 2"), (["top", 1], "1 'Top' is given two")],
)
def test_labels_that_are_refused(labels, message):
    bodies = [cad_bodies.Body(1, "Top", 1, (0, 0, 0)), cad_bodies.Body(2, "", 1, (0, 0, 0))]
    with pytest.raises(InputError, match=message):
        cad_bodies.with_materials(bodies, labels)
