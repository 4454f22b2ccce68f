"""The parameters that only some kinds of arm have. Priors are as parameters.py defines them."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import expit

from continuum import rotations
from continuum.arm.actuators import Bellows, Chambers, HelicalCavities, Muscles
from continuum.arm.actuators.base import StoppedPiston
from continuum.arm.actuators.mckibben import Braid
from continuum.arm.description import Arm
from continuum.arm.fitted import FINE_THRESHOLDS, MAX_FRICTION
from continuum.arm.section import GivenStiffness
from continuum.arm.segment import Segment
from continuum.calibration.declaration import (
    CORE,
    LOADS,
    TIMING,
    Combination,
    Context,
    Effect,
    Parameter,
    Setup,
    Terms,
    Tied,
    Transform,
    Value,
    array_module,
)
from continuum.calibration.remedies import FULL_RANGE, RAMPS, SAG, TOGETHER, TWIST
from continuum.calibration.transforms import ANGLE, FACTOR, SHARE, pressure, to_digits
from continuum.mechanics.body import Body, body_of
from continuum.precision import is_traced


def _has(kind: type[Chambers]) -> Callable[[Arm], bool]:
    return lambda arm: arm.has(kind)


def _can_close(arm: Arm) -> bool:
    return any(type(group.actuator) is StoppedPiston for group in body_of(arm).actuators)


def _rubs(arm: Arm) -> bool:
    """Whether it has braids, or folds and foam that a vacuum presses together."""
    return arm.has(Muscles) or bool(arm.bounds.lower.any())


def _is_built_up(segment: Segment) -> bool:
    """Whether its stiffnesses come from several parts, so that each has an error of its own."""
    given = isinstance(segment.section, GivenStiffness)
    folded = any(isinstance(table, Bellows) for table in segment.chamber_tables)
    return given or segment.spine is not None or folded


def _of_built_up(
    key: str, field: str, scale: Transform, shared: float, remedy: str, if_pushed: float = 0.0
) -> Parameter:
    """A factor on one `field` of the body, beyond the one on the modulus.

    Other segments have it only where the logs have forces, with the deviation `if_pushed`.
    """

    def prior(context: Context) -> Terms:
        own = np.array([_is_built_up(segment) for segment in context.arm.chain])
        others = if_pushed * bool(context.pushes) * ~own
        return {CORE: np.column_stack([shared * own, 0.3 * np.diag(own)]), LOADS: others[:, None]}

    def apply(factor: Value, setup: Setup) -> Setup:
        return setup.replaced(f"model.body.{field}", getattr(setup.model.body, field) * factor)

    def suits(arm: Arm) -> bool:
        return bool(if_pushed) or any(map(_is_built_up, arm.segments))

    return Parameter(key, Effect.STATICS, scale, prior, remedy, apply, "segments", suits=suits)


def _of_actuators(
    key: str, kind: type[Chambers], transform: Transform, tied: Tied, **more: Any
) -> Parameter:
    """One of `Body.adjusted`'s keys, for the channels that feed this `kind` of chamber."""

    def prior(context: Context) -> Terms:
        return {CORE: context.feeds(kind)[:, None] * tied.loadings(context)}

    def apply(values: Value, setup: Setup) -> Setup:
        body = setup.model.body.adjusted(key, values, array_module(values))
        return setup.replaced("model.body", body)

    options: dict[str, Any] = {"remedy": FULL_RANGE, "suits": _has(kind)} | more
    effect = Effect.STATICS | Effect.WALLS
    return Parameter(key, effect, transform, prior, apply=apply, per="channels", **options)


def _rubbers(body: Body, pressure: float, xp: Any) -> tuple[Value, Value]:
    """Two (C,) stiffnesses of each channel's muscles [N/m]: the file's, and the prior's median.

    Where the file gives none, that is of rubber whose E A is the `pressure` [Pa] times the bore.
    """
    (group,) = (each for each in body.actuators if isinstance(each.actuator, Braid))
    rows, rubber = np.array(group.chambers), group.actuator.rubber  # type: ignore[attr-defined]
    typical = xp.where(rubber > 0, rubber, pressure * body.chamber_area[rows])
    means = body.hoses[rows] / xp.maximum(body.hoses[rows].sum(0), 1)
    return rubber / body.spring_length[rows] @ means, typical / body.spring_length[rows] @ means


