"""Formulas with named axes, other widths and tables, under the compiler, tracers and vmap."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx

from formula_examples import CASES, adaln, angles, example, floats
from support import HAS_GPU, OperatorCalls, assert_formula_matches, assert_near, randn, tensor
from test_formula_tables import LOOK_UP, STORE, STORE_PAIR, blank, stored

# Inductor's CPU back end would spend minutes in the C++ compiler.
BACKEND = "inductor" if HAS_GPU else "aot_eager"


def compiled(function, **options):
    return torch.compile(function, **{"fullgraph": True, "backend": BACKEND} | options)


@pytest.mark.parametrize(
    "name", ["combine_experts", "grammar_bitmask", "grouped_router", "norm_rotary_cache"]
)
def test_compiled_example(name):
    function = compiled(example(name), dynamic=True)
    assert_formula_matches(function, CASES[name].reference, **CASES[name].inputs())


def test_one_graph_serves_every_batch_and_length():
    counter = CompileCounterWithBackend(BACKEND)
    function = compiled(example("adaln"), dynamic=True, backend=counter)
    for batch, tokens, cols in [(2, 3, 16), (5, 5, 16), (3, 7, 24)]:
        inputs = floats(x=(batch, tokens, cols), shift=(batch, cols), scale=(batch, cols))
        assert_formula_matches(function, adaln, **inputs)
    assert counter.frame_count == 1


def test_a_graph_serves_only_the_width_that_it_worked_from():
    counter = CompileCounterWithBackend(BACKEND)
    swiglu = example("swiglu_fp8")
    function = compiled(swiglu, dynamic=True, backend=counter)
    for rows, cols, graphs in [(3, 128, 1), (5, 128, 1), (5, 300, 2)]:
        x = blank(rows, 2 * cols)
        for got, expected in zip(function(x=x), swiglu(x=x), strict=True):
            assert torch.equal(got.float(), expected.float())
        assert counter.frame_count == graphs


def test_a_compiled_write_serves_every_token_count():
    counter = CompileCounterWithBackend(BACKEND)
    function = compiled(example("norm_rotary_cache"), dynamic=True, backend=counter)
    reference, cache = CASES["norm_rotary_cache"].reference, blank(11, 2, 24)
    for slots in ([6, -1, 0], [1, 2, 11, 4, 5]):
        inputs = {"k": blank(len(slots), 2, 24), "weight": blank(24), "slot": tensor(slots)}
        inputs |= angles(12, len(slots)) | {"cache": cache}
        expected = reference(
            **inputs | {"k": inputs["k"].double(), "weight": inputs["weight"].double()}
        )
        assert function(**inputs) is cache
        assert_near(cache, expected)
    assert counter.frame_count == 1


@pytest.mark.parametrize("mode", [torch.no_grad, torch.enable_grad])
def test_compiled_writes_to_views_of_one_tensor(mode):
    def function(k, v, slot, both):
        before = both.sum()
        result = STORE_PAIR(k=k, v=v, slot=slot, keys=both[0], values=both[1])
        return before + both.square().sum() + result.total

    k, v, slot, both = randn(2, 8), randn(2, 8), tensor([3, 0]), blank(2, 5, 8)
    other = both.clone()
    with mode():
        got, expected = compiled(function)(k, v, slot, both), function(k, v, slot, other)
    assert_near(got, expected)
    assert_near(both, other)
    if mode is torch.enable_grad:
        assert_near(*[torch.autograd.grad(each, k)[0] for each in (got, expected)])


def test_inductor_writes_in_place():
    v, slot, cache = blank(2, 8), tensor([3, 0]), blank(5, 8)
    expected, function = stored(v, slot, cache), compiled(STORE, backend="inductor")
    from torch._inductor.utils import run_and_get_code

    _, (code,) = run_and_get_code(function, v=v, slot=slot, cache=cache)
    assert_near(cache, expected)
    assert "empty_strided_" not in code[code.index("def call(") :]


def test_compiling_refuses_a_gradient_for_a_table():
    slot = tensor([3, 0])
    with pytest.raises(RuntimeError, match="cache requires a gradient"):
        compiled(STORE)(v=randn(2, 8), slot=slot, cache=randn(5, 8) * 2)
    with pytest.raises(RuntimeError, match="t requires a gradient"):
        compiled(LOOK_UP)(x=randn(2, 8), t=randn(5, 8), i=slot)


class Store(torch.nn.Module):
    def forward(self, v, slot, cache):
        return STORE(v=v, slot=slot, cache=cache) * 1


TRACERS = {
    "export": lambda inputs: torch.export.export(Store(), inputs).module(),
    "make_fx": lambda inputs: make_fx(Store())(*inputs),
    "jit": lambda inputs: torch.jit.trace(Store(), inputs),
}


@pytest.mark.filterwarnings("ignore:`torch.jit.trace:DeprecationWarning")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_write_that_was_traced_without_gradients_can_be_trained(tracer):
    graph = TRACERS[tracer]((blank(2, 8), tensor([1, 2]), blank(5, 8)))
    inputs = {"v": randn(2, 8), "slot": tensor([3, 0]), "cache": blank(5, 8)}
    assert_formula_matches(lambda v, slot, cache: graph(v, slot, cache), stored, **inputs)


def test_opcheck_of_a_write():
    with OperatorCalls() as seen:
        STORE_PAIR(
            k=blank(2, 8), v=blank(2, 8), slot=tensor([3, 0]), keys=blank(5, 8), values=blank(5, 8)
        )
    (call,) = seen.calls
    checks = ("test_schema", "test_faketensor")
    results = torch.library.opcheck(call.operator, call.arguments, test_utils=checks)
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("axes", [(0, 0, 0), (1, None, None), (None, None, 1)])
def test_vmap_over_named_axes(axes):
    def mapped(function):
        each = torch.vmap(lambda x, shift, scale: function(x=x, shift=shift, scale=scale), axes)
        return lambda x, shift, scale: each(x, shift, scale)

    ranks = zip(("x", "shift", "scale"), (2, 1, 1), axes, strict=True)
    inputs = {name: randn(*[3] * (rank + (axis is not None)), 8) for name, rank, axis in ranks}
    assert_formula_matches(mapped(example("adaln")), mapped(adaln), **inputs)


def test_vmap_over_other_widths_is_one_call():
    router, logits = example("router"), blank(3, 2, 16)
    with OperatorCalls() as seen:
        experts, _ = torch.vmap(lambda each: tuple(router(logits=each)))(logits)
    assert len(seen.calls) == 1
    assert torch.equal(experts, logits.topk(8).indices)
