"""vmap is right for any operand, and is one launch where the batch can be more rows."""

import jax
import jax.numpy as jnp
import jnp_references as ref
import numpy as np
import pytest
from jnp_references import assert_agree, assert_close, labels, normal

import rowjit.jax as rj


def is_a_loop(function, *arguments):
    return "stablehlo.while" in jax.jit(function).lower(*arguments).as_text()


@pytest.mark.parametrize(
    ("axes", "x", "weight"),
    [
        ((1, None), normal(3, 2, 40), normal(40)),
        ((None, 0), normal(3, 40), normal(2, 40)),
    ],
    ids=["rows", "weights"],
)
def test_a_norm_is_one_launch_each_way(axes, x, weight):
    batched = jax.vmap(rj.rms_norm, axes)
    assert_agree(batched, jax.vmap(ref.rms_norm, axes), x, weight)
    assert not is_a_loop(ref.with_gradients(batched), x, weight)


def test_each_member_gets_its_own_gradient_of_a_shared_weight():
    def per_member(norm):
        return jax.jit(jax.vmap(ref.with_gradients(norm), (0, None)))

    arguments = normal(2, 3, 40), normal(40)
    assert_close(per_member(rj.rms_norm)(*arguments), per_member(ref.rms_norm)(*arguments))


def test_nested_batches_of_single_rows_with_shared_labels():
    def nested(loss):
        return jax.vmap(jax.vmap(loss), (0, None))

    arguments = normal(2, 3, 40), labels(3, classes=40)
    assert_agree(nested(rj.cross_entropy), nested(ref.cross_entropy), *arguments)


def test_named_axes_run_in_turn():
    batched = jax.vmap(lambda x, s: ref.ADA_LN(x=x, shift=s, scale=s), (0, None))
    reference = jax.vmap(lambda x, s: ref.ada_ln(x, s, s), (0, None))
    assert_agree(batched, reference, normal(2, 2, 3, 40), normal(2, 40))


def test_members_keep_their_own_row_numbers_and_means():
    function = rj.formula("in x[rows, cols]\nout y = x + row\nout m = mean_rows(x)")
    x = normal(2, 3, 40)
    expected = x + jnp.arange(3)[:, None], x.mean(1)
    assert_close(jax.vmap(lambda x: function(x=x))(x), expected)


def test_sample_with_a_key_and_a_temperature_for_each_member():
    keys, logits = jax.random.split(jax.random.key(0), 2), normal(3, 40)
    temperatures = np.float32([0.5, 2])
    draw = jax.jit(lambda key, t: rj.sample(key, logits, temperature=t))
    expected = np.stack([draw(*each) for each in zip(keys, temperatures, strict=True)])
    np.testing.assert_array_equal(jax.vmap(draw)(keys, temperatures), expected)


def test_one_value_for_the_rows_of_each_member_is_one_launch():
    batched = jax.vmap(lambda x, t: rj.operation("softmax")(x=x, temperature=t)["y"])
    arguments = normal(2, 3, 40), np.float32([0.5, 2])
    assert_agree(batched, jax.vmap(lambda x, t: jax.nn.softmax(x / t)), *arguments)
    assert not is_a_loop(ref.with_gradients(batched), *arguments)
