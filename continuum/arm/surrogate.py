"""What `softarm surrogate` adds to an arm file: a learned law for each kind of segment."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic
from pydantic import Field

from continuum.arm.actuators import Cavities, Chambers, PneuNet
from continuum.arm.cad import Cad
from continuum.arm.section import Round
from continuum.arm.segment import Segment
from continuum.errors import InputError
from continuum.files.schema import Force, Length, Pressure, Table

Matrix = Annotated[tuple[tuple[float, ...], ...], Field(max_length=512)]


class Check(Table):
    """Distances from FEM solves that training never saw."""

    poses: Annotated[int, Field(ge=1)]
    rms: Length
    worst: Length


class SegmentLaw(Table):
    """The weights are in SI, and `rod/learned.py` says how they act."""

    fingerprint: str  # of the segment that was sampled
    max_pressure: Annotated[Pressure, Field(ge=0)]  # the valid range: in any chamber,
    min_pressure: Annotated[Pressure, Field(le=0)] = 0.0
    max_force: Annotated[Force, Field(ge=0)]  # and on the segment's far end
    check: Check | None = None  # of that end, with the segment alone
    degree: Annotated[int, Field(ge=0, le=14)] = 0  # the least that the rod's strains need
    linear: Matrix  # 6 rows: on the six strains, then on each chamber's force over the modulus
    units: Matrix  # a row for each: on the same, then on two of place, then its bias and gain

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        widths = {len(row) + 4 for row in self.linear} | {len(row) for row in self.units}
        if len(self.linear) != 6 or not self.units or len(widths) != 1 or min(widths) < 10:
            raise InputError("the weights are damaged. Run softarm surrogate again.")
        return self

    @property
    def chambers(self) -> int:
        return len(self.linear[0]) - 6


class Surrogate(Table):
    mesh: str
    check: Check | None = None  # of the whole arm's tip, as it was mounted and loaded then
    laws: tuple[SegmentLaw, ...]


def fingerprint(segment: Segment, cad: Cad | None) -> str:
    """Of all that a segment's law depends on. Mass, damping, caps and limits are the rod's job.

    Stored files hold these, so what is listed here may only be added to, where it is not default.
    """
    facts: list[Any] = [segment.length, segment.outer_radius, segment.lumen]
    facts += [*segment.solid.constants, float(segment.solid.hyperelastic)]
    for chambers in segment.chamber_tables:
        facts += ["chambers", *chambers.directions]
        if type(chambers) is Cavities:
            facts += [*chambers.extent, chambers.fibres * chambers.fibre_stiffness]
            facts += ["sector", chambers.sector.span] if chambers.sector else []
        else:
            facts += _flattened(chamber_shape(chambers))
    if type(segment.section) is not Round:
        facts += ["section", *_flattened(dict(segment.section))]
    if segment.taper != 1:
        facts += ["taper", segment.taper]
    if spine := segment.spine:
        facts += ["spine", spine.radius, *spine.material.constants]
    if any(segment.rest_bend):
        facts += ["rest_bend", *segment.rest_bend]
    if layer := segment.limiting_layer:
        facts += ["layer", layer.angle, layer.span, layer.stiffness]
    if cad:
        facts += [_digest_of(cad.file), cad.unit, *cad.base, *cad.axis, *cad.x_direction]
        for body in cad.bodies:  # the density too, as the rod's mass is spread evenly
            facts += ["body", repr(body.label), *body.material.constants, body.material.density]
    # Rounded, so that the same size in another unit is the same segment.
    words = [fact if isinstance(fact, str) else f"{round(fact, 12) + 0.0:.6g}" for fact in facts]
    return hashlib.sha256(json.dumps(words).encode()).hexdigest()[:16]


def beneath_law(segment: Segment) -> Segment:
    """The segment whose plain rod a learned law adds to.

    In FEM a PneuNet's layer is squeezed under the slots, and goes slack. A small network cannot
    cancel so stiff a part, so here it is no stiffer than the rubber over it.
    """
    layer, chambers = segment.limiting_layer, segment.chambers
    if not (layer and isinstance(chambers, PneuNet)):
        return segment
    stiffness = min(layer.stiffness, segment.solid.young * chambers.slot_floor)
    layer = layer.model_copy(update={"stiffness": stiffness})
    return segment.model_copy(update={"limiting_layer": layer})


def chamber_shape(chambers: Chambers) -> dict[str, Any]:
    """A table's kind and sizes, without its places, hoses and limits."""
    shared = Chambers.model_fields.keys() - {"kind"}
    return {key: value for key, value in chambers if key not in shared}


def _flattened(value: Any) -> list[Any]:
    """Its keys, words and numbers. Keys that are not set are left out, so new ones may be added."""
    if isinstance(value, dict | Table):
        value = sorted((key, each) for key, each in dict(value).items() if each is not None)
    if isinstance(value, list | tuple):
        return [fact for each in value for fact in _flattened(each)]
    return [value]


def _digest_of(file: str) -> str:
    """Line ends are left out, as version control may change them."""
    try:
        return hashlib.sha256(Path(file).read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    except OSError as error:
        raise InputError(
            f"{file}: cannot be read ({error.strerror}). Keep the CAD file with its arm file."
        ) from None
