"""The column among capsules in MuJoCo, as a chain of like links.

The chain cannot touch itself, and shears only if asked to, both of which save MuJoCo time.
"""

import itertools
from typing import Any, NamedTuple

import mujoco
import numpy as np

from experiments.benchmarks.column import TIMES
from experiments.benchmarks.mujoco_column import Chain, add_chain, quiet
from experiments.benchmarks.swing import Swing

_CAPSULE = mujoco.mjtGeom.mjGEOM_CAPSULE


class Setting(NamedTuple):
    """What trades MuJoCo's speed against its error."""

    links: int  # a multiple of the segments
    steps: int  # between two rows of pressures
    integrator: str = "discrete"
    contact_time: float = 0.005  # the time constant in `solref` [s]
    shear: bool = False

    def __str__(self) -> str:
        return (
            f"{self.links} links, steps of {TIMES[1] / self.steps * 1e3:.2g} ms, "
            f"{self.integrator}, contact in {self.contact_time * 1e3:g} ms"
        )


SETTINGS = [
    Setting(*each)
    for each in itertools.product(
        (6, 9, 12, 15, 18), (2, 4, 6, 10, 20), ("discrete", "implicitfast"), (0.002, 0.005, 0.008)
    )
]
# A sliding contact hops unless the step is far shorter than its time constant, so both shrink.
CONVERGED, HALF_AS_FINE = Setting(48, 200, contact_time=0.002), Setting(24, 100, contact_time=0.003)
WITH_SHEAR = HALF_AS_FINE._replace(shear=True)  # the nearest to softarm's equations


class MujocoSwing:
    """The chain, among the swing's objects."""

    def __init__(self, swing: Swing, setting: Setting) -> None:
        spec = mujoco.MjSpec()
        _set_options(spec.option, setting)
        for each in swing.objects:
            spec.worldbody.add_geom(
                type=_CAPSULE,
                fromto=[*each.start, *each.end],
                size=[each.radius, 0, 0],
                contype=0,
                priority=1,  # so that a contact takes the next three from the object alone
                condim=3 if each.friction else 1,
                friction=[each.friction, 0, 0],
                solref=[setting.contact_time, 1],
            )
        count = swing.column.segments
        chain = Chain((setting.links // count,) * count, count, count * setting.shear)
        pushes, self._hanging = add_chain(spec, swing.column, chain)
        for link in spec.bodies[1:]:
            ends = [0, 0, 0, *(2 * link.ipos)]
            link.add_geom(type=_CAPSULE, fromto=ends, size=[swing.outline, 0, 0], conaffinity=0)
        self._loads, self._steps = swing.pressures @ pushes.T, setting.steps
        self._model = spec.compile()
        self._data = mujoco.MjData(self._model)

    def motion(self) -> np.ndarray:
        """(times, 3): the tip [m]. It is NaN from where the steps were unstable."""
        model, data, tips = self._model, self._data, np.empty((len(TIMES), 3))
        mujoco.mj_resetData(model, data)
        data.qpos = self._hanging
        with quiet():
            for row, loads in enumerate(self._loads):
                if row:
                    mujoco.mj_step(model, data, nstep=self._steps)
                mujoco.mj_kinematics(model, data)
                tips[row], data.qfrc_applied = data.site_xpos[0], loads
        return tips


def _set_options(option: Any, setting: Setting) -> None:
    option.timestep = TIMES[1] / setting.steps
    option.integrator = getattr(mujoco.mjtIntegrator, f"mjINT_{setting.integrator.upper()}")
    # Coulomb's cone, and the high ratio that MuJoCo's manual advises against creep.
    option.cone, option.impratio = mujoco.mjtCone.mjCONE_ELLIPTIC, 10
    # With so few contacts, this is a quarter quicker than the default of Newton's method.
    option.solver, option.tolerance = mujoco.mjtSolver.mjSOL_PGS, 1e-4
    option.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
    off = mujoco.mjtDisableBit
    option.disableflags |= off.mjDSBL_AUTORESET | off.mjDSBL_ISLAND
