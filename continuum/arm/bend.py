"""What bend sensors read of the arm's shape, as calibration against a camera found it."""

from typing import Annotated, Self

import numpy as np
import pydantic
from pydantic import Field

from continuum.errors import InputError
from continuum.files.schema import Table, Voltage

TERMS = 5  # of each segment's shape, as `coarse_terms` lists them


class BendSensor(Table):
    """Its level runs from -1 at `low` to 1 at `high`.

    level + curve . (level^2, level^3) = rest + weights . the shape's terms, to within `error`.
    """

    low: Voltage
    high: Voltage
    curve: tuple[float, float]
    rest: float
    weights: tuple[float, ...]
    error: Annotated[float, Field(gt=0)]

    def level(self, volts: float) -> float:
        return 2 * (volts - self.low) / (self.high - self.low) - 1

    def bend(self, volts: float) -> float:
        """What `weights` make of the shape, if the sensor reads this."""
        level = self.level(volts)
        return level + level**2 * (self.curve[0] + level * self.curve[1]) - self.rest

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.high <= self.low or not np.any(self.weights):
            raise InputError("needs 'high' above 'low', and weights that are not all zero.")
        return self
