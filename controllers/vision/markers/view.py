"""What one camera sees of the targets, frame after frame."""

import collections
from collections.abc import Sequence

import cv2
import numpy as np

from continuum.errors import RigError
from controllers.vision.lens import Lens
from controllers.vision.markers.poses import Pose, best_pose, from_corners
from controllers.vision.markers.targets import Target, cell_count, dictionary

_ROOM = 1.5  # a target is sought this many marker sizes around where it was
_WORKING_CELL = 5.0  # markers are found in an image shrunk to cells of about this size [px]
_MEMORY = 4  # frames for which the last pose is a guide
_MISSHAPEN = 0.03  # corners that are this share of a marker from any one pose belong to none
_CENSUS = 60  # frames between searches of the whole image, for a marker that is there twice
_PATIENCE = 10  # frames that may show a fault in a row


class View:
    def __init__(self, lens: Lens, family: str, source: str) -> None:
        self.lens, self.source, self._cells = lens, source, cell_count(family)
        settings = cv2.aruco.DetectorParameters()
        settings.adaptiveThreshWinSizeMin = settings.adaptiveThreshWinSizeMax = 13
        settings.minMarkerDistanceRate = 0.02  # a cube's own outline lies just outside its markers
        self._detector = cv2.aruco.ArucoDetector(dictionary(family), settings)
        self.poses: dict[str, Pose] = {}  # the last of each target, while it is a guide
        self.corners: dict[int, np.ndarray] = {}  # in this frame, by id
        self._missed: collections.Counter[str] = collections.Counter()
        self._faults: collections.Counter[str] = collections.Counter()
        self._searches = self._frames = 0
        self._whole: list[tuple[int, np.ndarray]] | None = None

    def locate(self, image: np.ndarray, targets: Sequence[Target]) -> dict[str, Pose]:
        """Those that the grey image shows. Raises RigError if the markers are not as described."""
        self.corners, self._whole, found = {}, None, {}
        self._frames += 1
        for target in targets:
            if pose := self._locate(image, target):
                found[target.name] = self.poses[target.name] = pose
                self._missed[target.name] = 0
            else:
                self._missed[target.name] += 1
                if self._missed[target.name] > _MEMORY:
                    self.poses.pop(target.name, None)
        return found

    def _locate(self, image: np.ndarray, target: Target) -> Pose | None:
        last = self.poses.get(target.name)
        markers = self._near(image, target, last) if last else self._anywhere(image)
        if last and (self._faults[target.name] or self._frames % _CENSUS == 0):
            markers = max(markers, self._anywhere(image), key=lambda found: _repeats(found, target))
        own = [(number, corners) for number, corners in markers if number in target.faces]
        seen = dict(own)
        self.corners |= seen
        if len(seen) < len(own):
            twice = collections.Counter(number for number, _ in own).most_common(1)[0][0]
            return self._fault(target, f"marker {twice} is in view twice. Cover the spare one.")
        guesses = from_corners(self.lens, target, seen) if seen else []
        if not guesses:
            return None
        side = self.lens.pixels_across(target.size, guesses[0].origin[2])
        if len(seen) > 1 and guesses[0].misfit > 1.0 + _MISSHAPEN * side:
            return self._fault(
                target,
                f"markers {sorted(seen)} do not lie as the faces of one cube. Check the order "
                "of the ids, and that the cube is the one that softarm camera print makes.",
            )
        self._faults[target.name] = 0
        return best_pose(image, self.lens, [target.faces[n] for n in seen], guesses, last)

    def _fault(self, target: Target, message: str) -> Pose | None:
        self._faults[target.name] += 1
        if self._faults[target.name] >= _PATIENCE:
            raise RigError(f"{self.source}: {message}")
        return None

    def _near(self, image: np.ndarray, target: Target, last: Pose) -> list[tuple[int, np.ndarray]]:
        centre = self.lens.project(last.origin[None])[0][0]
        side = self.lens.pixels_across(target.size, last.origin[2])
        room = side * _ROOM * (1 + self._missed[target.name] / 2) + 8
        low, high = np.maximum([centre - room, centre + room], 0).astype(int)
        # After a miss the image is not shrunk, in case that was why.
        shrink = 1 if self._missed[target.name] else max(int(side / self._cells / _WORKING_CELL), 1)
        return self._detect(image[low[1] : high[1], low[0] : high[0]], shrink, low)

    def _anywhere(self, image: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """Mostly at a size that is quick, and now and then in full, for small markers."""
        if self._whole is None:
            shrink = max(image.shape[1] // 640, 1) if self._searches % 4 else 1
            self._whole = self._detect(image, shrink, np.zeros(2))
            self._searches += 1
        return self._whole

    def _detect(
        self, image: np.ndarray, shrink: int, low: np.ndarray
    ) -> list[tuple[int, np.ndarray]]:
        rows, columns = (length // shrink for length in image.shape)
        if min(rows, columns) < 16:
            return []
        if shrink > 1:
            whole = image[: rows * shrink, : columns * shrink]
            image = cv2.resize(whole, (columns, rows), interpolation=cv2.INTER_AREA)
        corners, ids, _ = self._detector.detectMarkers(image)
        found = []
        for number, each in zip(() if ids is None else np.ravel(ids), corners, strict=True):
            # The outline runs through the middle of the outermost black pixels.
            outward = np.sign(each.reshape(4, 2) - each.reshape(4, 2).mean(0)) * 0.3
            found.append((int(number), (each.reshape(4, 2) + outward + 0.5) * shrink - 0.5 + low))
        return found


def _repeats(markers: list[tuple[int, np.ndarray]], target: Target) -> int:
    numbers = [number for number, _ in markers if number in target.faces]
    return len(numbers) - len(set(numbers))
