"""Optimising a design, against closed forms, the written arm file, and a solid that differs."""

import dataclasses
import json
import types
from pathlib import Path

import numpy as np
import pytest
import scipy.optimize

import continuum
import fem
from continuum.arm.clearances import clearances
from continuum.arm.variables import DesignVariables
from continuum.models import TipForce
from continuum.optimisation.space import DesignSpace
from experiments.design_check import check_in_fem

VARY = """
[vary]
segments.length = ["5 cm", "9 cm"]
segments.radius = ["8 mm", "16 mm"]
segments.chambers.radius = ["2 mm", "6 mm"]
segments.chambers.offset = ["3 mm", "10 mm"]
"""
REACH = 'goal = "reach"\ndirections = [[1, 0, 0], [-1, 0, 0]]\nmin_wall = "1.5 mm"\n'
TARGET = '[[targets]]\nposition = ["30 mm", "0 mm", "70 mm"]\n'
ACTUATOR = continuum.example_file("actuator")
VOLUMES = np.full(3, 2e-6)


def problem_of(text, folder):
    (folder / "design.toml").write_text(text + VARY)
    return continuum.load_design_problem(folder / "design.toml")


def stand_in_for_fem(monkeypatch, stiffer):
    """A rod whose modulus is `stiffer(arm)` times the file's. That may be an error to raise."""

    def model(arm, mesh, tip_force):
        def solve(pressures, _):
            if isinstance(factor := stiffer(arm), Exception):
                raise factor
            young = DesignVariables(arm, ["segments.material.young"])
            rod = continuum.model(young.checked(factor * young.values))
            tips = [rod.tip(pressures + step) for step in np.eye(4, 3, -1)]
            found = {"tip": tips[0], "jacobian": (tips[1:] - tips[0]).T, "volumes": VOLUMES}
            error = fem.ErrorEstimate(1e-4, 0, 0.001)
            return types.SimpleNamespace(**found, stretch=np.ones(1), mesh_error=error)

        return types.SimpleNamespace(solve=solve, volumes_at_rest=VOLUMES)

    monkeypatch.setattr(fem, "model", model)
    monkeypatch.setattr(fem, "require", lambda: None)


def test_the_command_writes_an_arm_that_reaches_further(softarm, monkeypatch):
    Path("design.toml").write_text(REACH + VARY)
    stand_in_for_fem(monkeypatch, lambda arm: 1.05)
    done = softarm("optimise", ACTUATOR, "design.toml", "-o", "new.toml", "--workers", 1, "--json")
    assert done.status == 0, done.err
    result, arm = json.loads(done.out), continuum.load_arm("new.toml")
    assert "# The rigid end that holds the marker." in Path("new.toml").read_text()

    segment, chambers = arm.segments[0], arm.segments[0].chambers
    assert segment.radius - chambers.offset - chambers.radius >= 1.5e-3
    assert np.sqrt(3) * chambers.offset - 2 * chambers.radius >= 1.5e-3
    pressures = 1e3 * np.array([pose["pressures_kpa"] for pose in result["best"]["poses"]])
    assert pressures.min() >= 0 and pressures.max() <= 110e3 + 1e-6
    reaches = [continuum.model(arm).tip(row)[0] for row in pressures] * np.array([1e3, -1e3])
    assert reaches.min() == pytest.approx(result["best"]["reach_mm"])

    # The first design is given its due: no pressures on a grid do better.
    rod, grid = continuum.model(continuum.load_arm(ACTUATOR)), np.indices((5, 5, 5)).reshape(3, -1)
    sideways = np.array([rod.tip(row * 27.5e3)[0] for row in grid.T]) * 1e3
    assert result["first"]["reach_mm"] == pytest.approx(min(sideways.max(), -sideways.min()), 0.01)
    assert reaches.min() > 1.5 * result["first"]["reach_mm"]
    assert result["fem"]["confirmed"] and "segments.length is at its upper" in result["active"][0]
    assert "FEM confirms the gain" in Path("new-report.html").read_text()


