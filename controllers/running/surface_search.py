"""Finding a surface that nobody described, and letting go of it.

The tip stands off while the force is zeroed, and then moves toward the surface at a steady speed
until it feels it: a guarded move. It stays in contact while the path asks for a force, or lies just
behind the surface.
"""

import math

import numpy as np

import continuum
from continuum.errors import RigError, warn
from controllers.estimation.estimator import Estimate
from controllers.motion.contact import ZEROED, Contact, ForcePlan

_APPROACH = (0.75, 3.0)  # the least and the most time in which the tip covers the standoff [s]
_FEELING = 0.12  # within those, a touch takes this long to build up [s]
_SMOOTHING = 0.1  # of the force, against noise [s]
_SETTLING = 0.4  # of the offset, where no force is wanted [s]
_FARTHEST = 2.0  # standoffs: how far behind the path a surface is sought
_BLOCKED = 0.1  # standoffs: a tip that is pushed and so far from its target is against something
_RISEN = 1.5  # for this long before the zeroing, the arm is inflated and nearly still [s]
_PATIENCE = 1.5  # for so long the force may be missing, beyond the time of a whole search [s]


class SurfaceSearch:
    """Serves one run. `contact` is how far it has got."""

    def __init__(self, forces: ForcePlan) -> None:
        self._forces, self._speed = forces, forces.standoff / _APPROACH[0]
        self.contact = Contact(forces, forces.plan.times[0])
        self._pushed = 0.0  # the smoothed force along the normal [N]
        self._felt = ZEROED  # when the force was last there, or not wanted [s]
        self._found = False

    def update(self, estimate: Estimate, time: float) -> None:
        """With an estimate for `time` [s]. Raises RigError if there is no surface."""
        forces, last = self._forces, self.contact
        if time <= last.time:
            return
        wanted, normal, _, _, near = forces.at(time)
        offset = last.offset + last.speed * (time - last.time)
        height = float(normal @ (estimate.tip - forces.plan.target_at(time)))
        if time <= ZEROED:
            if time > ZEROED - _RISEN and normal @ estimate.force > forces.touch:
                self._check_clear(height, offset)
            away = forces.standoff * forces.at(-_APPROACH[1])[4]
            self.contact = Contact(forces, time, offset, self._toward(away - offset))
            return

        share = -math.expm1((last.time - time) / _SMOOTHING)
        self._pushed += share * (normal @ estimate.force - self._pushed)
        self._check_found(time, float(wanted), height)
        is_light = self._pushed < forces.touch / 2
        is_held = last.touched is not None and not (is_light and wanted > forces.touch)
        if (wanted or (near and height > 0)) and (is_held or self._pushed > forces.touch):
            touched = time if last.touched is None else last.touched
            self.contact, self._found = Contact(forces, time, height, 0.0, touched, True), True
            return
        if is_light:  # along a stiff direction, a quick approach would hit hard
            give = forces.touch * normal @ estimate.modes.compliance @ normal
            self._speed = np.clip(give / _FEELING, *forces.standoff / np.flip(_APPROACH))
        speed = -self._speed if wanted else self._toward(-offset)
        self.contact = Contact(forces, time, offset, speed, None, bool(wanted))

    def _toward(self, distance: float) -> float:
        most = self._forces.standoff / _APPROACH[0]
        return min(max(distance / _SETTLING, -most), most)

    def _check_clear(self, height: float, offset: float) -> None:
        """A force that is there while the estimate is zeroed would never be felt."""
        if height - offset > _BLOCKED * self._forces.standoff:
            raise RigError(
                f"the tip meets a surface {height * 1e3:.0f} mm short of the path, where it should "
                f"be free. Start the path within {self._forces.standoff * 1e3:.0f} mm of it."
            )

    def _check_found(self, time: float, wanted: float, height: float) -> None:
        standoff = self._forces.standoff
        if not wanted or self._pushed > min(self._forces.touch, wanted) / 2:
            self._felt = time
        is_late = time - self._felt > (1 + _FARTHEST) * standoff / self._speed + _PATIENCE
        if time > self._felt and (is_late or height < -_FARTHEST * standoff):
            raise RigError(
                f"{'the surface was lost' if self._found else 'no surface was found'} at "
                f"{time:.1f} s: the tip is {abs(height) * 1e3:.0f} mm "
                f"{'beyond' if height < 0 else 'short of'} the path, and does not feel the "
                f"{wanted:.2g} N that it asks for. Put the path on the surface. Its force is the "
                "one on the arm, so it must point out of the surface."
            )


def warn_if_unsure(name: str, arm: continuum.Arm, forces: ForcePlan, estimate: Estimate) -> None:
    """Of a force that the arm cannot feel well, by this `estimate` at rest."""
    sizes, normals = forces.at(forces.plan.times)[:2]
    size, normal = sizes.max(), normals[sizes.argmax()]
    if not arm.calibration:
        warn(
            f"{name}: its force is estimated from the arm file, which is not calibrated, so the "
            "true force may be far from it. Run softarm calibrate first."
        )
    elif (deviation := math.sqrt(normal @ estimate.force_covariance @ normal)) > size / 2:
        warn(
            f"{name}: its force of {size:.2g} N is hard to feel, as the estimate along it is only "
            f"good to about {deviation:.1g} N. On a rough surface the tip may jam or hop. Press "
            "across the arm rather than along it."
        )
