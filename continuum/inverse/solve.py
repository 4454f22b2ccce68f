"""Inverse kinematics, as users call it."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from continuum.bounds import Bounds
from continuum.contact.scene import Scene
from continuum.errors import InputError, suggest, warn
from continuum.goals import CLEARANCE
from continuum.inverse.arcs import solve_by_ccd, solve_by_fabrik, solve_in_closed_form
from continuum.inverse.free_space import FreeSpace
from continuum.inverse.leaning import in_free_air, leaning
from continuum.inverse.levenberg_marquardt import Result
from continuum.inverse.multistart import distinct, search, solutions
from continuum.inverse.preferences import Preferences, costs_of, improve
from continuum.inverse.problem import Goals, Problem, Solution
from continuum.inverse.solver import POSITION
from continuum.models.base import Model
from continuum.models.in_scene import RodInScene

_BETWEEN_REPORTS = 2048  # targets
_OTHERS = 48  # starts, in a search for a pose with a clear way to it


def _locally(problem: Problem, rows: slice) -> Result:
    found = problem.minimise(rows, *problem.starts(rows))
    return problem.evaluate(rows, found.u, found.q) if found.worst > problem.tolerance else found


def _by_warm_start_alone(problem: Problem, rows: slice) -> Result:
    if problem.forms != POSITION or problem.guesses is not None:
        raise InputError("the network takes only a target, with no goals and no guess.")
    return problem.evaluate(rows, *problem.starts(rows))


def _by_default(problem: Problem, rows: slice) -> Result:
    found = problem.minimise(rows, *problem.starts(rows))
    if found.worst <= problem.tolerance:
        return found
    failed = np.flatnonzero(found.error > problem.tolerance)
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
    scene: Scene | None = None,
    clearance: float = CLEARANCE,
    prefer: Preferences | None = None,
    solver: str = "default",
    progress: Callable[[float], None] | None = None,
) -> Solution:
    """Pressures that put the tip within `tolerance` [m] of a target (3,), or each of (n, 3) [m].

    `goals`, from `continuum.goals`, are met as well as the target or in place of it: one list for
    all targets, or a list for each. `guess` (channels,) or (n, channels) [Pa] is where the search
    starts, and the answer stays near it. `limits` narrow the bounds: Bounds, or how far from vented
    each channel may go either way [Pa]. `pinned` sets channels, counted from 0, to pressures [Pa].

    The whole body keeps `clearance` [m] from a `scene`. With no guess, an answer is preferred that
    the arm can be inflated straight to, and a warning says if there is none. A model that is in a
    scene may lean on it, and its answer holds for pressures that rise together from zero.

    `prefer` spends any freedom left on 'least-air', 'away-from-limits', 'manipulability', 'nearest'
    (to the guess), a function from pressures to a cost, or a dict of these to their weights.
    `solver` is one that docs/ik.md compares. `progress` is told the share that is done.
    """
    if solver not in SOLVERS:
        raise InputError(f"there is no solver '{solver}'. {suggest(solver, SOLVERS)}")
    touching = model if isinstance(model, RodInScene) else None
    if touching:
        if prefer or solver != "default" or scene is not None:
            raise InputError("an arm that leans on its scene takes no prefer, solver or scene.")
        model = in_free_air(touching)
    problem = Problem(
        model,
        target,
        goals,
        guess=guess,
        tolerance=tolerance,
        limits=limits,
        pinned=pinned,
        scene=scene,
        clearance=clearance,
    )
    if not len(problem):
        none = np.zeros((0, len(problem.low)))
        return Solution(none, np.zeros(0, bool), np.zeros(0), np.zeros((0, 3)))
    costs, parts = costs_of(prefer, problem) if prefer else [], []
    stride = 1 if touching else 16 if costs else _BETWEEN_REPORTS
    for start in range(0, len(problem), stride):
        found = SOLVERS[solver](problem, slice(start, start + stride))
        if touching:
            found = leaning(touching, problem, start, found)
        if costs:
            each = range(len(found.u))
            found = Result.concatenate(
                [improve(problem, start + i, found.take([i]), costs) for i in each]
            )
        parts.append(found)
        if progress:
            progress(min(1.0, (start + stride) / len(problem)))
    found = Result.concatenate(parts) if parts[1:] else parts[0]
    if scene is not None and guess is None and solver == "default":
        found = _with_a_clear_way(problem, found)
    return problem.solution(found, single=problem.single)


def _with_a_clear_way(problem: Problem, found: Result) -> Result:
    """A pose may be clear and yet behind an object, on which the arm would snag as it inflates."""
    assert problem.scene is not None
    space, blocked = FreeSpace(problem.solver, problem.scene, 0.0), 0
    if space.look(space.vented[None]).gap[0] <= 0:
        return found
    for row in np.flatnonzero(found.error <= problem.tolerance).tolist():
        if space.joins(space.vented, found.u[row]):
            continue
        others = solutions(problem, row, _OTHERS)
        order = np.linalg.norm(others.u - found.u[row], axis=1).argsort()
        clear = next((i for i in order if space.joins(space.vented, others.u[i])), None)
        if clear is None:
            blocked += 1
        else:
            found = found.with_rows([row], others.take([clear]))
    if blocked:
        warn(
            f"for {blocked} of {len(problem)} targets the pose is clear, but the arm would touch "
            "the scene if inflated straight to it. Plan a way round, with --plan or plan_motion."
        )
    return found


def distinct_solutions(
    model: Model,
    target: ArrayLike | None = None,
    count: int = 4,
    *,
    goals: Goals = (),
    tolerance: float = 1e-5,
    limits: ArrayLike | Bounds | None = None,
    pinned: Mapping[int, float] | None = None,
    scene: Scene | None = None,
    clearance: float = CLEARANCE,
) -> Solution:
    """Up to `count` solutions for one target, a row each. Other arguments are as in `solve_ik`.

    The first is that of `solve_ik`. Any two differ by a tenth of some channel's range, or more.
    """
    problem = Problem(
        model,
        target,
        goals,
        tolerance=tolerance,
        limits=limits,
        pinned=pinned,
        scene=scene,
        clearance=clearance,
    )
    if not problem.single or not 1 <= count <= 100:
        raise InputError("distinct solutions are for one target, and number from 1 to 100.")
    return problem.solution(distinct(problem, _by_default(problem, slice(0, 1)), count))
