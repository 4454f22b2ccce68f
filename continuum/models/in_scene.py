"""The rod in a scene, as a Model. Its geometry and solvers are in continuum/contact/."""

import dataclasses
import functools
from typing import Any, NamedTuple, NoReturn, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from continuum.contact.bodies import Bodies
from continuum.contact.detection import broad_phase, narrow_phase
from continuum.contact.refinement import refined
from continuum.contact.scene import Scene
from continuum.contact.solids import FAR
from continuum.contact.targets import Poses
from continuum.contact.world import World
from continuum.errors import InputError, warn
from continuum.mechanics.loads import dead_tip_force, live_loads, stations_of
from continuum.mechanics.state import State
from continuum.mechanics.structure import TIP, Stations
from continuum.models.base import STATIC
from continuum.models.rod import Rod
from continuum.models.scene_dynamics import SceneDynamics
from continuum.models.scene_statics import unloaded
from continuum.models.stepping import Stepper
from continuum.poses import Backbone
from continuum.precision import in_float64, is_traced, jit64
from continuum.rod.sections import sections
from continuum.rotations import compose, rotate

_INSIDE = 0.01  # of the arm's radius: an overlap at the start beyond this is a mistake


class ContactPoints(NamedTuple):
    """The k points at which an arm is pressed. Where two arms touch, each has a row."""

    points: np.ndarray  # (k, 3) [m]
    forces: np.ndarray  # (k, 3) on the arm [N]
    arms: np.ndarray  # (k,): which arm, from 0
    arc_lengths: np.ndarray  # (k,) along it [m]
    objects: np.ndarray  # (k,): the index of what it touches, or -1 for an arm
    sliding: np.ndarray  # (k,): whether friction is at its limit
    depths: np.ndarray  # (k,): how far the two overlap [m]

    @property
    def total(self) -> np.ndarray:
        """(3,): the sum of the forces [N]."""
        return self.forces.sum(0)


