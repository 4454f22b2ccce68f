from .arm.description import Arm, example_file, load_arm, save_arm
from .calibration.fit import Fit, calibrate
from .errors import (
    BucklingError,
    ConvergenceError,
    InputError,
    ReachError,
    RigError,
    SoftarmError,
    SoftarmWarning,
)
from .exports.importing import import_log
from .files.log import Log, read_log, write_log
from .inverse import Solution, solve_ik
from .models.base import Model
from .models.build import model
from .models.simulation import Trajectory, simulate
from .poses import Backbone

__all__ = [
    "Arm",
    "Backbone",
    "BucklingError",
    "ConvergenceError",
    "Fit",
    "InputError",
    "Log",
    "Model",
    "ReachError",
    "RigError",
    "SoftarmError",
    "SoftarmWarning",
    "Solution",
    "Trajectory",
    "calibrate",
    "example_file",
    "import_log",
    "load_arm",
    "model",
    "read_log",
    "save_arm",
    "simulate",
    "solve_ik",
    "write_log",
]
