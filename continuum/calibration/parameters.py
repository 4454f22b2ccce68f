"""The parameters that calibration fits. A new one is one more entry of PARAMETERS.

A number in a prior is a standard deviation of theta: of a factor's logarithm, a share's logit, a
pressure over the highest one logged, or else of the value in SI.
"""

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import expit

from continuum import rotations
from continuum.arm.fitted import KNOTS, MAX_LEAD, MAX_SHARE, RADIAL_BASES
from continuum.calibration.declaration import (
    CORE,
    RESIDUAL,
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
    rounded,
)
from continuum.precision import is_traced

# Parts that are kept only if they help on held-out data, with the scales to try on each one's
# prior. Only what does vary widely between real arms may be widened.
OPTIONAL = {
    "ballooning": (0.3, 1.0, 3.0),
    "uneven ballooning": (0.3, 1.0),
    "quick creep": (1.0,),
    "uneven levers": (0.3, 1.0, 3.0),
    "uneven lags": (0.3, 1.0),
    "slow or fast venting": (1.0,),
    "lag from swelling": (1.0,),
    "coupling between chambers": (0.3, 1.0),
    "rest curvature": (0.3, 1.0),
    "pressure offsets": (0.3, 1.0),
}

# Remedies: the motions that determine parameters.
STEPS = "Step a channel quickly and log the ringing, at ten or more positions a period."
_SAG = "Sag and ringing tell stiffness from strength. " + STEPS
_LEVELS = "Step each channel up and down, at several levels."
_RAMPS = "Ramp each channel slowly up and down, over small and large ranges."
_HOLDS = "Hold a new pressure for 20 s or more."
_WEIGH = "No motion tells mass from stiffness and strength together. Weigh the arm."
_BEND_FAR = "Bend the arm far, or track a marker at the end of each segment."
_POSES = "Drive each channel alone over its range, then several at once. An orientation helps too."

_TYPICAL_LAG = 0.05  # [s]


def quaternion_of(rotation: np.ndarray) -> tuple[float, ...]:
    """(w, x, y, z) of a (3, 3) rotation, as the arm file keeps it."""
    quaternion = Rotation.from_matrix(np.array(rotation)).as_quat(canonical=True, scalar_first=True)
    return tuple(rounded(quaternion, 9))


def to_digits(digits: int) -> Callable[[Value], Any]:
    """Rounds a value for the arm file."""
    return lambda value: rounded(value, digits)


def linear(unit: str, low: float, high: float, digits: int = 6) -> Transform:
    """theta itself, kept between two bounds."""
    return Transform(unit, lambda x, _: x.clip(low, high), to_digits(digits))


def duration(typical: float) -> Transform:
    """A time that is `typical` [s] where theta is zero."""
    return Transform("s", lambda x, _: typical * np.exp(x), to_digits(5))


def pressure(share: Callable[[Value], Value]) -> Transform:
    """A pressure whose ratio to the highest one logged is `share` of theta."""
    return Transform("Pa", lambda x, start: start.drive.fitted_up_to * share(x), to_digits(0))


def shifted(path: str) -> Transform:
    """The length or the point at this path of a Setup, plus theta."""
    return Transform("m", lambda x, start: attrgetter(path)(start) + x, to_digits(7))


def turned(path: str) -> Transform:
    """The rotation at this path of a Setup, turned about its own axes by the vector theta."""

    def value(x: Value, start: Setup) -> Value:
        if is_traced(x):
            return rotations.compose(attrgetter(path)(start), rotations.exp(x))
        return attrgetter(path)(start) @ Rotation.from_rotvec(x).as_matrix()

    return Transform("", value, quaternion_of)


FACTOR = Transform("", lambda x, _: array_module(x).exp(x), lambda y: rounded(y.clip(1e-4, 1e4)))
ANGLE = Transform("rad", lambda x, _: x, lambda y: np.radians(rounded(np.degrees(y), 4)).tolist())
# Where theta is zero, the share is a typical 8%.
SHARE = Transform("", lambda x, _: MAX_SHARE * expit(x - 2.2), to_digits(5))
_ALONG = Transform("m", lambda x, s: (s.sensors.along + x).clip(0, s.model.length), to_digits(7))


def _with_rest_bend(bend: Value, setup: Setup) -> Setup:
    body = setup.model.body
    added = array_module(bend).pad(bend / body.length[:, None], ((0, 0), (0, 4)))
    return setup.replaced("model.body.rest_strain", body.rest_strain + added)


def _with_turn(turn: Value, setup: Setup) -> Setup:
    xp, (x, y) = array_module(turn), setup.model.body.chamber_centre.T
    turn = setup.model.body.hoses @ turn
    cos, sin = xp.cos(turn), xp.sin(turn)
    centres = xp.column_stack([cos * x - sin * y, sin * x + cos * y])
    return setup.replaced("model.body.chamber_centre", centres)


