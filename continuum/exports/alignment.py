"""Matching a tracker's clock to a pressure log's, with no model of the arm.

At the right offset, the motion is nearly a linear function of the pressures. Every offset is scored
that way at once, by correlation. The best is refined with the arm's lag as a further unknown, so
that the lag stays in the log for calibration to find.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage, optimize, signal

from continuum.errors import InputError
from continuum.files.log import Log

_MOST_DRIFT = 5e-3  # an Arduino's ceramic resonator
_LEAST_OVERLAP = 0.5  # of the shorter recording
_LEAST_EXPLAINED = 0.6
_RIVAL = 1.5  # another offset is as good if it leaves less than this many times as much unexplained
_FLOOR = 1e-3  # of the variance: keeps a stretch at rest from passing for a perfect match
_REMEDY = "Give --offset SECONDS: the pressures' time less the tracker's, at one instant."

Signal = Callable[[np.ndarray], np.ndarray]  # (n,) times to (n, channels)


class Match(NamedTuple):
    offset: float  # the pressures' clock less the tracker's, at the log's first row [s]
    drift: float  # how much faster the pressures' clock runs [s/s]
    explained: float  # the share of the motion's variance


class _Scores(NamedTuple):
    """For each offset, at one drift."""

    drift: float
    starts: np.ndarray  # the pressures' time at the log's first row, from their first [s]
    unexplained: np.ndarray
    overlap: np.ndarray  # in steps

    @property
    def evidence(self) -> np.ndarray:
        return -self.overlap * np.log(self.unexplained)


def align(log: Log, clock: np.ndarray, pressures: Signal, drift: float | None) -> Match:
    """`clock` (m,) holds the pressures' own times [s]. A `drift` that is given is kept."""
    motion = log.angle[:, None] if log.tip is None else log.tip
    seen = np.isfinite(motion).all(1)
    times, motion = (log.times - log.times[0])[seen], motion[seen]
    spans = np.ptp(times) if seen.any() else 0.0, clock[-1] - clock[0]
    if seen.sum() < 20 or min(spans) < 1:
        raise InputError(f"{log.source}: too short to match to the pressures. {_REMEDY}")
    motion = ndimage.median_filter(motion, size=(3, 1), mode="nearest")  # against stray points
    step = max(min(0.05, min(spans) / 200), min(spans) / 4000, max(spans) / 40_000)
    fine = max(min(step / 4, 0.005), spans[1] / 400_000)
    inputs = pressures(clock[0] + np.arange(0, spans[1], fine))
    inputs = inputs[:, np.ptp(inputs, axis=0) > 0]
    if not inputs.size or not np.ptp(motion, axis=0).any():
        raise InputError(f"{log.source}: the tip or the pressures never change. {_REMEDY}")
    inputs = (inputs - inputs.mean(0)) / inputs.std(0).max()
    motion = (motion - motion.mean(0)) / motion.std(0).max()

    count = int(_MOST_DRIFT * min(spans) / (2 * step))
    drifts = np.arange(-count, count + 1) * 2 * step / min(spans) if drift is None else [drift]
    binned, _ = _means(np.arange(len(inputs)) * fine, inputs, step)
    tried = (_score(times, motion, binned, step, each) for each in drifts)
    scores = max(tried, key=lambda each: each.evidence.max())
    peaks = _peaks(scores, step, log.source)
    matches = [
        _refine(times, motion, inputs, fine, scores.starts[peak], scores.drift, step, drift is None)
        for peak in peaks
    ]
    zero = clock[0] - log.times[0]
    matches = [match._replace(offset=match.offset + zero) for match in matches]
    return _clear_best(matches, scores.overlap[peaks], step, log.source)


