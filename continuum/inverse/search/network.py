"""The learned first guess alone, with no descent."""

from continuum.errors import InputError
from continuum.inverse.problem import Problem
from continuum.inverse.search.atlas import POSITION
from continuum.inverse.search.descent import Found


def solve_by_network(problem: Problem, rows: slice) -> Found:
    if problem.forms != POSITION or problem.guesses is not None:
        raise InputError("the network takes only a target, with no goals and no guess.")
    return problem.look(rows, *problem.starts(rows))
