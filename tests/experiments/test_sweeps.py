import concurrent.futures
import csv
import io
import json
import math
from pathlib import Path

import distributed
import numpy as np
import pytest

from continuum.errors import InputError
from experiments import cluster
from experiments.sweeps import store, worker
from experiments.sweeps.cases import Inputs, cases_of
from experiments.sweeps.experiment import load_experiment, studies
from experiments.sweeps.results import Results, measure_figure
from experiments.sweeps.worker import groundwork_of

ARM = """mount = "weightless"
[[segments]]
length = "100 mm"
radius = "15 mm"
material = { young = "0.5 MPa", density = "1070 kg/m^3" }
chambers = { count = 3, radius = "5 mm", offset = "8 mm", max_pressure = "150 kPa" }
"""
STUDY = """title = "<b>bends"
task = "fk"
draws = 2
[settings]
arm.file = "arm.toml"
model = "pcc"
pressures = ["50 kPa", "0 kPa", "0 kPa"]
[grid]
arm.segments.chambers.radius = ["4 mm", "0.5 cm", "9 mm"]
[random]
arm.segments.material.young = { uniform = ["300 kPa", "0.6 MPa"] }
"""


def write(study=STUDY):
    Path("arm.toml").write_text(ARM)
    Path("study.toml").write_text(study)


def rows(folder="study-results"):
    return list(csv.DictReader(Path(folder, "results.csv").read_text().splitlines()))


@pytest.fixture
def scheduler():
    """In this process, so that nothing is imported or compiled twice."""
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with distributed.LocalCluster(n_workers=1, processes=False, **local) as cluster:
        yield cluster.scheduler_address


def test_a_sweep_matches_beam_theory_resumes_and_reproduces(softarm, scheduler):
    write()
    result = softarm("run", "study.toml", "--scheduler", scheduler, "--json")
    assert (result.status, json.loads(result.out)["failed"]) == (1, 2)
    first = rows()
    assert [row["status"] for row in first] == ["done"] * 4 + ["failed"] * 2
    assert "overlap" in first[-1]["message"]
    for row in first[:4]:
        bore = float(row["arm.segments.chambers.radius [mm]"]) / 1e3
        young = float(row["arm.segments.material.young [kPa]"]) * 1e3
        moment = np.pi / 4 * (0.015**4 - 3 * bore**4 - 6 * bore**2 * 0.008**2)
        angle = 50e3 * np.pi * bore**2 * 0.008 * 0.1 / (young * moment)
        assert float(row["tip_angle [deg]"]) == pytest.approx(math.degrees(angle))
    page = Path("study-results/report.html").read_text()
    assert "<b>bends" not in page and "data:image/png" in page and "jax" in page

    write(STUDY.replace("draws = 2", "draws = 3"))
    next(Path("study-results/cases").iterdir()).write_text('{"result": ')
    again = softarm("run", "study.toml", "--scheduler", scheduler, "--json")
    assert json.loads(again.out)["resumed"] == 3

    assert load_experiment(Path("study-results/earlier-1.toml")).draws == 2
    Path("other.toml").write_text('task = "workspace"\n[settings]\narm.file = "actuator"')
    assert softarm("run", "other.toml", "-o", "study-results").status == 2

    Path("arm.toml").unlink()
    softarm("run", "study-results/experiment.toml", "-o", "copy", "--scheduler", scheduler)
    assert [row["x [mm]"] for row in rows("copy")] == [row["x [mm]"] for row in rows()]
    assert rows()[0]["x [mm]"] == first[0]["x [mm]"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("chambers.radius", "chambers.raduis", "Did you mean 'radius'"),
        ("model =", "solver =", "fk task has no setting 'solver'"),
        ("draws = 2", "", "go together"),
        ("draws = 2", "draws = 100000000000", "the limit is"),
        ('"0.6 MPa"', '"1 mm"', "write it like"),
        ('"0.6 MPa"', '"1 kPa"', "must rise"),
        ("segments.chambers", "segments.2.chambers", "from 1 to 1"),
        ('["4 mm", "0.5 cm", "9 mm"]', '"4 mm"', "must be a list"),
        ('"50 kPa", ', '"151 kPa", ', "channel 1 is 151 kPa"),
        ('"50 kPa", ', "", "needs 3"),
        ("model =", "seeds = [1]\nmodel =", "at the top"),
        ("arm.toml", "lost.toml", "cannot be read"),
    ],
)
def test_a_bad_experiment_is_refused_before_anything_is_written(softarm, old, new, message):
    write(STUDY.replace(old, new))
    result = softarm("run", "study.toml")
    assert result.status == 2 and message in result.err, result.err
    assert not Path("study-results").exists()


