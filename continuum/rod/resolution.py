"""The rod's resolution, chosen from the arm so that the user need not.

Heavy loads confine bending to a short stretch, and tight curls turn the loads quickly. Both are
measured without units: the load as L sqrt(F / E I), and the curl as the turn at full pressure.
"""

import math
from collections.abc import Sequence

import numpy as np

from continuum.bounds import Bounds
from continuum.mechanics.actuation import AtRest, at_rest
from continuum.mechanics.body import Body
from continuum.rod.grid import Resolution

_MAX_DEGREE = 14
_MAX_CURL = 30  # [rad]
_TAPER_ERROR = 2e-3  # the share of the strain that the last term of its series may hold


def choose_resolution(
    body: Body, bounds: Bounds, force: float, refine: int, least_degrees: Sequence[int]
) -> tuple[Resolution, ...]:
    """For pressures within these bounds, and external loads of this `force` [N]."""
    stiffness = body.bending_stiffness()
    masses = np.asarray(body.soft_mass + body.cap_mass)
    carried = np.cumsum(masses[::-1])[::-1] + body.payload
    loads = body.length * np.sqrt((carried * np.linalg.norm(body.gravity) + force) / stiffness)
    # A slender tip bends the most, but carries the least.
    loads /= np.minimum(body.taper, 1)
    chambers = at_rest(body, np.where(bounds.upper > 0, bounds.upper, bounds.lower))
    curls = np.minimum(_curls(body, bounds, chambers), _MAX_CURL)
    # Under a load a muscle may be slack along part of its length, which puts a kink in the strain.
    kinked = ((chambers.push < 0) & (chambers.stiffness > 0)) @ np.asarray(body.chamber_segment) > 0

    resolution = []
    for index, (load, curl) in enumerate(zip(loads, curls, strict=True)):
        # Extension has one term fewer than bending, so a layer locks the last bending term.
        off_centre = np.sum((body.neutral_axis - body.centroid)[index] ** 2) / body.area[index]
        layered = body.transformed_area[index] > body.shear_area[index] or off_centre > 1e-6
        degree = max(_degree(load, curl), _degree_for_taper(float(body.taper[index])))
        degree += int(layered or (kinked[index] and load > 1))
        degree = max(degree, least_degrees[index])
        points = max(degree + 2, math.ceil(2 + 1.2 * curl))
        capped = body.cap_length[index] + body.cap_mass[index] > 0
        resolution.append(Resolution(degree, points, bool(capped)))
    return refined(tuple(resolution), refine)


def refined(resolution: tuple[Resolution, ...], terms: int) -> tuple[Resolution, ...]:
    """With this many more terms in each strain, or fewer if it is negative."""
    return tuple(
        each._replace(degree=each.degree + terms, points=each.points + terms) for each in resolution
    )


def _curls(body: Body, bounds: Bounds, chambers: AtRest) -> np.ndarray:
    """(S,): roughly the most that each segment bends and twists [rad], at full pressure."""
    homes, stiffness = np.asarray(body.chamber_segment), body.bending_stiffness()
    levers = np.linalg.norm(body.chamber_centre, axis=1)
    # One chamber may push while another sucks.
    both_ways = body.hoses @ (bounds.span / np.where(bounds.upper > 0, bounds.upper, bounds.span))
    # A muscle's pull fades as it shortens, as if a spring were beside it.
    flexibility = homes @ (1 / (body.young * body.transformed_area))
    flexibility += levers**2 * (homes @ (1 / stiffness))
    forces = (
        both_ways * np.abs(chambers.push) / (1 + np.maximum(chambers.stiffness, 0) * flexibility)
    )

    moments = homes * (forces * levers)[:, None]
    # Chambers on one side pull together: about a third of the sum, and never less than one.
    moment = np.maximum(moments.max(0, initial=0), moments.sum(0) / 3)
    # A limiting layer moves the neutral axis, and so gives every chamber a lever the same way.
    moment += forces @ homes * np.linalg.norm(body.neutral_axis - body.centroid, axis=1)
    twist = np.abs(chambers.torque) @ homes / (body.young / 3 * body.torsion_constant)
    curvature = np.hypot(moment / stiffness, twist) / np.sqrt(np.minimum(body.taper, 1))
    return (curvature + np.linalg.norm(body.rest_strain[:, :2], axis=1)) * body.length


def _degree_for_taper(taper: float) -> int:
    """The strain has a pole at the cone's apex, so a series' terms fall by a fixed ratio."""
    ratio = abs(1 - math.sqrt(taper)) / (1 + math.sqrt(taper))
    if ratio < _TAPER_ERROR:
        return 0
    return min(math.ceil(math.log(_TAPER_ERROR) / math.log(ratio)), _MAX_DEGREE)


def _degree(load: float, curl: float) -> int:
    """Fitted to a convergence study on random arms, which tests/continuum/test_rod.py repeats."""
    loaded_curl = curl * min(2 * load, 1.0)
    if load <= 1 and load + loaded_curl <= 1.7:
        return 2
    return min(math.ceil(2.3 + 0.3 * load + 0.5 * max(loaded_curl - 1.5, 0)), _MAX_DEGREE)
