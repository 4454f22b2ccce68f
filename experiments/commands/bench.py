"""The bench command."""

import importlib.metadata
import platform
from pathlib import Path
from typing import Annotated

import typer

import continuum
from experiments.commands.common.console import say, show_result
from experiments.commands.common.options import Json
from experiments.extras import require_extra


def bench(
    arm_file: Annotated[
        Path | None, typer.Argument(metavar="[ARM]", help="Default: the benchmark arm.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Time softarm beside SoRoMoX and PyElastica. It takes five to fifteen minutes."""
    from experiments.benchmarks.peers.work import BENCHMARK_ARM, column_of

    arm_file = arm_file or BENCHMARK_ARM
    column_of(continuum.load_arm(arm_file))
    require_extra("bench", "soromox", "elastica")
    from experiments.benchmarks.peers.race import race

    heats, lines = [], [f"{'':36}{'softarm':>12}{'other':>12}{'ratio':>8}"]
    for heat in race(arm_file, say):
        say(f"timed: {heat.work}, {heat.against}")
        times = {"softarm_ms": heat.ours * 1e3, "other_ms": heat.other * 1e3, "ratio": heat.ratio}
        heats.append(
            {"work": heat.work, "against": heat.against, "agreement": heat.agreement} | times
        )
        row = "{work:36}{softarm_ms:9.2f} ms{other_ms:9.1f} ms{ratio:8.1f}  {against}. {agreement}"
        lines.append(row.format(**heats[-1]).rstrip())
    names = "softarm", "soromox", "pyelastica", "jax"
    versions = {name: importlib.metadata.version(name) for name in names}
    versions["python"] = platform.python_version()
    lines.append(", ".join(f"{name} {version}" for name, version in versions.items()))
    show_result({"heats": heats, "versions": versions}, "\n".join(lines), as_json)
