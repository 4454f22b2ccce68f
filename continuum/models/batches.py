"""Many simulations at once: on every core of a CPU, or on an accelerator.

Lanes whose dynamics have one form go through one compiled program, in blocks of a fixed size, a
fixed number of steps at a time. So the size of a batch and the length of a program compile nothing,
and little memory is in use at once. A block is a `vmap`, which continuum/lanes.py runs as a loop on
a CPU. Compiled code releases the interpreter's lock, so there each core's thread takes a block.
"""

import functools
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from continuum.compiled import ON_ONE_THREAD
from continuum.cores import cores
from continuum.lanes import MOST_LANES, lane_by_lane, on_accelerator
from continuum.mechanics.state import State, Status
from continuum.models.base import Model
from continuum.models.in_scene import RodInScene
from continuum.models.schedule import Schedule, schedule_for
from continuum.models.stepping import AdaptiveState, Dynamics, adaptive_steps, at_rest

# The most lanes in a block, and the steps in a call. On a CPU, a call is long enough to hide the
# time in Python, and short enough to stop at Ctrl-C.
_LIGHT_ON_CPU, _HEAVY_ON_CPU = (16, 256), (1, 32)
_LIGHT_ON_ACCELERATOR, _HEAVY_ON_ACCELERATOR = (MOST_LANES, 32), (256, 32)
_HEAVY = 100  # coordinates, beyond which an arm's step costs as a scene's does
_MOST_STEPS = 2**21  # of all a block's lanes, whose commands and markers it keeps
_BETWEEN_REPORTS = 0.1  # [s]


class Lanes(NamedTuple):
    """Those of a batch that run on one model."""

    model: Model
    indices: np.ndarray


class _Part(NamedTuple):
    """Those of a block that run on one model."""

    model: Model
    schedule: Schedule
    indices: np.ndarray


class _Block(NamedTuple):
    parts: list[_Part]
    size: int  # the lanes that its code is compiled for. Those beyond its own take no steps
    chunk: int  # the steps in a call
    shared: Dynamics | None  # on the device, if it has one model. If not, each part is one lane


class Runner:
    """Runs lanes of (lanes, n, channels) pressures [Pa], and of any (lanes, n, 3) forces [N]."""

    def __init__(self, times: np.ndarray, pressures: np.ndarray, forces: np.ndarray | None) -> None:
        self._times, self._pressures, self._forces = times, pressures, forces
        self.tips = np.full((*pressures.shape[:2], 3), np.nan)  # the marker at each row [m]
        self.status = np.zeros(len(pressures), dtype=int)
        self._done = np.zeros(len(pressures))  # the share of each lane
        self._latest_start: tuple[Any, Any, Any] = None, None, None
        self._stopped = threading.Event()
        self._device = jax.config.jax_default_device  # which other threads do not inherit

    def run(self, work: Sequence[Lanes], progress: Callable[[float], None] | None) -> None:
        """Fill in their `tips` and `status`. `progress` is called on this thread."""
        workers = 1 if on_accelerator() else cores()
        threads = ThreadPoolExecutor(workers, "softarm batch")
        try:
            while work:  # a lane that pressed hard in a scene runs again, on a finer model
                lanes = np.concatenate([each.indices for each in work])
                self._done[lanes] = 0
                blocks = list(_blocks(work, self._times, workers))
                waiting = {threads.submit(self._run_block, block) for block in blocks}
                work = []
                while waiting:
                    ended, waiting = wait(waiting, _BETWEEN_REPORTS, FIRST_EXCEPTION)
                    work += [again for each in ended for again in each.result()]
                    if progress:
                        progress(float(self._done[lanes].mean()))
        finally:
            self._stopped.set()
            threads.shutdown(wait=False, cancel_futures=True)

    def _run_block(self, block: _Block) -> list[Lanes]:
        """Gives the lanes that must run again."""
        indices = np.concatenate([part.indices for part in block.parts])
        ends = np.cumsum([len(part.indices) for part in block.parts])
        places = [
            slice(end - len(p.indices), end) for p, end in zip(block.parts, ends, strict=True)
        ]
        with jax.enable_x64(True), jax.default_device(self._device):
            last, markers = self._integrate(block, indices, places)
            self.status[indices] = np.asarray(last.status)[: len(indices)]
            self._done[indices] = 1
            if self._stopped.is_set():
                return []
            for part, place in zip(block.parts, places, strict=True):
                self.tips[part.indices] = part.schedule.readings(
                    markers[place], part.schedule.times
                )
            return list(_to_refine(block, last))

    def _integrate(
        self, block: _Block, indices: np.ndarray, places: list[slice]
    ) -> tuple[State, np.ndarray]:
        """The last states, and (lanes, steps + 1, 3) markers. NaN from where a lane failed."""
        pushes, count = self._forces, max(len(part.schedule.steps) for part in block.parts)
        padded = np.pad(indices, (0, block.size - len(indices)), "edge")
        first = self._pressures[padded, 0]
        if pushes is not None:
            first = np.hstack([first, pushes[padded, 0]])
        commands = [
            schedule.commands(self._pressures[own], None if pushes is None else pushes[own])
            for _, schedule, own in block.parts
        ]
        shared = block.shared is not None
        dynamics = block.shared if shared else _stacked(block)
        # Programs often all start vented, and then one solve for the rest serves every block.
        other, others_first, start = self._latest_start
        if other is not dynamics or not np.array_equal(others_first, first):
            start = _start(dynamics, first, shared)
            self._latest_start = dynamics, first, start
        last, tips = start
        markers = np.full((len(indices), count + 1, 3), np.nan)
        markers[:, 0] = np.asarray(tips)[: len(indices)]

        for begin in range(0, count, block.chunk):
            if self._stopped.is_set() or np.asarray(last.state.status).all():
                break
            chunk = slice(begin, begin + block.chunk)
            table = np.zeros((block.size, block.chunk, 1 + first.shape[1]))
            for part, place, held in zip(block.parts, places, commands, strict=True):
                steps = part.schedule.steps[chunk]
                table[place, : len(steps), 0] = steps
                table[place, : len(steps), 1:] = held[:, chunk]
            last, tips = _advance(dynamics, last, table, shared)
            markers[:, 1:][:, chunk] = np.asarray(tips)[: len(indices), : count - begin]
            self._done[indices] = min((begin + block.chunk) / count, 1)
        return last.state, markers


