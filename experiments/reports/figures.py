"""Figures of runs."""

from collections.abc import Iterable

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import controllers
from continuum.files.pictures import literal

PAGE_WIDTH = 7.16  # of a two-column paper [in]
for_paper = matplotlib.rc_context({"font.size": 8, "axes.titlesize": 8, "lines.linewidth": 1})


def widest_axes(path: controllers.Path) -> np.ndarray:
    """(2,): the world axes along which the path is widest."""
    return np.sort(np.argsort(-np.ptp(path.points, axis=0).round(6), kind="stable")[:2])


def are_alike(runs: Iterable[controllers.Run]) -> bool:
    """Whether their paths lie so near each other that their plots can share axes."""
    first, *others = (run.path for run in runs)
    return all(
        (widest_axes(path) == widest_axes(first)).all()
        and np.abs(path.points.mean(0) - first.points.mean(0)).max()
        <= np.ptp(first.points, axis=0).max()
        for path in others
    )


def share_completed(run: controllers.Run) -> float:
    """Of its path's time."""
    left = run.path_start + run.path.times[-1] - run.log.times[-1]
    return float(np.clip(1 - left / run.path.duration, 0, 1))


def _draw_path(axes: Axes, run: controllers.Run, colour: str, *, true: bool) -> None:
    shown, label = widest_axes(run.path), "true tip" if true else "measured tip"
    axes.plot(*run.on_path(true=true)[1][:, shown].T * 1e3, color=colour, linewidth=1, label=label)
    axes.plot(*run.path.points[:, shown].T * 1e3, "k--", linewidth=0.7, label="path")
    axes.set(xlabel=f"{'xyz'[shown[0]]} [mm]", ylabel=f"{'xyz'[shown[1]]} [mm]")


@for_paper
def run_figure(run: controllers.Run) -> Figure:
    """Path, error and pressures."""
    figure = Figure((PAGE_WIDTH, 3.3), layout="constrained")
    axes = figure.subplot_mosaic([["path", "error"], ["path", "pressures"]], width_ratios=[2, 3])
    _draw_path(axes["path"], run, "C0", true=run.rms is None)
    axes["path"].set_aspect("equal", adjustable="datalim")
    axes["path"].legend(loc="best")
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


@for_paper
def comparison_figure(runs: dict[str, controllers.Run]) -> Figure:
    """Runs side by side, above their errors: the true ones if every run is simulated."""
    true = all("true" in run.log.markers for run in runs.values())
    columns = min(len(runs), 4)
    rows, size = -(-len(runs) // columns), min(PAGE_WIDTH / columns, 2.6)
    figure = Figure((PAGE_WIDTH, rows * size + 1.8), layout="constrained")
    top, bottom = figure.subfigures(2, squeeze=False, height_ratios=[rows * size, 1.8]).flat
    error, first, alike = bottom.subplots(), None, are_alike(runs.values())
    for index, (name, run) in enumerate(runs.items()):
        axes = top.add_subplot(rows, columns, index + 1, sharex=first, sharey=first)
        first = (first or axes) if alike else None
        rms = run.true_rms if true else run.rms
        _draw_path(axes, run, f"C{index}", true=true)
        score = "not scored" if rms is None else f"{rms * 1e3:.2f} mm RMS"
        if (share := share_completed(run)) < 1:
            score += f"\nstopped at {int(share * 100)}%"
        axes.set(title=f"{literal(name)}\n{score}", aspect="equal")
        times, errors = run.on_path(true=true)[0], run.errors(true=true) * 1e3
        error.semilogy(times, errors, linewidth=0.8, label=literal(name))
    error.margins(y=0)
    low, high = np.log10(error.get_ylim())
    error.set_ylim(10 ** np.floor(low), 10 ** np.ceil(high))  # so that only decades are labelled
    error.yaxis.set_major_formatter("{x:g}")
    error.set(xlabel="time [s]", ylabel=f"{'true' if true else 'measured'} tip error [mm]")
    error.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure
