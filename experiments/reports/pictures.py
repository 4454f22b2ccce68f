"""Pictures that stand alone: an arm's workspace, and a camera's calibration."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import continuum
from continuum.arm.description import GRAVITY

if TYPE_CHECKING:
    from continuum.inverse import Workspace
    from controllers.vision.calibration import LensFit


_SLAB = 0.2  # the share of the poses that a cut shows: those nearest its plane
_SLIGHT = 0.25  # of gravity: a smaller part along an axis is passed over


def workspace_figure(model: "continuum.Model", space: "Workspace") -> Figure:
    """Two cuts through the middle, and all of it from along the arm, in the world frame.

    With one or two channels the tip keeps to a curve or a surface, which is shown whole.
    """
    figure = Figure((14, 5), layout="constrained")
    tips, colours = space.tips * 1e3, space.manipulability * 1e6
    low, high = np.percentile(colours, [1, 99])
    resting = model.backbone(space.pressures.mean(0)).positions * 1e3
    along = int(np.abs(np.asarray(model.frame.rotation)[:, 2]).argmax())
    gravity = np.asarray(model.frame.rotation) @ model.body.gravity / GRAVITY
    first, second = (axis for axis in range(3) if axis != along)
    views = [(first, along, second), (second, along, first), (first, second, None)]
    for axes, (right, up, depth) in zip(figure.subplots(1, 3), views, strict=True):
        shown = np.argsort(colours)
        title = f"seen along {'xyz'[along if depth is None else depth]}, best poses in front"
        if depth is not None and space.pressures.shape[1] > 2:
            middle = np.median(tips[:, depth])
            away = np.abs(tips[shown, depth] - middle)
            half = np.quantile(away, _SLAB)
            shown = shown[away <= half + 1e-9]
            title = f"cut at {'xyz'[depth]} = {round(middle)} ± {round(half, 6):.2g} mm"
        dots = axes.scatter(
            *tips[shown][:, [right, up]].T, s=5, c=colours[shown], vmin=low, vmax=high
        )
        axes.plot(*resting[:, [right, up]].T, "k", linewidth=2, marker="s", markevery=[0])
        axes.set(xlabel=f"{'xyz'[right]} [mm]", ylabel=f"{'xyz'[up]} [mm]", title=title)
        axes.set_aspect("equal", adjustable="datalim")
        if gravity[up] > _SLIGHT:
            axes.invert_yaxis()  # so that the arm hangs
        if abs(gravity[right]) > _SLIGHT:
            _point_down(
                axes, gravity[right], -gravity[up] if axes.yaxis_inverted() else gravity[up]
            )
    figure.colorbar(dots, ax=figure.axes, label="manipulability [mm/kPa]", shrink=0.8)
    return figure


def _point_down(axes: Axes, right: float, up: float) -> None:
    """An arrow in a corner for gravity, from its parts on the page, where it is not downward."""
    head, tail = (0.24, 0.86), -40 * np.array([right, up]) / np.hypot(right, up)  # tail in points
    style: dict[str, Any] = {"arrowprops": {"arrowstyle": "->"}, "ha": "center", "va": "center"}
    axes.annotate("gravity", head, tuple(tail), "axes fraction", "offset points", **style)


def lens_figure(fits: Sequence["LensFit"]) -> Figure:
    """For each camera: where the board's corners were seen, and each view's error."""
    figure = Figure((11, 4.2 * len(fits)), layout="constrained")
    rows = figure.subplots(len(fits), 2, squeeze=False, width_ratios=[3, 2])
    for number, (fit, (image, views)) in enumerate(zip(fits, rows, strict=True), 1):
        errors, (width, height) = np.linalg.norm(fit.residuals, axis=1), fit.lens.size
        dots = image.scatter(*fit.corners.T, c=errors, s=9, vmin=0)
        figure.colorbar(dots, ax=image, label="reprojection error [px]")
        image.set(
            xlim=(0, width), ylim=(height, 0), aspect="equal", xlabel="x [px]", ylabel="y [px]"
        )
        image.set_title(f"Camera {number}: corners cover {fit.coverage:.0%} of the image")
        views.bar(np.arange(len(fit.view_errors)) + 1, fit.view_errors)
        views.set(xlabel="view", ylabel="RMS error [px]", title=f"{fit.error:.2f} px RMS in all")
    return figure
