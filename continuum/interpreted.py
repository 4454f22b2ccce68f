"""JAX functions that run in NumPy, for work that is done only once or twice for each model.

XLA takes seconds to compile what NumPy evaluates in milliseconds. So such a function is traced as
usual, derivatives and loops included, and its jaxpr is then evaluated equation by equation (JAX
manual, Writing custom Jaxpr interpreters). An operation that has no rule here is left to XLA, so
any function gives its usual result, to within rounding.
"""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal


def interpreted(function: Callable[..., Any], static_argnames: str | Sequence[str] = ()) -> Any:
    """As `jit64`, but a call takes a few microseconds for each operation and compiles nothing."""
    signature = inspect.signature(function)
    names = [static_argnames] if isinstance(static_argnames, str) else static_argnames

    @functools.lru_cache(maxsize=64)
    def traced(static: tuple[Any, ...], structure: Any, forms: tuple[Any, ...]) -> Any:
        def flat(*leaves: Any) -> Any:
            return function(**structure.unflatten(leaves), **dict(static))

        given = (jax.ShapeDtypeStruct(*form) for form in forms)
        jaxpr, results = jax.make_jaxpr(flat, return_shape=True)(*given)
        return jaxpr, jax.tree.structure(results)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        arguments = signature.bind(*args, **kwargs).arguments
        static = tuple((name, arguments.pop(name)) for name in names if name in arguments)
        leaves, structure = jax.tree.flatten(dict(arguments))
        arrays = [np.asarray(leaf) for leaf in leaves]
        # As in XLA, a NaN is a result: the branch that `where` discards may well make one.
        with jax.enable_x64(True), jax.core.eval_context(), np.errstate(all="ignore"):
            jaxpr, results = traced(static, structure, tuple((a.shape, a.dtype) for a in arrays))
            return results.unflatten(np.array(a, order="C") for a in _evaluate(jaxpr, *arrays))

    return call


def _evaluate(closed: Any, *arguments: Any) -> list[np.ndarray]:
    jaxpr, given = closed.jaxpr, [*map(np.asarray, closed.consts), *arguments]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

    def read(atom: Any) -> np.ndarray:
        is_literal = type(atom) is Literal
        return np.asarray(atom.val, atom.aval.dtype) if is_literal else values[atom]

    for equation in jaxpr.eqns:
        results = _apply(equation, [read(atom) for atom in equation.invars])
        results = results if equation.primitive.multiple_results else [results]
        for variable, result in zip(equation.outvars, results, strict=True):
            values[variable] = np.asarray(result, variable.aval.dtype)
    return [read(atom) for atom in jaxpr.outvars]


def _apply(equation: JaxprEqn, operands: list[np.ndarray]) -> Any:
    name, result = equation.primitive.name, NotImplemented
    if name in _ELEMENTWISE:
        return _ELEMENTWISE[name](*operands)
    if name in _RULES:
        result = _RULES[name](*operands, **equation.params)
    if result is NotImplemented:
        return equation.primitive.bind(*operands, **equation.params)
    return result


def _while(*operands: Any, cond_nconsts: int, body_nconsts: int, **parts: Any) -> Any:
    first = cond_nconsts + body_nconsts
    carry = list(operands[first:])
    if parts["cond_jaxpr"].out_avals[0].shape:  # under vmap, each lane stops by itself
        return NotImplemented
    while _evaluate(parts["cond_jaxpr"], *operands[:cond_nconsts], *carry)[0]:
        carry = _evaluate(parts["body_jaxpr"], *operands[cond_nconsts:first], *carry)
    return carry


def _select(which: Any, *cases: Any) -> Any:
    return np.where(which, cases[1], cases[0]) if len(cases) == 2 else np.choose(which, cases)


