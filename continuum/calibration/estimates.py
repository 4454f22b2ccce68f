"""Each fitted parameter with its interval, and the motion that would narrow the wide ones."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from continuum.calibration.fitting.solver import Trial
from continuum.calibration.instruments.regulator import Regulator
from continuum.calibration.prediction.parameters import lag_of
from continuum.calibration.prediction.predictor import swing_of

_SPREAD = 1.96  # standard deviations, for 95%
_NARROWED = 0.5  # of the prior's width, for the logs to have determined a parameter

_STEPS = "Step a channel quickly and log the ringing, at ten or more positions a swing."
_RAMPS = "Ramp each channel slowly up and down, over small and large ranges."
_HOLDS = "Hold a new pressure for 20 s or more."
_POSES = "Drive each channel alone over its range, then several at once. An orientation helps too."
_REMEDIES = {
    "stiffness": "Sag and ringing tell stiffness from strength. " + _STEPS,
    "strength": "Sag and ringing tell stiffness from strength. " + _STEPS,
    "mass": "No motion tells mass from stiffness and strength together. Weigh the arm.",
    "length": "Bend the arm far, or track a marker at the end of each segment.",
    "rest_bend": "Track the orientation, or a marker at the end of each segment.",
    "lever": "Raise all of a segment's chambers together, so that it extends without bending.",
    "offset": "Log the arm vented, and ramp each channel slowly up from zero.",
    "coupling": "Hold one chamber high while the others of its segment move.",
    **dict.fromkeys(["venting", "swelling"], "Step each channel up and down, at several levels."),
    **dict.fromkeys(["origin", "marker", "turn", "bending"], _POSES),
    **dict.fromkeys(
        ["swing", "damping", "lag", "delay", "quick_creep", "quick_creep_time"], _STEPS
    ),
    **dict.fromkeys(["hysteresis", "hysteresis_width", "slopes"], _RAMPS),
    **dict.fromkeys(["creep", "creep_time"], _HOLDS),
}


class Estimate(NamedTuple):
    """A value in SI, with its 95% interval. The interval takes the form of the model as right."""

    name: str
    value: float
    low: float
    high: float
    unit: str = ""  # "m", "rad", "s", "Pa" or "Hz". A factor or a share has none
    remedy: str | None = None  # where the logs did not determine it, what would


def estimates_of(trial: Trial, widths: np.ndarray, driven: np.ndarray) -> list[Estimate]:
    """Of the parameters that the unknowns of nonzero `widths` reach."""
    predictor, values = trial.predictor, trial.values
    index, frame, drive = predictor.space.index, predictor.model.frame, predictor.drive_at(values)
    covariance = trial.covariance(np.ones(len(trial.errors), dtype=bool), widths)
    axes, found = np.eye(len(values)), []

    def add(
        name: str, kind: str, along: np.ndarray, read: Callable[[float], Any], unit: str = ""
    ) -> None:
        """`read` gives the value when the combination `along` of the parameters has moved."""
        prior = np.linalg.norm(along @ trial.prior.loadings * widths)
        if prior > 1e-9:
            deviation = math.sqrt(max(along @ covariance @ along, 0.0))
            value, low, high = (float(read(side * _SPREAD * deviation)) for side in (0, -1, 1))
            remedy = _REMEDIES[kind] if deviation > _NARROWED * prior else None
            found.append(Estimate(name, value, low, high, unit, remedy))

    def factor(name: str, kind: str, along: np.ndarray) -> None:
        add(name, kind, along, lambda move: np.exp(along @ values + move))

    def plain(name: str, kind: str, at: Any, unit: str, scale: Any = 1.0, start: Any = 0.0) -> None:
        along = axes[index[kind][at]]
        add(name, kind, along, lambda move: start + scale * (along @ values + move), unit)

    def of_drive(kind: str, unit: str = "") -> None:
        along = axes[index[kind]]

        def read(move: float) -> Any:
            return getattr(predictor.drive_at(values + move * along), kind)

        add(kind.replace("_", " "), kind, along, read, unit)

    vented = swing_of(
        predictor.model, predictor.space.unpack(values)[0], np.zeros((1, len(driven)))
    )
    if vented.shares.any():  # or else it buckles
        tuning, damping = predictor.stiffer_slopes(values), np.exp(values[index["damping"]])
        square, viscous = vented.squares[0, 0], vented.viscous[0, 0]
        elastic = viscous / vented.retardation / square  # its share of the restoring force
        pitch, ratio = elastic / 2 * tuning, damping * viscous / 2 / square**0.5
        frequency = square**0.5 / math.tau
        add("slowest swing", "swing", pitch, lambda move: frequency * np.exp(move), "Hz")
        along = axes[index["damping"]] + tuning - pitch
        add("its damping ratio", "damping", along, lambda move: ratio * np.exp(move))
    factor("damping", "damping", axes[index["damping"]])
    mean_lag = axes[index["lag"][driven]].mean(0)
    add("lag", "lag", mean_lag, lambda move: lag_of(mean_lag @ values + move), "s")
    of_drive("venting")
    of_drive("swelling")
    plain("delay", "delay", (), "s")
    for kind in ("creep", "quick_creep"):
        of_drive(kind)
        of_drive(f"{kind}_time", "s")
    of_drive("hysteresis")
    of_drive("hysteresis_width", "Pa")
    if not predictor.layout.bends_toward:
        for kind in ("origin", "marker"):
            for at, axis in enumerate("xyz"):
                plain(f"{kind} {axis}", kind, at, "m", start=getattr(frame, kind)[at])

    for segment in range(len(index["stiffness"])):
        for kind in ("stiffness", "mass", "length"):
            factor(f"segment {segment + 1} {kind}", kind, axes[index[kind][segment]])
        for at, axis in enumerate("xy"):
            plain(
                f"segment {segment + 1} rest bend about {axis}", "rest_bend", (segment, at), "rad"
            )
    homes = np.asarray(predictor.model.body.feeds).argmax(1)
    for channel in np.flatnonzero(driven):
        name = f"p{channel + 1}"
        strength, lever, lag = (axes[index[kind][channel]] for kind in ("strength", "lever", "lag"))
        bending = strength + lever - axes[index["stiffness"][homes[channel]]]
        factor(f"{name} bending", "bending", bending)
        factor(f"{name} strength", "strength", strength)
        factor(f"{name} lever", "lever", lever)
        plain(f"{name} turn", "turn", channel, "rad")
        knots = axes[index["slopes"][channel]]
        factor(f"{name} ballooning", "slopes", knots[-1] - knots[0])
        plain(f"{name} offset", "offset", channel, "Pa", scale=drive.fitted_up_to)
        plain(f"{name} coupling", "coupling", channel, "")
        factor(f"{name} slowness", "lag", lag - mean_lag)
    return found


def regulator_estimates(regulator: Regulator | None) -> list[Estimate]:
    if regulator is None:
        return []
    found = zip(("lag", "delay"), regulator[:2], _SPREAD * regulator.deviations, strict=True)
    return [
        Estimate(f"regulator {name}", value, max(value - half, 0.0), value + half, "s")
        for name, value, half in found
    ]


def undetermined(estimates: Iterable[Estimate]) -> dict[str, list[str]]:
    """For each remedy, the names of the parameters that need it."""
    needs: dict[str, list[str]] = {}
    for estimate in estimates:
        if estimate.remedy:
            needs.setdefault(estimate.remedy, []).append(estimate.name)
    return needs
