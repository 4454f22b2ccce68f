from .estimation.estimator import Estimate
from .hardware.serial_rig import SerialRig
from .laws.base import Controller, Reference
from .motion.paths import Path, read_path
from .motion.placement import named_path
from .recording.programs import record_calibration
from .rigs.base import Reading, Rig, Sighting
from .rigs.simulated import SimulatedRig
from .running.run import Run, load_run
from .running.tracking import track

__all__ = [
    "Controller",
    "Estimate",
    "Path",
    "Reading",
    "Reference",
    "Rig",
    "Run",
    "SerialRig",
    "Sighting",
    "SimulatedRig",
    "load_run",
    "named_path",
    "read_path",
    "record_calibration",
    "track",
]
