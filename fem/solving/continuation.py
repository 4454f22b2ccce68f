"""Numerical continuation: following the stable equilibrium from one load to another.

    R(x, lambda) = 0,   loads = start + lambda (end - start)
    predict   x += d(lambda) K^-1 (R(x, 0) - R(x, 1))
    correct   x -= K^-1 R(x, lambda), until the correction is small

R is the residual, K its tangent and lambda the load factor, whose increment adapts. This is
natural continuation, which cannot pass a limit point (BifurcationKit manual, Continuation
methods).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fem.meshing.mesh import inverted
from fem.solving.solid import Loads, Solid, State

_FIRST_ROTATION = 0.7  # the most that a step may first try to turn any cross-section [rad]
_MOST_STRAIN = 0.17  # that a step may add to any cell
_MOST_ITERATIONS = 9
_MOST_WHILE_SWITCHING = 24  # as it takes several to find which points press, or are slack
# On a correction, as a share of the arm's length. Only the last step need be exact.
_ON_THE_WAY, _NEAR_A_LIMIT, EXACT = 1.2e-2, 4e-4, 1e-7
# The gap at which a last correction may still press or free a point: over the search's reach, this
# many times the tolerance.
_SETTLED = 3
# The share of the fibres that it may slacken or tauten. Wrongly taut ones make any step look small.
_FEW_FIBRES = 0.04
_REUSE_BELOW = 1e-3  # after a correction this small, the tangent has hardly changed
_CONVERGING, _DIVERGING = 0.3, 1.5  # one correction's size over an earlier one's
_LARGEST_CORRECTION = 0.5  # of the arm's length. Beyond it, Newton's method is lost
_ASTRAY = 0.05  # of the way: a stop so far past the last exact state is not believed
_OVERREACH = 1.15  # an increment grows by so much, if that spares a tiny last one
_EASED, _MOST_ROTATION = 1.5, 1.5  # an easy step lets the next rotate so much more, up to [rad]


class Reached(NamedTuple):
    """An equilibrium, and how far along the load path it lies."""

    state: State
    loads: Loads
    load_factor: float  # 0 at the start, 1 at the end. Below 1, nothing further on is stable
    bifurcated: bool = False  # there was one further on, but it was unstable
    contact: np.ndarray | None = None  # (3,): where that one passed through itself [m]


def follow(
    solid: Solid,
    state: State,
    start: Loads,
    end: Loads,
    progress: Callable[[float], None] = lambda _: None,
    smallest_step: float = 4e-3,
    last_tolerance: float = EXACT,
    careful: bool = False,
) -> Reached:
    """From `state`, which must be in equilibrium under `start` with its tangent factorised.

    It stops where the arm would become unstable, or where contact cannot keep its walls apart.
    That load is found to within `smallest_step` of the way. If `careful`, no state on the way is
    as rough as is usual.
    """
    factor, increment, rotation = 0.0, 1.0, _FIRST_ROTATION
    struggled = bifurcated = False
    refused = 0.0  # the load factor of the last step that failed
    passed = [Reached(state, start, 0.0)]
    while factor < 1:
        # The residual is linear in the loads, so this is the path's exact tangent.
        tangent = solid.response(state, start, end)
        longest = _longest_increment(solid, state, solid.motion(tangent), rotation)
        increment = min(increment, longest)
        growth = 1.0 if bifurcated else 2.0
        while True:
            goal = 1.0 if factor + _OVERREACH * increment >= 1 else factor + increment
            loads, guess = start.toward(end, goal), solid.moved(state, (goal - factor) * tangent)
            if guess.contacts and guess.contacts.too_deep and goal - factor > smallest_step:
                increment = (goal - factor) / 2
                continue
            tolerance = _NEAR_A_LIMIT if struggled or careful else _ON_THE_WAY
            tolerance = min(tolerance, last_tolerance) if goal == 1 else tolerance
            had_touched = solid.has_touched
            found, stable, count = correct(solid, guess, loads, tolerance)
            contact = contact_in(solid, found) if found and stable else None
            if found and stable and contact is None:
                break
            bifurcated = bifurcated or (found is not None and not stable)
            if goal - factor <= smallest_step:
                last = _last_stable(solid, passed)._replace(bifurcated=bifurcated, contact=contact)
                if careful or contact is not None or factor - last.load_factor < _ASTRAY:
                    return last
                return _resumed(solid, last, end, progress, smallest_step, last_tolerance)
            increment, growth, refused = (goal - factor) / 2, 1.0, goal
            struggled |= solid.has_touched == had_touched  # a first touch is no sign of a limit
        state, factor, increment = found, goal, increment * growth
        if factor >= refused:  # so that was too long a step, and no limit
            struggled = bifurcated = False
        rotation = min(rotation * (_EASED if count <= 2 else 1.0), _MOST_ROTATION)
        passed.append(Reached(state, loads, factor))
        progress(factor)
    return Reached(state, end, 1.0)


def _resumed(
    solid: Solid,
    last: Reached,
    end: Loads,
    progress: Callable[[float], None],
    smallest_step: float,
    last_tolerance: float,
) -> Reached:
    """From the `last` exact state, after a rough one had left the path and led to a false stop."""
    left = 1 - last.load_factor

    def report(share: float) -> None:
        progress(1 - left * (1 - share))

    solid.factorise(last.state, last.loads)
    steps = smallest_step / left, last_tolerance
    rest = follow(solid, last.state, last.loads, end, report, *steps, careful=True)
    return rest._replace(load_factor=1 - left * (1 - rest.load_factor))


def contact_in(solid: Solid, state: State) -> np.ndarray | None:
    """(3,): one place where the solid passes through itself [m], if there is any."""
    return next(iter(solid.contact.surface.crossings(solid.positions(state))), None)


def _last_stable(solid: Solid, passed: list[Reached]) -> Reached:
    """States on the way are rough, so each is solved exactly before it is believed."""
    for rough in passed[:0:-1]:
        exact, stable, _ = correct(solid, rough.state, rough.loads, EXACT)
        if exact and stable:
            return rough._replace(state=exact)
    return passed[0]


def _longest_increment(solid: Solid, state: State, motion: np.ndarray, rotation: float) -> float:
    """How much of `motion` keeps within _MOST_STRAIN, and each section within `rotation` [rad]."""
    positions = solid.positions(state)
    spin = np.linalg.norm(solid.sections.spins(positions, motion), axis=1).max()
    rates = solid.mesh.gradients(motion) @ inverted(solid.mesh.gradients(positions))[1]
    strain = np.linalg.norm(rates + rates.swapaxes(1, 2), axis=(1, 2)).max() / 2
    return 1 / max(spin / rotation, strain / _MOST_STRAIN, 1e-12)


def correct(
    solid: Solid, state: State, loads: Loads, tolerance: float
) -> tuple[State | None, bool, int]:
    """Newton's method: the equilibrium or None, whether it is stable, and the iterations taken."""
    found, stable, count = _newton(solid, state, loads, tolerance)
    if found and not solid.has_touched and (found := solid.with_contacts(found)).contacts:
        found, stable, count = _newton(solid, found, loads, tolerance)
    if found and stable and not solid.is_stable_sideways():
        # The tangent was that of a rough state, and may only look unstable.
        found, stable, count = _newton(solid, found, loads, min(tolerance, _NEAR_A_LIMIT))
        stable = stable and solid.is_stable_sideways()
    return found, stable, count


