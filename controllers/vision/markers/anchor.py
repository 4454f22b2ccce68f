"""The base marker, which ties the world frame to the arm's base whatever the cameras do."""

import numpy as np

from continuum.errors import warn
from controllers.vision.markers.poses import Pose

_FEWEST = 8  # frames that are averaged before the world frame is used
_MOST = 150  # and after so many it stays as it is, so that no noise comes from it
_MOVED = 6.0  # standard deviations from the average, in any one of position and turn
_STREAK = 3  # frames that show a move before it is believed


class Anchor:
    """`frame` is the marker's rotation and origin as the cameras see it, or None while in doubt."""

    def __init__(self) -> None:
        self.frame: tuple[np.ndarray, np.ndarray] | None = None
        self._mean: Pose | None = None
        self._count = self._strays = 0

    def see(self, pose: Pose) -> None:
        mean = self._mean or pose
        change = pose.change_from(mean)
        if (np.abs(change) > _MOVED * np.sqrt(np.diag(pose.covariance))).any():
            self._strays, self.frame = self._strays + 1, None
            if self._strays < _STREAK:
                return
            if self._count >= _FEWEST:
                warn("a camera was bumped, or the base moved. The base marker registered it again.")
            mean, change, self._count = pose, 0 * change, 0
        self._strays = 0
        if self._count < _MOST:
            self._count += 1
            self._mean = mean = Pose(*mean.moved(change / self._count))
        self.frame = (mean.rotation, mean.origin) if self._count >= _FEWEST else None
