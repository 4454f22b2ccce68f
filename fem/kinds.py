"""Which arms FEM can build as a solid, and what to do with the others. It needs no dolfinx."""

import math

from continuum.arm.actuators import Bellows, Cavities, Chambers, HelicalCavities, Muscles, PneuNet
from continuum.arm.cad import Cad
from continuum.arm.description import Arm
from continuum.arm.segment import Segment
from continuum.errors import InputError

_BUILT = (Cavities, HelicalCavities, PneuNet)
_DRAWN = (*_BUILT, Bellows)  # with [cad], whose body has their shape
_USE_THE_ROD = "Use the rod (--model rod)"


def check_kinds(arm: Arm) -> None:
    """Raise InputError for the first part of the arm that FEM, and so a surrogate, cannot build."""
    for number, segment in enumerate(arm.segments, 1):
        if fault := _fault(segment, arm.cad):
            raise InputError(f"segments[{number}]: FEM cannot build {fault}")


def _fault(segment: Segment, cad: Cad | None) -> str | None:
    """What it is, why, and the remedy."""
    for table in segment.chamber_tables:
        # A subclass has a law of its own, which FEM cannot read.
        if type(table) not in (_DRAWN if cad else _BUILT):
            return f"chambers of kind '{table.kind}'{_instead_of(table)}"
    if segment.material is None:
        return (
            "a section that is given by its stiffnesses, as that has no shape and no material. "
            f"{_USE_THE_ROD}, or give a 'material' in place of the 'section'."
        )
    if cad and segment.spine and not cad.bodies:
        return (
            "a 'spine' into a CAD body. Draw it as a body of the file, and give its material in "
            "[[cad.bodies]]."
        )
    layer = segment.limiting_layer
    on_bottom = not layer or -math.sin(layer.angle) > abs(math.cos(layer.angle))
    if isinstance(segment.chambers, PneuNet) and not (cad or on_bottom):
        return (
            'a limiting layer across a PneuNet\'s slots. Put it on the bottom: angle = "-90 deg".'
        )
    if any(segment.rest_bend):
        return f"a 'rest_bend'. {_USE_THE_ROD}, or remove that key to solve the arm straight."
    return None


def _instead_of(table: Chambers) -> str:
    if isinstance(table, Bellows):
        return (
            f", as the file does not draw their folds. {_USE_THE_ROD}, or draw them in CAD "
            "(softarm cad FILE -o ARM.toml)."
        )
    if isinstance(table, Muscles):
        angle = 90 - math.degrees(table.braid_angle)
        return (
            f", as the file gives no rubber tube under their braid. {_USE_THE_ROD}, or describe "
            f'a braid that is cast in rubber: kind = "helical", with fibre_angles = '
            f'["{angle:.4g} deg", "{-angle:.4g} deg"].'
        )
    return f". {_USE_THE_ROD}, or draw them in CAD (softarm cad FILE -o ARM.toml)."
