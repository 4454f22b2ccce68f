"""Commands that solve the arm as a 3-D solid: fem, compare, and fk's FEM model.

Under mpirun a command speaks once, and its ranks stop together.
"""

import contextlib
import dataclasses
import os
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import continuum
import fem
from continuum.errors import ConvergenceError, SoftarmError
from experiments.commands import options
from experiments.commands.options import ArmFile, Json, Overwrite, flag, with_flag_groups, writes
from experiments.commands.outputs import check_output
from experiments.console import listed, pressures_within, progress, quantities, say, show_result
from experiments.runtime import timed

if TYPE_CHECKING:
    import numpy as np
    from mpi4py import MPI

    from continuum.poses import Backbone


_FILES = ("sweep.csv", "backbone.csv", "arm.vtu", "stress.png", "curve.png")
_PRESSURES = "One for each channel, in kPa, like 80,0,0. Default: channel 1 at its limit."


@dataclasses.dataclass(frozen=True)
class LoadCase:
    """A group of flags: the arm, its loads and its mesh."""

    arm_file: ArmFile
    pressures: Annotated[str | None, flag(_PRESSURES)] = None
    force: options.Force = "0,0,0"
    mesh: options.MeshName = None

    def read(self) -> tuple["continuum.Arm", "np.ndarray", list[float]]:
        """The arm, its (channels,) pressures [Pa] and the tip force [N]."""
        import numpy as np

        from fem.kinds import check_kinds
        from fem.meshing.mesh import check_resolution

        check_resolution("default" if self.mesh is None else self.mesh)
        arm = continuum.load_arm(self.arm_file)
        check_kinds(arm)
        lower, upper = arm.bounds
        applied = np.where(np.arange(arm.channels) == 0, np.where(upper > 0, upper, lower), 0.0)
        if self.pressures is not None:
            applied = np.array(pressures_within("--pressures", self.pressures, *arm.bounds))
        return arm, applied, quantities("--force", self.force, "force", 3)


@with_flag_groups
def sweep(
    case: LoadCase,
    steps: Annotated[int, flag("Even steps from zero.", min=1, max=1000)] = 8,
    output: Annotated[
        Path | None, writes("The folder to write. Default: ARM's name and -fem.")
    ] = None,
    as_json: Json = False,
    overwrite: Overwrite = False,
) -> None:
    """Solve the arm as a 3-D solid, and find its bend, twist, stretch and stress."""
    world, folder = join_ranks(), output or Path(f"{case.arm_file.stem}-fem")
    files = [folder / name for name in _FILES]
    with together(world):
        arm, applied, pull = case.read()
        for file in files if world.rank == 0 else ():
            check_output(file, [case.arm_file], overwrite)

    shares = [step / steps for step in range(steps + 1)] if applied.any() else [1.0]
    solutions: list[fem.Solution] = []
    status = "done"
    stop: SoftarmError | None = None
    try:
        with solving(world) as report:
            model = fem.model(arm, case.mesh or "default", tip_force=pull)

            def report_step(share: float) -> None:
                report((len(solutions) + share) / len(shares))

            for share in shares:
                solutions.append(model.solve(share * applied + 0.0, report_step))
    except fem.InstabilityError as error:
        status, stop = "unstable", error
        if error.last and not (solutions and all(error.last.pressures == solutions[-1].pressures)):
            solutions.append(error.last)
    except ConvergenceError as error:
        status, stop = "unconverged", error
    except KeyboardInterrupt:
        status = "interrupted"

    with together(world):
        if solutions and world.rank == 0:
            from experiments.commands.modelling.solid_results import summary, write_sweep

            write_sweep(files, arm, solutions, unstable=status == "unstable")
            values, text = summary(solutions[-1])
            values |= {"status": status, "rows": len(solutions), "output": str(folder)}
            show_result(values, f"{text}\nWrote {', '.join(_FILES)} to {folder}.", as_json)
    if stop:
        raise stop
    if status == "interrupted":
        reached = listed(solutions[-1].pressures / 1e3) if solutions else None
        kept = f"The last stable pressures are {reached} kPa." if reached else "Nothing was solved."
        say(f"Interrupted. {kept}")
        raise typer.Exit(130)


