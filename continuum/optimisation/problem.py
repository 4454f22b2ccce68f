"""A design problem, and its file: what may vary, what is wanted, and what must hold."""

from collections.abc import Iterator
from typing import Annotated, Any, Self

import numpy as np
import pydantic
from pydantic import BeforeValidator, Field

from continuum.arm.segment import Payload
from continuum.arm.variables import DesignVariables
from continuum.errors import InputError
from continuum.files.disk import PathLike
from continuum.files.schema import Force, Length, Table, load_table, one_of, plausible
from continuum.files.units import format_quantity, parse_quantity

FORMAT = 1
MOST_POSES, MOST_KEYS = 24, 60


def _three(example: str) -> BeforeValidator:
    def check(given: Any) -> Any:
        if not isinstance(given, list | tuple | np.ndarray) or len(given) != 3:
            raise InputError(f"must be x, y and z, like {example}.")
        return given

    return BeforeValidator(check)


Coordinate = Annotated[Length, plausible("length", "-100 m", "100 m")]
Push = Annotated[Force, plausible("force", "-100 kN", "100 kN")]
Direction = Annotated[tuple[float, float, float], _three("directions = [[1, 0, 0]]")]


class Target(Table):
    """A place for the tip, and any force that it must bear there. Both are in the world frame."""

    position: Annotated[
        tuple[Coordinate, Coordinate, Coordinate], _three('["40 mm", "0 mm", "90 mm"]')
    ]
    force: Annotated[tuple[Push, Push, Push], _three('["-0.5 N", "0 N", "0 N"]')] = (0.0, 0.0, 0.0)


class DesignProblem(Table):
    """What `optimise` is asked. Every quantity is in SI.

    Each `goal` holds the tip on all the `targets`, and beyond that:

    - 'reach' makes the least reach along the `directions` as long as it can be;
    - 'targets' makes the highest pressure as small a share of its limit as it can be;
    - 'force' scales the targets' forces up together, as far as they can go;
    - 'air' makes the air that all the targets take as little as it can be.

    `vary` gives the lower and the upper bound at each key, as `parametrise` takes keys.
    """

    format: int = FORMAT
    goal: Annotated[str, one_of("reach", "targets", "force", "air")]
    vary: Annotated[dict[str, Any], Field(min_length=1)]
    payload: Payload | None = None  # in place of the arm's own
    directions: Annotated[tuple[Direction, ...], Field(max_length=MOST_POSES)] = ()
    targets: Annotated[tuple[Target, ...], Field(max_length=MOST_POSES)] = ()
    tolerance: Annotated[Length, Field(gt=0), plausible("length", "1 um", "1 m")] = 1e-3
    # By default 1 mm, or the first design's thinnest wall if that is less.
    min_wall: Annotated[Length, Field(gt=0), plausible("length", "1 um", "1 m")] | None = None
    buckling_factor: Annotated[float, Field(ge=1, le=1000)] = 1.5  # on the loads, before it buckles

    @pydantic.field_validator("vary")
    @classmethod
    def _dotted(cls, tree: dict[str, Any], info: pydantic.ValidationInfo) -> dict[str, Any]:
        pairs: dict[str, Any] = {}
        for key, ends in _flattened(tree):
            if key in cls.model_fields and not isinstance(ends, list | tuple | np.ndarray):
                raise InputError(f"{key}: give two bounds to vary it, or move it above [vary].")
            if not isinstance(ends, list | tuple | np.ndarray) or len(ends) != 2:
                raise InputError(f'{key}: give a lower and an upper bound, like ["3 mm", "6 mm"].')
            if key in pairs:
                raise InputError(f"{key}: it is given twice. Remove one.")
            # As text, a file's number is not taken for SI.
            pairs[key] = tuple(str(end) if info.context else end for end in ends)
        if not 0 < len(pairs) <= MOST_KEYS:
            raise InputError(f"{len(pairs)} keys. Give from 1 to {MOST_KEYS}.")
        return pairs

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.goal == "reach" and not self.directions:
            raise InputError("say which way to reach, like directions = [[1, 0, 0], [-1, 0, 0]].")
        if self.goal != "reach" and self.directions:
            raise InputError("'directions' are for goal = \"reach\". Remove them, or set that.")
        if not all(map(any, self.directions)):
            raise InputError("one of the directions is zero. Give it like [1, 0, 0].")
        if self.goal != "reach" and not self.targets:
            raise InputError(f"the goal '{self.goal}' needs [[targets]], each with a 'position'.")
        if self.goal == "force" and not any(any(target.force) for target in self.targets):
            raise InputError(
                "the goal 'force' needs a target with a 'force', to give its direction."
            )
        if self.payload is not None and "payload" in self.vary:
            raise InputError("the payload is both given and varied. Remove one.")
        return self

    def bounds(self, variables: DesignVariables) -> np.ndarray:
        """(2, n): the lower and the upper bound of each of the variables at `vary`'s keys."""
        rows = []
        for (key, ends), kind in zip(self.vary.items(), variables.kinds(), strict=True):
            try:
                low, high = (_number(end, kind) for end in ends)
            except InputError as error:
                raise InputError(f"{key}: {error}") from None
            if not -np.inf < low < high < np.inf:
                raise InputError(
                    f"{key}: the bounds must rise, and are {as_written(low, kind)} and "
                    f"{as_written(high, kind)}. Put the lower first."
                )
            rows.append((low, high))
        return np.transpose(rows)


def load_design_problem(path: PathLike) -> DesignProblem:
    """Read a design file. Raises InputError, naming the place, if anything in it is wrong."""
    return load_table(path, DesignProblem, FORMAT)


def as_written(value: float, kind: str | None) -> str:
    """To four figures, with the usual unit if it has a `kind`."""
    return format_quantity(value, kind, 4) if kind else f"{value:.4g}"


def _number(given: Any, kind: str | None) -> float:
    if kind and isinstance(given, str):
        return parse_quantity(given, kind)
    try:
        return float(given)
    except (TypeError, ValueError):
        raise InputError(f"'{given}' must be a plain number, with no unit.") from None


def _flattened(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key.lower(), value
