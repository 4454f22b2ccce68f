"""Workers for long jobs: local processes, or a Dask cluster."""

import concurrent.futures
import contextlib
import logging
from collections.abc import Iterator

import dask.config
import distributed

from continuum.cores import cores
from continuum.errors import InputError

_CONNECT_TIME = 10  # [s]
# A terminal sends it to every process. The command alone answers it, and stops the workers.
_IGNORE_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"


@contextlib.contextmanager
def executor(scheduler: str | None, workers: int | None) -> Iterator[concurrent.futures.Executor]:
    """On the scheduler at this address, or else on `workers` processes: by default one a core."""
    if scheduler and workers:
        raise InputError("--workers counts local processes, so it does not go with --scheduler.")

    with contextlib.ExitStack() as stack:
        # A factorisation holds the interpreter for long, which must not be taken for death.
        stack.enter_context(dask.config.set({"distributed.scheduler.worker-ttl": None}))
        target = scheduler or stack.enter_context(
            distributed.LocalCluster(
                n_workers=workers or cores(),
                threads_per_worker=1,  # PETSc is not safe in threads
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                memory_limit=0,
                preload=[_IGNORE_CTRL_C],
                silence_logs=logging.CRITICAL,
            )
        )
        try:
            client = stack.enter_context(distributed.Client(target, timeout=_CONNECT_TIME))
        except (OSError, ValueError) as error:
            raise InputError(
                f"--scheduler: no Dask scheduler answers at '{scheduler}' ({error!s:.100}). "
                "Give the address that `dask scheduler` prints, like tcp://HOST:8786."
            ) from None
        yield client.get_executor(pure=False)
