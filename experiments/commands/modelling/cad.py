"""The command that turns a user's own CAD into an arm file."""

import dataclasses
import itertools
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import fem
from continuum.errors import InputError, suggest
from continuum.files.disk import write_atomically
from continuum.files.units import format_quantity, unit_size
from experiments.commands.options import Json, Overwrite, argument, flag, writes
from experiments.commands.outputs import check_output, write_output
from experiments.console import listed, quantity, show_result

if TYPE_CHECKING:
    from fem.meshing.cad_survey import Survey


_UNIT_HELP = "Of an STL or mesh file, or to correct a STEP file's."
_ARM_FILE = """\
# Written by softarm cad. Check the base and the cavities in the picture beside this file.
format = 1
mount = "{mount}"  # hanging, upright, horizontal or weightless

# The shape that --model fem solves. Places and directions are in the CAD file's axes.
[cad]
file = {file}
unit = "{unit}"  # the length of one unit in that file
base = [{base}]  # the centre of the flat end that is held
axis = [{axis}]  # from base to tip
x_direction = [{x_direction}]  # the base frame's +x
{bodies}
# FEM takes the material, the pressure limits and any limiting layer from here. The sizes are a
# rough round equivalent, for the other models only.
[[segments]]
length = "{length}"
radius = "{radius}"
material = "{material}"
{layer}
# One chamber for each closed cavity.
[segments.chambers]
angles = [{angles}]
radius = "{chamber_radius}"
offset = "{offset}"
{min_pressure}max_pressure = "{max_pressure}"
fibres = false
"""
_LAYER = 'limiting_layer = {{ angle = "{:g} deg" }}  # on the side that faces this way\n'
_BODY_HELP = "A body's material, as NUMBER=SILICONE or NAME=MODULUS, like 2=3GPa. Repeatable."
_DENSITY = "1070 kg/m^3"  # as of silicone, for a body that is given by its modulus alone


def cad(
    output: Annotated[Path, writes("The arm file to write.")],
    file: Annotated[Path | None, argument("[FILE]", "A STEP, STL, VTK or gmsh file.")] = None,
    example: Annotated[str | None, flag("In place of FILE: pneunet.")] = None,
    material: Annotated[
        str | None, flag("A silicone. Default: dragon-skin-30, or the example's.")
    ] = None,
    body: Annotated[list[str] | None, flag(_BODY_HELP)] = None,
    layer: Annotated[
        str | None, flag("A limiting layer on the side that faces so many degrees from +x.")
    ] = None,
    min_pressure: Annotated[str, flag("Of every cavity, in kPa. Below 0 for vacuum.")] = "0",
    max_pressure: Annotated[
        str | None, flag("Of every cavity, in kPa. Default: 50, or the example's.")
    ] = None,
    mount: Annotated[str, flag("hanging, upright, horizontal or weightless.")] = "hanging",
    unit: Annotated[str, flag(_UNIT_HELP, "--length-unit", metavar="UNIT")] = "mm",
    flip: Annotated[bool, flag("Take the other end as the base.", "--flip")] = False,
    as_json: Json = False,
    overwrite: Overwrite = False,
) -> None:
    """Find the bodies, cavities and base in your own CAD, and write an arm file for it."""
    fem.require()
    from continuum.arm.actuators.base import MAX_CHAMBERS
    from continuum.arm.segment import LimitingLayer
    from experiments.reports.solid import draw_survey
    from fem.meshing import pneunet_step
    from fem.meshing.cad import survey_file
    from fem.meshing.cad_survey import layer_faces

    if (file is None) == (example is None):
        raise InputError("give either a STEP, STL, VTK or gmsh file, or --example pneunet.")
    if example not in (None, "pneunet"):
        raise InputError(f"there is no example '{example}'. {suggest(str(example), ['pneunet'])}")
    if output.suffix.lower() != ".toml":
        raise InputError(f"{output}: an arm file's name must end in .toml.")
    settings = _settings(
        material or (pneunet_step.MATERIAL if example else "dragon-skin-30"),
        min_pressure,
        max_pressure or (f"{pneunet_step.MAX_PRESSURE} Pa" if example else "50 kPa"),
        mount,
    )
    chosen = [_body_choice(text) for text in body or ()]
    limiting = None if layer is None else LimitingLayer(angle=quantity("--layer", layer, "angle"))
    scale, picture = unit_size(unit, "length"), output.with_suffix(".png")
    for path in (output, picture):
        check_output(path, [file], overwrite)
    if file is None:
        file = output.with_suffix(".step")
        if os.path.lexists(file):
            raise InputError(f"{file}: exists already, and is kept. Choose another name with -o.")
        write_atomically(file, pneunet_step.pneunet_step())

    found = survey_file(file, scale, "default", flip=flip, labels=[label for label, _ in chosen])
    if len(found.cavities) > MAX_CHAMBERS:
        raise InputError(
            f"{file}: has {len(found.cavities)} closed cavities, and the limit is {MAX_CHAMBERS}. "
            "Join those that share a hose."
        )
    if limiting:
        faces = layer_faces(found.mesh, limiting.angle, limiting.span)
        found = found._replace(mesh=dataclasses.replace(found.mesh, layer=faces))
    materials = [settings["material"], *(material for _, material in chosen)]
    fields = settings | _cad_table(found, file, output, scale) | _equivalent_segment(found)
    fields["bodies"] = _body_tables(found, materials)
    fields["layer"] = _LAYER.format(math.degrees(limiting.angle)) if limiting else ""
    write_output(picture, draw_survey(found, file.name))
    write_output(output, _ARM_FILE.format(**fields))
    _show(found, materials, output, picture, as_json)


