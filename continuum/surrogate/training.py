"""Training a segment's law, so that the rod with it ends up where the solid does.

The loss holds the errors of the poses and of their derivatives in each load: Sobolev training
(Czarnecki et al. 2017). With a Gaussian prior on the parameters theta, and a penalty that keeps the
law convex, it is a sum of squares |r|^2. Levenberg-Marquardt steps minimise it:
(J^T J + damping D) dtheta = -J^T r, where J comes from the adjoint of each equilibrium.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.arm.actuators import PneuNet
from continuum.arm.description import Arm
from continuum.cores import cores
from continuum.mechanics.body import body_of
from continuum.mechanics.state import Status
from continuum.precision import jit64
from continuum.rod.equations import Equations, equations_of
from continuum.rod.grid import Grid, Resolution, grid
from continuum.rod.learned import Weights
from continuum.rod.statics import equilibrium
from continuum.surrogate.network import Network, network_for
from continuum.surrogate.samples import HEIGHTS, PERTURBATION, SegmentSamples

# Errors are in lengths of the segment. Its end's turn moves all beyond it. Places on the way count
# for little, as a bulging section has no true axis.
_OUTPUTS = np.repeat([0.07, 0.07, 0.07, 1.0, 2.0], 3)
_PRIOR = 1e-3  # the error that a parameter must save, to stray by its prior
_SOFTEST = 0.02  # of the plain rod's stiffness: the law is kept convex, so it has one equilibrium
_CONVEXITY = 0.03  # the weight of that against the errors


class _Schedule(NamedTuple):
    stages: tuple[tuple[float, int], ...]  # the share of the samples, gentlest first; iterations
    damping: float  # at the start of each
    stride: float  # a derivative's error counts as its effect over this share of the load's range
    outlier: float | None = None  # beyond this, an error counts for less


_USUAL = _Schedule(((0.3, 8), (0.6, 10), (1.0, 60)), 1e-2, 0.15)
# Its derivatives jump where its layer goes slack or its walls meet, and no smooth law follows that.
# Curled up under a load it may have two equilibria, and one such state must not stall the rest.
# Its gentle states say little of the rest, so it takes all at once, in short steps.
_PNEUNET = _Schedule(((1.0, 300),), 1e3, 0.03, 0.01)


class _Segment(NamedTuple):
    body: Any
    hyperelastic: Any
    grid: Grid
    network: Network

    def rod(self, theta: Array, gravity: Array, force: Array, lever: Array) -> Equations:
        body = self.body._replace(gravity=gravity)
        rod = equations_of(body, self.hyperelastic, self.network.weights(theta), self.grid)
        # A dead load acts at its node's centroid, so moving the last one gives the force its lever.
        return rod._replace(
            dead_load=rod.dead_load.at[-1].add(force), centroid=rod.centroid.at[-1].set(lever)
        )


def _outputs(positions: Any, rotation: Any, reference: Any, length: Any) -> Array:
    """(15,): positions in lengths, and the end's turn from `reference`."""
    turn = rotation @ reference.T
    axis = (turn - turn.T)[np.array([2, 0, 1]), np.array([1, 2, 0])]
    return jnp.append(positions / length, axis / jnp.sqrt(jnp.maximum(1 + jnp.trace(turn), 1e-6)))


