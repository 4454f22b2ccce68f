"""Calibration: from rough geometry and logs to a fitted arm."""

import dataclasses
import math
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from continuum.arm.description import Arm
from continuum.bounds import Bounds
from continuum.calibration import diagnosis, stages, verdict
from continuum.calibration.declaration import RESIDUAL, Context, Setup, Space
from continuum.calibration.estimates import Estimate, estimates_of
from continuum.calibration.hoses import HoseSearch, possible_hoses
from continuum.calibration.instruments import Regulator, fit_regulator
from continuum.calibration.modal import Modes, Tuning, modes_about
from continuum.calibration.numerics import align, rms
from continuum.calibration.parameters import PARAMETERS
from continuum.calibration.predictor import Predictor, at_rest
from continuum.calibration.preparation import driven_channels, on_one_clock, prepared
from continuum.calibration.record import arm_of, with_sensors
from continuum.calibration.samples import Excerpt, Samples, excerpts_of, names_of, samples_of
from continuum.calibration.scoring import Comparison
from continuum.calibration.sensors import Sensors, simulated
from continuum.calibration.solver import Trial
from continuum.calibration.tracks import Layout
from continuum.errors import CalibrationError, SoftarmWarning, warn
from continuum.files.log import Log
from continuum.models import Model, body_of
from continuum.models.build import model as build_model

_SAMPLES, _QUICK_SAMPLES = 440, 260  # that are fitted
_SIMULATIONS = 3  # the most for one defect correction
_LEAST_LAW = 0.03  # of the narrowest range: the pressure law's knots spread over this at least
_TICKS_A_PERIOD, _TICK_RANGE = 16, (0.005, 0.02)  # of the drive's clock, for the lowest mode [s]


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
    gauge: bool = False,
    progress: Callable[[float], None] | None = None,
) -> Fit:
    """Fit the arm to logs of times, pressures and tip positions, all in one world frame.

    Further markers and orientations are used too, and an angle will do in place of the tip. Any
    earlier calibration is replaced. A `quick` fit takes fewer samples, and is less exact.
    `gauge` vouches for pressures that look absolute. `progress` is told the share that is done.

    Raises CalibrationError, with the likely cause, where the fit must not be used.
    """
    report = progress or (lambda _: None)
    rough = arm.uncalibrated()
    # Until the hoses are mapped, a channel may feed any chamber.
    lower, upper = rough.bounds.lower.min(initial=0), rough.bounds.upper.max(initial=0)
    widest = Bounds(np.full(arm.channels, lower), np.full(arm.channels, upper))
    logs, layout = prepared(rough, logs, widest, gauge)
    given = excerpts_of(logs, rough.rig_bounds)
    excerpts = [on_one_clock(part, layout) for part in given]
    source = names_of(excerpts)
    driven, regulator = driven_channels(excerpts, rough.rig_bounds), fit_regulator(excerpts)
    stamped = regulator is not None and all(
        part is same and part.log.tip_times is not None and part.log.stamped
        for part, same in zip(excerpts, given, strict=True)
    )
    count = _QUICK_SAMPLES if quick else _SAMPLES
    start = first_predictor(rough, excerpts, layout, regulator)
    rows, samples = start.samples, start.samples.take(count)
    training = ~samples.held_out
    report(0.1)

    trained = start._replace(samples=samples.take(count, training))
    search = HoseSearch(trained, Context(rough, rough.hoses, driven, stamped), source)
    report(0.25)
    first = search.best(lambda share: report(0.25 + 0.2 * min(share, 1)))
    trial = stages.with_frequency_scan(stages.with_all_samples(first, samples), training)
    report(0.55)

    models: list[Model] = []

    def simulate(trial: Trial) -> np.ndarray:
        """In the structure of the first model, so that nothing is compiled again."""
        fitted, readings = arm_of(trial, regulator), []
        models.append(own := _quiet_model(fitted))
        model = dataclasses.replace(models[0], body=own.body, drive=own.drive, frame=own.frame)
        for index, (log, program, _) in enumerate(excerpts):
            when = rows.time[rows.excerpt == index]
            readings.append(simulated(fitted, model, layout, log.times, program, when))
        return np.vstack(readings)

    trial = stages.with_early_correction(trial, rows, simulate, 2 * _SIMULATIONS)
    trial, scales, last = stages.with_parts(trial, training)
    report(0.7)
    trial, predicted = stages.with_defect_correction(trial, scales, rows, simulate, _SIMULATIONS)
    report(0.85)
    trial, predicted = stages.against_the_files_stiffness(trial, predicted, scales, rows, simulate)
    if (whole := stages.with_last_parts(trial, training, last)) is not trial:
        predicted = simulate(whole)
    report(0.95)
    trial = stages.with_last_parts(stages.refit(trial, True, scales), True, last)

    comparisons = _comparisons(excerpts, rows, predicted, layout)
    after = rms(np.concatenate([each.distances[each.marked] for each in comparisons]))
    before = _error_before(start) / layout.unit
    report(1.0)

    final = with_sensors(arm_of(trial, regulator), arm, excerpts, trial, samples)
    scales |= last
    parts = {part: part in scales for part in (*stages.optional_parts(trial.prior), RESIDUAL)}
    estimates = estimates_of(trial, trial.prior.widths(scales), regulator)
    fit = Fit(final, before, after, layout.measure, parts, estimates, regulator, comparisons)

    unexplained = verdict.unexplained_share(comparisons)
    fault = verdict.fault_of(final, unexplained)
    if (fault or unexplained > verdict.IMPERFECT) and search.is_reversed(first):
        fault = diagnosis.kind_for_reversed(rough)
    elif layout.oriented and not final.fit.orientation_frame:
        twist = diagnosis.kind_for_twist(trial, samples.readings)
        if twist and (fault or unexplained > verdict.POOR):
            fault = twist
        elif twist:  # the tip is right, as on the axis of a wrist
            warn(twist)
    if fault:
        raise CalibrationError(f"{source}: {fault}", fit)
    verdict.warn_of_doubts(final, unexplained)
    return fit


