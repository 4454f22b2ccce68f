"""The estimated force in a run's folder. It has its own file, as a log's forces are measured."""

import pathlib
from typing import NamedTuple

import numpy as np
import scipy.linalg

from continuum.errors import InputError
from continuum.files.table import format_row, read_table
from controllers.estimation.estimator import Estimate

FORCE = "estimated-force.csv"
_NAMES = ("time", "fx", "fy", "fz", "fx_sd", "fy_sd", "fz_sd")


class EstimatedForce(NamedTuple):
    """n estimates, in the world frame."""

    times: np.ndarray  # (n,) on the rig's clock [s]
    force: np.ndarray  # (n, 3) on the arm [N]
    deviation: np.ndarray  # (n, 3): the standard deviation on each axis [N]


def heading(has_markers: bool) -> str:
    """The file's first line. Its columns are those of `softarm sense`."""
    forces = [f"{name} [N]" for name in (*_NAMES[1:], "across_sd", "along_sd")]
    return ",".join(["time [s]", *forces, *["touch [mm]", "touch_sd [mm]"] * has_markers]) + "\n"


def line(estimate: Estimate, zero: float, has_markers: bool) -> str:
    """`zero` is the rig's clock at the estimate's time 0 [s]."""
    covariance, touch = estimate.force_covariance, estimate.touch or (np.nan, np.nan)
    principal = scipy.linalg.lapack.dsyev(covariance, compute_v=False)[0]
    deviations = np.sqrt(np.concatenate([covariance.diagonal(), principal[1:]]))
    row = [estimate.time + zero, *estimate.force.tolist(), *deviations.tolist()]
    return format_row([*row, *[1e3 * each for each in touch] * has_markers])


def read_estimated_force(folder: pathlib.Path) -> EstimatedForce | None:
    """None if the run had no estimator, or was stopped before its first estimate."""
    file = folder / FORCE
    if not file.is_file() or file.stat().st_size <= len(heading(True)):
        return None
    columns = read_table(file, lambda name: name in _NAMES, heading(False).strip()).columns
    if any(name not in columns for name in _NAMES):
        raise InputError(f"{file}: lacks columns that a run writes. Restore the original.")
    rows = np.column_stack([columns[name].values for name in _NAMES])
    rows = rows[np.isfinite(rows).all(1)]  # a run that was killed may end in half a line
    return EstimatedForce(rows[:, 0], rows[:, 1:4], rows[:, 4:])
