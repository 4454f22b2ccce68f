"""An experiment's cases: the settings of each, and the files that it carries to its worker."""

import copy
import hashlib
import json
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import pydantic
from pydantic import Field, StrictBool, StrictInt

import continuum
from continuum.arm.description import FORMAT as ARM_FORMAT
from continuum.arm.description import Arm
from continuum.arm.fitted import SimulatedPlant
from continuum.errors import InputError, warn
from continuum.files import schema
from continuum.files.disk import first_bytes
from continuum.files.schema import Duration, Force, Length, Pressure, PressureRate, Table, one_of
from continuum.inverse import SOLVERS
from controllers.laws.base import controller_named, file_of
from controllers.motion.shapes import shape_named
from controllers.rigs.simulated import plant_of
from experiments.console import check_within
from experiments.sweeps.experiment import Experiment
from experiments.sweeps.keys import make_way_for_gravity, put
from firmware.cache import code_fingerprint

_MODELS = ("pcc", "rod", "surrogate", "fem")
_OF_THE_TIP_SENSOR = {"frame_rate", "latency", "noise", "dropouts"}

_INPUT_LIMIT_MB = 64


class Rig(SimulatedPlant):
    """Only simulated ones: cases run side by side, and again if a worker dies."""

    kind: Annotated[str, one_of("sim", "emulated")] = "sim"
    sensor: Annotated[str, one_of("camera", "stereo")] | None = None

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        given = self.model_fields_set
        if "seed" in given:
            raise InputError("give seeds at the top of the file, like seeds = [0, 1, 2].")
        if self.sensor and (unused := given & _OF_THE_TIP_SENSOR):
            raise InputError(f"{min(unused)} is of the built-in sensor. Remove it, or 'sensor'.")
        if self.kind == "emulated" and "regulator_lag" in given:
            raise InputError("the emulated rig's regulator_lag is fixed. Remove it, or use sim.")
        return self


class Controller(Table):
    """The settings under `controller.`, named like the flags of `softarm track`."""

    name: str | None = None
    calibrate: Annotated[str, one_of("no", "quick", "full")] = "no"
    rate: float = 100.0  # [Hz]
    max_slew: PressureRate | None = None
    learn: StrictBool = True
    slow_to_fit: StrictBool = False
    saturate: StrictBool = False


class Route(Table):
    """The settings under `path.`: a file, or a named shape."""

    file: str | None = None
    shape: Annotated[str, pydantic.AfterValidator(shape_named)] = "circle"
    size: Length | None = None
    period: Duration = 10.0
    laps: float = 2
    centre: tuple[Length, Length, Length] | None = None
    direction: tuple[float, float, float] | None = None

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.file and (unused := self.model_fields_set - {"file", "direction"}):
            raise InputError(f"{min(unused)} goes with a named shape. Remove it, or 'file'.")
        return self


class Settings(Table):
    """All the settings of one case, apart from its arm's."""

    model: Annotated[str, one_of(*_MODELS)] | None = None
    mesh: Annotated[str, one_of("coarse", "default", "fine")] = "default"
    pressures: tuple[Pressure, ...] | None = None
    force: tuple[Force, Force, Force] = (0.0, 0.0, 0.0)
    poses: Annotated[StrictInt, Field(ge=1, le=100_000)] | None = None
    reference: Annotated[str, one_of(*_MODELS)] = "fem"
    solver: Annotated[str, one_of(*SOLVERS)] = "default"
    tolerance: Length = 1e-5
    rig: Rig = Rig()
    controller: Controller = Controller()
    path: Route = Route()

    def check_against(self, arm: Arm) -> None:
        """Raise InputError for pressures or a controller that this arm cannot take."""
        if self.pressures is not None:
            if len(self.pressures) != arm.channels:
                raise InputError(f"pressures: needs {arm.channels}, one for each channel.")
            check_within("pressures", self.pressures, *arm.bounds)
        if not file_of(self.controller.name or ""):  # a file is opened only on the workers
            controller_named(self.controller.name, arm, self.model or "", 0.0)


class Case(NamedTuple):
    """Work that carries all that it needs, as a worker shares no disk with the command."""

    task: str
    arm: continuum.Arm
    settings: Settings
    seed: int
    files: dict[str, bytes]  # by the name that the arm or the settings give

    @property
    def code(self) -> str | None:
        """The Python file that it runs, if any. No setting but the controller's name gives one."""
        name = self.settings.controller.name or ""
        return name.rpartition(":")[0] if ".py:" in name else None

    def fingerprint(self) -> str:
        """The same only for the same work by the same code, so no stale result is picked up."""
        work = [self.task, self.arm.model_dump_json(), self.settings.model_dump_json(), self.seed]
        digest = hashlib.sha256(json.dumps([code_fingerprint(), work]).encode())
        for content in self.files.values():
            digest.update(content)
        return digest.hexdigest()[:20]


