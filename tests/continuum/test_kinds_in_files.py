"""The keys of every kind of arm, as a file has them and as people get them wrong."""

import numpy as np
import pytest

import continuum
from continuum.arm.description import examples
from continuum.mechanics.body import body_of

MIXED = """
gravity = [0, -1, 1]
[[segments]]
length = "100 mm"
section = { kind = "polygon", corners = [["-1 cm", "-1 cm"], ["2 cm", "0 cm"], ["-1 cm", "1 cm"]] }
tip_scale = 0.8
material = "dragon-skin-20"
rest_bend = ["10 deg", "0 deg"]
spine = { radius = "1 mm", material = { young = "2 GPa", density = "1140 kg/m^3" } }
[[segments.chambers]]
angles = ["0 deg"]
radius = "2 mm"
offset = "6 mm"
max_pressure = "1 bar"
[[segments.chambers]]
kind = "Bellows"
count = 2
channels = [1, 1]
offset = "20 mm"
area = "2 cm²"
stiffness = "300 N/m"
min_pressure = "-0,5 bar"
"""


def text_of(name):
    return MIXED if name == "mixed" else continuum.example_file(name).read_text()


@pytest.mark.parametrize("name", ["mixed", *examples()])
def test_a_saved_arm_is_the_same_arm(name, tmp_path):
    (tmp_path / "a.toml").write_text(text_of(name))
    arm = continuum.load_arm(tmp_path / "a.toml")
    continuum.save_arm(arm, tmp_path / "b.toml")
    again = continuum.load_arm(tmp_path / "b.toml")
    np.testing.assert_allclose(again.bounds, arm.bounds)
    for ours, theirs in zip(body_of(again)[:-1], body_of(arm)[:-1], strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12 * np.abs(theirs).max())


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("muscle", 'kind = "mckibben"', "", "'braid_angle' is no key .* kind = \"mckibben\""),
        ("muscle", '"mckibben"', '"mckibbin"', "Did you mean 'mckibben'"),
        ("muscle", '"28 deg"', '"28 rad"', "braid_angle: .* outside the range"),
        ("muscle", "# stiffness", 'min_pressure = "-9 kPa"\n#', "vacuum flattens"),
        ("muscle", '"16 mm"', '"1 mm"', "chambers 1 and 2 overlap"),
        ("muscle", '"0.05 N*m^2"', '"0.05 N/m^2"', "bending: .* N\\*m\\^2"),
        ("muscle", '"0.05 N*m^2"', '"0 N*m^2"', "nothing resists"),
        ("muscle", ', mass = "55 g"', "", "section: 'mass' is missing"),
        ("muscle", "axial =", "axil =", "Did you mean 'axial'"),
        ("muscle", "repeat = 3", 'material = "dragon-skin-20"', "but not both"),
        ("muscle", "repeat = 3", 'rest_bend = "30 deg"', "rest_bend: must be two angles"),
        ("muscle", '"hanging"', '"tilted"', "give gravity"),
        ("vacuum", '"-70 kPa"', '"-70 Pa"', "min_pressure: .* its unit"),
        ("vacuum", '"-70 kPa"', '"30 kPa"', "Pressures are gauge"),
        ("vacuum", '"-70 kPa"', '"-7 bar"', "between -101.3 and 0"),
        ("vacuum", '"0 kPa"', '"-70 kPa"', "max_pressure.*give it as min_pressure"),
        ("vacuum", 'min_pressure = "-70 kPa"', "", "greater than 0"),
        ("vacuum", '# closed_length = "70', 'closed_length = "170', "long when closed"),
        ("bellows", 'area = "200 mm^2"', "", "'area' is missing"),
        ("bellows", '"200 mm^2"', '"200 cm^2"', "overlap"),
        ("bellows", "# convolutions", "convolutions", "but not both"),
        ("pneunet", "cells = 9", "cells = 40", "no room for air"),
        ("pneunet", 'length = "', 'radius = "5 mm"\nlength = "', "Remove 'radius'"),
        ("helical", '["30 deg"]', '"30 deg"', "fibre_angles: must be a list"),
        ("tapered", "format = 1", 'mount = "hanging"', "but not both"),
        ("tapered", "[0, -1, 1]", "[0, 0, 0]", "weightless"),
        ("tapered", "[0, -1, 1]", "[0, 1]", "gravity.*three numbers"),
        ("tapered", '"17 mm"  #', '"0.17 mm"  #', "times the size of the base"),
        ("mixed", "[1, 1]", "[3, 3]", "no gaps"),
        ("mixed", "[1, 1]", "[1]", "2 chambers and 1 channels"),
        (
            "mixed",
            '"1 bar"',
            '"1 bar"\nchannels = [1]',
            "only pressure and one that takes only vacuum",
        ),
        ("mixed", '"6 mm"', '"16 mm"', "chamber 1 breaks the wall of the polygon"),
        ("mixed", '"300 N/m"', '"300 N"', r"chambers\[2\].stiffness"),
        ("mixed", '"1 cm"]]', '"1 cm"], ["2 cm", "-2 cm"]]', "the sides cross"),
    ],
)
def test_a_mistake_gets_its_cause_and_remedy(name, old, new, message, tmp_path):
    assert old in text_of(name)
    (tmp_path / "arm.toml").write_text(text_of(name).replace(old, new, 1))
    with pytest.raises(continuum.InputError, match=message):
        continuum.load_arm(tmp_path / "arm.toml")
