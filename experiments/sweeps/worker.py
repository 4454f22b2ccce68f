"""Running one case, wherever Dask puts it. A task gives measures, headed with their units."""

import contextlib
import dataclasses
import importlib.metadata
import json
import math
import platform
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import ConvexHull

import continuum
import controllers
import fem
from continuum.errors import InputError, SoftarmError, SoftarmWarning, warn
from continuum.inverse import sample_workspace
from controllers.laws.base import file_of
from controllers.motion.strokes import has_times
from controllers.rigs.custom import describe
from experiments.reports.verdicts import gaps_of
from experiments.runtime import timed
from experiments.sweeps.cases import Case, Controller, Route
from firmware.cache import code_fingerprint

CODE = "softarm code"  # among the versions: what any edit of softarm changes
_LIBRARIES = ("softarm", "jax", "numpy", "scipy", "distributed", "fenics-dolfinx")
# Warnings and PETSc belong to the whole process, so a worker's threads take turns.
_TURN = threading.Lock()

Measures = dict[str, float | None]
RUN = "run"  # the folder, among a case's files, that is sent back


class Outcome(NamedTuple):
    """How a case ended. It is stored as JSON."""

    result: Any = None  # what the task gave
    error: str = ""
    warnings: tuple[str, ...] = ()
    seconds: float | None = None
    versions: dict[str, str] | None = None  # on the worker

    @property
    def is_of_this_code(self) -> bool:
        """Whether the worker's softarm was the same as this one, to the last edit."""
        return (self.versions or {}).get(CODE) == code_fingerprint()


