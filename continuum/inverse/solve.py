"""Inverse kinematics, as users call it."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from continuum.bounds import Bounds
from continuum.errors import InputError, suggest
from continuum.inverse.arcs import solve_by_ccd, solve_by_fabrik, solve_in_closed_form
from continuum.inverse.levenberg_marquardt import Result
from continuum.inverse.multistart import distinct, search
from continuum.inverse.preferences import Preferences, costs_of, improve
from continuum.inverse.problem import Goals, Problem, Solution
from continuum.inverse.solver import POSITION
from continuum.models.base import Model

_BETWEEN_REPORTS = 2048  # targets


def _locally(problem: Problem, rows: slice) -> Result:
    found = problem.minimise(rows, *problem.starts(rows))
    missed = (found.error > problem.tolerance).any()
    return problem.evaluate(rows, found.u, found.q) if missed else found


def _by_warm_start_alone(problem: Problem, rows: slice) -> Result:
    if problem.forms != POSITION or problem.guesses is not None:
        raise InputError("the network takes only a target, with no goals and no guess.")
    return problem.evaluate(rows, *problem.starts(rows))


def _by_default(problem: Problem, rows: slice) -> Result:
    found = problem.minimise(rows, *problem.starts(rows))
    failed = np.flatnonzero(found.error > problem.tolerance)
    if not len(failed):
        return found
    rescued = [search(problem, rows.start + index, found.take([index])) for index in failed]
    return found.with_rows(failed, Result.concatenate(rescued))


SOLVERS: dict[str, Callable[[Problem, slice], Result]] = {
    "default": _by_default,
    "local": _locally,
    "network": _by_warm_start_alone,
    "closed-form": solve_in_closed_form,
    "ccd": solve_by_ccd,
    "fabrik": solve_by_fabrik,
}


def solve_ik(
    model: Model,
    target: ArrayLike | None = None,
    *,
    goals: Goals = (),
    guess: ArrayLike | None = None,
    tolerance: float = 1e-5,
    limits: ArrayLike | Bounds | None = None,
    pinned: Mapping[int, float] | None = None,
    prefer: Preferences | None = None,
    solver: str = "default",
    progress: Callable[[float], None] | None = None,
) -> Solution:
    """Pressures that put the tip within `tolerance` [m] of a target (3,), or each of (n, 3) [m].

    `goals`, from `continuum.goals`, are met as well as the target or in place of it: one list for
    all targets, or a list for each. `guess` (channels,) or (n, channels) [Pa] is where the search
    starts, and the answer stays near it. `limits` narrow the bounds: Bounds, or how far from vented
    each channel may go either way [Pa]. `pinned` sets channels, counted from 0, to pressures [Pa].

    `prefer` spends any freedom left on 'least-air', 'away-from-limits', 'manipulability', 'nearest'
    (to the guess), a function from pressures to a cost, or a dict of these to their weights.
    `solver` is one that docs/ik.md compares. `progress` is told the share that is done.
    """
    if solver not in SOLVERS:
        raise InputError(f"there is no solver '{solver}'. {suggest(solver, SOLVERS)}")
    problem = Problem(
        model, target, goals, guess=guess, tolerance=tolerance, limits=limits, pinned=pinned
    )
    if not len(problem):
        none = np.zeros((0, len(problem.low)))
        return Solution(none, np.zeros(0, bool), np.zeros(0), np.zeros((0, 3)))
    costs, parts = costs_of(prefer, problem) if prefer else [], []
    for start in range(0, len(problem), stride := 16 if costs else _BETWEEN_REPORTS):
        found = SOLVERS[solver](problem, slice(start, start + stride))
        if costs:
            each = range(len(found.u))
            found = Result.concatenate(
                [improve(problem, start + i, found.take([i]), costs) for i in each]
            )
        parts.append(found)
        if progress:
            progress(min(1.0, (start + stride) / len(problem)))
    return problem.solution(
        Result.concatenate(parts) if parts[1:] else parts[0], single=problem.single
    )


def distinct_solutions(
    model: Model,
    target: ArrayLike | None = None,
    count: int = 4,
    *,
    goals: Goals = (),
    tolerance: float = 1e-5,
    limits: ArrayLike | Bounds | None = None,
    pinned: Mapping[int, float] | None = None,
) -> Solution:
    """Up to `count` solutions for one target, a row each. Other arguments are as in `solve_ik`.

    The first is that of `solve_ik`. Any two differ by a tenth of some channel's range, or more.
    """
    problem = Problem(model, target, goals, tolerance=tolerance, limits=limits, pinned=pinned)
    if not problem.single or not 1 <= count <= 100:
        raise InputError("distinct solutions are for one target, and number from 1 to 100.")
    return problem.solution(distinct(problem, _by_default(problem, slice(0, 1)), count))
