"""An optimised design and the first, solved again as 3-D solids: does FEM confirm the gain?

FEM takes the rod's pressures, one solve for each pose. A reach is read from it as it is. A
controller would trim the pressures to stay on a target, so there one Gauss-Newton step is taken,
with FEM's own sensitivities. The rod's give the air that this step takes, and for the goal 'force'
the size of the force.
"""

import concurrent.futures
import dataclasses
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.optimize

import fem
from continuum.arm.description import Arm
from continuum.cores import cores
from continuum.errors import InputError, SoftarmError, SoftarmWarning
from continuum.optimisation.performance import air_taken
from continuum.optimisation.result import MEASURES, Design, Optimum, Pose, as_mm
from fem.kinds import check_kinds
from fem.meshing.mesh import check_resolution

_NEAR = 0.02  # of the length: by this much more than the tolerance, FEM may miss a target
_DAMPING = 0.01  # of the length: the miss that is worth a pressure's whole range

_Job = tuple[Arm, str, np.ndarray, np.ndarray]  # the mesh, the pressures and the tip force


class _DisagreementError(SoftarmError):
    """FEM's answer rules the design out, or the rod's figures for it."""


class Solved(NamedTuple):
    """What is kept of one solve."""

    tip: np.ndarray  # (3,) [m]
    jacobian: np.ndarray  # (3, channels) [m/Pa]
    air: float  # [m^3]
    stretch: float  # the rubber's peak
    error: fem.ErrorEstimate | None


@dataclasses.dataclass(frozen=True)
class FemCheck:
    """`first` and `best` have FEM's poses, and are None where it gave none."""

    confirmed: bool | None  # None if FEM could not tell, or there is no gain
    verdict: str  # a sentence or two
    first: Design | None = None
    best: Design | None = None
    stretches: tuple[float | None, float | None] = (None, None)  # the rubber's peak, in each

    @property
    def faults(self) -> tuple[str, ...]:
        """The verdict, if it goes against the design."""
        return (self.verdict,) if self.confirmed is False else ()


def check_in_fem(
    optimum: Optimum,
    mesh: str = "default",
    *,
    workers: int | None = 1,
    progress: Callable[[float], None] | None = None,
) -> FemCheck:
    """On a 'coarse', 'default' or 'fine' mesh. Where FEM cannot tell, the verdict says why.

    `workers` processes share the solves, or one a core for None. A script that asks for several
    needs an `if __name__ == "__main__":`. `progress` is told the share that is done.
    """
    check_resolution(mesh)
    first, best = optimum.first, optimum.best
    try:
        check_kinds(best.arm)
        fem.require()
    except SoftarmError as error:
        # The rest of the message is about other commands.
        return FemCheck(None, f"Not checked in FEM: {str(error).split('. Use the rod')[0]}.")
    if not best.is_on_target:
        return FemCheck(None, "Not checked in FEM: there is no design that meets the goal.")

    designs = [best, first] if optimum.has_gain else [best]
    jobs = [(each.arm, mesh, pose.pressures, pose.force) for each in designs for pose in each.poses]
    results = _solve_all(jobs, min(workers or cores(), len(jobs)), progress or (lambda _: None))
    new, old = results[: len(best.poses)], results[len(best.poses) :]
    return _judged(optimum, new, old)


def _solve_all(jobs: list[_Job], workers: int, report: Callable[[float], None]) -> list:
    if workers == 1:
        return [
            _solve(job, lambda share, done=done: report((done + share) / len(jobs)))
            for done, job in enumerate(jobs)
        ]
    from distributed import KilledWorker

    from experiments.cluster import executor

    died = SoftarmError("its process died. If it ran out of memory, use fewer --workers.")
    with executor(None, workers) as pool:
        running = [pool.submit(_solve, job) for job in jobs]
        for done, _ in enumerate(concurrent.futures.as_completed(running), 1):
            report(done / len(jobs))
        return [died if isinstance(f.exception(), KilledWorker) else f.result() for f in running]


def _solve(job: _Job, report: Callable[..., None] | None = None) -> Solved | SoftarmError:
    """The error that stops it is a result too."""
    arm, mesh, pressures, force = job
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "the coarse mesh", SoftarmWarning)  # see `_judged`
            solid = fem.model(arm, mesh, tip_force=force)
    except SoftarmError as error:
        return error
    try:
        found = solid.solve(pressures, report)
    except fem.InstabilityError as error:
        return _DisagreementError(f"it stops short: {error}")
    except InputError as error:  # its tip is far from that of the calibrated rod
        return _DisagreementError(str(error))
    except SoftarmError as error:
        return error
    air = air_taken(pressures, found.volumes, solid.volumes_at_rest, *arm.bounds, np)
    return Solved(
        found.tip, found.jacobian, float(air), float(found.stretch.max()), found.mesh_error
    )


