"""The gradient of the tip in the arm file's own numbers."""

import contextlib
from pathlib import Path

import jax
import numpy as np
import pytest

import continuum
from continuum.arm.description import examples
from continuum.arm.variables import DesignVariables
from continuum.files.schema import Table
from continuum.mechanics.body import body_of

PRESSURES = np.array([8e4, 1e4, 0])
FITTED = Path(__file__).parents[1] / "released/0.1.0/fitted.toml"
MIXED = """format = 1
gravity = [0.2, -0.3, 1]
payload = "0.4 oz"  # a marker

[[segments]]
Length = "6 cm"  # as cast
radius = "15 mm"
lumen = "2 mm"
material = { law = "mooney-rivlin", c10 = "60 kPa", c01 = "10 kPa", density = "1 g/cc" }
limiting_layer = { angle = "2 rad", stiffness = "2 N/mm" }
rest_bend = ["5 deg", "10 deg"]
chambers.count = 2
chambers.sector = { inner_radius = "5 mm", outer_radius = "11 mm", span = "85 deg" }
chambers.max_pressure = "50 kPa"

[[segments]]
length = "2 in"
radius = "14 mm"
tip_scale = 0.8
material = "dragon-skin-20"
spine = { radius = "1 mm", material = { young = "5 MPa", density = "1200 kg/m^3" } }

[[segments.chambers]]
kind = "mckibben"
angles = ["115 deg"]
radius = "2 mm"
offset = "7 mm"
braid_angle = "28 deg"
stiffness = "0.05 N/mm"
max_pressure = "90 kPa"

[[segments.chambers]]
kind = "bellows"
angles = ["230 deg"]
offset = "7 mm"
min_pressure = "-30 kPa"
max_pressure = "30 kPa"
convolutions.count = 8
convolutions.inner_radius = "3 mm"
convolutions.outer_radius = "6 mm"
convolutions.wall = "0.8 mm"
convolutions.material = "dragon-skin-30"
"""
ANGULAR = """mount = "horizontal"
[[segments]]
length = "50 mm"
section.kind = "polygon"
section.corners = [["12 mm", "-10 mm"], ["11 mm", "12 mm"], ["-12 mm", "10 mm"], ["-9 mm", "-9 mm"]]
material = "dragon-skin-30"
chambers = { count = 2, radius = "3 mm", offset = "5 mm", max_pressure = "90 kPa" }
"""


@pytest.fixture
def arm_file(request, tmp_path):
    own = {"mixed": MIXED, "angular": ANGULAR}
    if request.param not in own:
        return FITTED if request.param == "fitted" else continuum.example_file(request.param)
    (tmp_path / "arm.toml").write_text(own[request.param])
    return tmp_path / "arm.toml"


def every_key(arm):
    """Of the numbers that are not zero, as those may have no neighbour below."""

    def below(tree, key):
        if isinstance(tree, Table | tuple):
            for name, part in tree if isinstance(tree, Table) else enumerate(tree, 1):
                yield from below(part, f"{key}.{name}")
        elif isinstance(tree, float) and tree:
            yield key

    keys = [*below(arm.segments, "segments"), *below(arm.payload, "payload"), "gravity.2"]
    unused = ("pressure", "limiting_layer.span")
    for key in keys:
        with contextlib.suppress(continuum.InputError):
            DesignVariables(arm, [key])
            yield from [key] * (not key.endswith(unused))


def differences(arm_file, keys, measure, folder):
    """Central, between arm files, for a change of each value by its own size or by 1."""
    variables = DesignVariables(continuum.load_arm(arm_file), keys)
    sizes = np.where(variables.values, np.abs(variables.values), 1)

    def of_file(values):
        continuum.save_arm(variables.checked(values), folder / "other.toml", like=arm_file)
        return measure(continuum.load_arm(folder / "other.toml"))

    steps = 1e-4 * np.diag(sizes)
    pairs = [(of_file(variables.values + h), of_file(variables.values - h)) for h in steps]
    return sizes, np.transpose([(more - less) / 2e-4 for more, less in pairs])


