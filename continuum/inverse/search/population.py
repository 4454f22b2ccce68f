"""A search from many starts, for when one descent fails, or several solutions are wanted."""

import numpy as np

from continuum.inverse.problem import Problem, joined
from continuum.inverse.search.atlas import POSITION, rows_of
from continuum.inverse.search.descent import Found

_GENERATIONS = (2, 8, 12, 12, 12)  # the first two are poses of the atlas, and the rest are bred
_HOPELESS = 0.02  # a miss, as a share of the length, that breeding is not tried on
_DISTINCT = 0.1  # the least that two solutions differ by, in some fill


def search(problem: Problem, row: int, failed: Found) -> Found:
    """The best pose found. `failed` stands against any that is only as good."""
    random, seeds = np.random.default_rng(row), _seeds(problem, row, sum(_GENERATIONS))
    best, population, used = failed, failed, 0
    for generation, size in enumerate(_GENERATIONS):
        if generation < 2:
            fills, used = seeds[used : used + size], used + size
        else:
            fittest = population.fill[np.argsort(population.error)[:size]]
            first, second, third = random.choice(np.vstack([fittest, seeds]), (3, size))
            parents = np.where(
                random.random(first.shape) < 0.5, random.choice(fittest, size), first
            )
            fills = problem.within(parents + 0.6 * (second - third))
        children = problem.descend(row, fills) if len(fills) else failed
        population = joined([population, children])
        child = rows_of(children, [children.error.argmin()])
        if child.error[0] <= max(problem.tolerance, best.error[0] - problem.tolerance):
            best = child
        if best.error[0] <= problem.tolerance:
            return best
        if generation and best.error[0] > _HOPELESS * problem.atlas.model.outline.length:
            break
    return problem.look(row, best.fill, best.shape)


def distinct(problem: Problem, first: Found, count: int) -> Found:
    """`first`, then solutions that are each as far as can be from those before."""
    seeds = _seeds(problem, 0, 48 + 8 * count)
    chosen, others = first, problem.descend(0, np.vstack([seeds, problem.within(1 - seeds[::4])]))
    while len(chosen.fill) < count:
        apart = np.abs(others.fill[:, None] - chosen.fill).max(2).min(1)
        apart *= others.error <= problem.tolerance
        if apart.max() < _DISTINCT:
            break
        chosen = joined([chosen, rows_of(others, [apart.argmax()])])
    return chosen


def _seeds(problem: Problem, row: int, count: int) -> np.ndarray:
    """(count, channels): the fills of the atlas that come nearest to the goals, nearest first."""
    poses = problem.atlas.poses
    order = np.arange(len(poses.fill))
    if problem.targets is not None:
        order = np.argsort(np.linalg.norm(poses.tip - problem.targets[row], axis=1))
    if problem.forms == POSITION and problem.high is problem.atlas.ones:
        return poses.fill[order[:count]]
    fills = problem.within(poses.fill[order[: 4 * count]])
    return fills[np.argsort(problem.look(row, fills).error)[:count]]
