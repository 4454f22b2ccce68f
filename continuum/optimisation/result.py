"""What an optimisation found."""

import dataclasses
from typing import NamedTuple

import numpy as np

from continuum.arm.clearances import thinnest_wall
from continuum.arm.description import Arm
from continuum.bounds import Bounds
from continuum.optimisation.problem import DesignProblem
from continuum.optimisation.space import MARGIN

_NO_GAIN = 1e-3  # of the score


class Measure(NamedTuple):
    """What a goal's score is, and how it is shown."""

    name: str
    key: str  # in JSON
    unit: str
    factor: float  # from SI
    sign: int  # 1 if more is better, and else -1

    def shown(self, score: float) -> str:
        return f"{score * self.factor:.4g} {self.unit}"


MEASURES = {
    "reach": Measure("reach", "reach_mm", "mm", 1e3, 1),
    "targets": Measure("highest pressure", "pressure_percent", "% of its limit", 100, -1),
    "force": Measure("force", "force_n", "N", 1, 1),
    "air": Measure("air", "air_ml", "ml", 1e6, -1),
}


class Pose(NamedTuple):
    """A design at rest, in one of the problem's directions or at one of its targets."""

    pressures: np.ndarray  # (channels,) [Pa]
    force: np.ndarray  # (3,) on the tip, in the world frame [N]
    tip: np.ndarray  # (3,) [m]. NaN if no stable equilibrium was found
    air: float  # taken since it was vented, as free air [m^3]
    buckling_factor: float  # by which its loads could grow. Infinite if they only steady it
    compliance: np.ndarray  # (3, 3): of the tip in the force [m/N]
    air_rates: np.ndarray  # (channels,): of the air in the pressures [m^3/Pa]


@dataclasses.dataclass(frozen=True)
class Design:
    """An arm, at the best pressures that were found for it."""

    problem: DesignProblem
    arm: Arm
    values: np.ndarray  # (n,) at the keys that vary, in SI
    poses: tuple[Pose, ...]  # one for each direction, and then one for each target
    vented_buckling_factor: float  # of the straight arm under its weight and payload

    @property
    def tips(self) -> np.ndarray:
        """(poses, 3) [m]."""
        return np.array([pose.tip for pose in self.poses])

    @property
    def reaches(self) -> np.ndarray:
        """(directions,): how far the tip is from the base along each [m]."""
        directions = np.reshape(self.problem.directions, (-1, 3))
        along = ((self.tips[: len(directions)] - self.arm.fit.origin) * directions).sum(1)
        return along / np.linalg.norm(directions, axis=1)

    @property
    def misses(self) -> np.ndarray:
        """(targets,): how far the tip is from each [m]."""
        pairs = zip(self.problem.targets, self.poses[len(self.problem.directions) :], strict=True)
        return np.array([np.linalg.norm(pose.tip - target.position) for target, pose in pairs])

    @property
    def miss(self) -> float:
        """The worst of them, or zero with no targets [m]."""
        return float(self.misses.max(initial=0))

    @property
    def is_on_target(self) -> bool:
        """Whether every pose has an equilibrium, and the tip is within tolerance of each target."""
        return bool(np.isfinite(self.tips).all()) and self.miss <= self.problem.tolerance

    @property
    def buckling_factor(self) -> float:
        """The least, of all its poses and the vented arm."""
        return min(self.vented_buckling_factor, *(pose.buckling_factor for pose in self.poses))

    @property
    def score(self) -> float:
        """By the goal: least reach [m], highest pressure over its limit, force [N] or air [m^3]."""
        match self.problem.goal:
            case "reach":
                return float(self.reaches.min())
            case "targets":
                return peak_share(
                    np.array([pose.pressures for pose in self.poses]), self.arm.bounds
                )
            case "force":
                return float(max(np.linalg.norm(pose.force) for pose in self.poses))
        return sum(pose.air for pose in self.poses)


class Variable(NamedTuple):
    """One of the keys that vary. Its numbers are in SI."""

    key: str
    kind: str | None  # what it measures, such as 'length'
    lower: float
    upper: float


@dataclasses.dataclass(frozen=True)
class Optimum:
    """The first design and the best. Both tips are those of `continuum.model(arm, "rod")`."""

    first: Design
    best: Design
    variables: tuple[Variable, ...]
    min_wall: float  # [m]
    active: tuple[str, ...]  # the bounds and constraints that the best design lies on
    history: tuple[Design, ...]  # the optimiser's iterates. They may break constraints
    faults: tuple[str, ...]  # sentences: a goal or a constraint is not met, or it did not converge
    caveats: tuple[str, ...]  # sentences: what became of the arm's calibration or surrogate

    @property
    def arm(self) -> Arm:
        """The best design, with the problem's payload."""
        return self.best.arm

    @property
    def has_gain(self) -> bool:
        """Whether the best design is on its targets, and does better than the first."""
        first, best = self.first, self.best
        gain = MEASURES[best.problem.goal].sign * (best.score - first.score)
        return best.is_on_target and (not first.is_on_target or gain > _NO_GAIN * abs(first.score))

    @property
    def summary(self) -> str:
        """The change from the first design to the best, as a sentence."""
        first, best, measure = self.first, self.best, MEASURES[self.best.problem.goal]
        if not best.is_on_target:
            return f"The worst miss goes from {as_mm(first.miss)} to {as_mm(best.miss)}."
        score = measure.shown(best.score)
        if not first.is_on_target:
            missed = f"misses by {as_mm(first.miss)}" if first.miss > 0 else "has no equilibrium"
            met = f"The best meets the goal, and the {measure.name} is {score}."
            return f"The first design {missed}. {met}"
        change = f"The {measure.name} goes from {measure.shown(first.score)} to {score}."
        if self.has_gain:
            return change
        if flaw := self._flaw_of_first():
            return f"{change} That is no gain, but the first design {flaw}."
        return f"{change} No allowed design was found that gains."

    def _flaw_of_first(self) -> str | None:
        """Why the problem does not allow it, so that the best may do worse."""
        first = self.first
        for variable, value in zip(self.variables, first.values, strict=True):
            if not variable.lower <= value <= variable.upper:
                return f"is outside the bounds of {variable.key}"
        if (wall := thinnest_wall(first.arm)) and wall < self.min_wall / MARGIN:
            return f"has a wall of {as_mm(wall)}, which is under min_wall"
        if first.buckling_factor < first.problem.buckling_factor:
            return f"buckles at {first.buckling_factor:.3g} times its loads"
        return None


def as_mm(length: float) -> str:
    """A `length` [m], as text."""
    return f"{length * 1e3:.2f} mm" if np.isfinite(length) else "unknown"


def peak_share(pressures: np.ndarray, bounds: Bounds) -> float:
    """The highest of (..., channels) pressures [Pa], over the limit on its side of zero."""
    limits = np.where(pressures < 0, bounds.lower, bounds.upper)
    return float((pressures / np.where(limits == 0, np.inf, limits)).max())