def slow(*names):
    return [pytest.param(name, marks=pytest.mark.slow) for name in names]


@pytest.mark.parametrize(
    "arm_file", ["mixed", "fitted", *slow("helical", "pneunet", "angular")], indirect=True
)
def test_all_of_the_body_follows_every_number_of_the_file(arm_file, tmp_path, float64):
    arm = continuum.load_arm(arm_file)
    keys = list(every_key(arm))
    values, build = continuum.parametrise(arm, keys, "pcc")
    scales = [np.abs(leaf).max() + 1e-9 for leaf in jax.tree.leaves(body_of(arm))]

    def numbers(body, xp=np):
        pairs = zip(jax.tree.leaves(body), scales, strict=True)
        return xp.concatenate([xp.ravel(leaf) / scale for leaf, scale in pairs])

    gradient = jax.jit(jax.jacfwd(lambda x: numbers(build(x).body, jax.numpy)))(values)
    sizes, wanted = differences(arm_file, keys, lambda each: numbers(body_of(each)), tmp_path)
    assert len(keys) >= 9
    apart = np.linalg.norm(gradient * sizes - wanted, axis=0)
    matches = apart <= 0.005 * np.linalg.norm(wanted, axis=0) + 1e-5
    assert matches.all(), np.array(keys)[~matches]


@pytest.mark.parametrize("arm_file", slow(*examples(), "fitted", "mixed", "angular"), indirect=True)
@pytest.mark.parametrize("call", ["tip", "backbone", "simulate"])
def test_poses_and_motions_have_the_gradients_of_their_files(arm_file, call, tmp_path, request):
    """In reverse mode, and in JAX's default of float32."""
    name = request.node.callspec.params["arm_file"]
    if call == "simulate" and name in ("helical", "muscle", "pneunet", "vacuum"):
        reason = "differences of a motion hold what Newton's method leaves: up to 5%"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))
    arm = continuum.load_arm(arm_file)
    keys = list(every_key(arm))
    values, build = continuum.parametrise(arm, keys)
    pressures = arm.bounds.farthest * np.resize([0.5, 0.1, 0.2, 0.05], arm.channels)
    times, program = [0, 0.02, 0.1], [0.5 * pressures, pressures, pressures]
    measure = {
        "tip": lambda rod: rod.tip(pressures),
        "backbone": lambda rod: rod.backbone(pressures).positions[27],
        "simulate": lambda rod: continuum.simulate(rod, times, program).tip[-1],
    }[call]
    gradient = jax.jit(jax.jacrev(lambda x: measure(build(x))))(values)
    sizes, wanted = differences(
        arm_file, keys, lambda each: measure(continuum.model(each, "rod")), tmp_path
    )
    apart = np.linalg.norm(gradient * sizes - wanted, axis=0)
    shares = apart / np.maximum(np.linalg.norm(wanted, axis=0), 2e-4 * arm.length)
    print(f"{len(keys)} keys, and at worst {shares.max():.3%} in {keys[shares.argmax()]}")
    assert shares.max() <= 0.005


def test_designs_share_their_compiled_code():
    arm = continuum.load_arm(continuum.example_file("actuator"))
    keys = ["segments.length", "segments.radius", "segments.material.young", "segments.cap.length"]
    values, build = continuum.parametrise(arm, keys)
    compiled, time_steps = [], set()

    def use(factors):
        rod = build(values * factors)
        time_steps.add(rod.time_step)
        continuum.simulate(rod, [0, 0.05], [PRESSURES, 0 * PRESSURES])
        poses = rod.backbone(PRESSURES)
        np.testing.assert_allclose(poses.positions[-1], rod.tip(PRESSURES), atol=1e-6)
        assert rod.length == pytest.approx(values[0] * factors[0] + values[3] * factors[3])
        return rod.tip(PRESSURES)

    def note(event, *_, **__):
        compiled.extend([event] * event.endswith("jaxpr_to_mlir_module_duration"))

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        first = use([1, 1, 1, 1])
        compiled.clear()
        tips = [use(each) for each in ([0.9, 1, 1, 1], [1, 1.2, 1, 0.5], [0.5, 1.3, 4, 2])]
        assert not compiled
        jax.jit(lambda x: x + 1)(0.0)
        assert compiled  # so the count works
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    assert len(time_steps) > 1 and np.linalg.norm(np.subtract(tips, first), axis=1).min() > 1e-3


