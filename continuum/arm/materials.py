"""Materials: named silicones, or a user's own modulus or hyperelastic constants."""

import math
from typing import Annotated, Any, NamedTuple

import pydantic
from pydantic import Field

from continuum.errors import InputError, suggest
from continuum.files.schema import (
    Density,
    Pressure,
    Table,
    Viscosity,
    one_of,
    plain_name,
    plausible,
)
from continuum.files.units import format_quantity, parse_quantity


class Constants(NamedTuple):
    """Of the energy W = c10 x + c20 x^2 + c30 x^3 + c01 (I2 - 3), where x = I1 - 3 [Pa]."""

    c10: float
    c20: float = 0.0
    c30: float = 0.0
    c01: float = 0.0

    @property
    def young(self) -> float:
        """At small strain [Pa]."""
        return 6 * (self.c10 + self.c01)


LAWS = {"neo-hookean": ("c10",), "mooney-rivlin": ("c10", "c01"), "yeoh": ("c10", "c20", "c30")}


class Silicone(NamedTuple):
    density: float  # [kg/m^3]
    laws: dict[str, Constants]


def _silicone(density: float, shear_modulus: float, yeoh: Constants) -> Silicone:
    plain = Constants(shear_modulus / 2)
    # Every test asks for a negative c01, which is unstable. The best stable c01 is zero.
    return Silicone(density, {"neo-hookean": plain, "mooney-rivlin": plain, "yeoh": yeoh})


# Our fits to the tensile tests of Marechal et al., Soft Robotics Materials Database
# (doi 10.1089/soro.2019.0115), by `softarm fit-material --stable`: to 100% strain, Yeoh to 200%.
SILICONES = {
    "ecoflex-00-30": _silicone(1070, 16.1e3, Constants(7.859e3, 0.09427e3, 0)),
    "ecoflex-00-50": _silicone(1070, 22.4e3, Constants(10.74e3, 0.2308e3, 0)),
    "dragon-skin-10": _silicone(1070, 56.4e3, Constants(25.03e3, 1.811e3, 0)),
    "dragon-skin-20": _silicone(1080, 160e3, Constants(72.65e3, 4.199e3, 0)),
    "dragon-skin-30": _silicone(1080, 223e3, Constants(103.2e3, 5.085e3, 0)),
}

# Viscosity over modulus [s] where a file gives no viscosity: a loss factor of 0.13 at 1 Hz.
DEFAULT_RETARDATION = 0.02


class Material(Table):
    """An incompressible solid. With neither a `name` nor a `law` it is linear in the rod."""

    name: str | None = None
    law: Annotated[str, one_of(*LAWS)] | None = None
    c10: Pressure | None = None
    c20: Pressure | None = None
    c30: Pressure | None = None
    c01: Pressure | None = None
    young: Annotated[Pressure, Field(gt=0), plausible("pressure", "100 Pa", "1000 GPa")]
    density: Annotated[Density, Field(gt=0), plausible("density", "10 kg/m^3", "25 g/cm^3")]
    viscosity: (
        Annotated[Viscosity, Field(ge=0), plausible("viscosity", "0 Pa*s", "1e6 MPa*s")] | None
    ) = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _fill_in(cls, given: Any, info: pydantic.ValidationInfo) -> Any:
        if isinstance(given, str):
            given = {"name": given}
        if not isinstance(given, dict) or given.keys() - cls.model_fields.keys():
            return given  # pydantic names the fault
        given = {key: value for key, value in given.items() if value is not None}
        law = plain_name(str(given.get("law", "neo-hookean")))
        if law not in LAWS:
            raise InputError(f"unknown law '{given['law']}'. {suggest(law, LAWS)}")
        own_constants = given.keys() & set(Constants._fields)
        if own_constants or (law != "neo-hookean" and "name" not in given):
            given["young"] = f"{_young_of(given, law, bool(info.context))} Pa"
        if "name" not in given:
            return given
        name = plain_name(str(given["name"]))
        if name not in SILICONES:
            raise InputError(
                f"unknown silicone '{given['name']}'. {suggest(name, SILICONES)} For another "
                "material, write { young = ..., density = ... }."
            )
        density, laws = SILICONES[name]
        known = {"young": f"{laws[law].young} Pa", "density": f"{density} kg/m^3"}
        return known | given | {"name": name}

    @property
    def hyperelastic(self) -> bool:
        """Whether the rod and PCC take it as neo-Hookean, and not as linear."""
        return self.name is not None or self.law is not None

    @property
    def constants(self) -> Constants:
        """(c10, c20, c30, c01) [Pa]. A `young` given beside a silicone's name scales them all."""
        if self.c10 is not None:
            shape = Constants(self.c10, self.c20 or 0.0, self.c30 or 0.0, self.c01 or 0.0)
        elif self.name and self.law:
            shape = SILICONES[self.name].laws[self.law]
        else:
            return Constants(self.young / 6)
        return Constants._make(value * (self.young / shape.young) for value in shape)

    @property
    def retardation(self) -> float:
        """The Kelvin-Voigt time constant, viscosity over modulus [s]."""
        return DEFAULT_RETARDATION if self.viscosity is None else self.viscosity / self.young


def _young_of(given: dict[str, Any], law: str, from_file: bool) -> float:
    """The modulus of a material that gives its own constants, which must be those of its law."""

    def pascals(key: str) -> float:
        value = given[key]
        if isinstance(value, int | float) and not from_file:
            return value
        try:
            return parse_quantity(str(value), "pressure")
        except InputError as error:
            raise InputError(f"{key}: {error}") from None

    if "law" not in given:
        raise InputError(f"constants need their 'law'. Add one of: {', '.join(LAWS)}.")
    for key in Constants._fields:
        if (key in given) != (key in LAWS[law]):
            remedy = "Remove" if key in given else "Add"
            raise InputError(f"the {law} law takes {', '.join(LAWS[law])}. {remedy} '{key}'.")
    young = Constants(**{key: pascals(key) for key in LAWS[law]}).young
    formula = "6 (c10 + c01)" if "c01" in given else "6 c10"
    modulus = f"Young's modulus, {formula}, is {format_quantity(young, 'pressure', 6)}"
    if young <= 0:
        raise InputError(f"{modulus}, and must be greater than 0. Check the constants' signs.")
    if "young" in given and not math.isclose(pascals("young"), young, rel_tol=1e-6):
        raise InputError(f"{modulus}, and 'young' says otherwise. Remove 'young'.")
    return young