def _means(times: np.ndarray, values: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """The mean of (n, k) in each step from time 0, and whether the step holds any row."""
    bins = np.rint(times / step).astype(int)
    counts = np.bincount(bins)
    sums = np.column_stack([np.bincount(bins, column) for column in values.T])
    return sums / np.maximum(counts, 1)[:, None], 1.0 * (counts > 0)


def _score(
    times: np.ndarray, motion: np.ndarray, inputs: np.ndarray, step: float, drift: float
) -> _Scores:
    """Least squares of the motion on the inputs, over the overlap at each offset."""
    y, seen = _means(times * (1 + drift), motion, step)
    x = np.column_stack([np.ones(len(inputs)), inputs])
    lags = np.arange(1 - len(y), len(x))
    size = fft.next_fast_len(len(lags), real=True)

    def sums(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """(lags, i, j): the sum over t of a[t + lag, i] b[t, j]."""
        spectra = fft.rfft(a, size, axis=0)[:, :, None] * fft.rfft(b, size, axis=0).conj()[:, None]
        return fft.irfft(spectra, size, axis=0)[lags]

    counts = sums(x[:, :1], seen[:, None])[:, 0, 0]
    enough = counts >= max(_LEAST_OVERLAP * counts.max(), 2 * x.shape[1])
    lags, counts = lags[enough], counts[enough]
    if not len(lags):
        return _Scores(drift, np.zeros(1), np.ones(1), np.zeros(1))
    xx = np.stack([sums(x * column[:, None], seen[:, None])[..., 0] for column in x.T], axis=1)
    xy = sums(x, y)
    yy = sums(x[:, :1], (y**2).sum(1, keepdims=True))[:, 0, 0]
    ridge = 1e-6 * counts[:, None, None] * np.eye(x.shape[1])
    left = yy - (xy * np.linalg.solve(xx + ridge, xy)).sum((1, 2))
    total = yy - (xy[:, 0] ** 2).sum(1) / counts
    floor = _FLOOR * counts
    unexplained = ((left + floor) / (total + floor)).clip(1e-9, 1)
    return _Scores(drift, lags * step, unexplained, counts)


def _peaks(scores: _Scores, step: float, source: str) -> list[int]:
    """The few offsets worth a closer look, the best first."""
    left, evidence = scores.unexplained, scores.evidence
    least = left[evidence.argmax()]
    if 1 - least < _LEAST_EXPLAINED:
        raise InputError(
            f"{source}: at no offset do the pressures explain more than {1 - least:.0%} of the "
            f"motion. Are the files of one run, and their times in the right units? {_REMEDY}"
        )
    # Neighbouring offsets belong to one match until the fit between them gets clearly worse.
    stretches, count = ndimage.label(left < min(3 * least + 0.03, (1 + least) / 2))
    near = (left < 1.2 * least) & (stretches == stretches[evidence.argmax()])
    if np.ptp(scores.starts[near]) > max(3.0, 6 * step):
        raise InputError(f"{source}: the motion is too even to match the clocks by. {_REMEDY}")
    peaks = [at for (at,) in ndimage.maximum_position(evidence, stretches, range(1, count + 1))]
    return sorted(peaks, key=lambda peak: -evidence[peak])[:4]


def _clear_best(matches: list[Match], overlaps: np.ndarray, step: float, source: str) -> Match:
    left = 1 - np.array([match.explained for match in matches]) + _FLOOR
    best = int((overlaps * np.log(left)).argmin())
    offsets = [
        match.offset
        for index, match in enumerate(matches)
        if left[index] < _RIVAL * left[best]
        and (index == best or abs(match.offset - matches[best].offset) > 2 * step)
    ]
    if len(offsets) > 1:
        listed = ", ".join(f"{offset:.3f}" for offset in offsets)
        raise InputError(
            f"{source}: the clocks cannot be matched, as the motion repeats: offsets of {listed} s "
            f"fit about equally. {_REMEDY}"
        )
    return matches[best]


def _refine(
    times: np.ndarray,
    motion: np.ndarray,
    inputs: np.ndarray,
    fine: float,
    start: float,
    drift: float,
    step: float,
    find_drift: bool,
) -> Match:
    """With both clocks counted from their first rows. `inputs` (m, k) are `fine` seconds apart."""
    on_clock = start + times * (1 + drift)
    inside = np.flatnonzero((on_clock >= 0) & (on_clock <= len(inputs) * fine))
    inside = inside[:: len(inside) // 4000 + 1]
    times, motion = times[inside], motion[inside]
    middle, span = times.mean(), np.ptp(times)
    # Changes over a short time mark instants, while levels also hold creep and hysteresis.
    later = np.searchsorted(times, times + min(0.3, span / 20)).clip(max=len(times) - 1)
    changes = motion[later] - motion

    def features(shift: float, lag: float, stretch: float) -> np.ndarray:
        keep = np.exp(-fine / max(abs(lag), 1e-6))
        lagged = signal.lfilter([1 - keep], [1, -keep], inputs - inputs[0], axis=0) + inputs[0]
        at = (shift + times + stretch * (times - middle) / span) / fine
        row = at.clip(0, len(inputs) - 2).astype(int)
        x = lagged[row] + (at - row).clip(0, 1)[:, None] * (lagged[row + 1] - lagged[row])
        return np.column_stack([np.ones(len(x)), x, x**2])

    def left_over(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return y - x @ np.linalg.solve(x.T @ x + 1e-9 * len(x) * np.eye(x.shape[1]), x.T @ y)

    def fit(guess: list[float], *fixed: float) -> optimize.OptimizeResult:
        def residuals(unknowns: np.ndarray) -> np.ndarray:
            x = features(*unknowns, *fixed)
            return left_over(x[later] - x, changes).ravel()

        return optimize.least_squares(residuals, guess, x_scale=step, ftol=1e-4, max_nfev=25)

    shift, stretch = start + drift * middle, drift * span
    steady = fit([shift - 0.05, 0.05], 0.0 if find_drift else stretch)
    found = [*steady.x, 0.0 if find_drift else stretch]
    if find_drift:
        # A lag that varies with the pressure can mimic a little drift, so it must earn its place.
        free = fit([*(steady.x if not stretch else [shift - 0.05, 0.05]), stretch])
        if free.cost < 0.93 * steady.cost and abs(free.x[2]) < 2 * _MOST_DRIFT * span:
            found = list(free.x)
    unexplained = (left_over(features(*found), motion) ** 2).mean(0).sum() / motion.var(0).sum()
    drift = found[2] / span
    return Match(float(found[0] - drift * middle), float(drift), float(1 - unexplained))
