"""Quantities with units, to and from SI.

A fixed table serves better here than a general unit parser: it loads at once, and an error can
list every unit that would have been right.
"""

import math
import re

from continuum.errors import InputError

# The first unit of each kind is the one that softarm writes, and that a bare number on the
# command line means.
UNITS: dict[str, dict[str, float]] = {
    "length": {"mm": 1e-3, "cm": 1e-2, "m": 1.0, "um": 1e-6, "in": 0.0254, "inch": 0.0254},
    "pressure": {
        "kPa": 1e3,
        "Pa": 1.0,
        "hPa": 1e2,
        "MPa": 1e6,
        "GPa": 1e9,
        "bar": 1e5,
        "mbar": 1e2,
        "psi": 6894.757293168,
        "N/mm^2": 1e6,
        "N/m^2": 1.0,
    },
    "time": {"s": 1.0, "sec": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0},
    "mass": {"g": 1e-3, "kg": 1.0, "mg": 1e-6, "oz": 0.028349523125, "lb": 0.45359237},
    "angle": {"deg": math.pi / 180, "°": math.pi / 180, "rad": 1.0},
    "force": {
        "N": 1.0,
        "mN": 1e-3,
        "cN": 1e-2,
        "kN": 1e3,
        "gf": 9.80665e-3,
        "kgf": 9.80665,
        "lbf": 4.4482216153,
    },
    "stiffness": {"N/mm": 1e3, "N/m": 1.0, "kN/m": 1e3, "N/cm": 1e2, "lbf/in": 175.126835246},
    "area": {"mm^2": 1e-6, "cm^2": 1e-4, "m^2": 1.0, "in^2": 0.0254**2},
    "rigidity": {
        "N*m^2": 1.0,
        "N*cm^2": 1e-4,
        "N*mm^2": 1e-6,
        "lbf*in^2": 4.4482216153 * 0.0254**2,
    },
    "density": {"kg/m^3": 1.0, "g/cm^3": 1e3, "g/cc": 1e3, "g/ml": 1e3, "kg/l": 1e3},
    "viscosity": {"kPa*s": 1e3, "Pa*s": 1.0, "MPa*s": 1e6},
    "voltage": {"V": 1.0, "mV": 1e-3},
    "speed": {"mm/s": 1e-3, "cm/s": 1e-2, "m/s": 1.0, "mm/min": 1e-3 / 60, "in/s": 0.0254},
    "acceleration": {"mm/s^2": 1e-3, "cm/s^2": 1e-2, "m/s^2": 1.0, "in/s^2": 0.0254},
    "pressure rate": {"kPa/s": 1e3, "Pa/s": 1.0, "bar/s": 1e5, "psi/s": 6894.757293168},
}

STRAIN_UNITS = {"%": 0.01, "percent": 0.01} | dict.fromkeys(
    ("", "-", "1", "mm/mm", "cm/cm", "m/m", "in/in"), 1.0
)

_QUANTITY = re.compile(r"([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?)\s*(.*)", re.DOTALL)
MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_SPELLINGS = str.maketrans({"³": "3", "²": "2", "µ": "u", "μ": "u"} | dict.fromkeys("^*·. "))
_WORDS = {
    "millimeter": "mm",
    "millimetre": "mm",
    "centimeter": "cm",
    "centimetre": "cm",
    "meter": "m",
    "metre": "m",
    "inche": "in",
    "psig": "psi",
    "barg": "bar",
    "kpag": "kpa",
    "pascal": "pa",
    "kilopascal": "kpa",
    "millibar": "mbar",
    "volt": "v",
    "newton": "n",
    "millinewton": "mn",
    "sec": "s",
    "msec": "ms",
    "second": "s",
    "millisecond": "ms",
    "microsecond": "us",
    "nanosecond": "ns",
    "minute": "min",
    "degree": "deg",
    "radian": "rad",
    "lb": "lb",
    "gram": "g",
    "kilogram": "kg",
}


def _plain(unit: str) -> str:
    plain = unit.translate(_SPELLINGS).lower()
    return _WORDS.get(plain.removesuffix("s"), plain)


def usual_unit(kind: str) -> str:
    """The one that softarm writes, and that a bare number means."""
    return next(iter(UNITS[kind]))


def is_unit(unit: str, kind: str) -> bool:
    """Whether `unit` measures `kind`, in any of its spellings."""
    # The one place where case carries meaning: milli and mega are nine orders apart.
    return not unit.startswith("mPa") and _plain(unit) in map(_plain, UNITS[kind])


def unit_size(unit: str, kind: str) -> float:
    """The SI value of one `unit`, which must measure `kind`. Letter case is free."""
    if not is_unit(unit, kind):
        raise InputError(f"'{unit}' is not a unit of {kind}. Use one of: {', '.join(UNITS[kind])}.")
    return next(size for name, size in UNITS[kind].items() if _plain(name) == _plain(unit))


def parse_quantity(text: str, kind: str, *, bare: bool = False) -> float:
    """'12 mm' in SI. With `bare`, a number alone is in the kind's usual unit."""
    match = _QUANTITY.fullmatch(text.strip().replace("\u2212", "-"))
    if not match:
        raise InputError(f"'{text}' is not a {kind}. Write it like \"12 {usual_unit(kind)}\".")
    number, unit = match.groups()
    if MAYBE_THOUSANDS.fullmatch(number):
        whole, decimal = number.replace(",", ""), number.replace(",", ".")
        raise InputError(f"'{number}' could mean {whole} or {decimal}. Write one of those.")
    if not unit and not bare:
        raise InputError(f'{number} has no unit. Write it like "{number} {usual_unit(kind)}".')
    value = float(number.replace(",", ".")) * unit_size(unit or usual_unit(kind), kind)
    if not math.isfinite(value):
        raise InputError(f"'{text}' is too large to be a {kind}.")
    return value


def unit_of(text: str) -> str:
    """'12 mm' as 'mm', spelt as it is there."""
    match = _QUANTITY.fullmatch(text.strip().replace("\u2212", "-"))
    return match[2] if match else ""


def format_quantity(value: float, kind: str, digits: int = 12) -> str:
    """An SI value as text in the kind's usual unit."""
    unit = usual_unit(kind)
    return f"{value / UNITS[kind][unit]:.{digits}g} {unit}"
