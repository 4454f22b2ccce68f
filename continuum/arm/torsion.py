"""Saint-Venant's torsion constant of any polygon with holes, by the boundary element method.

For a unit twist the shear strain is g + grad w. Here g is the field that is exact for an ellipse
with the section's second moments, and w is the warping that is left. It is harmonic, and
dw/dn = -g . n on every boundary, as no stress crosses one. Then

    J = integral of |g|^2 dA - boundary integral of w dw/dn ds.

Starting from the ellipse keeps the second term small for thin sections, which would otherwise be
the difference of two large numbers. w is constant on each element, and the integrals are exact.
"""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from continuum.arm.shapes import about_centroid, cross, polygon

_OUTLINE_ELEMENTS, _HOLE_ELEMENTS = 256, 48  # at least


def torsion_constant(outline: Any, holes: Sequence[Any], xp: ModuleType) -> Any:
    """J [m^4] of what lies inside `outline` and outside the `holes`, each (n, 2) corners [m]."""
    area, centroid, second = about_centroid(
        polygon(outline, xp) - sum(polygon(hole, xp) for hole in holes)
    )
    size = xp.sqrt(area)  # the unit of length from here on
    loops = [_divided(outline, _OUTLINE_ELEMENTS, xp)]
    loops += [_divided(hole[::-1], _HOLE_ELEMENTS, xp) for hole in holes]
    starts = (xp.concatenate(loops) - centroid) / size
    ends = (xp.concatenate([xp.roll(loop, -1, axis=0) for loop in loops]) - centroid) / size
    middles, lengths = (starts + ends) / 2, xp.linalg.norm(ends - starts, axis=1)
    tangents = (ends - starts) / lengths[:, None]

    # g is the gradient of the ellipse's stress function, turned by a right angle.
    inverse = xp.linalg.inv(second / size**4)
    flux = (2 * middles @ inverse / inverse.trace() * tangents).sum(1)

    # From each element's middle (rows) to the two ends of every element (columns).
    to_start, to_end = starts - middles[:, None], ends - middles[:, None]
    subtended = xp.arctan2(cross(to_start, to_end), (to_start * to_end).sum(-1))
    subtended = xp.where(np.eye(len(middles), dtype=bool), 0.0, subtended)

    def along(ray: Any) -> Any:
        return (ray * tangents).sum(-1) * (xp.log((ray**2).sum(-1)) / 2 - 1)

    log_distance = along(to_end) - along(to_start) + cross(to_start, tangents) * subtended
    # Green's identity at each middle. Adding the mean of w to every row fixes its free constant.
    matrix = np.pi * np.eye(len(middles)) - subtended + lengths / lengths.sum()
    warping = xp.linalg.solve(matrix, -log_distance @ flux)
    return size**4 * (4 / inverse.trace() - (warping * flux) @ lengths)


def _divided(corners: Any, least: int, xp: ModuleType) -> Any:
    """An outline with more points on each side, crowded toward the corners."""
    count = math.ceil(least / len(corners))
    shares = (1 - np.cos(np.pi * np.arange(count) / count))[:, None] / 2
    sides = xp.roll(corners, -1, axis=0) - corners
    return (corners[:, None] + shares * sides[:, None]).reshape(-1, 2)