class Snapshot(NamedTuple):
    """A scene at one moment, in the world frame."""

    backbones: Backbone  # with a first axis of arms
    centres: np.ndarray  # (objects, 3) [m]
    rotations: np.ndarray  # (objects, 3, 3) of each one's own frame
    contacts: ContactPoints


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class RodInScene(Rod):
    """The rod or the surrogate, touching a scene and itself.

    A gripper's `tip` and `backbone` are those of its first arm, and a Snapshot has them all.
    """

    world: World
    valid_force: float = dataclasses.field(default=np.inf, metadata=STATIC)  # a surrogate's [N]
    # Whether it starts from its vented pose in free air, as the unloaded arm is inside something.
    starts_sagged: bool = dataclasses.field(default=False, metadata=STATIC)

    def dynamics(self) -> SceneDynamics:
        loaded = stations_of(live := live_loads(self.loads))
        between = sections(self.resolution, self.world.layout.stations, loaded)
        mounts = Poses(*self.frame.to_world(*self.world.mounts))
        return SceneDynamics(
            bodies=Bodies.of(
                self.equations()._replace(live=None), between, mounts, live, self.world
            ),
            drive=self.drive,
            gravity=rotate(self.frame.rotation, self.body.gravity),
            tip_force=rotate(self.frame.rotation, dead_tip_force(self.loads, self.frame)),
            tip_marker=self.frame.marker,
            time_step=jnp.array(self.time_step),
            tolerance=self.tolerance,
            channels=len(self.structure.upper),
            starts_sagged=self.starts_sagged,
        )

    def _coarseness(self, tolerance: Any) -> float:
        """Contact needs the rod's whole resolution, and impacts set the length of the steps."""
        return 0

    @functools.cached_property
    def unsized(self) -> Self:
        """It keeps its time step, by which its dynamics judge a step's error."""
        structure = self.structure.unsized._replace(time_step=self.time_step)
        return dataclasses.replace(self, structure=structure)

    def stepper_for_one_run(self) -> Stepper:
        """A scene takes too many iterations to come to rest, for that to run uncompiled."""
        return self.stepper

    def at_rest(self, pressures: Array) -> tuple[Array, Array]:
        state = self.dynamics().start(pressures)
        return state.motion.shape, state.status

    @in_float64
    def poses(self, q: Array, stations: Stations) -> tuple[Array, Array]:
        positions, rotations = self._every_arm(q, stations)
        return positions[0], rotations[0]

    def _every_arm(self, shape: Array, stations: Stations) -> tuple[Array, Array]:
        """As `poses`, with a first axis of arms."""
        arms, size = self.world.layout.arms, len(self.straight())
        own = jax.vmap(lambda q: Rod.poses(self, q, stations))(
            shape[: arms * size].reshape(arms, -1)
        )
        origins, turns = (leaf[:, None] for leaf in self.world.mounts)
        moved = shape[-3:] @ self.frame.rotation
        return rotate(turns, own[0]) + origins + moved, compose(turns, own[1])

    def equilibrium(self, effective: Array, guess: Array | None = None) -> NoReturn:
        raise InputError("in a scene, the rest depends on the way there. Use `rest` or `settle`.")

    def continuation(self, stations: Stations) -> NoReturn:
        raise InputError("give inverse kinematics the arm in free air, and the scene as `scene`.")

    def linearise(self, pressures: ArrayLike) -> NoReturn:
        raise InputError("modes are those of the arm in free air. Build the model with no scene.")

    def reduce(self, *_: Any) -> NoReturn:
        self.linearise(0)

    def refined(self, state: State) -> Self:
        """With finer elements wherever this state has been pressed hard, or else itself."""
        forces = np.asarray(state.cache.sustained)
        finer = refined(self.resolution, self.body, self.world, forces)
        if finer == self.resolution:
            if forces.max() > self.valid_force:
                warn(
                    f"a contact presses with {forces.max():.3g} N, outside the surrogate's valid "
                    f"range of {self.valid_force:.3g} N. The result is an extrapolation."
                )
            return self
        if finer not in self._finer:
            self._finer[finer] = dataclasses.replace(self, resolution=finer)
        return self._finer[finer]

    @functools.cached_property
    def _finer(self) -> dict[Any, Self]:
        """Each keeps its compiled steps."""
        return {}

    def settled(self, pressures: ArrayLike) -> tuple[Self, State]:
        """The model refined for (channels,) `pressures` [Pa], and its state at rest under them."""
        model, values = self.resized, np.asarray(self.checked(pressures))
        if values.ndim != 1:
            raise InputError(f"give one row of pressures, not an array of shape {values.shape}.")
        state = model.stepper.rest(values)[0].state
        finer = model.refined(state)
        return (model, state) if finer is model else finer.settled(values)

    def settle(self, pressures: ArrayLike, arc_lengths: ArrayLike | None = None) -> Snapshot:
        """At rest, after (channels,) `pressures` [Pa] have risen slowly from zero."""
        model, state = self.settled(pressures)
        return model.snapshot(state, arc_lengths)

    def tip(self, pressures: ArrayLike) -> Any:
        if self.is_traced or is_traced(pressures):
            return super().tip(pressures)
        return self.backbone(pressures, [0]).tip

    def backbone(self, pressures: ArrayLike, arc_lengths: ArrayLike | None = None) -> Backbone:
        if self.is_traced or is_traced((pressures, arc_lengths)):
            return super().backbone(pressures, arc_lengths)
        values = np.asarray(pressures, dtype=float)
        rows = [self.settle(values[row], arc_lengths) for row in np.ndindex(values.shape[:-1])]
        firsts = [[part[0] for part in row.backbones] for row in rows]
        parts = map(np.array, zip(*firsts, strict=True))
        return Backbone._make(part.reshape(values.shape[:-1] + part.shape[1:]) for part in parts)

    @in_float64
    def contact_force(self, state: State) -> Array:
        """(3,): the sum of the scene's forces on the arms [N]. It can be differentiated."""
        contacts = state.cache.history.contacts
        on_arm = contacts.near.frames[:, ::2] < self.world.layout.arm_frames
        return (on_arm[:, 0] & ~on_arm[:, 1]).astype(float) @ contacts.force

    def contacts(self, state: State) -> ContactPoints:
        """Where the arms are pressed in a state, and how hard."""
        found, layout = jax.tree.map(np.asarray, state.cache.history.contacts), self.world.layout
        near = found.near  # in NumPy from here on: a rig asks at every step, and must not compile
        normal = (found.trial * near.normal).sum(-1)
        pressing = np.maximum(normal, 0)
        arcs = self.world.surfaces.cells.arc_length
        frames = near.frames.reshape(-1, 2, 2)  # pair, body, end
        ends = np.append(0, arcs[:, 1])[frames % len(layout.stations)]
        along = ends[..., 0] + near.along * (ends[..., 1] - ends[..., 0])
        pair, body = np.nonzero((pressing > 1e-9)[:, None] & (frames[..., 0] < layout.arm_frames))
        shear = np.linalg.norm(found.trial - normal[:, None] * near.normal, axis=1)
        give = 1 / np.asarray(state.cache.penalty)
        soft = np.append(np.zeros(layout.arm_frames), self.world.compliance)[frames[..., 0]].any(1)
        return ContactPoints(
            points=near.point[pair],
            forces=(1 - 2 * body[:, None]) * found.force[pair],
            arms=frames[pair, body, 0] // len(layout.stations),
            arc_lengths=along[pair, body],
            objects=np.maximum(frames[pair, 1 - body, 0] - layout.arm_frames, -1),
            sliding=(shear >= (1 - 1e-3) * found.bound)[pair],
            depths=np.where(soft, -near.gap, pressing * give)[pair],
        )

    def snapshot(self, state: State, arc_lengths: ArrayLike | None = None) -> Snapshot:
        """Of a state, with the backbones at these distances [m]: 41 even ones by default."""
        stations = self.structure.stations(arc_lengths)
        poses, first = state.cache.history.poses, self.world.layout.arm_frames
        backbones = _backbones(self.unsized, state.motion.shape, stations)
        centres, rotations = (np.asarray(part)[first:] for part in poses)
        return Snapshot(backbones, centres, rotations, self.contacts(state))