def _broadcast(x: Any, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> Any:
    sizes = [1] * len(shape)
    for axis, size in zip(broadcast_dimensions, x.shape, strict=True):
        sizes[axis] = size
    x = x.reshape(sizes)
    return x if x.shape == shape else np.broadcast_to(x, shape)


def _iota(*, shape: Any, dimension: int, **_: Any) -> Any:
    return _broadcast(np.arange(shape[dimension]), shape=shape, broadcast_dimensions=[dimension])


def _reshape(x: Any, *, new_sizes: Any, dimensions: Any, **_: Any) -> Any:
    return (x if dimensions is None else x.transpose(dimensions)).reshape(new_sizes)


def _slice(x: Any, *, start_indices: Any, limit_indices: Any, strides: Any) -> Any:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _pad(x: Any, value: Any, *, padding_config: Any) -> Any:
    if any(low < 0 or high < 0 or between for low, high, between in padding_config):
        return NotImplemented
    return np.pad(x, [ends[:2] for ends in padding_config], constant_values=value)


def _dot(first: Any, second: Any, *, dimension_numbers: Any, **_: Any) -> Any:
    """The result's axes are the batch's, then the first's others, then the second's."""
    matrices, shape = [], [first.shape[axis] for axis in dimension_numbers[1][0]]
    for x, summed, batch in zip((first, second), *dimension_numbers, strict=True):
        free = [axis for axis in range(x.ndim) if axis not in (*summed, *batch)]
        sizes = [math.prod(x.shape[axis] for axis in axes) for axes in (batch, free, summed)]
        matrices.append(x.transpose(*batch, *free, *summed).reshape(sizes))
        shape += [x.shape[axis] for axis in free]
    return (matrices[0] @ matrices[1].swapaxes(1, 2)).reshape(shape)


def _gather(x: Any, indices: Any, *, dimension_numbers: Any, slice_sizes: Any, **_: Any) -> Any:
    """Only as `x[array]` gives it: single entries within bounds, and all of the other axes."""
    axes, starts = dimension_numbers.start_index_map, np.moveaxis(indices, -1, 0)
    if (
        dimension_numbers.collapsed_slice_dims != axes
        or dimension_numbers.operand_batching_dims
        or slice_sizes != tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        or not ((indices >= 0) & (indices < np.take(x.shape, axes))).all()
    ):
        return NotImplemented
    found = np.moveaxis(x, axes, range(len(axes)))[tuple(starts)]
    return np.moveaxis(found, range(indices.ndim - 1, found.ndim), dimension_numbers.offset_dims)


def _cholesky(x: Any) -> Any:
    try:
        return np.linalg.cholesky(x)
    except np.linalg.LinAlgError:
        return NotImplemented


def _triangular_solve(a: Any, b: Any, *, lower: bool, transpose_a: bool, **how: Any) -> Any:
    if how["unit_diagonal"] or not how["left_side"]:
        return NotImplemented
    triangle = np.tril(a) if lower else np.triu(a)
    try:
        return np.linalg.solve(triangle.swapaxes(-1, -2) if transpose_a else triangle, b)
    except np.linalg.LinAlgError:
        return NotImplemented


def _reduction(function: np.ufunc) -> Callable[..., Any]:
    return lambda x, *, axes, **_: function.reduce(x, tuple(axes))


_SAME_NAME = "abs add cos exp expm1 floor log log1p sign sin sqrt square tan tanh"
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    "add_any": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,  # of whole numbers too, as the result is then cut back to one
    "rem": np.fmod,
    "pow": np.power,
    "neg": np.negative,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "atan2": np.arctan2,
    "max": np.maximum,
    "min": np.minimum,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "not": np.invert,
    "is_finite": np.isfinite,
    "select_n": _select,
    "convert_element_type": lambda x: x,  # every result is given its own type
    "stop_gradient": lambda x: x,
    "optimization_barrier": lambda *operands: operands,
}
# Each takes an equation's operands and parameters. It returns NotImplemented to leave it to XLA.
_RULES: dict[str, Callable[..., Any]] = {
    "jit": lambda *operands, jaxpr, **_: _evaluate(jaxpr, *operands),
    "custom_jvp_call": lambda *operands, call_jaxpr, **_: _evaluate(call_jaxpr, *operands),
    "cond": lambda index, *operands, branches, **_: _evaluate(branches[index], *operands),
    "platform_index": lambda platforms: [not p or "cpu" in p for p in platforms].index(True),
    "while": _while,
    "integer_pow": lambda x, *, y: x**y,
    "broadcast_in_dim": _broadcast,
    "iota": _iota,
    "reshape": _reshape,
    "squeeze": lambda x, *, dimensions: x.squeeze(dimensions),
    "transpose": lambda x, *, permutation: x.transpose(permutation),
    "slice": _slice,
    "pad": _pad,
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "unstack": lambda x, *, axis: list(np.moveaxis(x, axis, 0)),
    "split": lambda x, *, sizes, axis: np.split(x, np.cumsum(sizes[:-1], dtype=int), axis),
    "gather": _gather,
    "dot_general": _dot,
    "cumsum": lambda x, *, axis, reverse: NotImplemented if reverse else x.cumsum(axis),
    "reduce_sum": _reduction(np.add),
    "reduce_max": _reduction(np.maximum),
    "reduce_min": _reduction(np.minimum),
    "reduce_and": _reduction(np.bitwise_and),
    "reduce_or": _reduction(np.bitwise_or),
    "cholesky": _cholesky,
    "triangular_solve": _triangular_solve,
}
