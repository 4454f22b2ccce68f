"""The track command."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import continuum
import controllers
from continuum.errors import InputError, SoftarmError
from experiments.commands import options
from experiments.commands.lab.path_flags import PathFlags
from experiments.commands.options import ArmFile, Json, argument, flag, writes
from experiments.console import progress, quantity, say, show_result


@options.with_flag_groups
def track(
    arm_file: ArmFile,
    path: Annotated[
        str, argument("PATH", "A CSV or SVG file, or circle, eight, helix, line, steps.")
    ],
    rig: Annotated[str, flag(options.RIG_HELP)] = "sim",
    output: Annotated[Path | None, writes("A new folder. Default: runs/DATE-TIME.")] = None,
    sensor: options.Sensor = None,
    *,
    laid_out: PathFlags,
    controller: Annotated[
        str | None,
        flag(
            "predictive, simple, open-loop, a trained policy.npz, or your own as file.py:Class. "
            "Default: predictive for a calibrated arm or a path with a force, and else simple."
        ),
    ] = None,
    learn: Annotated[bool, flag("Let each lap improve the next.")] = True,
    learned: Annotated[
        Path | None, flag("An earlier run of this path, to go on learning from.")
    ] = None,
    max_slew: Annotated[
        str | None, flag("In kPa/s. Default: the rig file's, or 4 limits a second.")
    ] = None,
    max_force: Annotated[
        str | None, flag("Stop and vent if the force on the arm passes this, in N.")
    ] = None,
    slow_to_fit: Annotated[
        bool, flag("Slow a path that is too fast for the valves.", "--slow-to-fit")
    ] = False,
    saturate: Annotated[
        bool, flag("Where the path is out of reach, go as near as can be.", "--saturate")
    ] = False,
    rate: Annotated[float, flag("Of the control loop, in Hz.")] = 100.0,
    model: options.ModelName = None,
    seed: options.Seed = None,
    scene_file: options.SceneFile = None,
    as_json: Json = False,
) -> None:
    """Follow a path on a rig, and record the run."""
    from controllers.running.folder import check_unused, unused_name
    from controllers.running.rig_choice import choose_rig
    from experiments.reports.page import REPORT
    from experiments.reports.runs import scores
    from experiments.reports.verdicts import timing_of, verdict
    from experiments.scene.report import write_report

    arm = continuum.load_arm(arm_file)
    folder = output or unused_name(Path("runs") / time.strftime("%Y%m%d-%H%M%S"))
    check_unused(folder)
    limits = choose_rig(rig, arm, seed, sensor).bounds
    slew = quantity("--max-slew", max_slew, "pressure rate") if max_slew else None
    most = quantity("--max-force", max_force, "force") if max_force else None
    with _reported_if_stopped(folder), progress("tracking") as report:
        route = laid_out.path(path, arm, model, limits)
        run = controllers.track(
            arm,
            route,
            rig,
            folder,
            model=model,
            sensor=sensor,
            controller=controller,
            max_slew=slew,
            max_force=most,
            slow_to_fit=slow_to_fit,
            saturate=saturate,
            learn=learn,
            learned=learned,
            rate=rate,
            seed=seed,
            scene=scene_file,
            progress=report,
        )
    write_report(run)
    values = scores(run) | {"output": str(folder), "report": str(folder / REPORT)}
    lines = [*verdict(run), timing_of(run), f"Report: {folder / REPORT}"]
    show_result(values, "\n".join(lines), as_json)


@contextlib.contextmanager
def _reported_if_stopped(folder: Path) -> Iterator[None]:
    """A run that is stopped gets its report too, once the arm is vented."""
    from experiments.reports.page import REPORT
    from experiments.scene.report import write_report

    try:
        yield
    except (SoftarmError, KeyboardInterrupt):
        with contextlib.suppress(InputError):  # a run that never began has nothing to report
            write_report(controllers.load_run(folder))
            say(f"Report of the stopped run: {folder / REPORT}")
        raise
