"""From the frames of one camera or two to sightings in the world frame."""

import collections
from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from continuum.errors import InputError, RigError
from controllers.rigs.base import Sighting
from controllers.sensors.tables import SensorTable
from controllers.vision import dots
from controllers.vision.frames import as_grey
from controllers.vision.lens import Lens
from controllers.vision.markers.anchor import Anchor
from controllers.vision.markers.poses import Pose, refined
from controllers.vision.markers.targets import targets_of
from controllers.vision.markers.view import View

# What no image shows: errors of the lens and of the print. Across the sight line [px], along it
# as a share of the distance, and of a turn [rad].
_ACROSS, _ALONG, _TURN = 0.1, 1e-3, 1e-3
_DISAGREE = 0.04  # as a share of the distance: two cameras further apart than this are at fault
_PATIENCE = 10  # frames


class Tracker:
    """The world frame is the base marker's if there is one, and else that of the cameras."""

    def __init__(self, table: SensorTable, lenses: Sequence[Lens], sources: Sequence[str]) -> None:
        if len(lenses) == 2 and np.allclose(*(-lens.origin @ lens.rotation for lens in lenses)):
            raise InputError(
                f"{lenses[0].source} and {lenses[1].source} were not calibrated as a pair. Give "
                "both cameras to: softarm camera calibrate"
            )
        self._table, self.anchor = table, Anchor()
        self.views = [View(lens, table.family, s) for lens, s in zip(lenses, sources, strict=True)]
        self.targets = targets_of(table)
        self._colours = {name: each.colour for name, each in table.named().items() if each.colour}
        self.dots: dict[tuple[int, str], np.ndarray | None] = {}  # pixels, by camera and name
        self._disagreements: collections.Counter[str] = collections.Counter()

    def sightings(self, images: Sequence[np.ndarray], time: float) -> list[Sighting]:
        """One grey or BGR image from each camera. Raises RigError if the markers are at fault."""
        seen = [self._poses(view, image) for view, image in zip(self.views, images, strict=True)]
        poses = {
            target.name: pose
            for target in self.targets
            if (pose := self._fused(target.name, [each.get(target.name) for each in seen]))
        }
        if "base" in poses:
            self.anchor.see(poses.pop("base"))
        world = self.anchor.frame if self._table.base else (np.eye(3), np.zeros(3))
        if world is None:
            return []
        rotation, origin = world
        points = {name: (pose.origin, pose.covariance[:3, :3]) for name, pose in poses.items()}
        points |= self._dots(images, world)
        found = [
            Sighting(name, (point - origin) @ rotation, time, rotation.T @ covariance @ rotation)
            for name, (point, covariance) in points.items()
        ]
        if self._table.orientation and (tip := poses.get("tip")):
            turn = Rotation.from_matrix(rotation.T @ tip.rotation).as_quat(scalar_first=True)
            covariance = rotation.T @ tip.covariance[3:, 3:] @ rotation
            found.append(Sighting("orientation", turn, time, covariance))
        return found

    def _poses(self, view: View, image: np.ndarray) -> dict[str, Pose]:
        view.lens.check(image, view.source)
        grey, found = as_grey(image), {}
        # Until it moves, the base needs no finding.
        if self.anchor.frame and (last := view.poses.get("base")):
            base = next(target for target in self.targets if target.name == "base")
            if pose := refined(grey, view.lens, list(base.faces.values()), last):
                found["base"] = pose
        sought = [target for target in self.targets if target.name not in found]
        return found | view.locate(grey, sought)

    def _fused(self, name: str, poses: Sequence[Pose | None]) -> Pose | None:
        """In the frame that the cameras share. Each is weak in depth, where the other is not."""
        pairs = zip(self.views, poses, strict=True)
        shared = [_shared(view.lens, pose) for view, pose in pairs if pose]
        if len(shared) < 2:
            return shared[0] if shared else None
        first, second = shared
        apart = second.change_from(first)
        distance = min(pose.origin[2] for pose in poses if pose)
        if np.linalg.norm(apart[:3]) > _DISAGREE * distance:
            self._disagreements[name] += 1
            if self._disagreements[name] < _PATIENCE:
                return None
            raise RigError(
                f"the two cameras put the {name} marker {np.linalg.norm(apart[:3]) * 1e3:.0f} mm "
                "apart. Measure its black square and correct its 'size'. If that is right, a "
                "camera has moved: calibrate the pair again."
            )
        self._disagreements[name] = 0
        gain = first.covariance @ np.linalg.inv(first.covariance + second.covariance)
        return Pose(*first.moved(gain @ apart), gain @ second.covariance, first.misfit)

    def _dots(
        self, images: Sequence[np.ndarray], world: tuple[np.ndarray, np.ndarray]
    ) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        lenses, points = [view.lens for view in self.views], {}
        for name, colour in self._colours.items():
            pixels = []
            for index, image in enumerate(images):
                if image.ndim == 2:
                    raise InputError(f"{self.views[index].source}: is grey, so it shows no dots.")
                pixel = dots.find_dot(image, colour, self.dots.get((index, name)))
                self.dots[index, name] = pixel
                pixels += [] if pixel is None else [pixel]
            if len(pixels) < len(images):
                continue
            if len(pixels) == 2:
                found = dots.in_space(lenses, pixels)
            else:
                normal = world[0][:, 2]
                on_plane = world[1] + (self._table.plane or 0.0) * normal
                found = dots.in_plane(lenses[0], pixels[0], on_plane, normal)
            if found:
                points[name] = found
        return points


def _shared(lens: Lens, pose: Pose) -> Pose:
    covariance, back = pose.covariance.copy(), np.zeros((6, 6))
    back[:3, :3] = back[3:, 3:] = lens.rotation.T
    across = _ACROSS * pose.origin[2] / lens.matrix[0, 0]
    covariance += np.diag([across**2] * 3 + [_TURN**2] * 3)
    covariance[:3, :3] += _ALONG**2 * np.outer(pose.origin, pose.origin)
    origin = (pose.origin - lens.origin) @ lens.rotation
    return Pose(lens.rotation.T @ pose.rotation, origin, back @ covariance @ back.T, pose.misfit)