@pytest.fixture
def quick(monkeypatch):
    """Cases run in a thread, give one measure at once, and are noted in the list that this is."""
    ran, threads = [], concurrent.futures.ThreadPoolExecutor
    monkeypatch.setattr(cluster, "executor", lambda *_: threads(1))
    for task in ("fk", "track"):
        monkeypatch.setitem(worker.TASKS, task, lambda case, *_: ran.append(case) or {"x [mm]": 1})
    return ran


def test_text_stays_text_in_the_table_and_other_folders_are_kept(softarm, quick):
    write(
        STUDY.replace('model = "pcc"\n', "").replace("[grid]", '[grid]\nmodel = ["pcc", "=1+$1$"]')
    )
    Path("mine").mkdir()
    for name in ("results.csv", "versions.json"):
        Path("mine", name).write_text('{"mine": 1}')
        assert softarm("run", "study.toml", "-o", "mine").status == 2
    softarm("run", "study.toml")
    assert rows()[-1]["model"] == "'=1+$1$"
    assert "<p><b>8 of 12 cases failed" in Path("study-results/report.html").read_text()


def test_other_code_runs_its_own_cases_and_nothing_that_was_there_is_lost(
    softarm, quick, monkeypatch
):
    write('task = "fk"\n[settings]\narm.file = "arm.toml"')
    folder = Path("study-results")
    for _ in range(2):
        softarm("run", "study.toml")
    assert len(quick) == 1 and not list(folder.glob("earlier*"))

    before = {file: file.read_bytes() for file in folder.rglob("*.*")}
    del before[folder / "cases/published.json"]
    for module in ("cases", "store", "worker"):
        monkeypatch.setattr(f"experiments.sweeps.{module}.code_fingerprint", lambda: "edited")
    softarm("run", "study.toml")
    assert len(quick) == 2
    assert set(before.values()) <= {file.read_bytes() for file in folder.rglob("*.*")}

    for file in (folder / "results.csv", *folder.glob("inputs/*")):
        file.write_text(f"my notes in {file.suffix}")
    assert "are kept in" in softarm("run", "study.toml").err and len(quick) == 2
    kept = {file.read_bytes() for file in folder.glob("earlier*/**/*.*")}
    assert kept >= {b"my notes in .csv", b"my notes in .toml"} and len(rows()) == 1


def test_a_case_that_a_worker_with_other_code_ran_is_not_resumed(tmp_path):
    kept = store.Store(tmp_path)
    for code in ({}, {worker.CODE: "older"}):
        kept.keep("key", worker.Outcome({}, versions=worker.versions() | code), {})
        assert (kept.finished("key") is None) == bool(code)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    "route",
    [
        'controller.name = "own.py:Own"',
        '[grid]\ncontroller.name = ["simple", "own.py:Own"]',
        '[grid]\nCONTROLLER = [{ NAME = "own.py:Own" }]',
        '[random]\ncontroller = { choice = [{ name = "own.py:Own" }] }',
    ],
)
def test_an_experiment_runs_code_only_with_consent(softarm, quick, monkeypatch, route):
    monkeypatch.setattr("experiments.sweeps.results.sweep_report", lambda *_: {})
    Path("own.py").write_text("class Own: ...")
    draws = "draws = 1\n" * ("random" in route)
    write(f'task = "track"\n{draws}[settings]\narm.file = "arm.toml"\n{route}')
    result = softarm("run", "study.toml")
    assert result.status == 2 and "'own.py'" in result.err and "--allow-code" in result.err
    monkeypatch.setattr("sys.stdin", Terminal("\ny\nn\n"))
    assert softarm("run", "study.toml").status == 1
    assert not quick and not Path("study-results").exists()
    assert softarm("run", "study.toml").status == 0
    assert [b"class Own: ..."] in [list(case.files.values()) for case in quick]

    Path("own.py").unlink()
    stored = "run", "study-results/experiment.toml", "-o", "again"
    assert [softarm(*stored).status, softarm(*stored, "--allow-code").status] == [1, 0]


