"""Piecewise constant curvature, PCC (Webster and Jones 2010), with no weight and no inertia.

Each segment has one strain, at which the section's elastic stress balances its actuators'. So it
is an arc: over the length L it turns by exp(curvature L), and stretches by one plus its extension.
A tapered segment takes its mean curvature, so its turn is exact, but its end is out of place.
"""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.errors import InputError
from continuum.mechanics.actuation import Actuation, actuations, piston_stress
from continuum.mechanics.elasticity import SectionLaw, lever_factors, section_law
from continuum.mechanics.loads import Load
from continuum.mechanics.state import State, Status
from continuum.mechanics.structure import Stations
from continuum.models.base import Model
from continuum.models.continuation import Corrected, Tangent
from continuum.precision import in_float64
from continuum.rod.grid import gauss, partial_weights
from continuum.rotations import accumulate, apply_to_columns, chord, compose, exp, rotate

_POINTS = gauss(7)[0]  # enough for an arc of a full turn
_NEWTON_STEPS = 200
_LONGEST_STEP = 0.2  # in strain, or in the turn of a tenth of a segment [rad]
_OVERSHOOT = 0.8  # of the energy's slope at a step's start: more uphill at its end is too far
_TOLERANCE = 1e-6  # on the last Newton step, which leaves an error far smaller
_NO_LOADS = "the pcc model cannot carry a tip force or any load. Use the rod."


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class PCC(Model):
    """Its coordinates q are (segments, 6): the strain of each segment."""

    def straight(self) -> np.ndarray:
        return np.zeros((len(self.structure.hyperelastic), 6))

    def with_loads(self, *loads: Load) -> Self:
        if loads:
            raise InputError(_NO_LOADS)
        return self

    @in_float64
    def equilibrium(self, effective: Array, guess: Array | None = None) -> tuple[Array, Array]:
        return self._arcs().equilibrium(effective, piston_stress(self.body, effective), guess)

    @in_float64
    def poses(self, q: Array, stations: Stations) -> tuple[Array, Array]:
        return _poses(self._lengths(), q, stations)

    def continuation(self, stations: Stations) -> "_Continuation":
        pistons = jax.jacfwd(piston_stress, 1)(self.body, jnp.zeros(len(self.structure.upper)))
        return _Continuation(self._arcs(), pistons, _StaticStations(stations))

    def _lengths(self) -> Array:
        return jnp.column_stack([self.body.length, self.body.cap_length])

    def _arcs(self) -> "_Arcs":
        body, count = self.body, len(self.structure.hyperelastic)
        return _Arcs(
            lengths=self._lengths(),
            law=section_law(body, self.structure.hyperelastic),
            actuations=actuations(body, np.arange(count), jnp.ones(count)),
            means=_mean_curvature_factors(body.taper),
        )

    def dynamics(self) -> Self:
        return self

    @property
    def usual_parts(self) -> int:
        return 2

    def start(self, pressures: Array) -> State:
        if len(pressures) > len(self.drive.offset):
            raise InputError(_NO_LOADS)
        q, status = self.equilibrium(self.drive.static_map(pressures))
        return State.at_rest(q, status, self.drive.rest(pressures))

    def advance(self, state: State, pressures: Array, dt: Array) -> State:
        drive, effective = self.drive.step(state.drive, pressures, dt)
        q, status = self.equilibrium(effective, state.motion.shape)
        return State(state.motion._replace(shape=q), drive, jnp.maximum(state.status, status))


class _Arcs(NamedTuple):
    """What the statics of S segments need of a body."""

    lengths: Array  # (S, 2): of each soft part, and of its cap [m]
    law: SectionLaw
    actuations: tuple[Actuation, ...]  # of the chambers that are no pistons
    means: Array  # (S, 6): from the strain at each base to the segment's mean

    def equilibrium(
        self, pressures: Array, pushed: Array, guess: Array | None
    ) -> tuple[Array, Array]:
        """As `Model.equilibrium`. `pushed` (S, 6) is the pistons' stress."""
        rest = self.law.rest_strain
        if self.actuations:
            scale = lever_factors(self.lengths[:, 0] / 10)
            sections = _Sections(self.law, pushed, self.actuations, pressures, scale)
            start = rest if guess is None else rest + jnp.nan_to_num(guess - rest) / self.means
            at_base = _strain_by_newton(sections, jnp.asarray(start))
        else:
            at_base = self.law.strain_under(pushed)
        q = rest + self.means * (at_base - rest)
        return q, jnp.where(jnp.isfinite(q).all(), Status.SOLVED, Status.UNCONVERGED)


