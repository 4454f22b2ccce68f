"""What a command tells its user: results on standard output, all else on standard error."""

import contextlib
import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

_QUIET_TIME = 5.0  # between progress lines, where there is no terminal for a bar [s]


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def show_result(values: dict[str, Any], text: str, as_json: bool) -> None:
    print(json.dumps(values, allow_nan=False) if as_json else text, flush=True)


def in_mm(metres: float | None) -> float | None:
    return None if metres is None else float(metres) * 1e3


def listed(values: Iterable[float], places: int = 2) -> str:
    return ", ".join(f"{round(float(value), places) + 0.0:.{places}f}" for value in values)


@contextlib.contextmanager
def progress(title: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the share of the work that is done."""
    if sys.stderr.isatty():
        import rich.console
        import rich.progress

        columns = (
            *rich.progress.Progress.get_default_columns()[:3],
            rich.progress.TimeElapsedColumn(),
        )
        console = rich.console.Console(stderr=True)
        with rich.progress.Progress(
            *columns, console=console, transient=True, refresh_per_second=2
        ) as bar:
            task = bar.add_task(title, total=1)
            yield lambda share: bar.update(task, completed=share)
        return

    last = time.monotonic()

    def report(share: float) -> None:
        nonlocal last
        if time.monotonic() - last > _QUIET_TIME:
            last = time.monotonic()
            say(f"{title}: {share:.0%}")

    yield report