@pytest.mark.parametrize(
    ("name", "count"),
    [("model-fidelity", 12), ("ik-solvers", 15), ("controllers", 18), ("chamber-design", 24)],
)
def test_every_case_of_a_shipped_study_is_valid(name, count):
    cases = cases_of(load_experiment(studies()[name]), Inputs(studies()[name].parent))
    assert [str(case) for case in cases if isinstance(case, InputError)] == []
    assert len({case.fingerprint() for case in cases}) == len(cases) == count
    shared = {work.fingerprint() for case in cases if (work := groundwork_of(case))}
    assert len(shared) == {"model-fidelity": 4, "controllers": 2}.get(name, 0)


def cases_for(folder, arm, study):
    (folder / "arm.toml").write_text(arm)
    (folder / "study.toml").write_text(
        f'task = "track"\n[settings]\narm.file = "arm.toml"\n{study}'
    )
    return cases_of(load_experiment(folder / "study.toml"), Inputs(folder))


def test_a_case_meets_the_files_own_plant_unless_a_setting_changes_it(tmp_path):
    arm = ARM + "[simulated_plant]\nseed = 3\nstiffness = 0.5\n"
    (own,), (usual,) = (cases_for(tmp_path, arm, more) for more in ("", "rig.stiffness = 0.8"))
    assert (own.seed, own.arm.simulated_plant.seed, own.arm.simulated_plant.stiffness) == (
        3,
        3,
        0.5,
    )
    assert usual.arm.simulated_plant.stiffness == 0.8 and usual.fingerprint() != own.fingerprint()


def test_chambers_are_set_where_there_are_any_and_names_are_checked_at_once(tmp_path):
    passive = ARM[ARM.index("[[") : ARM.index("chambers")]
    study = 'arm.segments.chambers.radius = "4 mm"\n[grid]\ncontroller.name = ["simple", "simpel"]'
    good, bad = cases_for(tmp_path, ARM + passive, study)
    assert [s.chambers and s.chambers.radius for s in good.arm.segments] == [0.004, None]
    assert "Did you mean 'simple'" in str(bad)


@pytest.mark.parametrize(
    ("in_file", "study", "directions"),
    [
        ('mount = "upright"', "arm.gravity = [0, -3, 4]", [[0, -0.6, 0.8]]),
        ('mount = "upright"', "[grid]\narm.gravity = [0, -3, 4]", [[0, -0.6, 0.8]]),
        ('mount = "upright"', "[grid]\narm.gravity = [[2, 0, 0], [0, 1, 0]]", np.eye(3)[:2]),
        ('mount = "Upright"', "[grid]\narm.gravity.1 = [0, 0.75]", [[0, 0, -1], [0.6, 0, -0.8]]),
        ("gravity = [1, 0, 0]", 'arm.mount = "hanging"', [[0, 0, 1]]),
    ],
)
def test_gravity_is_one_value_and_replaces_the_mount(tmp_path, in_file, study, directions):
    cases = cases_for(tmp_path, ARM.replace('mount = "weightless"', in_file), study)
    np.testing.assert_allclose([case.arm.gravity_vector / 9.81 for case in cases], directions)


MIXED = """mount = "hanging"
[[segments]]
length = "100 mm"
radius = "25 mm"
section = { axial = "300 N", bending = "0.02 N*m^2", torsion = "0.015 N*m^2", mass = "70 g" }
[[segments.chambers]]
kind = "bellows"
count = 1
offset = "0 mm"
area = "200 mm^2"
stiffness = "1 N/mm"
max_pressure = "50 kPa"
[[segments.chambers]]
kind = "mckibben"
count = 1
radius = "4 mm"
offset = "16 mm"
braid_angle = "25 deg"
max_pressure = "200 kPa"
[[segments]]
length = "50 mm"
radius = "15 mm"
section = { kind = "polygon", sides = 6 }
material = "dragon-skin-30"
chambers = { count = 1, radius = "5 mm", offset = "4 mm", max_pressure = "150 kPa" }
"""


