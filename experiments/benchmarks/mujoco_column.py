"""The column in MuJoCo: a chain of rigid links, joined by springs and dampers.

Each segment is cut into equal cells, and each cell has its joints at its middle. So a link runs
from the middle of one cell to that of the next, and the error is of second order in their length.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import mujoco
import mujoco.rollout
import numpy as np

from experiments.benchmarks.column import TIMES, Column

STEPS = tuple(1 / rate for rate in (125, 150, 175, 200, 250, 300, 350, 400, 500, 700, 1000))  # [s]
_GRAVITY = 9.81  # [m/s^2]
_X, _Y, _Z = np.eye(3)
_HINGE, _SLIDE = mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE
_UNUSED = "CONSTRAINT", "CONTACT", "MIDPHASE", "ISLAND", "WARMSTART", "ACTUATION", "AUTORESET"


class Chain(NamedTuple):
    """Which joints there are. Every cell bends both ways, and every segment stretches."""

    links: tuple[int, ...]  # in each segment, from the base
    twisting: int  # so many segments from the base twist
    shearing: int  # and so many shear
    lumped: bool = False  # whether a segment stretches, twists and shears only in its middle cell

    def __str__(self) -> str:
        return (
            f"{'+'.join(map(str, self.links))} {'lumped' if self.lumped else 'like'} links, "
            f"twist in {self.twisting} and shear in {self.shearing} of the segments"
        )


def like_chains(segments: int) -> list[Chain]:
    """The usual kind: up to about 24 links, each with the same length and joints."""
    counts = sorted({max(total // segments, 1) for total in range(3, 25, 3)})
    choices = itertools.product(counts, (0, segments), (0, segments))
    return [Chain((count,) * segments, twisting, shearing) for count, twisting, shearing in choices]


def lumped_chains(segments: int) -> list[Chain]:
    """A quicker kind. The base bears the most, so it may have more links and more joints."""
    most = {chain.links[0] for chain in like_chains(segments)}
    ends = {(base, tip) for base in most for tip in (base, (base + 1) // 2)}
    links = sorted({tuple(np.linspace(*each, segments, dtype=int).tolist()) for each in ends})
    shares = sorted({0, 1, segments - 1, segments})
    return [Chain(*each) for each in itertools.product(links, shares, shares, [True])]


class MujocoArm:
    """A chain in free air, stepped in C by `mujoco.rollout`.

    The integrator is Euler's, which takes the joints' damping implicitly. `implicitfast` gives the
    same result a little more slowly, `implicit` and `discrete` cost more for the same error, and
    RK4 is unstable at any step of use.
    """

    def __init__(self, column: Column, chain: Chain) -> None:
        spec = mujoco.MjSpec()
        self._pushes, self._hanging = add_chain(spec, column, chain)
        site = {"objtype": mujoco.mjtObj.mjOBJ_SITE, "objname": "tip"}
        spec.add_sensor(type=mujoco.mjtSensor.mjSENS_FRAMEPOS, **site)
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_EULER
        for name in _UNUSED:
            spec.option.disableflags |= getattr(mujoco.mjtDisableBit, f"mjDSBL_{name}")
        self._model = spec.compile()

    def motions(
        self, pressures: np.ndarray, step: float, threads: int = 1
    ) -> Callable[[], np.ndarray]:
        """A call that gives the tips (lanes, times, 3) [m] after steps to (lanes, channels) [Pa].

        `step` is the time step [s]. All that can be made beforehand is, so it is not timed.
        """
        model, lanes, count = self._model, len(pressures), round(TIMES[-1] / step) + 1
        pool = mujoco.rollout.Rollout(nthread=threads if threads > 1 else 0)
        workspaces = [mujoco.MjData(model) for _ in range(threads)]
        start = np.tile([0, *self._hanging, *(0 * self._hanging)], (lanes, 1))
        loads = np.repeat((pressures @ self._pushes.T)[:, None], count, axis=1)
        states, tips = np.empty((lanes, count, start.shape[1])), np.empty((lanes, count, 3))
        # A sensor is read at the start of each step. The steps need not end at TIMES.
        before, share = np.divmod(TIMES / step, 1)
        before, share = before.astype(int), share[:, None]
        after = np.minimum(before + 1, count - 1)
        options = {"control_spec": mujoco.mjtState.mjSTATE_QFRC_APPLIED.value, "skip_checks": True}
        options |= {"nstep": count, "state": states, "sensordata": tips}

        def run() -> np.ndarray:
            model.opt.timestep = step
            with quiet(), np.errstate(all="ignore"):
                pool.rollout([model] * lanes, workspaces, start, loads, **options)
                return (1 - share) * tips[:, before] + share * tips[:, after]

        return run


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Without this, an unstable setting leaves a log file in the working folder."""
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda _: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(handler)


def add_chain(spec: Any, column: Column, chain: Chain) -> tuple[np.ndarray, np.ndarray]:
    """Add gravity and the links to an MjSpec, with a site at the tip.

    Returns each joint's load for 1 Pa (joints, channels), and its place as the arm hangs.
    """
    spec.option.gravity = _GRAVITY * _Z
    cells = [(home, cell) for home, count in enumerate(chain.links) for cell in range(count)]
    middles = [column.length * (home + (cell + 0.5) / chain.links[home]) for home, cell in cells]
    gaps = np.diff([0, *middles, column.segments * column.length])
    body, pushes, hanging = spec.worldbody, [], []
    for n, (home, cell) in enumerate(cells):
        length = gaps[n + 1]
        mass, spin = column.density * length * np.array([column.area, column.moment])
        body = body.add_body(
            pos=gaps[n] * _Z,
            explicitinertial=True,
            mass=mass,
            ipos=length / 2 * _Z,
            inertia=[spin + mass * length**2 / 12] * 2 + [2 * spin],
        )
        # Joints in series do not commute. Reversing every other cell's cancels that error.
        for kind, axis, spring, push, place in _joints(column, chain, home, cell)[:: (-1) ** n]:
            stiffness, damping = column.young * spring, column.viscosity * spring
            body.add_joint(type=kind, axis=axis, stiffness=stiffness, damping=damping)
            pushes.append(push)
            hanging.append(place)
    body.add_site(name="tip", pos=gaps[-1] * _Z)
    return np.array(pushes), np.array(hanging)


def _joints(column: Column, chain: Chain, segment: int, cell: int) -> list[tuple[Any, ...]]:
    """Each joint's kind, axis, stiffness over Young's modulus, load for 1 Pa, and hanging place."""
    count, (about_x, about_y, along) = chain.links[segment], column.pushes[segment]
    bending = column.moment * count / column.length
    bends = [(_HINGE, _X, bending, about_x, 0.0), (_HINGE, _Y, bending, about_y, 0.0)]
    if chain.lumped and cell != count // 2:
        return bends
    length = column.length if chain.lumped else column.length / count
    below = (column.segments - segment - (cell + 0.5) / count) * column.length
    sag = column.density * _GRAVITY * below * length / column.young
    stretch = (_SLIDE, _Z, column.area / length, along, sag)
    # The shear modulus is a third of Young's.
    shears = [(_SLIDE, axis, column.area / 3 / length, 0 * along, 0.0) for axis in (_X, _Y)]
    twist = [(_HINGE, _Z, 2 * column.moment / 3 / length, 0 * along, 0.0)]
    return [
        stretch,
        *(shears if segment < chain.shearing else []),
        *bends,
        *(twist if segment < chain.twisting else []),
    ]
