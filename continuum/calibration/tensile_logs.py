"""A tensile tester's logs: one actuator, held straight at a few lengths while its pressure changes.

Here the length is the input and the force is the reading, the other way round from a free arm. So
an actuator that pushes on its grips cannot buckle, and one that is slack needs no pose of rest.
The strain is taken to be the same all along it.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.arm.actuators import Bellows, Muscles
from continuum.arm.description import Arm
from continuum.calibration.declaration import (
    ALWAYS,
    CORE,
    Context,
    Effect,
    Measured,
    Parameter,
    Prior,
    Setup,
    Space,
    applied,
)
from continuum.calibration.modal import Modes
from continuum.calibration.numerics import clusters, nearest
from continuum.calibration.parameters import OPTIONAL, PARAMETERS
from continuum.calibration.predictor import Predictor, Residuals, with_law_range
from continuum.calibration.preparation import driven_channels
from continuum.calibration.rest import AtRest
from continuum.calibration.samples import Excerpt, excerpts_of, names_of, samples_of
from continuum.calibration.sensors import Sensors
from continuum.calibration.solver import Trial, choose_scales, minimise
from continuum.calibration.tracks import Layout
from continuum.errors import InputError
from continuum.files.log import Log, hold_through_gaps
from continuum.models import Rod
from continuum.models.build import model as build_model
from continuum.precision import jit64

# The parameters that a held actuator shows.
_KEYS = (
    *("origin", "stiffness", "strength", "stretching", "closed_length", "fibre_angle"),
    *("braid_angle", "rubber", "friction", "friction_width", "slopes", "vacuum_slopes"),
    *("lag", "creep", "creep_time", "hysteresis", "hysteresis_width"),
)
_PARTS = {"ballooning": OPTIONAL["ballooning"]}
_SAMPLES, _REGIONS, _TICK = 440, 8, 0.005
_LEAST_TRAVEL = 2e-3  # of the length
_GRIP = 0.02  # of the length: how well a tester's zero is known, if it is the length's or at rest
# How far one actuator may be from the mean of its like: in strength, and in braid angle [rad].
_SCATTER = {"strength": 0.03, "braid_angle": 0.01}


def specimen_of(arm: Arm, log: Log) -> Arm:
    """What was in the grips: the arm's first segment, or else one of its muscles or bellows."""
    segment, count = arm.segments[0], log.program.shape[1]
    if len(arm.chain) == 1 and count == arm.channels:
        return arm
    table = next(iter(segment.chamber_tables), None)
    if count == 1 and isinstance(table, Muscles | Bellows):
        alone = {key: value for key, value in table if key not in ("angles", "channels")}
        # A stand-in for the body that is not there, far softer lengthwise than any actuator.
        body = {"axial": 1e-3, "bending": 1.0, "torsion": 1.0, "mass": 1e-3}
        own = {"length": segment.length, "radius": segment.outer_radius, "section": body}
        chambers = alone | {"count": 1, "offset": 0.0}
        return Arm.model_validate(
            {"mount": "weightless", "segments": [own | {"chambers": chambers}]}
        )
    if count != segment.chamber_count:
        raise InputError(
            f"{log.source}: is a tensile test with {count} pressure(s), but the arm's first "
            f"segment has {segment.chamber_count} chambers. Give a column for each, with 0 for "
            "one that is vented. Only a muscle or a bellows can be tested alone."
        )
    tables = tuple(each.model_copy(update={"channels": None}) for each in segment.chamber_tables)
    first = segment.model_copy(update={"repeat": 1, "chambers": tables})
    return Arm(mount="weightless", segments=(first,))


@functools.partial(jit64, static_argnames="parameters")
def _forces(
    entries: list[Array], start: Setup, inputs: tuple[Array, Array], parameters: tuple[Parameter]
) -> tuple[Array, Array, Array]:
    """The tension (n,) [N] at n pressures and positions, and its slopes in theta and pressure."""

    def tension(entries: list[Array], pressures: Array, position: Array) -> Array:
        model = cast(Rod, applied(parameters, entries, start).model)
        rod, length, stretch = (
            model.equations(),
            model.body.length[0],
            model.low_order_coordinates[4],
        )
        strain = (position - model.frame.origin[2] - model.length) / length
        at = rod.kinematics(jnp.zeros(rod.size).at[stretch].set(strain))
        return rod.residual(at, pressures)[stretch] / length

    def one(row: tuple[Array, Array]) -> tuple[Array, Array, Array]:
        force, (by_entry, by_pressure) = jax.value_and_grad(tension, (0, 1))(entries, *row)
        return force, jnp.concatenate([each.ravel() for each in by_entry]), by_pressure

    return jax.lax.map(one, inputs)


