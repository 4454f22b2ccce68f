"""A segment's cross-section as one beam, by the method of the transformed section.

Parts of other stiffness count as the body's own material, with their area scaled by the ratio of
the moduli: a limiting layer, a spine, the springs of bellows. shapes.py defines area moments.
"""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from continuum.arm import shapes
from continuum.arm.actuators import Actuator, PneuNet
from continuum.arm.section import GivenStiffness
from continuum.arm.segment import Segment
from continuum.arm.torsion import torsion_constant

# "Rigid" in shear is G A = this times E I / L^2: a tip load then shears by 3e-5 of its bending.
_RIGID_SHEAR = 1e5
_PINHOLE = 1e-7  # a radius too small to matter, whose outline still has sides [m]


class SectionProperties(NamedTuple):
    """At a segment's base, with its holes cut out. K is the number of its chambers."""

    # Of the mass, as an area of the body's density.
    area: float  # [m^2]
    centroid: np.ndarray  # (2,) from the axis [m]
    second_moment: np.ndarray  # (2, 2): the integral of r r^T about the centroid [m^4]
    # The same for the transformed section.
    transformed_area: float
    neutral_axis: np.ndarray
    transformed_moment: np.ndarray
    linear_share: float  # of that area: springs and a spine, which do not stiffen as rubber does
    shear_area: float  # [m^2]
    torsion_constant: float  # J [m^4]
    chamber_areas: np.ndarray  # (K,) [m^2]
    chamber_centres: np.ndarray  # (K, 2) from the axis [m]
    actuators: tuple[Actuator, ...]  # (K,)


class _Moments(NamedTuple):
    mass: Any  # (3, 3)
    stiffness: Any  # (3, 3)
    shear_area: Any
    torsion_constant: Any


def section_properties(segment: Segment, xp: ModuleType = np) -> SectionProperties:
    """`xp` is numpy, or jax.numpy where JAX traces the segment's sizes."""
    host, chambers, solid = segment.host, segment.each_chamber, segment.solid
    bores = xp.array([table.area_moments(angle, host, xp) for table, angle in chambers])
    bores = bores.reshape(len(chambers), 3, 3)
    layer = xp.zeros((3, 3))
    if limit := segment.limiting_layer:
        moments = segment.section.layer_moments(segment.radius, limit.angle, limit.span, xp)
        layer = limit.stiffness / solid.young * moments

    if isinstance(segment.section, GivenStiffness):
        body = _given(segment, segment.section, layer, xp)
    elif isinstance(segment.chambers, PneuNet):
        body = _slotted(segment, segment.chambers, layer, xp)
    else:
        body = _cast(segment, bores, layer, xp)
    wall_area = body.mass[2, 2] / max(len(chambers), 1)

    linear = xp.zeros((3, 3))
    for table, angle in chambers:
        linear = linear + table.spring_moments(angle, host, xp) / solid.young
    if spine := segment.spine:
        core = shapes.disc(spine.radius, 0.0, 0.0, xp)
        rod = spine.material.young / solid.young * core
        linear = linear + rod
        body = body._replace(
            mass=body.mass + spine.material.density / solid.density * core,
            shear_area=body.shear_area + rod[2, 2],
            torsion_constant=body.torsion_constant + rod[0, 0] + rod[1, 1],
        )

    transformed, areas = body.stiffness + linear, bores[:, 2, 2]
    shear_area = body.shear_area
    if isinstance(segment.section, GivenStiffness) and segment.section.shear is None:
        shear_area = 3 * _RIGID_SHEAR * transformed[:2, :2].trace() / 2 / segment.length**2
    return SectionProperties(
        *shapes.about_centroid(body.mass),
        *shapes.about_centroid(transformed),
        linear_share=linear[2, 2] / transformed[2, 2],
        shear_area=shear_area,
        torsion_constant=body.torsion_constant,
        chamber_areas=areas,
        chamber_centres=bores[:, 2, :2] / areas[:, None],
        actuators=tuple(table.actuator(host, wall_area, xp) for table, _ in chambers),
    )


def _cast(segment: Segment, bores: Any, layer: Any, xp: ModuleType) -> _Moments:
    """One material, with its cavities and its core cut out."""
    section, chambers = segment.section, segment.each_chamber
    core = segment.lumen
    if segment.spine:
        core = xp.maximum(core, segment.spine.radius)
    solid = section.area_moments(segment.radius, xp) - shapes.disc(core, 0.0, 0.0, xp)
    cut = np.array([table.are_holes for table, _ in chambers], dtype=float)
    solid = solid - (cut[:, None, None] * bores).sum(0)
    holes = [table.outline(angle, xp) for table, angle in chambers if table.are_holes]
    # A lumen that JAX traces is no float, and counts as open: if only by a pinhole.
    if segment.spine or not isinstance(segment.lumen, float) or segment.lumen:
        holes.append(shapes.circle_outline(xp.maximum(core, _PINHOLE), 0.0, 0.0, xp))
    torsion = section.torsion_constant(segment.radius, holes, solid, xp)
    return _Moments(solid, solid + layer, solid[2, 2], torsion)


def _slotted(segment: Segment, pneunet: PneuNet, layer: Any, xp: ModuleType) -> _Moments:
    """Cells and slots in series: their flexibilities add."""
    mass, flexibility, in_shear, in_torsion = pneunet.mean_moments(segment.host, xp), 0.0, 0.0, 0.0
    for share, outline, hole in pneunet.slices(segment.host, xp):
        solid = shapes.polygon(outline, xp) - shapes.polygon(hole, xp)
        flexibility += share * xp.linalg.inv(solid + layer)
        in_shear += share / solid[2, 2]
        in_torsion += share / torsion_constant(outline, [hole], xp)
    return _Moments(mass, xp.linalg.inv(flexibility), 1 / in_shear, 1 / in_torsion)


def _given(segment: Segment, section: GivenStiffness, layer: Any, xp: ModuleType) -> _Moments:
    """The areas that give those stiffnesses with the stand-in material, whose G is E / 3."""
    young = segment.solid.young
    return _Moments(
        mass=section.area_moments(segment.radius, xp),
        stiffness=section.stiffness_moments(xp) / young + layer,
        shear_area=0.0 if section.shear is None else 3 * section.shear / young,
        torsion_constant=3 * section.torsion / young,
    )
