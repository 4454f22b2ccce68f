"""The designs that a problem allows: within its bounds, and with their walls whole."""

import numpy as np
import scipy.optimize

from continuum.arm.clearances import Clearance, clearances, thinnest_wall
from continuum.arm.description import Arm
from continuum.arm.variables import DesignVariables
from continuum.errors import InputError
from continuum.files.schema import checked_table
from continuum.optimisation.problem import DesignProblem
from continuum.optimisation.slsqp import slsqp, violation

MARGIN = 1.001  # on a constraint, so that it still holds when the sizes are rounded
_USUAL_WALL = 1e-3  # [m]
_ROOM = 0.1  # of the least wall: what is kept of a gap that is no wall
_FIGURES = 6  # of a value in the arm file


class DesignSpace:
    """A design is (n,) numbers, each from 0 at its key's lower bound to 1 at its upper."""

    def __init__(self, arm: Arm, problem: DesignProblem) -> None:
        try:
            self.variables = DesignVariables(arm, list(problem.vary))
            self.lower, self.upper = problem.bounds(self.variables)
        except InputError as error:
            raise InputError(f"vary: {error}") from None
        self.span = self.upper - self.lower
        self.first = (self.variables.values - self.lower) / self.span  # it may be out of bounds
        self.min_wall = problem.min_wall or min(_USUAL_WALL, thinnest_wall(arm) or np.inf)

        def least(each: Clearance) -> float:
            if not each.is_wall:  # two bellows' effective areas may overlap from the start
                return min(_ROOM * self.min_wall, each.size)
            just_holds = self.min_wall / MARGIN < each.size < self.min_wall * MARGIN
            return each.size if just_holds else self.min_wall * MARGIN

        self._least = np.array([least(each) for each in self.clearances(self.first)])

    def values(self, design: np.ndarray) -> np.ndarray:
        """(n,) in SI."""
        return self.lower + self.span * design

    def clearances(self, design: np.ndarray) -> list[Clearance]:
        """The same ones, in the same order, for every design."""
        values = self.values(design)
        values = np.where(values == 0, 1e-12 * self.span, values)  # a lumen of 0 has no walls
        return clearances(self.variables.unchecked(values.tolist()))

    def margins(self, design: np.ndarray) -> np.ndarray:
        """(clearances, 1 + n): by how many least walls each is wide enough, and its gradient."""
        if not len(self._least):
            return np.zeros((0, 1 + len(design)))
        slopes = scipy.optimize.approx_fprime(design, self._margins, 1e-7)
        return np.column_stack([self._margins(design), slopes.reshape(-1, len(design))])

    def _margins(self, design: np.ndarray) -> np.ndarray:
        return ([each.size for each in self.clearances(design)] - self._least) / self.min_wall

    def tight(self, design: np.ndarray) -> list[Clearance]:
        """Those that are as thin as they may be."""
        pairs = zip(self.clearances(design), self._margins(design), strict=True)
        return [each for each, margin in pairs if margin < 10 * (MARGIN - 1)]

    def is_possible(self, design: np.ndarray) -> bool:
        """Whether an arm file could hold it."""
        try:
            self.variables.checked(self.values(design))
        except InputError:
            return False
        return True

    def start(self) -> np.ndarray:
        """The allowed design that is nearest the first. Raises InputError if none is found."""

        def terms(design: np.ndarray) -> np.ndarray:
            moved = design - self.first
            return np.vstack([np.append(moved @ moved / 2, moved), self.margins(design)])

        design = self.first.clip(0, 1)
        if violation(self._margins(design)):
            design = slsqp(terms, design, 0 * self.span, np.ones_like(self.span))[0]
        if violation(margins := self._margins(design)):
            worst = self.clearances(design)[margins.argmin()]
            need = f"min_wall is {self.min_wall * 1e3:g} mm" if worst.is_wall else "it must be open"
            raise InputError(
                f"no design within the bounds keeps its walls. In {worst.name} is "
                f"{worst.size * 1e3:.3g} mm, and {need}. Widen the bounds, vary another key, or "
                "lower min_wall."
            )
        self.arm(design)  # raises, with the cause
        return design

    def rounded(self, design: np.ndarray) -> np.ndarray:
        """To values that read well in a file."""
        at_bound = np.abs(design - design.round().clip(0, 1)) < 10.0**-_FIGURES
        rounded = np.array([float(f"{value:.{_FIGURES}g}") for value in self.values(design)])
        inside = ((rounded - self.lower) / self.span).clip(0, 1)
        return np.where(at_bound, design.round(), inside)

    def arm(self, design: np.ndarray) -> Arm:
        """As its file would be read. Raises InputError for an impossible design."""
        arm = self.variables.checked(self.values(design))
        return checked_table(arm.model_dump(mode="json", exclude_defaults=True), Arm, "the design")