class HeldPredictor(Predictor):
    """Its readings are the force, and then the position, which it takes as given."""

    def residuals(
        self, theta: np.ndarray, wanted: np.ndarray, near: Residuals | None = None
    ) -> Residuals:
        effective, slopes, directions = self._drive_series(theta, wanted)
        series = np.concatenate([effective[:, None], slopes], axis=1)
        # A tick early, so that none of the next row's pressure is mixed in.
        series, measured = self.samples.sampled(series, self.samples.tick), self.samples.readings
        entries, inputs = self.space.split(theta, Effect.STATICS), (series[:, 0], measured[:, 1])
        found = _forces(entries, self.start, inputs, self.space.having(Effect.STATICS))
        force, by_theta, by_pressure = (self.layout.unit * each for each in found)
        jacobian = np.zeros((*measured.shape, len(theta)))
        jacobian[:, 0, self.space.columns(Effect.STATICS)] = by_theta
        for direction, change in zip(directions, series[:, 1:].swapaxes(0, 1), strict=True):
            direction.add_to(jacobian[:, 0], by_pressure * change)
        readings = np.column_stack([force, measured[:, 1]])
        rest = AtRest(readings, measured[:, 1], np.isfinite(force), by_theta, by_pressure)
        return Residuals(readings - measured, jacobian, series[:, 0], rest)


def first_trial(specimen: Arm, logs: Sequence[Log]) -> tuple[Trial, list[Excerpt]]:
    """The specimen as its file has it, at the samples to fit. Raises InputError for too few."""
    for log in logs:
        log.check_channels(specimen.bounds)
    excerpts = excerpts_of([_as_log(log) for log in logs], specimen.bounds)
    positions = np.concatenate([log.tip[:, 2] for log in logs])
    positions, length = positions[np.isfinite(positions)], specimen.length
    if np.ptp(positions) < _LEAST_TRAVEL * length:
        raise InputError(
            f"{names_of(excerpts)}: the actuator is held at only one length, which does not show "
            "its stiffness. Add logs at two or more other lengths."
        )
    # A tester logs the length, or the travel from rest, or else a position with any zero.
    zeros = [zero for zero in (0.0, -length) if abs(positions.mean() - zero - length) < length / 2]
    doubt = {CORE: length * np.array([[0.0], [0.0], [_GRIP if zeros else 0.3]])}
    parameters = [
        dataclasses.replace(each, prior=doubt) if each.key == "origin" else each
        for each in PARAMETERS
        if each.key in _KEYS and each.suits(specimen)
    ]
    space = Space(parameters, segments=1, channels=specimen.channels, markers=0)
    largest = max(np.nanmax(np.abs(log.force[:, 2])) for log in logs)
    layout, model = Layout(length / largest, tensile=True), build_model(specimen, "rod")
    start = Setup(model, Sensors.of(layout, specimen), model.drive)
    origin = np.array([0.0, 0.0, zeros[0] if zeros else positions[0] - length])
    rows = samples_of(excerpts, layout, specimen.bounds, _TICK, length).take(_SAMPLES)
    start = with_law_range(start.replaced("model.frame.origin", origin), rows, specimen.bounds)
    predictor = HeldPredictor(start, layout, space, rows, cast(Modes, None), rows.fold, 0.0)
    driven = driven_channels(excerpts, specimen.bounds)
    prior = Prior.of(space, Context(specimen, specimen.hoses, driven, False), [*ALWAYS, *OPTIONAL])
    return Trial.at(
        predictor, prior, np.zeros(len(prior.parts)), prior.widths(ALWAYS) > 0
    ), excerpts


def _as_log(log: Log) -> Log:
    """A tester reads pressure and force at once, while a log's pressure acts only after its row."""
    program = log.program
    if log.pressures is not None and np.isfinite(log.pressures).any(0).all():
        measured, force = hold_through_gaps(log.pressures), log.force.copy()
        program, force[0] = np.vstack([measured[1:], measured[-1:]]), np.nan
        log = dataclasses.replace(log, force=force)
    return dataclasses.replace(log, pressures=program, commands=None, tip_times=None)


def fitted(trial: Trial, rows: np.ndarray) -> tuple[Trial, dict[str, float]]:
    """To the (n,) `rows`, with the scales of the parts that it has."""
    trial = minimise(trial, rows, trial.prior.widths(ALWAYS), steps=40, tolerance=0.5)
    pressures = trial.residuals.pressures
    regions = np.where(rows, nearest(pressures, clusters(pressures[rows], _REGIONS)), -1)
    scales = choose_scales(trial, regions, ALWAYS, _PARTS)
    return minimise(trial, rows, trial.prior.widths(scales), steps=20, tolerance=0.1), scales


def measured_by(trial: Trial, covariance: np.ndarray, arm: Arm) -> Measured:
    """What the specimen tells of the arm's chambers of its kind: how hard they push."""
    index, driven = trial.predictor.space.index, trial.prior.context.driven
    keys = tuple(key for key in _SCATTER if key in index)
    means = np.array([np.eye(len(covariance))[index[key][driven]].mean(0) for key in keys])
    errors = means @ covariance @ means.T + np.diag([_SCATTER[key] ** 2 for key in keys])
    tables = arm.segments[0].chamber_tables
    alone = trial.prior.context.arm.channels < arm.segments[0].chamber_count
    return Measured(tables[:1] if alone else tables, keys, means @ trial.theta, errors)
