import importlib.util
import json
import re
import time

import numpy as np
import pytest

import continuum
from experiments.benchmarks import race, release, release_probe
from experiments.benchmarks.column import ACCURATE, BENCHMARK_ARM, column_of, rms
from experiments.benchmarks.elastica_column import ElasticaMotion
from experiments.benchmarks.equal_error import fastest
from experiments.benchmarks.mujoco_column import Chain, MujocoArm
from experiments.benchmarks.own_arm import OwnArm

ARM = continuum.load_arm(BENCHMARK_ARM)
COLUMN = column_of(ARM)


@pytest.mark.slow
def test_the_default_step_response_is_that_of_pyelastica_on_equal_work():
    assert rms(OwnArm(ARM).motion() - ElasticaMotion(COLUMN, "48 elements").motion(5e-4)) < ACCURATE


def mujoco_limit():
    """By Richardson's extrapolation: of first order in the step, and second in a link's length."""
    long, short, finer = (
        MujocoArm(COLUMN, Chain((links,) * 3, 3, 3)).motions(COLUMN.step[None], step)()[0]
        for links, step in ((4, 1e-3), (4, 5e-4), (8, 5e-4))
    )
    return finer + (finer - short) / 3 + (short - long)


@pytest.mark.slow
def test_the_converged_motion_is_the_limit_of_mujocos_chain():
    assert rms(OwnArm(ARM).converged(COLUMN.step) - mujoco_limit()) < ACCURATE / 20


def test_a_lumped_chain_whose_steps_fall_between_the_rows_comes_near_that_limit():
    chain = MujocoArm(COLUMN, Chain((6, 4, 3), 3, 3, lumped=True))
    assert rms(chain.motions(COLUMN.step[None], 1 / 350)() - mujoco_limit()) < ACCURATE


@pytest.mark.parametrize("chain", [Chain((2, 2, 2), 0, 0), Chain((5, 3, 1), 1, 2, lumped=True)])
def test_each_lane_of_a_chain_stretches_as_a_hanging_bar_does(chain):
    pressures = np.array([0, 2e4, 5e4])
    tips = MujocoArm(COLUMN, chain).motions(np.outer(pressures, np.ones(9)), 1e-3, threads=2)()
    holes = 3 * np.pi * 0.005**2
    strains = (1070 * 9.81 * 0.15 + pressures * holes / (np.pi * 0.015**2 - holes)) / 0.5e6
    assert tips[:, -1] == pytest.approx(np.outer(0.3 * (1 + strains), [0, 0, 1]), abs=1e-7)
    assert tips[:, 0] == pytest.approx(tips[[0, 0, 0], -1], abs=1e-9)


def test_a_peer_gets_its_cheapest_setting_within_the_level_or_else_its_nearest(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "process_time", lambda: clock[0])

    def setting(cells):
        def run(step):
            clock[0] += cells**2 / step
            return np.array([np.nan if step > 4 else 1e-3 * (4 / cells + step / 4), 0, 0])

        return str(cells), lambda step: lambda: run(step)

    def chosen(level):
        return fastest(map(setting, (8, 1, 2, 4)), (8, 4, 2, 1), np.zeros(3), level)[:2]

    assert [chosen(level) for level in (3.1e-3, 1.6e-3, 0.1e-3)] == [("2", 4), ("4", 2), ("8", 1)]


def test_a_missing_peer_is_left_out_with_one_line_unless_it_was_asked_for(softarm, monkeypatch):
    find, raced = importlib.util.find_spec, []
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "soromox" and find(name))
    monkeypatch.setattr(race, "race", lambda _, against: raced.extend(against) or [])
    for words, status in ((["--against", "mujoco, SoRoMoX"], 1), ([], 0)):
        result = softarm("bench", *words)
        assert result.status == status
        assert re.fullmatch(r'.* needs soromox.*pip install "\.\[bench]"\n', result.err)
    assert raced == ["mujoco", "pyelastica", "softarm"]
    result = softarm("bench", "--against", "mujuco")
    assert result.status == 2 and "Did you mean 'mujoco'?" in result.err


