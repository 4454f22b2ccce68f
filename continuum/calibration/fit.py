"""Calibration: from rough geometry and logs to a fitted arm."""

import dataclasses
import math
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np

from continuum.arm.description import Arm
from continuum.calibration.data.excerpts import Excerpt, excerpts_of
from continuum.calibration.data.noise import rms
from continuum.calibration.data.preparation import prepared
from continuum.calibration.data.samples import Samples, driven_channels, names_of, samples_of
from continuum.calibration.data.tracks import Layout
from continuum.calibration.estimates import Estimate, estimates_of, regulator_estimates
from continuum.calibration.fitting import stages
from continuum.calibration.fitting.first_guess import align
from continuum.calibration.fitting.priors import OPTIONAL, RESIDUAL
from continuum.calibration.fitting.record import calibration_of
from continuum.calibration.fitting.search import HoseSearch
from continuum.calibration.fitting.solver import Trial
from continuum.calibration.instruments.regulator import Regulator, fit_regulator
from continuum.calibration.instruments.sensors import latency_of, with_sensors
from continuum.calibration.prediction.acting import at_samples
from continuum.calibration.prediction.parameters import Space
from continuum.calibration.prediction.predictor import Predictor, at_rest, swing_of
from continuum.calibration.prediction.sensors import unplaced
from continuum.calibration.prediction.simulation import simulated
from continuum.calibration.prediction.swing import Swing
from continuum.calibration.scoring import Comparison
from continuum.errors import SoftarmWarning, warn
from continuum.files.log import Log
from continuum.models.base import Model
from continuum.models.build import model as build_model
from continuum.models.rod.sizing import slowest_swing

_EFFORT, _QUICK_EFFORT = (440, 3), (260, 1)  # the samples that are fitted, and the most simulations
_NEGLIGIBLE = 3e-4  # of the arm's length
_ASTRAY = math.radians(45)
_SMALL_DEFECT = 0.25  # of the fit's own error: less than this is not worth another simulation


class Fit(NamedTuple):
    """Errors are RMS, from pressures alone, on data kept out of the fit, with outliers set aside.

    They are distances of the tip [m], or errors of the angle [rad] where that is the `measure`.
    """

    arm: Arm  # fitted to all the data
    error_before: float  # of the given arm, once moved rigidly into the measured frame
    error_after: float
    measure: str  # "tip" or "angle"
    parts: dict[str, bool]  # each optional part of the model, and whether the logs support it
    estimates: list[Estimate]
    regulator: Regulator | None  # where a log has both commands and measured pressures
    comparisons: list[Comparison]  # simulated before the held-out data joined the fit


def calibrate(
    arm: Arm,
    logs: Log | Sequence[Log],
    *,
    quick: bool = False,
    progress: Callable[[float], None] | None = None,
) -> Fit:
    """Fit the arm to logs of times, pressures and tip positions, all in one world frame.

    Further markers and orientations are used too, and an angle will do in place of the tip. Any
    earlier calibration is replaced. A `quick` fit takes about half the time, and is less exact.
    `progress` is told the share that is done.
    """
    report = progress or (lambda _: None)
    rough = arm.uncalibrated()
    # Until the hoses are mapped, a channel may feed the strongest chamber.
    logs, layout = prepared(rough, logs, np.full(arm.channels, rough.limits.max(initial=0)))
    excerpts = excerpts_of(logs, rough.rig_limits)
    driven, regulator = driven_channels(excerpts, rough.rig_limits), fit_regulator(excerpts)
    stamped = regulator is not None and all(
        log.tip_times is not None and log.stamped for log in logs
    )
    count, simulations = _QUICK_EFFORT if quick else _EFFORT
    start, rows = _start(rough, excerpts, layout, regulator, count)
    samples = start.samples
    training, first = ~samples.held_out, layout.first
    report(0.1)

    trained = dataclasses.replace(start, samples=samples.take(count, training))
    search = HoseSearch(rough, trained, driven, stamped, names_of(excerpts))
    report(0.25)
    _, hoses, trial = search.best(lambda share: report(0.25 + 0.2 * min(share, 1)))
    trial = stages.in_tune(stages.widened(trial, samples), training)
    report(0.55)
    trial, scales = stages.with_parts(trial, training)
    report(0.7)

    def fitted(trial: Trial) -> Arm:
        fit = calibration_of(trial, hoses, driven, latency_of(excerpts), regulator)
        return rough.model_copy(update={"calibration": fit})

    model, picked = None, np.searchsorted(rows.place, samples.place)
    for left in range(simulations)[::-1]:
        model = _model_of(fitted(trial), like=model)
        predicted = _simulate(fitted(trial), model, excerpts, rows, layout)
        defect = np.nan_to_num(predicted[picked] - trial.prediction.readings)
        change = (defect - trial.predictor.defect)[:, first]
        predictor = dataclasses.replace(trial.predictor, defect=defect)
        if rms(defect[:, first]) > 0.5 * rms(trial.errors[:, first]):
            # The errors were the quick predictor's own, so the model is not in doubt.
            predictor = dataclasses.replace(predictor, slack=0.0)
        trial = dataclasses.replace(trial, predictor=predictor)
        report(0.95 - 0.08 * left)
        small = _SMALL_DEFECT * trial.weights(training).noise + _NEGLIGIBLE * arm.length
        if not left or rms(change) < small:
            break
        trial = stages.refit(trial, training, scales)
    everything = np.ones_like(training)
    trial = stages.refit(trial, everything, scales)

    comparisons = _comparisons(excerpts, rows, predicted, layout)
    after = rms(np.concatenate([each.distances[each.marked] for each in comparisons]))
    before = _error_before(search, rows) / layout.unit
    report(1.0)

    final = with_sensors(fitted(trial), arm, excerpts, trial, samples)
    _warn_of_doubts(final, after * layout.unit / rows.readings[:, first].std(0).sum())
    parts = {part: part in scales for part in (*OPTIONAL, RESIDUAL)}
    estimates = estimates_of(trial, trial.prior.widths(scales), driven)
    estimates += regulator_estimates(regulator)
    return Fit(final, before, after, layout.measure, parts, estimates, regulator, comparisons)


