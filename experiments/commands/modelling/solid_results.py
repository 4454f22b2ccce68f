"""What the fem and compare commands print and write."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import continuum
import fem
from continuum.files.log import format_columns
from continuum.poses import Backbone
from experiments.commands.outputs import write_output
from experiments.console import listed
from experiments.reports.drawing import rendered
from experiments.reports.solid import curve_figure, stress_figure, unwrapped_angle
from fem.solution import vtu_text


def mesh_error(solution: "fem.Solution") -> tuple[dict[str, Any], str]:
    """The estimate as JSON values, of which there are none without one, and as a line of text."""
    size = f"{solution.unknowns:,} unknowns"
    if not (error := solution.mesh_error):
        return {}, f"mesh error: not estimated ({size})"
    tip, angle, percent = error.tip * 1e3, math.degrees(error.angle), error.relative * 100
    values = {"tip_mm": tip, "angle_deg": angle, "percent": percent, "unknowns": solution.unknowns}
    return {"mesh_error": values}, (
        f"mesh error, estimated: {tip:.2f} mm and {angle:.2f} deg, "
        f"or {percent:.1f}% of the tip's motion ({size})"
    )


def summary(last: "fem.Solution") -> tuple[dict[str, Any], str]:
    """One solution, as JSON values and as lines of text."""
    estimate, estimate_line = mesh_error(last)
    values = {
        "pressures_kpa": (last.pressures / 1e3).tolist(),
        **_tip(last.backbone),
        **estimate,
        "volumes_ml": (last.volumes * 1e6).tolist(),
        "penetration_mm": last.penetration * 1e3,
        "peak_stretch": float(last.stretch.max()),
        "peak_stress_kpa": float(last.stress.max()) / 1e3,
        "sensitivities_mm_per_kpa": (last.jacobian.T * 1e6).tolist(),
    }
    places = {}
    for name, field in (("stretch", last.stretch), ("stress", last.stress)):
        nodes = last.mesh.points[last.mesh.cells[field.argmax()]] * 1e3
        centre = nodes[4:].sum(0) / 4 - nodes[:4].sum(0) / 8  # of the curved cell
        segment = int(last.mesh.cell_segments[field.argmax()]) + 1
        values |= {f"peak_{name}_at_mm": centre.tolist(), f"peak_{name}_segment": segment}
        places[name] = f"in segment {segment}, at ({listed(centre, 1)}) mm of the unloaded arm"
    lines = [
        f"pressures: {listed(last.pressures / 1e3) or 0} kPa",
        f"tip: {listed(last.tip * 1e3)} mm",
        f"angle from straight: {values['unwrapped_angle_deg']:.2f} deg",
        f"twist: {listed([values['twist_deg']])} deg",
        estimate_line,
        f"chamber volumes: {listed(last.volumes * 1e6, 3) or 0} mL",
        f"peak stretch: {last.stretch.max():.3f}, {places['stretch']}",
        f"peak von Mises stress: {last.stress.max() / 1e3:.1f} kPa, {places['stress']}",
    ]
    if last.penetration:
        lines.append(
            f"walls are in contact, and overlap by {last.penetration * 1e3:.2g} mm at most"
        )
    for channel, column in enumerate(last.jacobian.T * 1e6, 1):
        lines.append(f"tip's sensitivity to p{channel}: {listed(column, 4)} mm/kPa")
    return values, "\n".join(lines)


def write_sweep(
    files: list[Path], arm: continuum.Arm, solutions: list["fem.Solution"], *, unstable: bool
) -> None:
    """`files` are for the steps, the last backbone, ParaView, and the stress and curve pictures."""

    def stacked(field: str) -> np.ndarray:
        return np.array([getattr(solution, field) for solution in solutions])

    angles = np.array([unwrapped_angle(solution.backbone) for solution in solutions])
    steps = continuum.Log(None, stacked("pressures"), stacked("tip"), angle=angles).columns()
    steps |= {f"volume{i} [mL]": row * 1e6 for i, row in enumerate(stacked("volumes").T, 1)}
    steps["peak_stretch"] = np.array([solution.stretch.max() for solution in solutions])
    steps["peak_stress [kPa]"] = np.array([solution.stress.max() for solution in solutions]) / 1e3
    steps["twist [deg]"] = np.degrees([solution.backbone.twist_angle for solution in solutions])
    errors = [solution.mesh_error for solution in solutions]
    if any(errors):
        steps["mesh_error [mm]"] = np.array([e.tip * 1e3 if e else np.nan for e in errors])
    last, poses = solutions[-1], solutions[-1].backbone
    backbone = {"s [mm]": np.linspace(0, arm.length * 1e3, len(poses.positions))}
    backbone |= continuum.Log(None, None, poses.positions, quaternions=poses.quaternions).columns()
    table, poses_file, vtu, stress, curve = files
    # Each is marked at once, so that a second Ctrl-C leaves none that looks like the user's.
    write_output(table, format_columns(steps))
    write_output(poses_file, format_columns(backbone))
    write_output(vtu, vtu_text(last))
    write_output(stress, rendered(stress_figure(last, arm.gravity_vector), dpi=120))
    write_output(curve, rendered(curve_figure(solutions, unstable=unstable), dpi=120))


def compared(
    poses: Backbone, solid: Backbone, length: float, *times: float | None
) -> dict[str, Any]:
    """A model's errors against FEM's poses, and its times to set up, call, and call again [s]."""
    distance = math.dist(poses.tip, solid.tip)
    squares = ((poses.positions - solid.positions) ** 2).sum(1)
    return {
        **_tip(poses),
        "tip_error_mm": distance * 1e3,
        "tip_error_percent": distance / length * 100,
        "backbone_rms_mm": math.sqrt(squares.mean()) * 1e3,
        **dict(zip(("setup_s", "first_call_s", "repeat_call_s"), times, strict=True)),
    }


def side_by_side(rows: dict[str, dict[str, Any]]) -> str:
    """The table of `compare`, with a column for each model's row from `compared`."""
    shown: dict[str, Callable[[dict[str, Any]], str]] = {
        "tip [mm]": lambda row: listed(row["tip_mm"]),
        "angle [deg]": lambda row: f"{row['unwrapped_angle_deg']:.2f}",
        "twist [deg]": lambda row: listed([row["twist_deg"]]),
        "tip error [mm]": lambda row: f"{row['tip_error_mm']:.2f}",
        "tip error [% of length]": lambda row: f"{row['tip_error_percent']:.2f}",
        "backbone RMS error [mm]": lambda row: f"{row['backbone_rms_mm']:.2f}",
        "set-up [s]": lambda row: f"{row['setup_s']:.2f}",
        "first call [s]": lambda row: f"{row['first_call_s']:.2f}",
        "repeated call [ms]": lambda row: f"{t * 1e3:.2f}" if (t := row["repeat_call_s"]) else "-",
    }
    columns = [["", *shown]] + [
        [kind, *("-" if "error" in row else show(row) for show in shown.values())]
        for kind, row in rows.items()
    ]
    label, *widths = (max(map(len, column)) for column in columns)
    lines = [
        "   ".join([name.ljust(label), *map(str.rjust, cells, widths)])
        for name, *cells in zip(*columns, strict=True)
    ]
    failures = [f"No {kind} result: {row['error']}" for kind, row in rows.items() if "error" in row]
    return "\n".join(lines + failures)


def _tip(poses: Backbone) -> dict[str, Any]:
    return {
        "tip_mm": (poses.tip * 1e3).tolist(),
        "tip_angle_deg": math.degrees(poses.bend_angle),
        "unwrapped_angle_deg": math.degrees(unwrapped_angle(poses)),
        "twist_deg": math.degrees(poses.twist_angle),
    }
