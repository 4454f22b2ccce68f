"""A hanging three-segment arm in PyElastica: --rig elastica_arm.py:ElasticaArm, with arm.toml."""

import dataclasses
from typing import Any

import elastica
import numba
import numpy as np

from experiments.benchmarks.plants.imperfect import ImperfectRig

_LENGTH, _RADIUS, _DENSITY = 0.3, 0.015, 1070.0
_BORE, _OFFSET = 0.005, 0.008  # of each segment's three chambers [m]
_ELEMENTS, _STEP = 24, 5e-4
_AREA = np.pi * (_RADIUS**2 - 3 * _BORE**2)
_MOMENT = np.pi / 4 * (_RADIUS**4 - 3 * _BORE**4 - 6 * _BORE**2 * _OFFSET**2)


class _Simulator(
    elastica.BaseSystemCollection, elastica.Constraints, elastica.Forcing, elastica.Damping
):
    pass


@numba.njit
def _relax(
    directors: Any, tangents: Any, spins: Any, velocities: Any, matrices: tuple[Any, Any, Any]
) -> None:
    turning, sliding, lightness = matrices
    count = spins.shape[1]
    in_lab, stretching = np.zeros((count, 3)), np.zeros(count)
    for n in range(count):
        for i in range(3):
            stretching[n] += tangents[i, n] * (velocities[i, n + 1] - velocities[i, n])
            for j in range(3):
                in_lab[n, j] += directors[i, j, n] * spins[i, n]
    in_lab, pulls = turning @ in_lab, sliding @ stretching
    for n in range(count):
        for i in range(3):
            spins[i, n] = 0.0
            for j in range(3):
                spins[i, n] += directors[i, j, n] * in_lab[n, j]
            velocities[i, n] += lightness[n] * pulls[n] * tangents[i, n]
            velocities[i, n + 1] -= lightness[n + 1] * pulls[n] * tangents[i, n]


class _Viscosity(elastica.DamperBase):
    """Kelvin and Voigt's, in bending, twist and stretch. It is stiff, so it is taken implicitly."""

    def __init__(self, viscosity: float, **others: Any) -> None:
        super().__init__(**others)
        self._rate = _STEP * viscosity / (_DENSITY * (_LENGTH / _ELEMENTS) ** 2)
        self._tip_mass = 0.0

    def _prepare(self, masses: np.ndarray) -> None:
        """The first element and the first node are clamped."""
        bends = np.diff(np.eye(_ELEMENTS), axis=0)[:, 1:]
        turning = np.linalg.inv(np.eye(_ELEMENTS - 1) + self._rate * bends.T @ bends)
        stretches, lightness = np.diff(np.eye(len(masses)), axis=0), masses[1] / masses
        lightness[0] = 0.0
        sliding = np.eye(_ELEMENTS) / self._rate + stretches * lightness @ stretches.T
        self._matrices = np.pad(turning, (1, 0)), np.linalg.inv(sliding), lightness
        self._tip_mass = masses[-1]

    def dampen_rates(self, system: Any, time: Any) -> None:
        if system.mass[-1] != self._tip_mass:
            self._prepare(system.mass)
        rates = system.omega_collection, system.velocity_collection
        _relax(system.director_collection, system.tangents, *rates, self._matrices)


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
        # PyElastica's sections are solid. This one has the real area and second moment.
        radius = np.sqrt(4 * _MOMENT / _AREA)
        scale, axes = _AREA / (np.pi * radius**2), np.eye(3)
        self._simulator, self._stepper = _Simulator(), elastica.PositionVerlet()
        self.rod = elastica.CosseratRod.straight_rod(
            *(_ELEMENTS, np.zeros(3), axes[2], axes[0], _LENGTH, radius, scale * _DENSITY),
            youngs_modulus=scale * self.young,
            shear_modulus=scale * self.young / 3,
        )
        self._simulator.append(self.rod)
        self._simulator.constrain(self.rod).using(
            elastica.OneEndFixedBC, constrained_position_idx=(0,), constrained_director_idx=(0,)
        )
        self._simulator.add_forcing_to(self.rod).using(elastica.GravityForces, 9.81 * axes[2])
        self._simulator.dampen(self.rod).using(_Viscosity, self.viscosity)
        self._simulator.finalize()

        strengths, turns = np.random.default_rng(7).uniform(-1, 1, (2, 9))
        angles = np.tile([0, 2, 4], 3) * np.pi / 3 + np.radians(5) * turns
        within = np.arange(9)[:, None] // 3 == 3 * np.arange(_ELEMENTS) // _ELEMENTS
        pushes = np.pi * _BORE**2 * (1 + 0.1 * strengths[:, None]) * within / self.young
        levers = _OFFSET * np.array([np.sin(angles), -np.cos(angles)])
        bends = levers[:, :, None] * pushes / _MOMENT
        self._stretches, self._bends = pushes / _AREA, (bends[..., 1:] + bends[..., :-1]) / 2
        for _ in range(50):  # it hangs still under its own weight before the clock starts
            self.move(np.zeros(9), 0.002)

    def move(self, pressures: np.ndarray, dt: float) -> np.ndarray:
        if self.load and self.time >= self.load_time:
            self.rod.mass[-1], self.load = self.rod.mass[-1] + self.load, 0.0
        # PyElastica's section thins as it stretches, but a chamber goes on pushing as a piston.
        self.rod.rest_kappa[:2] = pressures @ self._bends * self.rod.voronoi_dilatation**3
        self.rod.rest_sigma[2] = pressures @ self._stretches * self.rod.dilatation
        for _ in range(round(dt / _STEP)):
            self._stepper.step(self._simulator, np.float64(0), np.float64(_STEP))
        return self.rod.position_collection[:, -1]


@dataclasses.dataclass
class LightlyDamped(ElasticaArm):
    """About 1% damping."""

    viscosity: float = 2e3