def _judged(optimum: Optimum, new: list, old: list) -> FemCheck:
    """`new` and `old` are `_solve`'s results, for the best design and for the first or none."""
    if stop := _stop(new):
        if isinstance(stop, _DisagreementError):
            return FemCheck(False, f"FEM does not confirm the design, as {stop}")
        return FemCheck(None, f"FEM could not solve the design: {stop}")
    best = _in_fem(optimum.best, new)
    first = _in_fem(optimum.first, old) if old and not _stop(old) else None
    solves = new + old if first else new
    stretches = max(s.stretch for s in old) if first else None, max(s.stretch for s in new)

    def check(confirmed: bool | None, verdict: str) -> FemCheck:
        if not all(each.error for each in solves):
            verdict += " That is on the coarse mesh, whose error is not estimated."
        return FemCheck(confirmed, verdict, first, best, stretches)

    if best.miss > best.problem.tolerance + _NEAR * best.arm.length:
        missed = f"it misses target {best.misses.argmax() + 1} by {as_mm(best.miss)}"
        return check(False, f"FEM does not confirm the design: {missed}.")
    holds = "In FEM the design holds its poses"
    if best.problem.targets:
        holds += f", within {as_mm(best.miss)} of the targets"
    if not old:
        return check(None, f"{holds}. There is no gain to confirm.")
    if not first:
        return check(None, f"{holds}. It cannot measure the gain. For the first, {_stop(old)}")

    errors = [[each.error for each in part if each.error] for part in (old, new)]
    doubt = sum(max((each.tip for each in part), default=0) for part in errors)
    shown: Callable[[float], str]
    if optimum.first.is_on_target:
        measure = MEASURES[best.problem.goal]
        name, shown, gain = measure.name, measure.shown, measure.sign * (best.score - first.score)
        before, after = first.score, best.score
        if best.problem.goal != "reach":
            doubt = after * sum(max((each.relative for each in part), default=0) for part in errors)
    else:
        name, shown, gain = "worst miss", as_mm, first.miss - best.miss
        before, after = first.miss, best.miss
    change = f"the {name} goes from {shown(before)} to {shown(after)}"
    if doubt:
        change += f", where the meshes' errors add up to about {shown(doubt)}"
    verdict = f"FEM {'confirms' if gain > doubt else 'does not confirm'} the gain: {change}."
    if best.problem.targets and optimum.first.is_on_target:
        verdict += f" The worst miss goes from {as_mm(first.miss)} to {as_mm(best.miss)}."
    return check(bool(gain > doubt), verdict)


def _stop(results: list) -> SoftarmError | None:
    """The first disagreement, or else any other error."""
    errors = [each for each in results if isinstance(each, SoftarmError)]
    return min(errors, key=lambda each: not isinstance(each, _DisagreementError), default=None)


def _in_fem(design: Design, solves: list[Solved]) -> Design:
    """With FEM's poses, trimmed on the targets. All the forces shrink or grow with the weakest."""
    problem, count = design.problem, len(design.problem.directions)
    poses = [p._replace(tip=s.tip, air=s.air) for p, s in zip(design.poses, solves, strict=True)]
    factors = []
    for index, target in enumerate(problem.targets, count):
        # The rod's tip uses the tolerance to the goal's advantage, so FEM's may too.
        aim = design.poses[index].tip if design.is_on_target else np.array(target.position)
        poses[index], factor = _trimmed(design, poses[index], solves[index].jacobian, aim)
        factors += [factor] * any(target.force)
    weakest = min(factors, default=1.0)
    poses = [pose._replace(force=weakest * pose.force) for pose in poses]
    return dataclasses.replace(design, poses=tuple(poses))


def _trimmed(
    design: Design, pose: Pose, jacobian: np.ndarray, aim: np.ndarray
) -> tuple[Pose, float]:
    """One damped step toward `aim` (3,) [m], within the limits, and the factor on the force."""
    bounds, length = design.arm.bounds, design.arm.length
    yielding = pose.compliance @ pose.force * (design.problem.goal == "force")
    slopes = np.column_stack([jacobian * bounds.span, yielding]) / length
    damping = np.diag([_DAMPING] * len(bounds.span) + [1e-6])
    shares = bounds.normalise(pose.pressures)
    step = scipy.optimize.lsq_linear(
        np.vstack([slopes, damping]),
        np.append((aim - pose.tip) / length, np.zeros(len(damping))),
        (np.append(-shares, -1), np.append(1 - shares, 1)),
        method="bvls",
    ).x
    pressures, tip = bounds.denormalise(shares + step[:-1]), pose.tip + length * slopes @ step
    air = pose.air + pose.air_rates @ (pressures - pose.pressures)
    return pose._replace(pressures=pressures, tip=tip, air=air), 1 + step[-1]
