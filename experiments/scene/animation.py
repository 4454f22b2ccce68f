"""An animated GIF of runs side by side: the arm from the side, and its tip on the path."""

import functools
import io
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from PIL import Image

import continuum
import controllers
from continuum.poses import Backbone
from controllers.running.folder import ARM
from experiments.reports.drawing import as_label, for_paper
from experiments.reports.runs import are_alike, widest_axes
from experiments.reports.verdicts import all_simulated
from experiments.scene.puppet import Puppet
from experiments.scene.replay import Replay
from experiments.scene.solids import Solid

_FRAME = 0.05  # [s]
_MOST_FRAMES = 200  # a longer path is shown faster than it ran
_TILE, _DPI = (2.5, 5.0), 120  # of each run [in]
_MOST_COLUMNS = 4
_UNMEASURED, _TUBE = "0.75", (0.0, 0.0, 0.0, 0.3)  # tubes darken whatever colour the body has


@for_paper
def animation(runs: dict[str, controllers.Run]) -> tuple[bytes, bytes]:
    """With the runs side by side, and for a narrow window with one above the other."""
    start = min(run.path.times[0] for run in runs.values())
    end = max(run.path.times[-1] for run in runs.values())
    times = np.linspace(start, end, min(round((end - start) / _FRAME) + 1, _MOST_FRAMES))
    true = all_simulated(runs.values())
    named = enumerate(runs.items())
    tiles = [_Tile(name, run, times, f"C{index}", true=true) for index, (name, run) in named]
    if are_alike(runs.values()):
        for row in zip(*(tile.figure.axes for tile in tiles), strict=True):
            corners = np.vstack([axes.dataLim.get_points() for axes in row])
            for axes in row:
                axes.update_datalim(corners)
    # All frames share one palette, so each is reduced to it once, for both layouts.
    palette = _joined([tile.frame(-1) for tile in tiles], 1).quantize(128)
    frames = [
        [tile.frame(index).quantize(palette=palette, dither=Image.Dither.NONE) for tile in tiles]
        for index in range(len(times))
    ]
    return _gif(frames, min(len(tiles), _MOST_COLUMNS)), _gif(frames, 1)


