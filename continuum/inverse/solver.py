"""The solver of one model: its compiled iterations, and learned warm starts for them.

Warm starts come from two regressions on random features (Rahimi and Recht 2007):
y = W tanh(A x + b), with only W fitted. One maps a target to pressures, and the other pressures to
the coordinates q. They are trained on poses from across the workspace, when first needed.
"""

import functools
import itertools
import math
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum import goals
from continuum.bounds import Bounds
from continuum.compiled import ON_ONE_THREAD, as_one_kernel, calling_thread
from continuum.cores import cores
from continuum.errors import InputError
from continuum.interpreted import interpreted
from continuum.inverse.levenberg_marquardt import Constants, Result, Start, minimise
from continuum.inverse.residuals import GoalLayout
from continuum.mechanics.state import Status, require_solved
from continuum.mechanics.structure import Stations
from continuum.models.base import Model
from continuum.models.continuation import Continuation
from continuum.models.in_scene import RodInScene
from continuum.precision import as_numpy64, jit64

POSITION = (goals.position(np.zeros(3)).form,)  # the forms of the goals, for a target alone
_ROWS = 16  # starts a call
_SAMPLES = 1536
_FEATURES = 192
_ROUNDS = 2  # of teaching the inverse regression the solutions that its own guesses lead to
_CHECKED = 256  # samples that are solved again, each from another's q
_SAME_TIP = 1e-4  # [m]


def position_numbers(targets: np.ndarray) -> np.ndarray:
    """Those of `goals.position`, for (n, 3) targets at once."""
    numbers = np.empty((len(targets), 4))
    numbers[:, 0], numbers[:, 1:] = 1.0, targets
    return numbers


class RandomFeatures(NamedTuple):
    """A regression that least squares trains in milliseconds."""

    inner: np.ndarray
    bias: np.ndarray
    outer: np.ndarray

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return np.tanh(inputs.dot(self.inner) + self.bias).dot(self.outer)

    @classmethod
    def fit(cls, inputs: np.ndarray, outputs: np.ndarray, sharpness: float) -> "RandomFeatures":
        """`sharpness` is the steepest feature's slope, over a standard deviation of the inputs."""
        random, centred = np.random.default_rng(0), inputs - inputs.mean(0)
        spread = centred.std(0) + 0.1 * centred.std() + 1e-12
        inner = random.normal(size=(inputs.shape[1], _FEATURES)) / np.sqrt(inputs.shape[1])
        inner *= random.uniform(0.1, sharpness, _FEATURES) / spread[:, None]
        bias = -(inputs[random.integers(len(inputs), size=_FEATURES)] * inner.T).sum(1)
        bias[0] += 50  # a feature that is always on
        hidden = np.tanh(inputs @ inner + bias)
        normal = hidden.T @ hidden + 1e-6 * len(inputs) * np.eye(_FEATURES)
        return cls(inner, bias, np.linalg.solve(normal, hidden.T @ outputs))


