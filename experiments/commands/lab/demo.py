"""The demo command: the whole job, on the simulated rig."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import continuum
import controllers
from continuum.files.disk import write_atomically
from experiments.commands.lab.calibration import fit_arm
from experiments.commands.options import Json, Seed, writes
from experiments.commands.outputs import check_new_folder
from experiments.console import in_mm, progress, say, show_result


def demo(
    output: Annotated[Path | None, writes("A new folder. Default: softarm-demo.")] = None,
    seed: Seed = None,
    as_json: Json = False,
) -> None:
    """Calibrate a simulated arm, track a circle, and write a report."""
    from controllers.running.folder import unused_name
    from experiments.reports.runs import write_demo_report, write_run_report

    folder = output or unused_name("softarm-demo")
    check_new_folder(folder)
    arm_file = folder / "arm.toml"
    write_atomically(arm_file, continuum.example_file("three-segment-surrogate").read_bytes())

    # A second thread compiles for the later stages, and makes the runs that it already can.
    aside = ThreadPoolExecutor(1)
    try:
        fit, runs = _stages(aside, arm_file, folder, seed)
    finally:
        aside.shutdown(cancel_futures=True)
    for run in runs.values():
        write_run_report(run)
    page = write_demo_report(folder, fit, runs)

    errors = {name: in_mm(run.true_rms) for name, run in runs.items()}
    rows = "".join(f"  {name:<12}{error:6.2f} mm\n" for name, error in errors.items())
    text = f"RMS tip error on a 30 mm-radius circle (simulated):\n{rows}Report: {page}"
    show_result({"true_rms_mm": errors, "output": str(folder), "report": str(page)}, text, as_json)


def _stages(
    aside: ThreadPoolExecutor, arm_file: Path, folder: Path, seed: int | None
) -> tuple["continuum.Fit", dict[str, "controllers.Run"]]:
    from continuum.calibration.fit import starting_point
    from continuum.calibration.tracks import Layout

    arm = continuum.load_arm(arm_file)
    aside.submit(starting_point, arm, Layout(arm.length / 2), 0.0)
    circle = aside.submit(controllers.named_path, _as_if_fitted(arm), "circle", laps=1)

    def track(
        name: str, used: "continuum.Arm", controller: str, **options: Any
    ) -> "controllers.Run":
        place = folder / name.replace(" ", "-")
        return controllers.track(
            used, circle.result(), "sim", place, controller=controller, seed=seed, **options
        )

    say("1/3 Recording a simulated three-segment arm, which differs from its arm file")
    with progress("recording") as report:
        log = controllers.record_calibration(
            arm, "sim", folder / "recording", seed=seed, quick=True, progress=report
        )
    blind = aside.submit(track, "open loop", arm, "open-loop")
    aside.submit(_compile_controller, _as_if_fitted(arm), circle.result)
    say("2/3 Calibrating")
    fit = fit_arm(arm, [log], quick=True)
    continuum.save_arm(fit.arm, folder / "fitted.toml", like=arm_file)
    say("3/3 Tracking a circle, three ways")
    # What inverse kinematics learns of the arm here then serves both threads.
    continuum.solve_ik(continuum.model(fit.arm), circle.result().points[0], guess=0.4 * arm.limits)
    calibrated = aside.submit(track, "calibrated", fit.arm, "open-loop")
    with progress("closed loop") as report:
        closed = track("closed loop", fit.arm, "predictive", progress=report)
    runs = {"open loop": blind.result(), "calibrated": calibrated.result(), "closed loop": closed}
    return fit, runs


def _as_if_fitted(arm: "continuum.Arm") -> "continuum.Arm":
    """With an offset, however small, it needs the compiled code that the fitted arm will."""
    channels = tuple(each.model_copy(update={"offset": 1e-6}) for each in arm.fit.channels)
    return arm.model_copy(update={"calibration": arm.fit.model_copy(update={"channels": channels})})


def _compile_controller(arm: "continuum.Arm", path: Callable[[], "controllers.Path"]) -> None:
    start = controllers.Path(path().times[:2], path().points[:2])  # there is less to plan
    controllers.Servo(arm, start, controller="predictive", as_track=True)