def test_a_key_goes_to_the_tables_whose_kind_has_it(tmp_path):
    study = """[settings.arm.segments]
section.bending = "5 N*cm^2"
tip_radius = "12 mm"
chambers.braid_angle = "0.5 rad"
chambers.radius = "3 mm"
chambers.2.max_pressure = "90 kPa"
chambers.1.min_pressure = "-40 kPa"
"""
    (case,) = cases_for(tmp_path, MIXED, study)
    first, second = case.arm.segments
    assert (first.section.bending, first.taper, second.taper) == pytest.approx((5e-4, 0.48, 0.8))
    assert first.chambers[1].braid_angle == 0.5
    assert first.chambers[1].radius == second.chambers.radius == 0.003
    np.testing.assert_allclose(case.arm.bounds, [[-4e4, 0, -4e4], [5e4, 9e4, 15e4]])


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ("arm.segments.chambers.cells = 3", "no key of the kind 'bellows'"),
        ('arm.segments.chambers.3.offset = "1 mm"', "from 1 to 2"),
        ('arm.mount = "upright"\narm.gravity = [0, 0, 1]', "not both"),
    ],
)
def test_a_setting_that_fits_nowhere_is_refused(tmp_path, study, message):
    assert message in str(cases_for(tmp_path, MIXED, study)[0])


def test_random_pressures_fill_both_bounds(tmp_path):
    (case,) = cases_for(tmp_path, MIXED, 'arm.segments.1.chambers.1.min_pressure = "-40 kPa"')
    drawn = worker._random_pressures(case, 2000)
    ends = [drawn.min(0), drawn.max(0)]
    np.testing.assert_allclose(ends, [[-4e4, 0, 0], [5e4, 2e5, 15e4]], atol=1e3)


def test_settings_that_nearly_agree_keep_their_own_series():
    columns = {
        "load": [0, 0, 1, 1],
        "length": [100.0, 100.2] * 2,
        "seed": [0] * 4,
        "z": [1, 2, 3, 4],
    }
    (axes,) = measure_figure(Results(columns, ["load", "length"], [], ["z"]), "z").axes
    series = {
        label: list(line.get_ydata())
        for line, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    assert series == {"100": [1, 3], "100.2": [2, 4]}


def test_a_mean_is_not_drawn_from_the_cases_that_happened_to_succeed():
    columns = {"load": [0, 0, 1, 1], "seed": [0, 1] * 2, "z": [1, 3, 1, None]}
    (axes,) = measure_figure(Results(columns, ["load"], [], ["z"]), "z").axes
    np.testing.assert_array_equal(axes.lines[-1].get_ydata(), [2, np.nan])


def test_a_tracking_case_carries_its_files_and_meets_its_rig(tmp_path):
    (tmp_path / "own.py").write_text(
        "class Still:\n    def start(self): ...\n    def step(self, *_): return None, [0.0] * 3\n"
    )
    (tmp_path / "study.toml").write_text(
        'task = "track"\nseeds = [3]\n[settings]\narm.file = "actuator"\nrig.latency = "200 ms"\n'
        'controller.name = "own.py:Still"\npath = { period = "1 s", laps = 1, size = "2 mm" }\n'
    )
    (case,) = cases_of(load_experiment(tmp_path / "study.toml"), Inputs(tmp_path))
    (tmp_path / "own.py").unlink()
    _, files = worker.run_case(case, None, keep_run=True)
    log = [r for r in csv.DictReader(files["log.csv"].decode().splitlines()) if r["tip_time [s]"]]
    ages = [float(row["time [s]"]) - float(row["tip_time [s]"]) for row in log]
    assert 0.199 < min(ages) <= max(ages) < 0.211
    assert {row["p1_cmd [kPa]"] for row in log} == {"0"}
    assert b"seed = 3" in files["arm.toml"]


@pytest.mark.parametrize("fatal", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_workers_may_die(softarm, tmp_path, fatal):
    """One case kills its worker once, and a fatal one every time."""
    Path("fatal.py").write_text(
        f"""import os, pathlib
mark = pathlib.Path({str(tmp_path / "died")!r})
class Always:
    def __init__(self): os._exit(1)
    def start(self): ...
    def step(self): ...
class Once(Always):
    def __init__(self):
        if not mark.exists():
            mark.touch()
            os._exit(1)
        raise RuntimeError("ran again")
"""
    )
    names = ["fatal.py:Once", *["fatal.py:Always"] * fatal]
    write(
        'task = "track"\n[settings]\narm.file = "arm.toml"\nmodel = "pcc"\n'
        f'path.centre = ["0 mm", "0 mm", "105 mm"]\n[grid]\ncontroller.name = {names}\n'
    )
    assert softarm("run", "study.toml", "--workers", 1, "--allow-code").status == 1
    messages = [row["message"] for row in rows()]
    assert "ran again" in messages[0]
    assert all("worker died" in message for message in messages[1:])
