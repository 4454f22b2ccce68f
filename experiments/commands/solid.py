"""Commands that solve the arm as a 3-D solid: fem and compare, and fk's FEM model."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import continuum
import fem
from continuum.errors import SoftarmError
from continuum.files.disk import write_atomically
from experiments.commands.console import listed, say, show_result
from experiments.commands.options import (
    ArmFile,
    Force,
    Json,
    MeshName,
    Overwrite,
    pressures_within,
    quantities,
)
from experiments.commands.outputs import check_output, mark_as_output
from experiments.commands.ranks import join_ranks, solving, together

if TYPE_CHECKING:
    import numpy as np

    from continuum.poses import Backbone

_FILES = ("sweep.csv", "backbone.csv", "arm.vtu", "stress.png", "curve.png")
_Pressures = Annotated[
    str | None,
    typer.Option(help="One for each channel, like 80,0,0. Default: channel 1 at its limit."),
]


def sweep(
    arm_file: ArmFile,
    pressures: _Pressures = None,
    force: Force = "0,0,0",
    steps: Annotated[int, typer.Option(min=1, max=1000, help="Even steps up from zero.")] = 8,
    mesh: MeshName = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A folder. Default: ARM's name and -fem.")
    ] = None,
    as_json: Json = False,
    overwrite: Overwrite = False,
) -> None:
    """Inflate the arm as a 3-D solid, and find its bend, stretch and stress."""
    world, folder = join_ranks(), output or Path(f"{arm_file.stem}-fem")
    with together(world):
        arm, applied, pull = _read_case(arm_file, pressures, force, mesh)
        for name in _FILES if world.rank == 0 else ():
            check_output(folder / name, [arm_file], overwrite)

    shares = [step / steps for step in range(steps + 1)] if applied.any() else [1.0]
    solutions: list[fem.Solution] = []
    status, stop = "done", None
    try:
        with solving(world) as report:
            model = fem.model(arm, mesh or "default", tip_force=pull)

            def report_step(share: float) -> None:
                report((len(solutions) + share) / len(shares))

            for share in shares:
                solutions.append(model.solve(share * applied, report_step))
    except fem.InstabilityError as error:
        status, stop = "unstable", error
        if error.last and not (solutions and all(error.last.pressures == solutions[-1].pressures)):
            solutions.append(error.last)
    except KeyboardInterrupt:
        status = "interrupted"

    with together(world):
        if solutions and world.rank == 0:
            _write(folder, arm, solutions, unstable=status == "unstable")
            values, text = _summary(solutions[-1])
            values |= {"status": status, "rows": len(solutions), "output": str(folder)}
            show_result(values, f"{text}\nWrote {', '.join(_FILES)} to {folder}.", as_json)
    if stop:
        raise stop
    if status == "interrupted":
        reached = listed(solutions[-1].pressures / 1e3) if solutions else None
        kept = f"The last stable pressures are {reached} kPa." if reached else "Nothing was solved."
        say(f"Interrupted. {kept}")
        raise typer.Exit(130)


def compare(
    arm_file: ArmFile,
    pressures: _Pressures = None,
    force: Force = "0,0,0",
    mesh: MeshName = None,
    as_json: Json = False,
) -> None:
    """Set the fast models beside FEM, with errors and times."""
    world = join_ranks()
    with together(world):
        arm, applied, pull = _read_case(arm_file, pressures, force, mesh)
    with solving(world) as report:
        model, set_up = _timed(fem.model, arm, mesh or "default", tip_force=pull)
        solution, first = _timed(model.solve, applied, report)
    if world.rank:
        return

    def row(poses: "Backbone", *times: float | None) -> dict[str, Any]:
        distance = math.dist(poses.tip, solution.tip)
        squares = ((poses.positions - solution.backbone.positions) ** 2).sum(1)
        return {
            **_tip(poses),
            "tip_error_mm": distance * 1e3,
            "tip_error_percent": distance / arm.length * 100,
            "backbone_rms_mm": math.sqrt(squares.mean()) * 1e3,
            **dict(zip(("setup_s", "first_call_s", "repeat_call_s"), times, strict=True)),
        }

    rows, build = {}, continuum.model  # so that importing JAX counts against neither model
    for kind in ("pcc", "rod", "surrogate")[: 3 if arm.surrogate else 2]:
        try:
            fast, building = _timed(build, arm, kind, tip_force=pull)
            poses, compiling = _timed(fast.backbone, applied)
            repeated = min(_timed(fast.backbone, applied)[1] for _ in range(5))
            rows[kind] = row(poses, building, compiling, repeated)
        except SoftarmError as error:
            rows[kind] = {"error": str(error)}
    rows["fem"] = row(solution.backbone, set_up, first, None)
    values = {"pressures_kpa": (applied / 1e3).tolist(), "length_mm": arm.length * 1e3}
    title = f"At {listed(applied / 1e3) or 0} kPa. Errors are distances from FEM."
    show_result(values | {"models": rows}, f"{title}\n{_side_by_side(rows)}", as_json)


def solid_backbone(
    arm_file: Path, pressures: str | None, force: str, mesh: str | None
) -> "Backbone":
    """The poses for `fk --model fem`, whose pressures are zero by default."""
    world = join_ranks()
    with together(world):
        arm, applied, pull = _read_case(arm_file, pressures, force, mesh)
    with solving(world) as report:
        model = fem.model(arm, mesh or "default", tip_force=pull)
        return model.solve(applied if pressures else 0 * applied, report).backbone


def _read_case(
    arm_file: Path, pressures: str | None, force: str, mesh: str | None
) -> tuple["continuum.Arm", "np.ndarray", list[float]]:
    """The arm, its pressures [Pa] and the tip force [N]."""
    import numpy as np

    from fem.meshing.mesh import check_resolution

    check_resolution("default" if mesh is None else mesh)
    arm = continuum.load_arm(arm_file)
    applied = arm.limits * (np.arange(arm.channels) == 0)
    if pressures is not None:
        applied = np.array(pressures_within("--pressures", pressures, arm.limits.tolist()))
    return arm, applied, quantities("--force", force, "force", 3)


def _timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def _tip(poses: "Backbone") -> dict[str, Any]:
    from fem.results.pictures import unwrapped_angle

    return {
        "tip_mm": (poses.tip * 1e3).tolist(),
        "tip_angle_deg": math.degrees(poses.bend_angle),
        "unwrapped_angle_deg": math.degrees(unwrapped_angle(poses)),
    }


def _summary(last: "fem.Solution") -> tuple[dict[str, Any], str]:
    values = {
        "pressures_kpa": (last.pressures / 1e3).tolist(),
        **_tip(last.backbone),
        "volumes_ml": (last.volumes * 1e6).tolist(),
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
        f"chamber volumes: {listed(last.volumes * 1e6, 3) or 0} mL",
        f"peak stretch: {last.stretch.max():.3f}, {places['stretch']}",
        f"peak von Mises stress: {last.stress.max() / 1e3:.1f} kPa, {places['stress']}",
    ]
    for channel, slope in enumerate(last.jacobian.T * 1e6, 1):
        lines.append(f"tip's sensitivity to p{channel}: {listed(slope, 4)} mm/kPa")
    return values, "\n".join(lines)


def _write(
    folder: Path, arm: "continuum.Arm", solutions: list["fem.Solution"], unstable: bool
) -> None:
    import numpy as np

    from continuum.files.log import format_columns
    from fem.results import paraview, pictures

    def stacked(field: str) -> np.ndarray:
        return np.array([getattr(solution, field) for solution in solutions])

    angles = np.array([pictures.unwrapped_angle(solution.backbone) for solution in solutions])
    steps = continuum.Log(None, stacked("pressures"), stacked("tip"), angle=angles).columns()
    steps |= {f"volume{i} [mL]": row * 1e6 for i, row in enumerate(stacked("volumes").T, 1)}
    steps["peak_stretch"] = stacked("stretch").max(1)
    steps["peak_stress [kPa]"] = stacked("stress").max(1) / 1e3
    last, poses = solutions[-1], solutions[-1].backbone
    backbone = {"s [mm]": np.linspace(0, last.mesh.length * 1e3, len(poses.positions))}
    backbone |= continuum.Log(None, None, poses.positions, quaternions=poses.quaternions).columns()
    table, poses_file, vtu, stress, curve = (folder / name for name in _FILES)
    # Each is marked at once, so that a second Ctrl-C leaves none that looks like the user's.
    for path, columns in ((table, steps), (poses_file, backbone)):
        write_atomically(path, format_columns(columns))
        mark_as_output(path)
    paraview.write_vtu(last, vtu)
    mark_as_output(vtu)
    for path, figure in (
        (stress, pictures.stress_figure(last, arm.gravity)),
        (curve, pictures.curve_figure(solutions, unstable=unstable)),
    ):
        pictures.write_png(figure, path)
        mark_as_output(path)


def _side_by_side(rows: dict[str, dict[str, Any]]) -> str:
    shown: dict[str, Callable[[dict[str, Any]], str]] = {
        "tip [mm]": lambda row: listed(row["tip_mm"]),
        "angle [deg]": lambda row: f"{row['unwrapped_angle_deg']:.2f}",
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
