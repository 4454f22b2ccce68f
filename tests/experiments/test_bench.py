import json
import re

import numpy as np
import pytest

import continuum
from experiments.benchmarks.column import ACCURACY, BENCHMARK_ARM, column_of
from experiments.benchmarks.elastica_column import ElasticaMotion
from experiments.benchmarks.own_arm import OwnArm


@pytest.mark.slow
def test_the_default_step_response_is_that_of_pyelastica_on_equal_work():
    arm = continuum.load_arm(BENCHMARK_ARM)
    apart = OwnArm(arm).motion() - ElasticaMotion(column_of(arm), "48 elements").motion(5e-4)
    assert np.sqrt((apart**2).sum(1).mean()) < ACCURACY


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
def test_every_heat_is_run_and_both_sides_give_the_same_answers(softarm):
    heats = json.loads(softarm("bench", "--json").out)["heats"]
    assert len({(heat["work"], heat["against"]) for heat in heats}) == 10
    # Two motions, statics and inverse kinematics in mm, and then the gradient in percent.
    bounds = [ACCURACY * 1e3] * 3 + [0.02, 5]
    for heat, bound in zip(heats[:5], bounds, strict=True):
        assert max(map(float, re.findall(r"\d+\.\d+", heat["agreement"]))) <= bound, heat