def _with_coupling(coupling: Value, setup: Setup) -> Setup:
    body = setup.model.body
    feeds = body.chamber_segment[body.hoses.argmax(0)]  # each channel's first segment
    neighbours = feeds @ feeds.T - np.eye(len(feeds))
    matrix = coupling[:, None] * neighbours / setup.drive.fitted_up_to
    return setup.replaced("drive.coupling", matrix)


def _law_slopes(x: Value, _: Setup) -> Value:
    """The law ends where the identity does, so that strength means the push at full pressure."""
    slopes = np.exp(x.clip(-4, 4))
    return slopes / np.trapezoid(slopes, KNOTS)[:, None]


def _law_prior(context: Context) -> Terms:
    """The slope's logarithm has a trend, and takes a smooth random walk from knot to knot.

    Fibres take up their slack at low pressure and then act as a piston, so the trend ends half way
    and the walk dies down. Bare walls go on ballooning.
    """
    bare = any(segment.is_bare for segment in context.arm.segments)
    knots, gaps = np.array(KNOTS), np.arange(len(KNOTS) - 1)
    trend = 1.4 * (knots if bare else np.minimum(knots, 0.5))
    walk = np.tri(len(knots), len(gaps), -1) * (1.0 if bare else np.linspace(1.5, 0.5, len(gaps)))
    correlation = 0.7 ** np.subtract.outer(gaps, gaps) ** 2 + 0.02 * np.eye(len(gaps))
    law = np.column_stack([trend, 0.15 * walk @ np.linalg.cholesky(correlation)])
    shared, uneven = Tied(shared=1).loadings(context), Tied(segment=1, channel=1).loadings(context)
    return {
        CORE: np.kron(shared, law[:, :1]),
        "ballooning": np.kron(shared, law[:, 1:]),
        "uneven ballooning": np.kron(uneven, 0.3 * law),
    }


def _stiffness_prior(context: Context) -> Terms:
    """One error for the whole casting, and a smaller one for each segment."""
    count = len(context.arm.chain)
    return {CORE: np.hstack([np.full((count, 1), 0.7), 0.3 * np.eye(count)])}


def _store_lag(fitted: Setup, context: Context) -> dict[str, Any]:
    mean = np.exp(np.log(fitted.drive.lag)[context.driven].mean())
    slowness = FACTOR.tidy(fitted.drive.lag / mean)
    return {"calibration.lag": rounded(mean, 5), "calibration.channels.slowness": slowness}


def _store_quick(fitted: Setup, _: Context) -> dict[str, Any]:
    time = fitted.drive.quick_creep_time * (fitted.drive.quick_creep > 0)
    return {"calibration.quick_creep_time": rounded(time, 5)}


def _store_residual(fitted: Setup, _: Context) -> dict[str, Any]:
    drive = fitted.drive
    columns = {"centre": drive.rbf_centres, "width": drive.rbf_widths, "added": drive.rbf_weights.T}
    used = drive.rbf_weights.round().any(0)
    return {f"calibration.residual.{key}": rounded(columns[key][used], 0) for key in columns}


def _bending(axes: dict[str, np.ndarray], context: Context) -> Iterator[Combination]:
    """Strength times lever over stiffness."""
    stiffness = axes["stiffness"][context.homes]
    for number, bending in enumerate(axes["strength"] + axes["lever"] - stiffness, 1):
        yield Combination("bending", bending, _POSES, f"p{number}")


def _ballooning(axes: dict[str, np.ndarray], _: Context) -> Iterator[Combination]:
    """The law's last slope over its first."""
    for number, knots in enumerate(axes["slopes"], 1):
        yield Combination("ballooning", knots[-1] - knots[0], _RAMPS, f"p{number}")


def _lags(axes: dict[str, np.ndarray], context: Context) -> Iterator[Combination]:
    """The geometric mean, and each channel's against it."""
    mean = axes["lag"][context.driven].mean(0)
    yield Combination("lag", mean, STEPS, unit="s", typical=_TYPICAL_LAG)
    for number, lag in enumerate(axes["lag"], 1):
        yield Combination("slowness", lag - mean, STEPS, f"p{number}")


def _of_the_frames(key: str, path: str, prior: Any, turns: bool = False, **more: Any) -> Parameter:
    """A 3-vector that moves or `turns` what is at this path: the world frame, or a sensor."""
    transform = turned(path) if turns else shifted(path)
    options: dict[str, Any] = {"shape": (3,), "labels": "xyz", "needs_positions": True} | more
    return Parameter(key, Effect.STATICS, transform, prior, apply=path, **options)


def _factor(key: str, per: str, fields: str, prior: Any, remedy: str, **more: Any) -> Parameter:
    """On the named `fields` of the body. A segment's changes the natural frequencies too."""

    def apply(factor: Value, setup: Setup) -> Setup:
        body = setup.model.body
        factor = body.hoses @ factor if per == "channels" else factor
        changes = {field: (getattr(body, field).T * factor).T for field in fields.split()}
        return setup.replaced("model.body", body._replace(**changes))

    effect = Effect.STATICS | Effect.MODES if per == "segments" else Effect.STATICS
    return Parameter(key, effect, FACTOR, prior, remedy, apply, per, **more)


