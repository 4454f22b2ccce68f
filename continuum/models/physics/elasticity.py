"""What a thin slice of a segment does: the law that PCC and the rod share.

A strain has six parts, in the slice's own frame and all zero at rest: curvature about x and y and
twist about z [1/m], then shear along x and y and stretch along z. A stress is the moment [N m] and
force [N] that go with them. Both refer to the segment's axis.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.models.physics.body import Body
from continuum.models.physics.rotations import compose, rotate

_PARTS = np.eye(6)
# Maps a position (x, y) in the section to how much each curvature stretches the fibre there.
_LEVER = np.stack([-_PARTS[1], _PARTS[0]], axis=1)


def _fibre(position: Array) -> Array:
    """(..., 6): dotted with a strain, the extension of the fibre at `position` (..., 2)."""
    return _PARTS[5] + rotate(jnp.asarray(_LEVER), position)


def _outer(first: Array, second: Array) -> Array:
    return first[..., :, None] * second[..., None, :]


def pressure_stress(body: Body, pressures: Array) -> Array:
    """(S, 6): what the chambers push with. Fibre-wound ones act as pistons."""
    pushes = (pressures * body.chamber_area)[:, None] * _fibre(body.chamber_centre)
    return (body.feeds[:, :, None] * pushes[:, None, :]).sum(0)


class Slices(NamedTuple):
    """Elastic constants of any number of slices."""

    neutral: Array  # (n, 6): the fibre on the neutral axis
    axial: Array  # (n,) E A [N]
    bending: Array  # (n, 6, 6), about the neutral axis
    shearing: Array  # (n, 6, 6): twist and shear
    hyperelastic: Array  # (n,): 1 for neo-Hookean, 0 for linear
    rest_strain: Array  # (n, 6)

    def small_strain_stiffness(self) -> Array:
        """(n, 6, 6)."""
        stretching = self.axial[:, None, None] * _outer(self.neutral, self.neutral)
        return stretching + self.bending + self.shearing

    def response(self, strain: Array) -> tuple[Array, Array]:
        """Stress (n, 6) and its derivative in the strain (n, 6, 6).

        The energy is that of fibres in uniaxial tension, expanded to second order about the
        neutral axis: axial W(stretch) + W''(stretch) curvature . bending . curvature / 2.
        """
        strain = strain - self.rest_strain
        tension, modulus, slope, bow = self._uniaxial((self.neutral * strain).sum(-1))
        moment = rotate(self.bending, strain)
        bend_energy = (moment * strain).sum(-1) / 2
        force = self.axial * tension + slope * bend_energy
        stress = (
            force[:, None] * self.neutral
            + modulus[:, None] * moment
            + rotate(self.shearing, strain)
        )
        stiffness = self.axial * modulus + bow * bend_energy
        coupling = slope[:, None, None] * _outer(self.neutral, moment)
        tangent = (
            stiffness[:, None, None] * _outer(self.neutral, self.neutral)
            + modulus[:, None, None] * self.bending
            + coupling
            + coupling.swapaxes(1, 2)
            + self.shearing
        )
        return stress, tangent

    def free_strain(self, stress: Array) -> Array:
        """(n, 6): the inverse of `response`, for stresses with no twist or shear."""
        force = stress[:, 5]
        mx, my = (stress - force[:, None] * self.neutral)[:, :2].T
        xx, xy, yy = self.bending[:, 0, 0], self.bending[:, 0, 1], self.bending[:, 1, 1]
        kx, ky = jnp.stack([yy * mx - xy * my, xx * my - xy * mx]) / (xx * yy - xy**2)
        bend_energy = (kx * mx + ky * my) / 2

        def newton(_: int, extension: Array) -> Array:
            tension, modulus, slope, bow = self._uniaxial(extension)
            excess = self.axial * tension + slope * bend_energy / modulus**2 - force
            softening = (bow / modulus**2 - 2 * slope**2 / modulus**3) * bend_energy
            return extension - excess / (self.axial * modulus + jnp.maximum(softening, 0.0))

        # One step is exact for a linear slice, and eight are ample for a neo-Hookean one.
        extension = jax.lax.fori_loop(0, 8, newton, jnp.zeros_like(force))
        modulus = self._uniaxial(extension)[1]
        curvature = (kx[:, None] * _PARTS[0] + ky[:, None] * _PARTS[1]) / modulus[:, None]
        on_axis = extension - (self.neutral * curvature).sum(-1)
        return self.rest_strain + curvature + on_axis[:, None] * _PARTS[5]

    def _uniaxial(self, extension: Array) -> tuple[Array, Array, Array, Array]:
        """Engineering stress over Young's modulus, and its first three derivatives."""
        share = self.hyperelastic
        inverse = 1 / (1 + share * extension)
        return (
            extension + share * ((1 + extension - inverse**2) / 3 - extension),
            1 + share * 2 / 3 * (inverse**3 - 1),
            -2 * share * inverse**4,
            8 * share * inverse**5,
        )


def slices_of(body: Body, hyperelastic: tuple[bool, ...]) -> Slices:
    """One slice for each segment. The shear modulus is a third of Young's."""
    young = body.young[:, None, None]
    lever = jnp.asarray(_LEVER)
    polar = body.second_moment[:, 0, 0] + body.second_moment[:, 1, 1]
    # Twist about the axis shears a centroid that lies off it.
    shear_x = _PARTS[3] - body.centroid[:, 1:] * _PARTS[2]
    shear_y = _PARTS[4] + body.centroid[:, :1] * _PARTS[2]
    shearing = polar[:, None, None] * np.diag(_PARTS[2]) + body.area[:, None, None] * (
        _outer(shear_x, shear_x) + _outer(shear_y, shear_y)
    )
    return Slices(
        neutral=_fibre(body.neutral_axis),
        axial=body.young * body.stiff_area,
        bending=young * compose(compose(lever, body.stiff_moment), lever.T),
        shearing=young / 3 * shearing,
        hyperelastic=jnp.asarray(hyperelastic, dtype=float),
        rest_strain=body.rest_strain,
    )