@jit64
def _state_errors(segment: _Segment, theta: Array, state: SegmentSamples, guess: Array) -> Any:
    """For a state and its neighbours: errors (k, 15), their jacobian, its q and its strains."""
    length, reference = segment.body.length[0], state.rotation[0]

    def one(guess: Array, row: Any) -> Any:
        loads = row.gravity, row.force, row.lever
        rod = segment.rod(theta, *loads)
        q, status = equilibrium(rod, row.pressures, guess)
        at, nodes = rod.kinematics(q), segment.grid.stations
        error = _outputs(rod.positions(at)[nodes], at.rotation[-1], reference, length)
        error -= _outputs(row.positions, row.rotation, reference, length)

        moves, turns = rod.jacobians(at, nodes)
        by_q = jnp.vstack([moves.reshape(-1, len(q)) / length, turns[-1]])
        adjoints = rod.factorise(rod.stiffness_matrix(at, row.pressures)).solve(by_q.T).T
        _, pull = jax.vjp(lambda x: segment.rod(x, *loads).residual(at, row.pressures), theta)
        error = jnp.where(status == Status.SOLVED, error, jnp.nan)
        return q, (error, -jax.vmap(pull)(adjoints)[0], q, at.strain[segment.grid.gauss])

    errors, jacobian, coordinates, strains = jax.lax.scan(one, guess, state)[1]
    return errors, jacobian, coordinates[0], strains[0, 0]


@jit64
def _nonconvexity(segment: _Segment, theta: Array, strains: Array, pressures: Array) -> Any:
    """How far short of convex the law is at each of (m, points, 6) strains, and the jacobian."""

    def shortfall(theta: Array, strain: Array, effective: Array) -> Array:
        rod, nodes = segment.rod(theta, *jnp.zeros((3, 3))), segment.grid.gauss[0]
        tangent = rod.response(strain[segment.grid.among_gauss], effective).by_strain[nodes]
        size = jnp.sqrt(jnp.diagonal(rod.law.small_strain_stiffness()[nodes], axis1=1, axis2=2))
        least = jnp.linalg.eigvalsh(tangent / size[:, None] / size[:, :, None])[:, 0]
        return _SOFTEST * jax.nn.softplus(-least / _SOFTEST).mean()

    return jax.lax.map(lambda x: jax.value_and_grad(shortfall)(theta, *x), (strains, pressures))


class _Fit(NamedTuple):
    theta: np.ndarray
    loss: float
    residuals: np.ndarray
    jacobian: np.ndarray
    coordinates: np.ndarray  # of each state
    strains: np.ndarray


