"""Feedforward: the commands that would follow the plan if the model were exact."""

import math
from typing import Any, NamedTuple

import numpy as np

import continuum
from continuum.models.physics.body import body_of
from continuum.models.rod.sizing import slowest_swing
from controllers.laws.base import Reference
from controllers.laws.traits import pressure_lag
from controllers.motion.paths import interpolate
from controllers.motion.planning import Plan


class Feedforward(NamedTuple):
    """Plays back commands (n, channels) [Pa], at times (n,) on the plan's clock [s]."""

    times: np.ndarray
    commands: np.ndarray

    def start(self) -> None:
        return None

    def at(self, reference: Reference, ahead: Any) -> np.ndarray:
        return interpolate(reference.time + ahead, self.times, self.commands)

    def step(self, state: None, reference: Reference, estimate: Any) -> tuple[None, np.ndarray]:
        return None, self.at(reference, 0.0)


class Ahead(NamedTuple):
    """For live targets: the plan's own pressures, early by the valves' lag [s]."""

    lag: float

    def start(self) -> None:
        return None

    def at(self, reference: Reference, ahead: Any) -> np.ndarray:
        return reference.pressures(ahead + self.lag)

    def step(self, state: None, reference: Reference, estimate: Any) -> tuple[None, np.ndarray]:
        return None, self.at(reference, 0.0)


Playback = Feedforward | Ahead


def feedforward_for(arm: continuum.Arm, plan: Plan, limits: np.ndarray, dt: float) -> Feedforward:
    """The plan's pressures, shaped against the swing, with creep and hysteresis undone, early."""
    body = body_of(arm, np.zeros(3))
    elastic, pendulum = slowest_swing(body)
    squared_rate = elastic + max(pendulum, 0.0)
    viscous_lag = float(body.retardation.mean()) * elastic / squared_rate
    lead = pressure_lag(arm) + viscous_lag + dt / 2

    # Two halves, half a swing apart, cancel each other's ringing. On a smooth path they also
    # shrink the command by about as much as inertia enlarges the motion.
    quarter = math.pi / 2 / math.sqrt(squared_rate)
    early, late = (plan.pressures_at(plan.times + lead + side * quarter) for side in (-1, 1))
    commands = _undo_memory(arm, plan.times, (early + late) / 2)
    return Feedforward(plan.times, np.clip(commands, 0, limits))


def _undo_memory(arm: continuum.Arm, times: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Chamber pressures that act as `wanted` does: the inverse of creep, then of hysteresis."""
    fit = arm.fit
    wanted = _undo_creep(times, wanted, fit.creep, fit.creep_time)
    wanted = _undo_creep(times, wanted, fit.quick_creep, fit.quick_creep_time)
    commands, stuck = np.empty_like(wanted), np.zeros(arm.channels)
    slack = fit.hysteresis * fit.hysteresis_width
    for row, needed in enumerate(wanted):
        extra = fit.hysteresis / (1 - fit.hysteresis) * (needed - stuck)
        commands[row] = needed + np.clip(extra, -slack, slack)
        stuck = np.clip(
            stuck, commands[row] - fit.hysteresis_width, commands[row] + fit.hysteresis_width
        )
    return commands


def _undo_creep(times: np.ndarray, wanted: np.ndarray, share: float, time: float) -> np.ndarray:
    if not share:
        return wanted
    needed, crept = np.empty_like(wanted), np.zeros(wanted.shape[1])
    for row, dt in enumerate(np.diff(times, prepend=times[0])):
        crept += -math.expm1(-dt / max(time * (1 - share), 1e-9)) * (wanted[row] - crept)
        needed[row] = (wanted[row] - share * crept) / (1 - share)
    return needed
