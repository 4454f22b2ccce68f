"""Calibration boards, and finding their corners."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from continuum.errors import InputError
from controllers.vision.frames import as_grey
from controllers.vision.markers.targets import dictionary

Corners = dict[int, np.ndarray]  # one view of a board: pixels (2,) by corner id

FAMILY = "aruco-5x5"  # not the markers' default, so that a board in view is never taken for one
MARKER = 0.75  # of a square
_FEWEST = 8  # corners that make a view


class Board(NamedTuple):
    """A ChArUco board counts its squares, and a plain chessboard its inner corners."""

    columns: int = 7
    rows: int = 9
    square: float = 0.025  # [m]
    plain: bool = False

    def charuco(self) -> cv2.aruco.CharucoBoard:
        if self.columns * self.rows > 200:
            raise InputError("a ChArUco board has 200 squares at most.")
        size = self.columns, self.rows
        return cv2.aruco.CharucoBoard(size, self.square, MARKER * self.square, dictionary(FAMILY))

    @property
    def points(self) -> np.ndarray:
        """(n, 3) [m]: every corner, by its id."""
        if not self.plain:
            return np.array(self.charuco().getChessboardCorners(), np.float32)
        x, y = np.meshgrid(np.arange(self.columns), np.arange(self.rows))
        grid = np.column_stack([x.ravel(), y.ravel(), 0 * x.ravel()])
        return self.square * grid.astype(np.float32)

    def find(self, image: np.ndarray) -> Corners:
        """Empty unless enough of the board is seen."""
        grey = as_grey(image)
        ids: Any
        if self.plain:
            found, corners = cv2.findChessboardCorners(grey, (self.columns, self.rows))
            if not found:
                return {}
            ids, corners = np.arange(len(corners)), corners.reshape(-1, 1, 2)
        else:
            corners, ids = cv2.aruco.CharucoDetector(self.charuco()).detectBoard(grey)[:2]
            if (
                ids is None
                or len(ids) < _FEWEST
                or np.linalg.matrix_rank(np.diff(self.points[np.ravel(ids)], axis=0), 1e-4) < 2
            ):
                return {}
        # The window must stay inside the squares, and clear of a ChArUco board's markers.
        corners = corners.reshape(-1, 2)
        spacing = np.median(np.sort(np.linalg.norm(corners[:, None] - corners, axis=2))[:, 1])
        half = int(np.clip(spacing * (0.25 if self.plain else 0.1), 2, 15))
        rule = cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_MAX_ITER, 40, 0.001
        corners = cv2.cornerSubPix(grey, corners[:, None].copy(), (half, half), (-1, -1), rule)
        return dict(zip(np.ravel(ids).tolist(), corners.reshape(-1, 2), strict=True))
