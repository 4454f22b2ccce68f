"""From commanded pressures to effective pressures: those that the mechanics sees.

It is a block-oriented (Wiener) model. First come the effects of memory.py: the regulator's lag,
the hose's lag, hysteresis, any friction, and two Kelvin-Voigt elements of creep. A static map
follows:

    g = p - offset
    f = law(g) exp(coupling g)
    effective = f + sum over k of weight_k exp(-|f - centre_k|^2 / (2 width_k^2))

The law has a piecewise-linear slope, with knots of its own on each side of zero. The last term, the
learned residual, is a sum of Gaussian radial basis functions (SciPy manual, RBFInterpolator).
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.arm.description import Arm
from continuum.arm.fitted import FINE_THRESHOLDS, KNOTS, RADIAL_BASES
from continuum.mechanics import memory
from continuum.precision import in_float64

_GAPS = np.diff(KNOTS)[:, None]
MANY_CHANNELS = 32  # from here on, XLA vectorises over them if sums are written out


def _over_gaps(terms: Array) -> Array:
    if terms.shape[-1] < MANY_CHANNELS:
        return terms.sum(-2)
    return sum((terms[..., gap, :] for gap in range(1, len(_GAPS))), terms[..., 0, :])


class DriveState(NamedTuple):
    """Each is (channels,) [Pa]."""

    regulated: Array  # at the regulator's outlet
    chamber: Array
    plays: tuple[Array, ...]  # the internal states of the hysteresis and of the two creep elements
    quick_creep: Array
    creep: Array
    slip: memory.Slip | None  # of the friction, if there is any


class Drive(NamedTuple):
    """C is the number of channels. Few shapes depend on the calibration, so code is shared."""

    regulator_lag: Array  # () [s]
    lag: Array  # (C,) of the hose [s]
    venting: Array  # (): the factor on `lag` while a chamber returns toward zero
    has_vacuum: Array  # (): 1 or 0. Without one, a pressure below zero is only a sensor's error
    swelling: Array  # (): `lag` goes as the law's slope to this power
    delay: Array  # () [s]: a shift of the whole response, so applied by `simulate`, not by a step
    force_delay: Array  # () [s]: the same for a program's forces
    hysteresis: Array  # (): the weight of the play operator
    hysteresis_width: Array  # (): its threshold [Pa]
    fine_hysteresis: Array  # (0 to 2,): the weights of narrower ones, in series with it
    friction: Array  # (): as a share of the pressure. Empty if there is none, to cost nothing
    friction_width: Array  # () [Pa]
    creep: Array  # (): the weight of the slow Kelvin-Voigt element
    creep_time: Array  # () [s]
    quick_creep: Array  # (): the same for the fast one
    quick_creep_time: Array  # () [s]
    offset: Array  # (C,) [Pa]
    slopes: Array  # (C, knots): of the law, linear between the knots and constant beyond them
    vacuum_slopes: Array  # (C, knots): the same below zero, as factors on the first of `slopes`
    fitted_up_to: Array  # () [Pa]: the pressure of the last knot, above zero
    fitted_down_to: Array  # () [Pa]: and below zero
    coupling: Array  # (C, C): on the logarithm of the row's force, of the column's pressure [1/Pa]
    rbf_centres: Array  # (RADIAL_BASES, C) [Pa]
    rbf_inputs: Array  # (RADIAL_BASES, C): 1 for each channel that the distance is over, else 0
    rbf_widths: Array  # (RADIAL_BASES,) [Pa]
    rbf_weights: Array  # (C, RADIAL_BASES) [Pa]

    @in_float64
    def static_map(self, pressures: Array) -> Array:
        """The effective pressures once every lag has died away: (..., C) -> (..., C) [Pa]."""
        return self.with_residual(self.coupled(self.law(pressures), pressures))

    def law(self, pressures: Array) -> Array:
        """(..., C): law(g), which each channel has to itself [Pa]."""
        gauge = pressures - self.offset
        first, rises, end, beyond, crossed = self._along_law(gauge)
        return first * gauge + end * _over_gaps(rises * crossed * (beyond - crossed * _GAPS / 2))

    def coupled(self, law: Array, pressures: Array) -> Array:
        """(..., C): f, from the `law` at these pressures [Pa]."""
        return law * jnp.exp((self.coupling * (pressures - self.offset)[..., None, :]).sum(-1))

    def bases(self, f: Array) -> Array:
        """(..., bases): those of the learned residual."""
        distances = (self.rbf_inputs * (f[..., None, :] - self.rbf_centres) ** 2).sum(-1)
        return jnp.exp(-distances / (2 * self.rbf_widths**2))

    def with_residual(self, f: Array) -> Array:
        """(..., C): the effective pressures [Pa]."""
        return f + (self.rbf_weights * self.bases(f)[..., None, :]).sum(-1)

    @in_float64
    def law_slope(self, pressures: Array) -> Array:
        """(..., C): the slope of each channel's pressure law."""
        first, rises, _, _, crossed = self._along_law(pressures - self.offset)
        return first + _over_gaps(rises * crossed)

    @property
    def reach(self) -> float:
        """The farthest knot from zero, either way [Pa]. Not for use under jit."""
        return max(float(self.fitted_up_to), -float(self.fitted_down_to))

    def is_identity(self) -> bool:
        """Whether `static_map` changes nothing. Not for use under jit."""
        slopes = np.array([self.slopes, self.vacuum_slopes])
        added = self.offset, slopes - 1, self.coupling, self.rbf_weights
        return not any(np.asarray(part).any() for part in added)

    def trimmed(self) -> "Drive":
        """The same map, without the padding of the learned residual. Not for use under jit."""
        used = np.flatnonzero(np.asarray(self.rbf_weights).any(0))
        half = RADIAL_BASES // 2  # so that there are few shapes to compile for
        count = math.ceil((used.max(initial=-1) + 1) / half) * half
        drive: Any = Drive._make(np.asarray(leaf) for leaf in self)
        return drive._replace(
            rbf_centres=drive.rbf_centres[:count],
            rbf_inputs=drive.rbf_inputs[:count],
            rbf_widths=drive.rbf_widths[:count],
            rbf_weights=drive.rbf_weights[:, :count].copy(),
        )

    def _along_law(self, gauge: Array) -> tuple[Array, Array, Array, Array, Array]:
        """On each pressure's side of zero: the first slope, its rises, and the last knot [Pa].

        Then how far past the start of each gap between knots it is, and the share crossed. What
        each gap has is (..., gaps, C).
        """
        sucks, vacuum_slopes = gauge < 0, self.slopes[:, :1] * self.vacuum_slopes
        slopes = jnp.where(sucks[..., None, :], vacuum_slopes.T, self.slopes.T)
        end = jnp.where(sucks, self.fitted_down_to, self.fitted_up_to)
        beyond = (gauge / end)[..., None, :] - np.array(KNOTS[:-1])[:, None]
        crossed = jnp.clip(beyond / _GAPS, 0.0, 1.0)
        return slopes[..., 0, :], jnp.diff(slopes, axis=-2), end, beyond, crossed

    def rest(self, pressures: Array) -> DriveState:
        """The state after holding (C,) pressures [Pa] for ever."""
        slip = memory.Slip(pressures, pressures) if self.friction.size else None
        plays = (pressures,) * (1 + len(self.fine_hysteresis))
        return DriveState(pressures, pressures, plays, pressures, pressures, slip)

    def _play_operators(self) -> list[tuple[Array, Array]]:
        """Each one's weight and threshold [Pa], in the order that they act."""
        pairs = zip(self.fine_hysteresis, FINE_THRESHOLDS, strict=False)
        fine = [(weight, share * self.hysteresis_width) for weight, share in pairs]
        return [(self.hysteresis, self.hysteresis_width), *fine]

    def step(self, state: DriveState, commands: Array, dt: Array) -> tuple[DriveState, Array]:
        """The state and the effective pressures after holding `commands` for `dt` > 0 seconds."""
        state, output = self.step_memory(state, commands, dt)
        return state, self.static_map(output)

    def step_memory(
        self, state: DriveState, commands: Array, dt: Array
    ) -> tuple[DriveState, Array]:
        """As `step`, but with the pressures that go into `static_map`."""
        held = memory.Ramp(commands, commands)
        regulated = memory.first_order_lag(state.regulated, held, self.regulator_lag, dt)
        outward = jnp.where(self.has_vacuum > 0, state.chamber, 1.0)
        venting = jnp.where((regulated.mean - state.chamber) * outward < 0, self.venting, 1.0)
        swollen = jnp.exp(self.swelling * jnp.log(self.law_slope(state.chamber)))  # quicker than **
        lag = self.lag * swollen * venting
        chamber = memory.first_order_lag(state.chamber, regulated, lag, dt)
        output, plays = chamber, []
        for before, operator in zip(state.plays, self._play_operators(), strict=True):
            play, output = memory.play_operator(before, output, *operator)
            plays.append(play)
        if slip := state.slip:
            slip, output = memory.dahl_friction(slip, output, self.friction, self.friction_width)
        quick, output = memory.kelvin_voigt(
            state.quick_creep, output, self.quick_creep, self.quick_creep_time, dt
        )
        slow, output = memory.kelvin_voigt(state.creep, output, self.creep, self.creep_time, dt)
        return DriveState(regulated.end, chamber.end, tuple(plays), quick, slow, slip), output.end

    def invert_memory(self, times: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Chamber pressures (n, C) that the later effects turn into `wanted` [Pa], in NumPy."""
        for weight, time in (
            (self.creep, self.creep_time),
            (self.quick_creep, self.quick_creep_time),
        ):
            wanted = memory.invert_kelvin_voigt(times, wanted, float(weight), float(time))
        if self.friction.size:
            friction = float(self.friction), float(self.friction_width)
            wanted = memory.invert_dahl_friction(wanted, *friction)
        for operator in reversed(self._play_operators()):
            wanted = memory.invert_play_operator(wanted, *map(float, operator))
        return wanted


def drive_of(arm: Arm) -> Drive:
    """The arm's calibration. The leaves are NumPy arrays."""
    fit, count = arm.fit, arm.channels
    homes = arm.channel_segments[arm.hoses]
    neighbours = (homes[:, None] == homes) & ~np.eye(count, dtype=bool)
    coupling = np.array([channel.coupling for channel in fit.channels]) / fit.reach
    centres, weights = np.zeros((2, RADIAL_BASES, count))
    widths, inputs = np.full(RADIAL_BASES, 1e5), np.ones_like(centres)
    for index, basis in enumerate(fit.residual):
        centres[index], widths[index], weights[index] = basis.centre, basis.width, basis.added
        if basis.segment:
            inputs[index] = homes == basis.segment - 1
    knots = count, len(KNOTS)
    values = dict(fit) | {
        "lag": [fit.lag * channel.slowness for channel in fit.channels],
        "delay": fit.regulator_delay + fit.delay,
        "friction": fit.friction or [],
        "offset": [channel.offset for channel in fit.channels],
        "has_vacuum": (arm.bounds.lower < 0).any(),
        "slopes": np.reshape([channel.slopes for channel in fit.channels], knots),
        "vacuum_slopes": np.reshape([channel.vacuum_slopes for channel in fit.channels], knots),
        "fitted_up_to": fit.fitted_up_to or fit.reach,
        "fitted_down_to": fit.fitted_down_to or -fit.reach,
        "coupling": coupling[:, None] * neighbours,
        "rbf_centres": centres,
        "rbf_inputs": inputs,
        "rbf_widths": widths,
        "rbf_weights": weights.T.copy(),
    }
    return Drive._make(np.array(values[name], dtype=float) for name in Drive._fields)
