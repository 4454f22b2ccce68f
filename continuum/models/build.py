"""From an arm to a model."""

import dataclasses
import functools
import math
from typing import overload

import jax
import numpy as np
from numpy.typing import ArrayLike

from continuum.arm.description import Arm
from continuum.arm.surrogate import SegmentLaw
from continuum.contact.scene import Scene
from continuum.contact.world import world_of
from continuum.errors import InputError, suggest, warn
from continuum.mechanics.body import Frame, body_of
from continuum.mechanics.drive import drive_of
from continuum.mechanics.loads import TipForce
from continuum.mechanics.structure import Structure
from continuum.models.base import Model
from continuum.models.in_scene import RodInScene, started_clear
from continuum.models.pcc import PCC
from continuum.models.rod import Rod, stands_straight
from continuum.models.stepping import choose_time_step
from continuum.poses import as_force, rotation_matrix
from continuum.rod.learned import weights_of
from continuum.rod.resolution import choose_resolution

_KINDS = ("pcc", "rod", "surrogate")
_MARGIN = 1.02  # on a surrogate's valid range, for a sensor's error


@overload
def model(
    arm: Arm,
    kind: str | None = None,
    *,
    tip_force: ArrayLike = ...,
    refine: int = 0,
    scene: Scene,
) -> RodInScene: ...
@overload
def model(
    arm: Arm,
    kind: str | None = None,
    *,
    tip_force: ArrayLike = ...,
    refine: int = 0,
    scene: Scene | None = None,
) -> Model: ...
def model(
    arm: Arm,
    kind: str | None = None,
    *,
    tip_force: ArrayLike = (0, 0, 0),
    refine: int = 0,
    scene: Scene | None = None,
) -> Model:
    """The arm as a 'pcc', 'rod' or 'surrogate' model, with its calibration.

    The default is the surrogate if the arm has one, and else the rod.
    `tip_force` (3,) [N] acts on the tip and is fixed in the world frame. `refine` adds that many
    terms to each of the rod's strains, for a convergence study. In a `scene`, the arm touches its
    objects and itself, and InputError is raised if it starts inside one.
    """
    _prefer_synchronous_calls()
    kind = (kind or ("surrogate" if arm.surrogate else "rod")).lower()
    if kind not in _KINDS:
        raise InputError(f"there is no model '{kind}'. {suggest(kind, _KINDS)}")
    if kind == "pcc" and scene is not None:
        raise InputError("the pcc model cannot touch a scene. Use the rod.")
    force = as_force(tip_force)
    laws = arm.surrogate_laws() if kind == "surrogate" else []
    if any(segment.is_bare for segment in arm.segments) and not laws and not arm.calibration:
        warn(
            f"the {kind} model treats every chamber as fibre-wound. Bare chambers bend the arm by "
            "ballooning, so calibrate, or build a surrogate, before you rely on it."
        )

    built = _built(arm, kind, tuple(force), refine)
    if isinstance(built, Rod):
        force = force @ built.frame.rotation  # in the base frame
        _warn_of_loads(arm, laws, force)
        if scene is not None:
            return _in_scene(built, arm, scene)
        if min(arm.gravity_vector[2], force[2]) < 0 and not stands_straight(built.unsized):
            warn(
                "the straight arm buckles under its weight and tip load. "
                "Its stable poses are fallen."
            )
    return built


# The same arm gives the same object, and so keeps what inverse kinematics has learned of it.
@functools.lru_cache(maxsize=8)
def _built(arm: Arm, kind: str, force: tuple[float, ...], refine: int) -> Model:
    fit, laws = arm.fit, arm.surrogate_laws() if kind == "surrogate" else []
    frame = Frame._make([rotation_matrix(fit.rotation), np.array(fit.origin), np.array(fit.marker)])
    body, bounds = body_of(arm.beneath_surrogate() if laws else arm), arm.bounds
    structure = Structure(
        pieces=tuple(length for s in arm.chain for length in (s.length, s.cap.length)),
        radii=tuple((s.outer_radius, s.outer_radius * s.taper) for s in arm.chain),
        hyperelastic=tuple(segment.solid.hyperelastic for segment in arm.chain),
        lower=tuple(bounds.lower.tolist()),
        upper=tuple(bounds.upper.tolist()),
        time_step=choose_time_step(body, bounds),
        valid_range=_valid_range(arm, laws),
    )
    if kind == "pcc":
        built: Model = PCC(body, drive_of(arm), frame, (), structure)
    else:
        least = [law.degree for law in laws] or [0] * len(arm.chain)
        resolution = choose_resolution(body, bounds, math.hypot(*force), refine, least)
        weights = weights_of(laws) if laws else None
        built = Rod(body, drive_of(arm), frame, (), structure, resolution, weights)
    if any(force):
        built = built.with_loads(TipForce._make([np.array(force)]))
    # Every caller with this arm gets the same object, so none may change its arrays.
    for leaf in jax.tree.leaves(built):
        leaf.flags.writeable = False
    return built


def _in_scene(free: Rod, arm: Arm, scene: Scene) -> RodInScene:
    sets, own = len(scene.arms) if scene.hoses == "separate" else 1, free.structure
    structure = own._replace(
        lower=own.lower * sets, upper=own.upper * sets, valid_range=own.valid_range * sets
    )
    fields = {field.name: getattr(free, field.name) for field in dataclasses.fields(free)}
    fields |= {"structure": structure, "world": world_of(scene, arm.chain)}
    if free.weights is not None:
        pairs = zip(arm.surrogate_laws(), arm.fit.segments, strict=True)
        fields["valid_force"] = min(law.max_force * fit.stiffness for law, fit in pairs)
    return started_clear(RodInScene(**fields), scene)


def _valid_range(arm: Arm, laws: list[SegmentLaw]) -> tuple[tuple[float, float], ...]:
    """For each channel [Pa]. A softer or stronger arm than was sampled leaves that range sooner."""
    if not laws:
        return ()
    sampled = np.array([(law.min_pressure, law.max_pressure) for law in laws])
    sampled = sampled + (_MARGIN - 1) * np.diff(sampled) * [-1, 1]
    sampled *= [[fit.stiffness] for fit in arm.fit.segments]
    ranges = []
    for hose, channel in zip(arm.hoses, arm.fit.channels, strict=True):
        fed = sampled[arm.chamber_segments[arm.chamber_channels == hose]] / channel.strength
        ranges.append((float(fed[:, 0].max()), float(fed[:, 1].min())))
    return tuple(ranges)


def _warn_of_loads(arm: Arm, laws: list[SegmentLaw], tip_force: np.ndarray) -> None:
    """`tip_force` (3,) is in the base frame [N]."""
    for place, law in enumerate(laws):
        load = np.linalg.norm(arm.mass_beyond(place) * arm.gravity_vector + tip_force)
        most = law.max_force * arm.fit.segments[place].stiffness
        if load > _MARGIN * most:
            warn(
                f"segment {place + 1} carries {load:.3g} N, outside the surrogate's valid range of "
                f"{most:.3g} N. Set that payload in the arm file, and build the surrogate again."
            )
            return


@functools.cache
def _prefer_synchronous_calls() -> None:
    """Handing a call to another thread takes longer than most of a model's calls do.

    JAX reads the setting as it starts, so a program that has used JAX already keeps its own.
    """
    setting = "jax_cpu_enable_async_dispatch"
    before = jax.config.read(setting)
    jax.config.update(setting, False)
    jax.devices()
    jax.config.update(setting, before)
