import json
import re

import numpy as np
import pytest

from continuum import InputError
from continuum.arm.description import load_arm, save_arm
from continuum.arm.materials import LAWS, SILICONES
from continuum.calibration.tensile import fit_tensile_test, instability, read_tensile_test
from continuum.errors import SoftarmWarning
from experiments.commands.modelling.arms import fit_material

KNOWN = {
    "neo-hookean": (5e4, 0, 0, 0),
    "mooney-rivlin": (5e4, 0, 0, 1e4),
    "yeoh": (5e4, -2e3, 300, 0),
}
FITTED_STRAIN = {"neo-hookean": 1.0, "mooney-rivlin": 1.0, "yeoh": 2.0}
STRETCH = np.linspace(1, 3, 41)
OWN = 'density = "1 g/ml"'


def energy(constants, stretch):
    c10, c20, c30, c01 = constants
    x = stretch**2 + 2 / stretch - 3
    return c10 * x + c20 * x**2 + c30 * x**3 + c01 * (2 * stretch + stretch**-2 - 3)


@pytest.fixture
def tensile_file(tmp_path):
    def write(constants, header="Engineering strain [%];Engineering stress (MPa)"):
        stress = energy(constants, STRETCH + 1e-20j).imag / 1e-20 / 1e6
        columns = (
            (np.log(STRETCH), stress * STRETCH)
            if "true" in header
            else (100 * STRETCH - 100, stress)
        )
        rows = "".join(f"{a};{b}\n" for a, b in zip(*columns, strict=True))
        (tmp_path / "test.csv").write_text(f"Specimen;4\n\n{header}\n{rows}0.5;0\n")  # it breaks
        return tmp_path / "test.csv"

    return write


@pytest.fixture
def load(tmp_path):
    def load(material):
        text = 'mount = "hanging"\n[[segments]]\nlength = "7 cm"\nradius = "1 cm"\nmaterial = '
        (tmp_path / "arm.toml").write_text(text + material)
        return load_arm(tmp_path / "arm.toml")

    return load


@pytest.mark.parametrize(
    ("text", "constants", "hyperelastic"),
    [
        ('"dragon-skin-30"', (111.5e3, 0, 0, 0), True),
        (f'{{ young = "60 kPa", {OWN} }}', (1e4, 0, 0, 0), False),
        (f'{{ law = "neo-hookean", young = "60 kPa", {OWN} }}', (1e4, 0, 0, 0), True),
        (f'{{ law = "Mooney Rivlin", c10 = "8kPa", c01 = "2kPa", {OWN} }}', (8e3, 0, 0, 2e3), True),
        (
            '{ name = "dragon-skin-30", law = "yeoh" }',
            SILICONES["dragon-skin-30"].laws["yeoh"],
            True,
        ),
    ],
)
def test_a_material_gives_its_constants_and_reads_back(
    load, tmp_path, text, constants, hyperelastic
):
    save_arm(load(text), tmp_path / "copy.toml")
    for arm in (load(text), load_arm(tmp_path / "copy.toml")):
        material = arm.segments[0].material
        assert material.constants == pytest.approx(constants)
        assert material.young == pytest.approx(6 * (constants[0] + constants[3]))
        assert material.hyperelastic == hyperelastic


def test_a_modulus_scales_a_silicone(load):
    fitted = SILICONES["ecoflex-00-30"].laws["yeoh"]
    arm = load(f'{{ name = "ecoflex-00-30", law = "yeoh", young = "{2 * fitted.young} Pa" }}')
    assert arm.segments[0].solid.constants == pytest.approx(2 * np.array(fitted))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('law = "yeo"', "Did you mean 'yeoh'?"),
        ('c10 = "8 kPa"', "constants need their 'law'"),
        ('law = "yeoh", c10 = "8 kPa"', "takes c10, c20, c30. Add 'c20'"),
        ('law = "neo-hookean", c10 = "8 kPa", c01 = "1 kPa"', "Remove 'c01'"),
        ('law = "neo-hookean", c1 = "8 kPa"', "unknown key 'c1'"),
        ('law = "neo-hookean", c10 = 8', "c10: 8 has no unit"),
        ('law = "neo-hookean", c10 = "8 kPa", young = "1 MPa"', "Remove 'young'"),
        ('law = "mooney-rivlin", c10 = "8 kPa", c01 = "-9 kPa"', "must be greater than 0"),
    ],
)
def test_a_wrong_material_is_named(load, keys, message):
    with pytest.raises(InputError, match=r"material: .*" + re.escape(message)):
        load(f"{{ {keys}, {OWN} }}")


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize(
    "header", ["nominal strain (%);eng. stress (MPa)", "true strain;true stress [MPa]"]
)
def test_known_constants_are_recovered(tensile_file, law, header):
    fit = fit_tensile_test(read_tensile_test(tensile_file(KNOWN[law], header)), law, 2.5)
    assert fit.constants == pytest.approx(KNOWN[law])
    assert (fit.points, fit.unstable) == (41, None)
    assert fit.rms < 1e-3


