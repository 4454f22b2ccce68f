"""Commands that run many cases: run and bench."""

import functools
import importlib.metadata
import importlib.util
import platform
import sys
from pathlib import Path
from typing import Annotated

import typer

import continuum
from continuum.errors import InputError, SoftarmError, require_extra, suggest, warn
from experiments.commands.options import Json, Scheduler, Workers, argument, flag, writes
from experiments.console import progress, say, show_result

# What `bench` can race against, each with its module.
_RIVALS = {
    "mujoco": "mujoco",
    "pyelastica": "elastica",
    "soromox": "soromox",
    "softarm": "continuum",
}


def run(
    file: Annotated[Path, argument("EXPERIMENT", "A TOML file, or a shipped study's name.")],
    output: Annotated[Path | None, writes("A folder. Default: NAME-results.")] = None,
    scheduler: Scheduler = None,
    workers: Workers = None,
    allow_code: Annotated[
        bool, flag("Run the Python files that it names, without asking.", "--allow-code")
    ] = False,
    as_json: Json = False,
) -> None:
    """Sweep settings over grids, random draws and seeds. Run it again to resume."""
    from experiments.cluster import executor
    from experiments.reports.page import REPORT
    from experiments.sweeps.campaign import run_cases
    from experiments.sweeps.cases import Case, Inputs, cases_of
    from experiments.sweeps.experiment import load_experiment, studies
    from experiments.sweeps.results import as_csv, results_of, sweep_report
    from experiments.sweeps.store import EXPERIMENT, Store
    from experiments.sweeps.worker import Outcome

    if not file.suffix and not file.is_file():
        if str(file) not in studies():
            raise InputError(f"there is no file or study '{file}'. {suggest(str(file), studies())}")
        file = studies()[str(file)]
    experiment, inputs = load_experiment(file), Inputs(file.parent)
    cases = cases_of(experiment, inputs)
    valid = [case for case in cases if isinstance(case, Case)]
    if not valid:
        raise InputError(f"{file}: {cases[0]}")
    store = Store(output or Path(f"{file.stem}-results"))
    if not allow_code:
        _ask_to_run(file, [inputs.origin(name) for name in {c.code for c in valid} if name])
    store.begin(experiment, inputs)
    if invalid := [case for case in cases if isinstance(case, InputError)]:
        warn(f"{file}: {len(invalid)} of the cases cannot run. The first: {invalid[0]}")
    pool = functools.partial(executor, scheduler, workers)
    try:
        with progress("running") as report:
            found, resumed = run_cases(valid, store, pool, experiment.keep_runs, report)
    except KeyboardInterrupt:
        say(f"Stopped. Finished cases are kept in {store.folder}: run the command again to resume.")
        raise

    outcomes, runs, seeds = [], [], []
    for case, (_, seed) in zip(cases, experiment.variations(), strict=True):
        key = case.fingerprint() if isinstance(case, Case) else ""
        outcomes.append(found[key] if key else Outcome(error=str(case)))
        runs.append(f"runs/{key}" if key and store.run_folder(key).is_dir() else "")
        seeds.append(case.seed if isinstance(case, Case) else seed or 0)
    results, table = results_of(experiment, seeds, outcomes, runs), store.folder / "results.csv"
    stored = (store.folder / EXPERIMENT).read_text(encoding="utf-8")
    report_files = sweep_report(
        experiment.title or file.stem, stored, results, [each.versions for each in outcomes]
    )
    store.publish({table.name: as_csv(results).encode()} | report_files)
    if warned := [(n, each.warnings[0]) for n, each in enumerate(outcomes, 1) if each.warnings]:
        warn(f"{len(warned)} of the cases gave warnings. Case {warned[0][0]}: {warned[0][1]}")

    failed = [(number, each.error) for number, each in enumerate(outcomes, 1) if each.error]
    values = {"cases": len(cases), "failed": len(failed), "resumed": resumed}
    files = {"output": str(store.folder), "table": str(table), "report": str(store.folder / REPORT)}
    text = "Cases: {cases} ({failed} failed, {resumed} done before). Wrote {table} and {report}."
    show_result(values | files, text.format(**values, **files), as_json)
    if failed:
        raise SoftarmError(
            f"{len(failed)} of the cases failed. Case {failed[0][0]}: {failed[0][1]}"
        )


def _ask_to_run(experiment: Path, files: list[Path]) -> None:
    """An experiment may come from anyone, and its Python files can do all that the user can."""
    if not files:
        return
    # As literals, so that no character of a name can rewrite the question on the terminal.
    found = f"{experiment} runs Python code from {', '.join(sorted(repr(str(f)) for f in files))}."
    if not (sys.stdin and sys.stdin.isatty()):
        raise InputError(f"{found} Read it, and add --allow-code if you trust it.")
    if not typer.confirm(f"{found} It can do all that you can. Run it?", err=True):
        raise SoftarmError("nothing was run.")


def bench(
    arm_file: Annotated[Path | None, argument("[ARM]", "Default: the benchmark arm.")] = None,
    against: Annotated[
        str | None,
        flag(
            "Any of mujoco, pyelastica, soromox and softarm itself, joined by commas. Default: all."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Time softarm beside MuJoCo, PyElastica and SoRoMoX. It takes five to fifteen minutes."""
    from experiments.benchmarks.column import BENCHMARK_ARM, column_of

    arm_file = arm_file or BENCHMARK_ARM
    column_of(continuum.load_arm(arm_file))
    rivals = _rivals(against)
    from experiments.benchmarks.race import race

    heats, lines = [], [f"{'':36}{'softarm':>12}{'other':>12}{'ratio':>8}"]
    for heat in race(arm_file, rivals):
        say(f"timed: {heat.work}, {heat.against}")
        times = {"softarm_ms": heat.ours * 1e3, "other_ms": heat.other * 1e3, "ratio": heat.ratio}
        heats.append(
            {"work": heat.work, "against": heat.against, "agreement": heat.agreement} | times
        )
        row = "{work:36}{softarm_ms:9.2f} ms{other_ms:9.2f} ms{ratio:8.2f}  {against}. {agreement}"
        lines.append(row.format(**heats[-1]).rstrip())
    versions = {name: importlib.metadata.version(name) for name in ("softarm", *rivals, "jax")}
    versions["python"] = platform.python_version()
    lines.append(", ".join(f"{name} {version}" for name, version in versions.items()))
    show_result({"heats": heats, "versions": versions}, "\n".join(lines), as_json)


def _rivals(against: str | None) -> list[str]:
    """Those that are named, which must be installed, or else all that are."""
    if against is not None:
        names = [name.strip().lower() for name in against.split(",")]
        for name in names:
            if name not in _RIVALS:
                raise InputError(f"--against: there is no '{name}'. {suggest(name, _RIVALS)}")
        require_extra("bench", *map(_RIVALS.__getitem__, names))
        return names
    try:
        require_extra("bench", *_RIVALS.values())
    except SoftarmError as missing:
        warn(f"to race every peer, {missing}")
    return [name for name, module in _RIVALS.items() if importlib.util.find_spec(module)]
