"""Compiled functions that are cheap to call at every step of a loop.

Each NumPy array costs tens of microseconds at the border with XLA, so they all cross it as one.
Constants wait on XLA's side, where each costs under a microsecond.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import xla_metadata
from jaxlib import xla_client

from continuum.precision import QUICK_TO_COMPILE

Result = TypeVar("Result")

# Where many small operations are ready at once, XLA wakes a second thread for them. That takes as
# long as a whole step, or a whole solve. Few are ready if they reuse each other's memory, and if
# none is hoisted out of its loop.
ON_ONE_THREAD = QUICK_TO_COMPILE | {
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_disable_hlo_passes": "while-loop-invariant-code-motion,"
    "while-loop-expensive-invariant-code-motion",
}


@functools.cache
def calling_thread() -> Any:
    """A CPU device of softarm's own, which runs a program on the thread that calls it.

    JAX's usual one hands all but the smallest to another thread, at 15 to 35 microseconds a call,
    and the setting against that is global. Arrays on this device must not reach the user.
    """
    client: Any = xla_client.make_cpu_client(asynchronous=False)
    return client.local_devices()[0]


class _Form(NamedTuple):
    """Where each leaf of a pytree lies in one flat vector."""

    structure: Any
    leaves: tuple[tuple[int, int, tuple[int, ...], bool], ...]  # start, end, shape, is it whole

    @classmethod
    def of(cls, tree: Any) -> "_Form":
        leaves, structure = jax.tree.flatten(tree)
        ends = itertools.accumulate((math.prod(jnp.shape(leaf)) for leaf in leaves), initial=0)
        places = zip(itertools.pairwise(ends), leaves, strict=True)
        return cls(structure, tuple((*at, jnp.shape(leaf), _is_whole(leaf)) for at, leaf in places))

    def unpacked(self, vector: Any) -> Any:
        leaves = []
        for start, end, shape, whole in self.leaves:
            leaf = vector[start:end] if len(shape) == 1 else vector[start:end].reshape(shape)
            leaves.append(leaf.astype(int) if whole else leaf)
        return self.structure.unflatten(leaves)


def _is_whole(leaf: Any) -> bool:
    return bool(jnp.issubdtype(jnp.result_type(leaf), jnp.integer))


def _packed(tree: Any) -> np.ndarray:
    return np.concatenate(jax.tree.leaves(tree), axis=None, dtype=float)


class Packed:
    """`function(constants, *arguments)`, for arguments that keep their shapes from call to call.

    The leaves of the result are read-only NumPy arrays.
    """

    def __init__(self, function: Callable[..., Any], constants: Any) -> None:
        self._function, self._form = function, _Form.of(constants)
        self._constants = jax.tree.leaves(self._form.unpacked(_packed(constants)))
        self._programs: dict[Any, tuple[Any, list[Array], _Form]] = {}  # for each device

    def __call__(self, *arguments: Any) -> Any:
        vector, form = self._run(calling_thread(), arguments)
        return form.unpacked(np.asarray(vector))

    def flat(self, *arguments: Any) -> Array:
        """The result's leaves end to end, as a JAX array on the default device."""
        return self._run(None, arguments)[0]

    def _run(self, device: Any, arguments: Any) -> tuple[Array, _Form]:
        with jax.enable_x64(True):
            if device not in self._programs:
                program, form = _compiled(self._function, self._form, _Form.of(arguments), device)
                with jax.core.eval_context():
                    self._programs[device] = program, jax.device_put(self._constants, device), form
            program, constants, form = self._programs[device]
            return program(constants, _packed(arguments)), form


def _end_to_end(tree: Any) -> Array:
    return jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(tree)], dtype=float)


@functools.lru_cache(maxsize=64)
def _compiled(function: Callable[..., Any], constants: _Form, arguments: _Form, device: Any) -> Any:
    results = []

    def run(fixed: list[Array], given: Array) -> Array:
        # As slices of their own, the leaves would all be ready at once, and wake a thread.
        found = function(
            constants.structure.unflatten(fixed), *as_one_kernel(arguments.unpacked)(given)
        )
        results.append(_Form.of(found))
        return as_one_kernel(_end_to_end)(found)

    fixed, given = (np.zeros(form.leaves[-1][1]) for form in (constants, arguments))
    with jax.core.eval_context():
        fixed = jax.device_put(jax.tree.leaves(constants.unpacked(fixed)), device)
    lowered = jax.jit(run).lower(fixed, given)
    return lowered.compile(ON_ONE_THREAD), results[0]


def as_one_kernel(function: Callable[..., Result]) -> Callable[..., Result]:
    """The same function, which XLA runs on a CPU as one kernel, with its loops inside.

    Otherwise each small operation is scheduled on its own, which takes as long as its work. That
    still happens if the function calls a library: LAPACK, or a product or sum of LIBRARY_SIZE.
    """
    if jax.__version_info__ < (0, 12, 2):
        return function
    return xla_metadata.xla_metadata_call(function, xla_cpu_small_call=True, inlineable=False)
