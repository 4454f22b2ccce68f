"""Figures of runs. They are drawn without a display, and without pyplot's global state."""

import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import controllers


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()


def _draw_path(axes: Axes, run: controllers.Run, colour: str) -> None:
    """The path and the tip, on the two world axes along which the path is widest."""
    shown = np.sort(np.argsort(-np.ptp(run.path.points, axis=0).round(6), kind="stable")[:2])
    unseen = run.rms is None
    tips, label = run.on_path(true=unseen)[1], "true tip" if unseen else "measured tip"
    axes.plot(*tips[:, shown].T * 1e3, color=colour, linewidth=1, label=label)
    axes.plot(*run.path.points[:, shown].T * 1e3, "k--", linewidth=1, label="path")
    axes.set(xlabel=f"{'xyz'[shown[0]]} [mm]", ylabel=f"{'xyz'[shown[1]]} [mm]")


def run_figure(run: controllers.Run) -> Figure:
    """Path, error and pressures."""
    figure = Figure((12, 5.5), layout="constrained")
    axes = figure.subplot_mosaic([["path", "error"], ["path", "pressures"]], width_ratios=[2, 3])
    _draw_path(axes["path"], run, "C0")
    axes["path"].set_aspect("equal", adjustable="datalim")
    axes["path"].legend(loc="upper right")
    if run.rms is not None:
        axes["path"].set_title(f"{run.rms * 1e3:.2f} mm RMS, as measured")

    error, pressures = axes["error"], axes["pressures"]
    error.sharex(pressures)
    error.plot(run.on_path()[0], run.errors() * 1e3, linewidth=0.7, label="measured")
    if run.true_rms is not None:
        error.plot(
            run.on_path(true=True)[0], run.errors(true=True) * 1e3, "k", linewidth=1, label="true"
        )
    error.set(ylabel="tip error [mm]", ylim=(0, None))
    error.legend(loc="upper left")

    commands = run.log.program / 1e3
    names = [f"p{index + 1}" for index in range(commands.shape[1])]
    pressures.plot(run.log.times - run.path_start, commands, linewidth=1, label=names)
    pressures.axvspan(run.path.times[0], run.path.times[-1], color="0.93", zorder=0)
    pressures.set(xlabel="time on the path (shaded) [s]", ylabel="command [kPa]")
    if len(names) <= 10:  # beyond that, the colours repeat
        pressures.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False)
    return figure


def comparison_figure(runs: dict[str, controllers.Run]) -> Figure:
    """Simulated runs of one path side by side, above their true errors."""
    figure = Figure((4 * len(runs), 7), layout="constrained")
    top, bottom = figure.subfigures(2, squeeze=False, height_ratios=[3, 2]).flat
    error = bottom.subplots()
    panels = top.subplots(1, len(runs), sharex=True, sharey=True, squeeze=False)[0]
    for index, (axes, (name, run)) in enumerate(zip(panels, runs.items(), strict=True)):
        _draw_path(axes, run, f"C{index}")
        axes.set(title=f"{name}: {(run.true_rms or 0) * 1e3:.2f} mm RMS", aspect="equal")
        error.semilogy(run.on_path(true=True)[0], run.errors(true=True) * 1e3, label=name)
    error.set(xlabel="time [s]", ylabel="true tip error [mm]")
    error.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure
