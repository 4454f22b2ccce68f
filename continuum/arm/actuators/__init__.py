"""The kinds of chamber. A new kind is a subclass of `Chambers`, imported here."""

from continuum.arm.actuators.base import Actuator, Chambers, Host, Piston
from continuum.arm.actuators.bellows import Bellows
from continuum.arm.actuators.cavities import Cavities
from continuum.arm.actuators.helical import HelicalCavities
from continuum.arm.actuators.mckibben import Muscles
from continuum.arm.actuators.pneunet import PneuNet

__all__ = [
    "Actuator",
    "Bellows",
    "Cavities",
    "Chambers",
    "HelicalCavities",
    "Host",
    "Muscles",
    "Piston",
    "PneuNet",
]
