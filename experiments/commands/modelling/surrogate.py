"""The surrogate command."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import continuum
import fem
from continuum.errors import InputError, warn
from experiments.commands import options
from experiments.commands.options import ArmFile, Json, Overwrite, flag, writes
from experiments.commands.outputs import check_output, mark_as_output
from experiments.console import progress, show_result
from firmware.cache import results_folder

if TYPE_CHECKING:
    from continuum.arm.surrogate import Check


def surrogate(
    arm_file: ArmFile,
    output: Annotated[Path, writes("The arm file to write.")],
    mesh: options.MeshName = None,
    walks: Annotated[
        int, flag("Walks of six solves, for each kind of segment.", min=1, max=500)
    ] = 8,
    checks: Annotated[int, flag("Solves of the whole arm, to validate on.", min=0, max=500)] = 4,
    scheduler: options.Scheduler = None,
    workers: options.Workers = None,
    as_json: Json = False,
    overwrite: Overwrite = False,
) -> None:
    """Train a fast model on FEM solves of the arm. Run it again to resume."""
    from experiments.cluster import executor
    from fem.kinds import check_kinds

    started, arm = time.monotonic(), continuum.load_arm(arm_file)
    check_kinds(arm)
    in_place = output.resolve() == arm_file.resolve()
    if in_place and arm.calibration and not overwrite:
        raise InputError(
            f"{output}: holds a calibration, which a new surrogate would lose, so it is kept. "
            "Name a new file with -o, and calibrate that on the same logs."
        )
    check_output(output, [], overwrite or in_place)
    if arm.calibration:
        warn(
            f"{output} will not have the calibration, which corrected another model. "
            "Calibrate it on the same logs."
        )
    fem.require()
    from continuum.surrogate.build import build_surrogate
    from fem.meshing.mesh import check_resolution
    from fem.sampling.campaign import sample_arm
    from fem.solving.adaptivity import COARSE_WARNING

    check_resolution(mesh := mesh or "default")
    if mesh == "coarse":
        warn(COARSE_WARNING)
    plant = None if arm.calibration else arm.simulated_plant  # the user's own settings stay
    arm = arm.uncalibrated()
    with executor(scheduler, workers) as pool, progress("sampling") as report:
        samples = sample_arm(arm, mesh, walks, checks, pool, results_folder("samples"), report)
    with progress("training") as report:
        arm = build_surrogate(arm, mesh, *samples, report)
    check_output(output, [], overwrite or in_place)  # it may have been calibrated meanwhile
    arm = arm.model_copy(update={"simulated_plant": plant})
    continuum.save_arm(arm, output, like=arm_file)
    mark_as_output(output)
    values, lines = _summary(arm)
    values |= {"took_s": round(time.monotonic() - started, 1), "output": str(output)}
    show_result(values, "\n".join([*lines, f"Wrote {output}."]), as_json)


def _summary(arm: "continuum.Arm") -> tuple[dict[str, Any], list[str]]:

    def errors(check: "Check | None") -> dict[str, Any]:
        if not check:
            return {}
        return {"poses": check.poses, "rms_mm": check.rms * 1e3, "max_mm": check.worst * 1e3}

    def told(check: "Check | None", length: float) -> str:
        if not check:
            return "not checked"
        return (
            f"{check.rms * 1e3:.2f} mm RMS ({check.rms / length:.2%} of its length) and "
            f"{check.worst * 1e3:.2f} mm at worst, on {check.poses} unseen solves"
        )

    assert arm.surrogate
    kinds, lines = [], [f"whole arm, from FEM: {told(arm.surrogate.check, arm.length)}"]
    for places in arm.kinds_of_segment().values():
        law, numbers = arm.surrogate_laws()[places[0]], [place + 1 for place in places]
        reach = {"max_pressure_kpa": law.max_pressure / 1e3, "max_force_n": law.max_force}
        reach["min_pressure_kpa"] = law.min_pressure / 1e3
        lowest = f"from {law.min_pressure / 1e3:.4g} " if law.min_pressure else ""
        kinds.append({"segments": numbers, **errors(law.check), **reach})
        alone = told(law.check, arm.chain[places[0]].length)
        lines += [
            f"segment {', '.join(map(str, numbers))} alone: {alone}",
            f"  valid {lowest}to {law.max_pressure / 1e3:.4g} kPa, "
            f"and {law.max_force:.3g} N on its end",
        ]
        tables = [table for place in places for table in arm.chain[place].chamber_tables]
        if any(table.max_pressure > law.max_pressure for table in tables):
            warn(f"segment {numbers[0]} balloons or buckles below its max_pressure. Lower that.")
        if any(table.min_pressure < law.min_pressure for table in tables):
            warn(f"segment {numbers[0]} collapses before its min_pressure. Bring that nearer zero.")
    return errors(arm.surrogate.check) | {"laws": kinds}, lines
