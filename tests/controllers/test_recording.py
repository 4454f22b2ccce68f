"""The calibration's probe and program, on a linear arm that shares no code with the models."""

import re
import warnings

import numpy as np
import pytest
from scipy import signal

import continuum
import controllers
from continuum.arm.fitted import ChannelFit
from continuum.errors import RigError, SoftarmWarning
from controllers.motion.scales import natural_frequency
from controllers.recording import programs
from controllers.recording.excitation import Side
from controllers.recording.programs import calibration_program

LIMIT = 150e3


class Bench:
    """Regulators, creep, one swing and a camera in a turned frame. Each may be spoiled."""

    period = 0.025  # of its steps, whatever is asked for: a slow rig makes for quick tests [s]
    frequency, damping = 1.5, 0.1  # [Hz], of critical
    reach = 0.06  # of the strongest channel at its limit [m]
    power = 1  # of the pressure: above 1 the chambers balloon
    lag, threshold, creep = 0.06, 0.0, 0.1  # [s], [Pa], share
    noise, dropouts, outliers, frame_rows = 2e-4, 0.03, 0.02, 1
    sensors, offset = True, 0.0  # [Pa]
    supply = 1.0  # share of each command that arrives
    deepest, rectified = (
        -1e5,
        False,
    )  # the pump's vacuum [Pa], and whether it gives pressure instead
    leak = 0.0  # of a chamber that is filled once and not topped up [1/s]
    hoses = 1.0  # share of each pressure that reaches its chamber
    joints = wires = None  # matrices that mix the pressures, and the sensors' readings

    def __init__(self, channels=3, seed=0, **changes):
        vars(self).update(changes)
        self.random, index = np.random.default_rng(seed), np.arange(channels)
        angles = 2 * np.pi / 3 * index
        moves = np.array([np.cos(angles), np.sin(angles), 0.2 + 0 * angles]) * 0.5 ** (index // 3)
        turn = np.linalg.qr(self.random.normal(size=(3, 3)))[0]
        self.moves = self.reach * turn @ self.random.permutation(moves, axis=1)
        self.pressures, self.lost, self.crept = np.zeros((3, channels))
        self.swing, self.sent, self.vented = np.zeros(3, complex), [], 0

    def step(self, pressures, dt):
        self.sent.append(pressures)
        self.vented, dt = 0, self.period
        asked = np.maximum(np.abs(pressures) - self.threshold, 0) * self.supply
        self.lost = np.minimum(self.lost + dt * self.leak * (asked - self.lost), asked)
        asked = (asked - self.lost) * np.where(self.rectified, 1, np.sign(pressures))
        asked = np.maximum(asked if self.joints is None else self.joints @ asked, self.deepest)
        self.pressures += (asked - self.pressures) * -np.expm1(-dt / self.lag)
        push = np.sign(self.pressures) * np.abs(self.hoses * self.pressures / LIMIT) ** self.power
        self.crept += (push - self.crept) * dt / 3
        rest = self.moves @ (push + self.creep * (self.crept - push))
        pole = 2 * np.pi * self.frequency * (1j - self.damping)
        self.swing = rest + (self.swing - rest) * np.exp(pole * dt)

        noise, luck = self.random.normal(size=3 + len(push)), self.random.random()
        tip = 0.5 + self.swing.real + noise[:3] * (0.03 if luck < self.outliers else self.noise)
        seen = len(self.sent) % self.frame_rows == 0 and luck < 1 - self.dropouts
        read = self.pressures if self.wires is None else self.wires @ self.pressures
        read = read + self.offset + 300 * noise[3:] if self.sensors else None
        return controllers.Reading(len(self.sent) * dt, tip if seen else None, None, read)

    def vent(self):
        self.vented += 1


@pytest.fixture
def probe(make_arm, tmp_path, monkeypatch):
    """Records on a three-channel rig, and leaves out what follows the probes."""
    monkeypatch.setattr(programs, "main_program", lambda bounds, *_: np.zeros((5, 1)) * bounds.span)
    monkeypatch.setattr(programs, "natural_frequency", lambda _: 1.5)

    def record(rig, quick=False, arm=None, **options):
        arm = arm or make_arm(repeat=1)
        return controllers.record_calibration(arm, rig, tmp_path, quick=quick, **options)

    return record


def second(value, others=1.0):
    return np.array([others, value, others])


HEALTHY = {
    "ringing": {"damping": 0.01, "frequency": 1.1, "sensors": False},
    "overshooting": {"damping": 0.15, "frequency": 0.9, "sensors": False},
    "slow and creeping": {"lag": 0.7, "creep": 0.4, "offset": 4e3},
    "stiff and bare": {"reach": 0.008, "power": 3, "frequency": 12},
    "poor camera": {"noise": 1e-3, "dropouts": 0.2, "outliers": 0.05, "frame_rows": 2},
    "regulators that open late": {"threshold": 20e3},
}


@pytest.mark.parametrize("kind", HEALTHY)
def test_a_healthy_arm_raises_nothing(probe, kind):
    with warnings.catch_warnings(action="error"):
        probe(Bench(**HEALTHY[kind]), quick=True)  # whose brief probes are the harder to judge


FAULTS = {
    "no air": ({"supply": second(0)}, r"75 kPa: its pressure rose by -?0(\.\d)? kPa.\s+Dead"),
    "kinked": ({"hoses": second(0), "sensors": False}, r"tip moved by less than 0.*\s+Dead"),
    "short": ({"supply": second(0.5)}, r"45 kPa: its pressure rose by only 22.*\s+Leaking"),
    "sagging": ({"leak": second(0.3, 0)}, r"its pressure sagged from.*\s+Leaking"),
    "drooping": ({"leak": second(0.3, 0), "sensors": False}, r"tip.*sagged by.*\s+Leaking"),
    "doubled": ({"supply": second(2)}, r"45 kPa: its pressure rose by (89|90).*\s+Too high"),
    "unplugged": ({"wires": np.diag(second(0))}, r"the tip moved, but.*\s+Check the sensor"),
    "crossed": ({"wires": np.eye(3)[[0, 2, 1]]}, r"sensor of p3.*\s+p3.*sensor of p2.*\s+Crossed"),
    "joined": (
        {"joints": np.array([[1, 0, 0], [0, 0.5, 0.5], [0, 0.5, 0.5]])},
        r"sensor of p3.*\s+p3.*\s+Joined",
    ),
}


@pytest.mark.parametrize("kind", FAULTS)
def test_a_fault_is_named_before_any_higher_pressure(probe, tmp_path, kind):
    changes, message = FAULTS[kind]
    rig = Bench(**changes)
    with pytest.raises(RigError, match=f"p2, sent .*{message}") as stop:
        probe(rig)
    assert "p1" not in str(stop.value).replace(str(tmp_path), "")
    assert rig.vented == 1
    assert (np.max(rig.sent, 0) <= np.array([0.15, 0.5, 0.3]) * LIMIT + 1).all()
    assert continuum.read_log(tmp_path / "log.csv").times[-1] > rig.period * (len(rig.sent) - 2)


def test_an_unseen_tip_stops_the_run(probe):
    rig = Bench(dropouts=1)
    with pytest.raises(RigError, match="no tip was seen"):
        probe(rig)
    assert rig.vented
    assert np.max(rig.sent) <= 0.15 * LIMIT + 1


@pytest.mark.parametrize(
    "changes", [{"supply": second(0.8)}, {"hoses": second(0), "noise": 3e-3}], ids=["low", "noisy"]
)
def test_weak_evidence_only_warns(probe, changes):
    with pytest.warns(SoftarmWarning, match="p2, sent"):
        probe(Bench(**changes))


def test_a_whole_recording_follows_the_program_and_is_never_replaced(make_arm, tmp_path):
    chamber = {"count": 1, "radius": 0.005, "offset": 0.008, "max_pressure": LIMIT}
    arm, rig, shown = make_arm(repeat=1, chambers=chamber), Bench(1, frequency=5, period=0.01), []
    log = controllers.record_calibration(arm, rig, tmp_path, quick=True, progress=shown.append)
    plan = calibration_program(arm.limits, natural_frequency(arm), quick=True)
    np.testing.assert_allclose(log.commands, plan.pressures, atol=1)
    assert shown == sorted(shown)
    assert shown[-1] == pytest.approx(1)

    again = Bench()
    with pytest.raises(continuum.InputError, match="already holds"):
        controllers.record_calibration(arm, again, tmp_path)
    assert rig.vented == again.vented == 1
    assert not again.sent


@pytest.mark.parametrize("quick", [False, True])
@pytest.mark.parametrize(("channels", "swing"), [(1, 40), (3, 0.2), (9, 0.2), (9, 1.5), (30, 1)])
def test_the_program_keeps_its_limits_from_rest_to_rest(channels, swing, quick):
    limits = np.linspace(50e3, 200e3, channels)
    plan = calibration_program(limits, swing, quick=quick)
    shares = plan.pressures / limits
    assert shares.min() == 0 == shares[:20].max() == shares[-20:].max()
    np.testing.assert_allclose(shares.max(0), 0.9)
    assert np.abs(np.diff(shares, axis=0)).max() < 0.081
    assert np.abs(np.diff(shares[-len(shares) * 15 // 100 :], axis=0)).max() < 0.02
    assert plan.times[-1] < (100 if quick else 210) * max(channels / 9, 1)


@pytest.mark.parametrize("swing", [0.2, 1.5])
def test_nine_channels_take_under_five_minutes_though_every_probe_is_repeated(swing):
    rounds = programs.probes(swing, False)
    bounds = continuum.Bounds(np.zeros(9), np.ones(9))
    spent = sum(len(p.pause(9)) + 9 * len(p.pulse(Side(0, 1), 9)) for p in rounds) / 100
    assert spent + len(programs.main_program(bounds, swing, False, spent)) / 100 < 300


@pytest.mark.parametrize("quick", [False, True])
@pytest.mark.parametrize("frequency", [1.1, 1.5, 2, 3, 5])
def test_an_arm_with_little_damping_swings_gently(frequency, quick):
    """The swing about the pose at rest, against the bend of one channel at its limit."""
    shares = calibration_program(np.ones(9), 1.5, quick=quick).pressures
    turn = np.exp(2 * np.pi * frequency * (1j - 0.01) * 0.01)
    swing = signal.lfilter([1], [1, -turn], np.diff(shares, axis=0), axis=0)
    assert np.abs(swing).max() < 0.4


VACUUM, BOTH_WAYS, PRESSURE = (-80e3, 0), (-60e3, LIMIT), (0, LIMIT)


@pytest.fixture
def ranged(make_arm, monkeypatch):
    """An arm whose three chambers have these ranges, and all move the tip."""
    monkeypatch.setattr(programs, "_quiet_sides", lambda *_: [])
    size = {"radius": 0.005, "offset": 0.008}
    return lambda *ranges: make_arm(
        repeat=1,
        chambers=[
            size | {"angles": [2.1 * i], "min_pressure": low, "max_pressure": high}
            for i, (low, high) in enumerate(ranges)
        ],
    )


@pytest.mark.parametrize("kind", ["ringing", "slow and creeping", "poor camera"])
@pytest.mark.parametrize("ranges", [[VACUUM] * 3, [BOTH_WAYS, PRESSURE, VACUUM]])
def test_a_healthy_arm_raises_nothing_under_vacuum(probe, ranged, ranges, kind):
    rig = Bench(**HEALTHY[kind], reach=0.12)  # like any lab's, it says nothing of vacuum
    with warnings.catch_warnings(action="error"):
        probe(rig, quick=True, arm=ranged(*ranges))
    sides = np.sign([np.min(rig.sent, 0), np.max(rig.sent, 0)])
    np.testing.assert_array_equal(sides.T, np.sign(ranges))


VACUUM_FAULTS = {
    "no pump": ({"deepest": second(0, -1e5)}, r"fell by -?0(\.\d)? kPa.\s+Dead: check the pump"),
    "no sensors": ({"deepest": second(0, -1e5), "sensors": False}, r"tip.*\s+Dead: check the pump"),
    "weak": ({"supply": second(0.5)}, r"fell by only.*\s+Leaking, or a weak pump"),
    "sagging": ({"leak": second(0.3, 0)}, r"its vacuum sagged from.*\s+Leaking"),
    "crossed": ({"wires": np.eye(3)[[0, 2, 1]]}, r"sensor of p3 fell.*\s+p3.*\s+Crossed"),
}


@pytest.mark.parametrize("kind", VACUUM_FAULTS)
def test_a_fault_is_named_under_vacuum(probe, ranged, kind):
    changes, message = VACUUM_FAULTS[kind]
    with pytest.raises(RigError, match=f"p2, sent -.*{message}"):
        probe(Bench(**changes), arm=ranged(VACUUM, VACUUM, VACUUM))


def test_a_channel_that_goes_both_ways_is_probed_both_ways(probe, ranged):
    with pytest.raises(RigError, match=r"fault.\s+p2, sent -30 kPa.*\s+Dead.*one for vacuum"):
        probe(Bench(deepest=second(0, -1e5)), arm=ranged(*[BOTH_WAYS] * 3))


def test_pressure_in_place_of_vacuum_stops_at_the_first_probe(probe, ranged):
    rig = Bench(rectified=second(1, 0))
    with pytest.raises(RigError, match=r"p2, sent -12 kPa: its pressure rose by 1.*\s+The wrong"):
        probe(rig, arm=ranged(VACUUM, VACUUM, VACUUM))
    assert np.min(rig.sent) == pytest.approx(-12e3)


def test_a_pump_that_gives_out_is_told_from_a_slow_one(ranged, tmp_path):
    rig = Bench(deepest=second(-45e3, -1e5), lag=np.array([0.06, 0.06, 0.5]), offset=4e3)
    with pytest.warns(SoftarmWarning) as caught:
        controllers.record_calibration(ranged(VACUUM, VACUUM, VACUUM), rig, tmp_path, quick=True)
    _, line = str(caught[-1].message).splitlines()
    assert re.match(r"  p2 reached only -4[45].* of -7.* kPa: a weak pump", line)


def test_different_limits_are_reached_only_on_mapped_hoses(probe, ranged, tmp_path):
    rough, rig = ranged((0, 60e3), PRESSURE, VACUUM), Bench()
    with pytest.raises(continuum.InputError, match="not mapped"):
        probe(rig, arm=rough, same_hoses=True)
    swapped = tuple(ChannelFit(chamber=number) for number in (2, 1, 3))
    fit = rough.fit.model_copy(update={"channels": swapped})
    arm = rough.model_copy(update={"calibration": fit})
    for same_hoses, limits in [(False, [60e3, 60e3, 80e3]), (True, [LIMIT, 60e3, 80e3])]:
        rig, folder = Bench(), tmp_path / str(same_hoses)
        controllers.record_calibration(arm, rig, folder, quick=True, same_hoses=same_hoses)
        np.testing.assert_allclose(np.abs(rig.sent).max(0), 0.15 * np.array(limits))


@pytest.mark.parametrize(
    ("hoses", "dead"),
    [([0, 1, 1], None), ([1, 0, 1], None), ([0, 0, 1], "p2"), ([0.02, 0, 1], "p2")],
    ids=["as filed", "swapped", "another is dead", "and the wrist moves a little"],
)
def test_a_chamber_that_only_twists_is_not_dead(probe, hoses, dead):
    wrist, bending = continuum.load_arm(continuum.example_file("helical")).segments
    # A spine keeps the wrist from lengthening.
    spine = {"radius": 0.001, "material": {"young": 2e9, "density": 1200}}
    cord = wrist.chambers.model_dump(exclude_defaults=True) | {"radius": 0.004, "offset": 0.006}
    segments = [
        wrist.model_dump(exclude_defaults=True)
        | {"chambers": cord | {"count": 2, "channels": [1, 1]}, "spine": spine},
        bending.model_copy(update={"chambers": bending.chambers.model_copy(update={"count": 2})}),
    ]
    arm, rig = continuum.Arm(mount="hanging", segments=segments), Bench(hoses=np.array(hoses))
    if dead:
        with pytest.raises(RigError, match=f"fault.\\s+{dead}, sent.*\\s+Dead"):
            probe(rig, arm=arm)
    else:
        with warnings.catch_warnings(action="error"):
            probe(rig, arm=arm)


@pytest.mark.parametrize("quick", [False, True])
@pytest.mark.parametrize("repeats", [1, 3])
def test_the_program_covers_both_sides_from_vented_to_vented(repeats, quick):
    ranges = np.array([VACUUM, BOTH_WAYS, (-60e3, 20e3)] * repeats)
    pressures = calibration_program(continuum.Bounds(*ranges.T), quick=quick).pressures
    np.testing.assert_allclose([pressures.min(0), pressures.max(0)], 0.9 * ranges.T, rtol=1e-3)
    assert not pressures[:20].any() and not pressures[-20:].any()
    assert (np.abs(np.diff(pressures, axis=0)) < 0.081 * np.abs(ranges).max(1)).all()
    fresh = pressures[-len(pressures) * 15 // 100 :, 1:3]
    assert (fresh.min(0) < 0).all() and fresh[:, 0].max() > 0