def _poses(lengths: Array, q: Array, stations: Stations) -> tuple[Array, Array]:
    """As `Model.poses`. Each piece is an arc, and so is its part before each station."""
    count, pieces = lengths.size, np.array([piece % lengths.size for piece, _ in stations])
    shares = np.array([1.0] * count + [fraction for _, fraction in stations])
    rows = np.append(np.arange(count), pieces)
    strains = jnp.stack([q, jnp.zeros_like(q)], axis=1).reshape(-1, 6)[rows]
    spans = (shares * lengths.ravel()[rows])[:, None]
    turns = strains[:, :3] * spans
    rotations, chords = exp(turns), (1 + strains[:, 5:]) * spans * chord(turns)

    starts = accumulate(jnp.concatenate([np.eye(3)[None], rotations[: count - 1]]))[rows]
    chords = rotate(starts, chords)
    origins = compose(jnp.asarray(np.arange(count) < pieces[:, None], float), chords[:count])
    return origins + chords[count:], compose(starts[count:], rotations[count:])


class _Sections(NamedTuple):
    """The base of each segment, with actuators whose push changes with the strain."""

    law: SectionLaw
    pistons: Array  # (S, 6): their stress
    actuations: tuple[Actuation, ...]
    pressures: Array  # (C,) [Pa]
    scale: Array  # (S, 6): on a change of strain, in judging its size

    def response(self, strain: Array) -> tuple[Array, Array]:
        """The stress (S, 6) that is out of balance, and its derivative (S, 6, 6)."""
        stress, stiffness = self.law.response(strain)
        for actuation in self.actuations:
            added = actuation.response(strain - self.law.rest_strain, self.pressures)
            stress, stiffness = stress + added.stress, stiffness + added.by_strain
        return stress - self.pistons, stiffness


class _Iterate(NamedTuple):
    strain: Array  # (S, 6)
    step: Array  # (S, 6): the last one taken
    slope: Array  # (S,): of the energy along it, at its start
    radius: Array  # (S,): of the trust region
    size: Array  # of the longest Newton step that was cut to that
    stable: Array  # whether every section was, where the last step started
    iteration: Array


@jax.custom_jvp
def _strain_by_newton(sections: _Sections, guess: Array) -> Array:
    """(S, 6), by a trust-region Newton method. NaN if no strain is stable."""

    def length(step: Array) -> Array:
        return jnp.abs(sections.scale * step).max(1)

    def newton(last: _Iterate) -> _Iterate:
        excess, stiffness = sections.response(last.strain)
        # On the way a section may be unstable, as a helical tube is before it has twisted.
        step, stable = _solve_made_definite(stiffness, -excess)
        size, taken = length(step), length(last.step)
        # A muscle that goes slack or a stop that closes could make full steps go to and fro.
        overshot = (excess * last.step).sum(1) > -_OVERSHOOT * last.slope
        radius = jnp.where(overshot & (taken > _TOLERANCE), taken / 2, 1.5 * last.radius)
        radius = jnp.minimum(radius, _LONGEST_STEP)
        step *= (radius / jnp.maximum(size, radius))[:, None]
        slope = (excess * step).sum(1)
        strain, count = last.strain + step, last.iteration + 1
        return _Iterate(strain, step, slope, radius, size.max(), stable.all(), count)

    def unfinished(last: _Iterate) -> Array:
        return (last.size > _TOLERANCE) & (last.iteration < _NEWTON_STEPS)

    none = jnp.zeros(len(guess))
    scalars = jnp.array(np.inf), jnp.array(False), jnp.array(0)
    start = _Iterate(guess, 0 * guess, none, none + _LONGEST_STEP, *scalars)
    found = jax.lax.while_loop(unfinished, newton, start)
    solved = (found.size <= _TOLERANCE) & found.stable & (found.strain[:, 5] > -1).all()
    return jnp.where(solved, found.strain, jnp.nan)


