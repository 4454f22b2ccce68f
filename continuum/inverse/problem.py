"""A call's arguments, checked and laid out in rows, one for each target."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from continuum.errors import InputError
from continuum.goals import Goal
from continuum.inverse.search.atlas import POSITION, atlas_of, position_numbers
from continuum.inverse.search.descent import Found, Task
from continuum.models.base import Model
from continuum.models.checks import Status, require_solved, warn_unless_trusted

Goals = Goal | Sequence[Goal] | Sequence[Sequence[Goal]]


class Solution(NamedTuple):
    """For one target, or with a leading axis for several."""

    pressures: np.ndarray  # (channels,) [Pa], always within the limits
    converged: Any  # False: the goals cannot all be met, and this is the nearest pose found
    error: Any  # the distance left to the target, or the norm of all the goals' residuals [m]
    tip: np.ndarray  # (3,): where the pressures put the tip [m]


class Problem:
    low: np.ndarray  # (channels,): the bounds on the fills
    high: np.ndarray
    _highest: np.ndarray  # `high` in Pa, with no rounding
    targets: np.ndarray | None  # (n, 3) [m]
    numbers: np.ndarray  # (n, k): of the target and the goals
    guesses: np.ndarray | None  # (n, channels) fills
    _known_shape: np.ndarray | None

    def __init__(
        self,
        model: Model,
        target: ArrayLike | None,
        goals: Goals = (),
        *,
        guess: ArrayLike | None = None,
        tolerance: float = 1e-5,
        limits: ArrayLike | None = None,
        pinned: Mapping[int, float] | None = None,
    ) -> None:
        if not isinstance(model, Model):
            raise InputError("inverse kinematics needs a model from continuum.model(arm).")
        if not 0 < tolerance < np.inf:
            raise InputError(f"the tolerance must be a distance above zero, not {tolerance}.")
        self.atlas, self.tolerance = atlas_of(model), tolerance
        self.forms: tuple[Any, ...] = ()
        self.targets, self.numbers, self.single = None, np.zeros((1, 0)), True
        if target is not None:
            self._aim(np.asarray(target, dtype=float))
        if goals:
            self._add([goals] if isinstance(goals, Goal) else goals)
        if not self.forms:
            raise InputError("give a target, or some goals.")
        self.low, self.high, self._highest = self.atlas.zeros, self.atlas.ones, self.atlas.limits
        if limits is not None or pinned:
            self._bound(limits, pinned or {})
        self.guesses, self._known_shape = None, None
        if guess is not None:
            guess, (answer, shape) = np.asarray(guess, dtype=float), self.atlas.last
            self.guesses = self._fills(guess)
            self._known_shape = shape if self.single and guess.tobytes() == answer else None

    def __len__(self) -> int:
        return len(self.numbers)

    def _aim(self, targets: np.ndarray) -> None:
        # The bound keeps squares finite, and fails for NaN too.
        if targets.ndim not in (1, 2) or targets.shape[-1] != 3 or not (abs(targets) < 1e9).all():
            raise InputError(
                f"targets must be finite, of shape (3,) or (n, 3), not {targets.shape}."
            )
        self.targets, self.single = targets.reshape(-1, 3), targets.ndim == 1
        self.forms, self.numbers = POSITION, position_numbers(self.targets)

    def _add(self, goals: Sequence[Any]) -> None:
        shared = isinstance(goals[0], Goal)
        rows = [goals] if shared else goals
        if not all(isinstance(r, Sequence) and all(isinstance(g, Goal) for g in r) for r in rows):
            raise InputError(
                "goals must be a list from continuum.goals, or a list for each target."
            )
        forms = {tuple(goal.form for goal in row) for row in rows}
        if len(forms) > 1 or not (shared or self.single or len(rows) == len(self)):
            raise InputError(
                "give every target a list of goals, of the same kinds in the same order."
            )
        numbers = np.array([np.concatenate([[], *(goal.numbers for goal in row)]) for row in rows])
        count = len(self) if shared else len(rows)
        self.numbers = np.hstack(
            [np.resize(n, (count, n.shape[1])) for n in (self.numbers, numbers)]
        )
        self.targets = None if self.targets is None else np.resize(self.targets, (count, 3))
        self.forms, self.single = self.forms + forms.pop(), self.single and shared

    def _bound(self, limits: ArrayLike | None, pinned: Mapping[int, float]) -> None:
        own = self.atlas.limits
        lower = own if limits is None else np.asarray(limits, dtype=float)
        if lower.shape not in ((), own.shape) or not (lower >= 0).all():
            raise InputError(f"the limits must be {len(own)} pressures, from zero up.")
        self._highest = np.minimum(own, lower)
        self.low, self.high = 0 * own, self._highest / own
        for channel, pressure in pinned.items():
            if not isinstance(channel, int | np.integer) or not 0 <= channel < len(own):
                raise InputError(f"pinned channels count from 0 to {len(own) - 1}, not {channel}.")
            if not 0 <= pressure <= self._highest[channel]:
                raise InputError(
                    f"p{channel + 1} is pinned at {pressure / 1e3:g} kPa, and must be between 0 "
                    f"and its limit of {self._highest[channel] / 1e3:g} kPa."
                )
            self.low[channel] = self.high[channel] = pressure / own[channel]
            self._highest[channel] = pressure

    def _fills(self, guess: np.ndarray) -> np.ndarray:
        limits = self.atlas.limits
        if guess.shape not in (limits.shape, (len(self), len(limits))) or np.isnan(guess).any():
            raise InputError(f"the guess must be {len(limits)} pressures, or that for each target.")
        fills = np.empty((len(self), len(limits)))
        fills[:] = self.within(guess / limits)
        return fills

    def within(self, fills: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(fills, self.low), self.high)

    def starts(self, rows: Any) -> tuple[np.ndarray, np.ndarray | None]:
        """Fills for these rows: the guess, or else the network's, with its shapes if they hold."""
        if self.guesses is not None:
            return self.guesses[rows], self._known_shape
        if self.targets is None:
            return self.within(np.full((len(self.numbers[rows]), len(self.low)), 0.4)), None
        guessed, channels = self.atlas.start_for(self.targets[rows]), len(self.low)
        shapes = guessed[:, channels:] if self.high is self.atlas.ones else None
        return self.within(guessed[:, :channels]), shapes

    def descend(self, rows: Any, fills: np.ndarray, shapes: np.ndarray | None = None) -> Found:
        """Toward the goals of one row, or of a row for each of (n, channels) fills."""
        found = self._run(rows, fills, shapes, self.tolerance)
        if self.atlas.ambiguous:  # so that the answer is the pose that `model.tip` gives
            settled = np.array([self.atlas.settled(fill)[0] for fill in found.fill])
            return self.look(rows, found.fill, settled)
        return found

    def look(self, rows: Any, fills: np.ndarray, shapes: np.ndarray | None = None) -> Found:
        """The same, without moving."""
        return self._run(rows, fills, shapes, np.inf)

    def _run(self, rows: Any, fills: np.ndarray, shapes: Any, tolerance: float) -> Found:
        shapes = self.atlas.shape_at(fills) if shapes is None else shapes
        task = Task(fills, shapes, self.low, self.high, tolerance, self.numbers[rows])
        return self.atlas.descend(self.forms, task)

    def solution(self, found: Found, *, single: bool = False) -> Solution:
        if not np.isfinite(found.error).all():
            status = self.atlas.settled(found.fill[np.isfinite(found.error).argmin()])[1]
            if status == Status.SOLVED:
                raise InputError(
                    "a goal's residual or its derivative is not finite. Check its function."
                )
            require_solved(None, status)
        pressures = np.minimum(found.fill * self.atlas.limits, self._highest)
        warn_unless_trusted(pressures, self.atlas.model.outline.trusted)
        if single:
            error, self.atlas.last = float(found.error[0]), (pressures.tobytes(), found.shape)
            return Solution(pressures[0], error <= self.tolerance, error, found.tip[0].copy())
        return Solution(
            pressures, found.error <= self.tolerance, found.error.copy(), found.tip.copy()
        )


def joined(parts: Sequence[Found]) -> Found:
    return Found._make(map(np.concatenate, zip(*parts, strict=True)))
