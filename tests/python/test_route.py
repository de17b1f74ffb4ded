"""route and combine_experts."""

import math

import pytest
import torch

import rowjit.torch as rj
from support import DEVICE, assert_near, randn, tensor


def best(scores, count):
    return scores.sort(descending=True, stable=True).indices[..., :count]


def reference(
    logits,
    k,
    score="softmax",
    score_after=False,
    normalize=False,
    scale=1.0,
    bias=None,
    groups=None,
    top_groups=None,
    group_max=False,
):
    def scored(x):
        return x.softmax(-1) if score == "softmax" else x.sigmoid()

    scores = logits if score_after else scored(logits)
    choice = scores.detach() + (0 if bias is None else bias)
    if groups:
        by_group = choice.unflatten(-1, (groups, -1))
        kept = best(by_group.topk(1 if group_max else 2).values.sum(-1), top_groups)
        bans = torch.full_like(by_group[..., 0], -math.inf).scatter(-1, kept, 0)
        choice = (by_group + bans[..., None]).flatten(-2)
    experts = best(choice, k)
    weights = scores.gather(-1, experts)
    weights = scored(weights) if score_after else weights
    return scale * (weights / weights.sum(-1, keepdim=True) if normalize else weights), experts


DEEPSEEK = {"score": "sigmoid", "normalize": True, "scale": 2.5, "groups": 8, "top_groups": 4}
# The experts, k, whether there is a bias, and the other options.
ROUTERS = {
    "Mixtral": (8, 2, False, {"normalize": True}),
    "Qwen1.5": (60, 4, False, {}),
    "gpt-oss": (128, 4, False, {"score_after": True}),
    "Llama 4": (16, 1, False, {"score": "sigmoid", "score_after": True}),
    "DeepSeek-V2": (160, 6, False, {"groups": 8, "top_groups": 3, "group_max": True, "scale": 16}),
    "DeepSeek-V3": (256, 8, True, DEEPSEEK),
    "Kimi K2": (384, 8, True, DEEPSEEK | {"groups": 1, "top_groups": 1}),
    "softmax with a bias": (33, 3, True, {}),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ROUTERS)
def test_weights_experts_and_gradient(name, dtype):
    cols, k, has_bias, options = ROUTERS[name]
    logits = randn(2, 5, cols, dtype=dtype)
    exact = logits.detach().double().requires_grad_()
    bias = randn(cols).detach() / 10 if has_bias else None
    result = rj.route(logits, k, bias=bias, **options)
    weights, experts = reference(exact, k, bias=bias, **options)
    assert torch.equal(result.indices, experts)
    assert result.values.dtype == torch.float32
    assert_near(result.values, weights)
    upstream = torch.randn_like(result.values)
    assert_near(
        *torch.autograd.grad(result.values, logits, upstream),
        *torch.autograd.grad(weights, exact, upstream.double()),
    )


def test_a_dropped_group_loses_even_to_negative_scores():
    bias = tensor([-0.1, -0.2, -0.5, -0.6]) - 0.5
    logits = torch.zeros(1, 4, device=DEVICE)
    weights, experts = rj.route(logits, 2, score="sigmoid", bias=bias, groups=2, top_groups=1)
    assert experts.tolist() == [[0, 1]]
    assert_near(weights, [[0.5, 0.5]])


def test_ties_go_to_the_lower_group_and_expert():
    logits = torch.zeros(3, 256, device=DEVICE)
    experts = rj.route(logits, 8, **DEEPSEEK, index_dtype=torch.int32).indices
    assert (experts.tolist(), experts.dtype) == ([list(range(8))] * 3, torch.int32)


def test_a_padding_row_has_no_expert_and_no_gradient():
    logits, valid = randn(3, 16), tensor([True, False, True])
    logits.detach()[1] = math.nan
    weights, experts = rj.route(logits, 2, normalize=True, valid=valid)
    assert (weights[1].tolist(), experts[1].tolist()) == ([0, 0], [-1, -1])
    expected = reference(logits[valid].double(), 2, normalize=True)
    assert torch.equal(experts[valid], expected[1])
    assert_near(
        *torch.autograd.grad(weights[:, 0].sum(), logits),
        *torch.autograd.grad(expected[0][:, 0].sum(), logits),
    )


def test_a_row_of_nan_still_has_distinct_experts():
    logits = torch.full((1, 256), math.nan, device=DEVICE)
    experts = set(rj.route(logits, 8, **DEEPSEEK).indices[0].tolist())
    assert len(experts) == 8
    assert experts <= set(range(256))


def test_a_bias_that_is_a_parameter_gets_no_gradient():
    logits, bias = randn(3, 16), randn(16)
    rj.route(logits, 2, bias=bias).values.sum().backward()
    assert logits.grad is not None
    assert bias.grad is None


@pytest.mark.parametrize(
    ("k", "options", "message"),
    [
        (17, {}, "route: .*k"),
        (2, {"score": "relu"}, "route: score is 'relu'"),
        (2, {"groups": 3, "top_groups": 1}, "route: .*groups"),
        (2, {"groups": 4, "top_groups": 5}, "route: .*top_groups"),
        (5, {"groups": 4, "top_groups": 1}, "route: .*k"),
    ],
)
def test_errors(k, options, message):
    with pytest.raises(ValueError, match=message):
        rj.route(randn(2, 16), k, **options)


@pytest.mark.parametrize("index_dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize(("cols", "k"), [(256, 8), (77, 3), (64, 1)])
def test_combine_experts(cols, k, index_dtype):
    x, weight = randn(40, cols, dtype=torch.bfloat16).detach(), randn(5, k).detach()
    slot = torch.randint(1, 39, (5, k), dtype=index_dtype, device=DEVICE)
    slot[1, 0], slot[3] = -1, -1
    # A slot that is skipped must not be read as the first or the last.
    x[0], x[-1] = math.nan, math.nan
    y = rj.combine_experts(x, slot, weight)
    assert y.dtype == x.dtype
    terms = weight[..., None] * x.double()[slot]
    assert_near(y, terms.masked_fill(slot[..., None] < 0, 0).sum(1))