BLUEHILL = """Results Table 1
,Maximum Force,Tensile stress at Break,Tensile strain (Displacement) at Break,Load at Yield
,(N),(MPa),(%),(N)
"1","9.0","0.5","200.0","1.0"

,Time,Force,True stress,Tensile strain (Displacement),Tensile stress
,(s),(gf),(MPa),(%),(kPa)
"""


def bluehill(stretch, softened=1.0):
    stress = softened * 2 * 40 * (stretch - stretch**-2)  # neo-Hookean, with c10 = 40 kPa
    rows = zip(stretch, stress, strict=True)
    return "".join(
        f',"0","{18 * s:,.1f}","{s * k / 1e3}","{100 * k - 100}","{s}"\n' for k, s in rows
    )


@pytest.mark.parametrize("name", ["Tensile", "Engineering"])
def test_bluehills_raw_data_is_read_as_it_is(tmp_path, name):
    (tmp_path / "a.csv").write_text(BLUEHILL.replace("Tensile", name) + bluehill(STRETCH))
    fit = fit_tensile_test(read_tensile_test(tmp_path / "a.csv"), "neo-hookean")
    assert fit.constants.c10 == pytest.approx(40e3)


def test_a_cyclic_test_is_fitted_to_its_first_loading(tmp_path):
    loop = bluehill(np.r_[STRETCH[9::-1], STRETCH[:11]], softened=0.6)
    header = "a,b,c,d,engineering strain [%],engineering stress [kPa]\n"
    (tmp_path / "a.csv").write_text(header + bluehill(STRETCH[:11]) + loop + bluehill(STRETCH[11:]))
    fit = fit_tensile_test(read_tensile_test(tmp_path / "a.csv"), "neo-hookean")
    assert fit.constants.c10 == pytest.approx(40e3)


def test_a_second_specimen_is_named(tmp_path):
    (tmp_path / "a.csv").write_text(2 * (BLUEHILL.partition("\n\n")[2] + bluehill(STRETCH)))
    with pytest.raises(InputError, match=r"line 44.*A second table starts here"):
        read_tensile_test(tmp_path / "a.csv")


def test_an_unstable_fit_warns_and_a_stable_one_can_be_had(tensile_file):
    test = read_tensile_test(tensile_file((5e4, 0, 0, -2e4)))
    with pytest.warns(SoftarmWarning, match="unstable from .* in biaxial tension"):
        fit_tensile_test(test, "mooney-rivlin")
    assert fit_tensile_test(test, "mooney-rivlin", stable=True).constants.c01 == 0


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("strain [%];stress [MPa]", "could be engineering or true strain"),
        ("engineering strain [%];engineering stress", "the stress has no unit"),
        ("engineering strain;engineering stress [MPa]", "put [%] in its heading"),
        ("engineering strain [mm];engineering stress [MPa]", "'mm' is not a unit of strain"),
        ("engineering strain [%];engineering stress [N]", "'N' is not a unit of pressure"),
        ("engineering strain [%];force [N]", "there is no stress column"),
        ("true compressive strain;true compressive stress [MPa]", "no header row"),
        ("engineering strain 1;engineering strain 2", "Keep one"),
    ],
)
def test_doubtful_columns_are_refused(tensile_file, header, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_tensile_test(tensile_file(KNOWN["yeoh"], header))


@pytest.mark.parametrize(("limit", "message"), [("2", "like 100%"), ("6%", "needs at least 4")])
def test_a_useless_strain_limit_is_refused(tensile_file, limit, message):
    with pytest.raises(InputError, match=message):
        fit_material(tensile_file(KNOWN["yeoh"]), "yeoh", limit)


def test_the_printed_line_loads(tensile_file, load, capsys):
    fit_material(tensile_file(KNOWN["yeoh"]), "yeoh")
    line = capsys.readouterr().out.splitlines()[-1]
    arm = load(line.removeprefix("material = "))
    assert arm.segments[0].solid.constants == pytest.approx(KNOWN["yeoh"])
    fit_material(tensile_file(KNOWN["yeoh"]), "yeoh", as_json=True)
    result = json.loads(capsys.readouterr().out)
    assert (result["c20_kpa"], result["line"]) == (pytest.approx(-2), line)


@pytest.mark.parametrize("name", SILICONES)
def test_the_named_silicones_are_fits_to_the_public_tests(data, name):
    files = (data / "silicones").glob("*.csv")
    (file,) = (f for f in files if f.stem.lower().replace(" ", "-").startswith(name))
    test = read_tensile_test(file)
    for law, constants in SILICONES[name].laws.items():
        fit = fit_tensile_test(test, law, FITTED_STRAIN[law], stable=True)
        assert fit.constants == pytest.approx(constants, rel=4e-3)
        assert instability(constants, 10) is None
