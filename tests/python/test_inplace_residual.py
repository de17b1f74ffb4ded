"""The norms' sum, written over the residual."""

import contextlib

import pytest
import torch

import rowjit.torch as rj
from support import DEVICE, OperatorCalls, randn

COLS = 40


def quantized(function):
    return lambda x, **given: tuple(function(x, **given))[::2]


# Each gives the result and the sum.
NORMS = {
    "rms_norm": lambda x, **given: rj.rms_norm(x, (COLS,), **given),
    "layer_norm": lambda x, **given: rj.layer_norm(x, (COLS,), **given),
    "over two axes": lambda x, **given: rj.rms_norm(x, (3, COLS), **given),
    "quantized_rms_norm": quantized(rj.quantized_rms_norm),
    "quantized_layer_norm": quantized(rj.quantized_layer_norm),
}
every_norm = pytest.mark.parametrize("name", NORMS)


def normal(dtype=torch.float32):
    return torch.randn(2, 3, COLS, device=DEVICE).to(dtype)


@every_norm
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("mode", [contextlib.nullcontext, OperatorCalls, torch.inference_mode])
def test_it_gives_what_a_new_tensor_would_hold(name, dtype, mode):
    x, residual = normal(torch.bfloat16), normal(dtype)
    expected, total = NORMS[name](x, residual=residual)
    version = residual._version
    with mode():
        y, returned = NORMS[name](x, residual=residual, inplace_residual=True)
    assert returned is residual
    assert residual._version > version
    assert torch.equal(residual, total)
    assert torch.equal(y.float(), expected.float())


@pytest.mark.parametrize("view", [lambda x: x[:, 1 : COLS + 1], lambda x: x[:COLS].T])
def test_a_view_is_written_where_it_lies(view):
    memory = torch.randn(COLS + 8, COLS + 8, device=DEVICE)
    x, expected = torch.randn_like(view(memory)), memory.clone()
    view(expected).add_(x)
    rj.rms_norm(x, (COLS,), residual=view(memory), inplace_residual=True)
    assert torch.equal(memory, expected)


def test_autograd_notices_that_what_it_saved_is_gone():
    weight, residual = randn(COLS), normal()
    product = weight * residual
    rj.rms_norm(normal(), (COLS,), residual=residual, inplace_residual=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


@every_norm
def test_a_residual_that_autograd_follows_is_refused(name):
    residual = normal().requires_grad_() * 2
    before = residual.clone()
    with pytest.raises(NotImplementedError, match="autograd cannot follow"):
        NORMS[name](normal(), residual=residual, inplace_residual=True)
    assert torch.equal(residual, before)


def test_a_trainable_weight_needs_no_grad():
    x, residual, weight = normal(), normal(), randn(COLS)
    expected = x + residual
    with pytest.raises(NotImplementedError, match="rms_norm: .* torch.no_grad"):
        rj.rms_norm(x, (COLS,), weight, residual=residual, inplace_residual=True)
    with torch.no_grad():
        rj.rms_norm(x, (COLS,), weight, residual=residual, inplace_residual=True)
    assert torch.equal(residual, expected)


def test_vmap_is_refused():
    def norm(x, residual):
        return rj.rms_norm(x, (COLS,), residual=residual, inplace_residual=True)[0]

    with pytest.raises(RuntimeError, match="Batching rule not implemented"):
        torch.vmap(norm)(normal(), normal())


def test_errors():
    x = normal()
    with pytest.raises(ValueError, match="layer_norm: residual is None"):
        rj.layer_norm(x, (COLS,), inplace_residual=True)
    with pytest.raises(ValueError, match="residual_out.*overlap|overlap.*residual_out"):
        rj.rms_norm(x, (COLS,), residual=normal()[0].expand_as(x), inplace_residual=True)
    with pytest.raises(ValueError, match="over several axes it must be contiguous"):
        rj.rms_norm(x, (3, COLS), residual=normal().mT.contiguous().mT, inplace_residual=True)
