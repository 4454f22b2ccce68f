"""An experiment's file, and the values that it gives to each case."""

import itertools
import math
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import pydantic
from pydantic import Field, StrictBool, StrictInt

from continuum.errors import InputError
from continuum.files.schema import Table, load_table, one_of
from continuum.files.units import UNITS, format_quantity, is_unit, parse_quantity

FORMAT = 1
MOST_CASES = 20_000
# The settings that each task reads, besides those of the arm.
READS = {
    "fk": ("model", "mesh", "pressures", "force"),
    "workspace": ("model", "poses"),
    "ik": ("model", "poses", "solver", "tolerance"),
    "fidelity": ("model", "mesh", "poses", "reference"),
    "track": ("model", "rig", "controller", "path"),
}
_LAWS = ("uniform", "log_uniform", "normal", "choice")
_UNIT = re.compile(r"\s*[-+\u2212]?[\d.,]+(?:[eE][-+]?\d+)?\s*(.+)")
Seed = Annotated[StrictInt, Field(ge=0)]


class Experiment(Table):
    """`settings`, `grid` and `random` are by dotted name, like 'path.period'."""

    format: int = FORMAT
    title: str | None = None
    task: Annotated[str, one_of(*READS)]
    seeds: Annotated[tuple[Seed, ...], Field(min_length=1)] | None = None
    draws: Annotated[StrictInt, Field(ge=1)] | None = None
    keep_runs: StrictBool = True
    settings: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, Any] = Field(default_factory=dict)
    random: dict[str, Any] = Field(default_factory=dict)

    @pydantic.field_validator("settings", "grid", "random")
    @classmethod
    def _dotted(cls, tree: dict[str, Any]) -> dict[str, Any]:
        return dict(_flattened(tree))

    @pydantic.field_validator("grid")
    @classmethod
    def _a_direction_is_one_value(cls, grid: dict[str, Any]) -> dict[str, Any]:
        given = grid.get("arm.gravity")
        if given and isinstance(given, list) and not any(isinstance(x, list) for x in given):
            return grid | {"arm.gravity": [given]}
        return grid

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        names = [*self.settings, *self.grid, *self.random]
        for name in names:
            if names.count(name) > 1:
                raise InputError(f"{name} is in more than one of [settings], [grid] and [random].")
            if name in type(self).model_fields:
                raise InputError(f"'{name}' goes at the top of the file, above any [table].")
            if name.split(".")[0] not in (known := ("arm", *READS[self.task])):
                raise InputError(
                    f"the {self.task} task has no setting '{name}'. It has: {', '.join(known)}."
                )
        if "arm.file" not in names:
            raise InputError('no arm is given. Under [settings], add arm.file = "arm.toml".')
        for name, values in self.grid.items():
            if not isinstance(values, list) or not values:
                raise InputError(f"grid.{name}: must be a list of values, in [brackets].")
        if bool(self.random) != bool(self.draws):
            raise InputError("[random] and a count at the top, like draws = 20, go together.")
        count = math.prod(map(len, self.grid.values())) * (self.draws or 1) * len(self.seeds or [0])
        if count > MOST_CASES:
            raise InputError(f"it makes {count} cases, and the limit is {MOST_CASES}. Split it.")
        self.variations()
        return self

    def variations(self) -> list[tuple[dict[str, Any], int | None]]:
        """Each case's varied settings, and any seed. Each grid point meets the same draws."""
        drawn = {name: _draws(name, law, self.draws or 0) for name, law in self.random.items()}
        draws = list(zip(*drawn.values(), strict=True)) or [()]
        return [
            (dict(zip([*self.grid, *drawn], (*point, *draw), strict=True)), seed)
            for point in itertools.product(*self.grid.values())
            for draw in draws
            for seed in self.seeds or [None]
        ]


def studies() -> dict[str, Path]:
    """The experiments that ship with softarm."""
    return {file.stem: file for file in sorted(Path(__file__).parents[1].glob("studies/*.toml"))}


def load_experiment(path: Path) -> Experiment:
    """Read and check an experiment's file."""
    return load_table(path, Experiment, FORMAT)


def number_of(value: Any) -> tuple[float, str | None] | None:
    """A setting as a number in SI and the kind of its unit, if it is one."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value, None
    if isinstance(value, str) and (match := _UNIT.fullmatch(value)):
        for kind in UNITS:
            if is_unit(match[1].strip(), kind):
                return parse_quantity(value, kind), kind
    return None


def _flattened(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict) and not set(value) & set(_LAWS):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _draws(name: str, law: Any, count: int) -> list[Any]:
    """Seeded by the name, so that more draws or another setting leave these as they are."""
    random = np.random.default_rng(zlib.crc32(name.encode()))
    kind, given = next(iter(law.items())) if isinstance(law, dict) and len(law) == 1 else ("", [])
    if kind == "choice" and isinstance(given, list) and given:
        return [given[int(share * len(given))] for share in random.random(count)]
    ends = [number_of(each) for each in given] if isinstance(given, list) else []
    if len(ends) != 2 or not ends[0] or not ends[1] or ends[0][1] != ends[1][1]:
        raise InputError(
            f'random.{name}: write it like {{ uniform = ["1 mm", "2 mm"] }}, or with log_uniform, '
            "normal = [mean, deviation], or choice = [any values]. Both numbers need the same "
            f"kind of known unit, or none (found {law!s:.80})."
        )
    (first, unit), second = ends[0], ends[1][0]
    lowest = {"normal": 0, "uniform": first, "log_uniform": first if first > 0 else np.inf}[kind]
    if not (lowest <= second < np.inf and np.isfinite(first)):
        raise InputError(
            f"random.{name}: a range must rise, a logarithmic one must be above zero, and a "
            "deviation cannot be negative."
        )
    if kind == "log_uniform":
        values = np.exp(random.uniform(np.log(first), np.log(second), count))
    else:
        values = getattr(random, kind)(first, second, count)
    return [format_quantity(v, unit, 6) if unit else float(f"{v:.6g}") for v in values]
