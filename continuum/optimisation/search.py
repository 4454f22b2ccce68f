"""The search for the best design: a global one in the pressures, and a local one in the design.

An arm can hold its tip far out in many ways, so each pose's pressures start from the best of a
sample. Then the design and all the pressures move together. That repeats while a new sample finds
better pressures for the new design, or the new design needs a finer resolution.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from continuum.arm.clearances import thinnest_wall
from continuum.arm.description import Arm
from continuum.errors import ConvergenceError, InputError, warn
from continuum.mechanics.body import body_of
from continuum.models.base import Model
from continuum.models.build import model
from continuum.models.design import parametrise
from continuum.models.rod import Rod
from continuum.models.simulation import sized_for
from continuum.optimisation.performance import evaluator, volumes_at_rest
from continuum.optimisation.problem import DesignProblem, as_written
from continuum.optimisation.programme import Case, Point, Programme, Rank
from continuum.optimisation.result import Design, Optimum, Pose, Variable, peak_share
from continuum.optimisation.space import MARGIN, DesignSpace

_SAMPLES, _STARTS = 128, 4  # of one pose's pressures: those tried, and those refined
_ROUNDS = 5
_NO_LOAD = 1e-9  # of the buckling load
_WORTH_A_ROUND = 1e-3  # of the scaled objective
_TOO_COARSE = 5e-4  # of the length: a tip that differs more from the arm file's own


def optimise(
    arm: Arm, problem: DesignProblem, *, progress: Callable[[float], None] | None = None
) -> Optimum:
    """The design near `arm` that best meets the problem's goal, on the rod and at rest.

    It warns of the result's `faults`. Raises InputError for a problem that does not suit
    the arm. `progress` is told the share that is done.
    """
    report = progress or (lambda _: None)
    arm, caveats = _first_design(arm, problem)
    space = DesignSpace(arm, problem)
    design = space.start()
    for caveat in caveats:
        warn(caveat[0].lower() + caveat[1:])
    programme, rod = _programme(problem, space, arm)
    point = _best_pressures(programme, space.first)
    first = _as_ordinary(_described(problem, programme, point), arm)
    report(0.4)

    # The search starts from the nearest design that keeps its walls and stands up.
    if ((design := programme.standing(design)) != space.first).any():
        point = _best_pressures(programme, design)
    history = []
    for done in range(1, _ROUNDS + 1):
        begin = point
        end, failure, path = programme.solve(begin)
        history += [_described(problem, programme, each) for each in path]
        end = end._replace(design=space.rounded(end.design))
        point = _best_pressures(programme, end.design, end)
        rough = _described(problem, programme, point)
        best = _as_ordinary(rough, space.arm(point.design))
        report(1 - 0.6 / 3**done)

        # Go round again on the new design's own rod, if the search's rod was too coarse for it.
        forces = np.array([pose.force for pose in best.poses])
        build, own = _rod_for(best.arm, space.variables.keys, forces)
        apart = np.linalg.norm(rough.tips - best.tips, axis=1).max()
        tips_agree = apart <= min(_TOO_COARSE * arm.length, problem.tolerance / 10)
        same_resolution = len({jax.tree.structure(each.unsized) for each in (own, rod)}) == 1
        if not (tips_agree or same_resolution):
            programme, rod = dataclasses.replace(programme, evaluate=evaluator(build, own)), own
        elif not all(_is_better(programme.rank(point), programme.rank(p)) for p in (begin, end)):
            break  # the new sample found no better pressures
    else:
        failure = f"it had not settled after {_ROUNDS} rounds"

    faults = tuple(_faults(best, space.min_wall, failure))
    if faults:
        warn(f"the design has faults. {' '.join(faults)}")
    kinds = space.variables.kinds()
    variables = tuple(map(Variable, problem.vary, kinds, space.lower, space.upper))
    return Optimum(
        first=first,
        best=best,
        variables=variables,
        min_wall=space.min_wall,
        active=tuple(_active(best, variables, space, point.design)),
        history=tuple(history),
        faults=faults,
        caveats=caveats,
    )


def _first_design(arm: Arm, problem: DesignProblem) -> tuple[Arm, tuple[str, ...]]:
    """With the problem's payload and with no surrogate, and what a user should know of that."""
    if arm.cad:
        raise InputError(
            "the arm's shape is in its CAD file, which no key can change. Remove [cad] to optimise "
            "its rough equivalent, and then draw that."
        )
    if not arm.channels:
        raise InputError("the arm has no chambers, so it cannot move. Give it some.")
    caveats = []
    if arm.surrogate:
        caveats.append("A surrogate holds for one geometry alone, so it is left out.")
        if arm.calibration:
            caveats.append("The calibration corrected that surrogate, so it is left out too.")
            arm = arm.uncalibrated()
        arm = arm.model_copy(update={"surrogate": None})
    elif arm.calibration:
        caveats.append("The new design keeps the old arm's calibration. Calibrate it once built.")
    if problem.payload is not None:
        arm = arm.model_copy(update={"payload": problem.payload})
    return arm, tuple(caveats)


