"""Redundancy resolution by gradient projection (Hsu et al. 1989).

A secondary cost is lowered by steps du = -rate (I - J^+ J) gradient, in the null space of the
goals' Jacobian J and within the bounds. Pressures u are normalised.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from continuum.arm.segment import mean_area_factor
from continuum.errors import InputError, suggest
from continuum.inverse.levenberg_marquardt import Result
from continuum.inverse.problem import Problem

Preference = str | Callable[[np.ndarray], float]
Preferences = Preference | Mapping[Any, float]
# From the problem, its row and (n, channels) u, to (n,) costs of order one.
_Cost = Callable[[Problem, int, np.ndarray], np.ndarray]

_ROUNDS = 40
_DIFFERENCE = 1e-3  # of u, for the cost's gradient
_LONGEST, _SHORTEST = 0.25, 1e-3  # steps in u


def _air(problem: Problem, row: int, u: np.ndarray) -> np.ndarray:
    body = problem.solver.model.body
    lengths = body.chamber_segment @ (body.length * mean_area_factor(body.taper))
    volumes, bounds = np.asarray((body.chamber_area * lengths) @ body.hoses), problem.solver.bounds
    return np.abs(bounds.denormalise(u)) @ volumes / (bounds.magnitude @ volumes)


def _near_limits(problem: Problem, row: int, u: np.ndarray) -> np.ndarray:
    low, high = problem.low, problem.high
    return ((2 * (u - low) / np.maximum(high - low, 1e-9) - 1) ** 2 * (low < high)).mean(1)


def _low_manipulability(problem: Problem, row: int, u: np.ndarray) -> np.ndarray:
    """Minus the logarithm of Yoshikawa's measure, for each singular value."""
    looked = problem.solver.evaluate(u, problem.solver.guess_q(u))
    free = looked.jacobian[..., problem.low < problem.high]
    return -np.log(np.linalg.svd(free, compute_uv=False) + 1e-9).mean(1)


def _distance(problem: Problem, row: int, u: np.ndarray) -> np.ndarray:
    assert problem.guesses is not None
    return 4 * ((u - problem.guesses[row]) ** 2).mean(1)


COSTS: dict[str, _Cost] = {
    "least-air": _air,
    "away-from-limits": _near_limits,
    "manipulability": _low_manipulability,
    "nearest": _distance,
}


def costs_of(prefer: Preferences, problem: Problem) -> list[tuple[_Cost, float]]:
    def cost_of(preference: Any) -> _Cost:
        if callable(preference):
            pressures = problem.solver.bounds.denormalise
            return lambda _, __, u: np.array([preference(row) for row in pressures(u)])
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


def improve(problem: Problem, row: int, found: Result, costs: list[tuple[_Cost, float]]) -> Result:
    """Steps downhill that leave the goals alone to first order, each followed by a solve."""
    if found.error[0] > problem.tolerance or not (problem.low < problem.high).any():
        return found

    def total(u: np.ndarray) -> np.ndarray:
        return sum((w * cost(problem, row, u) for cost, w in costs), np.zeros(len(u)))

    def slopes_at(found: Result) -> tuple[np.ndarray, np.ndarray]:
        steps = _DIFFERENCE * np.eye(len(problem.low))
        more, less = np.split(total(np.vstack([found.u + steps, found.u - steps])), 2)
        if not np.isfinite(more - less).all():
            raise InputError("a preference's cost is not finite. Check its function.")
        return (more - less) / (2 * _DIFFERENCE), problem.evaluate(row, found.u, found.q).jacobian[
            0
        ]

    cost, (gradient, jacobian) = total(found.u)[0], slopes_at(found)
    rate = _LONGEST / (np.abs(gradient).max() + 1e-30)
    for _ in range(_ROUNDS):
        step = _in_null_space(problem, found.u[0], jacobian, -rate * gradient)
        if (size := np.abs(step).max()) < _SHORTEST:
            break
        trial = problem.minimise(row, problem.within(found.u + step * min(1, _LONGEST / size)))
        if trial.error[0] <= problem.tolerance and (lower := total(trial.u)[0]) < cost:
            found, cost, (gradient, jacobian) = trial, lower, slopes_at(trial)
            rate *= min(1.6, _LONGEST / size)
        else:
            rate *= 0.3 * min(1, _LONGEST / size)
    return found


def _in_null_space(
    problem: Problem, u: np.ndarray, jacobian: np.ndarray, wish: np.ndarray
) -> np.ndarray:
    """The step nearest `wish` that keeps within the bounds and does not change the residuals."""
    import scipy.optimize  # a third of a second, which a plain solve need not wait for

    free, step = problem.low < problem.high, np.zeros_like(u)
    stiff = 1e4 * jacobian[:, free] / (np.abs(jacobian).max() + 1e-30)
    step[free] = scipy.optimize.lsq_linear(
        np.vstack([stiff, np.eye(free.sum())]),
        np.append(np.zeros(len(stiff)), wish[free]),
        ((problem.low - u)[free], (problem.high - u)[free]),
        method="bvls",
    ).x
    return step