def _settings(material: str, min_pressure: str, max_pressure: str, mount: str) -> dict[str, str]:
    """The user's choices as the arm file spells them, checked before any work is done."""
    from continuum.arm.actuators.base import ATMOSPHERE
    from continuum.arm.description import MOUNTS
    from continuum.arm.materials import SILICONES
    from continuum.files.schema import plain_name

    material, mount = plain_name(material), plain_name(mount)
    for name, word, valid in (("material", material, [*SILICONES]), ("mount", mount, [*MOUNTS])):
        if word not in valid:
            raise InputError(f"--{name}: '{word}' is unknown. {suggest(word, valid)}")
    limit = quantity("--max-pressure", max_pressure, "pressure")
    vacuum = quantity("--min-pressure", min_pressure, "pressure")
    if not -ATMOSPHERE <= vacuum <= 0:
        raise InputError(f"--min-pressure: {vacuum / 1e3:g} kPa is not from -101.3 to 0 kPa.")
    if not (least := max(100 + vacuum, 0)) <= limit <= 10e6:
        raise InputError(
            f"--max-pressure: {limit / 1e3:g} kPa is not from {least / 1e3:g} kPa to 10 MPa."
        )
    lowest, highest = (format_quantity(each, "pressure") for each in (vacuum, limit))
    return {
        "material": material,
        "mount": mount,
        "min_pressure": f'min_pressure = "{lowest}"\n' if vacuum else "",
        "max_pressure": highest,
    }


def _body_choice(text: str) -> tuple[int | str, str]:
    """A --body flag as the body's label, and a silicone's name or a modulus with its unit."""
    from continuum.arm.materials import SILICONES, Material
    from continuum.files.schema import checked_table, plain_name

    label, _, material = (part.strip() for part in text.rpartition("="))
    if not (label and material):
        raise InputError(f"--body: '{text}' is not like 2=ecoflex-00-30 or bottom=3GPa.")
    if material[0].isalpha():
        if (material := plain_name(material)) not in SILICONES:
            advice = suggest(material, SILICONES)
            raise InputError(f"--body: '{material}' is no silicone and no modulus. {advice}")
    else:
        material = f"{quantity('--body', material, 'pressure') / 1e6:g} MPa"
        checked_table({"young": material, "density": _DENSITY}, Material, "--body")
    return int(label) if label.isdecimal() else label.lower(), material