def test_a_design_that_needs_a_finer_resolution_gets_it(make_arm):
    values, build = continuum.parametrise(make_arm("horizontal", repeat=1), ["segments.length"])
    wanted = continuum.model(make_arm("horizontal", repeat=1, length=0.4)).resolution
    assert build(4 * values).resolution == wanted != build(values).resolution


def test_a_cap_that_the_file_leaves_out_has_a_gradient(make_arm, float64):
    values, build = continuum.parametrise(make_arm(repeat=1), ["segments.cap.length"])
    rod = build(values)
    gradient = jax.jit(jax.grad(lambda x: build(x).marker(rod.straight())[2]))(values)
    assert gradient == pytest.approx([1])


@pytest.mark.parametrize("arm_file", ["mixed"], indirect=True)
def test_a_resized_file_keeps_its_comments_and_units(arm_file, tmp_path):
    keys = ["segments.2.length", "segments.1.length", "payload", "segments.1.material.c10"]
    # The first is a default, and the second passes over the bellows.
    keys += ["segments.2.material.young", "segments.chambers.braid_angle"]
    variables = DesignVariables(continuum.load_arm(arm_file), keys)
    continuum.save_arm(
        variables.checked(1.5 * variables.values), tmp_path / "b.toml", like=arm_file
    )
    changed = set((tmp_path / "b.toml").read_text().splitlines()) - set(MIXED.splitlines())
    assert changed == {
        'length = "3 in"',
        'Length = "9 cm"  # as cast',
        'payload = "0.6 oz"  # a marker',
        'material = { law = "mooney-rivlin", c10 = "90 kPa", c01 = "10 kPa", density = "1 g/cc" }',
        'material = {name = "dragon-skin-20", young = "720 kPa"}',
        'braid_angle = "42 deg"',
    }


def test_a_radius_gradient_matches_finite_differences(make_arm, float64):
    keys = ["segments.1.radius", "segments.chambers.radius", "segments.1.length"]
    values, build = continuum.parametrise(make_arm(repeat=1), keys)
    assert values.tolist() == [0.015, 0.005, 0.1]
    gradient = jax.jit(jax.jacfwd(lambda x: build(x).tip(PRESSURES)))(values)
    more, less = (make_arm(repeat=1, radius=0.015 + step) for step in (1e-6, -1e-6))
    change = continuum.model(more).tip(PRESSURES) - continuum.model(less).tip(PRESSURES)
    np.testing.assert_allclose(gradient[:, 0], change / 2e-6, rtol=1e-5)
    step = np.array([0, 1e-6, 2e-6])
    change = build(values + step).tip(PRESSURES) - build(values - step).tip(PRESSURES)
    np.testing.assert_allclose(gradient @ step, change / 2, rtol=1e-5)


def test_wrong_keys_and_impossible_designs_are_refused(make_arm):
    for key, message in {
        "segments.1.lenght": "Did you mean 'length'",
        "segments.2.length": "from 1 to 1. A table with 'repeat' is one",
        "segments.1.chambers.count": "no quantity there",
        "segments.1.chambers.max_pressure": "no part of the design",
    }.items():
        with pytest.raises(continuum.InputError, match=message):
            continuum.parametrise(make_arm(), [key])
    with pytest.raises(continuum.InputError, match="break the wall"):
        continuum.parametrise(make_arm(), ["segments.1.radius"])[1]([0.01])
