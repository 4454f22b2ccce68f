"""The NumPy evaluation of traced functions, against XLA's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import continuum
from continuum.interpreted import interpreted
from continuum.precision import jit64

X = np.random.default_rng(0).normal(size=(3, 4, 4))


def operations(x):
    whole, rows = (5 * x).astype(int), np.array([[2, 0], [1, 1]])
    definite = x @ x.swapaxes(1, 2) + np.eye(4)
    factor = jnp.linalg.cholesky(definite)

    def halved(y):
        return jax.lax.while_loop(lambda y: abs(y).max() > 0.3, lambda y: y / 2, y)

    return {
        "whole numbers": (whole // 3, whole % 3, jax.lax.div(whole, 2), (x > 0).sum(0)),
        "indexing": (x[rows], x[:, rows], x[rows, :, rows], x[::2, 1:, 3], x[whole[0, 0, 0]]),
        "products": (jnp.einsum("aij,akj->kai", x, x), jnp.tensordot(x, x, ((2, 0), (1, 0)))),
        "shapes": (jnp.pad(x, ((0, 1), (2, 0), (0, 0))), jnp.split(x, [1, 3], 2), x.cumsum(1)),
        "solves": jax.scipy.linalg.cho_solve((factor, True), x),
        "choices": (jax.lax.switch(whole[0, 0, 1], [jnp.sin, jnp.cos, jnp.exp], x), halved(x)),
        "derivatives": jax.grad(lambda x: jnp.where(x > 0, x**3, jnp.tanh(x))[1:].max())(x),
        "no number": (jnp.sqrt(x), jnp.linalg.cholesky(definite * np.c_[[1, -1, 1]][..., None])),
        "left to XLA": (jnp.take(x, rows + 2, axis=0), jax.vmap(halved)(x)),
    }


def test_each_kind_of_operation_gives_what_xla_does():
    found, wanted = (jax.tree.leaves_with_path(way(operations)(X)) for way in (interpreted, jit64))
    for (name, ours), (_, theirs) in zip(found, wanted, strict=True):
        assert (type(ours), ours.dtype, ours.shape) == (np.ndarray, theirs.dtype, theirs.shape), (
            name
        )
        np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-14, err_msg=str(name))


def test_it_traces_once_for_each_static_value_and_shape():
    traces = []

    def power(x, exponent):
        traces.append(exponent)
        return x**exponent

    run = interpreted(power, static_argnames="exponent")
    results = run(2.0, 2), run(3.0, exponent=2), run(2.0, 3), run(np.array([1.0, 2.0]), 2).sum()
    assert results == (4, 9, 8, 5)
    assert traces == [2, 3, 2]


def test_a_rod_finds_its_rest_with_nothing_compiled(caplog):
    model = continuum.model(continuum.load_arm(continuum.example_file("actuator")))
    pressures = model.limits * [0.6, 0.1, 0.0]
    with jax.log_compiles():
        tip = interpreted(lambda model, p: model.marker(model.at_rest(p)[0]))(model, pressures)
    assert "Compiling" not in caplog.text
    assert tip == pytest.approx(model.tip(pressures), abs=1e-12)
