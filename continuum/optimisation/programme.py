"""The design problem as a nonlinear programme.

The unknowns are the design's values and each pose's pressures, all scaled to run from 0 to 1, and
one level. The level stands for a least reach or a highest pressure, which keeps those smooth (the
epigraph form), or else for the size of the forces.

A row here is a quantity and then its gradient in the unknowns, so rows add and scale as one.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from continuum.bounds import Bounds
from continuum.optimisation.performance import Evaluator, Performance
from continuum.optimisation.result import peak_share
from continuum.optimisation.slsqp import slsqp, violation
from continuum.optimisation.space import MARGIN, DesignSpace

# The unit normals of a polyhedron, toward a cube's faces, edges and corners, and the distance of
# its own corners where its faces are at 1.
_FACES = np.array([way for way in itertools.product((-1.0, 0.0, 1.0), repeat=3) if any(way)])
_FACES /= np.linalg.norm(_FACES, axis=1, keepdims=True)
_CORNER = math.hypot(1, 2**0.5 - 1, 3**0.5 - 2**0.5)
_USED = 0.9  # of the tolerance. The rest is for rounding, and for the arm file's own resolution


class Case(NamedTuple):
    """One pose that is asked for: on a `target` (3,) [m], or else far along a unit `direction`."""

    target: np.ndarray | None
    direction: np.ndarray | None
    force: np.ndarray  # (3,) on the tip [N]. For the goal 'force', that at a level of 1


class Point(NamedTuple):
    """The unknowns."""

    design: np.ndarray  # (n,), from 0 to 1
    pressures: np.ndarray  # (cases, channels) [Pa]
    level: float = 0.0


class Rank(NamedTuple):
    """Less is better, and each matters only where those before it are equal. All are scaled."""

    violation: float  # of the worst constraint
    miss: float  # of the worst target, or zero within the tolerance
    objective: float


class Found(NamedTuple):
    """Where a solve ended."""

    point: Point
    failure: str | None  # why it did not converge
    path: list[Point]  # the start, and each iterate


class _Rows(NamedTuple):
    one: np.ndarray
    level: np.ndarray
    design: np.ndarray  # (n, row)
    pressures: np.ndarray  # (cases, channels, row) [Pa]
    performance: Performance  # each with a first axis of cases, and a last of the row


@dataclasses.dataclass(frozen=True)
class Programme:
    """With `is_fixed`, the design stays as it starts, and only the pressures are chosen."""

    goal: str
    cases: tuple[Case, ...]
    space: DesignSpace
    evaluate: Evaluator
    bounds: Bounds
    origin: np.ndarray  # (3,): the base, from which reach is measured [m]
    length: float  # a scale for distances [m]
    volume: float  # and for air [m^3]
    tolerance: float  # on a target [m]
    buckling_factor: float
    is_fixed: bool = False

    def force(self, case: Case, point: Point) -> np.ndarray:
        """(3,) on the tip [N]."""
        return case.force * (point.level if self.goal == "force" else 1.0)

    def solve(self, start: Point) -> Found:
        """First come as near the targets as can be. If that is near enough, pursue the goal."""
        path = [start]
        if self._miss(self._rows(start)) > self.tolerance / 2:
            start, failure, steps = self._minimise(self._distance, self._safety, start)
            path += steps
            if self._miss(self._rows(start)) > self.tolerance:
                return Found(start, failure, path)

        # A polyhedron within the tolerance, as a small ball would be a sharply curved constraint.
        # It lies about the target, unless the tip could only just come near enough.
        errors, radius = self._errors(self._rows(start))[..., 0], _USED * self.tolerance
        misses = np.linalg.norm(errors, axis=1, keepdims=True)
        off_centre = misses > radius / _CORNER
        faces = (off_centre * errors) @ _FACES.T + (radius - off_centre * misses).clip(0) / _CORNER

        def constraints(rows: _Rows) -> np.ndarray:
            room = faces[..., None] * rows.one - _FACES @ self._errors(rows)
            held = room.reshape(-1, len(rows.one)) / self.length
            return np.vstack([self._safety(rows), held, self._epigraph(rows)])

        end, failure, steps = self._minimise(self._objective, constraints, self._levelled(start))
        return Found(end, failure, path + steps)

    def standing(self, design: np.ndarray) -> np.ndarray:
        """The nearest design that does not buckle when it is vented, if there is one."""

        def change(rows: _Rows) -> np.ndarray:
            moved = rows.design[:, 0] - design
            return np.append(moved @ moved / 2, moved @ rows.design[:, 1:])

        start = Point(design, np.zeros((len(self.cases), len(self.bounds.upper))))
        return self._minimise(change, self._of_design, start)[0].design

    def rank(self, point: Point) -> Rank:
        """For choosing among points."""
        rows = self._rows(self._levelled(point))
        miss = self._miss(rows)
        if not np.isfinite(rows.performance.tip).all():
            return Rank(np.inf, np.inf, np.inf)
        beyond = miss / self.length if miss > self.tolerance else 0.0
        return Rank(violation(self._safety(rows)[:, 0]), beyond, float(self._objective(rows)[0]))

    def _objective(self, rows: _Rows) -> np.ndarray:
        if self.goal == "air":
            return rows.performance.air.sum(0) / self.volume
        return rows.level if self.goal == "targets" else -rows.level

    def _epigraph(self, rows: _Rows) -> np.ndarray:
        """Rows that are not negative where the level is no better than what it stands for."""
        if self.goal == "targets":
            shares = [rows.pressures[:, ends != 0] / ends[ends != 0, None] for ends in self.bounds]
            return rows.level - np.hstack(shares).reshape(-1, len(rows.one))
        return self._reaches(rows) - rows.level

    def _levelled(self, point: Point) -> Point:
        """With the level at what it stands for."""
        if self.goal == "targets":
            return point._replace(level=peak_share(point.pressures, self.bounds))
        if self.goal == "reach":
            reaches = self._reaches(self._rows(point._replace(level=0.0)))
            return point._replace(level=np.nan_to_num(reaches[:, 0].min()))
        return point

    def _reaches(self, rows: _Rows) -> np.ndarray:
        tips = rows.performance.tip - np.outer(self.origin, rows.one)
        pairs = zip(self.cases, tips, strict=True)
        found = [case.direction @ tip for case, tip in pairs if case.direction is not None]
        return np.reshape(found, (-1, len(rows.one))) / self.length

    def _errors(self, rows: _Rows) -> np.ndarray:
        """(targets, 3, row) [m]."""
        pairs = zip(self.cases, rows.performance.tip, strict=True)
        found = [tip - np.outer(c.target, rows.one) for c, tip in pairs if c.target is not None]
        return np.reshape(found, (-1, 3, len(rows.one)))

    def _miss(self, rows: _Rows) -> float:
        return float(np.linalg.norm(self._errors(rows)[..., 0], axis=1).max(initial=0))

    def _distance(self, rows: _Rows) -> np.ndarray:
        """The root of the summed squares of the misses, rounded off near zero."""
        errors = self._errors(rows).reshape(-1, len(rows.one))
        root = np.hypot(np.linalg.norm(errors[:, 0]), 10 * self.tolerance)
        return np.append(root, errors[:, 0] @ errors[:, 1:] / root) / self.length

    def _safety(self, rows: _Rows) -> np.ndarray:
        """Rows that are not negative where nothing buckles and the walls are whole."""
        stable = rows.one - MARGIN * self.buckling_factor * rows.performance.load_share
        return stable if self.is_fixed else np.vstack([stable, self._of_design(rows)])

    def _of_design(self, rows: _Rows) -> np.ndarray:
        """Those of `_safety` that no pressure can mend."""
        shares = rows.performance.vented_load_share[0]
        margins = self.space.margins(rows.design[:, 0])
        walls = np.column_stack([margins[:, 0], margins[:, 1:] @ rows.design[:, 1:]])
        return np.vstack([rows.one - MARGIN * self.buckling_factor * shares, walls])

    def _rows(self, point: Point) -> _Rows:
        count, channels = len(point.design), len(self.bounds.upper)
        basis = np.eye(count + point.pressures.size + 1)
        unknowns = np.column_stack([self._packed(point), basis])
        one, level = np.eye(len(basis) + 1)[0], unknowns[-1]
        shares = unknowns[count:-1].reshape(len(self.cases), channels, -1)
        pressures = self.bounds.span[:, None] * shares + np.outer(self.bounds.lower, one)
        values, poses = self.space.values(point.design), []
        for case, given, in_rows in zip(self.cases, point.pressures, pressures, strict=True):
            found, slopes = self.evaluate(values, given, self.force(case, point))
            pushed = np.outer(case.force, level) * (self.goal == "force")
            inputs = np.vstack([self.space.span[:, None] * unknowns[:count], in_rows, pushed])
            poses.append(
                [
                    np.concatenate([value[..., None], slope @ inputs[:, 1:]], axis=-1)
                    for value, slope in zip(found, slopes, strict=True)
                ]
            )
        performance = Performance._make(map(np.array, zip(*poses, strict=True)))
        return _Rows(one, level, unknowns[:count], pressures, performance)

    def _packed(self, point: Point) -> np.ndarray:
        shares = self.bounds.normalise(point.pressures)
        return np.concatenate([point.design, shares.ravel(), [point.level]])

    def _minimise(
        self,
        objective: Callable[[_Rows], np.ndarray],
        constraints: Callable[[_Rows], np.ndarray],
        start: Point,
    ) -> tuple[Point, str | None, list[Point]]:
        """The best iterate, why the search did not converge, and all the iterates."""
        first, count = self._packed(start), len(start.design)
        free = slice(count if self.is_fixed else 0, None)
        lower, upper = np.zeros_like(first), np.ones_like(first)
        lower[-1], upper[-1] = (-np.inf if self.goal == "reach" else 0), np.inf

        def point_at(chosen: np.ndarray) -> Point:
            unknowns = first.copy()
            unknowns[free] = np.clip(chosen, lower[free], upper[free])
            shares = unknowns[count:-1].reshape(start.pressures.shape)
            pressures = self.bounds.clip(self.bounds.denormalise(shares).round(6))  # so 0 is 0
            return Point(unknowns[:count], pressures, unknowns[-1])

        def terms(chosen: np.ndarray) -> np.ndarray:
            """The objective's row, and then the constraints'."""
            point = point_at(chosen)
            rows = self._rows(point)
            found = np.vstack([objective(rows), constraints(rows)])
            if not self.is_fixed and not self.space.is_possible(point.design):
                found[0] = np.nan
            return np.column_stack([found[:, 0], found[:, 1:][:, free]])

        best, failure, iterates = slsqp(terms, first[free], lower[free], upper[free])
        return point_at(best), failure, [point_at(each) for each in iterates]
