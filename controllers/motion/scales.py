"""The few numbers of an arm from which every gain and noise follows, so that the user sets none."""

import math
from typing import NamedTuple

import numpy as np

import continuum
from continuum.arm.actuators import Muscles
from continuum.models import body_of, stiffened
from controllers.motion.reach import count_freedoms
from controllers.rigs.base import USUAL_LAG


def natural_frequency(arm: continuum.Arm, pressures: np.ndarray | None = None) -> float:
    """Of the arm's lowest mode, as far as its file tells [Hz].

    Muscles raise it under their (channels,) `pressures` [Pa]. By default the arm is vented.
    """
    body = body_of(arm) if pressures is None else stiffened(body_of(arm), pressures)
    elastic, pendulum = body.fundamental_mode()
    # That of an upright arm falls to zero as it nears buckling, but a fallen arm's does not.
    return math.sqrt(max(elastic + pendulum, elastic / 4)) / math.tau


def pressure_lag(arm: continuum.Arm) -> float:
    """From command to chamber [s]. A log of measured pressures alone does not show the valves."""
    fit = arm.fit
    lag = fit.regulator_delay + fit.regulator_lag + fit.lag * (1 + fit.venting) / 2 + fit.delay
    return max(lag, 0 if fit.regulator_lag else USUAL_LAG)


class Scales(NamedTuple):
    """Of one arm along one path."""

    length: float  # [m]
    omega: float  # the lowest natural frequency [rad/s]
    lag: float  # from command to chamber [s]
    travel: float  # of the tip in its easiest direction, for normalised pressures of norm 1 [m]
    span: np.ndarray  # (channels,): the range of pressure that normalises each [Pa]
    freedoms: int = 3  # the directions in which the tip can move
    has_muscles: bool = False


def scales_of(
    arm: continuum.Arm, pressures: np.ndarray, jacobians: np.ndarray, bounds: continuum.Bounds
) -> Scales:
    """At (n, channels) pressures [Pa], where the tip has (n, 3, channels) Jacobians [m/Pa]."""
    in_u = jacobians * bounds.span
    travel = float(np.linalg.norm(in_u, 2, axis=(1, 2)).mean()) + 1e-6 * arm.length
    omega = math.tau * natural_frequency(arm, pressures.mean(0))
    freedoms = int(np.median(count_freedoms(in_u, arm.length)))
    muscles = arm.has(Muscles)
    return Scales(arm.length, omega, pressure_lag(arm), travel, bounds.span, freedoms, muscles)