def _newton(
    solid: Solid, state: State, loads: Loads, tolerance: float
) -> tuple[State | None, bool, int]:
    # Where a point presses or lets go, or a fibre slackens or tautens, the tangent jumps. Until
    # that has stopped, an old tangent is of no use, and a larger correction is no divergence.
    sizes, stable, steady, switched = [np.inf], False, 0, 1.0
    for count in range(1, _MOST_WHILE_SWITCHING + 1):
        residual, steady = solid.residual(state, loads), 1 if switched else steady + 1
        if steady > _MOST_ITERATIONS or not np.isfinite(residual).all():
            break
        if state.contacts and state.contacts.too_deep:
            break
        converging = steady > 1 and count > 2 and sizes[-1] < _CONVERGING * sizes[-2]
        if not (stable and converging and sizes[-1] < _REUSE_BELOW):
            stable = solid.factorise(state, loads)
        step = -solid.solve(residual)
        sizes.append(np.abs(solid.motion(step)).max() / solid.mesh.length)
        diverging = steady > 2 and sizes[-1] > _DIVERGING * max(sizes[-3:-1])
        if diverging or not sizes[-1] < _LARGEST_CORRECTION:
            break
        slack, state = state.slack, solid.moved(state, step)
        switched = _switched(slack, state.slack)
        unsettled = state.contacts.unsettled if state.contacts else 0.0
        steady *= not unsettled
        # A tangent from before the pressures were corrected can look unstable when it is not.
        small = sizes[-1] < tolerance and (stable or sizes[-2] < tolerance)
        if small and unsettled < _SETTLED * tolerance and switched <= _FEW_FIBRES:
            return state, stable, count
    return None, False, _MOST_ITERATIONS


def _switched(before: np.ndarray | None, after: np.ndarray | None) -> float:
    """The share of the fibres' points that a step slackened or tautened. Unknown ones were taut."""
    assert after is not None
    return float((after if before is None else after != before).sum() / max(after.size, 1))


def from_rest(solid: Solid, loads: Loads) -> Reached:
    """As `follow`, from the unloaded state."""
    unloaded = Loads(0 * loads.pressures)
    solid.factorise(solid.at_rest(), unloaded)
    return follow(solid, solid.at_rest(), unloaded, loads)