def test_least_air_and_what_fem_makes_of_it(tmp_path, monkeypatch):
    first = continuum.load_arm(ACTUATOR)
    optimum = continuum.optimise(first, problem_of(f'goal = "air"\n{TARGET}', tmp_path))
    (pose,), segment = optimum.best.poses, optimum.arm.segments[0]
    assert not optimum.first.is_on_target and not optimum.faults
    assert np.linalg.norm(continuum.model(optimum.arm).tip(pose.pressures) - [0.03, 0, 0.07]) < 1e-3

    # Each chamber is a tube of constant bore, as long as its centre line.
    along = np.linspace(0, segment.length, 41)
    poses = continuum.model(optimum.arm).backbone(pose.pressures, along)
    angles = np.arange(3) * 2 * np.pi / 3
    centres = segment.chambers.offset * np.array([np.cos(angles), np.sin(angles), 0 * angles])
    lines = poses.positions[:, :, None] + poses.rotations @ centres
    lengths = np.linalg.norm(np.diff(lines, axis=0), axis=1).sum(0)
    added = (1 + pose.pressures / 101325) * lengths - segment.length
    air = np.pi * segment.chambers.radius**2 * added.clip(0).sum()
    assert optimum.best.score == pytest.approx(air, rel=0.005)

    balloons, far = fem.InstabilityError("ballooning."), continuum.InputError("far from the rod.")
    for stiffer, confirmed, words in [
        (lambda arm: 1 if arm == first else 2, False, "it misses target 1 by"),
        (lambda arm: balloons, False, "stops short: ballooning"),
        (lambda arm: far, False, "far from the rod"),
        (lambda arm: continuum.ConvergenceError("no mesh."), None, "could not solve"),
        (lambda arm: balloons if arm == first else 1, None, "cannot measure the gain"),
        (lambda arm: 0.9, True, "FEM confirms the gain: the worst miss goes"),
    ]:
        stand_in_for_fem(monkeypatch, stiffer)
        check = check_in_fem(optimum)
        assert check.confirmed is confirmed and words in check.verdict
    # A softer solid is trimmed to lower pressures, and so takes less air than at the rod's.
    assert check.best.score < 0.99 * VOLUMES @ pose.pressures / 101325

    no_gain = dataclasses.replace(optimum, first=optimum.best, min_wall=0.01)
    assert "no gain, but the first design has a wall of" in no_gain.summary


@pytest.mark.slow
def test_a_goal_that_cannot_be_met_is_an_error(softarm):
    Path("design.toml").write_text(f'goal = "targets"\n{TARGET.replace("30 mm", "30 cm")}{VARY}')
    done = softarm("optimise", ACTUATOR, "design.toml", "-o", "new.toml")
    assert done.status == 1 and "error: The goal cannot be met" in done.err
    assert "Not checked in FEM" in done.out and done.err.count("cannot be met") == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('goal = "reach"' + VARY, "say which way to reach"),
        ('goal = "force"\n' + TARGET + VARY, "needs a target with a 'force'"),
        (REACH + VARY.replace('"8 mm"', "8"), "segments.radius: 8 has no unit"),
        (REACH + VARY.replace('"8 mm"', '"8 cm"'), "the bounds must rise"),
        (REACH + VARY.replace("length", "lenght"), "Did you mean 'length'"),
        (REACH + VARY.replace("segments.length", "arm.segments.length"), "leave out the 'arm.'"),
        (REACH + VARY.replace("segments.length", "length"), "as in segments.length"),
        (REACH + VARY + 'segments.lumen = "1 mm"', "give a lower and an upper bound"),
        (REACH + VARY + 'tolerance = "1 mm"', "move it above [vary]"),
        (REACH.replace("1.5 mm", "9 mm") + VARY, "no design within the bounds keeps its walls"),
    ],
)
def test_a_wrong_design_file_is_refused(softarm, text, message):
    Path("design.toml").write_text(text)
    done = softarm("optimise", ACTUATOR, "design.toml", "-o", "new.toml")
    assert done.status == 2 and message in done.err and "design.toml" in done.err
    assert not Path("new.toml").exists()


def test_the_users_files_are_kept(softarm):
    Path("design.toml").write_text(REACH + VARY)
    Path("mine.toml").write_text("# mine")
    refusals = {"mine.toml": "--overwrite", "design.toml": "also an input", ".": "not a file"}
    for output, message in refusals.items():
        done = softarm("optimise", ACTUATOR, "design.toml", "-o", output)
        assert done.status == 2 and message in done.err