def test_the_other_version_runs_its_own_code_with_an_empty_cache(tmp_path, monkeypatch, capsys):
    with pytest.raises(continuum.InputError, match="no checkout"):
        release.compare(tmp_path)
    for version, error in (("old", 4), ("new", 1)):
        for package in ("continuum", "controllers", "experiments"):
            (tmp_path / version / package).mkdir(parents=True)
        (tmp_path / version / "experiments/__init__.py").touch()
        (tmp_path / version / "experiments/__main__.py").write_text(
            "import json, os\n"
            "os.mkdir(os.environ['SOFTARM_CACHE'])\n"
            "os.mkdir(os.environ['JAX_COMPILATION_CACHE_DIR'])\n"
            f"print(json.dumps({{'true_rms_mm': {{'closed loop': {error}}}}}))"
        )
    monkeypatch.setattr(release, "_THIS_CHECKOUT", tmp_path / "new")
    release.compare(tmp_path / "old", ["demo"])
    assert capsys.readouterr().out.split()[-3:] == ["4.000", "1.000", "0.25"]


@pytest.mark.slow
def test_the_release_study_differentiates_the_same_motion_as_the_race(float64):
    length = np.linalg.norm(OwnArm(ARM).gradient()) * 1e9
    assert release_probe.gradient()["its length [mm^2/kPa]"] == pytest.approx(length, rel=1e-5)


def test_an_arm_that_the_peers_cannot_be_given_is_refused(softarm):
    result = softarm("bench", continuum.example_file("actuator"))
    assert result.status == 2 and "no cap" in result.err


CAVITIES = {"count": 3, "radius": 0.004, "offset": 0.008, "max_pressure": 1e5}


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"tip_radius": 0.01}, "a taper"),
        ({"rest_bend": [0.1, 0]}, "a rest bend"),
        ({"spine": {"radius": 0.001, "material": {"young": 1e9, "density": 1e3}}}, "a spine"),
        ({"section": {"kind": "polygon", "sides": 6}}, "a section of kind 'polygon'"),
        ({"chambers": CAVITIES | {"min_pressure": -1e4}}, "vacuum"),
        ({"chambers": CAVITIES | {"channels": [1, 1, 2]}}, "numbered channels"),
        ({"chambers": CAVITIES | {"kind": "mckibben", "braid_angle": 0.5}}, "chambers.*'mckibben'"),
        ({"chambers": CAVITIES | {"kind": "helical", "fibre_angles": [1]}}, "chambers.*'helical'"),
        ({"chambers": [CAVITIES, CAVITIES | {"count": 1, "offset": 0, "radius": 1e-3}]}, "several"),
        ({"mount": "upright"}, "another mount"),
    ],
)
def test_nothing_is_dropped_on_the_way_to_the_peers(make_arm, keys, named):
    with pytest.raises(continuum.InputError, match=f"This one has {named}"):
        column_of(make_arm(**keys))


def test_gravity_along_the_arm_is_hanging(make_arm):
    tilted = make_arm().model_copy(update={"mount": None, "gravity": (0.0, 0.0, 2.0)})
    assert column_of(tilted) == column_of(make_arm())


@pytest.mark.slow
def test_every_heat_is_run_and_both_sides_give_the_same_answers(softarm, float64):
    heats = json.loads(softarm("bench", "--json").out)["heats"]
    assert len({(heat["work"], heat["against"]) for heat in heats}) == 18
    # In mm, but the gradient's in percent.
    bounds = {"within 2": 2, "within 0.6": 0.6, "cores": 0.6, "vmap": 0.05, "statics": 0.6}
    for words, bound in (bounds | {"IK": 0.02, "gradient": 5}).items():
        agreements = " ".join(heat["agreement"] for heat in heats if words in heat["work"])
        assert max(map(float, re.findall(r"\d+\.\d+", agreements))) <= bound, words