@with_flag_groups
def compare(case: LoadCase, as_json: Json = False) -> None:
    """Set the fast models beside FEM, with errors and times."""
    world = join_ranks()
    with together(world):
        arm, applied, pull = case.read()
    with solving(world) as report:
        model, set_up = timed(fem.model, arm, case.mesh or "default", tip_force=pull)
        solution, first = timed(model.solve, applied, report)
    if world.rank:
        return
    from experiments.commands.modelling.solid_results import compared, mesh_error, side_by_side

    solid = solution.backbone
    rows, build = {}, continuum.model  # so that importing JAX counts against neither model
    for kind in ("pcc", "rod", "surrogate")[: 3 if arm.surrogate else 2]:
        try:
            fast, building = timed(build, arm, kind, tip_force=pull)
            poses, compiling = timed(fast.backbone, applied)
            repeated = min(timed(fast.backbone, applied)[1] for _ in range(5))
            rows[kind] = compared(poses, solid, arm.length, building, compiling, repeated)
        except SoftarmError as error:
            rows[kind] = {"error": str(error)}
    rows["fem"] = compared(solid, solid, arm.length, set_up, first, None)
    values = {"pressures_kpa": (applied / 1e3).tolist(), "length_mm": arm.length * 1e3}
    title = f"At {listed(applied / 1e3) or 0} kPa. Errors are distances from FEM."
    estimate, estimate_line = mesh_error(solution)
    text = f"{title}\n{side_by_side(rows)}\nFEM's {estimate_line}"
    show_result(values | estimate | {"models": rows}, text, as_json)


def solid_backbone(case: LoadCase) -> tuple["Backbone", dict[str, Any], str]:
    """For `fk --model fem`, whose pressures are zero by default: poses, and the mesh's error."""
    world = join_ranks()
    from experiments.commands.modelling.solid_results import mesh_error

    with together(world):
        arm, applied, pull = case.read()
    with solving(world) as report:
        model = fem.model(arm, case.mesh or "default", tip_force=pull)
        solution = model.solve(applied if case.pressures else 0 * applied, report)
    return solution.backbone, *mesh_error(solution)


def join_ranks() -> "MPI.Intracomm":
    """Under mpirun, only rank 0 is heard from here on, and a crash of any rank ends them all."""
    fem.require()
    from mpi4py import MPI

    def abort(*error: Any) -> None:
        sys.stderr = sys.__stderr__
        sys.__excepthook__(*error)
        MPI.COMM_WORLD.Abort(1)

    if MPI.COMM_WORLD.size > 1:
        sys.excepthook = abort
    if MPI.COMM_WORLD.rank:
        sys.stdout = sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
    return MPI.COMM_WORLD


@contextlib.contextmanager
def together(world: "MPI.Intracomm") -> Iterator[None]:
    """An error on any rank is raised on every rank, so that none is left waiting."""
    mine = None
    try:
        yield
    except (SoftarmError, OSError) as error:
        mine = error
    if first := next(filter(None, world.allgather(mine)), None):
        raise first


@contextlib.contextmanager
def solving(world: "MPI.Intracomm") -> Iterator[Callable[[float], None]]:
    """A progress report. Under mpirun, Ctrl-C waits for the next, where all ranks can stop."""
    pressed: list[int] = []
    with progress("solving") as show, contextlib.ExitStack() as stack:
        if world.size > 1:
            usual = signal.signal(signal.SIGINT, lambda number, _: pressed.append(number))
            stack.callback(signal.signal, signal.SIGINT, usual)

        def report(share: float) -> None:
            if world.allreduce(len(pressed)):
                raise KeyboardInterrupt
            show(share)

        yield report
