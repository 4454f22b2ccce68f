"""How `jax.vmap` runs softarm's solvers: one lane after another on a CPU, and else all at once.

Under JAX's own rule, a `cond` runs both of its branches, and a `while_loop` goes on in every lane
until the slowest has ended. An accelerator has arithmetic to spare for that. On a CPU it takes many
times as long as a loop over the lanes.

`jax.custom_batching.custom_vmap` has no reverse derivative, so the call is a primitive of its own
(JAX manual, Primitives). Each transformation of it is the same primitive around the transformed
function, so the rule also holds for the derivatives under `vmap(grad(f))`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from continuum.precision import Flat, chosen, merged, over_tracers

Result = TypeVar("Result")

MOST_LANES = 4096  # that softarm gives an accelerator at once, to bound their memory


def on_accelerator() -> bool:
    """Whether JAX's default device is anything but a CPU."""
    device = jax.config.jax_default_device or jax.default_backend()
    return getattr(device, "platform", device) != "cpu"


def lane_by_lane(function: Callable[..., Result]) -> Callable[..., Result]:
    """The same function of pytrees, which `vmap` runs as a loop on a CPU.

    It is traced at every call, so call it inside a `jax.jit`. It may close over no traced value.
    """

    @functools.wraps(function)
    def call(*args: Any) -> Result:
        return over_tracers(lambda flat, arrays: _bind(flat, arrays, len(arrays)), function, args)

    return call


class _Program(NamedTuple):
    """A function that has been traced, so that no rule traces its Python again."""

    function: Flat
    results: tuple[Any, ...]  # their shapes and types
    effects: frozenset[Any]
    primals: int  # the arguments after these are tangents or cotangents, and so steer no branch


_call = Primitive("lane_by_lane")
_call.multiple_results = True


def _bind(function: Flat, arrays: Sequence[Any], primals: int) -> list[Any]:
    jaxpr = jax.make_jaxpr(function)(*arrays)
    program = _Program(jaxpr_as_fun(jaxpr), (*jaxpr.out_avals,), frozenset(jaxpr.effects), primals)
    return _call.bind(*arrays, program=program)


def _run(*arrays: Any, program: _Program) -> Sequence[Any]:
    return program.function(*arrays)


def _batched(arrays: Sequence[Any], axes: Sequence[Any], *, program: _Program) -> Any:
    function, primals = program.function, program.primals
    mapped = [axis is not None for axis in axes]

    def in_turn(*given: Any) -> list[Any]:
        pairs = zip(chosen(given, mapped), chosen(axes, mapped), strict=True)
        lanes = [jnp.moveaxis(array, axis, 0) for array, axis in pairs]
        shared = chosen(given, mapped, False)
        return jax.lax.map(lambda own: function(*merged(mapped, own, shared)), lanes)

    # The columns of a Jacobian all take the same branches, and share most of their work.
    at_once = on_accelerator() or not any(mapped[:primals])
    results = _bind(jax.vmap(function, tuple(axes)) if at_once else in_turn, arrays, primals)
    return results, [0] * len(results)


def _jvp(arrays: Sequence[Any], tangents: Sequence[Any], *, program: _Program) -> Any:
    """One call gives the results and the residuals, and a second is linear in the tangents."""
    moving = [not isinstance(tangent, ad.Zero) for tangent in tangents]
    real = [bool(jnp.issubdtype(each.dtype, jnp.floating)) for each in program.results]
    layout: list[Any] = []

    def forward(*given: Any) -> list[Any]:
        def of_moving(*values: Any) -> tuple[list[Any], list[Any]]:
            results = program.function(*merged(moving, values, chosen(given, moving, False)))
            return chosen(results, real), list(results)

        _, linear, results = jax.linearize(of_moving, *chosen(given, moving), has_aux=True)
        # The residuals are all that `linear` closes over. Its leaves omit some, in JAX 0.10.
        traced = jax.make_jaxpr(linear)(*chosen(given, moving))
        # An argument is not handed back, or a caller's scan would keep a model for every step.
        places = {id(array): place for place, array in enumerate(given)}
        layout.extend([traced.jaxpr, [places.get(id(each)) for each in traced.consts]])
        return results + [each for each in traced.consts if id(each) not in places]

    found = _bind(forward, arrays, program.primals)
    results, computed, (jaxpr, places) = found[: len(real)], iter(found[len(real) :]), layout
    residuals = [next(computed) if place is None else arrays[place] for place in places]

    def derivative(*given: Any) -> list[Any]:
        return jax.core.eval_jaxpr(jaxpr, given[: len(places)], *given[len(places) :])

    slopes = _bind(derivative, residuals + chosen(tangents, moving), len(places))
    none = [np.zeros(each.shape, jax.dtypes.float0) for each in chosen(results, real, False)]
    return results, merged(real, slopes, none)


def _transposed(cotangents: Sequence[Any], *arguments: Any, program: _Program) -> Any:
    linear = [ad.is_undefined_primal(each) for each in arguments]
    known = chosen(arguments, linear, False)
    given = [not isinstance(each, ad.Zero) for each in cotangents]

    def transpose(*arrays: Any) -> Any:
        def of_linear(*values: Any) -> list[Any]:
            results = program.function(*merged(linear, values, arrays[: len(known)]))
            return chosen(results, given)

        inputs = [each.aval for each in chosen(arguments, linear)]
        return jax.linear_transpose(of_linear, *inputs)(list(arrays[len(known) :]))

    found = _bind(transpose, known + chosen(cotangents, given), len(known))
    return merged(linear, found, [None] * len(known))


_call.def_impl(_run)
_call.def_effectful_abstract_eval(lambda *_, program: (program.results, program.effects))
mlir.register_lowering(_call, mlir.lower_fun(_run))
batching.primitive_batchers[_call] = _batched
ad.primitive_jvps[_call] = _jvp
ad.primitive_transposes[_call] = _transposed
