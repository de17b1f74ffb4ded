"""The manual's formulas against PyTorch, and on the inputs that such kernels often get wrong."""

import pytest
import torch

from formula_examples import CASES, EXAMPLES, adaln, angles, example, floats
from support import DEVICE, OperatorCalls, as_tuple, assert_formula_matches, randn, tensor


def test_every_example_is_there():
    assert {path.stem for path in EXAMPLES.glob("*.row")} == set(CASES)


@pytest.mark.parametrize("name", CASES)
def test_plain_call(name):
    assert_formula_matches(example(name), CASES[name].reference, **CASES[name].inputs())


@pytest.mark.parametrize("name", CASES)
def test_call_through_the_operator(name):
    with OperatorCalls():
        assert_formula_matches(example(name), CASES[name].reference, **CASES[name].inputs())


@pytest.mark.parametrize("name", CASES)
def test_meta_tensors(name):
    def types(results):
        return [(each.shape, each.dtype) for each in as_tuple(results)]

    inputs = CASES[name].inputs()
    described = example(name)(**{name: each.to("meta") for name, each in inputs.items()})
    assert types(described) == types(example(name)(**inputs))


@pytest.mark.parametrize(("batch", "tokens"), [(0, 3), (2, 0), (1, 1), (1, 4), (4, 1)])
def test_adaln_of_few_rows(batch, tokens):
    inputs = floats(x=(batch, tokens, 16), shift=(batch, 16), scale=(batch, 16))
    assert_formula_matches(example("adaln"), adaln, **inputs)


@pytest.mark.parametrize(
    "name", ["combine_experts", "grouped_router", "norm_rotary_cache", "partial_rotary", "router"]
)
def test_no_tokens(name):
    per_token = {"logits", "k", "position", "slot"}
    per_token.add("weight" if name == "combine_experts" else "x")
    inputs = {
        key: each[:0] if key in per_token else each for key, each in CASES[name].inputs().items()
    }
    assert_formula_matches(example(name), CASES[name].reference, **inputs)


def test_adaln_on_chunks_of_one_projection():
    def through(function):
        def call(x, modulation):
            shift, scale = modulation.chunk(2, -1)
            return function(x=x.transpose(0, 1), shift=shift, scale=scale)

        return call

    inputs = floats(x=(5, 3, 16), modulation=(3, 32))
    assert_formula_matches(through(example("adaln")), through(adaln), **inputs)


def test_heads_of_a_packed_qkv():
    def through(function):
        return lambda qkv, **others: function(k=qkv.unflatten(-1, (-1, 24))[:, 8:13], **others)

    reference, make_inputs = CASES["norm_rotary_cache"]
    inputs = make_inputs() | {"qkv": randn(5, 18 * 24)}
    del inputs["k"]
    assert_formula_matches(through(example("norm_rotary_cache")), through(reference), **inputs)


def test_a_padding_token_leaves_the_cache_alone():
    inputs = CASES["norm_rotary_cache"].inputs()
    inputs["k"] = torch.full_like(inputs["k"], torch.nan)
    inputs["slot"] = tensor([-1, 7, 2**32, -(2**63), 2**63 - 1])
    before = inputs["cache"].clone()
    assert torch.equal(example("norm_rotary_cache")(**inputs), before)


def test_partial_rotary_leaves_the_rest_unchanged():
    x = randn(5, 2, 16, dtype=torch.bfloat16)
    assert torch.equal(example("partial_rotary")(x=x, **angles(4))[..., 8:], x[..., 8:])


def test_interleaved_rotary_pairs_neighbours():
    quarter_turn = {"cosine": tensor([[0.0, 0]]), "sine": tensor([[1.0, 1]])}
    x = tensor([[[1.0, 0, 0, 0]]])
    y = example("interleaved_rotary")(x=x, position=tensor([0]), **quarter_turn)
    assert y.tolist() == [[[0, 1, 0, 0]]]


def test_a_group_of_zeros_is_quantized_to_zeros():
    x = randn(2, 512).detach()
    x[:, 128:256] = 0
    scale, y = example("swiglu_fp8")(x=x)
    assert scale.isfinite().all()
    assert (scale > 0).all()
    assert (y.float()[:, 128:] == 0).all()
    assert y.float()[:, :128].abs().amax(-1).tolist() == [448, 448]


def test_a_dropped_group_does_not_beat_negative_scores():
    bias = -1 - torch.arange(32, device=DEVICE) / 8
    experts, weights = example("grouped_router")(
        logits=torch.zeros(1, 32, device=DEVICE), bias=bias
    )
    assert experts.tolist() == [list(range(8))]
    assert weights.tolist() == [[2.5 / 8] * 8]


def test_a_router_s_bias_gets_a_gradient_of_zero():
    logits, bias = randn(3, 16), randn(16)
    example("router")(logits=logits, bias=bias).weights[:, 0].sum().backward()
    assert bias.grad.tolist() == [0] * 16


def test_a_slot_beyond_the_experts_rows_gives_nan():
    inputs = CASES["combine_experts"].inputs()
    inputs["slot"][2, 5] = 11
    is_nan = example("combine_experts")(**inputs).isnan()
    assert is_nan.all(-1).tolist() == is_nan.any(-1).tolist() == [False, False, True, False, False]