class Trainer:
    def __init__(self, arm: Arm, pressure: float) -> None:
        """`arm` is one segment alone, sampled up to `pressure` [Pa] either way."""
        network, self.first, self.prior_std = network_for(arm, pressure)
        is_pneunet = isinstance(arm.chain[0].chambers, PneuNet)
        self.schedule = _PNEUNET if is_pneunet else _USUAL
        # A CAD body's cavities may each act on a short stretch of it.
        self.degree = min(4 + arm.channels, 10) if arm.cad else 0
        if (
            is_pneunet
        ):  # its strain changes so much along it that a coarser rod would bend otherwise
            self.degree = 8
        resolution = Resolution(max(self.degree, 4), max(self.degree, 4) + 3, False)
        nodes = grid((resolution,), tuple((0, height) for height in HEIGHTS))
        hyperelastic = np.array([float(arm.chain[0].solid.hyperelastic)])
        self.segment = _Segment(body_of(arm.beneath_surrogate()), hyperelastic, nodes, network)
        self.straight = np.zeros(nodes.basis.shape[-1])

    def train(self, samples: SegmentSamples, progress: Callable[[float], None]) -> np.ndarray:
        """The fitted theta."""
        turned = np.linalg.norm(samples.rotation[:, 0] - np.eye(3), axis=(1, 2))
        sizes = np.abs(samples.pressures)
        pressed = sizes[:, 0].max(1, initial=0) / sizes.max(initial=1)
        order, theta, done = np.argsort(turned + pressed), self.first, 0
        for share, iterations in self.schedule.stages:
            chosen = _rows(samples, order[: max(round(share * len(order)), 2)])
            for fit in self._descend(chosen, theta, iterations):
                theta, done = fit.theta, done + 1
                progress(done / sum(count for _, count in self.schedule.stages))
        return theta

    def weights(self, theta: np.ndarray) -> Weights:
        return jit64(self.segment.network.weights)(theta)

    def distances(self, theta: np.ndarray, samples: SegmentSamples) -> np.ndarray:
        """(n,): of the rod's end from the solid's, solved from straight [m]. NaN if unsolved."""
        states = (_rows(samples, index) for index in range(len(samples.force)))
        ends = [_state_errors(self.segment, theta, s, self.straight)[0][0, 9:12] for s in states]
        return np.linalg.norm(np.reshape(ends, (-1, 3)), axis=1) * self.segment.body.length[0]

    def _descend(
        self, samples: SegmentSamples, theta: np.ndarray, iterations: int
    ) -> Iterator[_Fit]:
        best, damping = self._evaluate(samples, theta, None), self.schedule.damping
        for _ in range(iterations):
            normal = best.jacobian.T @ best.jacobian + damping * np.diag(self.prior_std**-2.0)
            step = np.linalg.solve(normal, best.jacobian.T @ best.residuals)
            trial = self._evaluate(samples, best.theta - step, best)
            better = trial.loss < best.loss
            best, damping = (trial, damping / 2) if better else (best, damping * 5)
            yield best

    def _evaluate(self, samples: SegmentSamples, theta: np.ndarray, near: _Fit | None) -> _Fit:
        def state(index: int) -> Any:
            guess = near.coordinates[index] if near else self.straight
            return _state_errors(self.segment, theta, _rows(samples, index), guess)

        with ThreadPoolExecutor(cores()) as threads:
            found = list(threads.map(state, range(len(samples.force))))
        errors, jacobian, coordinates, strains = map(np.array, zip(*found, strict=True))
        failed = ~np.isfinite(jacobian).all((1, 2, 3)) | np.isnan(errors).any((1, 2))
        errors[failed], jacobian[failed], coordinates[failed], strains[failed] = 1.0, 0.0, 0.0, 0.0

        # Near ballooning a derivative is huge, and holds only over a short stride.
        rates = (
            np.linalg.norm(samples.rotation - samples.rotation[:, :1], axis=(2, 3)) / PERTURBATION
        )
        weights = (self.schedule.stride / PERTURBATION / np.hypot(1, rates / 2))[
            ..., None
        ] * _OUTPUTS
        weights[:, 0] = _OUTPUTS
        errors[:, 1:] -= errors[:, :1]
        jacobian[:, 1:] -= jacobian[:, :1]
        excess = 0.0
        if outlier := self.schedule.outlier:  # Cauchy's loss, by reweighting, and what that leaves
            squares = ((errors * weights) ** 2).sum(-1) / outlier**2
            weights /= np.sqrt(1 + squares)[..., None]
            excess = outlier**2 * (np.log1p(squares) - squares / (1 + squares)).sum()

        soft, soft_jacobian = self._convexity(samples, theta, strains)
        residuals = [
            (errors * weights).ravel(),
            soft,
            _PRIOR * (theta - self.first) / self.prior_std,
        ]
        jacobian = (jacobian * weights[..., None]).reshape(-1, len(theta))
        jacobian = np.vstack([jacobian, soft_jacobian, np.diag(_PRIOR / self.prior_std)])
        joined = np.concatenate(residuals)
        return _Fit(theta, joined @ joined + excess, joined, jacobian, coordinates, strains)

    def _convexity(
        self, samples: SegmentSamples, theta: np.ndarray, strains: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Away from equilibrium too: a solver starts straight, and a moving arm overshoots."""
        random = np.random.default_rng(0)
        own, other = random.integers(len(strains), size=(2, 256))
        other = np.where(np.arange(256) % 2, own, other)
        probes = strains[other] * random.uniform(-0.1, 1.3, (256, 1, 1))
        found = _nonconvexity(self.segment, theta, probes, samples.pressures[own, 0])
        soft, jacobian = (_CONVEXITY * np.nan_to_num(part) for part in found)
        return soft, jacobian


def _rows(samples: SegmentSamples, index: Any) -> SegmentSamples:
    return SegmentSamples._make(column[index] for column in samples)
