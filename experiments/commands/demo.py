"""The demo command: the whole job, on the simulated rig."""

from pathlib import Path
from typing import Annotated

import typer

import continuum
import controllers
from continuum.errors import InputError
from continuum.files.disk import write_atomically
from experiments.commands.calibration import fit_and_save
from experiments.commands.console import in_mm, progress, say, show_result
from experiments.commands.options import Json, Seed
from experiments.commands.tracking import save_results


def demo(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A new folder. Default: softarm-demo.")
    ] = None,
    seed: Seed = None,
    as_json: Json = False,
) -> None:
    """Calibrate a simulated arm, track a circle, and write a report."""
    from controllers.running.folder import unused_name
    from experiments.reports.demo import write_demo_report

    folder = output or unused_name("softarm-demo")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder}: is not empty, and is kept. Name a new folder.")
    arm_file = folder / "arm.toml"
    write_atomically(arm_file, continuum.example_file("three-segment-surrogate").read_bytes())
    arm = continuum.load_arm(arm_file)

    say("1/3 Recording a simulated three-segment arm, which differs from its arm file")
    with progress("recording") as report:
        log = controllers.record_calibration(
            arm, "sim", folder / "recording", seed=seed, quick=True, progress=report
        )
    say("2/3 Calibrating")
    fit = fit_and_save(arm_file, [log], folder / "fitted.toml")
    say("3/3 Tracking a circle, three ways")
    path, runs = controllers.named_path(fit.arm, "circle", laps=1), {}
    for name, used, controller in (
        ("open loop", arm, "open-loop"),
        ("calibrated", fit.arm, "open-loop"),
        ("closed loop", fit.arm, "predictive"),
    ):
        with progress(name) as report:
            place = folder / name.replace(" ", "-")
            runs[name] = controllers.track(
                used, path, "sim", place, controller=controller, seed=seed, progress=report
            )
        save_results(runs[name])
    page = write_demo_report(folder, fit, runs)

    errors = {name: in_mm(run.true_rms) for name, run in runs.items()}
    rows = [f"  {name:<12}{error:6.2f} mm" for name, error in errors.items()]
    text = "\n".join(
        ["RMS tip error on a 30 mm-radius circle (simulated):", *rows, f"Report: {page}"]
    )
    show_result({"true_rms_mm": errors, "report": str(page)}, text, as_json)
