"""Values and gradients, against jax.numpy."""

import jax
import jax.numpy as jnp
import jnp_references as ref
import numpy as np
import pytest
from jnp_references import assert_agree, assert_close, labels, normal

import rowjit.jax as rj

X = normal(2, 3, 40)


def residual_norm(x, residual, weight):
    return rj.operation("rms_norm")(x=x, residual=residual, weight=weight, residual_out=True)


CASES = {
    "softmax with a shared mask": (
        lambda x, mask: rj.softmax(x, 1, scale=0.5, mask=mask),
        lambda x, mask: jax.nn.softmax(0.5 * x + mask, 1),
        (X, normal(3, 1)),
    ),
    "log_softmax": (rj.log_softmax, jax.nn.log_softmax, (X,)),
    "one temperature": (
        lambda x, t: rj.operation("softmax")(x=x, temperature=t),
        lambda x, t: jax.nn.softmax(x / t),
        (X, np.float32(0.7)),
    ),
    "logsumexp": (
        lambda x: rj.logsumexp(x, 0, keepdims=True),
        lambda x: jax.nn.logsumexp(x, 0, keepdims=True),
        (X,),
    ),
    "layer_norm with a weight for each head": (
        rj.layer_norm,
        ref.layer_norm,
        (X, normal(3, 40), normal(40)),
    ),
    "layer_norm with one weight, and one bias for each head": (
        rj.layer_norm,
        ref.layer_norm,
        (X, np.float32(2), normal(3, 1)),
    ),
    "both outputs of a residual norm": (
        residual_norm,
        lambda x, r, w: (x + r, ref.rms_norm(x + r, w)),
        (X, normal(2, 3, 40, seed=1), normal(40)),
    ),
    "only its sum": (
        lambda *arguments: residual_norm(*arguments)["residual_out"],
        lambda x, r, w: x + r,
        (X, normal(2, 3, 40, seed=1), normal(40)),
    ),
    "cross_entropy": (rj.cross_entropy, ref.cross_entropy, (X, labels(2, 3, classes=40))),
    "top_k": (lambda x: rj.top_k(x, 3), lambda x: jax.lax.top_k(x, 3), (X,)),
    "named axes": (
        lambda x, shift, scale: ref.ADA_LN(x=x, shift=shift, scale=scale),
        ref.ada_ln,
        (X, normal(2, 40), normal(2, 40, seed=1)),
    ),
    "a ratio of sums over rows": (
        lambda x: rj.formula("in x[rows, cols]\nout q = sum_rows(max(x)) / sum_rows(norm(x))")(x=x),
        lambda x: x.max(-1).sum() / jnp.linalg.norm(x, axis=-1).sum(),
        (X,),
    ),
}


@pytest.mark.parametrize(("function", "reference", "arguments"), CASES.values(), ids=CASES)
def test_values_and_gradients(function, reference, arguments):
    assert_agree(function, reference, *arguments)


def test_gradients_have_the_dtypes_of_their_inputs():
    x, weight = X.astype(jnp.bfloat16), normal(40)
    got = ref.with_gradients(rj.rms_norm)(x, weight)
    wide = ref.with_gradients(lambda x, w: ref.rms_norm(x.astype(w.dtype), w).astype(x.dtype))
    assert_close(got, wide(x, weight), tolerance=5e-2)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32])
def test_labels_of_any_integer_dtype(dtype):
    target = labels(2, 3, classes=40)
    assert_close(rj.cross_entropy(X, target.astype(dtype)), rj.cross_entropy(X, target))


def test_what_is_made_of_python_numbers_takes_the_dtype_that_is_needed():
    with jax.enable_x64(True):
        masked = rj.softmax(X, mask=jnp.where(X > 0, 0.0, -jnp.inf))
        halved = rj.operation("softmax")(x=X, temperature=2)["y"]
        draw = jax.jit(lambda t: rj.sample(jax.random.key(0), X, temperature=t))
        tokens = draw(np.float64(0))
    assert_close((masked, halved), (jax.nn.softmax(X, where=X > 0), jax.nn.softmax(X / 2)))
    np.testing.assert_array_equal(tokens, X.argmax(-1))


def test_in_a_checkpointed_scan():
    def layers(norm):
        step = jax.checkpoint(lambda x, weight: (norm(x, weight), None))
        return lambda x, weights: jax.lax.scan(step, x, weights)[0]

    assert_agree(layers(rj.rms_norm), layers(ref.rms_norm), X, normal(2, 40))


def test_no_rows():
    (dx, dweight), y = ref.with_gradients(rj.rms_norm)(normal(0, 40), normal(40))
    assert y.shape == dx.shape == (0, 40)
    np.testing.assert_array_equal(dweight, np.zeros(40))


def test_a_formula_from_a_file_gives_a_named_tuple(tmp_path):
    file = tmp_path / "parts.row"
    file.write_text("in x[rows, cols], n: i64\nout lambda = max(x) * n\nout at = argmax(x)")
    result = rj.formula(file)(x=X, n=2**40)
    assert_close((result.lambda_, result.at), (X.max(-1) * 2.0**40, jnp.argmax(X, -1)))


def test_a_written_table_is_a_new_array_and_passes_a_gradient_to_its_rows():
    write = rj.formula("""
        in x[tokens, cols], slot[tokens]: i64
        out cache[slots at slot, cols] = 2 * x
    """)
    cache, slot = jnp.ones((5, 40)), np.int32([3, 0])
    assert_agree(
        lambda x: write(x=x, slot=slot, cache=cache),
        lambda x: cache.at[slot].set(2 * x),
        normal(2, 40),
    )
    write(x=normal(2, 40), slot=slot, cache=cache).block_until_ready()
    np.testing.assert_array_equal(cache, np.ones((5, 40)))


def test_sample_draws_each_row_apart_from_what_its_filter_keeps():
    logits = np.tile(np.log(np.float32([0.1, 0.6, 0.1, 0.2])), (1000, 1))
    draw = jax.jit(lambda seed: rj.sample(jax.random.key(seed), logits, top_k=2))
    tokens = np.asarray(draw(0))
    assert set(tokens) == {1, 3}
    assert np.mean(tokens == 1) == pytest.approx(0.75, abs=0.06)
    assert np.array_equal(tokens, draw(0))
    assert not np.array_equal(tokens, draw(1))