def _body_tables(found: "Survey", materials: list[str]) -> str:
    """A [[cad.bodies]] table for each body. Those of the segment's material are comments."""
    lines = []
    for body in found.bodies if len(found.bodies) > 1 or materials[1:] else ():
        material = materials[body.material]
        own = f'{{ young = "{material}", density = "{_DENSITY}" }}  # correct the density'
        spelt = f'"{material}"' if material[0].isalpha() else own
        table = ["[[cad.bodies]]", f"number = {body.number}", f"material = {spelt}"]
        note = f"# Body {body}, of {body.volume * 1e6:.4g} mL"
        if not body.material:
            note += ", has the segment's material. To change it, use these lines"
        lines += ["", f"{note}.", *(line if body.material else f"# {line}" for line in table)]
    return "".join(f"{line}\n" for line in lines)


def _cad_table(found: "Survey", file: Path, output: Path, unit: float) -> dict[str, str]:
    import tomlkit

    base, axis, x_direction = (vector.round(9) + 0.0 for vector in found.frame)
    relative = Path(os.path.relpath(file.parent.resolve() / file.name, output.parent.resolve()))
    return {
        "file": tomlkit.string(relative.as_posix()).as_string(),
        "unit": format_quantity(unit, "length"),
        "base": ", ".join(f'"{format_quantity(value, "length")}"' for value in base),
        "axis": ", ".join(map(str, axis.tolist())),
        "x_direction": ", ".join(map(str, x_direction.tolist())),
    }


def _equivalent_segment(found: "Survey") -> dict[str, str]:
    """A cylinder of the body's length and volume, with a round chamber toward each cavity."""
    count, length = len(found.cavities), found.mesh.length
    air = sum(cavity.volume for cavity in found.cavities)
    radius = math.sqrt((found.volume + air) / (math.pi * length))
    sides = [cavity.centre - found.centre for cavity in found.cavities]
    angles = [round(math.degrees(math.atan2(y, x))) % 360 for x, y, _ in sides]
    gaps = [abs(math.remainder(a - b, 360)) for a, b in itertools.combinations(angles, 2)]
    if (gap := min(gaps, default=180)) < 180 / count:  # cavities in a row cannot run side by side
        gap = 360 / count
        angles = [round(index * gap) for index in range(count)]
    offset = radius / 2
    fitting = 0.85 * offset * math.sin(math.radians(gap) / 2)
    chamber_radius = min(math.sqrt(air / (count * math.pi * length)), fitting)
    sizes = {"radius": radius, "offset": offset, "chamber_radius": chamber_radius}
    return {name: format_quantity(size, "length", 3) for name, size in sizes.items()} | {
        "length": format_quantity(length, "length", 7),
        "angles": ", ".join(f'"{angle} deg"' for angle in angles),
    }


def _show(
    found: "Survey", materials: list[str], output: Path, picture: Path, as_json: bool
) -> None:
    base, axis, length = found.frame.base * 1e3, found.frame.axis, found.mesh.length * 1e3
    lines = [
        f"cavity p{number}: {cavity.volume * 1e6:.4g} mL, centred at "
        f"{listed(cavity.centre * 1e3, 1)} mm in the base frame"
        for number, cavity in enumerate(found.cavities, 1)
    ]
    lines += [
        f"body {body}: {body.volume * 1e6:.4g} mL of {materials[body.material]}, centred at "
        f"{listed([value * 1e3 for value in body.centre], 1)} mm"
        for body in found.bodies
        if len(found.bodies) > 1
    ]
    lines += [
        f"base: at {listed(base)} mm in the CAD file, with the tip along {listed(axis, 3)}",
        f"length: {length:.2f} mm, with {found.volume * 1e6:.4g} mL of rubber",
        f"Wrote {output} and {picture}. If the base is at the wrong end, use --flip.",
    ]
    values = {
        "cavities": [
            {"volume_ml": cavity.volume * 1e6, "centre_mm": (cavity.centre * 1e3).tolist()}
            for cavity in found.cavities
        ],
        "bodies": [
            {
                "number": body.number,
                "name": body.name,
                "material": materials[body.material],
                "volume_ml": body.volume * 1e6,
                "centre_mm": [value * 1e3 for value in body.centre],
            }
            for body in found.bodies
        ],
        "base_mm": base.tolist(),
        "axis": axis.tolist(),
        "x_direction": found.frame.x_direction.tolist(),
        "length_mm": length,
        "rubber_ml": found.volume * 1e6,
        "output": str(output),
        "picture": str(picture),
    }
    show_result(values, "\n".join(lines), as_json)
