import math

import pytest
import torch
import torch.nn.functional as F

import rowjit.torch as rj
from support import FLOATS, assert_matches, assert_near, randn, targets, tensor


def heads(dtype=torch.float32):
    first = randn(2, 5, 16, dtype=dtype), randn(24, 16, dtype=dtype) / 4
    return *first, randn(2, 5, 4, dtype=dtype), randn(24, 4, dtype=dtype) / 2


def of_logits(x, other, beta=0):
    def kl(p, q):
        return (p * (p / q).log()).sum(-1)

    p, q = x.softmax(-1), other.softmax(-1)
    if beta in (0, 1):
        return kl(q, p) if beta else kl(p, q)
    mixture = beta * p + (1 - beta) * q
    return beta * kl(p, mixture) + (1 - beta) * kl(q, mixture)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_kl_matches_projection_then_divergence(reduction, dtype):
    mask = targets(2, 2, 5) >= 0
    options = {"mask": mask, "temperature": 2.0, "reduction": reduction, "chunk_rows": 3}

    def reference(x, w, other, v, b, c):
        y = of_logits(F.linear(x, w, b) / 2, F.linear(other, v, c) / 2) * mask
        return y if reduction == "none" else y.sum() / (1 if reduction == "sum" else mask.sum())

    assert_matches(
        lambda *t: rj.linear_kl_divergence(*t[:4], linear_bias=t[4], other_bias=t[5], **options),
        reference,
        *heads(dtype),
        randn(24, dtype=dtype),
        randn(24, dtype=dtype),
        roundings=8,
    )


@pytest.mark.parametrize("beta", [0, 0.3, 1])
@pytest.mark.parametrize("trained", [[0, 1], [2, 3], [1, 2]])
def test_js_with_caps_and_either_side_trained(beta, trained):
    fixed = [each.detach() for each in heads()]
    options = {"beta": beta, "softcap": 2.0, "other_softcap": 3.0, "temperature": 0.5}

    def among_fixed(inputs):
        given = dict(zip(trained, inputs, strict=True))
        return [given.get(i, each.to(inputs[0].dtype)) for i, each in enumerate(fixed)]

    def reference(*inputs):
        x, w, other, v = among_fixed(inputs)
        return of_logits((x @ w.T / 2).tanh() * 4, (other @ v.T / 3).tanh() * 6, beta).mean()

    assert_matches(
        lambda *inputs: rj.linear_js_divergence(*among_fixed(inputs), reduction="mean", **options),
        reference,
        *(fixed[i].clone().requires_grad_() for i in trained),
    )


@pytest.mark.parametrize("beta", [0, 0.5, 1])
def test_banned_classes_as_in_js_divergence(beta):
    inputs = x, w, other, v = heads()
    # The side whose expectation is taken may ban more than the other.
    more, fewer = (tensor([-math.inf] * n + [0.0] * (24 - n)) for n in (8, 4))
    b, c = (fewer, more) if beta == 1 else (more, fewer)
    y = rj.linear_js_divergence(*inputs, linear_bias=b, other_bias=c, beta=beta)
    expected = rj.js_divergence(F.linear(x, w, b), F.linear(other, v, c), beta=beta)
    found = [(each, *torch.autograd.grad(each.sum(), inputs)) for each in (y, expected)]
    for got, wanted in zip(*found, strict=True):
        assert got.isfinite().all()
        assert_near(got, wanted, 1e-4)


def test_heads_of_different_dtypes():
    x, w, other, v = heads()
    assert_matches(
        lambda *inputs: rj.linear_kl_divergence(*inputs, reduction="sum"),
        lambda x, w, other, v: of_logits(x @ w.T, other @ v.T).sum(),
        *(x, w, other.bfloat16(), v.bfloat16()),
        roundings=8,
    )


def test_float16_gradients_wait_for_the_loss_scale():
    """The logits run from 0 down to -15.5, so most probabilities are below float16's range."""
    x, steps = tensor([[1.0]]).half(), tensor([[-0.5 * i] for i in range(32)])
    w, teacher = steps.half().requires_grad_(), (steps * 4).half()
    (16384 * rj.linear_kl_divergence(x, teacher, x, w, reduction="sum")).backward()
    exact = 16384 * (steps.double().softmax(0) - teacher.double().softmax(0))
    torch.testing.assert_close(w.grad.double(), exact, rtol=2e-3, atol=0)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"beta": 2}, ValueError, "beta is 2; it must be from 0 to 1"),
        ({"temperature": -1}, ValueError, "temperature is -1"),
        ({"other_softcap": 0}, ValueError, "other_softcap is 0"),
        ({"reduction": "batchmean"}, ValueError, "reduction is 'batchmean'"),
        ({"other": randn(10, 4)}, ValueError, r"other has shape \(10, 4\) and input"),
        ({"other_weight": randn(24, 5)}, ValueError, r"other_weight has shape \(24, 5\)"),
        ({"other_weight": randn(25, 4)}, ValueError, "other_weight has 25 classes"),
        ({"mask": targets(2, 2, 5)}, TypeError, "mask is torch.int64; it must be torch.bool"),
        ({"mask": tensor([True])}, ValueError, r"mask has shape \(1,\)"),
    ],
)
def test_bad_input(change, error, message):
    given = dict(zip(("input", "linear_weight", "other", "other_weight"), heads(), strict=True))
    with pytest.raises(error, match=f"linear_js_divergence: {message}"):
        rj.linear_js_divergence(**given | change)