@_strain_by_newton.defjvp
def _strain_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """By the implicit function theorem."""
    strain = _strain_by_newton(*primals)
    (_, stiffness), (change, _) = jax.jvp(lambda s: s.response(strain), primals[:1], tangents[:1])
    return strain, _solve_made_definite(stiffness, -change)[0]


def _solve_made_definite(matrices: Array, vectors: Array) -> tuple[Array, Array]:
    """(S, 6) solutions, and whether each of the (S, 6, 6) matrices is positive definite.

    It is Gauss-Jordan elimination, which at this size is several times quicker than LAPACK. A
    negative pivot is taken as positive, so that a Newton step still goes downhill.
    """
    pivots = []
    for row in range(6):
        pivots.append(matrices[:, row, row])
        size = jnp.abs(pivots[-1])[:, None]
        factors = jnp.where(np.eye(6, dtype=bool)[row], size - 1, matrices[:, :, row]) / size
        vectors = vectors - factors * vectors[:, row, None]
        matrices = matrices - factors[:, :, None] * matrices[:, None, row]
    return vectors, (jnp.stack(pivots, axis=1) > 0).all(1)


def _mean_curvature_factors(taper: Array) -> Array:
    """(S, 6): from the strain at a segment's base to its mean.

    With no load a tapered segment's curvature goes as one over its size, whose mean is a logarithm.
    """
    change = taper - 1
    slight = jnp.abs(change) < 1e-4
    safe = jnp.where(slight, 1.0, change)
    return lever_factors(jnp.where(slight, 1 - change / 2 + change**2 / 3, jnp.log1p(safe) / safe))


@jax.tree_util.register_static
class _StaticStations(tuple):
    """Stations, as a part of a pytree's structure."""


class _Continuation(NamedTuple):
    """The equilibrium is cheap, so the corrector finds it afresh and no step is too long."""

    arcs: _Arcs
    pistons: Array  # (S, 6, C): their stress for each pascal
    stations: Stations

    def size(self, dq: Array) -> Array:
        return jnp.zeros(())

    def _equilibrium(self, pressures: Array, guess: Array) -> tuple[Array, Array]:
        return self.arcs.equilibrium(pressures, rotate(self.pistons, pressures), guess)

    def near(self, q: Array, pressures: Array) -> tuple[Corrected, Array]:
        """With poses along the arcs, before those of the stations."""
        q, status = self._equilibrium(pressures, q)
        samples = tuple((2 * i, float(at)) for i in range(len(q)) for at in _POINTS)
        poses = _poses(self.arcs.lengths, q, (*samples, *self.stations))
        return Corrected(q, jnp.where(status == Status.SOLVED, 0.0, jnp.nan), *poses), pressures

    def correct(self, tangent: Tangent, near: tuple[Corrected, Array]) -> Corrected:
        (q, size, positions, rotations), count = near[0], len(self.stations)
        return Corrected(q, size, positions[-count:], rotations[-count:])

    def tangent(self, near: tuple[Corrected, Array]) -> Tangent:
        """A section moves all that lies beyond it, so derivatives are integrals along the arcs."""
        (q, _, positions, rotations), pressures = near
        slopes, count = jax.jacfwd(lambda p: self._equilibrium(p, q)[0])(pressures), len(q)
        marks = [(piece % (2 * count), share) for piece, share in self.stations]
        # For each station, the share of each arc that lies before it.
        covered = [
            [at if piece == 2 * i else 1.0 * (piece > 2 * i) for i in range(count)]
            for piece, at in marks
        ]
        weights = partial_weights(_POINTS, np.ravel(covered)).reshape(len(marks), -1)
        on_arcs, at_stations = slice(-len(marks)), slice(-len(marks), None)

        rates = jnp.repeat(slopes * self.arcs.lengths[:, :1, None], len(_POINTS), axis=0)
        turning = apply_to_columns(rotations[on_arcs], rates[:, :3])
        stretching = rotations[on_arcs, :, 2:] * rates[:, 5:]
        moving = stretching + jnp.cross(positions[on_arcs, :, None], turning, axis=1)
        turns, moves = (
            compose(jnp.asarray(weights), part.reshape(len(part), -1)).reshape(len(marks), 3, -1)
            for part in (turning, moving)
        )
        return Tangent(
            slopes, moves - jnp.cross(positions[at_stations, :, None], turns, axis=1), turns
        )
