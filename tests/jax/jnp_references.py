"""Inputs, what jax.numpy makes of them, and comparisons."""

import jax
import jax.numpy as jnp
import numpy as np

import rowjit.jax as rj

ADA_LN = rj.formula("""
    in x[batch, tokens, cols], shift[batch, cols], scale[batch, cols]
    out y = (x - mean(x)) * rsqrt(var(x) + 1e-5) * (1 + scale) + shift
""")


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def labels(*shape, classes):
    return np.random.default_rng(shape).integers(classes, size=shape, dtype=np.int32)


def rms_norm(x, weight):
    return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6) * weight


def layer_norm(x, weight, bias):
    centered = x - x.mean(-1, keepdims=True)
    return centered * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * weight + bias


def cross_entropy(x, target):
    return -jnp.take_along_axis(jax.nn.log_softmax(x), target[..., None], -1)[..., 0]


def ada_ln(x, shift, scale):
    return layer_norm(x, 1 + scale[:, None], shift[:, None])


def with_gradients(function):
    """Gives the results, and the gradients of all float arguments for an uneven upstream one."""

    def both(*arguments):
        floats = [i for i, each in enumerate(arguments) if each.dtype.kind != "i"]

        def loss(*values):
            results = function(*values)
            return sum(jnp.sin(each).sum() for each in jax.tree.leaves(results)), results

        return jax.grad(loss, floats, has_aux=True)(*arguments)

    return jax.jit(both)


def assert_close(got, expected, tolerance=5e-5):
    for one, other in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert (one.shape, one.dtype) == (other.shape, other.dtype)
        np.testing.assert_allclose(
            np.asarray(one, np.float64), np.asarray(other, np.float64), tolerance, tolerance
        )


def assert_agree(function, reference, *arguments):
    assert_close(with_gradients(function)(*arguments), with_gradients(reference)(*arguments))
