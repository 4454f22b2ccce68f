"""Modal superposition (Ansys manual, residual vector method), expressed in pressures.

About a pose, mode m answers a unit step as a damped oscillator does, and at time t still lacks the
share k_m(t) of it. So under effective pressures p(t), the moving arm is where it would rest under

    p_equivalent(t) = p(t) - sum over m of P_m integral of k_m(t - s) dp(s)

The participation matrix P_m turns a change of pressures into those whose static deflection best
matches mode m's share of the response. One last term, which only lags, stands for all higher modes.
Each sample uses the modes of a pose near its own, so frequencies follow the bend.

A force on the tip excites the same modes. What they lack of it is expressed in pressures too, and
the force itself only lags, as the higher modes do.
"""

import contextlib
import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from continuum.calibration.rest import Statics
from continuum.calibration.samples import Samples
from continuum.mechanics.actuation import stiffened
from continuum.mechanics.body import Body
from continuum.models import LinearModel, natural_modes

_MODES = 6
_TIP_WEIGHT = 10.0  # in matching a mode by a static deflection, against the whole arm's 1
_SOFTEST = 0.05  # retuning leaves this share of omega^2, so that no mode becomes unstable
_LONGEST = 40  # periods that a step is remembered for. Fewer would pass for damping of about 1%
_DECAYED = 6  # time constants, after which 0.25% of a step is left
_MOST_TAPS = 1500
_LARGE_WINDOW = 15_000  # numbers: smaller ones are copied, so that a pose's samples are one product


class Tuning(NamedTuple):
    """What changes the response in time without new modes being found."""

    stiffness: float  # elasticity over inertia, against that of the body whose modes are known
    damping: float  # likewise, a factor on the viscosity over the elasticity
    delay: float  # [s]
    force_delay: float = 0.0  # [s]


class Modes(NamedTuple):
    """M modes about each of A poses, of a body with the given elasticity and viscosity."""

    poses: np.ndarray  # (A, inputs): as `Statics` takes them
    omega_squared: np.ndarray  # (A, M) [1/s^2]
    damping: np.ndarray  # (A, M): twice the rate of decay [1/s]
    participation: np.ndarray  # (A, M + 1, channels, channels): they sum to the identity
    by_force: np.ndarray  # (A, M + 1, channels, 3): the same for a force. They sum to zero [Pa/N]
    elastic: float  # as `elasticity` gives it [1/s^2]
    viscous_share: float  # likewise
    retardation: float  # the viscosity over all of that elasticity [s]

    def kernels(self, tuning: Tuning, periods: float, tick: float) -> np.ndarray:
        """(A, M + 1, taps): the mean of k_m over each `tick` [s] since a step.

        Ringing is faded out over so many `periods`. With few, the fit has few local minima.
        """
        # Viscosity is in proportion to elasticity, which tells that from gravity's part.
        added = self.damping / self.retardation * (tuning.stiffness - 1)
        omega_squared = np.maximum(self.omega_squared + added, _SOFTEST * self.omega_squared)
        damping = self.damping * tuning.stiffness * tuning.damping
        split = np.sqrt(damping**2 / 4 - omega_squared + 1e-6j)  # never a double pole
        slow, fast = -damping / 2 + split, -damping / 2 - split
        fade_time = min(periods, _LONGEST) * 2 * np.pi / np.sqrt(omega_squared)
        lag = max(self.retardation * tuning.damping, 1e-6)
        faded_by = 2 * fade_time + damping / omega_squared * _DECAYED
        memory = max(np.minimum(_DECAYED / -slow.real, faded_by).max(), _DECAYED * lag)
        taps = min(int(memory / tick) + 2, _MOST_TAPS)
        rates = tick * np.stack([slow, fast], axis=-1)
        shares = np.stack([fast, -slow], axis=-1) / (fast - slow)[..., None]
        ringing = _exponentials(shares * np.expm1(rates) / rates, rates, taps)
        t = tick * np.arange(taps + 1)
        fade = np.where(damping**2 < 2 * omega_squared, 1.5 / fade_time**2, 0.0)[..., None]
        higher = np.tile(np.diff(-lag * np.exp(-t / lag)) / tick, (len(self.poses), 1, 1))
        return np.concatenate([ringing * np.exp(-fade * t[:-1] ** 2), higher], axis=1)


def _exponentials(weights: np.ndarray, rates: np.ndarray, count: int) -> np.ndarray:
    """(..., count): the real part of weights exp(rates i) for i from 0, summed over a last axis.

    With i = a side + b, that is a product of two small tables, and takes few complex exponentials.
    """
    side = math.isqrt(count) + 1
    coarse = weights[..., None, :] * np.exp(side * np.arange(side)[:, None] * rates[..., None, :])
    fine = np.exp(rates[..., None] * np.arange(side))
    return (coarse @ fine).real.reshape(*rates.shape[:-1], -1)[..., :count]


