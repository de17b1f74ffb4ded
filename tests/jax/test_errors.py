"""What is refused says why, and the package does without PyTorch."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jnp_references import normal

import rowjit.jax as rj

X = normal(3, 8)
WRITE = rj.formula("in x[tokens, cols], slot[tokens]: i64\nout cache[slots at slot, cols] = x")


def gradient(function):
    return lambda: jax.grad(lambda x: function(x).astype(jnp.float32).sum())(X)


REFUSALS = [
    (lambda: rj.operation("softmin"), ValueError, "there is no operation 'softmin'"),
    (lambda: rj.operation("softmax")(x=X, tau=1), TypeError, "there is no operand tau"),
    (lambda: rj.operation("softmax")(), TypeError, "softmax: x is missing"),
    (lambda: rj.operation("softmax")(x=X, y=X), TypeError, "only a table is written in place"),
    (lambda: rj.softmax([1.0]), TypeError, "x is of type list; it must be an array"),
    (lambda: rj.softmax(X, 2), ValueError, r"axis is 2, but x has shape \(3, 8\)"),
    (lambda: rj.softmax(X, mask=normal(2, 8)), ValueError, "mask has shape"),
    (lambda: rj.softmax(X.astype(np.int32)), ValueError, "softmax: x is i32"),
    (lambda: rj.softmax(X.astype(np.int16)), TypeError, "softmax: x is int16"),
    (lambda: rj.rms_norm(X, normal(7)), ValueError, r"rms_norm: weight has shape \(7"),
    (lambda: rj.top_k(X, 9), ValueError, "k is 9, but a row has 8 columns"),
    (lambda: rj.top_k(X, 1.5), TypeError, "k is of type float; it must be an int"),
    (lambda: jax.jit(lambda e: rj.rms_norm(X, eps=e))(0.1), TypeError, "eps is traced"),
    (lambda: rj.formula("in x[rows, cols]\nout y = z"), ValueError, "2:9: unknown name 'z'"),
    (lambda: WRITE(x=X, y=X), TypeError, "there is no input y"),
    (
        gradient(lambda x: rj.operation("quantize")(x=x, scale=True)["y"]),
        NotImplementedError,
        "quantize has no backward",
    ),
    (
        gradient(lambda cache: WRITE(x=X, slot=np.int32([0, 1, 2]), cache=cache)),
        NotImplementedError,
        "no gradient passes through cache",
    ),
    (
        gradient(jax.grad(lambda x: rj.softmax(x)[0, 0])),
        NotImplementedError,
        "no second derivatives",
    ),
]


@pytest.mark.parametrize(("call", "error", "message"), REFUSALS, ids=[each[2] for each in REFUSALS])
def test_refusal(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_cpu_runs_nothing_unless_asked():
    rj.use_reference(False)
    x = jax.device_put(X, jax.devices("cpu")[0])
    # JAX raises the handler's error as either, by whether it ran the call at once.
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="softmax: .*use_reference"):
        rj.softmax(x).block_until_ready()


def test_pytorch_is_not_imported():
    gradient(rj.rms_norm)().block_until_ready()
    assert "torch" not in sys.modules