def _rod_for(arm: Arm, keys: list[str], forces: np.ndarray) -> tuple[Callable[[Any], Model], Rod]:
    """`parametrise`'s function, and the rod at the resolution that these (n, 3) forces [N] need."""
    values, build = parametrise(arm, keys)
    rod = sized_for(build(values), forces if forces.any() else None)
    assert isinstance(rod, Rod)
    return build, rod


def _programme(problem: DesignProblem, space: DesignSpace, arm: Arm) -> tuple[Programme, Rod]:
    """And the rod whose resolution it has."""
    body, forces = body_of(arm), np.reshape([each.force for each in problem.targets], (-1, 3))
    if problem.goal == "force":  # so that a level of 1 is a force that such an arm might give
        usual = 0.1 * body.thrusts(arm.bounds.magnitude).max()
        forces *= usual / np.linalg.norm(forces, axis=1).max()
    build, rod = _rod_for(arm, space.variables.keys, forces)
    cases = [Case(None, np.divide(d, np.linalg.norm(d)), np.zeros(3)) for d in problem.directions]
    cases += [
        Case(np.array(target.position), None, force)
        for target, force in zip(problem.targets, forces, strict=True)
    ]
    programme = Programme(
        goal=problem.goal,
        cases=tuple(cases),
        space=space,
        evaluate=evaluator(build, rod),
        bounds=arm.bounds,
        origin=np.array(arm.fit.origin),
        length=arm.length,
        volume=float(volumes_at_rest(body).sum()),
        tolerance=problem.tolerance,
        buckling_factor=problem.buckling_factor,
    )
    return programme, rod


def _best_pressures(programme: Programme, design: np.ndarray, known: Point | None = None) -> Point:
    """For a design that stays as it is. It is no worse than any `known` point of that design."""
    fixed, bounds = dataclasses.replace(programme, is_fixed=True), programme.bounds
    # Many lie on the bounds, as the best pressures often do.
    shares = np.random.default_rng(0).uniform(-0.5, 1.5, (_SAMPLES, len(bounds.upper))).clip(0, 1)
    sample = np.unique([0 * bounds.upper, *bounds.denormalise(shares)], axis=0)
    found = []
    for index, case in enumerate(programme.cases):
        # A target that takes no part in the goal is held with the least pressure.
        idle = case.target is not None and (
            programme.goal == "reach" or (programme.goal == "force" and not case.force.any())
        )
        alone = dataclasses.replace(fixed, cases=(case,), goal="targets" if idle else fixed.goal)
        starts = sorted((Point(design, row[None]) for row in sample), key=alone.rank)[:_STARTS]
        if known:
            starts.append(known._replace(pressures=known.pressures[index : index + 1]))
        best = min((alone.solve(start).point for start in starts), key=alone.rank)
        found.append(best._replace(level=np.inf) if idle else best)
    level = min(each.level for each in found)
    point = Point(design, np.vstack([each.pressures for each in found]), level)
    if programme.goal == "force" and len(found) > 1:  # the weakest sets the others' forces
        point = fixed.solve(point).point
    return min([point, known], key=fixed.rank) if known else point


