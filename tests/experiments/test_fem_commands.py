import base64
import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from continuum.poses import Backbone
from experiments.reports.solid import unwrapped_angle

ARM = """
mount = "hanging"
[[segments]]
length = "30 mm"
radius = "10 mm"
material = { young = "300 kPa", density = "1070 kg/m^3" }
chambers = { count = 1, radius = "4 mm", offset = "3 mm", max_pressure = "40 kPa" }
cap = { length = "5 mm", mass = "2 g" }
"""
BALLOON = ARM.replace("300 kPa", "30 kPa").replace("count = 1", "fibres = false, count = 1")
FILES = {"sweep.csv", "backbone.csv", "arm.vtu", "stress.png", "curve.png"}
COARSE = ("arm.toml", "--mesh", "coarse")


@pytest.fixture(autouse=True)
def arm_file(tmp_path):
    (tmp_path / "arm.toml").write_text(ARM)


def read_csv(path):
    names = Path(path).read_text().splitlines()[0].split(",")
    return dict(zip(names, np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2).T, strict=True))


def read_vtu(path):
    return {
        array.get("Name"): np.frombuffer(
            base64.b64decode(array.text)[8:], array.get("type").lower()
        )
        for array in ElementTree.parse(path).iter("DataArray")
    }


def names_in(folder):
    return {path.name for path in Path(folder).iterdir()}


def test_a_sweep_writes_files_that_agree_with_what_it_prints(softarm):
    pytest.importorskip("dolfinx")
    result = softarm("fem", "arm.toml", "--steps", 2, "--pressures", 20, "--json")
    assert result.status == 0, result.err
    values, steps = json.loads(result.out), read_csv("arm-fem/sweep.csv")
    assert names_in("arm-fem") == FILES
    assert steps["p1 [kPa]"] == pytest.approx([0, 10, 20])
    tips = np.column_stack([steps[f"{axis} [mm]"] for axis in "xyz"])
    assert tips[-1] == pytest.approx(values["tip_mm"], abs=1e-3)
    assert (np.diff(tips[:, 0]) < 0).all()
    assert steps["angle [deg]"][-1] == pytest.approx(values["tip_angle_deg"], abs=1e-3)
    assert steps["volume1 [mL]"][0] == pytest.approx(np.pi * 0.4**2 * 3, rel=0.02)
    slope = (3 * tips[-1] - 4 * tips[-2] + tips[-3]) / 20
    assert values["sensitivities_mm_per_kpa"][0] == pytest.approx(slope, rel=0.03, abs=1e-3)
    assert steps["mesh_error [mm]"][-1] == pytest.approx(values["mesh_error"]["tip_mm"], abs=1e-3)
    assert 0 < values["mesh_error"]["percent"] <= 1
    assert np.hypot(*values["peak_stretch_at_mm"][:2]) < 10

    poses = read_csv("arm-fem/backbone.csv")
    assert [poses[f"{axis} [mm]"][-1] for axis in "sxyz"] == pytest.approx(
        [35, *tips[-1]], abs=1e-3
    )

    fields = read_vtu("arm-fem/arm.vtu")
    assert fields["von_mises_kpa"].max() == pytest.approx(values["peak_stress_kpa"])
    assert fields["stretch"].max() == pytest.approx(steps["peak_stretch"][-1], abs=1e-3)
    cells = fields["points_mm"].reshape(-1, 3)[fields["connectivity"].reshape(-1, 10)]
    vtk_edges = [[0, 1], [1, 2], [2, 0], [0, 3], [1, 3], [2, 3]]
    assert cells[:, 4:, 2] == pytest.approx(cells[:, vtk_edges, 2].mean(2))
    assert cells[..., 2].max() == pytest.approx(30)
    assert fields["displacement_mm"].reshape(-1, 3)[:, 0].min() < tips[-1, 0] / 2


def test_results_are_kept_at_ballooning(softarm):
    pytest.importorskip("dolfinx")
    Path("arm.toml").write_text(BALLOON)
    result = softarm("fem", *COARSE, "--steps", 2, "-o", "out", "--json")
    assert result.status == 1
    values = json.loads(result.out)
    (pressure,) = values["pressures_kpa"]
    assert values["status"] == "unstable"
    assert 2 < pressure < 20
    assert f"last stable pressures are {pressure:.4g} kPa" in result.err
    assert names_in("out") == FILES
    assert read_csv("out/sweep.csv")["p1 [kPa]"] == pytest.approx([0, pressure], abs=1e-3)


def test_results_are_kept_at_ctrl_c(softarm, monkeypatch):
    pytest.importorskip("dolfinx")
    from fem.solid_model import SolidModel

    def solve(model, pressures, progress, usual=SolidModel.solve):
        if pressures[0] > 6e3:
            raise KeyboardInterrupt
        return usual(model, pressures, progress)

    monkeypatch.setattr(SolidModel, "solve", solve)
    result = softarm("fem", *COARSE)
    assert result.status == 130
    assert "last stable pressures are 5.00 kPa" in result.err
    assert "peak stretch" in result.out
    assert "mesh error: not estimated" in result.out
    assert "the coarse mesh is not refined" in result.err
    assert names_in("arm-fem") == FILES


