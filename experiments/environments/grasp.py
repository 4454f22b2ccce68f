"""Grasping: hold on to an object while the base lifts it."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.spatial.transform import Rotation

import continuum
from continuum.contact.objects import Plane, Sphere, Waypoint, z_along
from continuum.contact.scene import Mount
from continuum.errors import InputError
from continuum.files.disk import PathLike
from continuum.models import State
from continuum.models.stepping import Dynamics
from experiments.environments.task import Task

_FINGERS = 3
_BALL, _GAP, _LIFT = 0.25, 0.03, 0.5  # its radius, the room around it and its rise, in lengths
_CLOSING, _LIFTING, _HOLDING = 1.0, 1.0, 1.0  # [s]
_LEANS = 0.01  # of the length: a finger whose tip moves so far aside has a side that it curls to


class Grasp(Task):
    """Make a scene's first free object follow the scene's `base_path`.

    `scene` is a Scene or its file. By default it is `gripper(arm)`. An episode lasts until a second
    after that path's end, unless a `duration` is given. The other arguments are those of a Task.
    """

    name, example, watched = "grasp", "pneunet", 2  # the object, and the first arm's tip

    def __init__(
        self,
        arm: continuum.Arm | PathLike | None = None,
        *,
        scene: continuum.Scene | PathLike | None = None,
        **options: Any,
    ) -> None:
        arm = self.opened(arm)
        if not isinstance(scene, continuum.Scene):
            scene = gripper(arm) if scene is None else continuum.load_scene(scene)
        if not (scene.base_path and any(each.mass for each in scene.objects)):
            raise InputError(
                "a scene for grasping needs an object with a mass, and a base_path that lifts it. "
                "See: softarm init scene.toml --example gripper"
            )
        self.scene = scene
        options.setdefault("duration", scene.base_path[-1].time + _HOLDING)
        super().__init__(arm, **options)

    def _target(self, course: Array, time: Any) -> Array:
        """Where the object would be, if it were fixed to the base."""
        return course[0] + self._numbers.model.world.at_time(time)[1]

    def _begin(self, dynamics: Dynamics, key: Array) -> tuple[State, Array]:
        state = dynamics.start(jnp.zeros(self.action_size))
        return state, self._centre(state)[None]

    def _watch(self, tips: Array, before: State, after: State) -> Array:
        centres = jnp.linspace(self._centre(before), self._centre(after), len(tips))
        return jnp.stack([centres, tips], axis=1)

    def _centre(self, state: State) -> Array:
        layout = self._numbers.model.world.layout
        return state.cache.history.poses.positions[layout.arm_frames + layout.free[0]]


def gripper(arm: continuum.Arm) -> continuum.Scene:
    """Three copies of the arm that hang round a ball on a table, and then rise by half a length.

    The ball is as heavy as one of them.
    """
    model, length = continuum.model(arm), arm.length
    axes, origin = np.asarray(model.frame.rotation), np.asarray(model.frame.origin)
    down = arm.gravity_vector if arm.gravity_vector.any() else np.array([0.0, 0.0, 1.0])
    hanging = z_along(down)  # from a frame whose z points down, to the base's
    down = axes @ hanging[:, 2]

    # Each is turned so that the way it curls, with all its channels driven, is toward the middle.
    x, y, _ = (model.tip(arm.bounds.farthest / 4) - model.tip(0 * arm.limits)) @ axes
    curls_to = math.atan2(y, x) if math.hypot(x, y) > _LEANS * length else math.pi
    width = max(segment.outer_radius * max(segment.taper, 1) for segment in arm.chain)
    radius, mounts = max(_BALL * length, width), []
    for angle in math.tau * np.arange(_FINGERS) / _FINGERS:
        outward = hanging @ [math.cos(angle), math.sin(angle), 0]
        turn = Rotation.from_matrix(hanging) * Rotation.from_euler("z", angle + math.pi - curls_to)
        place = (radius + width + _GAP * length) * outward
        angles = turn.as_euler("xyz", suppress_warnings=True)
        mounts.append(Mount(position=tuple(place), rotation=tuple(angles)))

    centre, mass = origin + length * down, arm.mass_beyond(-1)
    table = Plane(name="table", point=tuple(centre + radius * down), normal=tuple(-down))
    ball = Sphere(name="ball", centre=tuple(centre), radius=radius, mass=mass, friction=0.8)
    lifted = Waypoint(time=_CLOSING + _LIFTING, move=tuple(-_LIFT * length * down))
    path = Waypoint(time=_CLOSING), lifted
    return continuum.Scene(objects=(table, ball), arms=tuple(mounts), base_path=path)