@pytest.mark.parametrize("lower", [-1e-3, 0, 2e-3])
def test_a_lumen_that_the_arm_lacks_gets_its_walls(lower):
    vary = {"segments.lumen": (lower, 3e-3), "segments.chambers.radius": (2e-3, 6e-3)}
    problem = continuum.DesignProblem(goal="reach", directions=[[1, 0, 0]], vary=vary)
    space = DesignSpace(continuum.load_arm(ACTUATOR), problem)
    segment = space.arm(space.start()).segments[0]
    assert segment.chambers.offset - segment.chambers.radius - segment.lumen >= 1e-3
    assert space.margins(np.ones(2)).shape == space.margins(np.zeros(2)).shape


def test_walls_are_measured_in_any_section(make_arm):
    def thinnest(word, **segment):
        return min(each.size for each in clearances(make_arm(**segment)) if word in each.name)

    assert thinnest("outside", tip_scale=0.5) == pytest.approx(1e-3)
    assert thinnest("lumen", lumen=0.002) == pytest.approx(1e-3)
    box = {"kind": "rectangle", "width": 0.04, "height": 0.03}
    assert thinnest("outside", section=box, radius=None) == pytest.approx(0.01 - 0.004 * 3**0.5)
    sector = {"inner_radius": 0.006, "outer_radius": 0.012, "span": np.pi / 3}
    chambers = {"count": 3, "sector": sector, "max_pressure": 1e5}
    assert thinnest("1 and chamber 2", chambers=chambers) == pytest.approx(0.006)


@pytest.mark.slow
def test_an_upright_arm_stops_short_of_eulers_load(make_arm):
    """Its reach upward is its length, and it is too light for its own weight to count."""
    chambers = {"count": 1, "radius": 0.001, "offset": 0, "max_pressure": 100}
    arm = make_arm("upright", 0.05, density=10, repeat=1, length=0.6, chambers=chambers)
    vary = {"segments.length": (0.05, 1)}
    problem = continuum.DesignProblem(goal="reach", directions=[[0, 0, 1]], vary=vary)
    with pytest.warns(continuum.SoftarmWarning, match="the straight arm buckles"):
        optimum = continuum.optimise(arm, problem)
    stiffness = 0.5e6 * np.pi * (0.015**4 - 0.001**4) / 4
    euler = np.pi / 2 * np.sqrt(stiffness / (1.5 * 0.05 * 9.81))
    assert not optimum.faults and optimum.best.values == pytest.approx([euler], rel=0.015)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:channel 1 reaches")
def test_no_design_near_the_hardest_press_is_harder(tmp_path):
    text = f'goal = "force"\ntolerance = "0.01 mm"\n{TARGET}force = ["-1 N", "0 N", "0 N"]\n'
    optimum = continuum.optimise(continuum.load_arm(ACTUATOR), problem_of(text, tmp_path))
    values, build = continuum.parametrise(optimum.arm, ["segments.length"])

    def blocked_force(length):
        """With chambers 2 and 3 at their limit, and chamber 1 free."""

        def miss(unknowns):
            rod = build(length).with_loads(TipForce(np.array([-unknowns[0], 0, 0])))
            return rod.tip([1e5 * unknowns[1], 110e3, 110e3])[::2] - [0.03, 0.07]

        return scipy.optimize.fsolve(miss, [optimum.best.score, 0.1], epsfcn=1e-8)

    assert blocked_force(values)[0] == pytest.approx(optimum.best.score, rel=0.01)
    for force, pressure in map(blocked_force, (0.98 * values, 1.02 * values)):
        assert force < optimum.best.score or pressure < 0


@pytest.mark.slow
def test_fem_confirms_less_air(tmp_path):
    text = f'goal = "air"\n{TARGET.replace("30 mm", "15 mm").replace("70 mm", "85 mm")}'
    optimum = continuum.optimise(continuum.load_arm(ACTUATOR), problem_of(text, tmp_path))
    check = check_in_fem(optimum, "coarse")
    print(optimum.summary, check.verdict)
    assert check.confirmed and "the air goes from" in check.verdict
    assert check.best.score == pytest.approx(optimum.best.score, rel=0.1)
