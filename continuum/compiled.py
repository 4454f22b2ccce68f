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

Result = TypeVar("Result")

# Hoisted out of the loops, many small operations are ready at once, and XLA wakes a second thread
# for them. That takes as long as a whole step, or a whole solve.
ON_ONE_THREAD = {
    "xla_disable_hlo_passes": "while-loop-invariant-code-motion,"
    "while-loop-expensive-invariant-code-motion"
}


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
            leaf = vector[start:end].reshape(shape)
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
        leaves = jax.tree.leaves(self._form.unpacked(_packed(constants)))
        with jax.enable_x64(True), jax.core.eval_context():
            self._constants = jax.device_put(leaves)
        self._compiled: tuple[Any, _Form] | None = None

    def __call__(self, *arguments: Any) -> Any:
        vector = np.asarray(self.flat(*arguments))
        assert self._compiled
        return self._compiled[1].unpacked(vector)

    def flat(self, *arguments: Any) -> Array:
        """The result's leaves end to end, as a JAX array."""
        with jax.enable_x64(True):
            if self._compiled is None:
                self._compiled = _compiled(self._function, self._form, _Form.of(arguments))
            return self._compiled[0](self._constants, _packed(arguments))


@functools.lru_cache(maxsize=64)
def _compiled(function: Callable[..., Any], constants: _Form, arguments: _Form) -> Any:
    results = []

    def run(fixed: list[Array], given: Array) -> Array:
        found = function(constants.structure.unflatten(fixed), *arguments.unpacked(given))
        results.append(_Form.of(found))
        return jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(found)], dtype=float)

    fixed, given = (np.zeros(form.leaves[-1][1]) for form in (constants, arguments))
    lowered = jax.jit(run).lower(jax.tree.leaves(constants.unpacked(fixed)), given)
    return lowered.compile(ON_ONE_THREAD), results[0]


def as_one_kernel(function: Callable[..., Result]) -> Callable[..., Result]:
    """The same function, which XLA runs on a CPU as one kernel, with its loops inside.

    Otherwise each small operation is scheduled on its own, which takes as long as its work. That
    still happens if the function calls a library: LAPACK, or a product or sum of LIBRARY_SIZE.
    """
    if jax.__version_info__ < (0, 12, 2):
        return function
    return xla_metadata.xla_metadata_call(function, xla_cpu_small_call=True, inlineable=False)
