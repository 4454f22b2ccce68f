from . import goals
from .arm.description import Arm, example_file, load_arm, save_arm
from .bounds import Bounds
from .calibration.fit import Fit, calibrate
from .calibration.registration import register
from .calibration.scoring import validate
from .contact.scene import Scene, example_scene, load_scene
from .errors import (
    BucklingError,
    CalibrationError,
    ConvergenceError,
    InputError,
    ReachError,
    RigError,
    SoftarmError,
    SoftarmWarning,
)
from .exports.importing import import_log
from .files.log import Log, read_log, write_log
from .inverse.free_space import clearance
from .inverse.motion import Motion, plan_motion
from .inverse.path import solve_path
from .inverse.problem import Solution
from .inverse.solve import distinct_solutions, solve_ik
from .models.base import Model
from .models.build import model
from .models.design import parametrise
from .models.simulation import simulate, snapshots
from .optimisation.problem import DesignProblem, load_design_problem
from .optimisation.result import Optimum
from .optimisation.search import optimise
from .sensing.sense import Sensed, sense

__all__ = [
    "Arm",
    "Bounds",
    "BucklingError",
    "CalibrationError",
    "ConvergenceError",
    "DesignProblem",
    "Fit",
    "InputError",
    "Log",
    "Model",
    "Motion",
    "Optimum",
    "ReachError",
    "RigError",
    "Scene",
    "Sensed",
    "SoftarmError",
    "SoftarmWarning",
    "Solution",
    "calibrate",
    "clearance",
    "distinct_solutions",
    "example_file",
    "example_scene",
    "goals",
    "import_log",
    "load_arm",
    "load_design_problem",
    "load_scene",
    "model",
    "optimise",
    "parametrise",
    "plan_motion",
    "read_log",
    "register",
    "save_arm",
    "sense",
    "simulate",
    "snapshots",
    "solve_ik",
    "solve_path",
    "validate",
    "write_log",
]
