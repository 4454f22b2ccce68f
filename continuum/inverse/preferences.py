"""Spending the freedom that the goals leave, without giving any of them up."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from continuum.errors import InputError, suggest
from continuum.inverse.problem import Problem
from continuum.inverse.search.descent import Found

Preference = str | Callable[[np.ndarray], float]
Preferences = Preference | Mapping[Any, float]
# From the problem, its row and (n, channels) fills, to (n,) costs of order one.
_Cost = Callable[[Problem, int, np.ndarray], np.ndarray]

_ROUNDS = 40
_NUDGE = 1e-3  # of a fill, for the cost's gradient
_LONGEST, _SHORTEST = 0.25, 1e-3  # steps in fill


def _air(problem: Problem, row: int, fills: np.ndarray) -> np.ndarray:
    body = problem.atlas.model.body
    full = np.asarray(body.chamber_area * (body.feeds @ body.length)) * problem.atlas.limits
    return fills @ full / full.sum()


def _near_limits(problem: Problem, row: int, fills: np.ndarray) -> np.ndarray:
    return (
        (2 * fills / np.maximum(problem.high, 1e-9) - 1) ** 2 * (problem.low < problem.high)
    ).mean(1)


def _clumsiness(problem: Problem, row: int, fills: np.ndarray) -> np.ndarray:
    looked = problem.atlas.look(fills, problem.atlas.shape_at(fills))
    free = looked.jacobian[..., problem.low < problem.high]
    return -np.log(np.linalg.svd(free, compute_uv=False) + 1e-9).mean(1)


def _distance(problem: Problem, row: int, fills: np.ndarray) -> np.ndarray:
    assert problem.guesses is not None
    return 4 * ((fills - problem.guesses[row]) ** 2).mean(1)


COSTS: dict[str, _Cost] = {
    "least-air": _air,
    "away-from-limits": _near_limits,
    "manipulability": _clumsiness,
    "nearest": _distance,
}


def costs_of(prefer: Preferences, problem: Problem) -> list[tuple[_Cost, float]]:
    def cost_of(preference: Any) -> _Cost:
        if callable(preference):
            return lambda *given: np.array([preference(f * problem.atlas.limits) for f in given[2]])
        if preference not in COSTS:
            name = str(preference)
            raise InputError(f"there is no preference '{name}'. {suggest(name, COSTS)}")
        if preference == "nearest" and problem.guesses is None:
            raise InputError("to prefer the nearest pose, give the last pressures as the guess.")
        return COSTS[preference]

    weights = prefer if isinstance(prefer, Mapping) else {prefer: 1.0}
    if not all(0 <= weight < np.inf for weight in weights.values()):
        raise InputError("a preference's weight must be a finite number, from zero up.")
    return [(cost_of(preference), weight) for preference, weight in weights.items()]


def improve(problem: Problem, row: int, found: Found, costs: list[tuple[_Cost, float]]) -> Found:
    """Steps downhill that leave the goals alone to first order, each followed by a descent."""
    if found.error[0] > problem.tolerance or not (problem.low < problem.high).any():
        return found

    def total(fills: np.ndarray) -> np.ndarray:
        return sum((w * cost(problem, row, fills) for cost, w in costs), np.zeros(len(fills)))

    def slopes_at(found: Found) -> tuple[np.ndarray, np.ndarray]:
        nudges = _NUDGE * np.eye(len(problem.low))
        more, less = np.split(total(np.vstack([found.fill + nudges, found.fill - nudges])), 2)
        if not np.isfinite(more - less).all():
            raise InputError("a preference's cost is not finite. Check its function.")
        return (more - less) / (2 * _NUDGE), problem.look(row, found.fill, found.shape).jacobian[0]

    cost, (gradient, jacobian) = total(found.fill)[0], slopes_at(found)
    rate = _LONGEST / (np.abs(gradient).max() + 1e-30)
    for _ in range(_ROUNDS):
        step = _within_freedom(problem, found.fill[0], jacobian, -rate * gradient)
        if (size := np.abs(step).max()) < _SHORTEST:
            break
        trial = problem.descend(row, problem.within(found.fill + step * min(1, _LONGEST / size)))
        if trial.error[0] <= problem.tolerance and (lower := total(trial.fill)[0]) < cost:
            found, cost, (gradient, jacobian) = trial, lower, slopes_at(trial)
            rate *= min(1.6, _LONGEST / size)
        else:
            rate *= 0.3 * min(1, _LONGEST / size)
    return found


def _within_freedom(
    problem: Problem, fill: np.ndarray, jacobian: np.ndarray, wish: np.ndarray
) -> np.ndarray:
    """The step nearest `wish` that keeps within the bounds and does not change the residuals."""
    import scipy.optimize  # a third of a second, which a plain solve need not wait for

    free, step = problem.low < problem.high, np.zeros_like(fill)
    stiff = 1e4 * jacobian[:, free] / (np.abs(jacobian).max() + 1e-30)
    step[free] = scipy.optimize.lsq_linear(
        np.vstack([stiff, np.eye(free.sum())]),
        np.append(np.zeros(len(stiff)), wish[free]),
        ((problem.low - fill)[free], (problem.high - fill)[free]),
        method="bvls",
    ).x
    return step
