"""The optimise command."""

import math
import time
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import continuum
from continuum.errors import InputError, SoftarmError, SoftarmWarning
from experiments.commands import options
from experiments.commands.options import ArmFile, Json, Overwrite, argument, flag, writes
from experiments.commands.outputs import check_output, mark_as_output, write_output
from experiments.console import in_mm, progress, show_result

if TYPE_CHECKING:
    from continuum.optimisation.result import Design
    from experiments.design_check import FemCheck

_UNFINISHED = "Not checked in FEM: the check has not finished."


def optimise(
    arm_file: ArmFile,
    problem_file: Annotated[
        Path, argument("DESIGN", "A design file: the goal, and what may vary.")
    ],
    output: Annotated[Path, writes("The arm file to write. Its report goes beside it.")],
    mesh: options.MeshName = None,
    use_fem: Annotated[bool, flag("Check the result in FEM.", "--fem/--no-fem")] = True,
    workers: options.Workers = None,
    as_json: Json = False,
    overwrite: Overwrite = False,
) -> None:
    """Find the sizes that best meet a goal, and check them in FEM."""
    from fem.meshing.mesh import check_resolution

    started, page = time.monotonic(), output.parent / f"{output.stem}-report.html"
    arm, problem = continuum.load_arm(arm_file), continuum.load_design_problem(problem_file)
    check_resolution(mesh := mesh or "default")
    for file in output, page:
        check_output(file, [arm_file, problem_file], overwrite)
    # Faults become this command's error, and the report gives each design's buckling factor.
    warnings.filterwarnings("ignore", "the design has faults|the straight arm", SoftarmWarning)
    try:
        with progress("optimising") as report:
            optimum = continuum.optimise(arm, problem, progress=report)
    except InputError as error:
        raise InputError(f"{problem_file}, on {arm_file}: {error}") from None
    from experiments.design_check import FemCheck, check_in_fem
    from experiments.reports.design import design_report, variable_rows

    # Both are written before FEM, which takes minutes and may be interrupted.
    continuum.save_arm(optimum.arm, output, like=arm_file)
    mark_as_output(output)
    check = FemCheck(None, "Not checked in FEM, as --no-fem was given.")
    if use_fem:
        write_output(page, design_report(optimum, FemCheck(None, _UNFINISHED), output.name))
        with progress("checking in FEM") as report:
            check = check_in_fem(optimum, mesh, workers=workers, progress=report)
    write_output(page, design_report(optimum, check, output.name))

    lines = [f"{key}: {first} -> {best}" for key, first, best, *_ in variable_rows(optimum)]
    lines += [f"Active: {each}." for each in optimum.active]
    lines += [optimum.summary, check.verdict, f"Wrote {output}, and the report {page}."]
    values = _values(optimum, check) | {"output": str(output), "report": str(page)}
    show_result(
        values | {"took_s": round(time.monotonic() - started, 1)}, "\n".join(lines), as_json
    )
    if faults := [*optimum.faults, *check.faults]:
        raise SoftarmError(" ".join(faults))


def _values(optimum: "continuum.Optimum", check: "FemCheck") -> dict[str, Any]:
    from continuum.arm.clearances import thinnest_wall
    from continuum.files.units import format_quantity

    def with_sizes(design: "Design") -> dict[str, Any]:
        pairs = zip(optimum.variables, design.values.tolist(), strict=True)
        sizes = {v.key: format_quantity(x, v.kind) if v.kind else x for v, x in pairs}
        return _performance(design) | {
            "values": sizes,
            "on_target": design.is_on_target,
            "thinnest_wall_mm": in_mm(thinnest_wall(design.arm)),
            "buckling_factor": _finite(design.buckling_factor),
        }

    in_fem = {"first": check.first, "best": check.best}
    return {
        "goal": optimum.best.problem.goal,
        "first": with_sizes(optimum.first),
        "best": with_sizes(optimum.best),
        "active": optimum.active,
        "faults": [*optimum.faults, *check.faults],
        "caveats": optimum.caveats,
        "fem": {"confirmed": check.confirmed, "verdict": check.verdict}
        | {name: design and _performance(design) for name, design in in_fem.items()},
    }


def _performance(design: "Design") -> dict[str, Any]:
    from continuum.optimisation.result import MEASURES

    measure = MEASURES[design.problem.goal]
    poses = [
        {
            "pressures_kpa": (pose.pressures / 1e3).tolist(),
            "force_n": pose.force.tolist(),
            "tip_mm": [_finite(each) for each in pose.tip * 1e3],
        }
        for pose in design.poses
    ]
    score, miss = _finite(design.score * measure.factor), _finite(design.miss * 1e3)
    return {measure.key: score, "miss_mm": miss, "poses": poses}


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
