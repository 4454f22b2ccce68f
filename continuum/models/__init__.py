"""Models: pressures in, poses out. These names are all that a controller may use of them."""

from continuum.mechanics.actuation import stiffened
from continuum.mechanics.body import Body, Frame, body_of
from continuum.mechanics.drive import Drive, DriveState, drive_of
from continuum.mechanics.loads import Load, TipForce
from continuum.mechanics.memory import Ramp, first_order_lag
from continuum.mechanics.state import State, Status
from continuum.mechanics.structure import TIP, Stations
from continuum.models.base import Model
from continuum.models.in_scene import ContactPoints, RodInScene, Snapshot
from continuum.models.pcc import PCC
from continuum.models.rod import Rod
from continuum.models.simulation import Batch, Trajectory, simulate_readings
from continuum.rod.modal import LinearModel, Loading, ModalModel, ReducedRod, natural_modes

__all__ = [
    "PCC",
    "TIP",
    "Batch",
    "Body",
    "ContactPoints",
    "Drive",
    "DriveState",
    "Frame",
    "LinearModel",
    "Load",
    "Loading",
    "ModalModel",
    "Model",
    "Ramp",
    "ReducedRod",
    "Rod",
    "RodInScene",
    "Snapshot",
    "State",
    "Stations",
    "Status",
    "TipForce",
    "Trajectory",
    "body_of",
    "drive_of",
    "first_order_lag",
    "natural_modes",
    "simulate_readings",
    "stiffened",
]
