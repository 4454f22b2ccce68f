"""An animated GIF of runs side by side: the arm from the side, and its tip on the path."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

import continuum
import controllers
from continuum.files.pictures import literal
from controllers.running.folder import ARM
from experiments.reports.figures import are_alike, for_paper, widest_axes
from experiments.scene.puppet import Puppet
from experiments.scene.replay import moments

_FRAME = 0.05  # [s]
_MOST_FRAMES = 200  # a longer path is shown faster than it ran


@for_paper
def animation(runs: dict[str, controllers.Run]) -> bytes:
    duration = max(run.path.duration for run in runs.values())
    times = np.linspace(0, duration, min(round(duration / _FRAME) + 1, _MOST_FRAMES))
    figure = Figure((2.6 * len(runs) + 0.4, 5.6), dpi=100, layout="constrained")
    canvas, clock = FigureCanvasAgg(figure), figure.suptitle("0", animated=True)
    shared: Any = "row" if are_alike(runs.values()) else "none"
    panels = figure.subplots(
        2, len(runs), squeeze=False, sharex=shared, sharey=shared, height_ratios=[3, 2]
    )
    movers = []
    for index, (name, run) in enumerate(runs.items()):
        panels[0, index].set_title(literal(name))
        movers.append(_lay_out(panels[0, index], panels[1, index], run, times, f"C{index}"))

    # Only the moving parts are drawn for each frame, over a copy of the rest.
    canvas.draw()
    still, frames = canvas.copy_from_bbox(figure.bbox), []
    for index, time in enumerate(times):
        canvas.restore_region(still)
        clock.set_text(f"{time:.1f} s")
        for artist in [clock, *(artist for move in movers for artist in move(index))]:
            figure.draw_artist(artist)
        frames.append(Image.fromarray(np.array(canvas.buffer_rgba())[..., :3]))
    palette, buffer = frames[-1].quantize(128), io.BytesIO()
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    first.save(buffer, "gif", save_all=True, append_images=rest, duration=_FRAME * 1e3, loop=0)
    return buffer.getvalue()


def _lay_out(
    side: Axes, plan: Axes, run: controllers.Run, times: np.ndarray, colour: str
) -> Callable[[int], list[Any]]:
    """Draws what stands still. Returns a function from a frame's number to what moves."""
    puppet = Puppet(continuum.load_arm(run.folder / ARM))
    clock = run.path_start + run.path.times[0] + np.minimum(times, run.path.duration)
    shown = moments(run.log, np.minimum(clock, run.log.times[-1]))
    bones, frame = puppet.pose(shown.pressures, shown.tips), puppet.model.frame
    axes = np.asarray(frame.rotation)
    right = axes[:, 0] if abs(axes[:, 2] @ puppet.up) > 0.5 else axes[:, 2]

    def from_side(points: np.ndarray) -> np.ndarray:
        return (points - np.asarray(frame.origin)) @ np.column_stack([right, puppet.up]) * 1e3

    # Each edge of the body lies a radius from the axis, across it and the line of sight.
    radii = np.zeros(len(puppet.along))
    np.maximum.at(radii, puppet.skin.bones, np.hypot(*puppet.skin.vertices[:, :2].T))
    across = np.cross(bones.rotations[..., 2], np.cross(right, puppet.up))
    across *= radii[:, None] / np.linalg.norm(across, axis=-1, keepdims=True).clip(1e-9)
    outlines = from_side(np.hstack([bones.positions + across, (bones.positions - across)[:, ::-1]]))
    side.plot(*from_side(run.path.points).T, "k--", linewidth=0.7)
    side.update_datalim(outlines.reshape(-1, 2))
    body = side.fill(*outlines[0].T, color=colour, alpha=0.7, animated=True)[0]
    side.set(aspect="equal", xlabel="across [mm]", ylabel="up [mm]")

    wide = widest_axes(run.path)
    tips, targets = bones.tip[:, wide] * 1e3, shown.targets[:, wide] * 1e3
    plan.plot(*run.path.points[:, wide].T * 1e3, "k--", linewidth=0.7)
    trail = plan.plot(*tips.T, color=colour, marker="o", markevery=[-1], animated=True)[0]
    target = plan.plot([], [], "k+", markersize=10, animated=True)[0]
    plan.set(aspect="equal", xlabel=f"{'xyz'[wide[0]]} [mm]", ylabel=f"{'xyz'[wide[1]]} [mm]")

    def move(index: int) -> list[Any]:
        body.set_xy(outlines[index])
        trail.set_data(*tips[: index + 1].T)
        target.set_data(*targets[index, :, None])
        return [body, trail, target]

    return move
