import re

import pytest

from continuum import InputError
from continuum.arm.description import example_file, load_arm, save_arm
from continuum.arm.fitted import Calibration, SimulatedPlant

ARM = """\
# The blue arm.
format = 1
mount = "hanging"

[[segments]]
length = "7 cm"  # measured twice
radius = "12 mm"
material = "dragon-skin-10"
chambers = { count = 3, radius = "4 mm", offset = "6.2 mm", max_pressure = "110 kPa" }
"""
CALIBRATION = Calibration(
    origin=(0.001, -0.002, 0.25),
    lag=0.06,
    creep=0.1,
    segments=[{"stiffness": 0.8}],
    channels=[
        {"chamber": 2, "slopes": (0.7, 0.8, 0.9, 1, 1.1, 1.2, 1.3, 1.3)},
        {"chamber": 1},
        {"chamber": 3},
    ],
)
ROUND = 'radius = "4 mm", offset = "6.2 mm"'
SECTOR = 'sector = { inner_radius = "3 mm", outer_radius = "9 mm", span = "90 deg" }'
CAD = '[cad]\nfile = "parts/finger.step"  # from the shop\n'


@pytest.fixture
def file(tmp_path):
    def write(text=ARM):
        (tmp_path / "arm.toml").write_bytes(text.encode())
        return tmp_path / "arm.toml"

    return write


def own(young="0.5 MPa", density="1070 kg/m^3"):
    return f'{{ young = "{young}", density = "{density}" }}'


def test_values_are_in_si(file):
    arm = load_arm(file())
    material = arm.segments[0].material
    assert (arm.length, arm.channels) == (pytest.approx(0.07), 3)
    assert arm.limits.tolist() == [110e3] * 3
    assert (material.young, material.density, material.retardation) == (169200, 1070, 0.02)


