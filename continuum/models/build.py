"""From an arm to a model."""

import jax
import numpy as np
from numpy.typing import ArrayLike

from continuum.arm.description import Arm
from continuum.errors import InputError, suggest, warn
from continuum.models.base import Frame, Model
from continuum.models.body import body_of
from continuum.models.drive import drive_of
from continuum.models.outline import Outline
from continuum.models.pcc import PCC
from continuum.models.rod.model import Rod, stands_straight
from continuum.models.rod.sizing import choose_resolution, choose_time_step
from continuum.poses import rotation_matrix

_KINDS = ("pcc", "rod")


def model(
    arm: Arm, kind: str | None = None, *, tip_force: ArrayLike = (0, 0, 0), refine: int = 0
) -> Model:
    """The arm as a 'pcc' or 'rod' model, with its calibration. The default is the rod.

    `tip_force` (3,) [N] acts on the tip and is fixed in the world frame. `refine` adds that many
    terms to each of the rod's strains, for a convergence study.
    """
    kind = (kind or "rod").lower()
    if kind not in _KINDS:
        raise InputError(f"there is no model '{kind}'. {suggest(kind, _KINDS)}")
    force = np.asarray(tip_force, dtype=float)
    if force.shape != (3,) or not np.isfinite(force).all():
        raise InputError(f"the tip force must be three finite numbers, not {force.tolist()}.")
    if not arm.calibration and any(s.chambers and not s.chambers.fibres for s in arm.segments):
        warn(
            f"the {kind} model treats every chamber as fibre-wound. Bare chambers bend the arm by "
            "ballooning, so calibrate before you rely on it."
        )

    fit = arm.fit
    frame = Frame._make([rotation_matrix(fit.rotation), np.array(fit.origin), np.array(fit.marker)])
    body = body_of(arm, np.asarray(frame.rotation).T @ force)
    outline = Outline(
        pieces=tuple(length for s in arm.chain for length in (s.length, s.cap.length)),
        hyperelastic=tuple(segment.material.hyperelastic for segment in arm.chain),
        limits=tuple(arm.limits.tolist()),
        time_step=choose_time_step(body),
    )
    if kind == "pcc":
        if force.any():
            raise InputError("the pcc model cannot carry a tip force. Use the rod.")
        return jax.device_put(PCC(body, drive_of(arm), frame, outline))

    resolution = choose_resolution(body, arm.limits, refine)
    rod = jax.device_put(Rod(body, drive_of(arm), frame, outline, resolution))
    if min(body.gravity[2], body.tip_force[2]) < 0 and not stands_straight(rod):
        warn("the straight arm buckles under its weight and tip load. Its stable poses are fallen.")
    return rod
