"""The way into FEM, which says how to install it where it is missing."""

import importlib
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from continuum.arm.description import Arm
from continuum.errors import SoftarmError
from fem.kinds import check_kinds

if TYPE_CHECKING:
    from fem.solid_model import SolidModel

_INSTALL = "conda install -c conda-forge fenics-dolfinx=0.11 python-gmsh"


def require() -> None:
    """Raise SoftarmError, with the line that installs them, unless dolfinx and gmsh are here."""
    try:
        for name in ("dolfinx", "gmsh"):
            importlib.import_module(name)
    except (ImportError, OSError) as error:
        raise SoftarmError(f"FEM needs dolfinx and gmsh ({error}). Run: {_INSTALL}") from None


def model(arm: Arm, mesh: str = "default", *, tip_force: ArrayLike = (0, 0, 0)) -> "SolidModel":
    """The arm as a solid, with its calibration, on a 'coarse', 'default' or 'fine' mesh.

    The last two are refined in each solve, until an estimate of their error holds.
    `tip_force` (3,) [N] acts on the tip and is fixed in the world frame.
    Raises InputError, with what to do instead, for a kind of arm that FEM cannot build.
    """
    check_kinds(arm)
    require()
    from fem.solid_model import SolidModel

    return SolidModel(arm, mesh, tip_force)