def first_predictor(
    arm: Arm, excerpts: list[Excerpt], layout: Layout, regulator: Regulator | None
) -> Predictor:
    """For the arm as its file has it, at every usable row of the excerpts."""
    elastic, pendulum = body_of(arm).fundamental_mode()
    period = math.tau / math.sqrt(elastic + abs(pendulum))
    tick = float(np.clip(period / _TICKS_A_PERIOD, *_TICK_RANGE))
    rows = samples_of(excerpts, layout, arm.rig_bounds, tick, arm.length)
    # Each of the file's channels starts near the mean of the hoses that might feed it.
    possible = possible_hoses(rows.program, arm.bounds)
    start, space, modes = starting_point(
        arm, layout, rows.program.mean(0) @ possible / possible.sum(0)
    )
    least = _LEAST_LAW * arm.bounds.span.min()
    for key, side in (("fitted_up_to", 1), ("fitted_down_to", -1)):
        farthest = np.quantile(side * rows.program, 0.999, axis=0).max()
        start = start.replaced(f"drive.{key}", side * np.round(max(farthest, least)))
    if regulator:
        start = start.replaced("drive.regulator_lag", np.array(regulator.lag))
        start = start.replaced("drive.delay", np.array(regulator.delay))
    return Predictor(start, layout, space, rows, modes, np.zeros(len(rows.time), int), periods=0.7)


def starting_point(
    arm: Arm, layout: Layout, pressure: np.ndarray | float
) -> tuple[Setup, Space, Modes]:
    """The arm as its file has it, its parameters, and its modes near `pressure` [Pa].

    It also compiles most of what a fit runs, so it may be called ahead of one.
    """
    model, markers = build_model(arm), len(layout.markers)
    start = Setup(model, Sensors.of(layout, arm), model.drive)
    parameters = [each for each in PARAMETERS if each.suits(arm)]
    space = Space(parameters, segments=len(arm.chain), channels=arm.channels, markers=markers)
    # Slightly uneven, so that an arm that buckles has a way to fall.
    typical = pressure + np.linspace(0, 100, arm.channels)[None]
    with ThreadPoolExecutor(1) as pool:  # compiling the two side by side saves seconds
        pool.submit(at_rest, space, np.zeros(space.size), start, layout, typical)
        return start, space, modes_about(model, typical)


def _quiet_model(arm: Arm) -> Model:
    with warnings.catch_warnings(action="ignore", category=SoftarmWarning):  # all said already
        return build_model(arm)


def _comparisons(
    excerpts: list[Excerpt], rows: Samples, predicted: np.ndarray, layout: Layout
) -> list[Comparison]:
    pressures = rows.sampled(rows.program, -rows.tick / 2)
    tracks = (readings[:, layout.first] / layout.unit for readings in (rows.readings, predicted))
    columns = rows.time, pressures, *tracks, rows.held_out
    return [
        Comparison(part.log.source, *(column[rows.excerpt == index] for column in columns))
        for index, part in enumerate(excerpts)
        if index in rows.excerpt
    ]


def _error_before(start: Predictor) -> float:
    """By the fast predictor, as the error is far larger than what that leaves out [m]."""
    rows = start.samples
    held = rows._replace(weight=np.ones(len(rows.time))).take(160, rows.held_out)
    plain = start._replace(samples=held, pose=np.zeros(len(held.time), int), periods=np.inf)
    found = plain.unfitted(plain.equivalent(held.program, Tuning(1.0, 1.0, 0.0)))
    ours, theirs = (np.nan_to_num(each.readings[:, plain.layout.first]) for each in (found, held))
    if found.solved.any() and not plain.layout.bends_toward:
        rotation, origin, *_ = align(ours[found.solved], theirs[found.solved])
        ours = ours @ rotation.T + origin
    distances = np.linalg.norm(ours - theirs, axis=1)
    return rms(np.where(found.solved, distances, start.start.model.length))
