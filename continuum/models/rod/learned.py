"""What a surrogate adds to a slice's law: the part of its stored energy that beam theory misses.

For unit modulus, with the strain e and each chamber's push u = pressure x area / modulus,

    added stress = linear (e, u) + sum over units of gain w (f(w.e + v.u + c) - f(c))

where f(z) = z / sqrt(1 + z^2), and c is a unit's bias plus its weights on two Legendre terms of
the slice's place along the segment. This is the gradient of an energy, so the arm can do no work
from nothing. It is zero at rest, and far from the samples the units add no stiffness.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.arm.surrogate import SegmentLaw
from continuum.models.physics.body import Body
from continuum.models.rod.grid import Grid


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


def _squash(level: Array) -> tuple[Array, Array]:
    """f and its slope."""
    inverse = jax.lax.rsqrt(1 + level**2)
    return level * inverse, inverse**3


class Learned(NamedTuple):
    """The weights on a grid whose segments have P Gauss points at most. I = 6 + K inputs."""

    pushes: Array  # (S, K, channels): u for each acting pressure
    linear: Array  # (S, 6, I), times the modulus
    inner: Array  # (S, I, H)
    bias: Array  # (S, P, H)
    offset: Array  # (S, P, H): f of the bias
    outer: Array  # (S, H, 6): modulus x gain x w
    slopes: list[Array]  # (H, 6 I) for each segment: `outer` times `inner`

    def response(self, grid: Grid, strain: Array, acting: Array) -> tuple[Array, Array, Array]:
        """Added stress (N, 6), and its derivatives in strain (N, 6, 6) and `acting` (N, 6, C)."""
        pushes = (self.pushes * acting).sum(-1)[:, None].repeat(grid.gauss.shape[1], 1)
        inputs = jnp.concatenate([strain[grid.gauss], pushes], axis=-1)
        level, slope = _squash(inputs @ self.inner + self.bias)
        stress = (self.linear[:, None] * inputs[:, :, None]).sum(-1)
        stress += (level - self.offset) @ self.outer
        # As one batched product, this is large enough for XLA to wake a second thread.
        added = jnp.stack([each @ table for each, table in zip(slope, self.slopes, strict=True)])
        tangent = added.reshape(*stress.shape, -1) + self.linear[:, None]
        by_pressure = (tangent[..., 6:, None] * self.pushes[:, None, None]).sum(-2)
        parts = stress, tangent[..., :6], by_pressure
        first, second, third = (
            part.reshape(-1, *part.shape[2:])[grid.among_gauss] for part in parts
        )
        return first, second, third


def learned_of(weights: Weights, body: Body, grid: Grid) -> Learned:
    young = body.young[:, None, None]
    inner = weights.units[..., :-4]
    first, second, bias, gain = (weights.units[:, None, :, index] for index in range(-4, 0))
    along = 2 * grid.fraction[grid.gauss][..., None] - 1
    bias = bias + first * along + second * (1.5 * along**2 - 0.5)
    outer = young * gain.swapaxes(1, 2) * inner[..., :6]
    return Learned(
        pushes=body.feeds.T[:, None] * body.chamber_slot.T * body.chamber_area / young,
        linear=young * weights.linear,
        inner=inner.swapaxes(1, 2),
        bias=bias,
        offset=_squash(bias)[0],
        outer=outer,
        slopes=list((outer[..., None] * inner[:, :, None]).reshape(*outer.shape[:2], -1)),
    )
