"""A target's pose in one camera: roughly from its markers' corners, and finely from every edge."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from controllers.vision.lens import Lens
from controllers.vision.markers.targets import Face, Target

_ALONG = np.linspace(-0.9, 0.9, 10)  # where an edge is sampled across, in half cells
_WIDEST = 5.0  # the most that such a half cell spans, so that no pixel is skipped [px]
_LIGHT = ((np.arange(256) / 255) ** 2.2).astype(np.float32)  # blur acts on light, not on its code
_STEEPEST = 0.34  # the cosine of the most that a face may be turned away, to be measured
_FINEST = 0.04  # no edge is trusted more closely [px]
_SAME_TILT = 0.1  # two poses that are nearer are one [rad]
_CLEARLY = 1.3  # the factor by which one pose's misfit must be less to win by itself
_OTHER_TILT = 0.5  # a pose that is this much further from the last than its twin is not tried [rad]
_CROSS = np.cross(np.eye(3)[:, None], np.eye(3)[None]).reshape(9, 3)
_INNER = np.pad(np.ones(len(_ALONG) - 2), 1)  # the samples between the darkest and the lightest
_RIDGE = 1e-6 * np.eye(7)  # keeps the fit's normal matrix invertible


class Pose(NamedTuple):
    """A point x of the target lies at `rotation` x + `origin` in the camera's frame."""

    rotation: np.ndarray
    origin: np.ndarray  # [m]
    covariance: np.ndarray = np.zeros((6, 6))  # of the origin [m], and of a small turn [rad]
    misfit: float = np.inf  # RMS [px]

    def moved(self, change: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return cv2.Rodrigues(change[3:6])[0] @ self.rotation, self.origin + change[:3]

    def change_from(self, other: "Pose") -> np.ndarray:
        """(6,): the shift [m] and the turn [rad] that `other` must be `moved` by to come here."""
        return np.append(self.origin - other.origin, _turn(self, other))


def from_corners(lens: Lens, target: Target, seen: dict[int, np.ndarray]) -> list[Pose]:
    """For markers' (4, 2) corners by id. One marker alone has two poses that look much alike."""
    points = np.vstack([target.faces[number].corners for number in seen])
    pixels = np.vstack(list(seen.values())).astype(float)
    method = cv2.SOLVEPNP_IPPE if len(seen) == 1 else cv2.SOLVEPNP_SQPNP
    face = target.faces[next(iter(seen))]
    flat = (points - face.centre) @ face.rotation
    flat[:4, 2] = 0.0
    _, turns, origins, misfits = cv2.solvePnPGeneric(
        flat, pixels, lens.matrix, lens.distortion, flags=method
    )
    poses = []
    for turn, origin, misfit in zip(turns, origins, np.ravel(misfits), strict=True):
        rotation = cv2.Rodrigues(turn)[0] @ face.rotation.T
        if np.isfinite(rotation).all() and origin[2, 0] > 0:
            poses.append(
                Pose(rotation, origin[:, 0] - rotation @ face.centre, misfit=float(misfit))
            )
    return poses


def best_pose(
    image: np.ndarray, lens: Lens, faces: list[Face], guesses: list[Pose], last: Pose | None
) -> Pose | None:
    """The edges tell the two poses of a marker apart. Where they cannot, the `last` pose does."""
    if len(guesses) == 2 and _angle(*guesses) < _SAME_TILT:
        guesses = guesses[:1]
    if len(guesses) == 2 and last:
        turns = [_angle(guess, last) for guess in guesses]
        guesses = [
            g for g, turn in zip(guesses, turns, strict=True) if turn < min(turns) + _OTHER_TILT
        ]
    found = [pose for guess in guesses if (pose := refined(image, lens, faces, guess))]
    if not found:
        return None
    found.sort(key=lambda pose: pose.misfit)
    doubt = len(found) == 2 and found[1].misfit < _CLEARLY * found[0].misfit
    chosen = min(found, key=lambda pose: _angle(pose, last)) if doubt and last else found[0]
    pose = refined(image, lens, faces, chosen)
    if pose and doubt and not last:
        apart = found[0].change_from(found[1])
        pose = pose._replace(covariance=pose.covariance + np.outer(apart, apart))
    return pose


def refined(image: np.ndarray, lens: Lens, faces: list[Face], pose: Pose) -> Pose | None:
    """One step toward where the grey image has its edges. None if too few are there."""
    sight = -pose.origin @ pose.rotation / math.hypot(*pose.origin)
    faces = [face for face in faces if sight @ face.rotation[:, 2] > _STEEPEST]
    if not faces:
        return None
    edges = np.concatenate([face.edges for face in faces])
    edges = (edges.reshape(-1, 3) @ pose.rotation.T).reshape(edges.shape)
    arms = edges[:, 0]
    pixels, slopes = lens.project(arms + pose.origin)
    steps, lengthwise = np.einsum("nij,nkj->kni", slopes, edges[:, 1:])
    steps *= np.minimum(_WIDEST / np.hypot(*steps.T), 1.0)[:, None]
    places = (pixels[:, None] + _ALONG[:, None] * steps[:, None]).astype(np.float32)
    levels = _sampled(image, places)

    # An edge lies where the light, summed across it, says. Even blur does not move that.
    dark, contrast = levels[:, 0], levels[:, -1] - levels[:, 0]
    clear = contrast > 0.5 * max(_middle(contrast), 0.02)
    if np.count_nonzero(clear) < 0.6 * len(clear):
        return None
    white = (levels @ _INNER - _INNER.sum() * dark) / np.maximum(contrast, 1e-3) + 0.5
    shifts = _ALONG[-1] - white * (_ALONG[1] - _ALONG[0])  # in steps

    crosswise = lengthwise[:, ::-1] * [1, -1] / np.hypot(*lengthwise.T)[:, None]
    widths = np.einsum("ni,ni->n", crosswise, steps)
    rows = np.empty((len(arms), 7))
    rows[:, :3] = moving = np.einsum("ni,nij->nj", crosswise, slopes)
    rows[:, 3:6] = (arms[:, :, None] * moving[:, None]).reshape(-1, 9) @ _CROSS
    rows[:, 6] = np.sign(widths)  # white bleeds into black, which would otherwise pass for depth
    rows, misses = rows[clear], (shifts * widths)[clear]
    weighted = rows.T
    for _ in range(2):
        inverse = cv2.invert(weighted @ rows + _RIDGE)[1]
        change = inverse @ (weighted @ misses)
        squares = (misses - rows @ change) ** 2
        variance = max(2.2 * _middle(squares), _FINEST**2)
        weighted = rows.T / (1 + squares / (9 * variance))
    misfit = max(math.sqrt(np.minimum(squares, 1.0).sum() / len(squares)), _FINEST)
    return Pose(*pose.moved(change), variance * inverse[:6, :6], misfit)


def _middle(values: np.ndarray) -> float:
    """The median, in a tenth of NumPy's time."""
    return float(np.sort(values)[len(values) // 2])


def _sampled(image: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The light at (n, m, 2) pixels."""
    left, top, width, height = cv2.boundingRect(places.reshape(-1, 2))
    low = np.maximum([left - 1, top - 1], 0)
    high = np.maximum([left + width + 2, top + height + 2], low + 1)
    patch = image[low[1] : high[1], low[0] : high[0]]
    if not patch.size:
        return np.zeros(places.shape[:2])
    moved = places - low.astype(np.float32)
    return cv2.remap(cv2.LUT(patch, _LIGHT), moved[..., 0], moved[..., 1], cv2.INTER_LINEAR)


def _turn(first: Pose, second: Pose) -> np.ndarray:
    return cv2.Rodrigues(first.rotation @ second.rotation.T)[0][:, 0]


def _angle(first: Pose, second: Pose) -> float:
    return math.hypot(*_turn(first, second))