def elasticity(body: Body, poses: np.ndarray) -> tuple[float, float]:
    """The elastic part of the lowest omega^2 [1/s^2], amid (A, inputs) poses.

    Then the share of it that is the section's. The rest is the chambers', which has no viscosity.
    """
    section = body.fundamental_mode().elastic
    if body.has_only_pistons:
        return section, 1.0
    whole = stiffened(body, poses.mean(0)[: body.hoses.shape[1]]).fundamental_mode().elastic
    return whole, section / whole


def modes_about(body: Body, statics: Statics, poses: np.ndarray) -> Modes:
    """Of the body that has these `statics`, about (A, inputs) poses. Unstable ones get no modes."""
    elastic, share = elasticity(body, poses)
    retardation, channels = share * float(body.retardation.mean()), body.hoses.shape[1]

    def about(linear: LinearModel | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        with contextlib.suppress(np.linalg.LinAlgError, ValueError):
            if linear is not None:
                return _modal_analysis(linear)
        none = np.zeros((_MODES + 1, channels, channels + 3))
        return np.full(_MODES, elastic), np.full(_MODES, elastic * retardation), none

    found = map(about, statics.linearised(poses))
    omega_squared, damping, both = map(np.array, zip(*found, strict=True))
    participations = both[..., :-3], both[..., -3:]
    return Modes(poses, omega_squared, damping, *participations, elastic, share, retardation)


def _modal_analysis(linear: LinearModel) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    mass, damping, stiffness, actuation, output = linear
    omega, modes = natural_modes(mass, stiffness, _MODES)
    static, identity = np.linalg.solve(stiffness, actuation), np.eye(actuation.shape[1])
    # Least squares for the pressures whose static deflection is nearest to each mode.
    metrics = mass, output.T @ output
    whole, tip = (static.T @ each / np.trace(static.T @ each @ static) for each in metrics)
    matching = whole + _TIP_WEIGHT * tip
    pressures = np.linalg.solve(matching @ static + 1e-7 * identity, matching @ modes)
    # The marker is near enough to the tip to stand for it, in how a force excites the modes.
    forcing = modes.T @ np.hstack([actuation, output.T])
    participation = np.einsum("im,mc->mic", pressures / omega**2, forcing)
    higher = np.eye(*participation.shape[1:]) - participation.sum(0)
    return omega**2, (modes * (damping @ modes)).sum(0), np.vstack([participation, higher[None]])


def convolved(
    series: np.ndarray, kernels: np.ndarray, pose: np.ndarray, samples: Samples, delay: float
) -> np.ndarray:
    """(n, M + 1, ...): the integral of k_m dp at each sample, with the kernels of its `pose` (n,).

    `series` (T, ...) is p at every tick, and the samples show it after a `delay` [s].
    """
    backward = np.pad(kernels[..., ::-1], ((0, 0), (0, 0), (1, 1))).astype(series.dtype)
    taps, (ticks, fraction) = kernels.shape[-1] + 1, np.divmod(samples.delayed(delay), 1)
    changes = np.diff(series, axis=0).reshape(len(series) - 1, -1)
    # Before each excerpt nothing changed, for as long as the kernels remember.
    still = np.zeros((taps, changes.shape[1]), series.dtype)
    excerpts = np.split(changes, samples.starts[1:-1])
    changes = np.vstack([part for excerpt in excerpts for part in (still, excerpt)])
    firsts = ticks.astype(int) + 1 + taps * samples.excerpt
    found = np.empty((len(pose), kernels.shape[1], changes.shape[1]))
    if still.size > _LARGE_WINDOW:
        for row, (own, first, late) in enumerate(zip(pose, firsts, fraction.tolist(), strict=True)):
            kernel = (1 - late) * backward[own, :, 1:] + late * backward[own, :, :-1]
            found[row] = kernel @ changes[first : first + taps]
    else:
        windows = sliding_window_view(changes.T.copy(), taps, axis=1).swapaxes(0, 1)
        for own, kernel in enumerate(backward):
            rows = np.flatnonzero(pose == own)
            either = np.vstack([kernel[:, 1:], kernel[:, :-1]])  # for the ticks before and after
            both = windows[firsts[rows]].reshape(-1, taps) @ either.T
            both = both.reshape(len(rows), changes.shape[1], 2, len(kernel))
            before, after = both.transpose(2, 0, 3, 1)
            found[rows] = before + fraction[rows, None, None] * (after - before)
    return found.reshape(*found.shape[:2], *series.shape[1:])