def versions() -> dict[str, str]:
    """Of Python, of the libraries that can change a result, and of softarm's own code."""
    found = {"python": platform.python_version(), "system": platform.system()}
    found[CODE] = code_fingerprint()
    for name in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def run_case(case: Case, groundwork: Any, keep_run: bool) -> tuple[Outcome, dict[str, bytes]]:
    """How it ended, and the files of its run if it made one."""
    with (
        _TURN,
        tempfile.TemporaryDirectory() as name,
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always", SoftarmWarning)
        folder, start, result, failure = Path(name), time.perf_counter(), None, ""
        for file, content in case.files.items():
            (folder / file).write_bytes(content)
        try:
            found = TASKS[case.task](case, groundwork, folder)
            result = json.loads(json.dumps(found, allow_nan=False))  # as it will be stored
        except Exception as error:  # whatever it is, the other cases go on
            failure = str(error) if isinstance(error, SoftarmError) else describe(error)
        ours = (each for each in caught if each.category is SoftarmWarning)
        said = dict.fromkeys(str(each.message) for each in ours)
        files = {file.name: file.read_bytes() for file in (folder / RUN).glob("*") if keep_run}
    # The temporary folder means nothing to whoever reads the message.
    failure, *notes = (text.replace(str(folder / "x")[:-1], "") for text in (failure, *said))
    return Outcome(result, failure, tuple(notes), time.perf_counter() - start, versions()), files


def groundwork_of(case: Case) -> Case | None:
    """The costly part of a case that others can share, as a case with only what it reads."""
    given = case.settings
    if case.task == "fidelity":
        return case._replace(task="reference", settings=given.model_copy(update={"model": None}))
    if case.task == "track" and given.controller.calibrate != "no":
        only = {"model": None, "controller": Controller(calibrate=given.controller.calibrate)}
        settings = given.model_copy(update=only | {"path": Route()})
        return case._replace(task="calibrate", settings=settings, files={})
    return None


def _model(case: Case, folder: Path, kind: str | None) -> Any:
    arm, force = case.arm, case.settings.force
    if kind != "fem":
        return continuum.model(arm, kind, tip_force=force)
    if case.task in ("ik", "workspace"):
        raise InputError(f"FEM is too slow for the {case.task} task. Use pcc, rod or surrogate.")
    cad = arm.cad and arm.cad.model_copy(update={"file": str(folder / arm.cad.file)})
    return fem.model(arm.model_copy(update={"cad": cad}), case.settings.mesh, tip_force=force)


def _random_pressures(case: Case, usual: int) -> np.ndarray:
    shape = case.settings.poses or usual, case.arm.channels
    return case.arm.bounds.denormalise(np.random.default_rng(case.seed).uniform(size=shape))


def _each(call: Callable[[Any], Any], rows: np.ndarray) -> tuple[np.ndarray, float]:
    """The results, and the median time of a call [ms]."""
    results, times = zip(*(timed(lambda x: np.asarray(call(x)), row) for row in rows), strict=True)
    return np.array(results), float(np.median(times)) * 1e3


def _fk(case: Case, _: Any, folder: Path) -> Measures:
    pressures = np.array(case.settings.pressures or np.zeros(case.arm.channels))
    ends = _model(case, folder, case.settings.model).backbone(pressures, [0, case.arm.length])
    # Rounded, or the arithmetic's own error in a zero would be plotted as a trend.
    place = (np.asarray(ends.tip) * 1e3).round(9) + 0.0
    tip = {f"{axis} [mm]": value for axis, value in zip("xyz", place, strict=True)}
    return tip | {"tip_angle [deg]": math.degrees(ends.bend_angle)}


def _workspace(case: Case, _: Any, folder: Path) -> Measures:
    model = _model(case, folder, case.settings.model)
    space = sample_workspace(model, max(case.settings.poses or 2000, 10), case.seed)
    tips = (space.tips - np.asarray(model.frame.origin)) @ np.asarray(model.frame.rotation)
    return {
        "sideways_reach [mm]": np.hypot(*tips[:, :2].T).max() * 1e3,
        "hull_volume [mL]": ConvexHull(tips, qhull_options="QJ").volume * 1e6,
        "manipulability [mm/kPa]": float(np.median(space.manipulability)) * 1e6,
    }


def _ik(case: Case, _: Any, folder: Path) -> Measures:
    model, given = _model(case, folder, case.settings.model), case.settings
    targets = np.asarray(model.tip(_random_pressures(case, 200)))

    def solve(target: np.ndarray) -> np.ndarray:
        found = continuum.solve_ik(model, target, solver=given.solver, tolerance=given.tolerance)
        return found.pressures

    solve(targets[0])  # compiles
    pressures, took = _each(solve, targets)
    misses = np.linalg.norm(model.tip(pressures) - targets, axis=1)
    solved, miss = (misses <= given.tolerance).mean(), float(np.median(misses))
    return {"solved [%]": solved * 100, "median_miss [mm]": miss * 1e3, "call [ms]": took}


def _reference(case: Case, _: Any, folder: Path) -> list[list[list[float]]]:
    """Pressures and tips, for the poses that the reference model can hold."""
    model = _model(case, folder, case.settings.reference)
    poses, rows = [], _random_pressures(case, 8)
    for pressures in rows:
        try:
            poses.append([pressures.tolist(), np.asarray(model.tip(pressures)).tolist()])
        except continuum.ConvergenceError as error:
            if not poses and (pressures == rows[-1]).all():
                raise
            warn(f"a pose is left out, as the reference failed there: {error}")
    return poses


def _fidelity(case: Case, poses: Any, folder: Path) -> Measures:
    model = _model(case, folder, case.settings.model)
    pressures, reference = map(np.array, zip(*poses, strict=True))
    model.tip(pressures[0])  # compiles
    tips, took = _each(model.tip, pressures)
    errors = np.linalg.norm(tips - reference, axis=1) / case.arm.length * 100
    rms = np.sqrt((errors**2).mean())
    return {"rms [% of length]": rms, "max [% of length]": errors.max(), "call [ms]": took}


def _calibrate(case: Case, _: Any, folder: Path) -> dict[str, Any]:
    rig, quick = case.settings.rig, case.settings.controller.calibrate == "quick"
    log = controllers.record_calibration(
        case.arm, rig.kind, folder / "recording", sensor=rig.sensor, quick=quick
    )
    return continuum.calibrate(case.arm, log, quick=quick).arm.fit.model_dump()


def _track(case: Case, fit: Any, folder: Path) -> Measures:
    arm, given = case.arm, case.settings
    if fit:
        arm = arm.model_copy(update={"calibration": type(arm.fit).model_validate(fit)})
    if given.path.file and has_times(folder / given.path.file):
        path = controllers.read_path(folder / given.path.file)
    elif given.path.file:
        path = controllers.drawn_path(arm, folder / given.path.file, model=given.model)
    else:
        shape = given.path.model_dump(exclude={"file", "direction"})
        path = controllers.named_path(arm, model=given.model, **shape)
    if given.path.direction:
        path = dataclasses.replace(path, directions=np.array(given.path.direction))
    name = given.controller.name
    name = str(folder / name) if name and file_of(name) else name
    options = given.controller.model_dump(exclude={"name", "calibrate"})
    options |= {"controller": name, "sensor": given.rig.sensor, "model": given.model}
    run = controllers.track(arm, path, given.rig.kind, folder / RUN, **options)
    if gaps := gaps_of(run):
        warn(gaps)
    return {
        "true_rms [mm]": run.true_rms and run.true_rms * 1e3,
        "true_max [mm]": run.true_max and run.true_max * 1e3,
        "rms [mm]": run.rms and run.rms * 1e3,
        "activity [kPa/s]": run.activity / 1e3,
    }


TASKS: dict[str, Callable[[Case, Any, Path], Any]] = {
    "fk": _fk,
    "workspace": _workspace,
    "ik": _ik,
    "reference": _reference,
    "fidelity": _fidelity,
    "calibrate": _calibrate,
    "track": _track,
}