def _added_rubber(x: Value, start: Setup) -> Value:
    xp = array_module(x)
    given, typical = _rubbers(start.model.body, max(start.model.structure.upper), xp)
    return typical * xp.exp(x) - given


def _whole_rubber(axes: dict[str, np.ndarray], context: Context) -> Iterator[Combination]:
    """With the segment's factor on every modulus."""
    body = body_of(context.arm).with_hoses(context.hoses)
    typical = _rubbers(body, context.arm.bounds.upper.max(), np)[1]
    directions = axes["rubber"] + axes["stiffness"][context.homes]
    for channel in np.flatnonzero(context.feeds(Muscles)):
        owner = f"p{channel + 1}"
        yield Combination("rubber", directions[channel], FULL_RANGE, owner, "N/m", typical[channel])


def _with_gravity_turn(turn: Value, setup: Setup) -> Setup:
    gravity = setup.model.body.gravity
    if is_traced(turn):
        return setup.replaced("model.body.gravity", rotations.rotate(rotations.exp(turn), gravity))
    return setup.replaced("model.body.gravity", Rotation.from_rotvec(turn).as_matrix() @ gravity)


def _across_gravity(context: Context) -> Terms:
    """A turn about gravity itself would change nothing."""
    down = context.arm.gravity_vector / np.linalg.norm(context.arm.gravity_vector)
    return {CORE: 0.15 * (np.eye(3) - np.outer(down, down))}


_WINDING = Tied(shared=0.15, segment=0.05)
# Where theta is zero, it is 5% of the pressure, and builds up over a fifth of the logged range.
_FRICTION = Transform("", lambda x, _: MAX_FRICTION * expit(x - 1.4), to_digits(5))
_FRICTION_WIDTH = pressure(lambda x: 0.2 * np.exp(x))
# A factor of 3 where theta is 1, as usual, but of 40 where it is 2.
_HEAVY_TAILED = FACTOR._replace(
    value=lambda x, start: FACTOR.value(array_module(x).sinh(x.clip(-2.5, 2.5)), start)
)

OF_KINDS = [
    # Plates and tendons may all but stop an arm from stretching, so this prior is wide.
    _of_built_up("stretching", "transformed_area", _HEAVY_TAILED, 1.0, TOGETHER),
    # Fibres and braids resist twist, which shows only under a force across the bend.
    _of_built_up("twisting", "torsion_constant", FACTOR, 0.5, TWIST, if_pushed=1.0),
    _of_actuators("braid_angle", Muscles, ANGLE, _WINDING),
    _of_actuators(
        "rubber",
        Muscles,
        Transform("N/m", _added_rubber, to_digits(3)),
        Tied(shared=1.5, segment=0.3),
        remedy="",
        combinations=_whole_rubber,
    ),
    Parameter("friction", Effect.DRIVE, _FRICTION, {TIMING: 1.5}, RAMPS, suits=_has(Muscles)),
    Parameter(
        "friction_width", Effect.DRIVE, _FRICTION_WIDTH, {TIMING: 0.8}, RAMPS, suits=_has(Muscles)
    ),
    # The knee of one play operator has harmonics that smooth hysteresis lacks. A controller that
    # makes up for them shakes the arm at its natural frequency.
    Parameter(
        "fine_hysteresis",
        Effect.DRIVE,
        SHARE,
        {TIMING: 1.2},
        RAMPS,
        shape=(len(FINE_THRESHOLDS),),
        labels=("1", "2"),
        suits=_rubs,
    ),
    _of_actuators("fibre_angle", HelicalCavities, ANGLE, _WINDING, remedy=TWIST),
    _of_actuators("closed_length", Bellows, FACTOR, Tied(0.15, 0.05), suits=_can_close),
    Parameter(
        "gravity_turn",
        Effect.STATICS,
        ANGLE,
        _across_gravity,
        SAG,
        _with_gravity_turn,
        shape=(3,),
        labels=("about x", "about y", "about z"),
        suits=lambda arm: arm.gravity is not None,
    ),
]
