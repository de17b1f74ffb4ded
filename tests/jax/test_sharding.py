"""Rows stay on their devices. Whatever cannot be split is gathered, and still right."""

import jax
import jnp_references as ref
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jnp_references import assert_close, labels, normal, with_gradients

import rowjit.jax as rj

AUTO, EXPLICIT = (AxisType.Auto,) * 2, (AxisType.Explicit,) * 2

X, WEIGHT = normal(4, 6, 40), normal(40)


def mesh_of(kinds):
    return Mesh(np.array(jax.devices("cpu")[:4]).reshape(2, 2), ("a", "b"), axis_types=kinds)


def run_and_compare(function, reference, mesh, arguments, specs):
    """Gives the compiled program's text, and its results."""
    placed = jax.device_put(arguments, tuple(NamedSharding(mesh, each) for each in specs))
    with jax.set_mesh(mesh):
        compiled = with_gradients(function).lower(*placed).compile()
        results = compiled(*placed)
    assert_close(results, with_gradients(reference)(*arguments))
    return compiled.as_text(), results


CASES = {
    "rms_norm": (rj.rms_norm, ref.rms_norm, (X, WEIGHT), (P("a", "b"), P())),
    "cross_entropy": (
        rj.cross_entropy,
        ref.cross_entropy,
        (X, labels(4, 6, classes=40)),
        (P(("a", "b")), P(("a", "b"))),
    ),
    "named axes": (
        lambda x, s: ref.ADA_LN(x=x, shift=s, scale=s),
        lambda x, s: ref.ada_ln(x, s, s),
        (X, normal(4, 40)),
        (P("a", "b"), P("a")),
    ),
    "vmap": (jax.vmap(rj.rms_norm, (0, None)), ref.rms_norm, (X, WEIGHT), (P("a", "b"), P())),
}


@pytest.mark.parametrize("kinds", [AUTO, EXPLICIT], ids=["auto", "explicit"])
@pytest.mark.parametrize(("function", "reference", "arguments", "specs"), CASES.values(), ids=CASES)
def test_rows_are_not_gathered(function, reference, arguments, specs, kinds):
    mesh = mesh_of(kinds)
    text, (gradients, y) = run_and_compare(function, reference, mesh, arguments, specs)
    for collective in ("all-gather", "all-to-all", "collective-permute"):
        assert collective not in text
    for each in (y, gradients[0]):
        assert each.sharding.is_equivalent_to(NamedSharding(mesh, specs[0]), each.ndim)


@pytest.mark.parametrize("kinds", [AUTO, EXPLICIT], ids=["auto", "explicit"])
def test_sharded_columns_are_gathered(kinds):
    specs = P("a", None, "b"), P("b")
    text, _ = run_and_compare(rj.rms_norm, ref.rms_norm, mesh_of(kinds), (X, WEIGHT), specs)
    assert "all-gather" in text


def test_a_result_has_the_type_of_an_input_that_was_gathered():
    counted = rj.formula("in x[rows, cols]\nout y = x * row")
    x = jax.ShapeDtypeStruct(
        (4, 40), X.dtype, sharding=NamedSharding(mesh_of(EXPLICIT), P("a", "b"))
    )
    for function in (rj.softmax, lambda x: counted(x=x)):
        assert jax.jit(function).trace(x).jaxpr.out_avals[0].sharding.spec == P("a", "b")


def test_members_of_a_sharded_batch_run_in_turn():
    total = rj.formula("in x[rows, cols]\nout total = sum_rows(max(x))")
    batched, reference = jax.vmap(lambda x: total(x=x)), lambda x: x.max(-1).sum(-1)
    run_and_compare(batched, reference, mesh_of(EXPLICIT), (X,), (P("a", "b"),))


def test_a_call_that_counts_its_rows_sees_them_all():
    function = rj.formula("in x[rows, cols]\nout y = x * row\nout m = mean_rows(x)")
    run_and_compare(
        lambda x: function(x=x),
        lambda x: (x * np.arange(4, dtype=np.float32)[:, None], x.mean(0)),
        mesh_of(AUTO),
        (normal(4, 40),),
        (P("a"),),
    )


def test_within_shard_map():
    mesh, specs = mesh_of(AUTO), (P("a", "b"), P())
    mapped = jax.shard_map(rj.rms_norm, mesh=mesh, in_specs=specs, out_specs=specs[0])
    text, _ = run_and_compare(mapped, ref.rms_norm, mesh, (X, WEIGHT), specs)
    assert "all-gather" not in text


def test_shard_map_over_part_of_the_mesh_is_refused():
    mapped = jax.shard_map(
        rj.softmax, mesh=mesh_of(AUTO), axis_names={"a"}, in_specs=P("a"), out_specs=P("a")
    )
    with pytest.raises(NotImplementedError, match="softmax: shard_map is over the mesh axes"):
        jax.jit(mapped)(X)
