"""The column in SoRoMoX, with the statics and inverse kinematics that a user would put around it.

SoRoMoX's rod lies along x, so its x, y and z are our z, x and y.
"""

import json
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jax import Array
from soromox import systems
from soromox.simulation import SemiImplicitEuler

from experiments.benchmarks.column import TIMES, Column

jax.config.update("jax_enable_x64", True)

# Constant strains a segment, or with none, one strain whose bending is linear along it.
# Two constant strains are slower than linear bending, and less accurate.
SETTINGS = {"linear bending": 0, "1 constant strain": 1, "3 constant strains": 3}
STEPS = (3e-4, 2e-4, 1.7e-4, 1.5e-4, 1.25e-4, 1e-4, 5e-5, 2.5e-5)  # tried in turn [s]


class SoromoxArm:
    """The column at one of the SETTINGS. It answers as `OwnArm` does, given a time step [s]."""

    def __init__(self, column: Column, setting: str) -> None:
        self._column, pieces = column, SETTINGS[setting]
        length, scale = column.length / max(pieces, 1), column.solidity
        link = systems.LinkSpec.circular(
            length=length,
            radius=column.radius,
            density=scale * column.density,
            reference_strain=[0, 0, 0, 1, 0, 0],
            young_modulus=scale * column.young,
            shear_modulus=scale * column.young / 3,
            material_damping_coefficient=scale * column.viscosity / 3,  # its own is in shear
        )
        mount: Any = {"gravity": jnp.array([9.81, 0, 0]), "base_pose": jnp.eye(7)[3]}
        self._robot: Any
        if pieces:
            self._robot = systems.PCS.from_links([link] * (pieces * column.segments), **mount)
            pushed = np.eye(6)[:, [1, 2, 3]]
        else:
            basis = systems.StrainBasisSpec("legendre", [1] * 6, [0, 1, 1, 0, 0, 0])
            segment = systems.GVSSegment(link, systems.JointSpec(type="fixed"), basis, 5)
            self._robot = systems.GVS.from_segments([segment] * column.segments, **mount)
            pushed = np.eye(8)[:, [1, 3, 5]]
        self._forcing = np.vstack(length * pushed @ column.pushes.repeat(max(pieces, 1), axis=0))
        self._straight = np.zeros(len(self._forcing))
        self._settled, self._linearised = jax.jit(self._settle), jax.jit(self._linearise)
        self._motion = jax.jit(self._move)
        self._gradient = jax.jit(jax.grad(self._sway), static_argnums=2)

    def tip(self, pressures: np.ndarray) -> np.ndarray:
        """(3,) at rest [m], by Newton's method."""
        return np.asarray(self._settled(pressures, self._straight)[0])

    def motion(self, step: float) -> np.ndarray:
        """(times, 3): the tip's step response [m]."""
        return np.asarray(self._motion(self._column.step, self._hanging(), step))

    def gradient(self, step: float) -> np.ndarray:
        """(channels,): of the mean squared sway in that response [m^2/Pa]."""
        return np.asarray(self._gradient(self._column.step, self._hanging(), step))

    def pressures_for(self, target: np.ndarray) -> np.ndarray:
        """To 0.01 mm from mid-range. Each solve starts from the last, and gives its Jacobian."""
        limit, last = self._column.limit, {"q": self._straight}

        def miss(u: np.ndarray) -> np.ndarray:
            tip, last["q"], last["jacobian"] = self._linearised(u * limit, last["q"])
            error = np.asarray(tip) - target
            return error * (np.linalg.norm(error) > 1e-5)  # so that it stops there

        found = scipy.optimize.least_squares(
            miss,
            np.full(self._forcing.shape[1], 0.5),
            lambda _: np.asarray(last["jacobian"]) * limit,
            bounds=(0, 1),
            gtol=1e-15,
        )
        return found.x * limit

    def _hanging(self) -> Array:
        return self._settled(0 * self._column.step, self._straight)[1]

    def _marker(self, q: Array) -> Array:
        return self._robot.forward_kinematics_tips(q)[-1, np.array([1, 2, 0]), 3]

    def _with_stiffness(self, q: Array) -> tuple[Array, Array]:
        return jax.jacfwd(lambda x: (self._robot.potential_force(x),) * 2, has_aux=True)(q)

    def _settle(self, pressures: Array, start: Array) -> tuple[Array, Array, Array]:
        def newton(search: Any) -> Any:
            stiffness, force = self._with_stiffness(search[0])
            change = jnp.linalg.solve(stiffness, self._forcing @ pressures - force)
            size = jnp.abs(change).max() * self._column.length
            return search[0] + change, stiffness, size, search[3] + 1

        first = start, jnp.eye(len(start)), jnp.ones(()), jnp.zeros(())
        found = jax.lax.while_loop(lambda s: (s[2] > 1e-5) & (s[3] < 50), newton, first)
        return self._marker(found[0]), found[0], found[1]

    def _linearise(self, pressures: Array, start: Array) -> tuple[Array, Array, Array]:
        tip, q, stiffness = self._settle(pressures, start)
        jacobian = jnp.linalg.solve(stiffness, self._forcing)
        return tip, q, jax.jacfwd(self._marker)(q) @ jacobian

    def _move(self, pressures: Array, q: Array, step: Any, most: int | None = None) -> Array:
        states = self._robot.rollout_to(
            systems.SystemState(t=jnp.zeros(()), y=jnp.concatenate([q, 0 * q])),
            tau_ext=self._forcing @ pressures,
            t1=TIMES[-1],
            solver_dt=step,
            save_ts=TIMES,
            solver=SemiImplicitEuler(self._robot),
            max_steps=most,
        )
        return jax.vmap(self._marker)(states.y[:, : len(q)])

    def _sway(self, pressures: Array, q: Array, step: float) -> Array:
        tips = self._move(pressures, q, step, most=round(TIMES[-1] / step) + 10)
        return (tips[:, :2] ** 2).mean()


if __name__ == "__main__":  # a new process's first pose
    given = Column(*json.loads(sys.argv[1]))
    print(SoromoxArm(given, sys.argv[2]).tip(given.step))
