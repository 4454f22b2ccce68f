"""Float64 inside softarm, whatever the calling program has chosen for its own JAX code.

The solvers need float64. JAX's switch for it is global, and changes a program's types and its
seeded random numbers, so softarm turns it on only around its own work, on the calling thread.
Outside that, JAX rounds a float64 array of its own at the first operation. So results leave as
NumPy arrays, which keep their precision.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
# From arrays to a list of arrays, as a JAX primitive needs it.
Flat = Callable[..., Sequence[Any]]
# On softarm's small operations, LLVM's higher levels take longer to compile and run no faster.
QUICK_TO_COMPILE = {"xla_backend_optimization_level": 1}


def is_traced(tree: Any) -> bool:
    """Whether JAX is tracing any leaf of a pytree, under jit, vmap or grad."""
    if type(tree) is np.ndarray:  # the usual case, in calls that take microseconds
        return False
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def jit64(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit` for softarm's own programs: NumPy in, float64 inside, NumPy out."""
    options.setdefault("compiler_options", QUICK_TO_COMPILE)
    compiled = jax.jit(function, **options)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with jax.enable_x64(True), jax.core.eval_context():
            return jax.tree.map(np.asarray, compiled(*args, **kwargs))

    return call


def in_float64(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For a function that users may call on pytrees, also under their own jit, vmap and grad.

    Where the caller has float64 on, this changes nothing. Otherwise JAX arrays in give float32 JAX
    arrays out, and NumPy arrays in give float64 NumPy arrays out.
    """

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if jax.enable_x64.value:
            return function(*args, **kwargs)
        leaves = jax.tree.leaves((args, kwargs))
        if any(type(leaf) is not np.ndarray and isinstance(leaf, jax.Array) for leaf in leaves):
            return _called_with_float32(function, args, kwargs)
        with jax.enable_x64(True), jax.core.eval_context():
            return jax.tree.map(np.asarray, function(*args, **kwargs))

    return call


def as_numpy64(tree: Result) -> Result:
    """With every array that JAX is not tracing as a NumPy array of 64 bits.

    They are copies, as JAX confuses one array that is a constant of both precisions in a program.
    """

    def converted(leaf: Any) -> Any:
        known = isinstance(leaf, jax.Array | np.ndarray) and not isinstance(leaf, jax.core.Tracer)
        return _widened(np.asarray(leaf)) if known else leaf

    return jax.tree.map(converted, tree)


def over_tracers(
    bind: Callable[[Flat, list[Any]], Sequence[Any]], function: Callable[..., Result], args: Any
) -> Result:
    """`function(*args)` on pytrees, through `bind(flat function, the leaves that JAX traces)`."""
    leaves, structure = jax.tree.flatten(args, _is_untraced_model)
    traced = [isinstance(leaf, jax.core.Tracer) for leaf in leaves]
    fixed, result_structures = chosen(leaves, traced, False), []

    def flat(*given: Any) -> list[Any]:
        args = jax.tree.unflatten(structure, merged(traced, given, fixed))
        results, result_structure = jax.tree.flatten(function(*args))
        result_structures.append(result_structure)
        return results

    results = bind(flat, chosen(leaves, traced))
    return jax.tree.unflatten(result_structures[0], results)


def _is_untraced_model(node: Any) -> bool:
    """Such a model stays whole, and so keeps what it has worked out from call to call."""
    return hasattr(type(node), "numpy_copy") and not node.is_traced


def _called_with_float32(function: Callable[..., Result], args: Any, kwargs: Any) -> Result:
    def copied(node: Any) -> Any:
        return node.numpy_copy if _is_untraced_model(node) else as_numpy64(node)

    return over_tracers(
        lambda flat, arrays: _call.bind(*arrays, function=flat),
        lambda args, kwargs: function(*args, **kwargs),
        jax.tree.map(copied, (args, kwargs), is_leaf=_is_untraced_model),
    )


def _widened(array: Any) -> Any:
    if jnp.issubdtype(array.dtype, jnp.floating):
        return array.astype(np.float64)
    return array.astype(np.int64) if array.dtype == np.int32 else array


def chosen(values: Sequence[Any], marks: Sequence[bool], wanted: bool = True) -> list[Any]:
    """The values that are marked, or those that are not."""
    return [value for value, mark in zip(values, marks, strict=True) if mark == wanted]


def merged(marks: Sequence[bool], marked: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    """The inverse of `chosen`."""
    sources = {True: iter(marked), False: iter(others)}
    return [next(sources[mark]) for mark in marks]


# A `with jax.enable_x64()` in the function would not do under grad, as JAX builds the backward
# pass after the block has ended. So the call is a primitive of its own, with float32 arguments and
# results. Each transformation of it is the same primitive around the transformed function.
_call = Primitive("in_float64")
_call.multiple_results = True


def _run(*arrays: Any, function: Flat) -> list[jax.Array]:
    with jax.enable_x64(True):
        results = map(jnp.asarray, function(*(_widened(jnp.asarray(each)) for each in arrays)))
        narrow = {"float64": np.float32, "int64": np.int32}
        return [each.astype(narrow.get(each.dtype.name, each.dtype)) for each in results]


def _shapes(*shapes: Any, function: Flat) -> list[Any]:
    given = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in shapes]
    results = jax.eval_shape(functools.partial(_run, function=function), *given)
    return [jax.core.ShapedArray(each.shape, each.dtype) for each in results]


def _lowered(context: Any, *arrays: Any, function: Flat) -> Any:
    with jax.enable_x64(True):
        return mlir.lower_fun(functools.partial(_run, function=function))(context, *arrays)


def _batched(arrays: Sequence[Any], axes: Sequence[Any], *, function: Flat) -> Any:
    results = _call.bind(*arrays, function=jax.vmap(function, tuple(axes)))
    return results, [0] * len(results)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, function: Flat) -> Any:
    moving = [not isinstance(tangent, ad.Zero) for tangent in tangents]

    def of_moving(point: Sequence[Any]) -> Flat:
        """The function of its moving arguments alone, with the others as at this point."""
        return lambda *values: function(*merged(moving, values, chosen(point, moving, False)))

    def forward(*point: Any) -> Any:
        """As the derivative finds the results, so that XLA sees the same loops and keeps one."""
        return jax.linearize(of_moving(point), *chosen(point, moving))[0]

    results = _call.bind(*primals, function=forward)
    real = [bool(jnp.issubdtype(each.dtype, jnp.floating)) for each in results]

    def derivative(*arrays: Any) -> Any:
        point, direction = arrays[: len(moving)], arrays[len(moving) :]
        return chosen(jax.jvp(of_moving(point), chosen(point, moving), list(direction))[1], real)

    slopes = _call.bind(*primals, *chosen(tangents, moving), function=derivative)
    none = [np.zeros(each.shape, jax.dtypes.float0) for each in chosen(results, real, False)]
    return results, merged(real, slopes, none)


def _transposed(cotangents: Sequence[Any], *arguments: Any, function: Flat) -> list[Any]:
    linear = [ad.is_undefined_primal(each) for each in arguments]
    known = chosen(arguments, linear, False)
    count = len(known)
    inputs = [jax.ShapeDtypeStruct(each.aval.shape, float) for each in chosen(arguments, linear)]

    def transpose(*arrays: Any) -> Any:
        def of_linear(*values: Any) -> list[Any]:
            return list(function(*merged(linear, values, arrays[:count])))

        return jax.linear_transpose(of_linear, *inputs)(list(arrays[count:]))

    found = _call.bind(*known, *map(ad.instantiate_zeros, cotangents), function=transpose)
    return merged(linear, found, [None] * count)


_call.def_impl(_run)
_call.def_abstract_eval(_shapes)
mlir.register_lowering(_call, _lowered)
batching.primitive_batchers[_call] = _batched
ad.primitive_jvps[_call] = _jvp
ad.primitive_transposes[_call] = _transposed