def _blocks(work: Sequence[Lanes], times: np.ndarray, workers: int) -> Iterator[_Block]:
    alike = defaultdict(list)
    for model, indices in work:
        leaves, structure = jax.tree.flatten(model.prepared)
        part = _Part(model, schedule_for(model, times), indices)
        alike[structure, *(leaf.shape for leaf in leaves)].append(part)

    for parts in alike.values():
        model, lanes = parts[0].model, sum(len(part.indices) for part in parts)
        heavy = isinstance(model, RodInScene) or model.straight().size > _HEAVY
        longest = max(len(times), *(len(part.schedule.clock) for part in parts))
        fitting = max(_MOST_STEPS // longest, 1)
        if on_accelerator():
            size, chunk = _HEAVY_ON_ACCELERATOR if heavy else _LIGHT_ON_ACCELERATOR
            size = min(size, 2 ** math.ceil(math.log2(min(lanes, fitting))))
        else:
            size, chunk = _HEAVY_ON_CPU if heavy else _LIGHT_ON_CPU
        used = min(size, fitting, math.ceil(lanes / workers))
        if len(parts) == 1 or size == 1:
            for part in parts:
                shared = _on_device(part.model.prepared)
                for begin in range(0, len(part.indices), used):
                    own = part._replace(indices=part.indices[begin : begin + used])
                    yield _Block([own], size, chunk, shared)
        else:
            singles = [p._replace(indices=index) for p in parts for index in p.indices[:, None]]
            for begin in range(0, lanes, used):
                yield _Block(singles[begin : begin + used], size, chunk, None)


def _on_device(dynamics: Dynamics) -> Dynamics:
    with jax.enable_x64(True), jax.core.eval_context():
        return jax.device_put(dynamics)


def _stacked(block: _Block) -> Dynamics:
    """Each leaf has a first axis of lanes."""
    each = [part.model.prepared for part in block.parts]
    each += each[-1:] * (block.size - len(each))
    return _on_device(jax.tree.map(lambda *leaves: np.array(leaves), *each))


def _to_refine(block: _Block, last: State) -> Iterator[Lanes]:
    if not isinstance(block.parts[0].model, RodInScene):
        return
    last = jax.device_get(last)
    lanes = [(part.model, index) for part in block.parts for index in part.indices[:, None]]
    for place, (model, index) in enumerate(lanes):
        state = jax.tree.map(lambda leaf, place=place: leaf[place], last)
        if state.status == Status.SOLVED and (finer := model.refined(state)) is not model:
            yield Lanes(finer, index)


_compiled = functools.partial(jax.jit, static_argnames="shared", compiler_options=ON_ONE_THREAD)


@_compiled
def _start(dynamics: Dynamics, commands: Array, shared: bool) -> tuple[AdaptiveState, Array]:
    """Each lane at rest under its commands, and its marker."""
    start, tips = jax.vmap(lane_by_lane(at_rest), (None if shared else 0, 0))(dynamics, commands)
    return start, jnp.where(start.state.status[:, None] == Status.SOLVED, tips, jnp.nan)


@_compiled
def _advance(
    dynamics: Dynamics, last: AdaptiveState, table: Array, shared: bool
) -> tuple[AdaptiveState, Array]:
    """Each lane through its rows of a step and commands, and its marker after each."""

    def one(dynamics: Dynamics, last: AdaptiveState, table: Array) -> tuple[AdaptiveState, Array]:
        def record(tips: Array, row: Array, _: Array, state: State, __: Any) -> Array:
            tip = dynamics.marker(state.motion.shape)
            return tips.at[row].set(jnp.where(state.status == Status.SOLVED, tip, jnp.nan))

        blank = jnp.full((len(table), 3), jnp.nan)
        return adaptive_steps(dynamics, last, table[:, 1:], table[:, 0], record, blank)

    return jax.vmap(lane_by_lane(one), (None if shared else 0, 0, 0))(dynamics, last, table)
