"""What the viewer draws in three dimensions, and where its camera starts."""

from typing import Any

import numpy as np
import viser

from continuum.poses import Backbone
from experiments.scene.puppet import Puppet
from experiments.scene.replay import Replay, trail
from experiments.scene.skin import binding
from experiments.scene.solids import OPACITY, Part

_SILICONE, _TUBE, _UNMEASURED = (110, 170, 225), (245, 180, 60), (185, 185, 185)
# viser gives a mesh one colour and one opacity. These are the parts of each.
_MESHES = {
    "arm": ((Part.BODY, Part.CAP), _SILICONE, None),
    "tubes": ((Part.TUBE,), _TUBE, None),
    "outline": ((Part.SEE_THROUGH,), _SILICONE, OPACITY),
}
_TIP, _TARGET = (30, 30, 30), (235, 90, 40)
_TRAIL_POINTS = 2000


class Stage:
    """The arm, its tip, the target and their trails."""

    def __init__(self, server: viser.ViserServer, puppet: Puppet) -> None:
        self._scene, self._length = scene, length = server.scene, puppet.along[-1]
        scene.set_up_direction(puppet.up)
        scene.configure_default_lights(cast_shadow=False)  # shadows are slow without a GPU
        aim(server.initial_camera, puppet)
        self._meshes = []
        for name, (parts, colour, opacity) in _MESHES.items():
            if (kept := np.isin(puppet.skin.parts, parts)).any():
                skin, count = puppet.skin.where(kept), len(puppet.along)
                bones, weights = binding(skin.vertices, puppet.along)
                mesh = scene.add_mesh_skinned(
                    f"/{name}",
                    skin.vertices,
                    skin.faces,
                    bone_wxyzs=np.tile([1.0, 0, 0, 0], (count, 1)),
                    bone_positions=np.outer(puppet.along, [0, 0, 1]),
                    skin_weights=(np.eye(count)[bones] * weights[..., None]).sum(1),
                    color=colour,
                    opacity=opacity,
                )
                self._meshes.append((mesh, colour))
        scene.add_frame("/world", axes_length=length / 6, axes_radius=length / 300)
        self._tip = scene.add_icosphere("/tip", length / 90, _TIP)
        self._mark = scene.add_icosphere("/mark", length / 70, _TARGET, opacity=0.7, visible=False)
        self.handle = scene.add_transform_controls(
            "/target", length / 3, disable_rotations=True, depth_test=False, visible=False
        )

    def show_arm(self, pose: Backbone, tip: np.ndarray) -> None:
        """`tip` is (3,) [m]. Where it is NaN, the arm is grey and has no dot at its tip."""
        known, quaternions = bool(np.isfinite(tip).all()), pose.quaternions
        for mesh, colour in self._meshes:
            for bone, *placed in zip(mesh.bones, pose.positions, quaternions, strict=True):
                bone.position, bone.wxyz = placed
            mesh.color = colour if known else _UNMEASURED
        self._tip.position, self._tip.visible = tip if known else pose.tip, known

    def show_target(self, target: np.ndarray) -> None:
        """(3,) [m], or NaN for none."""
        self._mark.visible = bool(np.isfinite(target).all())
        if self._mark.visible:
            self._mark.position = target

    def show_trails(self, replay: Replay) -> None:
        """Draw the whole paths of the tip and of the target."""
        shown = replay.at(replay.spread(_TRAIL_POINTS))
        for name, colour, line in (("tips", _TIP, shown.tips), ("targets", _TARGET, shown.targets)):
            pieces = trail(line, self._length / 100)
            self._scene.add_line_segments(f"/{name}", pieces, colour, thickness=self._length / 600)


def aim(camera: Any, puppet: Puppet) -> None:
    """At the straight arm's middle, from a little above, and across the plane in which it leans."""
    length, up, frame = puppet.along[-1], puppet.up, puppet.model.frame
    base, axes = np.asarray(frame.origin), np.asarray(frame.rotation)
    middle = base + 0.55 * length * axes[:, 2]
    front = puppet.level(axes[:, 0]) if puppet.is_vertical else np.cross(up, puppet.right)
    size = max(length, 4 * np.hypot(*puppet.skin.vertices[:, :2].T).max())  # a squat arm fits too
    camera.position = middle + size * (1.1 * front + 0.6 * np.cross(up, front) + 0.3 * up)
    camera.look_at, camera.up, camera.near = middle, up, length / 100
