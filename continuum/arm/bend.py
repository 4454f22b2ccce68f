"""How bend sensors' voltages give the tip, as calibration against a camera found it."""

from typing import Self

import numpy as np
import pydantic

from continuum.errors import InputError
from continuum.files.schema import Table, Voltage

_PRESSURE_UNIT = 1e5  # [Pa]
Row = tuple[float, ...]


def features(levels: np.ndarray, pressures: np.ndarray) -> np.ndarray:
    """1, the levels (..., n), their products in pairs, and the pressures (..., channels) in bar.

    The pressures tell what the sensors cannot, such as the arm's stretch.
    """
    first, second = np.triu_indices(levels.shape[-1])
    parts = [0 * levels[..., :1] + 1, levels, levels[..., first] * levels[..., second]]
    return np.concatenate([*parts, pressures / _PRESSURE_UNIT], axis=-1)


class BendFit(Table):
    low: tuple[Voltage, ...]  # the range of each sensor, whose ends are the levels -1 and 1
    high: tuple[Voltage, ...]
    weights: tuple[Row, Row, Row]  # on the features, for x, y and z in the world frame [m]
    covariance: tuple[Row, Row, Row]  # of the error [m^2]

    def levels(self, volts: np.ndarray) -> np.ndarray:
        return 2 * (volts - self.low) / np.subtract(self.high, self.low) - 1

    def tip(self, volts: np.ndarray, pressures: np.ndarray) -> np.ndarray:
        """(..., 3) [m], from the voltages and the measured pressures [Pa]."""
        return features(self.levels(volts), pressures) @ np.transpose(self.weights)

    def moved(self, rotation: np.ndarray, origin: np.ndarray) -> "BendFit":
        """For a world frame in which a point x of the old one lies at `rotation` x + `origin`."""
        weights, covariance = rotation @ self.weights, rotation @ self.covariance @ rotation.T
        weights[:, 0] += origin
        return BendFit(
            **dict(self) | {"weights": weights.tolist(), "covariance": covariance.tolist()}
        )

    def suits(self, channels: int) -> bool:
        count = len(features(np.zeros(len(self.low)), np.zeros(channels)))
        return all(len(row) == count for row in self.weights)

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        ranged = 0 < len(self.low) == len(self.high) and np.greater(self.high, self.low).all()
        if not ranged or any(len(row) != 3 for row in self.covariance):
            raise InputError("needs a 'high' above each 'low', and a 3 x 3 covariance.")
        return self
