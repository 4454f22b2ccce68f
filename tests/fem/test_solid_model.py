import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("dolfinx")

import continuum
import fem
from continuum.arm.composite import section_properties
from continuum.arm.variables import DesignVariables
from fem.meshing.extrusion import FINENESS, mesh_arm
from fem.meshing.mesh import surface_samples
from fem.meshing.refinement import refine

pytestmark = pytest.mark.filterwarnings("ignore:the coarse mesh")

ACTUATOR = continuum.example_file("actuator")
SECTORS = {
    "count": 2,
    "sector": {"inner_radius": 0.007, "outer_radius": 0.012, "span": 2.0},
    "max_pressure": 1e5,
}
ROUND = {"count": 3, "radius": 0.005, "offset": 0.008, "max_pressure": 1e5}
THIN_WALLS = {"count": 4, "radius": 0.0058, "offset": 0.0088, "max_pressure": 1e5}


@pytest.mark.parametrize(
    "changes",
    [
        {"cap": {"length": 0.01}, "chambers": ROUND | {"fibres": False}},
        {"chambers": SECTORS, "lumen": 0.004, "limiting_layer": {"angle": 1.0}},
        pytest.param(
            {"chambers": THIN_WALLS, "limiting_layer": {"angle": 0.0, "span": 2 * np.pi}},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_refined_mesh_is_sound_and_has_the_sections_volume(make_arm, changes):
    arm = make_arm(repeat=2, length=0.01, **changes)
    start, expected = mesh_arm(arm, FINENESS["default"]), section_properties(arm.chain[0])
    mesh, prolongation = refine(start, np.arange(0, len(start.cells), 20))
    np.testing.assert_allclose(prolongation @ start.points, mesh.points, atol=1e-9)
    assert len(mesh.cells) > 1.05 * len(start.cells)
    assert (mesh.held[:, 0] == (mesh.points[:, 2] == 0)).all()
    ends = np.isclose(mesh.points[:, 2], start.points[:, 2].max())
    assert mesh.plates[-1].nodes.tolist() == np.flatnonzero(ends).tolist()
    assert mesh.quality() > 0.2
    points, normals = surface_samples(mesh.points, mesh.surface()[0])
    assert (points * normals).sum() / 3 == pytest.approx(0.02 * expected.area, rel=2e-3)
    points, normals = surface_samples(mesh.points, mesh.walls)
    areas = np.bincount(mesh.wall_chambers, -(points * normals)[..., :2].sum((1, 2)) / 0.02)
    np.testing.assert_allclose(areas, np.tile(expected.chamber_areas, 2), rtol=2e-3)
    if layer := arm.chain[0].limiting_layer:
        covered = np.linalg.norm(surface_samples(mesh.points, mesh.layer)[1], axis=-1).sum()
        assert covered == pytest.approx(0.02 * 0.015 * layer.span, rel=2e-3)


def test_a_folded_mesh_is_refused(make_arm):
    mesh = mesh_arm(make_arm(repeat=1), FINENESS["coarse"])
    mesh.points[mesh.cells[0, 4]] = mesh.points[mesh.cells[0, 0]]
    with pytest.raises(continuum.ConvergenceError, match="folded"):
        mesh.check()


@pytest.mark.slow
def test_plates_caps_weight_and_payload_agree_with_the_rod(make_arm):
    """On a slender solid arm, the rod is right."""
    cap = {"length": 0.02, "mass": 0.002}
    arm = make_arm("horizontal", 0.001, young=3e6, repeat=2, radius=0.004, chambers=None, cap=cap)
    solid, rod = (
        build(arm, tip_force=[0.02, 0, 0]).backbone([]) for build in (fem.model, continuum.model)
    )
    assert rod.bend_angle > 0.8
    np.testing.assert_allclose(solid.positions, rod.positions, atol=0.01 * arm.length)
    np.testing.assert_allclose(solid.rotations, rod.rotations, atol=0.03)


def test_a_wound_tube_extends_as_its_closed_form_says(make_arm):
    """With its bore held, it is a tube whose outside shrinks to keep its volume."""
    bore = {"count": 1, "radius": 0.006, "offset": 0, "max_pressure": 1e5, "fibre_stiffness": 1e7}
    arm = make_arm("weightless", young=3e5, repeat=1, length=0.4, radius=0.01, chambers=bore)
    start = np.linspace(0.006, 0.01, 2001)

    def energy(stretch):
        hoop = (0.006**2 + (start**2 - 0.006**2) / stretch) / start**2
        density = 1e5 / 2 * (stretch**2 + hoop + 1 / (hoop * stretch**2) - 3)
        return np.trapezoid(density * 2 * np.pi * start, start)

    pressure = (energy(1.1001) - energy(1.0999)) / 2e-4 / (np.pi * 0.006**2)
    solution = fem.model(arm, "coarse").solve([pressure])
    assert solution.tip[2] - 0.4 == pytest.approx(0.04, rel=0.015)
    assert solution.volumes[0] == pytest.approx(np.pi * 0.006**2 * 0.44, rel=0.005)
    assert np.median(solution.stretch) == pytest.approx(1.1, abs=0.003)
    assert np.median(solution.stress) == pytest.approx(1e5 * (1.1**2 - 1 / 1.1), rel=0.15)


@pytest.mark.slow
def test_a_limiting_layer_turns_extension_into_bending_toward_it(make_arm):
    bore = {"count": 1, "radius": 0.006, "offset": 0, "max_pressure": 1e5}
    arm = make_arm(
        "weightless", repeat=1, radius=0.01, chambers=bore, limiting_layer={"angle": np.pi / 2}
    )
    solid, pcc = fem.model(arm, "coarse").tip([4e4]), continuum.model(arm, "pcc").tip([4e4])
    assert solid[1] > 20 * abs(solid[0])
    assert solid[1] == pytest.approx(float(pcc[1]), rel=0.25)


@pytest.mark.slow
def test_a_squeezed_layer_or_winding_goes_slack_and_is_no_buckling(make_arm):
    """The layer's middle, and the fibres on the sector's inner wall, are in compression."""
    sector = {"inner_radius": 0.003, "outer_radius": 0.008, "span": 2.8}
    changes = {"repeat": 1, "length": 0.04, "radius": 0.01, "young": 6e5}
    arm = make_arm(
        chambers={"count": 1, "sector": sector, "max_pressure": 1e5},
        limiting_layer={"angle": np.pi, "span": np.pi / 2},
        **changes,
    )
    found = fem.model(arm).solve([6e4])
    assert found.tip[0] < -2e-3
    assert found.mesh_error.relative < 0.03


@pytest.mark.slow
def test_two_ranks_give_the_same_answer_as_one():
    code = (
        "import continuum, fem; from mpi4py import MPI;"
        f"found = fem.model(continuum.load_arm({str(ACTUATOR)!r})).solve([3e4, 0, 0]);"
        "MPI.COMM_WORLD.rank == 1 and print([*found.tip.tolist(), *found.jacobian[0].tolist()])"
    )
    command = [Path(sys.executable).with_name("mpirun"), "-n", "2", sys.executable, "-c", code]
    shared = json.loads(subprocess.check_output(command, timeout=600, stdin=subprocess.DEVNULL))
    alone = fem.model(continuum.load_arm(ACTUATOR)).solve([3e4, 0, 0])
    print(f"two ranks differ from one by {np.abs(shared[:3] - alone.tip).max():.1e} m")
    np.testing.assert_allclose(shared[:3], alone.tip, atol=1e-8)
    np.testing.assert_allclose(shared[3:], alone.jacobian[0], rtol=1e-4)


def test_buckling_is_found_at_eulers_load(make_arm):
    arm = make_arm("weightless", repeat=1, length=0.1, radius=0.002, chambers=None)
    euler = np.pi**3 * 0.5e6 * 0.002**4 / 4 / (4 * 0.1**2)
    assert fem.model(arm, "coarse", tip_force=[0, 0, -0.9 * euler]).solve([]).tip[2] < 0.1
    with pytest.raises(fem.InstabilityError, match="buckl"):
        fem.model(arm, "coarse", tip_force=[0, 0, -1.2 * euler]).solve([])


@pytest.mark.slow
def test_ballooning_is_found_at_the_tubes_limit_pressure(make_arm):
    bore = {"count": 1, "radius": 0.005, "offset": 0, "max_pressure": 1e5, "fibres": False}
    arm = make_arm("weightless", young=3e5, repeat=1, length=0.08, radius=0.0075, chambers=bore)
    # The closed tube, free to lengthen: its energy at each volume, least over the stretch.
    volume, stretch = np.meshgrid(np.linspace(1, 9, 400), np.linspace(1, 2.5, 600))
    hoop = [(volume + (r**2 - 1)) / stretch / r**2 for r in np.linspace(1, 1.5, 41)]
    density = 1e5 / 2 * (stretch**2 + np.array(hoop) + 1 / (np.array(hoop) * stretch**2) - 3)
    energy = np.trapezoid(density, np.linspace(1, 1.5, 41) ** 2, axis=0).min(0)
    limit = np.gradient(energy, volume[0]).max()
    with pytest.raises(fem.InstabilityError, match="ballooning") as stop:
        fem.model(arm, "coarse").solve([5e4])
    print(f"ballooning at {stop.value.last.pressures[0]:.0f} Pa, against {limit:.0f} Pa")
    assert stop.value.last.pressures[0] == pytest.approx(limit, rel=0.04)


def test_after_fem_a_closed_socket_raises_and_does_not_end_the_process():
    script = """import fem.solving.assembly, socket
ours, theirs = socket.socketpair()
theirs.close()
ours.send(b"x")"""
    plain = {name: value for name, value in os.environ.items() if name != "PETSC_OPTIONS"}
    ended = subprocess.run([sys.executable, "-c", script], env=plain, capture_output=True)
    assert b"BrokenPipeError" in ended.stderr and b"PETSC ERROR" not in ended.stderr


@pytest.mark.slow
def test_a_rough_step_that_leaves_the_path_is_not_taken_for_buckling():
    """On the way, a step of this arm lands 46 mm out of its plane of bending."""
    arm = continuum.load_arm(continuum.example_file("three-segment"))
    keys = ["payload", "segments.radius", "segments.chambers.radius", "segments.chambers.offset"]
    arm = DesignVariables(arm, keys).checked(np.array([50, 16.69, 6, 8.688]) / 1e3)
    pressures = 1e3 * np.array([0, 240, 240, 0, 240, 240, 95.2, 240, 240])
    apart = fem.model(arm, "coarse").tip(pressures) - continuum.model(arm).tip(pressures)
    assert np.linalg.norm(apart) < 0.05 * arm.length
