import pytest
import torch
import torch.nn.functional as F

import rowjit.torch as rj
from support import DEVICE, randn, targets


def reference(x, target, upstream=None, **options):
    x = x.detach().double().requires_grad_()
    loss = F.cross_entropy(x.flatten(0, -2), target.flatten(), **options)
    upstream = torch.ones_like(loss) if upstream is None else upstream.double().view(loss.shape)
    return loss.detach(), torch.autograd.grad(loss, x, upstream)[0]


def assert_close(got, expected):
    for ours, theirs in zip(got, expected, strict=True):
        assert not ours.requires_grad
        torch.testing.assert_close(ours.double().view(theirs.shape), theirs, rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("has_upstream", [False, True])
def test_matches_autograd(reduction, has_upstream):
    x, target = randn(2, 5, 301), targets(301, 2, 5)
    before = x.detach().clone()
    shape = target.shape if reduction == "none" else ()
    upstream = torch.rand(shape, device=DEVICE) + 2 if has_upstream else None
    options = {"reduction": reduction, "label_smoothing": 0.1}
    got = rj.cross_entropy_with_gradient(x, target, grad_output=upstream, **options)
    assert_close(got, reference(x, target, upstream, **options))
    assert torch.equal(x, before)


def test_in_place_feeds_a_backward():
    hidden, weight = randn(7, 16).detach(), randn(64, 16).requires_grad_()
    target = targets(64, 7)
    (expected,) = torch.autograd.grad(F.cross_entropy(hidden @ weight.T, target), weight)
    logits = hidden @ weight.T
    _, gradient = rj.cross_entropy_with_gradient(logits, target, inplace=True)
    assert gradient.data_ptr() == logits.data_ptr()
    logits.backward(gradient)
    torch.testing.assert_close(weight.grad, expected)


def test_in_place_on_all_but_the_last_token():
    logits, target = randn(2, 5, 64).detach(), targets(64, 2, 4)
    last, expected = logits[:, -1].clone(), reference(logits[:, :-1], target)
    loss, _ = rj.cross_entropy_with_gradient(logits[:, :-1], target, inplace=True)
    assert_close((loss, logits[:, :-1]), expected)
    assert torch.equal(logits[:, -1], last)


def test_autograd_notices_overwritten_logits():
    logits = randn(7, 64).requires_grad_().tanh()
    _, gradient = rj.cross_entropy_with_gradient(logits, targets(64, 7), inplace=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        logits.backward(gradient)


def test_compiles_whole():
    x, target = randn(7, 64), targets(64, 7)
    compiled = torch.compile(rj.cross_entropy_with_gradient, fullgraph=True, backend="aot_eager")
    assert_close(compiled(x, target, inplace=True), reference(x, target))


def test_a_wrong_grad_output_is_named():
    with pytest.raises(ValueError, match=r"grad_output has shape \(7,\); it must have .* \(\)"):
        rj.cross_entropy_with_gradient(randn(7, 64), targets(64, 7), grad_output=randn(7))
