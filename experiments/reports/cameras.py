"""The figure of a camera's calibration."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from controllers.vision.setup.lens_fit import LensFit


def lens_figure(fits: Sequence[LensFit]) -> Figure:
    """For each camera: where the board's corners were seen, and each view's error."""
    figure = Figure((11, 4.2 * len(fits)), layout="constrained")
    rows = figure.subplots(len(fits), 2, squeeze=False, width_ratios=[3, 2])
    for number, (fit, (image, views)) in enumerate(zip(fits, rows, strict=True), 1):
        errors, (width, height) = np.linalg.norm(fit.misses, axis=1), fit.lens.size
        dots = image.scatter(*fit.corners.T, c=errors, s=9, vmin=0)
        figure.colorbar(dots, ax=image, label="reprojection error [px]")
        image.set(
            xlim=(0, width), ylim=(height, 0), aspect="equal", xlabel="x [px]", ylabel="y [px]"
        )
        image.set_title(f"Camera {number}: corners cover {fit.coverage:.0%} of the image")
        views.bar(np.arange(len(fit.view_errors)) + 1, fit.view_errors)
        views.set(xlabel="view", ylabel="RMS error [px]", title=f"{fit.error:.2f} px RMS in all")
    return figure
