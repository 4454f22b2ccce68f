"""Refusing a calibration that does not carry over to the solid.

A fit corrects the fast model that it was made on. Where that model is unlike the solid, the fit
stands in for what it lacks, and the solid would then count that twice.
"""

import warnings

import numpy as np

import continuum
from continuum.arm.description import Arm
from continuum.errors import ConvergenceError, InputError, SoftarmWarning
from continuum.poses import rotation_matrix
from fem.specimen import chamber_shifts, feeding_channels

_AS_DRAWN = "To solve the arm as drawn, delete [calibration] in a copy of the file."
_ON_A_SURROGATE = (
    "Build a surrogate (softarm surrogate ARM -o NEW.toml), and calibrate that on the same logs."
)
_MOST_SHIFT = 0.5  # of a segment's radius. A push moved further is not the drawn chamber's
_NEGLIGIBLE = 0.01  # of the length: what a part of the fit may move the tip, and be left out
# A model is unlike the solid if their tips are further apart than both of these. On the shipped
# actuator the rod is a tenth of the tip's travel away.
_APART_OF_TRAVEL, _APART_OF_LENGTH = 0.2, 0.05


def check_fit(arm: Arm) -> None:
    """Raise InputError for what can be told before any solve."""
    if not _is_fitted(arm):
        return
    if arm.surrogate:
        arm.surrogate_laws()  # a stale one was of another solid
    elif arm.cad or any(s.is_bare for s in arm.chain):
        what = "the body's shape" if arm.cad else "the ballooning of bare chambers"
        raise InputError(
            f"the calibration was fitted on the rod, where its factors stand in for {what}. "
            f"FEM would count that twice. {_ON_A_SURROGATE} {_AS_DRAWN}"
        )
    if arm.cad:
        _check_cad_shape(arm)
        return
    radii = np.array([segment.outer_radius for segment in arm.chain])[arm.chamber_segments]
    shifts = np.linalg.norm(chamber_shifts(arm), axis=1)
    for chamber in np.flatnonzero(shifts > _MOST_SHIFT * radii):
        channel = feeding_channels(arm)[chamber]
        fit = arm.fit.channels[channel]
        raise InputError(
            f"calibration.channels[{channel + 1}]: a lever of {fit.lever:.3g} and a turn of "
            f"{np.degrees(fit.turn):.0f} deg move the chamber by {shifts[chamber] * 1e3:.3g} mm, "
            "so the arm is not the solid that the file draws. Correct the chambers' offset and "
            f"angles, and calibrate again. {_AS_DRAWN}"
        )


def check_answer(arm: Arm, pressures: np.ndarray, force: np.ndarray, tip: np.ndarray) -> None:
    """Raise InputError if FEM's `tip` (3,) [m] is far from that of the model that was fitted.

    Soft fibres, sector chambers, strain stiffening or a coarsely meshed surrogate can make it so.
    """
    if not _is_fitted(arm):
        return
    try:
        (fitted,) = _tips(arm, pressures[None], force)
    except ConvergenceError:  # it has nothing to say of these loads
        return
    straight = arm.fit.origin + rotation_matrix(arm.fit.rotation) @ [0, 0, arm.length]
    apart, travel = np.linalg.norm([tip - fitted, fitted - straight], axis=1)
    if apart > max(_APART_OF_TRAVEL * travel, _APART_OF_LENGTH * arm.length):
        raise InputError(
            f"the calibration was fitted on the {'surrogate' if arm.surrogate else 'rod'}, whose "
            f"tip is {apart * 1e3:.1f} mm from FEM's here. Its factors make up for that model's "
            f"error, and do not hold for the solid. {_ON_A_SURROGATE} {_AS_DRAWN}"
        )


def _is_fitted(arm: Arm) -> bool:
    """Whether the calibration changes the arm at rest, and not only its frames, hoses or lags."""
    fit, plain = arm.fit, arm.uncalibrated().fit
    static = ("strength", "lever", "turn", "offset", "slopes", "coupling")
    pairs = zip(fit.channels, plain.channels, strict=True)
    differs = any(getattr(a, name) != getattr(b, name) for a, b in pairs for name in static)
    return differs or bool(fit.residual) or fit.segments != plain.segments


def _check_cad_shape(arm: Arm) -> None:
    """A CAD body keeps its shape. The surrogate tells whether the fit's changes to it matter."""
    fit = arm.fit
    straight, in_place = {"length": 1.0, "rest_bend": (0.0, 0.0)}, {"lever": 1.0, "turn": 0.0}
    unchanged = {
        "segments": tuple(each.model_copy(update=straight) for each in fit.segments),
        "channels": tuple(each.model_copy(update=in_place) for each in fit.channels),
    }
    drawn = arm.model_copy(update={"calibration": fit.model_copy(update=unchanged)})
    rows = np.unique(np.vstack([[0 * end, *np.diag(end), end] for end in arm.bounds]), axis=0)
    fitted, left_out = (_tips(each, rows, np.zeros(3)) for each in (arm, drawn))
    if (apart := np.linalg.norm(fitted - left_out, axis=1).max()) > _NEGLIGIBLE * arm.length:
        raise InputError(
            f"the calibration's length, rest_bend, lever and turn move the tip by "
            f"{apart * 1e3:.1f} mm, and FEM cannot reshape a CAD body by them. Use --model "
            f"surrogate, which has the whole fit. {_AS_DRAWN}"
        )


def _tips(arm: Arm, rows: np.ndarray, force: np.ndarray) -> np.ndarray:
    """(n, 3) [m] of the arm's fast model, for (n, channels) pressures [Pa]."""
    with warnings.catch_warnings(action="ignore", category=SoftarmWarning):
        model = continuum.model(arm, tip_force=force)
        return np.array([model.tip(row) for row in rows])
