"""The excitation for a calibration: pressures, in a row for every `DT`.

It is laid out in shares u of each channel's farthest bound, be that pressure or vacuum, so 0 is
vented. A channel that goes both ways also reaches to u = -back, where `back` is from 0 to 1.

`frequency` is a guess at the arm's lowest natural frequency [Hz], and sets the pace of the large
moves. The steps and the chirps are small enough for any. A chirp is logarithmic (SciPy manual,
chirp), from the frequency f0 at the rate k:

    f = f0 exp(k t),   u = A / gain sin(2 pi (f - f0) / k + phase),   gain = 1.17 pi sqrt(f / |k|)

`gain` is the peak response of an undamped mode that is swept through, by Fresnel's integral. So
any resonance moves the arm about as far as a steady u = A does.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from continuum.bounds import Bounds
from controllers.motion.planning import smoothstep

DT = 0.01  # [s]
VALIDATION = 0.15  # the share of the whole recording's time, at its end, that is fresh motion
PROBE_LEVELS = (0.15, 0.3, 0.5)  # a channel goes on to the next only while it is suspect

_HIGHEST = 0.9  # leaves room for a regulator to overshoot
_STEP = 0.08  # rings clear of the noise, and gently
_RESONANCE = 0.15  # A, above
_LEAST_DAMPING = 0.01  # of any real arm, which caps the gain
_FASTEST = 15.0  # that regulators, trackers and the loop can follow [Hz]
_LONGEST = 280.0  # for nine channels, with repeated probes; slow arms overrun it a little [s]
_NARROW = 0.2  # a side under this share of its channel's other is lost in the regulator's error


class Side(NamedTuple):
    """A channel's pressure or its vacuum. They have different sources, so each is probed."""

    channel: int  # from 0
    limit: float  # below zero for vacuum [Pa]

    def alone(self, level: float, channels: int) -> np.ndarray:
        """(channels,): this share of its limit, with every other channel vented [Pa]."""
        return level * self.limit * np.eye(channels)[self.channel]


def sides_of(bounds: Bounds) -> list[Side]:
    """Those worth a probe: first every pressure, and then every vacuum."""
    return [
        Side(channel, float(limit))
        for limits in (bounds.upper, bounds.lower)
        for channel, limit in enumerate(limits)
        if abs(limit) > _NARROW * bounds.magnitude[channel]
    ]


class Probe(NamedTuple):
    """One side's rise to `level`, hold, fall and rest. The fall lasts as long as the rise."""

    level: float
    rise: float  # [s]
    hold: float  # [s]
    rest: float  # [s]
    frequency: float  # [Hz]

    def pause(self, channels: int) -> np.ndarray:
        """(rows, channels) at rest, which come before the probes of pressure, and of vacuum."""
        return _hold(np.zeros(channels), self.rest)

    def pulse(self, side: Side, channels: int) -> np.ndarray:
        """(rows, channels) [Pa]."""
        top = side.alone(self.level, channels)
        rising = _move(0 * top, top, self.rise)
        return np.vstack([rising, _hold(top, self.hold), top - rising, self.pause(channels)])


def by_sign(sides: list[Side]) -> list[list[Side]]:
    """In rounds, with a pause before each: what is left of a pressure would pass for vacuum."""
    return [list(group) for _, group in itertools.groupby(sides, lambda side: side.limit > 0)]


def probes(frequency: float, quick: bool) -> list[Probe]:
    """A brief probe for every channel, then longer and higher ones for the suspect ones."""
    rise = float(np.clip(1.3 / frequency, 0.5, 2.0))
    low, *higher = PROBE_LEVELS
    first = Probe(low, rise, hold=1.3, rest=0.8, frequency=frequency)
    again = first._replace(rise=min(max(rise, 0.8), 1.8), hold=3.0, rest=2.0)
    if quick:
        first = first._replace(rise=0.85 * rise, hold=0.6, rest=0.4)
    return [first, *(again._replace(level=level) for level in higher)]


def main_program(bounds: Bounds, frequency: float, quick: bool, spent: float) -> np.ndarray:
    """(rows, channels) [Pa] from rest to rest, for after the probes, which took `spent` [s]."""
    channels, back = len(bounds.span), bounds.span / bounds.magnitude - 1
    duration = 20.0 + 3 * channels if quick else 55.0 + 10 * channels
    duration = min(duration, _LONGEST * max(len(sides_of(bounds)) / 9, 1) - spent)
    fresh = VALIDATION * (spent + duration)
    time = duration - fresh
    # A smooth move that lasts two periods or more leaves under a tenth of itself as ringing.
    periods, shortest = (2.0, 1.5) if quick else (2.4, 1.9)
    move = float(np.clip(periods / frequency, shortest, 5.0))
    random = np.random.default_rng(0)
    middle = _spread(random.uniform(0.3, 0.5, channels), back)

    ramps = _ramps(back, 0.32 * time, move)
    poses = _poses(back, 0.30 * time, move, random)
    parts = [
        ramps,
        poses,
        _creep(poses[-1], middle, back, 0.14 * time, move),
        middle + _steps(channels, 0.11 * time, random),
        middle + _chirps(channels, 0.13 * time, frequency, random),
    ]
    # On a slow arm the parts can outlast their shares of the time.
    fresh = VALIDATION / (1 - VALIDATION) * (spent + DT * sum(map(len, parts)))
    return np.vstack([*parts, _wander(middle, back, fresh, move, random)]) * bounds.farthest


