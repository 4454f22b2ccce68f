"""The force of a surface on the tip, as three states of the Kalman filter.

The filter cannot tell a force from the pressures' offsets, which move the tip alike. So once the
force is zeroed, each has its own directions. The force changes along the normal, and wherever the
tip gives as it slides. The offsets keep the stiff ways that are left, in which a small error of the
model would pass for a large force.
"""

import numpy as np

from controllers.estimation.friction import FrictionFilter
from controllers.estimation.linearisation import TIP, Modes
from controllers.estimation.noise import Effect, RandomWalk
from controllers.motion.contact import Contact
from controllers.rigs.base import Sighting

FORCE = slice(-4, -1)  # its states are the last but for the constant
_QUICKER = 7.0  # the force's noise moves the tip so many times as far as the offsets' did
_SOFT = 0.03  # of the whole compliance: a way with less shows no force
_SPRING = 3.0  # the surface's stiffness over the arm's: soft, so that a lost contact does no harm
_FADING = 2.0  # of a force in the stiff ways, which turn as the arm moves [s]


class Surface:
    """A Disturbance whose noise depends on the pose. It serves one run.

    `contact` is to be kept up to date. `length` is the arm's [m].
    """

    noise = RandomWalk(np.zeros(3))

    def __init__(self, contact: Contact, length: float) -> None:
        self.contact, self.friction = contact, FrictionFilter(length)
        # Of the last prediction: the wanted force [N], the normal, and the soft ways.
        self._wanted = 0.0, np.zeros(3), np.zeros((3, 0))

    def effect(self, x: np.ndarray) -> Effect:
        return Effect(tip_force=x)

    def predict(
        self,
        times: np.ndarray,
        transition: np.ndarray,
        outputs: tuple[np.ndarray, np.ndarray],
        modes: Modes,
        drift: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Between two `times` [s], at which the state gives these `outputs` (k, n).

        In free air the offsets would move the tip by `drift` (3, channels) in a second [m]. Returns
        the `transition` (n, n) with the force's known changes, the force's process noise (3, 3)
        [N^2/s], and the projection (channels, channels) onto the drift that is left.
        """
        contact, compliance = self.contact, modes.compliance
        wanted = contact.wanted(times)
        normal, by_force, transition = wanted.normal[1], transition[:, FORCE], transition.copy()
        self._wanted = wanted.force[1], normal, _soft_ways(compliance, normal)
        ways = np.column_stack(self._wanted[1:])
        moves = ways.T @ drift
        root = _QUICKER * ways @ np.linalg.solve(ways.T @ compliance @ ways, moves)
        walk, told = root @ root.T, ways @ ways.T

        before, after = wanted.friction(self.friction.friction.coefficient)
        transition[:, -1] += by_force @ told @ (after - before)
        transition[:, FORCE] -= (times[1] - times[0]) / _FADING * by_force @ (np.eye(3) - told)
        if contact.touched is not None:  # a spring, by the backward Euler method
            spring, pushed = _SPRING / (normal @ compliance @ normal), by_force @ normal
            was, height = (normal @ each[TIP] for each in outputs)
            risen = height @ transition - was
            start, end = contact.forces.plan.target_at(times) + wanted.shift
            risen[-1] -= normal @ (end - start)
            transition -= np.outer(pushed, spring * risen / (1 + spring * height @ pushed))
            # The noise is now that of the surface's place, which the spring works against too.
            walk += _SPRING * (_SPRING + 2) * (normal @ walk @ normal) * np.outer(normal, normal)
        square = moves @ moves.T  # singular if the arm has fewer channels than there are ways
        square += 1e-6 * square.trace() * np.eye(len(square))
        left = np.eye(drift.shape[1]) - moves.T @ np.linalg.solve(square, moves)
        return transition, walk, left

    def learn(self, seen: Sighting, force: np.ndarray) -> None:
        """From the newest tip that was `seen`, and the filter's `force` (3,) [N]."""
        wanted, normal, soft = self._wanted
        is_firm = wanted >= self.contact.forces.touch and normal @ force > wanted / 2
        places = np.array([seen.value, self.contact.target(seen.time)])
        self.friction.update(seen.time, places, force, normal if is_firm else None, soft)


def _soft_ways(compliance: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """(3, 0 to 2): the directions in which a tip of this (3, 3) compliance gives as it slides."""
    pressed = compliance @ normal
    sliding, ways = np.linalg.eigh(compliance - np.outer(pressed, pressed) / (normal @ pressed))
    return ways[:, sliding > _SOFT * compliance.trace()]
