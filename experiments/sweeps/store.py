"""An experiment's folder: what reproduces it, and each case's outcome as it arrives."""

import contextlib
import itertools
import json
from pathlib import Path
from typing import Any

import tomlkit

from continuum.errors import InputError
from continuum.files.disk import write_atomically
from continuum.files.schema import read_toml
from experiments.sweeps.cases import Inputs
from experiments.sweeps.experiment import FORMAT, Experiment
from experiments.sweeps.worker import Outcome, versions

EXPERIMENT, VERSIONS = "experiment.toml", "versions.json"


class Store:
    def __init__(self, folder: Path) -> None:
        if folder.is_file() or (any(folder.glob("*")) and not (folder / VERSIONS).is_file()):
            raise InputError(
                f"{folder}: is not an experiment's folder, and is kept. Name a new one."
            )
        self.folder = folder

    def begin(self, experiment: Experiment, inputs: Inputs) -> None:
        """Writes a copy of the experiment that needs nothing from outside the folder."""

        def moved(name: str, value: Any) -> Any:
            if isinstance(value, dict):
                return {law: moved(name, given) for law, given in value.items()}
            if isinstance(value, list):
                return [moved(name, each) for each in value]
            renamed = inputs.renamed(name, value)
            file = str(renamed).rpartition(":")[0] if name == "controller.name" else str(renamed)
            is_file = file in inputs.files | inputs.arms
            return f"inputs/{renamed}" if is_file else value

        content = experiment.model_dump(exclude_none=True)
        for part in ("settings", "grid", "random"):
            content[part] = {name: moved(name, value) for name, value in content[part].items()}
        self._keep_earlier(experiment.task, text := tomlkit.dumps(content))
        write_atomically(
            self.folder / VERSIONS, json.dumps({"format": FORMAT} | versions(), indent=2)
        )
        for name, file in inputs.files.items():
            write_atomically(self.folder / "inputs" / name, file)
        for name, arm in inputs.arms.items():
            write_atomically(self.folder / "inputs" / name, tomlkit.dumps(arm))
        write_atomically(self.folder / EXPERIMENT, text)

    def _keep_earlier(self, task: str, text: str) -> None:
        """The file that is replaced can make its table again from `cases`, so it stays."""
        if not (stored := self.folder / EXPERIMENT).is_file():
            return
        if read_toml(stored).get("task") != task:
            raise InputError(f"{self.folder}: holds another task's results. Name a new folder.")
        if (earlier := stored.read_bytes()) != text.encode():
            names = (self.folder / f"earlier-{number}.toml" for number in itertools.count(1))
            write_atomically(next(name for name in names if not name.exists()), earlier)

    def finished(self, fingerprint: str) -> Outcome | None:
        """None for a case that failed, or whose record is missing or damaged."""
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
            record = json.loads((self.folder / "cases" / f"{fingerprint}.json").read_bytes())
            outcome = Outcome._make(record[name] for name in Outcome._fields)
            return None if outcome.error or outcome.result is None else outcome
        return None

    def keep(self, fingerprint: str, outcome: Outcome, run: dict[str, bytes]) -> None:
        for name, content in run.items():
            write_atomically(self.run_folder(fingerprint) / Path(name).name, content)
        record = json.dumps({"format": FORMAT} | outcome._asdict())
        write_atomically(self.folder / "cases" / f"{fingerprint}.json", record)

    def run_folder(self, fingerprint: str) -> Path:
        return self.folder / "runs" / fingerprint
