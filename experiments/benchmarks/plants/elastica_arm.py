"""A hanging three-segment arm in PyElastica: --rig elastica_arm.py:ElasticaArm, with arm.toml."""

import dataclasses

import numpy as np

from experiments.benchmarks.peers.work import Column
from experiments.benchmarks.plants.elastica_rod import ElasticaRod
from experiments.benchmarks.plants.imperfect import ImperfectRig

_RADIUS, _BORE, _OFFSET = 0.015, 0.005, 0.008  # of the arm, and of its chambers [m]
_AREA = np.pi * (_RADIUS**2 - 3 * _BORE**2)
_MOMENT = np.pi / 4 * (_RADIUS**4 - 3 * _BORE**4 - 6 * _BORE**2 * _OFFSET**2)


@dataclasses.dataclass
class ElasticaArm(ImperfectRig):
    """About 6% damping as it is. Its chambers differ by up to 10% and 5 degrees."""

    channels: int = 9
    highest: float = 150e3
    young: float = 0.4e6  # [Pa]
    viscosity: float = 12e3  # [Pa s]
    load: float = 0.0  # hung on the tip without notice [kg]
    load_time: float = 0.0  # [s]

    def __post_init__(self) -> None:
        super().__post_init__()
        column = Column(3, 0.1, _AREA, _MOMENT, self.young, self.viscosity, 1070, self.highest, [])
        self.arm = ElasticaRod(column, elements=24, step=5e-4)
        strengths, turns = np.random.default_rng(7).uniform(-1, 1, (2, 9))
        angles = np.tile([0, 2, 4], 3) * np.pi / 3 + np.radians(5) * turns
        levers = np.array([_OFFSET * np.sin(angles), -_OFFSET * np.cos(angles), np.ones(9)])
        within = np.arange(3)[:, None, None] == np.arange(9) // 3
        self._pushes = within * levers * np.pi * _BORE**2 * (1 + 0.1 * strengths)
        for _ in range(50):  # it hangs still under its own weight before the clock starts
            self.move(np.zeros(9), 0.002)

    def move(self, pressures: np.ndarray, dt: float) -> np.ndarray:
        if self.load and self.time >= self.load_time:
            self.arm.rod.mass[-1] += self.load
            self.load = 0.0
        return self.arm.push(self._pushes @ pressures, dt)


@dataclasses.dataclass
class LightlyDamped(ElasticaArm):
    """About 1% damping."""

    viscosity: float = 2e3