def _is_better(new: Rank, old: Rank) -> bool:
    """By enough for another round."""
    for now, before in zip(new, old, strict=True):
        if abs(now - before) > _WORTH_A_ROUND:
            return now < before
    return False


def _described(problem: DesignProblem, programme: Programme, point: Point) -> Design:
    """As the optimiser sees it."""
    values, poses = programme.space.values(point.design), []
    for case, pressures in zip(programme.cases, point.pressures, strict=True):
        force = programme.force(case, point)
        found, slopes = programme.evaluate(values, pressures, force)
        pose = Pose(
            pressures=pressures,
            force=force,
            tip=found.tip,
            air=float(found.air),
            buckling_factor=_factor(found.load_share),
            compliance=slopes.tip[:, -3:],
            air_rates=slopes.air[len(values) : -3],
        )
        poses.append(pose)
    arm = programme.space.variables.unchecked(values.tolist())
    return Design(problem, arm, values, tuple(poses), _factor(found.vented_load_share))


def _factor(load_share: float) -> float:
    return np.inf if load_share <= _NO_LOAD else float(1 / load_share)


def _as_ordinary(design: Design, arm: Arm) -> Design:
    """With the tips of this arm's own rod, at its own resolution."""

    def tip(pose: Pose) -> np.ndarray:
        try:
            return np.asarray(model(arm, "rod", tip_force=pose.force).tip(pose.pressures))
        except ConvergenceError:
            return np.full(3, np.nan)

    poses = tuple(pose._replace(tip=tip(pose)) for pose in design.poses)
    return dataclasses.replace(design, arm=arm, poses=poses)


def _faults(best: Design, min_wall: float, failure: str | None) -> Iterator[str]:
    problem = best.problem
    if not np.isfinite(best.tips).all():
        yield "The goal cannot be met: no design with a stable equilibrium was found."
        return
    if not best.is_on_target:
        yield (
            f"The goal cannot be met: the nearest design that was found misses target "
            f"{best.misses.argmax() + 1} by {best.miss * 1e3:.3g} mm. Widen the bounds, vary more "
            "keys, or move the target."
        )
    if not best.buckling_factor >= problem.buckling_factor:
        yield (
            f"No design was found that is safe from buckling: the best buckles at "
            f"{best.buckling_factor:.3g} times its loads, and {problem.buckling_factor:g} is "
            "asked. Allow a shorter or stiffer arm, or lighten the payload."
        )
    if (wall := thinnest_wall(best.arm)) and wall < min_wall / MARGIN:
        yield f"A wall of the best design is too thin, at {wall * 1e3:.3g} mm."
    if failure:
        yield f"The optimiser did not converge ({failure}), so a better design may lie nearby."


def _active(
    best: Design, variables: tuple[Variable, ...], space: DesignSpace, design: np.ndarray
) -> Iterator[str]:
    for variable, value, share in zip(variables, best.values, design, strict=True):
        if share in (0, 1):
            end = "upper" if share else "lower"
            yield f"{variable.key} is at its {end} bound, {as_written(value, variable.kind)}"
    for name, size in {each.name: each.size for each in space.tight(design)}.items():
        yield f"in {name} is {size * 1e3:.3g} mm"
    if best.buckling_factor < MARGIN**10 * best.problem.buckling_factor:
        yield f"it would buckle at {best.buckling_factor:.3g} times its loads"
    pressures = np.array([pose.pressures for pose in best.poses])
    if peak_share(pressures, best.arm.bounds) > 1 / MARGIN:
        yield "a pressure is at its limit"
