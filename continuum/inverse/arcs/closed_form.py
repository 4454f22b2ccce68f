"""One PCC segment: a single arc and its cap reach the target, and that arc gives the pressures.

A marker off the axis has no closed form, and takes a few repeats.
"""

import jax.numpy as jnp
from jax import Array

from continuum.errors import InputError
from continuum.inverse.arcs.ccd import aim
from continuum.inverse.arcs.chain import Chain, solve_by_sweeps
from continuum.inverse.problem import Problem
from continuum.inverse.search.descent import Found


def solve_in_closed_form(problem: Problem, rows: slice) -> Found:
    if (count := len(problem.atlas.model.outline.radii)) > 1:
        raise InputError(
            f"the closed form is for one segment, not {count}. Use the default solver."
        )
    return solve_by_sweeps(problem, rows, _one_arc)


def _one_arc(chain: Chain, fill: Array, target: Array) -> Array:
    return aim(chain, fill, target, jnp.array(0))