def _of_memory(key: str, transform: Transform, prior: Any, remedy: str, **more: Any) -> Parameter:
    return Parameter(key, Effect.MEMORY, transform, prior, remedy, **more)


def _near_the_arm(context: Context) -> Terms:
    return {CORE: 0.1 * context.arm.length}


PARAMETERS = [
    _of_the_frames("rotation", "model.frame.rotation", {CORE: 1.0}, turns=True),
    _of_the_frames("origin", "model.frame.origin", lambda c: {CORE: c.arm.length}, remedy=_POSES),
    _of_the_frames("marker", "model.frame.marker", _near_the_arm, remedy=_POSES),
    _of_the_frames("marker_rotation", "sensors.rotation", {CORE: 1.0}, turns=True),
    _of_the_frames(
        "markers",
        "sensors.offset",
        _near_the_arm,
        per="markers",
        store="calibration.markers.offset",
    ),
    Parameter("along", Effect.STATICS, _ALONG, _near_the_arm, apply="sensors.along", per="markers"),
    _factor("stiffness", "segments", "young", _stiffness_prior, _SAG),
    # Left free, mass soaks up errors of hoses, frame and lag, and ends up several times too large.
    _factor("mass", "segments", "density cap_mass", {CORE: 0.05}, _WEIGH),
    _factor("length", "segments", "length", {CORE: 0.05}, _BEND_FAR),
    Parameter(
        "rest_bend",
        Effect.STATICS,
        ANGLE,
        {"rest curvature": 0.05},
        "Track the orientation, or a marker at the end of each segment.",
        apply=_with_rest_bend,
        per="segments",
        shape=(2,),
        labels=("about x", "about y"),
    ),
    _factor("strength", "channels", "chamber_area", {CORE: Tied(0.4, 0.15, 0.2)}, _SAG),
    _factor(
        "lever",
        "channels",
        "chamber_centre",
        {CORE: Tied(segment=0.3), "uneven levers": Tied(channel=0.3)},
        "Raise all of a segment's chambers together, so that it extends without bending.",
        combinations=_bending,
    ),
    Parameter(
        "turn", Effect.STATICS, ANGLE, {CORE: Tied(channel=0.4)}, _POSES, _with_turn, "channels"
    ),
    Parameter("damping", Effect.MODES, FACTOR, {TIMING: 1.0}, STEPS, apply="damping"),
    Parameter(
        "lag",
        Effect.MEMORY,
        duration(_TYPICAL_LAG),
        {CORE: Tied(shared=1.5), "uneven lags": Tied(segment=0.3, channel=0.3)},
        per="channels",
        store=_store_lag,
        combinations=_lags,
    ),
    _of_memory("venting", FACTOR, {"slow or fast venting": 0.7}, _LEVELS),
    _of_memory("swelling", linear("", -2, 2), {"lag from swelling": 0.6}, _LEVELS),
    Parameter(
        "delay",
        Effect.MODES,
        linear("s", -MAX_LEAD, np.inf, 5),
        lambda context: {CORE: 0.005 if context.stamped else 0.05},
        STEPS,
        apply=lambda delay, setup: setup.replaced("drive.delay", setup.drive.delay + delay),
    ),
    _of_memory("creep", SHARE, {CORE: 1.2}, _HOLDS),
    _of_memory("creep_time", duration(2.0), {TIMING: 1.0}, _HOLDS),
    # The share itself and not its logit, so that zero is none.
    _of_memory("quick_creep", linear("", 0, MAX_SHARE, 5), {"quick creep": 0.2}, STEPS),
    _of_memory("quick_creep_time", duration(0.25), {"quick creep": 0.7}, STEPS, store=_store_quick),
    _of_memory("hysteresis", SHARE, {TIMING: 1.2}, _RAMPS),
    _of_memory("hysteresis_width", pressure(lambda x: 0.1 * np.exp(x)), {TIMING: 0.8}, _RAMPS),
    Parameter(
        "slopes",
        Effect.LAW,
        FACTOR._replace(value=_law_slopes),
        _law_prior,
        per="channels",
        shape=(len(KNOTS),),
        combinations=_ballooning,
    ),
    Parameter(
        "offset",
        Effect.LAW,
        pressure(lambda x: x),
        {"pressure offsets": Tied(channel=0.02)},
        "Log the arm vented, and ramp each channel slowly up from zero.",
        per="channels",
    ),
    Parameter(
        "coupling",
        Effect.MAP,
        linear("", -5, 5),
        {"coupling between chambers": Tied(shared=0.1, segment=0.1, channel=0.05)},
        "Hold one chamber high while the others of its segment move.",
        apply=_with_coupling,
        per="channels",
    ),
    Parameter(
        "rbf_weights",
        Effect.MAP,
        pressure(lambda x: x),
        {RESIDUAL: Tied(channel=0.02)},
        per="channels",
        shape=(RADIAL_BASES,),
        store=_store_residual,
    ),
]
