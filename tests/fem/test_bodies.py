"""Tapers, other sections, spines, shared hoses and vacuum, and the kinds that are refused."""

import sys

import numpy as np
import pytest

pytest.importorskip("dolfinx")

import continuum
import fem
from continuum.arm.composite import section_properties
from fem.meshing.extrusion import FINENESS, Fineness, mesh_arm
from fem.meshing.mesh import surface_samples
from fem.solving.solid import Loads, Solid
from fem.specimen import rubbers_of

pytestmark = pytest.mark.filterwarnings("ignore:the coarse mesh")

YOUNG = 5e5
RECTANGLE = {"radius": None, "section": {"kind": "rectangle", "width": 0.02, "height": 0.01}}
ROUND = {"radius": 0.002, "offset": 0.005, "max_pressure": 1e5}
SECTOR = {"sector": {"inner_radius": 0.003, "outer_radius": 0.004, "span": 1}, "max_pressure": 1e5}


def beam(make_arm, **changes):
    return make_arm("weightless", young=YOUNG, **({"repeat": 1, "chambers": None} | changes))


def test_a_tapered_mesh_has_its_chambers_layer_and_spine_where_the_file_says(make_arm):
    tables = [ROUND | {"angles": [0, np.pi]}, SECTOR | {"angles": [np.pi / 2]}]
    extras = {
        "limiting_layer": {"angle": -1.4},
        "spine": {"radius": 0.001, "material": "ecoflex-00-30"},
    }
    arm = beam(
        make_arm, repeat=2, length=0.03, tip_scale=0.5, chambers=tables, **RECTANGLE, **extras
    )
    mesh, areas = mesh_arm(arm, FINENESS["default"]), section_properties(arm.chain[0]).chamber_areas
    frustum = 0.03 * (1 + 0.5 + 0.25) / 3  # the volume, over the area of the base
    volumes = np.bincount(mesh.cell_rubbers, mesh.determinants(mesh.points)[:, -1] / 6) / frustum
    spine = np.pi * 0.001**2
    assert volumes == pytest.approx(np.repeat([2e-4 - areas.sum() - spine, spine], 2), rel=0.03)
    lids = [lid.area for lid in mesh.plates[0].lids]
    assert lids == pytest.approx([*areas / 4, *-areas], rel=0.01)
    assert mesh.plates[0].lids[0].centre == pytest.approx([0.0025, 0, 0.03], abs=1e-6)
    normals = surface_samples(mesh.points, mesh.layer)[1]
    assert normals.sum((0, 1))[:2] == pytest.approx([0, -2 * 0.03 * 0.015], abs=1e-9)


def test_a_tapered_cantilever(make_arm):
    """A cone bends by P L^3 / (3 E I t), with I at its base and t its taper."""
    arm, force = beam(make_arm, length=0.2, radius=0.004, tip_radius=0.002), 1e-6
    expected = force * 0.2**3 / (3 * YOUNG * np.pi * 0.004**4 / 4 * 0.5)
    found = fem.model(arm, tip_force=[force, 0, 0]).tip([])[0]
    print(f"tapered cantilever: {found / expected - 1:+.2%}")
    assert found == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param(RECTANGLE, id="rectangle"),
        pytest.param({"section": {"kind": "polygon", "sides": 3}}, marks=pytest.mark.slow, id="3"),
        pytest.param(
            RECTANGLE | {"chambers": ROUND | {"count": 2, "radius": 0.003, "fibres": False}},
            marks=pytest.mark.slow,
            id="holes",
        ),
    ],
)
def test_the_rods_torsion_constant_is_the_solids(make_arm, changes):
    """From the twist under a couple, clear of the ends, which cannot warp."""
    arm, torque = beam(make_arm, length=0.1, **changes), 1e-6
    solid = Solid(mesh_arm(arm, Fineness(16, 0.3, 0.6)), rubbers_of(arm))
    rest, unloaded = solid.at_rest(), Loads(np.zeros(arm.channels))
    couple = torque / 2 * np.array([[0, -1, 0], [1, 0, 0], [0, 0, 0]])
    solid.factorise(rest, unloaded)
    motion = solid.motion(solid.response(rest, unloaded, unloaded._replace(leverage=couple)))
    stations, spins = solid.mesh.stations, solid.sections.spins(solid.mesh.points, motion)[:, 2]
    rate = np.diff(np.interp([0.03, 0.07], stations, spins)).item() / 0.04
    found, expected = torque / (YOUNG / 3 * rate), section_properties(arm.chain[0]).torsion_constant
    print(f"torsion constant: {found / expected - 1:+.2%} from the rod's")
    assert found == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("lumen", [0, pytest.param(0.0015, marks=pytest.mark.slow)])
