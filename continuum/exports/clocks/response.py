"""Motion as a quadratic function of lagged pressures: enough of an arm to tell the time by."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, signal

FLOOR = 1e-3  # of the variance: keeps a stretch at rest from passing for a perfect match
_MOST_ROWS = 3000
_CREEP = 3.0  # [s]


class Timing(NamedTuple):
    start: float  # the pressures' time at the motion's time 0 [s]
    drift: float  # [s/s]
    lag: float  # the arm's time constant [s]
    swing: float = 0.0  # the inverse of its natural frequency [s/rad]
    damping: float = 0.0  # its damping ratio


class Response:
    """`motion` (n, d) at `times`, and `inputs` (m, k) every `step` from 0, both near unit size."""

    def __init__(
        self, times: np.ndarray, motion: np.ndarray, inputs: np.ndarray, step: float
    ) -> None:
        self._times, self._motion, self._inputs, self._step = times, motion, inputs, step

    def refine(self, start: float, drift: float) -> Timing:
        """The best timing near this one, at this drift, for an arm that only lags."""
        guess = Timing(start - 0.05, drift, 0.05)
        return self._fit(guess, ["start", "lag"], _thinned(self._covered(guess)))[1]

    def polish(self, timing: Timing, most_drift: float) -> Timing:
        """With the arm's swing, which would pass for a delay, and any drift up to `most_drift`.

        Either can mimic other faults of so plain a model, so each must earn its place.
        """
        rows = _thinned(self._covered(timing))
        free, drift = ["start", "lag"], ["drift"] if most_drift else []
        cost, best = self._fit(timing, free + drift, rows)
        guesses = [
            best._replace(start=best.start + early * swing, lag=0.05, swing=swing, damping=0.25)
            for swing in np.geomspace(0.025, 0.4, 9)
            for early in (0.5, 1, 1.5, 2)
        ]
        guess = min(guesses, key=lambda each: (self._change_errors(each, rows) ** 2).sum())
        swinging = self._fit(guess, [*free, "swing", "damping", *drift], rows)
        if swinging[0] < 0.9 * cost:
            (cost, best), free = swinging, [*free, "swing", "damping"]
        if not most_drift:
            return best
        middle = best.start + best.drift * self._times[rows].mean()
        steady_cost, steady = self._fit(best._replace(start=middle, drift=0), free, rows)
        return best if cost < 0.8 * steady_cost and abs(best.drift) < 2 * most_drift else steady

    def _fit(self, guess: Timing, free: list[str], rows: np.ndarray) -> tuple[float, Timing]:
        """The cost and the timing, with the fields named in `free` fitted."""
        span = np.ptp(self._times[rows]) + self._step
        scales = np.array([0.1 / span if name == "drift" else 0.1 for name in free])

        def timing(steps: np.ndarray) -> Timing:
            changes = zip(free, (steps - 1) * scales, strict=True)
            return guess._replace(**{name: getattr(guess, name) + by for name, by in changes})

        found = optimize.least_squares(
            lambda steps: self._change_errors(timing(steps), rows).ravel(),
            np.ones(len(free)),
            ftol=1e-3,
            max_nfev=25,
        )
        return found.cost, timing(found.x)

    def unexplained(self, timing: Timing, rows: np.ndarray | None = None) -> float:
        """The share of the motion's variance, over these rows or all that the pressures cover."""
        rows = _thinned(self._covered(timing) if rows is None else rows)
        times, motion = self._times[rows], self._motion[rows]
        x, slow = self._lagged(timing, times), self._lagged(timing._replace(lag=_CREEP), times)
        left = _left_over(np.column_stack([np.ones(len(x)), x, x**2, slow]), motion)
        return float((left**2).mean(0).sum() / (motion.var(0).sum() + 1e-12))

    def evidence(self, timing: Timing) -> float:
        """Grows with the fit and with the overlap."""
        return -len(self._covered(timing)) * np.log(self.unexplained(timing) + FLOOR)

    def rules_out(self, best: Timing, rival: Timing) -> bool:
        """Whether the rival fits clearly worse, on the same rows if they share enough."""
        shared = np.intersect1d(self._covered(rival), self._covered(best))
        levels, changes = [], []
        for timing in (best, rival):
            rows = shared if len(shared) > len(self._covered(best)) / 3 else self._covered(timing)
            levels.append(self.unexplained(timing, rows) + FLOOR)
            changes.append((self._change_errors(timing, _thinned(rows)) ** 2).sum() + FLOOR)
        return levels[1] > 2 * levels[0] or changes[1] > 1.4 * changes[0]

    def _change_errors(self, timing: Timing, rows: np.ndarray) -> np.ndarray:
        """(len(rows), d), relative to the size of all the changes.

        Changes over a short time mark instants, while levels also hold creep and hysteresis.
        """
        times, motion = self._times[rows], self._motion[rows]
        later = np.searchsorted(times, times + min(0.3, np.ptp(times) / 20)).clip(0, len(rows) - 1)
        x, changes = self._lagged(timing, times), motion[later] - motion
        x = np.hstack([x, x**2])
        return _left_over(x[later] - x, changes) / (np.linalg.norm(changes) + 1e-12)

    def _covered(self, timing: Timing) -> np.ndarray:
        at = timing.start + self._times * (1 + timing.drift)
        return np.flatnonzero((at >= 0) & (at <= len(self._inputs) * self._step))

    def _lagged(self, timing: Timing, times: np.ndarray) -> np.ndarray:
        """(len(times), k)."""
        keep, inputs = np.exp(-self._step / max(abs(timing.lag), 1e-6)), self._inputs
        lagged = signal.lfilter([1 - keep], [1, -keep], inputs - inputs[0], axis=0)
        if timing.swing:  # a mass on a spring, by the bilinear transform
            k, damping = 2 * abs(timing.swing) / self._step, abs(timing.damping)
            poles = [k**2 + 2 * damping * k + 1, 2 - 2 * k**2, k**2 - 2 * damping * k + 1]
            lagged = signal.lfilter([1, 2, 1], poles, lagged, axis=0)
        at = (timing.start + times * (1 + timing.drift)) / self._step
        row = at.clip(0, len(inputs) - 2).astype(int)
        return lagged[row] + (at - row).clip(0, 1)[:, None] * (lagged[row + 1] - lagged[row])


def _thinned(rows: np.ndarray) -> np.ndarray:
    return rows[:: len(rows) // _MOST_ROWS + 1]


def _left_over(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return y - x @ np.linalg.solve(x.T @ x + 1e-9 * len(x) * np.eye(x.shape[1]), x.T @ y)
