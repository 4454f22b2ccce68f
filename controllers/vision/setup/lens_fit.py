"""Calibrating one camera, or a pair, from views of a board."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from continuum.errors import InputError, warn
from controllers.vision.lens import Lens
from controllers.vision.setup.boards import Board, Corners

_FEWEST_VIEWS = 5
_GRID = (8, 6)  # of the cells in which coverage is counted


class LensFit(NamedTuple):
    lens: Lens
    corners: np.ndarray  # (n, 2) [px]: of every view that was used
    misses: np.ndarray  # (n, 2) [px]: reprojected less seen
    view_errors: np.ndarray  # RMS of each [px]
    focal_doubt: float  # the focal length's standard deviation, as a share of it

    @property
    def error(self) -> float:
        """RMS [px]."""
        return float(np.sqrt((self.misses**2).sum(1).mean()))

    @property
    def coverage(self) -> float:
        """The share of the image's cells in which a corner was seen."""
        limits = [(0, length) for length in self.lens.size]
        return float((np.histogramdd(self.corners, _GRID, limits)[0] > 0).mean())


def fit_lens(views: Sequence[Corners], size: tuple[int, int], board: Board, source: str) -> LensFit:
    views = [view for view in views if view]
    if len(views) < _FEWEST_VIEWS:
        kind = "inner corners" if board.plain else "squares"
        raise InputError(
            f"{source}: shows the board in {len(views)} different places, and {_FEWEST_VIEWS} are "
            f"needed. Take 15 or more, and check that it has {board.columns} x {board.rows} {kind}."
        )
    fit = _fitted(views, size, board, source)
    # A blurred or bent view would pull all the rest.
    good = fit.view_errors < 3 * np.median(fit.view_errors)
    if _FEWEST_VIEWS <= good.sum() < len(views):
        fit = _fitted(
            [view for view, ok in zip(views, good, strict=True) if ok], size, board, source
        )
    for bad, advice in (
        (fit.error > 1, "the corners fit badly. Use a flat board, good light, and a still hand"),
        (fit.coverage < 0.5, "the board covered under half of the image. Add views at its edges"),
        (not fit.focal_doubt < 0.01, "the focal length is unsure. Add views with the board tilted"),
    ):
        if bad:
            warn(f"{source}: {advice}.")
    return fit


def _fitted(views: Sequence[Corners], size: tuple[int, int], board: Board, source: str) -> LensFit:
    every = board.points
    points, pixels = [every[list(view)] for view in views], [_pixels(view, view) for view in views]
    found: Any = cv2.calibrateCameraExtended(points, pixels, size, np.eye(3), np.zeros(5))
    _, matrix, distortion, turns, origins, deviations = found[:6]
    misses = [
        cv2.projectPoints(each, turn, origin, matrix, distortion)[0].reshape(-1, 2) - seen
        for each, turn, origin, seen in zip(points, turns, origins, pixels, strict=True)
    ]
    errors = np.array([np.sqrt((each**2).sum(1).mean()) for each in misses])
    lens, doubt = Lens(size, matrix, distortion.ravel(), source=source), np.ravel(deviations)[0]
    return LensFit(lens, np.vstack(pixels), np.vstack(misses), errors, doubt / matrix[0, 0])


def fit_pair(
    first: Lens, second: Lens, moments: Sequence[Sequence[Corners]], board: Board
) -> tuple[Lens, float]:
    """The second camera placed in the first one's frame, and the RMS error [px]."""
    every, points = board.points, []
    pixels: list[Any] = []
    for one, other in moments:
        if len(shared := sorted(one.keys() & other.keys())) >= 8:
            ours, theirs = _pixels(one, shared), _pixels(other, shared)
            # A plain board looks the same half turned, so the two may count from opposite ends.
            backward = board.plain and (ours[-1] - ours[0]) @ (theirs[-1] - theirs[0]) < 0
            points.append(every[shared])
            pixels.append((ours, theirs[::-1].copy() if backward else theirs))
    if len(points) < 3:
        raise InputError(
            f"{first.source} and {second.source} see the board together {len(points)} times, and 3 "
            "are needed. Hold it where both can see it, and take their pictures in pairs."
        )
    lenses = first.matrix, first.distortion, second.matrix, second.distortion
    arguments: Any = points, *zip(*pixels, strict=True), *lenses, first.size
    found: Any = cv2.stereoCalibrate(*arguments)  # by default it keeps the lenses as they are
    if found[0] > 3:
        raise InputError(
            f"{first.source} and {second.source} disagree by {found[0]:.1f} pixels. Their pictures "
            "must be taken in pairs, with neither camera moved, and be named in the same order."
        )
    return dataclasses.replace(second, rotation=found[5], origin=found[6].ravel()), float(found[0])


def _pixels(view: Corners, ids: Iterable[int]) -> np.ndarray:
    return np.array([view[key] for key in ids], np.float32)
