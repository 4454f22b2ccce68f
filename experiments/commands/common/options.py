"""Arguments that several commands share, and numbers as users type them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from continuum.errors import InputError
from continuum.files.units import parse_quantity


def _fast_model(name: str | None) -> str | None:
    if name and name.lower() == "fem":
        raise InputError(
            "--model: FEM answers only static calls, in fk, fem and compare. Use pcc, rod or "
            "surrogate here."
        )
    return name


ArmFile = Annotated[Path, typer.Argument(metavar="ARM", help="An arm file.")]
ModelName = Annotated[
    str | None,
    typer.Option(
        "--model",
        callback=_fast_model,
        help="pcc, rod or surrogate. Default: the best that the arm file has.",
    ),
]
MeshName = Annotated[str | None, typer.Option("--mesh", help="For FEM: coarse, default or fine.")]
Force = Annotated[str, typer.Option("--force", help="On the tip, fixed in the world, in N.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the output, whatever it is.")]
Seed = Annotated[int | None, typer.Option(min=0, help="Picks the simulated arm and its noise.")]
Scheduler = Annotated[
    str | None, typer.Option(help="A Dask scheduler's address. Default: this machine.")
]
Workers = Annotated[int | None, typer.Option(min=1, help="Local processes. Default: one a core.")]
Sensor = Annotated[
    str | None,
    typer.Option(
        help="camera, stereo or bend on a simulated rig, joined by commas; some kinds of a rig "
        "file's sensors; or a file of sensors."
    ),
]
RIG_HELP = "sim, emulated, emulated-realtime, a rig file, or your own class as file.py:Class."


def quantities(flag: str, text: str, kind: str, count: int) -> list[float]:
    """`count` comma-separated values, in SI."""
    parts = text.split(",")
    if len(parts) != count:
        raise InputError(
            f"{flag}: needs {count} value(s), separated by commas, and '{text}' has {len(parts)}."
        )
    try:
        return [parse_quantity(part, kind, bare=True) for part in parts]
    except InputError as error:
        raise InputError(f"{flag}: {error}") from None


def pressures_within(flag: str, text: str, limits: list[float]) -> list[float]:
    """One pressure for each limit [Pa]."""
    pressures = quantities(flag, text, "pressure", len(limits))
    check_within(flag, pressures, limits)
    return pressures


def check_within(flag: str, pressures: Sequence[float], limits: Sequence[float]) -> None:
    for channel, (pressure, limit) in enumerate(zip(pressures, limits, strict=True), 1):
        if not 0 <= pressure <= limit + 1e-3:  # the slack is a CSV file's rounding
            raise InputError(
                f"{flag}: channel {channel} is {pressure / 1e3:g} kPa, and must be between 0 and "
                f"its limit of {limit / 1e3:g} kPa."
            )