def test_fk_and_compare_give_the_same_tips(softarm):
    pytest.importorskip("dolfinx")
    load = ("--pressures", 10, "--force", "-0.02,0,0", "--json")
    solid = json.loads(softarm("fk", *COARSE, "--model", "fem", *load).out)
    rod = json.loads(softarm("fk", "arm.toml", *load).out)
    assert solid.keys() == rod.keys()
    rows = json.loads(softarm("compare", *COARSE, *load).out)["models"]
    assert rows["fem"]["tip_mm"] == pytest.approx(solid["tip_mm"], abs=1e-4)
    assert rows["rod"]["tip_mm"] == pytest.approx(rod["tip_mm"], abs=1e-4)
    distance = np.linalg.norm(np.subtract(solid["tip_mm"], rod["tip_mm"]))
    assert rows["rod"]["tip_error_percent"] == pytest.approx(distance / 35 * 100, abs=1e-3)
    assert rows["rod"]["backbone_rms_mm"] < distance < 0.5
    assert "tip force" in rows["pcc"]["error"]


def test_fk_reports_its_mesh_error(softarm):
    pytest.importorskip("dolfinx")
    assert "mesh error, estimated: 0.00 mm" in softarm("fk", "arm.toml", "--model", "fem").out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--mesh", "course"), "Did you mean 'coarse'"),
        (("--pressures", "50"), "limits of 0 to 40 kPa"),
        (("-o", "arm.toml"), "not a writable folder"),
        (("-o", "."), "exists already"),
    ],
)
def test_bad_input_is_refused_before_the_work(softarm, monkeypatch, flags, message):
    pytest.importorskip("dolfinx")
    monkeypatch.setattr("fem.model", None)
    Path("sweep.csv").write_text("mine")
    result = softarm("fem", "arm.toml", *flags)
    assert (result.status, result.out) == (2, "")
    assert message in result.err
    assert names_in(".") == {"arm.toml", "sweep.csv"}
    assert Path("sweep.csv").read_text() == "mine"


def test_no_rank_waits_when_only_the_first_finds_bad_input(tmp_path):
    pytest.importorskip("dolfinx")
    if not (mpirun := shutil.which("mpirun", path=Path(sys.executable).parent)):
        pytest.skip("there is no mpirun beside this Python")
    (tmp_path / "sweep.csv").write_text("mine")
    command = [sys.executable, "-m", "experiments", "fem", tmp_path / "arm.toml", "-o", tmp_path]
    result = subprocess.run(
        [mpirun, "-n", "2", *command], capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 2
    assert result.stderr.count("exists already") == 1


def test_a_surrogate_is_not_written_over_its_inputs_calibration(softarm, monkeypatch):
    monkeypatch.setitem(sys.modules, "dolfinx", None)  # the refusal comes before any work
    fitted = ARM + "[calibration]\nsegments = [{ stiffness = 0.8 }]\nchannels = [{ chamber = 1 }]\n"
    Path("arm.toml").write_text(fitted)
    result = softarm("surrogate", "arm.toml", "-o", "./arm.toml")
    assert result.status == 2
    assert "holds a calibration" in result.err
    assert Path("arm.toml").read_text() == fitted


@pytest.mark.parametrize("command", [("fem",), ("compare",), ("fk", "--model", "fem")])
def test_without_dolfinx_one_line_installs_it(softarm, monkeypatch, command):
    monkeypatch.setitem(sys.modules, "dolfinx", None)
    result = softarm(*command, "arm.toml")
    assert (result.status, result.out, result.err.count("\n")) == (1, "", 1)
    assert "conda install" in result.err
    assert names_in(".") == {"arm.toml"}


@pytest.mark.parametrize(
    "command",
    [
        ("ik", "arm.toml", "--target", "0,0,35"),
        ("simulate", "arm.toml", "program.csv", "-o", "log.csv"),
        ("track", "arm.toml", "circle", "--rig", "sim", "-o", "run"),
    ],
)
def test_fem_answers_only_static_calls(softarm, command):
    result = softarm(*command, "--model", "fem")
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert "only static calls" in result.err


@pytest.mark.parametrize("degrees", [0, 90, 179, 181, 350, 400])
def test_the_angle_goes_on_past_a_half_turn(degrees):
    turns = np.outer(np.linspace(0, degrees, 41), [0.6, 0.8, 0])
    poses = Backbone(None, Rotation.from_rotvec(turns, degrees=True).as_matrix(), None)
    assert np.degrees(unwrapped_angle(poses)) == pytest.approx(degrees)
