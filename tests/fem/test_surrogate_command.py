import concurrent.futures
import json
from pathlib import Path

import numpy as np
import pytest

import continuum
import fem
from firmware.cache import results_folder

pytest.importorskip("dolfinx")

# Short, and with one bare chamber: quick to solve, and far from beam theory.
STUB = """
mount = "hanging"
[[segments]]
length = "30 mm"
radius = "8 mm"
material = "dragon-skin-10"
chambers = { count = 1, radius = "3.5mm", offset = "2mm", max_pressure = "24kPa", fibres = false }
cap = { length = "20 mm", mass = "2 g" }
"""


# Each is a stub of a kind whose law or range is not that of a plain cavity.
KINDS = {
    "two-way, on one hose, square": """
section = { kind = "rectangle", width = "16 mm", height = "12 mm" }
[segments.chambers]
angles = ["0 deg", "180 deg"]
channels = [1, 1]
radius = "3 mm"
offset = "4 mm"
fibres = false
min_pressure = "-12 kPa"
max_pressure = "16 kPa"
""",
    "helical, tapered": """
radius = "8 mm"
tip_radius = "6 mm"
[segments.chambers]
kind = "helical"
count = 1
radius = "4 mm"
offset = "1.5 mm"
fibre_angles = ["20 deg"]
max_pressure = "40 kPa"
""",
}


def errors(arm, pressures, mesh):
    """RMS distances of the rod and the surrogate from FEM, as shares of the length."""
    solid = fem.model(arm, mesh).tip(pressures)
    tips = (continuum.model(arm, kind).tip(pressures) for kind in ("rod", "surrogate"))
    return [np.sqrt(((tip - solid) ** 2).sum(1).mean()) / arm.length for tip in tips]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::continuum.SoftarmWarning")
def test_a_surrogate_is_built_on_a_cluster_and_matches_fem(softarm, tmp_path, monkeypatch):
    import distributed

    from fem.sampling.campaign import sample_arm

    monkeypatch.setenv("SOFTARM_CACHE", str(tmp_path / "cache"))
    Path("arm.toml").write_text(STUB)
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        options = "--mesh", "coarse", "--walks", 2, "--checks", 1, "--json"
        where = "--scheduler", cluster.scheduler_address
        result = softarm("surrogate", "arm.toml", "-o", "out.toml", *options, *where)
    assert result.status == 0, result.err
    arm = continuum.load_arm("out.toml")
    assert json.loads(result.out)["rms_mm"] == pytest.approx(arm.surrogate.check.rms * 1e3)

    moved = arm.model_copy(update={"mount": "horizontal", "payload": 0.004})
    rod, surrogate = errors(moved, [[9e3], [17e3], [23e3]], "coarse")
    print(f"rod {rod:.2%}, surrogate {surrogate:.2%}")
    assert surrogate < min(0.01, rod / 4)

    # A fit on the surrogate carries over to the solid, though the chamber is bare.
    fit = {
        "segments": [{"stiffness": 1.2, "length": 1.05, "rest_bend": [0.05, 0.0]}],
        "channels": [{"chamber": 1, "strength": 1.1, "lever": 1.2, "turn": 0.15}],
    }
    fitted = continuum.Arm.model_validate(dict(moved) | {"calibration": fit})
    assert errors(fitted, [[9e3], [23e3]], "coarse")[1] < 0.015

    # After an interruption, only what is missing or damaged is solved again.
    class Counting(concurrent.futures.ThreadPoolExecutor):
        jobs = 0

        def submit(self, *arguments):
            self.jobs += 1
            return super().submit(*arguments)

    folder = results_folder("samples")
    next(folder.glob("visit-*")).write_bytes(b"PK")
    with Counting(1) as executor:
        sample_arm(arm, "coarse", 2, 1, executor, folder, lambda _: None)
    assert executor.jobs == 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::continuum.SoftarmWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_other_kinds_get_a_surrogate(softarm, kind):
    head = 'mount = "horizontal"\n[[segments]]\nlength = "30 mm"\nmaterial = "dragon-skin-10"'
    Path("arm.toml").write_text(head + KINDS[kind])
    options = "--mesh", "coarse", "--walks", 2, "--checks", 1, "--workers", 1
    result = softarm("surrogate", "arm.toml", "-o", "out.toml", *options)
    assert result.status == 0, result.err
    arm = continuum.load_arm("out.toml")
    (law,), (lower,), (upper,) = arm.surrogate.laws, *arm.bounds
    assert law.min_pressure <= lower < upper <= law.max_pressure
    rod, surrogate = errors(arm, [[lower], [upper / 2], [upper]], "coarse")
    print(f"{result.out}{kind}: rod {rod:.2%}, surrogate {surrogate:.2%}")
    assert surrogate < min(0.01, rod / 2)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::continuum.SoftarmWarning")
def test_a_cad_actuator_gets_a_surrogate(softarm):
    assert softarm("cad", "--example", "pneunet", "-o", "finger.toml").status == 0
    result = softarm("surrogate", "finger.toml", "-o", "out.toml", "--mesh", "coarse")
    assert result.status == 0, result.err
    arm = continuum.load_arm("out.toml").model_copy(
        update={"mount": "horizontal", "payload": 0.005}
    )
    rod, surrogate = errors(arm, [[3e3], [11e3], [19e3]], "coarse")
    print(f"{result.out}rod {rod:.2%}, surrogate {surrogate:.2%}")
    assert surrogate < 0.01
