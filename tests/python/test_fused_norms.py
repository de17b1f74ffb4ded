"""The quantized norms and the gated one."""

import pytest
import torch
import torch.nn.functional as F

import rowjit.torch as rj
from support import (
    DEVICE,
    FLOATS,
    LARGEST,
    assert_matches,
    assert_near,
    assert_rounded,
    randn,
    tensor,
)

BF16, E4M3 = torch.bfloat16, torch.float8_e4m3fn
COLS = 300


def rms(x, weight, bias):
    return F.rms_norm(x, x.shape[-1:], weight, 1e-3) + bias


def layer(x, weight, bias):
    return F.layer_norm(x, x.shape[-1:], weight, bias, 1e-3)


@pytest.mark.parametrize("dtype", LARGEST)
@pytest.mark.parametrize("kind", ["row", "group", "static"])
@pytest.mark.parametrize(
    ("function", "reference"), [(rj.quantized_rms_norm, rms), (rj.quantized_layer_norm, layer)]
)
def test_quantized(function, reference, kind, dtype):
    x, residual = randn(2, 3, COLS, dtype=BF16), randn(2, 3, COLS, dtype=BF16)
    weight, bias = randn(COLS), randn(COLS)
    # So small that the largest elements saturate.
    static = tensor(2 / LARGEST[dtype])
    scale = static if kind == "static" else kind
    result = function(x, weight, bias=bias, eps=1e-3, dtype=dtype, scale=scale, residual=residual)

    assert torch.equal(result.residual, x + residual)
    exact = reference((x + residual).double(), weight.double(), bias.double())
    if kind == "static":
        assert result.scale is static
        steps = static.double()
    else:
        width = 128 if kind == "group" else COLS
        largest = torch.stack([part.abs().amax(-1) for part in exact.split(width, -1)], -1)
        fitted = largest / LARGEST[dtype]
        assert_near(result.scale, fitted if kind == "group" else fitted.squeeze(-1))
        steps = fitted.repeat_interleave(width, -1)[..., :COLS]
    assert (result.values.dtype, result.scale.dtype) == (dtype, torch.float32)
    assert_rounded(result.values, exact / steps)
    assert not any(each.requires_grad for each in result)


def test_defaults_on_a_strided_input():
    x = randn(COLS, 4).T
    values, scale, residual = rj.quantized_rms_norm(x)
    assert (values.dtype, scale.shape, residual) == (E4M3, (4,), None)
    assert_rounded(values, F.rms_norm(x.double(), (COLS,)) / scale[:, None])


def test_keywords_of_the_plain_norms():
    x, residual = randn(4, 3, 64, dtype=BF16), randn(4, 3, 64, dtype=BF16)
    weight, scale = randn(3, 64), tensor([0.05])
    options = {"weight_offset": 1.0, "normalize_unrounded": True, "dtype": torch.int8}
    result = rj.quantized_rms_norm(x, weight, 1e-6, scale=scale, residual=residual, **options)
    exact = F.rms_norm(x.double() + residual, (64,), eps=1e-6) * (1 + weight.double())
    assert_rounded(result.values, exact / scale)

    x = tensor([[1.0, 2.0]]).to(BF16)
    rounded = rj.quantized_rms_norm(x, round_before_weight=True).scale
    assert_near(rounded, F.rms_norm(x.double(), (2,)).to(BF16).double().amax(-1) / 448)


def test_row_of_zeros_and_no_rows():
    values, scale, _ = rj.quantized_layer_norm(torch.zeros(1, 64, device=DEVICE))
    assert not values.float().any()
    assert 0 < scale.item() < 1e-30
    assert rj.quantized_rms_norm(randn(3, 0, 256), scale="group").scale.shape == (3, 0, 2)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        (lambda: {"dtype": torch.uint8}, TypeError, "dtype is torch.uint8; it must be float8"),
        (lambda: {"scale": "tensor"}, ValueError, "scale is 'tensor'; it must be 'row'"),
        (lambda: {"scale": 0.5}, ValueError, "scale is 0.5"),
        (lambda: {"scale": randn(dtype=BF16)}, ValueError, "scale is bf16; it must be f32"),
        (lambda: {"residual": randn(4, 7)}, ValueError, "residual has 7 columns"),
    ],
)
def test_bad_quantization(keywords, error, message):
    with pytest.raises(error, match=message):
        rj.quantized_rms_norm(randn(4, 8), **keywords())


def gated(x, gate, weight=1, gate_first=False):
    if gate_first:
        return F.rms_norm(x * F.silu(gate), x.shape[-1:], eps=1e-6) * weight
    return F.rms_norm(x, x.shape[-1:], eps=1e-6) * weight * F.silu(gate)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("gate_first", [False, True])
@pytest.mark.parametrize("weight_shapes", [[], [(77,)], [(3, 77)]])
def test_gated(weight_shapes, gate_first, dtype):
    assert_matches(
        lambda *tensors: rj.gated_rms_norm(*tensors, gate_first=gate_first),
        lambda *tensors: gated(*tensors, gate_first=gate_first),
        randn(4, 3, 77, dtype=dtype),
        randn(4, 3, 77, dtype=dtype),
        *[randn(*shape) for shape in weight_shapes],
    )


def test_gated_halves_of_one_projection_with_a_frozen_weight():
    weight = randn(40).detach()
    assert_matches(
        lambda x: rj.gated_rms_norm(*x.chunk(2, -1), weight).sum(),
        lambda x: gated(*x.chunk(2, -1), weight).sum(),
        randn(5, 80),
    )


def test_gated_without_rows():
    weight = randn(40)
    rj.gated_rms_norm(randn(3, 0, 40), randn(3, 0, 40), weight).sum().backward()
    assert torch.equal(weight.grad, torch.zeros_like(weight))
