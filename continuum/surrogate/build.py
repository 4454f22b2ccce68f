"""From samples to the [surrogate] table of an arm file, with its errors."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from continuum.arm.description import Arm
from continuum.arm.surrogate import Check, SegmentLaw, Surrogate
from continuum.errors import ConvergenceError, SoftarmWarning, warn
from continuum.models.build import model as build_model
from continuum.surrogate.samples import ArmSamples, SegmentData
from continuum.surrogate.training import Trainer

_FEWEST_STATES = 6
_POOR = 0.02  # an RMS error, as a share of the length, that deserves a warning


def build_surrogate(
    arm: Arm,
    mesh: str,
    segments: dict[str, SegmentData],
    solves: Sequence[ArmSamples],
    progress: Callable[[float], None],
) -> Arm:
    """The arm with its surrogate. `segments` is by fingerprint, and `solves` are only for checking.

    A calibration is dropped, as its factors corrected another model.
    """
    laws: list[SegmentLaw] = []
    for fingerprint, data in segments.items():
        laws.append(
            _law(fingerprint, data, lambda share: progress((len(laws) + share) / len(segments)))
        )
    table = Surrogate(mesh=mesh, laws=tuple(laws))
    arm = arm.uncalibrated().model_copy(update={"surrogate": table})
    with warnings.catch_warnings(action="ignore", category=SoftarmWarning):
        model = build_model(arm)
        misses = [model.tip(s.pressures) - s.tips for s in solves if len(s.tips)]
    check = _check(np.linalg.norm(np.vstack([np.zeros((0, 3)), *misses]), axis=1), arm)
    return arm.model_copy(update={"surrogate": table.model_copy(update={"check": check})})


def _law(fingerprint: str, data: SegmentData, progress: Callable[[float], None]) -> SegmentLaw:
    if (count := len(data.training.force)) < _FEWEST_STATES:
        raise ConvergenceError(
            f"FEM found only {count} stable states of a segment, too few to learn from. Check with "
            "softarm fem that it bears its pressures and weight, or add --walks."
        )
    trainer = Trainer(data.arm, max(data.pressure, data.vacuum))
    theta = trainer.train(data.training, progress)
    linear, units = (_tidy(part[0]) for part in trainer.weights(theta))
    return SegmentLaw(
        fingerprint=fingerprint,
        max_pressure=round(data.pressure),
        min_pressure=-round(data.vacuum),
        max_force=round(float(np.linalg.norm(data.training.force, axis=-1).max()), 6),
        check=_check(trainer.distances(theta, data.held_out), data.arm),
        degree=trainer.degree,
        linear=linear,
        units=units,
    )


def _tidy(matrix: ArrayLike) -> tuple[tuple[float, ...], ...]:
    return tuple(tuple(float(f"{value:.7g}") for value in row) for row in np.asarray(matrix))


def _check(distances: np.ndarray, arm: Arm) -> Check | None:
    if not len(distances):
        return None
    if not np.isfinite(distances).all():
        raise ConvergenceError(
            "the trained surrogate finds no equilibrium where FEM does. Add --walks, or lower "
            "max_pressure away from ballooning."
        )
    rms = float(np.sqrt(np.mean(distances**2)))
    if rms > _POOR * arm.length:
        warn(
            f"the surrogate is {rms / arm.length:.1%} of the length from FEM. Add --walks, or "
            "lower max_pressure away from ballooning."
        )
    return Check(poses=len(distances), rms=round(rms, 7), worst=round(float(distances.max()), 7))
