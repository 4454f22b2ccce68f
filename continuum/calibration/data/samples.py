"""Logs prepared for fitting: pressures on an even clock, and some readings along it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from continuum.arm.fitted import MAX_LEAD
from continuum.calibration.data.excerpts import Excerpt
from continuum.calibration.data.tracks import Layout, readings_of, spikes
from continuum.errors import InputError

FOLDS = 5
_BLOCKS = 20
_FEWEST_SAMPLES = 30
_MOST_TICKS = 40_000
_SMALLEST_SWING = 0.03  # of a channel's limit, for it to count as driven
_PER_SAMPLE = ("readings", "excerpt", "time", "place", "fold", "weight")


class Samples(NamedTuple):
    """n rows of readings in order of time, from excerpts that lie end to end on T ticks."""

    tick: float  # [s]
    program: np.ndarray  # (T, channels): the mean over the time since the tick before [Pa]
    starts: np.ndarray  # (excerpts + 1,): each one's first tick, where the arm is at rest, then T
    readings: np.ndarray  # (n, k) [m]
    excerpt: np.ndarray  # (n,): which
    time: np.ndarray  # (n,) on its log's clock [s]
    place: np.ndarray  # (n,): that time in ticks
    fold: np.ndarray  # (n,): stretches take turns. Single rows would be given away by neighbours
    weight: np.ndarray  # (n,): how much each adds to what the others say

    @property
    def held_out(self) -> np.ndarray:
        """(n,): every fifth stretch, the last included."""
        return self.fold == FOLDS - 1

    def take(self, most: int, among: np.ndarray | None = None) -> "Samples":
        """Up to `most` of the samples that `among` (n,) allows, spread by weight."""
        rows = np.arange(len(self.time)) if among is None else np.flatnonzero(among)
        if len(rows) > most:
            total = np.cumsum(self.weight[rows])
            marks = (np.arange(most) + 0.5) * total[-1] / most
            rows = rows[np.unique(np.searchsorted(total, marks))]
        return self._replace(**{name: getattr(self, name)[rows] for name in _PER_SAMPLE})


def driven_channels(excerpts: Sequence[Excerpt], limits: np.ndarray) -> np.ndarray:
    """(channels,): whether the logs move each enough to learn from. Raises if none is moved."""
    low, high = np.percentile(np.vstack([part.program for part in excerpts]), [0.5, 99.5], axis=0)
    driven = high - low > _SMALLEST_SWING * limits
    if not driven.any():
        raise InputError(
            f"{names_of(excerpts)}: too little motion to fit: no pressure changes by "
            f"{_SMALLEST_SWING:.0%} of its limit. Check the pressure unit, or record each channel "
            "over much of its range."
        )
    return driven


def names_of(excerpts: Sequence[Excerpt]) -> str:
    names = list(dict.fromkeys(part.log.source for part in excerpts))
    return ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more"


def samples_of(
    excerpts: Sequence[Excerpt], layout: Layout, limits: np.ndarray, tick: float, length: float
) -> Samples:
    """Every usable row. Raises InputError if there are too few.

    `tick` [s] is the finest clock that is needed, and `length` [m] the arm's.
    """
    duration = sum(part.log.times[-1] - part.log.times[0] for part in excerpts)
    seen = [_without_spikes(part, layout, length) for part in excerpts]
    count = sum(len(times) for times, _ in seen)
    if count < _FEWEST_SAMPLES or duration <= 0:
        raise InputError(
            f"{names_of(excerpts)}: too little to fit: {count} "
            f"{'angles' if layout.bends_toward else 'tip positions'} over {duration:g} s. "
            f"Record at least {_FEWEST_SAMPLES} while the arm moves."
        )
    tick = max(tick, duration / _MOST_TICKS)
    programs = [_on_ticks(part, tick) for part in excerpts]
    starts = np.cumsum([0, *map(len, programs)])
    excerpt = np.repeat(np.arange(len(excerpts)), [len(times) for times, _ in seen])
    time = np.concatenate([times for times, _ in seen])
    place = starts[excerpt] + (time - np.array([p.log.times[0] for p in excerpts])[excerpt]) / tick
    program = np.vstack(programs)
    return Samples(
        tick=tick,
        program=program,
        starts=starts,
        readings=np.vstack([readings for _, readings in seen]),
        excerpt=excerpt,
        time=time,
        place=place,
        fold=np.arange(count) * _BLOCKS // count % FOLDS,
        weight=_weights(program / limits, place, tick),
    )


def _without_spikes(part: Excerpt, layout: Layout, length: float) -> tuple[np.ndarray, np.ndarray]:
    times, readings = readings_of(part.log, layout)
    for columns in layout.tracks.values():
        readings[spikes(readings[:, columns], length), columns] = np.nan
    # A frame that is logged again says nothing new.
    times, rows = np.unique(times, return_index=True)
    kept = np.isfinite(readings[rows, 0]) & (times >= part.begin)
    return times[kept], readings[rows[kept]]


def _weights(shares: np.ndarray, place: np.ndarray, tick: float) -> np.ndarray:
    """A pose held for a long time says little more than one held briefly: n samples count as √n."""
    cells = np.round(10 * shares).astype(np.int8)
    # The near future counts too, as pressures may be logged late.
    history = np.hstack(
        [
            cells[(place - ago / tick).astype(int).clip(0, len(cells) - 1)]
            for ago in (-0.1, 0.1, 0.5)
        ]
    )
    _, cell, counts = np.unique(
        history.view(f"V{history.shape[1]}")[:, 0], return_inverse=True, return_counts=True
    )
    return counts[cell] ** -0.5


def _on_ticks(part: Excerpt, tick: float) -> np.ndarray:
    times = part.log.times - part.log.times[0]
    ticks = np.arange(int((times[-1] + MAX_LEAD) / tick) + 3) * tick
    times = np.append(times, ticks[-1])
    integral = np.cumsum(part.program * np.diff(times)[:, None], axis=0)
    means = np.diff([np.interp(ticks, times, np.append(0, column)) for column in integral.T]) / tick
    return np.vstack([part.program[0], means.T])
