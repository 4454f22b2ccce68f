"""The parts of long logs that a fit reads, so that its cost does not grow with them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from continuum.files.log import Log

_BUDGET = 360.0  # of log time [s]
_FEWEST_ROWS = 240  # a sparse log is read for longer
_PIECES = 8
_RUN_IN = 0.25  # of a piece: its first part only sets the arm's memory
_LEVELS = 6


class Excerpt(NamedTuple):
    log: Log
    program: np.ndarray  # (n, channels), with no gaps [Pa]
    begin: float  # readings before this time are not used [s]


def excerpts_of(logs: Sequence[Log], limits: np.ndarray) -> list[Excerpt]:
    """Whole logs if they are short. Otherwise the pieces that cover each channel's range best."""
    duration = sum(log.times[-1] - log.times[0] for log in logs)
    gaps = np.concatenate([np.diff(log.times) for log in logs])
    budget = max(_BUDGET, _FEWEST_ROWS * np.median(gaps[gaps > 0])) if duration else _BUDGET
    programs = [log.program for log in logs]
    if duration <= budget:
        return [
            Excerpt(log, program, log.times[0]) for log, program in zip(logs, programs, strict=True)
        ]

    span = budget / _PIECES
    pieces, visits = [], []
    for index, log in enumerate(logs):
        seen = np.isfinite(log.angle if log.tip is None else log.tip[:, 0])
        stretch = (log.times - log.times[0]) // ((1 - _RUN_IN) * span)
        firsts = np.flatnonzero(np.diff(stretch, prepend=-1))
        for first, end in zip(firsts, [*firsts[1:], len(stretch)], strict=True):
            rows = np.arange(first, end, max((end - first) // 200, 1))
            levels = (_LEVELS * programs[index][rows[seen[rows]]] / limits).astype(int)
            counts = (levels.clip(0, _LEVELS - 1)[..., None] == np.arange(_LEVELS)).sum(0)
            lead = np.searchsorted(log.times, log.times[first] - _RUN_IN * span)
            pieces.append((index, first, lead, end))
            visits.append(counts.ravel())

    chosen: list[int] = []
    table, spent = np.array(visits), 0.0
    while spent < budget - span / 2 and len(chosen) < len(pieces):
        worth = np.sqrt(table[chosen].sum(0) + table).sum(1)
        worth[chosen] = -1
        chosen.append(int(worth.argmax()))
        index, _, lead, end = pieces[chosen[-1]]
        spent += logs[index].times[end - 1] - logs[index].times[lead]
    return [
        Excerpt(
            logs[index].take(slice(lead, end)), programs[index][lead:end], logs[index].times[first]
        )
        for index, first, lead, end in sorted(pieces[piece] for piece in chosen)
    ]
