"""The arm as a skinned tube, and the poses of its bones."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

import continuum
from continuum.errors import warn
from continuum.poses import Backbone

_SIDES = 24
_BONES = 8  # a segment, or fewer if that would make more than _MOST_BONES
_MOST_BONES = 64
_FARTHEST = 0.3  # that the body is drawn toward a logged tip, as a share of its length


class Skin(NamedTuple):
    """The straight arm, in the base frame. Each vertex follows one bone."""

    vertices: np.ndarray  # (v, 3) [m]
    normals: np.ndarray  # (v, 3)
    faces: np.ndarray  # (f, 3), anticlockwise from outside
    bones: np.ndarray  # (v,)
    rigid: np.ndarray  # (v,): whether it is on a cap


class Puppet:
    """An arm's model, with a tube around it and a chain of bones to move that."""

    def __init__(self, arm: continuum.Arm, model: str | None = None) -> None:
        self.model = continuum.model(arm, model)
        count, stretches, start = int(np.clip(_MOST_BONES // len(arm.chain), 1, _BONES)), [], 0.0
        for segment in arm.chain:
            soft = start + np.linspace(0, segment.length, count + 1)
            start = soft[-1] + segment.cap.length
            stretches.append((soft, segment.outer_radius, False))
            if segment.cap.length:
                stretches.append((np.array([soft[-1], start]), segment.outer_radius, True))
        self.along = np.unique(np.concatenate([places for places, *_ in stretches]))  # (bones,) [m]
        self.skin = _skin(stretches, self.along)
        frame, gravity = np.asarray(self.model.frame.rotation), arm.gravity_vector
        # (3,) in the world frame. A weightless arm stands on its base.
        self.up = frame @ -gravity / np.linalg.norm(gravity) if gravity.any() else frame[:, 2]

    def pose(self, pressures: np.ndarray, tips: np.ndarray | None = None) -> Backbone:
        """The bones at rest under (..., channels) pressures [Pa].

        A log holds only the tip. So the body is the model's, bent as by a force at its end until
        its marker is at `tips` (..., 3) [m], where those are finite. The bend is that of a linear
        cantilever: at the share s of the length, it is the miss times s^2 (3 - s) / 2.
        """
        rest = self.model.backbone(self.model.bounds.clip(pressures), self.along)
        if tips is None:
            return rest
        length, share = self.along[-1], self.along[:, None] / self.along[-1]
        miss = np.nan_to_num(tips - rest.tip)
        excess = np.linalg.norm(miss, axis=-1, keepdims=True) / length / _FARTHEST
        if excess.max() > 1:
            warn(
                f"a logged tip is over {_FARTHEST:.0%} of the length from the model's, so the arm "
                "is drawn short of it. Give an arm file that is calibrated in this log's frame."
            )
        miss /= np.maximum(excess, 1)
        slopes = 1.5 * share * (2 - share) * miss[..., None, :] / length
        turns = np.cross(rest.rotations[..., 2], slopes)
        tilts = Rotation.from_rotvec(turns.reshape(-1, 3)).as_matrix()
        rotations = tilts.reshape(rest.rotations.shape) @ rest.rotations
        marker = np.asarray(self.model.frame.marker)
        marker_shift = (rotations - rest.rotations)[..., -1, :, :] @ marker
        shifts = share**2 * (3 - share) / 2 * (miss - marker_shift)[..., None, :]
        return Backbone(rest.positions + shifts, rotations, rest.tip + miss)


def _skin(stretches: list[tuple[np.ndarray, float, bool]], along: np.ndarray) -> Skin:
    """Each stretch is a closed cylinder: its rings' places and radius [m], and if it is rigid."""
    angles = np.linspace(0, 2 * np.pi, _SIDES, endpoint=False)
    outward, axis = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles]), np.eye(3)[2]
    here, onward = np.arange(_SIDES), np.roll(np.arange(_SIDES), -1)
    lower, upper = [here, onward, onward + _SIDES], [here, onward + _SIDES, here + _SIDES]
    band = np.hstack([lower, upper]).T
    fan = np.transpose([0 * here[2:], here[1:-1], here[2:]])
    rings: list[tuple[np.ndarray, ...]] = []
    faces = []
    for places, radius, rigid in stretches:
        first = _SIDES * len(rings)
        faces += [band + first + _SIDES * index for index in range(len(places) - 1)]
        discs = first + _SIDES * len(places)
        faces += [fan[:, ::-1] + discs, fan + discs + _SIDES]
        ends = [(places[0], 0 * outward - axis), (places[-1], 0 * outward + axis)]
        for place, normals in [*((place, outward) for place in places), *ends]:
            bones = np.full(_SIDES, along.searchsorted(place))
            rings.append((radius * outward + place * axis, normals, bones, np.full(_SIDES, rigid)))
    vertices, normals, bones, rigids = map(np.concatenate, zip(*rings, strict=True))
    return Skin(vertices, normals, np.vstack(faces), bones, rigids)
