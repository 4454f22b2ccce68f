"""The constitutive law of a cross-section, which PCC and the Cosserat rod share.

A strain has six parts, in the section's own frame and all zero at rest: curvature about x and y and
twist about z [1/m], then shear along x and y and extension along z. A stress is the moment [N m]
and force [N] that go with them. Both refer to the segment's axis.

The section is a bundle of fibres in uniaxial tension, each with the energy E W(e) at the extension
e. Expanded to second order about the neutral axis, the energy for each unit of length is

    E A W(e) + W''(e) k . E I k / 2 + (a quadratic in twist and shear),

with k the curvature. W' = e for a linear material. For an incompressible neo-Hookean one
(Wikipedia, Neo-Hookean solid), W' = (l - 1/l^2) / 3 at the stretch l = 1 + e.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.mechanics.body import Body
from continuum.rotations import compose, rotate

_PARTS = np.eye(6)
# Maps a position (x, y) in the section to how much each curvature stretches the fibre there.
_LEVER = np.stack([-_PARTS[1], _PARTS[0]], axis=1)
_NEWTON_STEPS = 8  # one is exact for a linear material, and this is ample for a neo-Hookean one


def fibre(position: Array) -> Array:
    """(..., 6): dotted with a strain, the extension of the fibre at `position` (..., 2) [m]."""
    return _PARTS[5] + rotate(jnp.asarray(_LEVER), position)


def lever_factors(scale: Array) -> Array:
    """(n, 6): in a section of (n,) times the size, curvatures and twist have longer levers."""
    return jnp.where(np.arange(6) < 3, scale[:, None], 1.0)


def _outer(first: Array, second: Array) -> Array:
    return first[..., :, None] * second[..., None, :]


class SectionLaw(NamedTuple):
    """The elastic constants of n cross-sections."""

    neutral: Array  # (n, 6): the fibre on the neutral axis
    axial: Array  # (n,) E A [N]
    bending: Array  # (n, 6, 6): E I, about the neutral axis
    shearing: Array  # (n, 6, 6): G J and G A
    hyperelastic: Array  # (n,): the share that is neo-Hookean, and not linear
    rest_strain: Array  # (n, 6)

    def small_strain_stiffness(self) -> Array:
        """(n, 6, 6)."""
        stretching = self.axial[:, None, None] * _outer(self.neutral, self.neutral)
        return stretching + self.bending + self.shearing

    def scaled(self, scale: Array) -> "SectionLaw":
        """Of the same shapes at (n,) times their size."""
        levers, area = lever_factors(scale), scale[:, None, None] ** 2
        moduli = area * _outer(levers, levers)
        return self._replace(
            neutral=levers * self.neutral,
            axial=scale**2 * self.axial,
            bending=moduli * self.bending,
            shearing=moduli * self.shearing,
        )

    def response(self, strain: Array) -> tuple[Array, Array]:
        """The stress (n, 6) and tangent stiffness (n, 6, 6): the energy's first two derivatives."""
        strain = strain - self.rest_strain
        w1, w2, w3, w4 = self._energy_derivatives((self.neutral * strain).sum(-1))
        moment = rotate(self.bending, strain)
        bend_energy = (moment * strain).sum(-1) / 2
        force = self.axial * w1 + w3 * bend_energy
        stress = (
            force[:, None] * self.neutral + w2[:, None] * moment + rotate(self.shearing, strain)
        )
        stiffness = self.axial * w2 + w4 * bend_energy
        coupling = w3[:, None, None] * _outer(self.neutral, moment)
        tangent = (
            stiffness[:, None, None] * _outer(self.neutral, self.neutral)
            + w2[:, None, None] * self.bending
            + coupling
            + coupling.swapaxes(1, 2)
            + self.shearing
        )
        return stress, tangent

    def strain_under(self, stress: Array) -> Array:
        """(n, 6): the inverse of `response`, for stresses with no twist or shear."""
        force = stress[:, 5]
        mx, my = (stress - force[:, None] * self.neutral)[:, :2].T
        xx, xy, yy = self.bending[:, 0, 0], self.bending[:, 0, 1], self.bending[:, 1, 1]
        kx, ky = jnp.stack([yy * mx - xy * my, xx * my - xy * mx]) / (xx * yy - xy**2)
        bend_energy = (kx * mx + ky * my) / 2

        def newton(_: int, extension: Array) -> Array:
            w1, w2, w3, w4 = self._energy_derivatives(extension)
            excess = self.axial * w1 + w3 * bend_energy / w2**2 - force
            softening = (w4 / w2**2 - 2 * w3**2 / w2**3) * bend_energy
            return extension - excess / (self.axial * w2 + jnp.maximum(softening, 0.0))

        extension = jax.lax.fori_loop(0, _NEWTON_STEPS, newton, jnp.zeros_like(force))
        w2 = self._energy_derivatives(extension)[1]
        curvature = (kx[:, None] * _PARTS[0] + ky[:, None] * _PARTS[1]) / w2[:, None]
        on_axis = extension - (self.neutral * curvature).sum(-1)
        return self.rest_strain + curvature + on_axis[:, None] * _PARTS[5]

    def _energy_derivatives(self, extension: Array) -> tuple[Array, Array, Array, Array]:
        """The first four derivatives of W."""
        share = self.hyperelastic
        inverse = 1 / (1 + (share > 0) * extension)
        return (
            extension + share * ((1 + extension - inverse**2) / 3 - extension),
            1 + share * 2 / 3 * (inverse**3 - 1),
            -2 * share * inverse**4,
            8 * share * inverse**5,
        )


def section_law(body: Body, hyperelastic: tuple[bool, ...]) -> SectionLaw:
    """The section at the base of each segment. Rubber is incompressible, so G = E / 3."""
    young = body.young[:, None, None]
    lever = jnp.asarray(_LEVER)
    # Twist about the axis shears a centroid that lies off it.
    shear_x = _PARTS[3] - body.centroid[:, 1:] * _PARTS[2]
    shear_y = _PARTS[4] + body.centroid[:, :1] * _PARTS[2]
    twist = body.torsion_constant[:, None, None] * np.diag(_PARTS[2])
    shear = body.shear_area[:, None, None] * (_outer(shear_x, shear_x) + _outer(shear_y, shear_y))
    return SectionLaw(
        neutral=fibre(body.neutral_axis),
        axial=body.young * body.transformed_area,
        bending=young * compose(compose(lever, body.transformed_moment), lever.T),
        shearing=young / 3 * (twist + shear),
        hyperelastic=jnp.asarray(hyperelastic, dtype=float) * (1 - body.linear_share),
        rest_strain=body.rest_strain,
    )