class Inputs:
    """The files that an experiment names, each read once, and named by its content."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.files: dict[str, bytes] = {}
        self.arms: dict[str, dict[str, Any]] = {}
        self._names: dict[Path, str] = {}

    def renamed(self, setting: str, value: Any, within: str = "") -> Any:
        """The value, with any file in it named as it is in `files` or `arms`, after `within`."""
        if isinstance(value, dict):  # a whole table, as an item of a grid or a choice may be
            return {k: self.renamed(f"{setting}.{k}", each, within) for k, each in value.items()}
        if not isinstance(value, str):
            return value
        if setting == "arm.file":
            is_example = not Path(value).suffix and not (self._folder / value).is_file()
            file = continuum.example_file(value) if is_example else self._folder / value
            return within + self._arm(file)
        if setting in ("path.file", "arm.cad.file"):
            return within + self._file(self._folder / value)
        if setting == "controller.name" and ".py:" in value:
            code, _, name = value.rpartition(":")
            return f"{within}{self._file(self._folder / code)}:{name}"
        if setting == "controller.name" and file_of(value):
            return within + self._file(self._folder / value)
        return value

    def origin(self, name: str) -> Path:
        """Where one of `files` was read from."""
        return next(path for path, given in self._names.items() if given == name)

    def _arm(self, path: Path) -> str:
        if path not in self._names:
            content, cad = schema.read_versioned(path, ARM_FORMAT), continuum.load_arm(path).cad
            if cad:
                content["cad"]["file"] = self._file(Path(cad.file))
            self._names[path] = _named(path, json.dumps(content).encode())
            self.arms[self._names[path]] = content
        return self._names[path]

    def _file(self, path: Path) -> str:
        if path not in self._names:
            first_bytes(path, _INPUT_LIMIT_MB)
            self._names[path] = _named(path, content := path.read_bytes())
            self.files[self._names[path]] = content
        return self._names[path]


def _named(path: Path, content: bytes) -> str:
    mark = "-" + hashlib.sha256(content).hexdigest()[:8]
    return path.stem.removesuffix(mark) + mark + path.suffix


def case_of(task: str, values: dict[str, Any], seed: int | None, inputs: Inputs) -> Case:
    """`values` are by dotted name, with files named by `inputs`. A bad one raises InputError."""
    if not isinstance(values["arm.file"], str):
        raise InputError("arm.file: must be the name of an arm file or of an example, in quotes.")
    tree = {"arm": copy.deepcopy(inputs.arms[values["arm.file"]])}
    make_way_for_gravity(tree["arm"], values)
    # Whole tables first, so that a key within one is set after it.
    for name in sorted(set(values) - {"arm.file"}, key=lambda name: (name.count("."), name)):
        put(tree, name, values[name])
    arm = schema.checked_table(tree.pop("arm"), continuum.Arm, "arm")
    settings = schema.checked_table(tree, Settings, "settings")
    settings.check_against(arm)
    if task == "track":
        arm = _on_rig(arm, settings, seed)
        seed = plant_of(arm, seed).seed
    names = arm.cad and arm.cad.file, settings.path.file, file_of(settings.controller.name or "")
    files = {name: inputs.files[name] for name in names if name and name in inputs.files}
    return Case(task, arm, settings, seed or 0, files)


def _on_rig(arm: continuum.Arm, settings: Settings, seed: int | None) -> continuum.Arm:
    """With the plant that its file remembers, if any, changed by the settings and the seed."""
    remembered, plant = arm.simulated_plant, plant_of(arm, seed)
    is_another = remembered and arm.calibration and plant.seed != remembered.seed
    if is_another and settings.controller.calibrate == "no":
        warn(
            "some seeds pick another simulated arm than the file was calibrated on. Remove "
            "'seeds', or set controller.calibrate, unless that is meant."
        )
    given = settings.rig.model_fields_set & set(SimulatedPlant.model_fields)
    plant = plant.model_copy(update={name: getattr(settings.rig, name) for name in given})
    return arm.model_copy(update={"simulated_plant": plant})


def cases_of(experiment: Experiment, inputs: Inputs) -> list[Case | InputError]:
    """One for each variation. One whose settings do not go together is its error."""
    cases: list[Case | InputError] = []
    for varied, seed in experiment.variations():
        given = experiment.settings | varied
        values = {name: inputs.renamed(name, value) for name, value in given.items()}
        try:
            cases.append(case_of(experiment.task, values, seed, inputs))
        except InputError as error:
            cases.append(error)
    return cases
