"""Commands for writing an arm file and trying it: init, fk, simulate and fit-material."""

import contextlib
import math
from pathlib import Path
from textwrap import indent
from typing import Annotated, Any

import continuum
from continuum.errors import InputError
from continuum.files.disk import write_atomically
from continuum.files.units import format_quantity
from experiments.commands import options
from experiments.commands.modelling.solid import LoadCase, solid_backbone
from experiments.commands.options import ArmFile, Json, Overwrite, argument, flag, writes
from experiments.commands.outputs import check_output, write_output
from experiments.console import listed, pressures_within, progress, quantities, show_result

_DENSITY = "1070 kg/m^3"  # a tensile test cannot tell it
EXAMPLES = {
    "three-segment": "a 300 mm silicone arm, with fibre-wound chambers",
    "three-segment-surrogate": "the same, with a surrogate of its FEM solid",
    "actuator": "one fibre-wound segment",
    "bellows": "two segments of bellows, which extend",
    "vacuum": "three segments of bellows, which a vacuum shortens",
    "muscle": "three segments, pulled by McKibben muscles",
    "pneunet": "a PneuNet finger",
    "helical": "a wrist that twists, and a segment that bends",
    "tapered": "a tapered trunk on a tilted base",
    "tentacle": "a slender arm that curls all the way round",
    "obstacles": "a scene: a wall and a bar, for three-segment",
    "wrap": "a scene: a cylinder for the tentacle to lift",
    "gripper": "a scene: three PneuNet fingers round a ball",
    "rig": "a rig file: nine regulators on an Arduino Mega",
    "vtem": "a rig file: nine outputs of a Festo VTEM",
    "model-fidelity": "a study of each fast model against FEM",
    "ik-solvers": "a study of the solvers of inverse kinematics",
    "controllers": "a study of controllers against speed and latency",
    "chamber-design": "a study of the chambers' size and place",
}
_LISTED = "\n".join(f"{name}: {what}" for name, what in EXAMPLES.items())


