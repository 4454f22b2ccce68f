"""Hyperelastic constants from a uniaxial tensile test of an incompressible specimen."""

from typing import NamedTuple

import numpy as np
import scipy.optimize

from continuum.arm.materials import LAWS, Constants
from continuum.calibration.data.noise import rms
from continuum.errors import InputError, SoftarmError, suggest, warn
from continuum.files.disk import PathLike
from continuum.files.schema import plain_name
from continuum.files.table import Column, read_table
from continuum.files.units import unit_size

_HEADER = "engineering strain [%],engineering stress [kPa]"
# Force is not used, but knowing it finds the separator of a file that has no stress column.
_QUANTITIES = {"strain", "stress", "force", "load"}
_MEASURES = {"engineering": {"engineering", "eng", "nominal"}, "true": {"true", "cauchy", "hencky"}}
_STRAIN_UNITS = {"%": 0.01, "percent": 0.01} | dict.fromkeys(
    ("", "-", "1", "mm/mm", "m/m", "in/in"), 1.0
)
_MOST_STRAIN = 20.0  # about twice what the softest silicones survive


class TensileTest(NamedTuple):
    strain: np.ndarray  # engineering
    stress: np.ndarray  # engineering [Pa]


class MaterialFit(NamedTuple):
    law: str
    constants: Constants
    rms: float  # of the engineering stress [Pa]
    points: int
    max_strain: float  # the highest engineering strain that was fitted
    unstable: str | None  # where the law's stress first falls as its strain grows, in words


def read_tensile_test(path: PathLike) -> TensileTest:
    """Read a CSV file's strain and stress. Given both kinds, it takes the engineering ones."""
    table = read_table(path, lambda name: _QUANTITIES & _words(name), _HEADER)
    columns = list(table.columns.values())
    strains, true_strain = _choose(columns, "strain", path)
    stresses, true_stress = _choose(columns, "stress", path)

    unit = (strains.unit or ("%" if "%" in strains.name else "")).lower().replace(" ", "")
    if unit not in _STRAIN_UNITS:
        raise InputError(f"{path}: '{strains.unit}' is not a unit of strain. Use % or mm/mm.")
    if not stresses.unit:
        raise InputError(f"{path}: the stress has no unit. Head the columns like: {_HEADER}")
    try:
        stress = stresses.values * unit_size(stresses.unit, "pressure")
    except InputError as error:
        raise InputError(f"{path}, column '{stresses.name}': {error}") from None

    known = np.isfinite(strains.values + stress)
    strain, stress = strains.values[known] * _STRAIN_UNITS[unit], stress[known]
    highest = strain.max(initial=0)
    if highest > (np.log1p(_MOST_STRAIN) if true_strain else _MOST_STRAIN):
        raise InputError(
            f"{path}: the column '{strains.name}' reaches a strain of {highest:.0%}, which no "
            "rubber survives. If its numbers are percentages, put [%] in its heading."
        )
    strain = np.expm1(strain) if true_strain else strain
    if strain.min(initial=0) <= -1:
        raise InputError(f"{path}: a strain of -100% or less is impossible. Check sign and unit.")
    return TensileTest(strain, stress / (1 + strain) if true_stress else stress)


def _words(name: str) -> set[str]:
    return set("".join(c if c.isalpha() else " " for c in name).split())


def _choose(columns: list[Column], quantity: str, path: PathLike) -> tuple[Column, bool]:
    """The column of strain or of stress, and whether it is the true one."""
    found = [column for column in columns if quantity in _words(column.name)]
    if not found:
        raise InputError(f"{path}: there is no {quantity} column. Head the columns like: {_HEADER}")
    for measure, words in _MEASURES.items():
        matching = [column for column in found if words & _words(column.name)]
        if len(matching) > 1:
            names = " and ".join(f"'{column.name}'" for column in matching)
            raise InputError(f"{path}: {names} are each a {measure} {quantity}. Keep one.")
        if matching:
            return matching[0], measure == "true"
    raise InputError(
        f"{path}: the column '{found[0].name}' could be engineering or true {quantity}. "
        f"Name it 'engineering {quantity}' or 'true {quantity}'."
    )


def nominal_stress(constants: Constants, stretch: np.ndarray, lateral: float = -0.5) -> np.ndarray:
    """Engineering stress [Pa] along `stretch`, with a second stretch of `stretch**lateral`.

    The third direction is free. `lateral` is -0.5 in uniaxial tension, 0 in pure shear, and 1 in
    equal biaxial tension.
    """
    c10, c20, c30, c01 = constants
    first, second, third = stretch**2, stretch ** (2 * lateral), stretch ** (-2 - 2 * lateral)
    x = first + second + third - 3
    return 2 * (first - third) / stretch * (c10 + 2 * c20 * x + 3 * c30 * x**2 + c01 * second)


def instability(constants: Constants, max_strain: float) -> str | None:
    """Where stress first falls as strain grows, in the three ways that a wall is stretched."""
    stretch = np.linspace(1, 1 + max_strain, 1000)
    modes = {"uniaxial tension": -0.5, "pure shear": 0.0, "biaxial tension": 1.0}
    onsets = []
    for mode, lateral in modes.items():
        falling = np.diff(nominal_stress(constants, stretch, lateral)) <= 0
        if falling.any():
            onsets.append((stretch[falling.argmax()] - 1, mode))
    return "from {:.0%} strain in {}".format(*min(onsets)) if onsets else None


def fit_tensile_test(
    test: TensileTest, law: str, max_strain: float = 1.0, *, stable: bool = False
) -> MaterialFit:
    """Least squares on the engineering stress, up to the engineering strain `max_strain`.

    With `stable`, no constant may be negative, which makes each law stable at any strain.
    """
    law = plain_name(law)
    if law not in LAWS:
        raise InputError(f"there is no law '{law}'. {suggest(law, LAWS)}")
    keys = LAWS[law]
    # After the peak the specimen is breaking, slipping or being let go.
    end = test.stress.argmax() + 1 if len(test.stress) else 0
    strain, stress = test.strain[:end], test.stress[:end]
    strain, stress = strain[strain <= max_strain], stress[strain <= max_strain]
    different = len(np.unique(strain[strain > 0]))
    if different <= len(keys):
        raise InputError(
            f"the {law} law needs at least {len(keys) + 1} different strains in tension, and the "
            f"test has {different} up to its peak stress and the strain limit. Give it more."
        )

    terms = np.column_stack(
        [nominal_stress(Constants(0.0)._replace(**{key: 1.0}), 1 + strain) for key in keys]
    )
    sizes = np.linalg.norm(terms, axis=0)
    bounds = (0 if stable else -np.inf, np.inf)
    values = scipy.optimize.lsq_linear(terms / sizes, stress, bounds, method="bvls").x / sizes
    constants = Constants(**dict(zip(keys, values.tolist(), strict=True)))
    if constants.young <= 0:
        raise SoftarmError(
            f"the {law} law does not fit this test: its modulus comes out negative. "
            "Try --stable, a lower strain limit or another law."
        )
    highest = float(strain.max())
    unstable = instability(constants, highest)
    if unstable:
        warn(
            f"the fitted {law} law is unstable {unstable}: its stress falls as strain grows. "
            "Fit with --stable, or try another strain limit or law."
        )
    return MaterialFit(law, constants, rms(terms @ values - stress), len(strain), highest, unstable)
