"""Coloured dots: in space from two cameras, or in a plane from one."""

from collections.abc import Sequence

import cv2
import numpy as np

from controllers.sensors.tables import COLOURS
from controllers.vision.lens import Lens, triangulate

_HUE_WIDTH, _PALEST, _DARKEST = 13, 90, 50  # in OpenCV's units: hue to 180, the others to 255
_SMALLEST = 8  # [px^2]
_RIVAL = 0.5  # a second blob with this share of the largest one's area leaves a doubt
_NOISE = 0.4  # of a dot's centre [px]
_ASTRAY = 8.0  # two cameras that disagree by more are seeing different things [px]
_OFF_PLANE = 0.01  # how far a dot may leave its plane, as a share of its distance


def find_dot(image: np.ndarray, colour: str, near: np.ndarray | None = None) -> np.ndarray | None:
    """The centre (2,) [px] of the one blob of this colour in a BGR image, tried `near` first."""
    if near is not None:
        low = np.maximum(near - 80, 0).astype(int)
        patch = image[low[1] : low[1] + 160, low[0] : low[0] + 160]
        if (found := find_dot(patch, colour)) is not None and (np.abs(found - 80) < 55).all():
            return found + low
    hue, strength, light = cv2.split(cv2.cvtColor(image, cv2.COLOR_BGR2HSV))
    apart = np.abs((np.arange(256) - COLOURS[colour] + 90) % 180 - 90)
    mask = (
        cv2.LUT(hue, (apart <= _HUE_WIDTH).astype(np.uint8)).astype(np.uint8)
        & (strength > _PALEST)
        & (light > _DARKEST)
    )
    _, _, statistics, centres = cv2.connectedComponentsWithStats(mask)
    areas = np.append(statistics[1:, cv2.CC_STAT_AREA], [0, 0])
    largest, second = np.argsort(-areas)[:2]
    if areas[largest] < _SMALLEST or areas[second] > _RIVAL * areas[largest]:
        return None
    return centres[largest + 1]


def in_space(
    lenses: Sequence[Lens], pixels: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray] | None:
    """The position (3,) in the pair's frame [m], and its covariance."""
    point, information = triangulate(lenses, [each[None] for each in pixels])[0], np.zeros((3, 3))
    for lens, pixel in zip(lenses, pixels, strict=True):
        own = lens.in_camera(point)
        seen, slopes = lens.project(own[None])
        if not own[2] > 0 or np.linalg.norm(seen - pixel) > _ASTRAY:
            return None
        rows = slopes[0] @ lens.rotation / _NOISE
        information += rows.T @ rows
    return point, np.linalg.inv(information)


def in_plane(
    lens: Lens, pixel: np.ndarray, on_plane: np.ndarray, normal: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """The same from one camera, for a plane that is given in that frame."""
    ray = np.append(lens.rays(pixel[None])[0], 1) @ lens.rotation
    eye = -lens.origin @ lens.rotation
    if abs(ray @ normal) < 0.1 or (depth := (on_plane - eye) @ normal / (ray @ normal)) <= 0:
        return None
    point = eye + depth * ray
    rows = lens.project(lens.in_camera(point)[None])[1][0] @ lens.rotation / _NOISE
    information = rows.T @ rows + np.outer(normal, normal) / (_OFF_PLANE * depth) ** 2
    return point, np.linalg.inv(information)
