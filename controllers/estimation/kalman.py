"""A Kalman filter that takes out-of-sequence measurements, by reprocessing its recent past.

    predict   x = A x,    P = A P A^T + Q
    update    K = P H^T (H P H^T + R)^-1,    x = x + K (y - H x),    P = P - K H P

A late reading is put in at its capture time, and every later step is worked out again (MathWorks,
out-of-sequence measurements). The last few covariances wait until a reading needs them, as one that
is still on its way would change them anyway.

Products are written with `dot`, which at these sizes takes half as long as `@`.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

MEMORY = 1.0  # readings older than this are not used [s]
_WAITING = 4  # the most ticks whose covariances wait


class Measurement(NamedTuple):
    """`rows` @ state = `value`, with errors of the covariance `noise`."""

    rows: np.ndarray
    value: np.ndarray
    noise: np.ndarray


class Gaussian(NamedTuple):
    """What is believed of a state (n,)."""

    mean: np.ndarray
    covariance: np.ndarray


class Innovation(NamedTuple):
    """How far a measurement of k numbers is from what was expected."""

    value: np.ndarray  # (k,): v = y - H x
    information: np.ndarray  # (k, k): the inverse of its covariance
    crossed: np.ndarray  # (k, n): H P

    @classmethod
    def of(cls, belief: Gaussian, measured: Measurement) -> "Innovation":
        rows, value, noise = measured
        crossed = rows.dot(belief.covariance)
        return cls(value - rows.dot(belief.mean), inverse(crossed.dot(rows.T) + noise), crossed)

    def applied_to(self, belief: Gaussian) -> Gaussian:
        """The belief that it was taken against, after the measurement."""
        gain = self.information.dot(self.crossed).T
        covariance = belief.covariance - gain.dot(self.crossed)
        return Gaussian(belief.mean + gain.dot(self.value), 0.5 * (covariance + covariance.T))


def updated(belief: Gaussian, measured: Measurement) -> Gaussian:
    """After a measurement."""
    return Innovation.of(belief, measured).applied_to(belief)


def inverse(matrix: np.ndarray) -> np.ndarray:
    """A 3 x 3 one is its adjugate over its determinant, which is far quicker than LAPACK."""
    if len(matrix) != 3:
        return np.linalg.inv(matrix)
    (a, b, c), (d, e, f), (g, h, i) = matrix.tolist()
    adjugate = [
        [e * i - f * h, c * h - b * i, b * f - c * e],
        [f * g - d * i, a * i - c * g, c * d - a * f],
        [d * h - e * g, b * g - a * h, a * e - b * d],
    ]
    return np.array(adjugate) / (a * adjugate[0][0] + b * adjugate[1][0] + c * adjugate[2][0])


@dataclasses.dataclass
class Tick:
    """One moment. The state's last entry is always 1, so that every relation is a matrix."""

    time: float
    outputs: np.ndarray  # (k, n): all that can be measured
    transition: np.ndarray  # (n, n) from the tick before
    process_noise: np.ndarray  # (n, n): the covariance that was added on the way
    change: np.ndarray  # (k, n): of the outputs on the way, in terms of the state before
    belief: Gaussian  # after its measurements. Read it through `Filter.belief`
    measurements: tuple[Measurement, ...] = ()  # taken between this tick and the next


class Filter:
    """The `ticks` of the last MEMORY seconds, oldest first. Times are in seconds."""

    def __init__(self, time: float, outputs: np.ndarray, prior: Gaussian) -> None:
        unit = np.eye(len(prior.mean))
        self.ticks = [Tick(time, outputs, unit, 0 * unit, 0 * outputs, prior)]
        self._current = 0  # the last tick whose belief has been worked out
        self._measured = 0  # the last that has a measurement
        self._updated: list[int] = []  # those whose new measurements have yet to reach later ones

    def append(
        self, time: float, transition: np.ndarray, noise: np.ndarray, outputs: np.ndarray
    ) -> None:
        """One more tick."""
        ticks, last = self.ticks, self.ticks[-1]
        if len(ticks) > 1 and ticks[1].time < time - MEMORY:
            self.belief(1)
            del ticks[0]
            self._current, self._measured = self._current - 1, self._measured - 1
        change = outputs.dot(transition) - last.outputs
        ticks.append(Tick(time, outputs, transition, noise, change, last.belief))

    def index_at(self, time: float) -> int:
        """Of the tick before `time`. It is never the last."""
        index = len(self.ticks) - 2
        while index and self.ticks[index].time > time:
            index -= 1
        return index

    def outputs_at(self, index: int, time: float) -> np.ndarray:
        """(k, n): at a `time` between a tick and the next, in terms of that tick's state."""
        before, after = self.ticks[index : index + 2]
        share = min(max((time - before.time) / (after.time - before.time), 0.0), 1.0)
        return before.outputs + share * after.change

    def rates(self, index: int) -> np.ndarray:
        """(k,): of the outputs, between a tick and the next."""
        before, after = self.ticks[index : index + 2]
        return after.change.dot(self.belief(index).mean) / (after.time - before.time)

    def belief(self, index: int) -> Gaussian:
        """At a tick. Updates of earlier ticks count once they have been `reprocess`ed."""
        while self._current < index:
            mean, covariance = self.ticks[self._current].belief
            self._current += 1
            tick = self.ticks[self._current]
            covariance = tick.transition.dot(covariance).dot(tick.transition.T)
            tick.belief = Gaussian(tick.transition.dot(mean), covariance + tick.process_noise)
            for measured in tick.measurements:
                tick.belief = updated(tick.belief, measured)
        return self.ticks[index].belief

    def reprocess(self) -> np.ndarray:
        """Carry the updates forward. Returns the mean (n,) at the last tick."""
        self._current, self._updated = min([self._current, *self._updated]), []
        index = max(self._current, self._measured, len(self.ticks) - 1 - _WAITING)
        mean = self.belief(index).mean
        for tick in self.ticks[index + 1 :]:
            mean = tick.transition.dot(mean)
        return mean

    def update(self, index: int, measured: Measurement, innovation: Innovation) -> None:
        """The `innovation` is that of the measurement against the tick's present belief."""
        tick = self.ticks[index]
        tick.belief = innovation.applied_to(self.belief(index))
        tick.measurements += (measured,)
        self._measured = max(index, self._measured)
        self._updated.append(index)

    def inflate(self, index: int, added: np.ndarray) -> None:
        """Add (n, n) to the covariance from a tick on, as after an abrupt change."""
        tick, (mean, covariance) = self.ticks[index], self.belief(index)
        tick.process_noise = tick.process_noise + added
        tick.belief, self._current = Gaussian(mean, covariance + added), index