def _warn_of_doubts(arm: Arm, unexplained: float) -> None:
    """`unexplained` is the held-out error, as a share of the motion."""
    channels = {f"p{index}": channel for index, channel in enumerate(arm.fit.channels, 1)}
    if idle := ", ".join(name for name, fit in channels.items() if not fit.identified):
        warn(f"the logs hardly move {idle}, so only what all channels share is fitted for them.")
    if astray := ", ".join(name for name, fit in channels.items() if abs(fit.turn) > _ASTRAY):
        warn(
            f"the fit has {astray} push far from its chamber's direction, so the hose map is in "
            "doubt. Check the chambers' angles, or log each channel alone over its range."
        )
    if abs((scale := np.mean([segment.length for segment in arm.fit.segments])) - 1) > 0.12:
        warn(
            f"the arm measures {scale:.0%} of its file's length. Check that length, the unit of "
            "the positions, and the size of any printed marker."
        )
    if unexplained > 0.3:
        warn(
            "the fit explains little of the motion. Check that pressures and positions share one "
            "clock, and that the mount and units are right."
        )


def _start(
    arm: Arm, excerpts: list[Excerpt], layout: Layout, regulator: Regulator | None, count: int
) -> tuple[Predictor, Samples]:
    """The predictor for the arm as its file has it, and every usable row of the excerpts."""
    model = jax.device_get(build_model(arm))
    elastic, pendulum = slowest_swing(model.body)
    tick = float(np.clip(math.tau / math.sqrt(elastic + abs(pendulum)) / 16, 0.005, 0.02))
    rows = samples_of(excerpts, layout, arm.rig_limits, tick, arm.length)
    samples = rows.take(count)
    highest = max(np.quantile(rows.program, 0.999, axis=0).max(), 0.03 * arm.limits.min())
    drive = model.drive._replace(fitted_up_to=np.round(highest))
    if regulator:
        drive = drive._replace(regulator_lag=regulator.lag, delay=regulator.delay)
    space = Space(len(arm.chain), arm.channels, len(layout.markers))
    swing, sensors = first_swing(model, layout, rows.program.mean()), unplaced(layout)
    pose = np.zeros(len(samples.time), dtype=int)
    return Predictor(model, drive, sensors, layout, space, samples, swing, pose, 0.7), rows


def first_swing(model: Model, layout: Layout, pressure: float) -> Swing:
    """Of the arm as its file has it, with every channel near `pressure` [Pa].

    It also compiles most of what a fit runs, so it may be called ahead of one.
    """
    channels = len(model.limits)
    space = Space(len(model.body.length), channels, len(layout.markers))
    unchanged = space.unpack(np.zeros(space.size))[0]
    # Slightly uneven, so that an arm that buckles has a way to fall.
    typical = pressure + np.linspace(0, 100, channels)
    with ThreadPoolExecutor(1) as pool:  # compiling the two side by side saves seconds
        pool.submit(at_rest, unchanged, model, unplaced(layout), layout, typical[None])
        return swing_of(model, unchanged, typical[None])


def _model_of(arm: Arm, like: Model | None) -> Model:
    """With the structure of a model much `like` it, so that nothing is compiled again."""
    with warnings.catch_warnings(action="ignore", category=SoftarmWarning):  # all said already
        model = build_model(arm)
    return dataclasses.replace(like or model, body=model.body, drive=model.drive, frame=model.frame)


def _simulate(
    arm: Arm, model: Model, excerpts: list[Excerpt], rows: Samples, layout: Layout
) -> np.ndarray:
    return np.vstack(
        [
            simulated(
                arm, model, layout, part.log.times, part.program, rows.time[rows.excerpt == index]
            )
            for index, part in enumerate(excerpts)
        ]
    )


def _comparisons(
    excerpts: list[Excerpt], rows: Samples, predicted: np.ndarray, layout: Layout
) -> list[Comparison]:
    pressures = at_samples(rows.program, rows, -rows.tick / 2)
    tracks = (readings[:, layout.first] / layout.unit for readings in (rows.readings, predicted))
    columns = rows.time, pressures, *tracks, rows.held_out
    return [
        Comparison(part.log.source, *(column[rows.excerpt == index] for column in columns))
        for index, part in enumerate(excerpts)
        if index in rows.excerpt
    ]


def _error_before(search: HoseSearch, rows: Samples) -> float:
    """By the quick predictor, as the error is far larger than what that leaves out [m]."""
    held = rows._replace(weight=np.ones(len(rows.time))).take(160, rows.held_out)
    plain = dataclasses.replace(
        search.rough, samples=held, pose=np.zeros(len(held.time), int), reach=np.inf
    )
    found = plain.at_rest(search.unchanged, plain.swung(held.program, 1.0, 1.0, 0.0))
    ours, theirs = (np.nan_to_num(each.readings[:, plain.layout.first]) for each in (found, held))
    if found.solved.any() and not plain.layout.bends_toward:
        rotation, origin, *_ = align(ours[found.solved], theirs[found.solved])
        ours = ours @ rotation.T + origin
    errors = ours - theirs
    return rms(np.where(found.solved, np.linalg.norm(errors, axis=1), search.arm.length))
