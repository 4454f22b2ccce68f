"""The shipped surrogate, with no FEM at hand. tests/fem sets one that it builds beside FEM."""

import subprocess
import sys

import numpy as np
import pytest

import continuum
from continuum.surrogate.network import network_for

FILE = continuum.example_file("three-segment-surrogate")


@pytest.fixture(scope="module")
def arm():
    return continuum.load_arm(FILE)


def edited(tmp_path, old, new):
    assert old in FILE.read_text()
    (tmp_path / "arm.toml").write_text(FILE.read_text().replace(old, new))
    return continuum.load_arm(tmp_path / "arm.toml")


def test_it_is_the_example_arm_and_needs_no_dolfinx(arm):
    assert arm.model_copy(update={"surrogate": None}) == continuum.load_arm(
        continuum.example_file()
    )
    program = (
        "import sys, continuum; sys.modules['dolfinx'] = sys.modules['gmsh'] = None;"
        f"print(continuum.model(continuum.load_arm({str(FILE)!r})).kind)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "surrogate\n"


def test_it_has_the_sections_symmetry(arm):
    model, pressures = continuum.model(arm), np.random.default_rng(0).uniform(0, 240e3, (3, 3))
    tip, turned = (np.array(model.tip(p.ravel())) for p in (pressures, np.roll(pressures, 1, 1)))
    rotated = (tip[0] + 1j * tip[1]) * np.exp(2j * np.pi / 3)
    np.testing.assert_allclose(turned, [rotated.real, rotated.imag, tip[2]], atol=1e-6)


@pytest.mark.slow
def test_its_inverse_holds(arm):
    model = continuum.model(arm)
    targets = model.tip(np.random.default_rng(0).beta(0.5, 0.5, (100, 9)) * model.limits)
    found = continuum.solve_ik(model, targets)
    assert np.linalg.norm(model.tip(found.pressures) - targets, axis=1).max() <= 1e-5


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"95 mm"', '"96 mm"'),
        ('"4.8 mm"', '"4.7 mm"'),
        ('= "dragon-skin-20"', '= "dragon-skin-30"'),
    ],
)
def test_a_changed_segment_makes_it_stale(tmp_path, old, new):
    changed = edited(tmp_path, old, new)
    with pytest.raises(continuum.InputError, match="stale"):
        continuum.model(changed)
    assert continuum.model(changed, "rod").kind == "rod"


def test_another_unit_or_mount_does_not(tmp_path):
    for old, new in (('"95 mm"', '"9.5 cm"'), ('mount = "hanging"', 'mount = "horizontal"')):
        assert continuum.model(edited(tmp_path, old, new)).kind == "surrogate"


@pytest.mark.parametrize(
    ("example", "old", "new"),
    [
        ("pneunet", "cells = 9", "cells = 8"),
        ("pneunet", '"1.2 mm"', '"1.3 mm"'),
        ("pneunet", 'width = "16 mm", height = "16 mm"', 'width = "14 mm", height = "18 mm"'),
        ("helical", '["30 deg"]', '["-30 deg"]'),
        ("tapered", 'tip_radius = "17 mm"', 'tip_radius = "18 mm"'),
        ("tapered", "cap =", 'spine = { radius = "1 mm", material = "dragon-skin-30" }\ncap ='),
    ],
)
def test_the_fingerprint_tells_other_kinds_apart(tmp_path, example, old, new):
    file = continuum.example_file(example)
    (tmp_path / "arm.toml").write_text(file.read_text().replace(old, new, 1))
    before, after = (continuum.load_arm(each) for each in (file, tmp_path / "arm.toml"))
    assert next(iter(before.kinds_of_segment())) not in after.kinds_of_segment()


@pytest.mark.parametrize(("example", "count"), [("pneunet", 2), ("helical", 1), ("tapered", 6)])
def test_a_law_has_only_its_sections_symmetries(example, count):
    alone = continuum.load_arm(continuum.example_file(example)).segment_alone(0)
    assert len(network_for(alone, 1e4)[0].symmetries) == count


def test_a_vacuum_that_it_never_saw_is_outside_its_range(tmp_path):
    arm = edited(tmp_path, "count = 3,", 'count = 3, min_pressure = "-30 kPa",')
    with pytest.warns(continuum.SoftarmWarning, match="channel 1 .* valid range"):
        continuum.model(arm).tip(-20e3 * np.eye(9)[0])


def test_it_warns_outside_its_range(arm):
    with pytest.warns(continuum.SoftarmWarning, match="segment 1 carries .* valid range"):
        continuum.model(arm, tip_force=(0, 0, 2))
    model = continuum.model(arm)
    with pytest.warns(continuum.SoftarmWarning) as said:
        model.tip(1.3 * model.limits)
    assert any("valid range" in str(warning.message) for warning in said)


def test_an_arm_without_one_says_how_to_build_it():
    with pytest.raises(continuum.InputError, match="softarm surrogate"):
        continuum.model(continuum.load_arm(continuum.example_file()), "surrogate")