@functools.partial(jit64, static_argnames="stations")
def _backbones(model: RodInScene, shape: Array, stations: Stations) -> Backbone:
    positions, rotations = model._every_arm(shape, stations + TIP)
    tips = model.frame.marker_on(positions[:, -1], rotations[:, -1])
    return Backbone(*model.frame.to_world(positions[:, :-1], rotations[:, :-1]), tips)


@jit64
def _deepest_overlap(model: RodInScene) -> tuple[Array, Array, Array]:
    """At the start: its depth [m], the two bodies, and the place along the first [m]."""
    scene, surfaces = model.dynamics(), model.world.surfaces
    vented = scene.loads(jnp.zeros((1, len(model.drive.offset))), jnp.zeros(3))
    poses = unloaded(scene.bodies, vented, model.starts_sagged).cache.history.poses
    every = broad_phase(surfaces, poses, poses)
    pair = every.least_gap.ravel().argsort()[: model.world.layout.most_contacts]
    frames = every.frames(surfaces, pair)
    pair = jnp.where(every.gap.ravel()[pair] < FAR, pair, -1)
    near = narrow_phase(surfaces, pair, frames, poses.of(frames))
    deepest = near.gap.argmin()
    along = surfaces.patches.arc_length[pair[deepest] % every.gap.shape[1], 0]
    return -near.gap[deepest], model.world.body_of(frames[deepest, ::2]), along


def started_clear(model: RodInScene, scene: Scene) -> RodInScene:
    """The model, set to start from a pose that overlaps nothing. Raises InputError if none does."""
    limit = _INSIDE * model.world.inner_radius
    depth, bodies, along = _deepest_overlap(model.unsized)
    if depth <= limit:
        return model
    sagged = dataclasses.replace(model, starts_sagged=True)
    if _deepest_overlap(sagged.unsized)[0] <= limit:
        return sagged

    def name(body: int) -> str:
        if body >= len(scene.arms):
            return scene.label(body - len(scene.arms))
        return f"arm {body + 1}" if len(scene.arms) > 1 else "the arm"

    first, second = map(name, bodies)
    where = f", {along * 1e3:.0f} mm from its base" if bodies[0] < len(scene.arms) else ""
    raise InputError(
        f"{first} starts {depth * 1e3:.3g} mm inside {'itself' if first == second else second}"
        f"{where}. Move them apart. The arm touches with its outline, and stays on the side that a "
        "plane's normal points to."
    )