def _joined(tiles: list[Image.Image], across: int) -> Image.Image:
    (width, height), down = tiles[0].size, -(-len(tiles) // across)
    # Its corner is blank, and a stretched copy of it keeps the palette.
    whole = tiles[0].crop((0, 0, 1, 1)).resize((across * width, down * height))
    for place, tile in enumerate(tiles):
        whole.paste(tile, (place % across * width, place // across * height))
    return whole


def _gif(frames: list[list[Image.Image]], across: int) -> bytes:
    joined, buffer = (_joined(tiles, across) for tiles in frames), io.BytesIO()
    next(joined).save(
        buffer, "gif", save_all=True, append_images=joined, duration=_FRAME * 1e3, loop=0
    )
    return buffer.getvalue()


class _Tile:
    """One run. Where its tip is not known, the arm is grey and the trail breaks."""

    def __init__(
        self, name: str, run: controllers.Run, times: np.ndarray, colour: str, *, true: bool
    ) -> None:
        self._run, self._times, self._colour = run, times, colour
        self._kind = "true" if true else "measured"
        self.figure = Figure(_TILE, dpi=_DPI, layout="constrained")
        self._canvas = FigureCanvasAgg(self.figure)
        side, plan = self.figure.subplots(2, height_ratios=[3, 2])
        self.figure.suptitle(as_label(name))
        self._caption = side.set_title("0\n0", animated=True)

        replay, wide = Replay(run.log, run.path_start, run.path), widest_axes(run.path)
        track = replay.tips if true else replay.measured
        end = min(replay.end, run.path.times[-1])
        self._clock = np.minimum(times, end)
        shown, self._tips = replay.at(self._clock), track.at(self._clock)
        self._errors = np.linalg.norm(self._tips - shown.targets, axis=1)
        self._targets = shown.targets[:, wide] * 1e3
        # With a point in each gap, which a sped-up animation might otherwise step over.
        self._trail_times = np.union1d(self._clock, track.gaps.mean(1).clip(self._clock[0], end))
        self._trail_points = track.at(self._trail_times)[:, wide] * 1e3

        puppet = Puppet(continuum.load_arm(run.folder / ARM))
        self._outlines, self._tubes = silhouettes(puppet, puppet.pose(shown.pressures, self._tips))
        side.plot(*_from_the_side(puppet, run.path.points).T, "k--", linewidth=0.7)
        side.update_datalim(np.hstack([self._outlines, *self._tubes]).reshape(-1, 2))
        self._body = side.fill(*self._outlines[0].T, alpha=0.7, animated=True)[0]
        self._details = PolyCollection([], facecolors=_TUBE, edgecolors="none", animated=True)
        side.add_collection(self._details, autolim=False)
        side.set(aspect="equal", xlabel="across [mm]", ylabel="up [mm]")

        plan.plot(*run.path.points[:, wide].T * 1e3, "k--", linewidth=0.7)
        style: dict[str, Any] = {"color": colour, "marker": "o", "markevery": [-1]}
        self._trail = plan.plot(*self._trail_points.T, **style, animated=True)[0]
        self._target = plan.plot([], [], "k+", markersize=10, animated=True)[0]
        plan.set(aspect="equal", xlabel=f"{'xyz'[wide[0]]} [mm]", ylabel=f"{'xyz'[wide[1]]} [mm]")

    @functools.cached_property
    def _background(self) -> Any:
        for axes in self.figure.axes:
            axes.autoscale_view()
        self._canvas.draw()
        return self._canvas.copy_from_bbox(self.figure.bbox)

    def frame(self, index: int) -> Image.Image:
        """Only the moving parts are drawn, over a copy of the rest."""
        self._canvas.restore_region(self._background)
        known = np.isfinite(self._tips[index]).all()
        self._body.set(xy=self._outlines[index], color=self._colour if known else _UNMEASURED)
        self._details.set_verts([tube[index] for tube in self._tubes])
        self._trail.set_data(*self._trail_points[self._trail_times <= self._clock[index]].T)
        self._target.set_data(*self._targets[index, :, None])
        self._caption.set_text(self._text(index))
        for artist in (self._body, self._details, self._trail, self._target, self._caption):
            self.figure.draw_artist(artist)
        return Image.fromarray(np.array(self._canvas.buffer_rgba())[..., :3])

    def _text(self, index: int) -> str:
        now, error, run = self._clock[index], self._errors[index], self._run
        when = f"{now:.1f} s"
        if self._times[index] > now:
            when = f"ended at {when}" if run.ending.finished else f"stopped at {run.end:.1f} s"
        if np.isnan(error):
            return f"{when}\ntip not seen: model only"
        return f"{when}\n{self._kind} error {error * 1e3:.1f} mm"


def silhouettes(puppet: Puppet, bones: Backbone) -> tuple[np.ndarray, list[np.ndarray]]:
    """From the side: the body's outline, and each tube's. All are (frames, points, 2) [mm]."""
    sight = np.cross(puppet.right, puppet.up)

    def edges(rings: np.ndarray) -> np.ndarray:
        """(2, frames, m, 3): how far each ring reaches both ways, across its axis and the sight."""
        points = puppet.carry(rings.reshape(-1, 3), bones).reshape(-1, *rings.shape)
        centres = points.mean(2, keepdims=True)
        axes = np.cross(points - centres, np.roll(points, -1, axis=2) - centres).sum(2)
        across = np.cross(axes / np.linalg.norm(axes, axis=-1, keepdims=True), sight)
        across /= np.linalg.norm(across, axis=-1, keepdims=True).clip(1e-9)
        reach = ((points - centres) * across[:, :, None]).sum(-1, keepdims=True)
        return centres[:, :, 0] + across * np.array([reach.max(2), reach.min(2)])

    def outline(solids: list[Solid]) -> np.ndarray:
        there, back = np.concatenate([edges(solid.rings) for solid in solids], axis=2)
        return _from_the_side(puppet, np.hstack([there, back[:, ::-1]]))

    body = outline([solid for solid in puppet.solids if solid.is_outline])
    return body, [outline([solid]) for solid in puppet.solids if not solid.is_outline]


def _from_the_side(puppet: Puppet, points: np.ndarray) -> np.ndarray:
    """(..., 3) in the world frame [m], as (..., 2) across and up from the base [mm]."""
    offsets = points - np.asarray(puppet.model.frame.origin)
    return offsets @ np.column_stack([puppet.right, puppet.up]) * 1e3
