"""A call's arguments, checked and laid out in rows, one for each target."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from continuum.bounds import Bounds
from continuum.contact.scene import Scene
from continuum.errors import InputError
from continuum.goals import CLEARANCE, Goal, avoid
from continuum.inverse.levenberg_marquardt import Result, Start
from continuum.inverse.solver import POSITION, position_numbers, solver_of
from continuum.mechanics.state import Status, require_solved
from continuum.models.base import Model

FIRST_GUESS = 0.4  # the normalised pressure to start from, with room both ways
# Where the goals cannot all be met, keeping clear of a scene gets these weights in turn.
_FIRMER = (10, 100)

Goals = Goal | Sequence[Goal] | Sequence[Sequence[Goal]]


class Solution(NamedTuple):
    """For one target, or with a leading axis for several."""

    pressures: np.ndarray  # (channels,) [Pa], always within the limits
    converged: Any  # False: the goals cannot all be met, and this is the nearest pose found
    error: Any  # the distance left to the target, or the norm of all the goals' residuals [m]
    tip: np.ndarray  # (3,): where the pressures put the tip [m]


class Problem:
    """The arguments of `solve_ik`. Pressures u are normalised by the model's bounds."""

    low: np.ndarray  # (channels,): the bounds on u
    high: np.ndarray
    _bounds: Bounds  # the same in Pa, with no rounding
    targets: np.ndarray | None  # (n, 3) [m]
    numbers: np.ndarray  # (n, k): of the target and the goals
    guesses: np.ndarray | None  # (n, channels) u
    _known_q: np.ndarray | None
    scene: Scene | None  # to keep clear of
    _scene_weight: int  # its column in `numbers`

    def __init__(
        self,
        model: Model,
        target: ArrayLike | None,
        goals: Goals = (),
        *,
        guess: ArrayLike | None = None,
        tolerance: float = 1e-5,
        limits: ArrayLike | Bounds | None = None,
        pinned: Mapping[int, float] | None = None,
        scene: Scene | None = None,
        clearance: float = CLEARANCE,
    ) -> None:
        if not isinstance(model, Model):
            raise InputError("inverse kinematics needs a model from continuum.model(arm).")
        if not 0 < tolerance < np.inf:
            raise InputError(f"the tolerance must be a distance above zero, not {tolerance}.")
        self.solver, self.tolerance = solver_of(model), tolerance
        self.forms: tuple[Any, ...] = ()
        self.targets, self.numbers, self.single = None, np.zeros((1, 0)), True
        if target is not None:
            self._aim(np.asarray(target, dtype=float))
        if goals:
            self._add([goals] if isinstance(goals, Goal) else goals)
        if not self.forms:
            raise InputError("give a target, or some goals.")
        self.scene, self._scene_weight = scene, self.numbers.shape[1]
        if scene is not None:
            self._add([avoid(scene, clearance)])
        self.low, self.high, self._bounds = self.solver.zeros, self.solver.ones, self.solver.bounds
        if limits is not None or pinned:
            self._bound(limits, pinned or {})
        self.guesses, self._known_q = None, None
        if guess is not None:
            guess, (answer, q) = np.asarray(guess, dtype=float), self.solver.last
            self.guesses = self._normalised(guess)
            self._known_q = q if self.single and guess.tobytes() == answer else None

    def __len__(self) -> int:
        return len(self.numbers)

    def _aim(self, targets: np.ndarray) -> None:
        # The bound keeps squares finite, and fails for NaN too.
        is_sound = (
            math.hypot(*targets.tolist()) < 1e9
            if targets.shape == (3,)
            else (abs(targets) < 1e9).all()
        )
        if targets.ndim not in (1, 2) or targets.shape[-1] != 3 or not is_sound:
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

    def _bound(self, limits: ArrayLike | Bounds | None, pinned: Mapping[int, float]) -> None:
        own, count = self.solver.bounds, len(self.low)
        if not isinstance(limits, Bounds):
            limits = own.magnitude if limits is None else np.asarray(limits, dtype=float)
            if limits.shape not in ((), (count,)) or not (limits >= 0).all():
                raise InputError(
                    f"the limits must be {count} pressures, from zero up. Each caps a vacuum too: "
                    "for two different ends, give continuum.Bounds(lower, upper)."
                )
        elif {np.shape(end) for end in limits} - {(), (count,)}:
            raise InputError(f"each end of the limits must be one pressure, or {count}.")
        self._bounds = lower, upper = own.limited_to(limits)
        if not (usable := lower <= upper).all():
            channel = int(usable.argmin())
            raise InputError(f"the limits give p{channel + 1} none of {own.describe(channel)}.")
        for channel, pressure in pinned.items():
            if not isinstance(channel, int | np.integer) or not 0 <= channel < count:
                raise InputError(f"pinned channels count from 0 to {count - 1}, not {channel}.")
            if not lower[channel] <= pressure <= upper[channel]:
                outside = self._bounds.outside(channel, pressure)
                raise InputError(f"p{channel + 1} is pinned at {outside}")
            lower[channel] = upper[channel] = pressure
        self.low, self.high = own.normalise(lower), own.normalise(upper)

    def _normalised(self, guess: np.ndarray) -> np.ndarray:
        count = len(self.low)
        if guess.shape not in ((count,), (len(self), count)) or np.isnan(guess).any():
            raise InputError(f"the guess must be {count} pressures, or that for each target.")
        u = np.empty((len(self), count))
        u[:] = self.within(self.solver.bounds.normalise(guess))
        return u

    def within(self, u: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(u, self.low), self.high)

    def starts(self, rows: Any) -> tuple[np.ndarray, np.ndarray | None]:
        """u for these rows: the guess, or else the warm start, with its q if that holds."""
        if self.guesses is not None:
            return self.guesses[rows], self._known_q
        if self.targets is None:
            return self.within(np.full((len(self.numbers[rows]), len(self.low)), FIRST_GUESS)), None
        guessed, channels = self.solver.warm_start(self.targets[rows]), len(self.low)
        q = guessed[:, channels:] if self.high is self.solver.ones else None
        return self.within(guessed[:, :channels]), q

    def minimise(self, rows: Any, u: np.ndarray, q: np.ndarray | None = None) -> Result:
        """Toward the goals of one row, or of a row for each of (n, channels) u."""
        found = self._run(rows, u, q, self.tolerance)
        if self.solver.is_multistable:  # so that the answer is the pose that `model.tip` gives
            q = np.array([self.solver.equilibrium(u)[0] for u in found.u])
            return self.evaluate(rows, found.u, q)
        return found

    def evaluate(self, rows: Any, u: np.ndarray, q: np.ndarray | None = None) -> Result:
        """The same, without moving."""
        return self._run(rows, u, q, np.inf)

    def _run(self, rows: Any, u: np.ndarray, q: Any, tolerance: float) -> Result:
        q = self.solver.guess_q(u) if q is None else q
        start = Start(u, q, self.low, self.high, tolerance, self.numbers[rows])
        return self.solver.minimise(self.forms, start)

    def _kept_clear(self, found: Result) -> Result:
        """A least-squares compromise would press into the scene, so the other goals give way."""
        if self.scene is None or found.worst <= self.tolerance:
            return found
        rows = np.flatnonzero(found.error > self.tolerance)
        firm, best = copy.copy(self), found.take(rows)
        firm.numbers = self.numbers[rows % len(self)]  # one target may have several solutions
        for weight in _FIRMER:
            firm.numbers[:, self._scene_weight] = weight
            best = firm.minimise(slice(None), best.u, best.q)
        return found.with_rows(rows, firm.evaluate(slice(None), best.u, best.q))

    def solution(self, found: Result, *, single: bool = False) -> Solution:
        found = self._kept_clear(found)
        if not math.isfinite(found.worst):
            status = self.solver.equilibrium(found.u[np.isfinite(found.error).argmin()])[1]
            if status == Status.SOLVED:
                raise InputError(
                    "a goal's residual or its derivative is not finite. Check its function."
                )
            require_solved(None, status)
        pressures = self._bounds.clip(self.solver.bounds.denormalise(found.u))
        if self.solver.may_extrapolate:
            self.solver.model.warn_outside_valid_range(pressures)
        if single:
            error, self.solver.last = float(found.error[0]), (pressures.tobytes(), found.q)
            return Solution(pressures[0], error <= self.tolerance, error, found.tip[0].copy())
        converged = found.error <= self.tolerance
        return Solution(pressures, converged, found.error.copy(), found.tip.copy())
