import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import continuum

ARM = continuum.example_file("actuator")
PROGRAM = "time [s],p1 [kPa],p2 [kPa],p3 [kPa]\n0,10,0,0\n0.1,50,0,0\n2,50,0,0\n"
OWN_RIG = """
import numpy as np
from controllers import Reading

class Toy:
    '''A linear arm, nothing like the rod, that starts its clock at 1000 s.'''
    time, tip = 1000.0, np.array([0, 0, 0.08])

    def step(self, pressures, dt):
        angles = np.radians([5, 125, 245])
        slopes = np.array([-5e-7 * np.cos(angles), -5e-7 * np.sin(angles), [7e-8] * 3])
        self.tip = self.tip + ([0, 0, 0.08] + slopes @ pressures - self.tip) * dt / 0.1
        self.time += dt
        return Reading(time=self.time, tip=self.tip)

    def vent(self):
        open("vented", "x").close()
"""


def test_help_loads_nothing_heavy():
    code = "import sys, experiments.cli; print({'jax', 'numpy', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_init_writes_an_arm_and_keeps_an_edited_one(softarm):
    assert softarm("init").status == 0
    assert continuum.load_arm("arm.toml").channels == 9
    Path("arm.toml").write_text("mine")
    assert softarm("init").status == 2
    assert Path("arm.toml").read_text() == "mine"


def test_fk_takes_units_and_forces(softarm):
    bare, with_unit, pushed = (
        json.loads(softarm("fk", ARM, "--json", "--pressures", *more).out)
        for more in (["80,0,0"], ["0.8bar,0,0"], ["80,0,0", "--force", "-0.1,0,0"])
    )
    assert bare == with_unit
    assert pushed["tip_mm"][0] < bare["tip_mm"][0] < -20
    assert pushed["tip_angle_deg"] > bare["tip_angle_deg"] > 30


def test_ik_writes_every_row_and_says_what_is_out_of_reach(softarm):
    Path("t.csv").write_text("x [mm],y [mm],z [mm]\n10,0,88\n0,0,300\n")
    result = softarm("ik", ARM, "--targets", "t.csv", "-o", "out.csv")
    assert result.status == 1
    assert "1 of 2 targets are out of reach" in result.err
    rows = np.loadtxt("out.csv", delimiter=",", skiprows=1)
    assert rows[:, -1].tolist() == [1, 0]
    again = softarm("fk", ARM, "--json", "--pressures", ",".join(map(str, rows[0, :3])))
    np.testing.assert_allclose(json.loads(again.out)["tip_mm"], [10, 0, 88], atol=0.01)


def test_ik_takes_pins_and_gives_the_workspace(softarm):
    result = softarm("ik", ARM, "--target", "10,0,88", "--pin", "p2=0.2bar", "--json")
    assert json.loads(result.out)["pressures_kpa"][0][1] == pytest.approx(20)
    for flag, text in (
        ("--pin", "p4=1"),
        ("--pin", "p1=900"),
        ("--avoid", "cube:1"),
        ("--marker", "a=1"),
    ):
        assert softarm("ik", ARM, "--target", "10,0,88", flag, text).status == 2

    space = json.loads(softarm("workspace", ARM, "--poses", "500", "--json").out)
    farthest = json.loads(softarm("fk", ARM, "--json", "--pressures", "110,0,0").out)["tip_mm"][0]
    assert space["lowest_mm"][0] == pytest.approx(farthest, rel=0.03)
    assert Path("workspace.png").read_bytes().startswith(b"\x89PNG")


def test_simulate_starts_at_rest_holds_each_row_and_keeps_recordings(softarm):
    Path("p.csv").write_text(PROGRAM)
    for _ in range(2):  # its own output may be replaced
        assert softarm("simulate", ARM, "p.csv", "-o", "out.csv").status == 0
    expected = continuum.model(continuum.load_arm(ARM)).tip(np.outer([1e4, 1e4, 5e4], [1, 0, 0]))
    np.testing.assert_allclose(continuum.read_log("out.csv").tip, expected, atol=1e-5)

    Path("real.csv").write_text(PROGRAM + "3,0,0,0\n")
    for kept in ("real.csv", "p.csv"):
        assert softarm("simulate", ARM, "p.csv", "-o", kept).status == 2
        assert Path(kept).read_text().startswith(PROGRAM)


def test_a_labs_own_rig_is_tracked_and_vented(softarm):
    Path("lab.py").write_text(OWN_RIG)
    result = softarm("track", ARM, "circle", "--rig", "lab.py:Toy", "-o", "run", "--json")
    scores = json.loads(result.out)
    assert scores["rms_mm"] < 1
    assert "true_rms_mm" not in scores
    assert 1000 < scores["path_start_s"] < 1010
    assert Path("vented").exists()
    assert {"log.csv", "run.png", "settings.toml"} <= {file.name for file in Path("run").iterdir()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fk", "nowhere.toml"], "nowhere.toml"),
        (["fk", ARM, "--pressures", "1,2"], "needs 3 value"),
        (["fk", ARM, "--pressures", "111,0,0"], "limits of 0 to 110 kPa"),
        (["fk", ARM, "--pressures", "-1,0,0"], "takes no vacuum"),
        (["fk", ARM, "--pressures", "1mm,0,0"], "not a unit of pressure"),
        (["fk", ARM, "--model", "rdo"], "'rod'"),
        (["track", ARM, "circel"], "Did you mean 'circle'"),
        (["track", ARM, "circle", "--rig", "none.py:Rig"], "no such Python file"),
        (["track", ARM, "circle", "--rate", "0"], "rate must be"),
        (["calibrate", ARM, "p.csv", "-o", "f.toml"], "position columns"),
        (["validate", ARM, "p.csv"], "position columns"),
        (["register", ARM, "p.csv", "-o", "f.toml"], "no [calibration]"),
        (["simulate", continuum.example_file(), "p.csv", "-o", "o.csv"], "3 pressure channels"),
    ],
)
def test_bad_input_gives_one_message_and_writes_nothing(softarm, arguments, message):
    Path("p.csv").write_text(PROGRAM)
    result = softarm(*arguments)
    (line,) = (line for line in result.err.splitlines() if not line.endswith("%"))
    assert (result.status, result.out) == (2, "")
    assert message in line
    assert [file.name for file in Path().iterdir()] == ["p.csv"]