@pytest.mark.parametrize(("name", "length"), [("actuator", 0.08), ("three-segment", 0.3)])
def test_the_examples_load(name, length):
    assert load_arm(example_file(name)).length == pytest.approx(length)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + ARM.replace("\n", "\r\n"),
        ARM.upper(),
        ARM.replace("6.2 mm", "6,2mm"),
        ARM.replace("dragon-skin-10", "Dragon Skin 10"),
    ],
    ids=["windows", "capitals", "decimal comma", "trade name"],
)
def test_other_spellings_give_the_same_arm(file, text):
    assert load_arm(file(text)) == load_arm(file())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("length", "lenght", "segments[1]: unknown key 'lenght'. Did you mean 'length'?"),
        ("offset", "ofset", "segments[1].chambers: unknown key 'ofset'. Did you mean 'offset'?"),
        ("material", 'payload = "5 g"\nmaterial', "'payload'. Move it to the top of the file"),
        ('mount = "hanging"', "", "'mount' is missing"),
        ('"7 cm"', "70", 'segments[1].length: 70 has no unit. Write it like "70 mm"'),
        ('"7 cm"', "70 mm", "need straight quotes"),
        ("7 cm", "7 kPa", "segments[1].length: 'kPa' is not a unit of length"),
        ("7 cm", "-7 cm", "segments[1].length: must be greater than 0"),
        ("6.2 mm", "8 mm", "the chambers break the wall: offset plus radius is 12 mm"),
        ("count = 3", "count = 6", "chambers 1 and 2 overlap"),
        ("count = 3", 'angles = ["0 deg", "120 deg", "360 deg"]', "chambers 1 and 3 overlap"),
        ("count = 3", 'count = "3"', "count: must be a whole number without quotes"),
        ("dragon-skin-10", "ecoflex 0030", "Did you mean 'ecoflex-00-30'?"),
        ("format = 1", "format = 2", "upgrade softarm"),
        ("format = 1", 'format = "1"', "Write a whole number without quotes"),
        ("[[segments]]", "[segments]", "[[double brackets]]"),
        ("7 cm", "70 m", "segments[1].length: 70000 mm is outside the range 0.1 mm to 10 m"),
        ("12 mm", "1e200 mm", "segments[1].radius: 1e+200 mm is outside the range"),
        ("110 kPa", "110 MPa", "max_pressure: 110000 kPa is outside the range"),
        ('"dragon-skin-10"', own(young="0.5 Pa"), "young: 0.0005 kPa is outside the range"),
        ('"dragon-skin-10"', own(density="1070 g/cm^3"), "density: 1.07e+06 kg/m^3 is outside"),
        (ROUND, SECTOR.replace("90", "120"), "chambers 1 and 2 overlap. They are 120 deg apart"),
        (ROUND, SECTOR.replace("9 mm", "12 mm"), "break the wall: outer_radius is 12 mm"),
        (ROUND, SECTOR.replace("9 mm", "2 mm"), "must be less than outer_radius"),
        (ROUND, SECTOR.replace("90", "360"), "Make span less than 360 deg"),
        (ROUND, f"{ROUND}, {SECTOR}", "or 'sector', but not both"),
        (ROUND, 'radius = "4 mm"', "'offset' is missing"),
        ("material", 'lumen = "2.2 mm"\nmaterial', "the chambers overlap the lumen"),
        ("material", 'lumen = "12 mm"\nmaterial', "the lumen breaks the wall"),
        ("material", 'limiting_layer = {angle = "0°", span = "400°"}\nmaterial', "span: 400 deg"),
        ("count = 3", 'count = 3, fibre_stiffness = "5 N"', "'N' is not a unit of stiffness"),
        ("[[segments]]", f"{CAD}[[segments]]\nrepeat = 2", "an arm with [cad] has one segment"),
        ("[[segments]]", f"{CAD}axis = [2, 0, 0]\n[[segments]]", "must point across the axis"),
        ("[[segments]]", f"{CAD}axis = [0, 0, 0]\n[[segments]]", "axis is zero"),
        ("material", "repeat = 1000000000\nmaterial", "repeat: must be less than or equal to 100"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_place(file, old, new, message):
    with pytest.raises(InputError, match=r"arm\.toml: .*" + re.escape(message)):
        load_arm(file(ARM.replace(old, new)))


@pytest.mark.parametrize("keep_wording", [False, True])
def test_a_calibrated_arm_reads_back(file, tmp_path, keep_wording):
    plant = SimulatedPlant(seed=4, basis=CALIBRATION)
    changes = {"calibration": CALIBRATION, "simulated_plant": plant, "payload": 0.01}
    arm = load_arm(file()).model_copy(update=changes)
    save_arm(arm, tmp_path / "fitted.toml", like=file() if keep_wording else None)
    text = (tmp_path / "fitted.toml").read_text()
    assert load_arm(tmp_path / "fitted.toml") == arm
    assert ("# The blue arm." in text) == keep_wording
    assert ('length = "7 cm"  # measured twice' in text) == keep_wording


def test_saving_again_replaces_the_calibration_and_states_the_format(file):
    path = file(ARM.replace("format = 1\n", ""))
    for lag in (0.06, 0.25):
        fit = CALIBRATION.model_copy(update={"lag": lag})
        save_arm(load_arm(path).model_copy(update={"calibration": fit}), path, like=path)
        assert load_arm(path).calibration == fit
    assert path.read_text().count("format = 1") == 1


def test_a_calibration_for_another_arm_is_refused(file):
    path = file()
    save_arm(load_arm(path).model_copy(update={"calibration": CALIBRATION}), path, like=path)
    with pytest.raises(InputError, match="3 channels, but the arm has 1 and 2"):
        load_arm(file(path.read_text().replace("count = 3", "count = 2")))


def test_sectors_lumen_and_layer_read_back(file, tmp_path):
    extras = 'lumen = "2 mm"\nlimiting_layer = { angle = "180 deg", stiffness = "50 N/mm" }\n'
    arm = load_arm(file(ARM.replace(ROUND, SECTOR) + extras))
    segment = arm.segments[0]
    assert (segment.limiting_layer.stiffness, segment.chambers.fibre_stiffness) == (50e3, 100e3)
    save_arm(arm, tmp_path / "copy.toml")
    assert load_arm(tmp_path / "copy.toml") == arm


@pytest.mark.parametrize("keep_wording", [False, True])
@pytest.mark.parametrize(("folder", "written"), [(".", "parts"), ("out/new", "../../parts")])
def test_a_saved_arm_points_at_the_same_cad_file(file, tmp_path, keep_wording, folder, written):
    source, copy = file(ARM + CAD), tmp_path / folder / "copy.toml"
    arm = load_arm(source)
    assert arm.cad.file == str(tmp_path.resolve() / "parts/finger.step")
    save_arm(arm, copy, like=source if keep_wording else None)
    assert load_arm(copy) == arm
    assert f'"{written}/finger.step"' in copy.read_text()
    assert ("# from the shop" in copy.read_text()) == keep_wording
