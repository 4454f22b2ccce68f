"""The column's step response in PyElastica."""

import numpy as np

from experiments.benchmarks.peers.work import TIMES, Column
from experiments.benchmarks.plants.elastica_rod import ElasticaRod

SETTINGS = {f"{count} elements": count for count in (6, 12, 24, 27, 30, 48)}
STEPS = tuple(
    0.01 / count for count in (4, 5, 6, 8, 10, 13, 16, 20, 25, 32, 40, 50, 64, 80, 100, 200)
)


class ElasticaMotion:
    def __init__(self, column: Column, setting: str) -> None:
        self._column, self._elements = column, SETTINGS[setting]
        self._hanging: dict[float, np.ndarray] = {}

    def motion(self, step: float) -> np.ndarray:
        """It has no statics, so the first call for a step also lets it come to rest."""
        loads = self._column.pushes @ self._column.step
        with np.errstate(all="ignore"):  # a step that is too long gives NaN
            rod = ElasticaRod(self._column, self._elements, step, matched=True)
            if step not in self._hanging:
                rod.push(0 * loads, 0.3)
                self._hanging[step] = rod.rod.position_collection.copy()
            rod.rod.position_collection[:] = self._hanging[step]
            durations = np.diff(TIMES, prepend=0)
            return np.array([rod.push(loads, duration).copy() for duration in durations])
