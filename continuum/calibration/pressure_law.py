"""The parameters of the pressure law: the logarithms of its slopes, on each side of zero."""

from collections.abc import Iterator

import numpy as np

from continuum.arm.actuators import Bellows, PneuNet
from continuum.arm.fitted import KNOTS
from continuum.calibration.declaration import (
    CORE,
    Combination,
    Context,
    Effect,
    Parameter,
    Setup,
    Terms,
    Tied,
    Value,
)
from continuum.calibration.remedies import RAMPS
from continuum.calibration.transforms import FACTOR

_MOST = 4  # a bound on the logarithm of a slope


def _slopes(x: Value, _: Setup) -> Value:
    """The law ends where the identity does, so that strength means the push at full pressure."""
    slopes = np.exp(x.clip(-_MOST, _MOST))
    return slopes / np.trapezoid(slopes, KNOTS)[:, None]


def _shapes(context: Context) -> np.ndarray:
    """(knots, unknowns): a trend, and then a smooth random walk from knot to knot.

    Fibres take up their slack at low pressure and then act as a piston, so the trend ends half way
    and the walk dies down. Walls with no fibres go on changing shape.
    """
    bare = any(segment.is_bare for segment in context.arm.segments)
    bare |= any(isinstance(table, Bellows | PneuNet) for table in context.tables)
    knots, gaps = np.array(KNOTS), np.arange(len(KNOTS) - 1)
    trend = 1.4 * (knots if bare else np.minimum(knots, 0.5))
    walk = np.tri(len(knots), len(gaps), -1) * (1.0 if bare else np.linspace(1.5, 0.5, len(gaps)))
    correlation = 0.7 ** np.subtract.outer(gaps, gaps) ** 2 + 0.02 * np.eye(len(gaps))
    return np.column_stack([trend, 0.15 * walk @ np.linalg.cholesky(correlation)])


def _terms(context: Context, shapes: np.ndarray, channels: np.ndarray) -> dict[str, np.ndarray]:
    """Loadings that give these `shapes` to the (C,) `channels`, and leave the others straight."""
    shared, uneven = (
        channels[:, None] * tied.loadings(context)
        for tied in (Tied(kind=1), Tied(segment=1, channel=1))
    )
    return {
        CORE: np.kron(shared, shapes[:, :1]),
        "ballooning": np.kron(shared, shapes[:, 1:]),
        "uneven ballooning": np.kron(uneven, 0.3 * shapes),
    }


def _pressure_prior(context: Context) -> Terms:
    return {**_terms(context, _shapes(context), context.arm.bounds.upper[context.hoses] > 0)}


def _vacuum_prior(context: Context) -> Terms:
    """A channel that goes both ways keeps its slope through zero.

    For one that takes only a vacuum, strength means about the pull at full vacuum.
    """
    lower, upper = (bound[context.hoses] for bound in context.arm.bounds)
    shapes = _shapes(context)
    both_ways = _terms(context, shapes, (lower < 0) & (upper > 0))
    one_way = _terms(context, shapes - np.trapezoid(shapes, KNOTS, axis=0), upper == 0)
    return {part: np.hstack([both_ways[part], one_way[part]]) for part in one_way}


def _ballooning(axes: dict[str, np.ndarray], _: Context) -> Iterator[Combination]:
    """The law's last slope over its first, on each side of zero."""
    for key, name in (("slopes", "ballooning"), ("vacuum_slopes", "ballooning in vacuum")):
        for number, knots in enumerate(axes.get(key, ()), 1):
            yield Combination(name, knots[-1] - knots[0], RAMPS, f"p{number}")


LAWS = [
    Parameter(
        "slopes",
        Effect.DRIVE,
        FACTOR._replace(value=_slopes),
        _pressure_prior,
        per="channels",
        shape=(len(KNOTS),),
        combinations=_ballooning,
    ),
    Parameter(
        "vacuum_slopes",
        Effect.DRIVE,
        FACTOR._replace(value=lambda x, _: np.exp(x.clip(-_MOST, _MOST))),
        _vacuum_prior,
        per="channels",
        shape=(len(KNOTS),),
        suits=lambda arm: bool((arm.bounds.lower < 0).any()),
    ),
]