def _spread(level: np.ndarray | float, back: np.ndarray) -> np.ndarray:
    """Levels from 0 to the highest, stretched over both sides of a channel that has two."""
    return level * (1 + back) - _HIGHEST * back


def _clock(duration: float) -> np.ndarray:
    """(rows, 1) [s]."""
    return np.arange(round(duration / DT))[:, None] * DT


def _hold(pose: np.ndarray, duration: float) -> np.ndarray:
    return np.tile(pose, (round(duration / DT), 1))


def _move(start: np.ndarray, end: np.ndarray, duration: float) -> np.ndarray:
    return start + smoothstep(_clock(duration) / duration) * (end - start)


def _through(poses: np.ndarray, duration: float) -> np.ndarray:
    each = duration / (len(poses) - 1)
    return np.vstack([_move(poses[i], poses[i + 1], each) for i in range(len(poses) - 1)])


def _groups(channels: int, most: float) -> np.ndarray:
    """(groups, channels) of 0 and 1: each channel alone if `most` allows, or else a few at once."""
    count, index = int(np.clip(most, 1, channels)), np.arange(channels)
    # Chambers that are likely in line go to different groups, or the arm would curl right up.
    group = (index + index // count * (count % 3 == 0)) % count
    return np.eye(count)[group].T


def _ramps(back: np.ndarray, duration: float, move: float) -> np.ndarray:
    """From one end to the other, for hysteresis loops and ballooning. Smaller loops come first."""
    channels, loops = len(back), duration / (2 * move)
    groups = _groups(channels, loops)
    rounds = int(np.clip(loops / len(groups), 1, 3))
    tops = np.vstack([groups * _HIGHEST * (i + 1) / rounds for i in range(rounds)])
    poses = np.zeros((2 * len(tops) + 1, channels))
    poses[1::2], poses[2::2] = tops, -back * tops
    ramps = _through(poses, max(duration, 2 * move))
    return np.vstack([ramps, _move(poses[-1], poses[0], move)]) if poses[-1].any() else ramps


def _poses(
    back: np.ndarray, duration: float, move: float, random: np.random.Generator
) -> np.ndarray:
    """All channels at once, for their coupling. Each visits every level once."""
    channels, count = len(back), max(int(duration / move), 2)
    levels = np.transpose([random.permutation(count) for _ in range(channels)]) / (count - 1)
    poses = np.vstack([np.zeros(channels), _spread(0.9 * _HIGHEST * levels, back)])
    return _through(poses, max(duration, count * move))


def _creep(
    start: np.ndarray, end: np.ndarray, back: np.ndarray, duration: float, move: float
) -> np.ndarray:
    """A long hold, far from the pose before it."""
    pose = _spread(np.where(start < _spread(0.4, back), 0.7, 0.1), back)
    held = _hold(pose, max(duration - 2 * move, 2.0))
    return np.vstack([_move(start, pose, move), held, _move(pose, end, move)])


def _steps(channels: int, duration: float, random: np.random.Generator) -> np.ndarray:
    """Each channel steps up once and down once, so its ringing stays within two steps' size."""
    groups = _groups(channels, duration / 1.4)
    poses = _STEP * np.cumsum(np.vstack([groups, -groups]), axis=0)
    waits = random.uniform(0.8, 1.2, len(poses))  # uneven, so as not to resonate
    waits *= duration / waits.sum()
    return np.vstack([_hold(pose, wait) for pose, wait in zip(poses, waits, strict=True)])


def _chirps(
    channels: int, duration: float, frequency: float, random: np.random.Generator
) -> np.ndarray:
    """Up through the lowest modes' frequencies and, given the time, down with other phases."""
    # An arm file leaves out hoses, markers and fittings, so it tends to guess too high.
    low, high = min(frequency / 3.5, 1.5), min(4 * frequency, _FASTEST)
    cone = math.tau / 3 * np.arange(channels)
    if duration < 10:
        return _chirp(low, high, duration, cone)
    mixed = random.uniform(0, math.tau, channels)
    up, down = _chirp(low, high, duration / 2, cone), _chirp(high, low, duration / 2, mixed)
    return np.vstack([up, down])


def _chirp(first: float, last: float, duration: float, phases: np.ndarray) -> np.ndarray:
    """From one frequency to another [Hz], at a size that is safe wherever the resonance lies."""
    times, rate = _clock(duration), math.log(last / first) / duration
    frequency = first * np.exp(rate * times)
    gain = np.minimum(1.17 * math.pi * np.sqrt(frequency / abs(rate)), 0.5 / _LEAST_DAMPING)
    fade = smoothstep(np.minimum(times, duration - times) / (0.1 * duration))
    return _RESONANCE / gain * fade * np.sin(math.tau * (frequency - first) / rate + phases)


def _wander(
    start: np.ndarray, back: np.ndarray, duration: float, move: float, random: np.random.Generator
) -> np.ndarray:
    """Drifting loops that never stop, as on a tracked path, and then down to rest."""
    times, channels = _clock(duration), len(start)
    lap = max(3.5 * move, 6.0)
    loops = 0.22 * np.sin(math.tau * (times / lap + np.arange(channels) / 3))
    periods, phases = lap * random.uniform(1.3, 3, channels), random.random(channels)
    path = _spread(0.4 + loops + 0.15 * np.sin(math.tau * (times / periods + phases)), back)
    blend = min(move, duration / 2.5)
    venting = smoothstep((duration - 0.4 - times) / blend)
    return venting * (start + smoothstep(times / blend) * (path - start))