class Solver:
    """Get it from `solver_of`. Pressures u are normalised, with a row for each start."""

    def __init__(self, model: Model) -> None:
        # A copy, as a reference to the key would keep this entry of `_solvers` alive for ever.
        self.model = as_numpy64(model.resized)
        self.bounds = model.bounds
        self.zeros, self.ones = np.zeros_like(model.limits), np.ones_like(model.limits)
        valid = np.reshape(model.structure.valid_range or (-np.inf, np.inf), (-1, 2)).T
        self.may_extrapolate = not np.array_equal(
            self.bounds.limited_to(Bounds(*valid)), self.bounds
        )
        # The last single answer's pressures and q. A control loop hands those back as its guess.
        self.last: tuple[bytes, np.ndarray | None] = b"", None
        self._iteration = functools.cache(lambda forms: _Iteration(self.model, forms))

    def evaluate(self, u: np.ndarray, q: np.ndarray | None = None) -> Result:
        """The tips at (n, channels) u, and their exact Jacobians. From straight by default."""
        q = np.zeros((len(u), self.model.straight().size)) if q is None else q
        return self.minimise(POSITION, _only_evaluating(u, q))

    def minimise(self, forms: tuple[Any, ...], start: Start) -> Result:
        """A start with no stable pose near it goes on from the model's own, slower equilibrium."""
        found = self._iteration(forms)(start)
        if math.isfinite(found.worst):
            return found
        lost = np.flatnonzero(~np.isfinite(found.error))
        # What the rows share has fewer axes, or a single row.
        again = Start._make(
            part[lost] if np.ndim(part) == 2 and len(part) == len(start.u) else part
            for part in start
        )
        again = again._replace(q=np.array([self.equilibrium(u)[0] for u in again.u]))
        return found.with_rows(lost, self._iteration(forms)(again))

    def equilibrium(self, u: np.ndarray) -> tuple[np.ndarray, Status]:
        """The q that `model.tip` would find, for one row."""
        q, status = _equilibrium(self.model, self.bounds.denormalise(u))
        return np.ravel(q), Status(int(status))

    @functools.cached_property
    def samples(self) -> Result:
        """Spread over the pressures: half of them evenly, and half crowded toward the bounds."""
        evenness = np.resize([1.0, 0.4], (_SAMPLES, 1)) * self.ones
        found = self.evaluate(np.random.default_rng(0).beta(evenness, evenness))
        stable = np.isfinite(found.error)
        if not stable.any():
            require_solved(None, max(self.equilibrium(found.u[0])[1], Status.UNCONVERGED))
        return found.take(stable)

    @functools.cached_property
    def guess_q(self) -> RandomFeatures:
        """From u to q."""
        return RandomFeatures.fit(self.samples.u, self.samples.q, 0.4)

    @functools.cached_property
    def warm_start(self) -> RandomFeatures:
        """From targets to u and q, side by side.

        Many pressures reach one target, and their mean does not. So after a first fit to the
        samples, the regression is fitted to the solutions nearest its own guesses.
        """
        tips, channels = self.samples.tip, len(self.ones)
        guess = RandomFeatures.fit(tips, np.hstack([self.samples.u, self.samples.q]), 1.0)
        for _ in range(_ROUNDS):
            u = np.clip(guess(tips)[:, :channels], 0, 1)
            start = Start(u, self.guess_q(u), 0.0, 1.0, _SAME_TIP, position_numbers(tips))
            found = self.minimise(POSITION, start)
            missed = found.error > _SAME_TIP
            found = found.with_rows(missed, self.samples.take(missed))
            guess = RandomFeatures.fit(tips, np.hstack([found.u, found.q]), 1.5)
        return guess

    @functools.cached_property
    def is_multistable(self) -> bool:
        """Whether some pressures hold more than one stable pose, as in an arm that buckles."""
        few = self.samples.take(slice(_CHECKED))
        elsewhere = self._iteration(POSITION)(_only_evaluating(few.u, few.q[::-1]))
        moved = np.linalg.norm(elsewhere.tip - few.tip, axis=1) > _SAME_TIP
        return bool((moved & np.isfinite(elsewhere.error)).any())


_solvers: weakref.WeakKeyDictionary[Model, Solver] = weakref.WeakKeyDictionary()


def solver_of(model: Model) -> Solver:
    """It lasts as long as the model does."""
    if model not in _solvers:
        if isinstance(model, RodInScene):
            raise InputError(
                "only solve_ik can lean on a scene. Here, give the arm in free air, and the scene "
                "to keep clear of as `scene`."
            )
        if not model.structure.upper:
            raise InputError("the arm has no chambers, so nothing can move it.")
        _solvers[model] = Solver(model)
    return _solvers[model]


def _only_evaluating(u: np.ndarray, q: np.ndarray) -> Start:
    return Start(u, q, 0.0, 1.0, np.inf, position_numbers(np.zeros((1, 3))))


