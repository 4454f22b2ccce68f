"""softarm beside MuJoCo, PyElastica and SoRoMoX, on equal work and at equal error.

Each piece of work is timed in turn, ours and the peer's, so that both meet the same machine.
A peer is imported only for its own heats.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import continuum.models  # sets JAX up, which must come before SoRoMoX's first computation
from continuum.cores import cores
from continuum.lanes import on_accelerator
from experiments.benchmarks.column import ACCURATE, ROUGH, Column, column_of, rms
from experiments.benchmarks.equal_error import Run, Setting, Trial, fastest, least_times
from experiments.benchmarks.own_arm import OwnArm, response
from experiments.runtime import timed

_POSES = 10
_LANES, _CHECKED_LANES = 256, 4
_ACCELERATOR_LANES = 4096
# What softarm may choose from within the rougher level.
_TOLERANCES = 0.03, 0.01, 0.004, 0.001, 0.0002
_ROWS = tuple(1 / rate for rate in (20, 25, 30, 40, 50, 100))  # [s]


class Heat(NamedTuple):
    """Least wall times [s]. Against softarm itself, `other` is the time of the work named."""

    work: str
    ours: float
    against: str
    other: float
    agreement: str = ""

    @property
    def ratio(self) -> float:
        """How many times longer the other took."""
        return self.other / self.ours


class _Work:
    """An arm, with the converged motions that errors are measured from."""

    def __init__(self, arm_file: Path) -> None:
        arm = continuum.load_arm(arm_file)
        self.arm_file, self.column, self.own = arm_file, column_of(arm), OwnArm(arm)
        self.batch = self.column.random_steps(_LANES)

    @cached_property
    def converged(self) -> np.ndarray:
        return self.own.converged(self.column.step)

    @cached_property
    def converged_lanes(self) -> np.ndarray:
        return np.array([self.own.converged(each) for each in self.batch[:_CHECKED_LANES]])


def race(arm_file: Path, against: Collection[str]) -> Iterator[Heat]:
    """Each heat as it ends, `against` any of softarm, mujoco, pyelastica and soromox."""
    work = _Work(arm_file)
    # SoRoMoX is last, as it needs float64 to be on for the whole process.
    heats: dict[str, Callable[[_Work], Iterator[Heat]]] = {
        "mujoco": _against_mujoco,
        "softarm": _against_itself,
        "pyelastica": _against_pyelastica,
        "soromox": _against_soromox,
    }
    for name, run in heats.items():
        if name in against:
            yield from run(work)


def _against_mujoco(work: _Work) -> Iterator[Heat]:
    from experiments.benchmarks.mujoco_column import STEPS, MujocoArm, like_chains, lumped_chains

    column = work.column
    like, lumped = (
        {str(chain): MujocoArm(column, chain) for chain in kind(column.segments)}
        for kind in (like_chains, lumped_chains)
    )
    arms = like | lumped

    def winners(pressures: np.ndarray, converged: np.ndarray, level: float) -> dict[str, Trial]:
        def among(*names: str) -> Trial:
            settings = [(name, partial(arms[name].motions, pressures)) for name in names]
            return fastest(settings, STEPS, converged, level)

        usual = among(*like)
        return {"MuJoCo": among(usual.name, *lumped), "MuJoCo's usual chain": usual}

    for name, best in winners(column.step[None], work.converged, ACCURATE).items():
        yield _motion(work, ACCURATE, work.own.motion, name, best)

    loose = [(f"{each:g}", partial(work.own.rough_motion, each)) for each in _TOLERANCES]
    own = fastest(loose, _ROWS, work.converged, ROUGH)
    how = f"softarm's tolerance is {own.name}, with rows of {own.step * 1e3:.0f} ms"
    for name, best in winners(column.step[None], work.converged, ROUGH).items():
        heat = _motion(work, ROUGH, own.run, name, best)
        yield heat._replace(agreement=f"{heat.agreement}; {how}")

    ours, converged = partial(response, work.own.model, work.batch), work.converged_lanes
    error = rms(ours()[:_CHECKED_LANES] - converged)
    for name, best in winners(work.batch[:_CHECKED_LANES], converged, ACCURATE).items():
        times = least_times(ours, arms[best.name].motions(work.batch, best.step, cores()), rounds=2)
        title = f"{_LANES} motions on {cores()} cores"
        yield Heat(title, times[0], f"{name}, {best}", times[1], _errors(ACCURATE, error, best))


def _against_pyelastica(work: _Work) -> Iterator[Heat]:
    from experiments.benchmarks.elastica_column import SETTINGS, STEPS, ElasticaMotion

    peers = {name: ElasticaMotion(work.column, name) for name in SETTINGS}
    yield _motion(work, ACCURATE, work.own.motion, "PyElastica", _best(work, peers, STEPS))


def _against_soromox(work: _Work) -> Iterator[Heat]:
    from experiments.benchmarks.soromox_column import SETTINGS, STEPS, SoromoxArm

    own, peers = work.own, {name: SoromoxArm(work.column, name) for name in SETTINGS}
    best = _best(work, peers, STEPS)
    peer = peers[best.name]
    yield _motion(work, ACCURATE, own.motion, "SoRoMoX", best)
    yield from _at_rest(own, peer, work.column)
    gradients = own.gradient(), peer.gradient(best.step)
    apart = np.linalg.norm(gradients[0] - gradients[1]) / np.linalg.norm(gradients[1])
    ours, other = least_times(own.gradient, partial(peer.gradient, best.step), rounds=2)
    yield Heat("gradient of a rollout", ours, "SoRoMoX", other, f"{apart:.1%} apart")
    yield from _from_the_start(work.arm_file, work.column, best.name)


def _against_itself(work: _Work) -> Iterator[Heat]:
    own = work.own
    for against, larger in (
        ("10 x the duration", own.long_motion),
        ("cut into 10 x the segments", own.cut_finer().motion),
        ("10 x the segments and length", own.longer().motion),
    ):
        own.motion(), larger()  # which compiles them
        ours, other = least_times(own.motion, larger, rounds=5)
        yield Heat("1 s of motion", ours, f"softarm, {against}", other)

    one = partial(response, own.model)

    def loop() -> np.ndarray:
        return np.array([*map(one, work.batch)])

    def batch_by(mapped: Callable[[np.ndarray], Any]) -> np.ndarray:
        return np.asarray(mapped(work.batch))

    for name, mapped in (("vmap", jax.vmap(one)), ("jit of vmap", jax.jit(jax.vmap(one)))):
        apart = f"{rms(batch_by(mapped) - loop()) * 1e3:.2f} mm apart"
        ours, other = least_times(partial(batch_by, mapped), loop, rounds=3)
        yield Heat(f"{_LANES} motions by {name}", ours, "softarm, in a Python loop", other, apart)

    if on_accelerator():
        many = partial(one, work.column.random_steps(_ACCELERATOR_LANES))
        ours, other = least_times(partial(one, work.batch), many, rounds=3)
        against = f"softarm, {_ACCELERATOR_LANES} on {jax.devices()[0].device_kind}"
        rate = f"{_ACCELERATOR_LANES / other:.0f} a second"
        yield Heat(f"{_LANES} motions", ours, against, other, rate)


def _best(work: _Work, peers: dict[str, Any], steps: tuple[float, ...]) -> Trial:
    """Of peers that have a `motion` for each time step."""

    def setting(name: str) -> Setting:
        return name, lambda step: partial(peers[name].motion, step)

    return fastest(map(setting, peers), steps, work.converged, ACCURATE)


def _motion(work: _Work, level: float, ours: Run, peer: str, best: Trial) -> Heat:
    errors = _errors(level, rms(ours() - work.converged), best)
    times = least_times(ours, best.run)
    title = f"1 s of motion within {level * 1e3:g} mm"
    return Heat(title, times[0], f"{peer}, {best}", times[1], errors)


def _errors(level: float, ours: float, other: Trial) -> str:
    unequal = "" if max(ours, other.error) <= level else ", so NOT BOTH WITHIN THE LEVEL"
    return f"errors {ours * 1e3:.2f} and {other.error * 1e3:.2f} mm{unequal}"


def _at_rest(own: OwnArm, peer: Any, column: Column) -> Iterator[Heat]:
    poses = np.random.default_rng(0).uniform(0, column.limit, (_POSES, len(column.step)))
    tips, peers_tips = (np.array([each.tip(row) for row in poses]) for each in (own, peer))
    ours, other = least_times(lambda: [*map(own.tip, poses)], lambda: [*map(peer.tip, poses)])
    apart = f"{rms(tips - peers_tips) * 1e3:.2f} mm apart"
    yield Heat("statics", ours / _POSES, "Newton around SoRoMoX", other / _POSES, apart)

    misses = [
        max(np.linalg.norm(each.tip(each.pressures_for(tip)) - tip) for tip in tips) * 1e3
        for each in (own, peer)
    ]
    ours, other = least_times(
        lambda: [*map(own.pressures_for, tips)], lambda: [*map(peer.pressures_for, tips)], rounds=3
    )
    worst = f"misses {misses[0]:.3f} and {misses[1]:.3f} mm at most"
    yield Heat("pressure IK", ours / _POSES, "SciPy around SoRoMoX", other / _POSES, worst)


def _from_the_start(arm_file: Path, column: Column, setting: str) -> Iterator[Heat]:
    """New processes, from the arm's numbers to its tip under pressure, each with its own cache."""
    pressures = ",".join(f"{pressure:.0f}Pa" for pressure in column.step)
    commands = (
        ["experiments", "fk", str(arm_file), "--model", "rod", "--pressures", pressures],
        ["experiments.benchmarks.soromox_column", json.dumps(column), setting],
    )
    with tempfile.TemporaryDirectory() as cache:
        settings = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
        run = partial(subprocess.run, env=settings, capture_output=True, check=True)
        for when in ("nothing cached", "cached"):
            ours, other = (timed(run, [sys.executable, "-m", *each])[1] for each in commands)
            yield Heat(f"start to first pose, {when}", ours, "SoRoMoX", other)
