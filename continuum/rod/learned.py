"""The surrogate's learned constitutive law: the part of the stored energy that beam theory misses.

It is a neural network of one hidden layer. For unit modulus, with the strain e and each chamber's
scaled force u = pressure x area / modulus,

    added stress = linear (e, u) + sum over units of gain w (f(w.e + v.u + c) - f(c))

where f(z) = z / sqrt(1 + z^2), and c is a unit's bias plus its weights on two Legendre terms of
the section's place along the segment. This is the gradient of an energy, so the arm can do no work
from nothing. It is zero at rest, and far from the samples the units add no stiffness.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.arm.surrogate import SegmentLaw
from continuum.mechanics.body import Body
from continuum.rod.grid import Grid


class Weights(NamedTuple):
    """As in SegmentLaw, for S segments of H units and at most K chambers."""

    linear: Array  # (S, 6, 6 + K)
    units: Array  # (S, H, 6 + K + 4)


def weights_of(laws: Sequence[SegmentLaw]) -> Weights:
    most, count = max(law.chambers for law in laws), max(len(law.units) for law in laws)
    linear, units = np.zeros((len(laws), 6, 6 + most)), np.zeros((len(laws), count, 10 + most))
    for index, law in enumerate(laws):
        rows, inputs = np.array(law.units), 6 + law.chambers
        linear[index, :, :inputs] = law.linear
        units[index, : len(rows), :inputs] = rows[:, :inputs]
        units[index, : len(rows), -4:] = rows[:, inputs:]
    return Weights._make([linear, units])


def _activation(level: Array) -> tuple[Array, Array]:
    """f and its slope."""
    inverse = jax.lax.rsqrt(1 + level**2)
    return level * inverse, inverse**3


class LearnedLaw(NamedTuple):
    """The weights on a grid whose segments have P Gauss points at most. I = 6 + K inputs."""

    forces: Array  # (S, K, channels): u for each effective pressure
    linear: Array  # (S, 6, I), times the modulus
    inner: Array  # (S, I, H)
    bias: Array  # (S, P, H)
    offset: Array  # (S, P, H): f of the bias
    outer: Array  # (S, H, 6): modulus x gain x w
    slopes: list[Array]  # (H, 6 I) for each segment: `outer` times `inner`

    def response(self, grid: Grid, strain: Array, pressures: Array) -> list[Array]:
        """The added stress and its derivatives, as the fields of a Response."""
        forces = (self.forces * pressures).sum(-1)[:, None].repeat(grid.gauss.shape[1], 1)
        inputs = jnp.concatenate([strain[grid.gauss], forces], axis=-1)
        level, slope = _activation(inputs @ self.inner + self.bias)
        stress = (self.linear[:, None] * inputs[:, :, None]).sum(-1)
        stress += (level - self.offset) @ self.outer
        # As one batched product, this is large enough for XLA to wake a second thread.
        added = jnp.stack([each @ table for each, table in zip(slope, self.slopes, strict=True)])
        tangent = added.reshape(*stress.shape, -1) + self.linear[:, None]
        by_pressure = (tangent[..., 6:, None] * self.forces[:, None, None]).sum(-2)
        parts = stress, tangent[..., :6], by_pressure
        return [part.reshape(-1, *part.shape[2:])[grid.among_gauss] for part in parts]


def learned_law(weights: Weights, body: Body, grid: Grid) -> LearnedLaw:
    young = body.young[:, None, None]
    inner = weights.units[..., :-4]
    first, second, bias, gain = (weights.units[:, None, :, index] for index in range(-4, 0))
    along = 2 * grid.fraction[grid.gauss][..., None] - 1
    bias = bias + first * along + second * (1.5 * along**2 - 0.5)
    outer = young * gain.swapaxes(1, 2) * inner[..., :6]
    areas = body.chamber_segment.T[:, None] * body.chamber_slot.T * body.chamber_area
    return LearnedLaw(
        forces=areas @ body.hoses / young,
        linear=young * weights.linear,
        inner=inner.swapaxes(1, 2),
        bias=bias,
        offset=_activation(bias)[0],
        outer=outer,
        slopes=list((outer[..., None] * inner[:, :, None]).reshape(*outer.shape[:2], -1)),
    )