def init(
    file: Annotated[
        Path | None, argument("[FILE]", "Default: arm.toml, scene.toml, rig.toml or STUDY.toml.")
    ] = None,
    output: Annotated[Path | None, writes("The same as FILE.")] = None,
    # The \b keeps Click from joining the lines.
    example: Annotated[str, flag(f"\b\n{_LISTED}", metavar="NAME")] = "three-segment",
    as_json: Json = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a commented arm file, scene, rig file or experiment to start from."""
    from continuum.arm.description import examples
    from continuum.contact.scene import scene_examples
    from controllers.hardware.rig_file import EXAMPLE
    from controllers.hardware.vtem.file import EXAMPLE as VTEM
    from experiments.sweeps.experiment import studies

    known = {name: (path, "arm", "fk") for name, path in examples().items()}
    known |= {
        name: (path, "scene", "fk arm.toml --scene") for name, path in scene_examples().items()
    }
    known["rig"] = EXAMPLE, "rig", "check"
    known["vtem"] = VTEM, "rig", "check"
    known |= {name: (path, name, "run") for name, path in studies().items()}
    if example not in known:
        raise InputError(f"there is no example '{example}'. Choose from:\n{indent(_LISTED, '  ')}")
    source, stem, command = known[example]
    file = output or file or Path(f"{stem}.toml")
    check_output(file, [], overwrite)
    write_atomically(file, source.read_bytes())
    text = f"Wrote {file}. Make it match yours, then try: softarm {command} {file}"
    show_result({"output": str(file)}, text, as_json)


def fk(
    arm_file: ArmFile,
    pressures: Annotated[
        str | None, flag("In kPa, one for each channel, like 80,0,0 or -40,0,0. Zero by default.")
    ] = None,
    force: options.Force = "0,0,0",
    model: Annotated[
        str | None, flag("pcc, rod, surrogate or fem. Default: the best fast one.")
    ] = None,
    mesh: options.MeshName = None,
    scene_file: options.SceneFile = None,
    as_json: Json = False,
) -> None:
    """Find where the tip comes to rest under given pressures."""
    from continuum.poses import Backbone
    from experiments.commands.modelling import scenes

    more: dict[str, object] = {}
    more_text = ""
    if model and model.lower() == "fem":
        if scene_file:
            raise InputError("--scene: FEM cannot touch a scene. Use the rod or the surrogate.")
        ends, more, more_text = solid_backbone(LoadCase(arm_file, pressures, force, mesh))
    elif mesh is not None:
        raise InputError("--mesh: only FEM has a mesh. Add --model fem, or leave it out.")
    else:
        arm = continuum.load_arm(arm_file)
        pushed = quantities("--force", force, "force", 3)
        if scene_file:
            scene, touching = scenes.model_in_scene(arm, model, scene_file, pushed)
            snapshot = touching.settle(_applied(pressures, touching.bounds), [0, arm.length])
            ends = Backbone._make(part[0] for part in snapshot.backbones)
            more, more_text = scenes.described(scene, snapshot)
        else:
            applied = _applied(pressures, arm.bounds)
            ends = continuum.model(arm, model, tip_force=pushed).backbone(applied, [0, arm.length])
    tip, angle = (ends.tip * 1e3).tolist(), math.degrees(ends.bend_angle)
    quaternion = ends.quaternions[-1].tolist()
    values = {"tip_mm": tip, "tip_angle_deg": angle, "tip_quaternion": quaternion}
    text = f"tip: {listed(tip)} mm\nangle from straight: {angle:.2f} deg\n{more_text}"
    show_result(values | more, text.rstrip(), as_json)


def _applied(pressures: str | None, bounds: "continuum.Bounds") -> Any:
    return (
        0 * bounds.upper
        if pressures is None
        else pressures_within("--pressures", pressures, *bounds)
    )


def simulate(
    arm_file: ArmFile,
    program: Annotated[Path, argument("PROGRAM", "A CSV file of times, pressures and any forces.")],
    output: Annotated[Path, writes("The log to write.")],
    model: options.ModelName = None,
    scene_file: options.SceneFile = None,
    contacts: Annotated[
        Path | None, flag("With a scene: also write each point of contact to this CSV file.")
    ] = None,
    tolerance: Annotated[
        float | None, flag("A step's error over the arm's length: 2e-4, or more to be quicker.")
    ] = None,
    as_json: Json = False,
    overwrite: Overwrite = False,
) -> None:
    """Run a pressure program through the model, and write a log."""
    from experiments.commands.modelling import scenes

    arm = continuum.load_arm(arm_file)
    log = continuum.read_log(program, ["times", "pressures"])
    if contacts and not scene_file:
        raise InputError("--contacts: nothing is touched without a scene. Add --scene.")
    if contacts and contacts.resolve() == output.resolve():
        raise InputError(f"--contacts: {contacts} is the log's name too. Choose another.")
    for file in filter(None, [output, contacts]):
        check_output(file, [arm_file, program, scene_file], overwrite)
    times, forces = log.times, log.held_force
    if scene_file:
        scene, touching = scenes.model_in_scene(arm, model, scene_file)
        log.check_channels(touching.bounds)
        touching = touching if tolerance is None else touching.with_tolerance(tolerance)
        with progress("simulating") as report:
            rows = continuum.snapshots(
                touching, times, log.program, arc_lengths=[0], forces=forces, progress=report
            )
        tips = [row.backbones.tip[0] for row in rows]
        write_output(
            output,
            scenes.log_text(scene, continuum.Log(times, log.program, tips, force=forces), rows),
        )
        if contacts:
            write_output(contacts, scenes.contacts_text(times, rows))
    else:
        log.check_channels(arm.bounds)
        built = continuum.model(arm, model)
        built = built if tolerance is None else built.with_tolerance(tolerance)
        with progress("simulating") as report:
            tips = continuum.simulate(built, times, log.program, forces=forces, progress=report).tip
        write_output(output, continuum.Log(times, log.program, tips, force=forces))
    values = {"rows": len(tips), "output": str(output)}
    show_result(values, f"Wrote {len(tips)} rows to {output}.", as_json)


def fit_material(
    test_file: Annotated[Path, argument("TEST.csv", "Strain and stress in uniaxial tension.")],
    law: Annotated[str, flag("neo-hookean, mooney-rivlin or yeoh.")] = "neo-hookean",
    max_strain: Annotated[str, flag("Fit up to this engineering strain, in percent.")] = "100%",
    stable: Annotated[
        bool, flag("Allow no negative constant: stable at any strain.", "--stable")
    ] = False,
    as_json: Json = False,
) -> None:
    """Fit a hyperelastic law to a tensile test."""
    from continuum.arm.materials import LAWS
    from continuum.calibration.tensile import fit_tensile_test, read_tensile_test

    limit = _percentage(max_strain)
    fit = fit_tensile_test(read_tensile_test(test_file), law, limit, stable=stable)
    constants = {key: getattr(fit.constants, key) for key in LAWS[fit.law]}
    written = {key: format_quantity(value, "pressure", 5) for key, value in constants.items()}
    keys = {"law": fit.law, **written, "density": _DENSITY}
    line = "material = { " + ", ".join(f'{key} = "{text}"' for key, text in keys.items()) + " }"
    lines = [
        f"The {fit.law} law, fitted to {fit.points} points up to {fit.max_strain:.0%} strain:",
        *(f"  {key}  {text}" for key, text in written.items()),
        f"Young's modulus is {format_quantity(fit.constants.young, 'pressure', 4)}.",
        f"The RMS error of the engineering stress is {format_quantity(fit.rms, 'pressure', 3)}.",
        "Paste this in an arm file, with your material's density:",
        line,
    ]
    values = {
        "law": fit.law,
        **{f"{key}_kpa": value / 1e3 for key, value in constants.items()},
        "young_kpa": fit.constants.young / 1e3,
        "rms_kpa": fit.rms / 1e3,
        "points": fit.points,
        "max_strain": fit.max_strain,
        "stable": fit.unstable is None,
        "line": line,
    }
    show_result(values, "\n".join(lines), as_json)


def _percentage(text: str) -> float:
    """The sign is required: a bare 2 could mean 2% or 200%."""
    number, sign, rest = text.strip().partition("%")
    with contextlib.suppress(ValueError):
        if sign and not rest and float(number) > 0:
            return float(number) / 100
    raise InputError(f"--max-strain: '{text}' is not a percentage above 0. Write it like 100%.")