def test_a_stiff_spine_shares_a_pull_by_its_rigidity(make_arm, lumen):
    """With one pressure field for both materials, the rubber beside it would be torn about."""
    spine = {"radius": 0.001, "material": {"young": 100 * YOUNG, "density": 1000}}
    arm = beam(make_arm, length=0.1, radius=0.005, lumen=lumen, spine=spine)
    rigidity = np.pi * YOUNG * (0.005**2 - max(lumen, 0.001) ** 2 + 100 * 0.001**2)
    found = fem.model(arm, "coarse", tip_force=[0, 0, 1e-3 * rigidity]).solve([])
    assert found.tip[2] - 0.1 == pytest.approx(1e-4, rel=0.015)
    middle = np.abs(found.mesh.shares_along() - 0.5) < 0.2
    stress = 1e-3 * YOUNG * np.where(found.mesh.cell_bodies, 100, 1)
    assert found.stress[middle] == pytest.approx(stress[middle], rel=0.03)


@pytest.mark.slow
def test_a_tilted_arm_with_a_nylon_spine_bends_as_the_rod_does(make_arm):
    chambers = ROUND | {"count": 3, "radius": 0.0025, "offset": 0.004}
    spine = {"radius": 0.0005, "material": {"young": 2e9, "density": 1150}}
    drawn = beam(make_arm, length=0.1, radius=0.008, chambers=chambers, spine=spine)
    arm = continuum.Arm(gravity=[-1, 0.5, 2], segments=drawn.segments)
    solid, rod = (m.tip([1e5, 0, 0]) for m in (fem.model(arm, "coarse"), continuum.model(arm)))
    assert np.linalg.norm(solid - rod) < 0.1 * np.linalg.norm(rod - [0, 0, 0.1])


@pytest.mark.slow
def test_a_layer_thins_with_a_taper_as_in_the_rod(make_arm):
    layer = {"angle": np.pi / 2, "stiffness": 2e3}
    arm = beam(make_arm, length=0.2, tip_scale=0.4, limiting_layer=layer, **RECTANGLE)
    solid, rod = (build(arm, tip_force=[0, 0, 1e-3]) for build in (fem.model, continuum.model))
    assert solid.tip([])[1] == pytest.approx(rod.tip([])[1], rel=0.03)


def test_a_vacuum_on_a_shared_hose_reaches_each_of_its_chambers(make_arm):
    def solved(channels, pressures):
        chambers = ROUND | {"count": 3, "radius": 0.003, "min_pressure": -5e4, "channels": channels}
        arm = beam(make_arm, length=0.02, radius=0.01, chambers=chambers)
        return fem.model(arm, "coarse").solve(pressures)

    shared, apart = solved([2, 1, 1], [-2e3, 1e3]), solved(None, [1e3, -2e3, -2e3])
    assert shared.tip[0] < 0
    assert shared.tip == pytest.approx(apart.tip, abs=1e-10)
    assert shared.volumes == pytest.approx([apart.volumes[1:].sum(), apart.volumes[0]])
    assert shared.jacobian[:, 0] == pytest.approx(apart.jacobian[:, 1:].sum(1), abs=1e-12)


@pytest.mark.parametrize(
    ("example", "message"),
    [("bellows", "kind 'bellows'.*softarm cad"), ("muscle", "kind 'mckibben'.*helical")],
)
@pytest.mark.parametrize(
    "command", [("fem",), ("compare",), ("fk", "--model", "fem"), ("surrogate", "-o", "out.toml")]
)
def test_a_kind_that_cannot_be_built_is_named(softarm, example, message, command):
    result = softarm(*command, continuum.example_file(example))
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    with pytest.raises(continuum.InputError, match=message) as refusal:
        fem.model(continuum.load_arm(continuum.example_file(example)))
    assert str(refusal.value) in result.err


def test_a_section_of_stiffnesses_is_refused_with_no_need_of_dolfinx(make_arm, monkeypatch):
    monkeypatch.setitem(sys.modules, "dolfinx", None)
    section = {"axial": 300, "bending": 0.02, "torsion": 0.015, "mass": 0.07}
    with pytest.raises(continuum.InputError, match=r"segments\[1\].*stiffnesses.*'material'"):
        fem.model(make_arm(material=None, section=section))
