"""Logs of one kind of arm, fitted with the file of another. Calibration names the right kind."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import continuum
from continuum.calibration.sensors import simulated
from continuum.calibration.tracks import Layout, orientations

SECTION = (
    'section = { axial = "400 N", bending = "0.04 N*m^2", torsion = "0.03 N*m^2", mass = "50 g" }'
)
THREE = 'count = 3, offset = "14 mm", max_pressure = "100 kPa"'
BELLOWS = f'kind = "bellows", {THREE}, area = "150 mm^2", stiffness = "0.3 N/mm"'
MUSCLES = f'kind = "mckibben", {THREE}, radius = "4 mm", braid_angle = "28 deg"'
WRIST = 'count = 1, radius = "6.5 mm", offset = "0 mm", max_pressure = "100 kPa"'


def written(tmp_path, text):
    (tmp_path / "arm.toml").write_text(f'format = 1\nmount = "hanging"\n{text}')
    return continuum.load_arm(tmp_path / "arm.toml")


def segment(chambers, body=SECTION, radius="20 mm"):
    size = f'length = "100 mm"\nradius = "{radius}"'
    return f"[[segments]]\n{size}\n{body}\nchambers = {{ {chambers} }}\n"


def wrist(angle=None):
    fibres = f', kind = "helical", fibre_angles = ["{angle} deg"]' if angle else ""
    return segment(WRIST + fibres, 'material = "dragon-skin-30"', "11 mm")


def logged(arm, oriented=False):
    """Steps of 1 s at 25 Hz, with 0.1 mm of noise."""
    random, times = np.random.default_rng(1), np.arange(0, 30, 0.04)
    levels = random.uniform(0, 90e3, (30, arm.channels)) * (random.random((30, arm.channels)) < 0.6)
    levels[0] = 0
    pressures = levels[times.astype(int)]
    layout = Layout(1.0, oriented=True)
    readings = simulated(arm, continuum.model(arm), layout, times, pressures, times)
    tips = readings[:, :3] + random.normal(0, 1e-4, (len(times), 3))
    turns = Rotation.from_matrix(orientations(readings[:, 3:])).as_quat(scalar_first=True)
    return continuum.Log(times, pressures, tips, quaternions=turns if oriented else None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("true", "described", "named"),
    [(MUSCLES, BELLOWS, 'shortens.*kind = "mckibben"'), (BELLOWS, MUSCLES, 'lengthens.*"bellows"')],
    ids=["muscles", "bellows"],
)
def test_chambers_that_act_the_other_way(tmp_path, true, described, named):
    log = logged(written(tmp_path, segment(true)))
    with pytest.raises(continuum.CalibrationError, match=named):
        continuum.calibrate(written(tmp_path, segment(described)), log, quick=True)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the logs' orientation does not move")
@pytest.mark.parametrize("angle", [30, -30])
def test_a_twist_under_a_segment_that_bends(tmp_path, angle):
    log = logged(written(tmp_path, wrist(angle) + segment(BELLOWS)), oriented=True)
    with pytest.raises(
        continuum.CalibrationError, match=rf'segment 1 twists under p1.*"{angle} deg'
    ):
        continuum.calibrate(written(tmp_path, wrist() + segment(BELLOWS)), log, quick=True)
