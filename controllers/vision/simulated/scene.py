"""The simulated cameras' scene: a cube of markers on the tip, and a marker at the base."""

import dataclasses

import numpy as np
from scipy.spatial.transform import Rotation

from controllers.sensors.tables import SensorTable, TargetTable
from controllers.vision.lens import Lens
from controllers.vision.markers.targets import target_of
from controllers.vision.simulated.render import Placed, Renderer
from controllers.vision.tracker import Tracker

WEBCAM = Lens(
    (1280, 720),
    np.array([[1000.0, 0, 646], [0, 1000, 353], [0, 0, 1]]),
    np.array([-0.16, 0.07, 8e-4, -5e-4, 0]),
    source="the simulated camera's calibration",
)
# For an arm of the usual length. The whole scene is scaled to other arms. [m]
_USUAL_LENGTH, _DISTANCE, _TIP_SIZE, _BASE_SIZE = 0.3, 0.5, 0.03, 0.06
_BEARINGS = (40.0, -15.0)  # of the cameras about the arm [deg]


class Scene:
    """Positions are in the arm's base frame."""

    def __init__(
        self, length: float, cameras: int = 1, seed: int = 0, family: str = "aruco-4x4"
    ) -> None:
        scale = length / _USUAL_LENGTH
        self.size = _TIP_SIZE * scale
        self.table = SensorTable(
            kind="camera",
            source=tuple(range(cameras)),
            calibration=("",) * cameras,
            family=family,
            tip=TargetTable(ids=(1, 2, 3, 4, 5), size=self.size),
            base=TargetTable(ids=(0,), size=_BASE_SIZE * scale),
        )
        self.cube = target_of("tip", family, (1, 2, 3, 4, 5), self.size)
        # A plate that is turned a little from the camera shows its tilt far better.
        facing = Rotation.from_euler("yz", [115, 15], degrees=True).as_matrix()
        plate = target_of("base", family, (0,), _BASE_SIZE * scale)
        self.base = Placed(plate, facing, scale * np.array([0.03, -0.09, 0.04]))
        self.lenses = [_looking(bearing, scale) for bearing in _BEARINGS[:cameras]]
        self.renderers = [
            Renderer(lens, [self.base], seed + i) for i, lens in enumerate(self.lenses)
        ]

    def tracker(self) -> Tracker:
        return Tracker(self.table, self.lenses, ["the simulated camera"] * len(self.lenses))

    def in_base_frame(self, point: np.ndarray) -> np.ndarray:
        """From the tracker's world frame, which is the base marker's."""
        return self.base.rotation @ point + self.base.origin


def _looking(bearing: float, scale: float) -> Lens:
    """On its side, so that the arm lies along the image's width."""
    outward = np.array([np.cos(np.radians(bearing)), np.sin(np.radians(bearing)), 0])
    axes = np.array([[0, 0, 1], np.cross(-outward, [0, 0, 1]), -outward])
    eye = scale * (_DISTANCE * outward + [0, 0, 0.6 * _USUAL_LENGTH])
    return dataclasses.replace(WEBCAM, rotation=axes, origin=-axes @ eye)
