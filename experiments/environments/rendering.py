"""An episode as a picture, from a camera that stands still."""

import functools

import numpy as np
from jax import Array

from continuum.mechanics.structure import Stations
from continuum.models import Model, RodInScene
from continuum.poses import Backbone
from continuum.precision import jit64
from experiments.environments.task import Episode, Task
from experiments.scene.objects import objects_of
from experiments.scene.puppet import Puppet
from experiments.scene.raster import raster
from experiments.scene.stills import arm_triangles, placed, view_axes

_PIXELS = 320  # each way
_ROOM = 0.55  # around the straight arms, in lengths
_TARGET, _TARGET_COLOUR = 0.03, (0.85, 0.15, 0.15, 1.0)  # its radius in lengths, and RGBA


class Camera:
    """Draws a task's arms, its objects, and its target as a red ball."""

    def __init__(self, task: Task) -> None:
        import trimesh

        self._task, self._puppet = task, (puppet := Puppet(task.arm, task.model.kind, task.scene))
        self._view, self._objects = view_axes(puppet), objects_of(puppet)
        extent, length = puppet.extent @ self._view[:, :2], task.arm.length
        half = np.ptp(extent, axis=0).max() / 2 + _ROOM * length
        self._box = (extent.min(0) + extent.max(0)) / 2 + np.array([[-half], [half]])
        self._ball = trimesh.creation.icosphere(1, _TARGET * length).triangles

    def picture(self, episode: Episode) -> np.ndarray:
        """(320, 320, 3): RGB bytes, with the top row first."""
        puppet, model, others = self._puppet, self._task.model, []
        if isinstance(model, RodInScene):
            snapshot = model.snapshot(episode.body, puppet.along)
            bones, others = snapshot.backbones, placed(self._objects, snapshot)
        else:
            bones = _bones(model, episode.body.motion.shape, model.structure.stations(puppet.along))
        corners, colours = arm_triangles(puppet, bones)
        tints = [np.tile([*o.colour, o.opacity], (len(o.faces), 1)) for o in self._objects]
        corners = np.vstack([corners, *others, self._ball + episode.target])
        colours = np.vstack([colours, *tints, np.tile(_TARGET_COLOUR, (len(self._ball), 1))])
        drawn = np.isfinite(corners).all((1, 2))  # a failed simulation has no pose
        picture = raster(corners[drawn] @ self._view, colours[drawn], self._box, _PIXELS)
        return np.round(255 * picture[::-1]).astype(np.uint8)


@functools.partial(jit64, static_argnames="stations")
def _bones(model: Model, q: Array, stations: Stations) -> Backbone:
    return Backbone(*model.frame.to_world(*model.poses(q, stations)), model.marker(q))
