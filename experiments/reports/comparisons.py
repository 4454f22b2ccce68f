"""Figures of a model against its logs."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from continuum.calibration.scoring import Comparison

UNITS = {"tip": ("mm", 1e3), "angle": ("deg", 180 / np.pi)}
_MOST_POINTS = 20_000
_MOST_LOOPS = 12


def _joined(comparisons: Sequence[Comparison]) -> Comparison:
    """End to end in time, thinned out, with a NaN between logs to lift the pen."""
    every = max(sum(len(each.times) for each in comparisons) // _MOST_POINTS, 1)
    parts, end = [], 0.0
    for each in comparisons:
        times = each.times - each.times[0] + end
        end = times[-1]
        columns = [times, each.pressures, each.measured, each.predicted, each.marked]
        parts.append([np.concatenate([c[::every], np.nan * c[:1]]) for c in columns])
    times, pressures, measured, predicted, marked = map(np.concatenate, zip(*parts, strict=True))
    return Comparison("", times, pressures, measured, predicted, marked == 1)


def history_figure(comparisons: Sequence[Comparison], measure: str, held_out: bool) -> Figure:
    """Measured against predicted, the residuals and the pressures. Held-out data are shaded."""
    (unit, scale), data = UNITS[measure], _joined(comparisons)
    names = list("xyz") if measure == "tip" else ["angle"]
    figure = Figure((11, 4 + 1.5 * len(names)), layout="constrained")
    *panels, residuals, pressures = figure.subplots(len(names) + 2, squeeze=False, sharex=True)[
        :, 0
    ]
    for index, (axes, name) in enumerate(zip(panels, names, strict=True)):
        measured, predicted = scale * data.measured[:, index], scale * data.predicted[:, index]
        axes.plot(data.times, measured, f"C{index}", linewidth=2, alpha=0.6, label="measured")
        axes.plot(data.times, predicted, "k", linewidth=0.7, label="predicted")
        axes.set(ylabel=f"{name} [{unit}]")
        residuals.plot(data.times, predicted - measured, linewidth=0.6, label=name)
    residuals.set(ylabel=f"predicted minus\nmeasured [{unit}]")
    channels = [f"p{index + 1}" for index in range(data.pressures.shape[1])]
    for name, values in zip(channels, data.pressures.T, strict=True):
        pressures.plot(data.times, values / 1e3, linewidth=0.7, label=name)
    joined = ", logs end to end" if len(comparisons) > 1 else ""
    pressures.set(xlabel=f"time [s]{joined}", ylabel="pressure [kPa]")
    for axes in (*panels, residuals) if held_out else ():
        everywhere = axes.get_xaxis_transform()
        axes.fill_between(
            data.times,
            0,
            1,
            data.marked,
            color="0.9",
            transform=everywhere,
            zorder=0,
            label="held out" if axes is panels[0] else None,
        )
    # Beyond ten channels, the colours repeat.
    for axes in (panels[0], residuals, pressures)[: 3 if len(channels) <= 10 else 2]:
        columns = 2 if axes is pressures and len(channels) > 5 else 1
        axes.legend(
            loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False, ncols=columns
        )
    return figure


def loops_figure(comparisons: Sequence[Comparison], measure: str) -> Figure | None:
    """Motion against pressure, where one channel moves and the others are still. None if never."""
    (unit, scale), data = UNITS[measure], _joined(comparisons)
    swings = np.nanmax(data.pressures, 0) - np.nanmin(data.pressures, 0)
    loops = {}
    for channel in np.flatnonzero(swings > 0.2 * swings.max())[:_MOST_LOOPS]:
        # The others' setting, in coarse cells, under which this channel makes its widest moves.
        others = np.delete(data.pressures - np.nanmin(data.pressures, 0), channel, axis=1)
        cells = np.nan_to_num(others / (0.07 * swings.max()), nan=-1).astype(int)
        setting = np.unique(cells, axis=0, return_inverse=True)[1].ravel()
        starts = np.flatnonzero(np.diff(setting, prepend=-1))
        pressure, lengths = data.pressures[:, channel], np.diff(starts, append=len(setting))
        spans = np.fmax.reduceat(pressure, starts) - np.fmin.reduceat(pressure, starts)
        spans = np.nan_to_num(spans)
        if spans.max() > 0.1 * swings[channel]:
            shown = (setting[starts] == setting[starts[spans.argmax()]]) & (
                spans > 0.75 * spans.max()
            )
            loops[channel] = np.repeat(shown, lengths) & np.isfinite(pressure)
    if not loops:
        return None

    columns = min(len(loops), 3)
    lines = -(-len(loops) // columns)
    figure = Figure((11 if columns > 1 else 6, 3.2 * lines), layout="constrained")
    for place, (channel, rows) in enumerate(loops.items(), 1):
        axes, pressure = figure.add_subplot(lines, columns, place), data.pressures[:, channel]
        origin = data.predicted[rows][pressure[rows].argmin()]
        way = data.predicted[rows][pressure[rows].argmax()] - origin
        way /= np.linalg.norm(way) + 1e-30
        measured, predicted = (
            np.where(rows, scale * (values - origin) @ way, np.nan)
            for values in (data.measured, data.predicted)
        )
        axes.plot(pressure / 1e3, measured, "C0", linewidth=2, alpha=0.6, label="measured")
        axes.plot(pressure / 1e3, predicted, "k", linewidth=0.7, label="predicted")
        axes.set(xlabel=f"p{channel + 1} [kPa]", ylabel=f"{measure} travel [{unit}]")
    figure.axes[0].legend(fontsize="small", frameon=False)
    return figure
