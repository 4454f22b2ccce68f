"""What the commands ask of their process: JAX's settings and a stopwatch."""

import atexit
import contextlib
import gc
import os
import time
from collections.abc import Callable
from typing import Any, TypeVar

from firmware.cache import cache_folder

_Result = TypeVar("_Result")
_BETWEEN_FULL_COLLECTIONS = 1000  # collections of the middle generation. Python's default is 10


def configure_jax() -> None:
    """Keep compiled code between commands. JAX reads these on import. A user's settings stand."""
    with contextlib.suppress(OSError):
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder("jax")))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    # JAX 0.10 logs a false alarm about the processor for each program that it loads from there.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    # The matrices are small, so more threads would only wait on each other.
    os.environ.setdefault("OMP_NUM_THREADS", "1")


def collect_garbage_seldom() -> None:
    """Imports and tracing make many objects that last, and each search of them all takes 0.1 s."""
    gc.set_threshold(*gc.get_threshold()[:2], _BETWEEN_FULL_COLLECTIONS)
    atexit.register(gc.freeze)  # or Python would search them again as it ends


def timed(function: Callable[..., _Result], *values: Any, **options: Any) -> tuple[_Result, float]:
    """What a call returns, and its wall time [s]."""
    start = time.perf_counter()
    return function(*values, **options), time.perf_counter() - start