@jit64
def _equilibrium(model: Model, pressures: Array) -> tuple[Array, Array]:
    return model.equilibrium(model.drive.static_map(pressures))


@functools.partial(interpreted, static_argnames="stations")
def _continuation(model: Model, stations: Stations) -> Continuation:
    return model.continuation(stations)


_in_use: set[tuple[GoalLayout, Any]] = set()  # the forms that `_compiled` has been given


class _Iteration:
    """`minimise`, compiled for one model and one form of goals, for one start and for batches.

    Every array costs microseconds at the border with XLA, so starts and results cross it as tables.
    """

    def __init__(self, model: Model, forms: tuple[Any, ...]) -> None:
        layout, straight = GoalLayout(forms, model.structure), model.straight()
        constants = Constants(_continuation(model, layout.stations()), model.drive, model.frame)
        if model.drive.is_identity():
            # A solve is a tenth quicker without it, which is not worth a second program.
            choices = constants._replace(drive=None), constants
            constants = max(choices, key=lambda each: (layout, jax.tree.structure(each)) in _in_use)
        with jax.enable_x64(True):
            self._constants, tree = jax.tree.flatten(jax.device_put(constants, calling_thread()))
        self._run = _compiled(layout, tree, straight.shape)
        _in_use.add((layout, tree))
        self._size, self._columns = straight.size, _columns(len(model.limits), straight.size)

    def __call__(self, start: Start) -> Result:
        """`u`, `q` (flattened) and the results have a row for each start. The rest may."""
        count, channels = start.u.shape
        calls = -(-count // _ROWS)
        table = np.zeros((calls * _ROWS, self._columns.numbers.start + start.numbers.shape[-1]))
        for part, columns in zip(start, self._columns, strict=True):
            table[:count, columns] = part
        if calls == 1:
            rows = self._call(table)[:count]
        else:
            with ThreadPoolExecutor(cores()) as threads:
                rows = np.concatenate(list(threads.map(self._call, np.split(table, calls))))[:count]
        at = channels + self._size
        u, q, tips = rows[:, :channels], rows[:, channels:at], rows[:, at + 1 : at + 4]
        return Result(u, q, rows[:, at], tips, rows[:, at + 4 :].reshape(count, -1, channels))

    def _call(self, table: np.ndarray) -> np.ndarray:
        with jax.enable_x64(True):
            return np.asarray(self._run(self._constants, table))


def _columns(channels: int, size: int) -> Start:
    """Each field's slice of a row."""
    edges = np.cumsum([0, channels, size, channels, channels, 1]).tolist()
    return Start._make(slice(*pair) for pair in itertools.pairwise([*edges, None]))


@functools.lru_cache(maxsize=64)
def _compiled(layout: GoalLayout, tree: Any, shape: tuple[int, ...]) -> Callable[..., Array]:
    columns = _columns(len(layout.structure.upper), int(np.prod(shape)))

    @jax.jit  # traced once, though its result's size is asked for first
    def solve(constants: list[Array], row: Array) -> Array:
        start = Start._make(row[part] for part in columns)
        start = start._replace(q=start.q.reshape(shape), tolerance=start.tolerance[0])
        found = minimise(layout, tree.unflatten(constants), start)
        return jnp.concatenate([jnp.ravel(part) for part in found])

    @jax.jit(compiler_options=ON_ONE_THREAD)
    @as_one_kernel
    def solve_rows(constants: list[Array], table: Array) -> Array:
        def wanted(carry: tuple[Array, Array]) -> Array:
            """Spare rows have no tolerance."""
            return (carry[0] < _ROWS) & (table[carry[0], columns.tolerance.start] > 0)

        def one(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            index, results = carry
            return index + 1, results.at[index].set(solve(constants, table[index]))

        results = jnp.zeros((_ROWS, jax.eval_shape(solve, constants, table[0]).size))
        return jax.lax.while_loop(wanted, one, (jnp.array(0), results))[1]

    return solve_rows
