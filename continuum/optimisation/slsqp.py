"""SciPy's SLSQP (SciPy manual, minimize), for functions that fail at some points."""

import functools
from collections.abc import Callable

import numpy as np
import scipy.optimize

_SLACK = 1e-5  # by which a constraint may be broken. All are scaled to about 1
_PRECISION = 1e-7  # of the objective
_ITERATIONS = 150
_STARTS = 3
_FAILED = 1e3  # in place of NaN, so that the line search backs away


def violation(constraints: np.ndarray) -> float:
    """How far the worst is below zero. Zero if they all hold."""
    worst = float(np.nan_to_num(-constraints, nan=np.inf).max(initial=0))
    return worst if worst > _SLACK else 0.0


def slsqp(
    terms: Callable[[np.ndarray], np.ndarray],
    start: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
) -> tuple[np.ndarray, str | None, list[np.ndarray]]:
    """The best iterate (n,), why the search did not converge, and all the iterates.

    `terms(x)` is (1 + m, 1 + n): the objective and then m constraints that must not be negative,
    each followed by its gradient. A NaN marks a point that is ruled out.
    """

    @functools.lru_cache(maxsize=1)  # SciPy asks four times at each point
    def remembered(point: tuple[float, ...]) -> np.ndarray:
        found = terms(np.array(point))
        if not np.isfinite(found).all():
            found = np.zeros_like(found)
            found[0, 0], found[1:, 0] = _FAILED, -_FAILED
        return found

    def part(rows: int | slice, columns: int | slice) -> Callable[[np.ndarray], np.ndarray]:
        return lambda point: remembered(tuple(point))[rows, columns].copy()

    iterates, ranks, rest = [], [], slice(1, None)

    def record(point: np.ndarray) -> None:
        iterates.append(point.copy())
        ranks.append((violation(part(rest, 0)(point)), float(part(0, 0)(point))))

    record(start)
    for _ in range(_STARTS):  # a fresh start forgets a Hessian that a kink has spoilt
        before = min(ranks)
        result = scipy.optimize.minimize(
            part(0, 0),
            iterates[ranks.index(before)],
            jac=part(0, rest),
            bounds=scipy.optimize.Bounds(lower, upper),
            constraints={"type": "ineq", "fun": part(rest, 0), "jac": part(rest, rest)},
            method="SLSQP",
            callback=record,
            options={"maxiter": _ITERATIONS, "ftol": _PRECISION},
        )
        record(result.x)
        failure = None if result.success else result.message.lower()
        if ranks[-1][1] == _FAILED:
            failure = "it came to designs or poses that have no stable equilibrium"
        if not failure or min(ranks) == before:
            break
    return iterates[ranks.index(min(ranks))], failure, iterates[1:-1]
