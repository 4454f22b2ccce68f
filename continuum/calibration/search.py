"""The search for the hose map, with a first fit on a few samples."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from continuum.arm.description import Arm
from continuum.calibration.first_guess import align, hose_candidates, moved_hoses, regress
from continuum.calibration.objective import Objective
from continuum.calibration.parameters import prior_widths
from continuum.calibration.samples import Samples
from continuum.calibration.timing import Timing, felt_pressures
from continuum.errors import InputError
from continuum.models.base import Model
from continuum.models.build import model as build_model

_SEARCH_SAMPLES = 64
_CANDIDATES = 24  # hose maps that are compared as they are
_FINALISTS = 3  # of those, the ones that get a short fit
_MOVED_HOSE_COST = 3.0  # in log posterior: between equal fits, hoses are where the file says


class Trial(NamedTuple):
    cost: float
    hoses: np.ndarray
    objective: Objective
    unknowns: np.ndarray


class HoseSearch:
    """Finds the hose map and a first fit, on a few samples."""

    def __init__(self, arm: Arm, training: Samples, driven: np.ndarray, source: str) -> None:
        self.arm, self.driven, self.widths = arm, driven, prior_widths(arm, training.stamped)
        model, highest = build_model(arm, "rod"), np.vstack(training.pressures).max(0)
        reached = np.where(driven & (highest > 0), highest, arm.limits)
        drive = model.drive._replace(fitted_up_to=jax.device_put(reached))
        self.model = dataclasses.replace(model, drive=drive)
        self.plain = Objective(self.model, self.widths)
        self.unchanged = self.plain.unpack(np.zeros(len(self.plain.scale)))

        # A linear fit is enough to find the lag roughly, and to set wild positions aside.
        tried = {lag: felt_pressures(training, Timing(lag)) for lag in (0.02, 0.1, 0.3, 1.0)}
        lag = min(tried, key=lambda lag: np.median(regress(tried[lag], training.tips)[1]))
        pressures = tried[lag]
        misfits = regress(pressures, training.tips)[1]
        sane = misfits <= 6 * np.median(misfits) + 1e-9
        self.slopes, misfits = regress(pressures[sane], training.tips[sane])
        _check_motion(training.tips[sane], misfits, arm.length, source)

        self.samples = training.take(sane, _SEARCH_SAMPLES)
        self.pressures = felt_pressures(self.samples, Timing(lag))
        # Slightly uneven, so that an arm that buckles has a way to fall.
        typical = np.mean(self.pressures) + np.linspace(0, 100, arm.channels)
        self.modelled = self.plain.predict(self.unchanged, typical[None]).by_pressure[0].T

    def aligned(self, hoses: np.ndarray) -> tuple[Model, float, float]:
        """The rough model with these hoses, moved onto the data; its scale and its misfit."""
        body = jax.device_get(self.model.body).with_hoses(hoses)
        found = self.plain.predict(self.unchanged, self.pressures[:, np.argsort(hoses)])
        good = found.solved if found.solved.any() else ~found.solved
        rotation, origin, scale, error = align(
            np.nan_to_num(found.tips[good]), self.samples.tips[good]
        )
        frame = self.model.frame._replace(
            rotation=jax.device_put(rotation), origin=jax.device_put(origin)
        )
        return jax.device_put(dataclasses.replace(self.model, body=body, frame=frame)), scale, error

    def trial(self, hoses: np.ndarray) -> Trial:
        model, scale, _ = self.aligned(hoses)
        objective = Objective(model, self.widths)
        softer = -np.log(np.clip(scale, 0.1, 3.0)) * np.ones(len(self.arm.chain))
        start = self.unchanged._replace(stiffness=softer)
        unknowns = np.concatenate([np.ravel(part) for part in start]) / objective.scale
        unknowns, cost = objective.minimise(self.samples, unknowns, rounds=2, evaluations=6)
        return Trial(cost + _MOVED_HOSE_COST * moved_hoses(hoses), hoses, objective, unknowns)

    def best_hoses(self, report: Callable[[float], None]) -> Trial:
        plain, *others = hose_candidates(self.slopes, self.modelled, self.driven, _CANDIDATES)
        # Maps that differ only by a turn of the whole arm fit equally. Keep the plainest of each.
        distinct: dict[str, np.ndarray] = {}
        for hoses in sorted([plain, *others], key=moved_hoses):
            distinct.setdefault(f"{self.aligned(hoses)[2]:.5e}", hoses)
        finalists = [distinct[key] for key in sorted(distinct, key=float)[:_FINALISTS]]
        trials = {}
        for hoses in [plain, *finalists]:
            if tuple(hoses) not in trials:
                trials[tuple(hoses)] = self.trial(hoses)
                report(len(trials) / (_FINALISTS + 3))
        best = min(trials.values(), key=lambda trial: trial.cost)
        # Chambers that pull the same way in neighbouring segments are the easiest to confuse.
        for _ in range(self.arm.channels):
            swaps = [hoses for hoses in self._likely_swaps(best) if tuple(hoses) not in trials]
            if not swaps:
                break
            trials[tuple(swaps[0])] = self.trial(swaps[0])
            best = min(trials.values(), key=lambda trial: trial.cost)
        return best

    def _likely_swaps(self, trial: Trial) -> list[np.ndarray]:
        """Swaps of two hoses after which both channels would be nearer their chambers' effect."""
        parameters = trial.objective.unpack(trial.unknowns)
        homes = self.arm.chamber_segments[trial.hoses]
        nominal = (self.modelled[trial.hoses, :2] @ [1, 1j]) * np.exp(
            (parameters.lever - parameters.stiffness)[homes]
        )
        actual = nominal * np.exp(parameters.strength + 1j * parameters.turn)
        with np.errstate(all="ignore"):
            distance = np.abs(np.log(actual[:, None] / nominal))
        gains = {
            (i, j): distance[i, i] + distance[j, j] - distance[i, j] - distance[j, i]
            for i, j in itertools.combinations(np.flatnonzero(self.driven), 2)
        }
        swaps = []
        for i, j in sorted((pair for pair in gains if gains[pair] > -0.3), key=lambda p: -gains[p]):
            swaps.append(trial.hoses.copy())
            swaps[-1][[i, j]] = trial.hoses[[j, i]]
        return swaps


def _check_motion(tips: np.ndarray, misfits: np.ndarray, length: float, source: str) -> None:
    travel = np.sqrt(tips.var(0).sum())
    if travel > 2 * length:
        raise InputError(
            f"{source}: the tip ranges over {travel * 1e3:.0f} mm RMS, on an arm of "
            f"{length * 1e3:g} mm. Check the units of the positions and of the arm file."
        )
    if travel < 2e-3 * length or np.sqrt(np.mean(misfits**2)) > 0.9 * travel:
        raise InputError(
            f"{source}: too little motion to fit: the tip moves {travel * 1e3:.2g} mm RMS, and "
            "hardly with the pressures. Check the air supply, the marker and the position unit."
        )
