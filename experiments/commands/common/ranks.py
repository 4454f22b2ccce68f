"""Running a command under mpirun, so that it speaks once and its ranks stop together."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import fem
from continuum.errors import SoftarmError
from experiments.commands.common.console import progress

if TYPE_CHECKING:
    from mpi4py import MPI


def join_ranks() -> "MPI.Intracomm":
    """Under mpirun, only rank 0 is heard from here on, and a crash of any rank ends them all."""
    fem.require()
    from mpi4py import MPI

    def abort(*error: Any) -> None:
        sys.stderr = sys.__stderr__
        sys.__excepthook__(*error)
        MPI.COMM_WORLD.Abort(1)

    if MPI.COMM_WORLD.size > 1:
        sys.excepthook = abort
    if MPI.COMM_WORLD.rank:
        sys.stdout = sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
    return MPI.COMM_WORLD


@contextlib.contextmanager
def together(world: "MPI.Intracomm") -> Iterator[None]:
    """An error on any rank is raised on every rank, so that none is left waiting."""
    mine = None
    try:
        yield
    except (SoftarmError, OSError) as error:
        mine = error
    if first := next(filter(None, world.allgather(mine)), None):
        raise first


@contextlib.contextmanager
def solving(world: "MPI.Intracomm") -> Iterator[Callable[[float], None]]:
    """A progress report. Under mpirun, Ctrl-C waits for the next, where all ranks can stop."""
    pressed: list[int] = []
    with progress("solving") as show, contextlib.ExitStack() as stack:
        if world.size > 1:
            usual = signal.signal(signal.SIGINT, lambda number, _: pressed.append(number))
            stack.callback(signal.signal, signal.SIGINT, usual)

        def report(share: float) -> None:
            if world.allreduce(len(pressed)):
                raise KeyboardInterrupt
            show(share)

        yield report
