"""Plane shapes, as beam theory needs them.

A shape is held as its area moments: the 3 x 3 integral of v v^T over it, with v = (x, y, 1) from
the segment's axis [m]. So shapes add, and holes subtract. An outline is a polygon's (n, 2) corners,
counter-clockwise [m]. `xp` is numpy, or jax.numpy where the sizes are being differentiated.
"""

from types import ModuleType
from typing import Any

import numpy as np

TOUCHING = 1 - 1e-9  # sizes this near are equal, but for rounding in the conversion of units
CIRCLE_SIDES = 48
_POWERS = np.add.outer([1, 1, 0], [1, 1, 0])  # of the distance from the axis, in each moment


def disc(radius: Any, offset: Any, angle: Any, xp: ModuleType) -> Any:
    """Area moments of a disc whose centre is `offset` [m] from the axis, toward `angle` [rad]."""
    centre = xp.array([offset * xp.cos(angle), offset * xp.sin(angle), 1])
    return np.pi * radius**2 * (xp.outer(centre, centre) + radius**2 / 4 * np.diag([1, 1, 0]))


def arc(radius: Any, angle: Any, span: Any, xp: ModuleType) -> Any:
    """Area moments, for each metre of thickness, of a thin arc that is centred on `angle` [rad]."""
    x, y = 2 * xp.sin(span / 2) * xp.array([xp.cos(angle), xp.sin(angle)])
    even, odd = xp.sin(span) / 2 * xp.array([xp.cos(2 * angle), xp.sin(2 * angle)])
    unit = xp.array([[span / 2 + even, odd, x], [odd, span / 2 - even, y], [x, y, span]])
    return radius ** (1 + _POWERS) * unit


def annular_sector(inner: Any, outer: Any, angle: Any, span: Any, xp: ModuleType) -> Any:
    """Area moments of the part of a ring between two radii [m], centred on `angle` [rad]."""
    powers = _POWERS + 2
    return (outer**powers - inner**powers) / powers * arc(1.0, angle, span, xp)


def strip(start: Any, end: Any, xp: ModuleType) -> Any:
    """Area moments, for each metre of thickness, of a thin strip between two points (2,) [m]."""
    middle, along = xp.append((start + end) / 2, 1.0), xp.append(end - start, 0.0)
    return xp.linalg.norm(along) * (xp.outer(middle, middle) + xp.outer(along, along) / 12)


def polygon(outline: Any, xp: ModuleType) -> Any:
    """Area moments of a polygon, as a sum over the triangles that its sides make with the axis."""
    here = xp.column_stack([outline, xp.ones(len(outline))])
    following, axis = xp.roll(here, -1, axis=0), 0 * here + np.array([0, 0, 1])
    corners = xp.stack([here, following, axis, here + following + axis])
    areas = cross(here, following) / 2
    return xp.einsum("n,kni,knj->ij", areas, corners, corners) / 12


def about_centroid(moments: Any) -> tuple[Any, Any, Any]:
    """The area, the centroid (2,), and the second moment (2, 2) by the parallel-axis theorem."""
    area, centroid = moments[2, 2], moments[2, :2] / moments[2, 2]
    return area, centroid, moments[:2, :2] - area * (centroid[:, None] * centroid)


def cross(first: Any, second: Any) -> Any:
    """The z part of the cross product of plane vectors (..., 2)."""
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def unit_vectors(angles: Any, xp: ModuleType) -> Any:
    """(..., 2) toward these angles from +x [rad]."""
    return xp.stack([xp.cos(angles), xp.sin(angles)], axis=-1)


def circle_outline(radius: Any, offset: Any, angle: Any, xp: ModuleType) -> Any:
    """The outline of `disc`, with its corners on the circle."""
    around = unit_vectors(np.arange(CIRCLE_SIDES) * 2 * np.pi / CIRCLE_SIDES, np)
    return offset * unit_vectors(angle, xp) + radius * around


def sector_outline(inner: Any, outer: Any, angle: Any, span: Any, xp: ModuleType) -> Any:
    """The outline of `annular_sector`."""
    along = unit_vectors(angle + span * np.linspace(-0.5, 0.5, CIRCLE_SIDES // 2), xp)
    return xp.concatenate([outer * along, inner * along[::-1]])


def rectangle_outline(width: Any, bottom: Any, top: Any, xp: ModuleType) -> Any:
    """Centred in x, and from `bottom` to `top` in y [m]."""
    half = width / 2
    return xp.array([[half, bottom], [half, top], [-half, top], [-half, bottom]])


def crossings(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(n, m): whether each side of one outline meets each side of another."""
    a, b = first[:, None], np.roll(first, -1, axis=0)[:, None]
    c, d = second, np.roll(second, -1, axis=0)
    astride = cross(b - a, c - a) * cross(b - a, d - a) <= 0
    astride &= cross(d - c, a - c) * cross(d - c, b - c) <= 0
    # Sides on one line pass that test even where they lie apart.
    apart = (np.minimum(a, b) > np.maximum(c, d)) | (np.minimum(c, d) > np.maximum(a, b))
    return astride & ~apart.any(-1)


def winding_angles(outline: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(n,): how far an outline turns about each of (n, 2) points: 2 pi inside it, and 0 outside."""
    rays = outline - points[:, None]
    following = np.roll(rays, -1, axis=1)
    return np.arctan2(cross(rays, following), (rays * following).sum(-1)).sum(1)


def encloses(outer: np.ndarray, inner: np.ndarray) -> bool:
    """Whether one outline lies wholly inside another, and does not touch it."""
    inner = inner.mean(0) + (inner - inner.mean(0)) / TOUCHING
    winding = winding_angles(outer, inner[:1])[0]
    return bool(abs(winding) > np.pi) and not crossings(outer, inner).any()


def overlap(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two outlines share any point."""
    meet = bool(crossings(first, second).any())
    return meet or encloses(first, second) or encloses(second, first)
