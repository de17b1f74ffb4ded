import math

import pytest
import torch
import torch.nn.functional as F

import rowjit.torch as rj
from support import FLOATS, assert_matches, assert_near, autocast, randn, targets, tensor


def head(dtype=torch.float32):
    return randn(11, 16, dtype=dtype), randn(40, 16, dtype=dtype) / 4, randn(40, dtype=dtype)


def of_logits(logits, target, temperature=1.0, softcap=None, logit_scale=1.0):
    z = logits * logit_scale
    z = (z if softcap is None else softcap * (z / softcap).tanh()) / temperature
    entropy = -(z.softmax(-1) * z.log_softmax(-1).clamp(min=-1e4)).sum(-1)
    return -F.cross_entropy(z, target, reduction="none"), entropy * (target != -100)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("options", [{}, {"temperature": 0.8, "softcap": 3.0, "logit_scale": 1.5}])
def test_matches_projection_then_logprob(dtype, options):
    target = targets(40, 11)
    assert_matches(
        lambda x, w, b: rj.linear_token_logprob(
            x, w, target, linear_bias=b, chunk_rows=4, **options
        )[:2],
        lambda x, w, b: of_logits(F.linear(x, w, b), target, **options),
        *head(dtype),
        roundings=6,
    )


@pytest.mark.parametrize("result", [0, 1])
def test_gradient_through_one_result_with_banned_classes(result):
    (x, w, _), target = head(), targets(20, 11).int()
    bias = tensor([0.0] * 20 + [-math.inf] * 20)
    assert_matches(
        lambda x, w: rj.linear_token_logprob(x, w, target, linear_bias=bias)[result],
        lambda x, w: of_logits(F.linear(x, w[:20]), target.long())[result],
        x,
        w,
    )


@pytest.mark.parametrize(
    ("options", "top"), [({}, 2), ({"softcap": 1.0}, 2), ({"logit_scale": -1.0}, 0)]
)
def test_top_token(options, top):
    x, w = tensor([[1.0], [1.0]]), tensor([[0.0], [50], [60], [60]])
    result = rj.linear_token_logprob(x, w, tensor([1, 3]), ignore_index=3, **options)
    assert result.top_token.dtype == torch.int64
    assert result.top_token.tolist() == [top, -1]


def test_target_out_of_range():
    x, w = randn(3, 4), randn(5, 4)
    logprob, entropy, _ = rj.linear_token_logprob(x, w, tensor([5, 0, -1]))
    logprob.sum().backward()
    assert logprob.isnan().tolist() == x.grad.isnan().all(-1).tolist() == [True, False, True]
    assert entropy.isfinite().all()


@pytest.mark.parametrize("weight_dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("has_bias", [False, True])
def test_float32_head(weight_dtype, has_bias):
    x, w, target = randn(11, 16, dtype=torch.bfloat16), head(weight_dtype)[1], targets(40, 11)

    def results(x, w, b=None):
        options = {"linear_bias": b, "head_dtype": torch.float32, "chunk_rows": 4}
        return rj.linear_token_logprob(x, w, target, **options)[:2]

    def reference(x, w, b=None):
        return of_logits(F.linear(x, w, b), target)

    inputs = (x, w, randn(40)) if has_bias else (x, w)
    assert_matches(results, reference, *inputs, roundings=2)
    exact = reference(*(each.double() for each in inputs))
    with autocast():
        under_autocast = results(*inputs)
    for got, expected in zip([*results(*inputs), *under_autocast], exact * 2, strict=True):
        assert_near(got, expected)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"temperature": 0}, ValueError, "temperature is 0; it must be positive"),
        ({"softcap": -1}, ValueError, "softcap is -1"),
        ({"head_dtype": torch.float16}, ValueError, "head_dtype is torch.float16"),
        ({"chunk_rows": 0}, ValueError, "chunk_rows is 0"),
        ({"target": torch.zeros(3).long()}, ValueError, r"target has shape \(3,\)"),
        ({"linear_bias": randn(3)}, ValueError, r"linear_bias has shape \(3,\)"),
        ({"linear_weight": randn(40, 16).half()}, TypeError, "linear_weight is torch.float16 and"),
    ],
)
def test_bad_input(change, error, message):
    x, w, _ = head()
    with pytest.raises(error, match=f"linear_token_logprob: {message}"):
        rj.linear_token_logprob(
            **{"input": x, "linear_weight": w, "target": targets(40, 11)} | change
        )
