"""Choose the rod's resolution and time step from the arm, so that the user need not."""

import math

import numpy as np

from continuum.models.physics.body import Body
from continuum.models.rod.grid import Resolution

_MAX_DEGREE = 14


def _bending_stiffness(body: Body) -> np.ndarray:
    """(S,) about the weaker axis [N m^2]."""
    return np.asarray(body.young) * np.linalg.eigvalsh(body.stiff_moment)[:, 0]


def choose_resolution(
    body: Body, limits: np.ndarray, refine: int, least_degrees: list[int]
) -> tuple[Resolution, ...]:
    """Heavy loads confine bending to a short stretch, and tight curls turn the loads quickly."""
    stiffness = _bending_stiffness(body)
    masses = np.asarray(body.density * body.area * body.length + body.cap_mass)
    carried = np.cumsum(masses[::-1])[::-1] + body.payload
    force = carried * np.linalg.norm(body.gravity) + np.linalg.norm(body.tip_force)
    loading = body.length * np.sqrt(force / stiffness)

    # A limiting layer moves the neutral axis, and so gives every chamber a lever the same way.
    shift = np.asarray(body.neutral_axis - body.centroid)
    pushes = limits * body.chamber_area
    moments = pushes * np.linalg.norm(body.chamber_centre, axis=1)
    # Chambers on one side pull together: about a third of the sum, and never less than one.
    by_segment = np.asarray(body.feeds) * moments[:, None]
    moment = np.maximum(by_segment.max(0, initial=0), by_segment.sum(0) / 3)
    moment += pushes @ body.feeds * np.linalg.norm(shift, axis=1)
    curl = np.minimum(moment * body.length / stiffness, 30)

    resolution = []
    capped = np.asarray(body.cap_length + body.cap_mass) > 0
    layered = np.asarray(body.stiff_area > body.area)
    segments = zip(loading, curl, capped, layered, least_degrees, strict=True)
    for load, turn, cap, layer, least in segments:
        # Fitted to a convergence study on random arms, which tests/continuum repeats.
        pulled = turn * min(2 * load, 1.0)
        needed = 2.3 + 0.3 * load + 0.5 * max(pulled - 1.5, 0)
        gentle = load <= 1 and load + pulled <= 1.7
        degree = (2 if gentle else min(math.ceil(needed), _MAX_DEGREE)) + refine
        # Stretch has one term fewer than bending, so a layer locks the last bending term.
        degree = max(degree + int(layer), least + refine)
        points = max(degree + 2, math.ceil(2 + 1.2 * turn) + refine)
        resolution.append(Resolution(degree, points, bool(cap)))
    return tuple(resolution)


def slowest_swing(body: Body) -> tuple[float, float]:
    """Elasticity's and gravity's parts of its squared frequency [1/s^2], by Dunkerley's formula."""
    cuts = 8
    piece = np.repeat(body.length / cuts, cuts)
    caps_before = np.repeat(np.cumsum(body.cap_length) - body.cap_length, cuts)
    along = np.cumsum(piece) - piece / 2 + caps_before
    ends = np.cumsum(body.length + body.cap_length)
    places = np.concatenate([along, ends - body.cap_length / 2, ends[-1:]])
    line_density = np.repeat(body.density * body.area, cuts)
    masses = np.concatenate([line_density * piece, body.cap_mass, [body.payload]])

    levers = np.maximum(places[:, None] - along, 0)
    flexibility = levers**2 @ (piece / np.repeat(_bending_stiffness(body), cuts))
    flexibility += (levers > 0) @ (piece / np.repeat(body.young * body.area / 3, cuts))
    pendulum = body.gravity[2] * (masses @ places) / (masses @ places**2)
    return float(1 / (masses @ flexibility)), float(pendulum)


def choose_time_step(body: Body) -> float:
    """A small share of the slowest swing's period [s]."""
    elastic, pendulum = slowest_swing(body)
    period = math.tau / math.sqrt(elastic + abs(pendulum))
    # A faster swing gathers an error of phase only while it lasts, which damping cuts short.
    damped = math.sqrt(float(body.retardation.min()) * period / 25)
    step = max(period / 120, min(damped, period / 40))
    # One of a few round values, which divide the usual sample times and share compiled code.
    decade = 10 ** math.floor(math.log10(step))
    return min(max(f * decade for f in (1, 2, 2.5, 5) if f * decade <= step * 1.001), 0.01)
