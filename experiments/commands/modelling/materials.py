"""The fit-material command."""

from pathlib import Path
from typing import Annotated

import typer

from continuum.errors import InputError
from continuum.files.units import format_quantity
from experiments.commands.common.console import show_result
from experiments.commands.common.options import Json

_DENSITY = "1070 kg/m^3"  # a tensile test cannot tell it


def fit_material(
    test_file: Annotated[
        Path,
        typer.Argument(metavar="TEST.csv", help="Strain and stress in uniaxial tension."),
    ],
    law: Annotated[str, typer.Option(help="neo-hookean, mooney-rivlin or yeoh.")] = "neo-hookean",
    max_strain: Annotated[
        str, typer.Option(help="Fit up to this engineering strain, in percent.")
    ] = "100%",
    stable: Annotated[
        bool, typer.Option("--stable", help="Allow no negative constant: stable at any strain.")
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
    try:
        if sign and not rest and float(number) > 0:
            return float(number) / 100
    except ValueError:
        pass
    raise InputError(f"--max-strain: '{text}' is not a percentage above 0. Write it like 100%.")
