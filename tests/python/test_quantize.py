"""quantize and the functions that end in it, with the options that they share."""

import pytest
import torch
import torch.nn.functional as F

import rowjit.torch as rj
from support import (
    DEVICE,
    LARGEST,
    assert_near,
    assert_rounded,
    hadamard,
    profiled_names,
    randn,
    tensor,
)

BF16, E4M3 = torch.bfloat16, torch.float8_e4m3fn
COLS = 384


def swiglu(packed):
    gate, up = packed.chunk(2, -1)
    return F.silu(gate) * up


# Each with its result before the rounding, and how many times as wide its input is.
FUNCTIONS = {
    "quantize": (rj.quantize, lambda x: x, 1),
    "swiglu": (lambda x, **given: rj.quantized_swiglu(*x.chunk(2, -1), **given), swiglu, 2),
    "packed swiglu": (rj.quantized_swiglu, swiglu, 2),
    "hadamard": (
        lambda x, **given: rj.quantized_hadamard(x, 64, **given),
        lambda x: hadamard(x, 64),
        1,
    ),
    "rms_norm": (
        lambda x, **given: rj.quantized_rms_norm(x, eps=1e-3, **given),
        lambda x: F.rms_norm(x, (COLS,), eps=1e-3),
        1,
    ),
    "layer_norm": (rj.quantized_layer_norm, lambda x: F.layer_norm(x, (COLS,)), 1),
}
SCALINGS = [
    {},
    {"dtype": torch.int8, "floor": 0.25},
    {"dtype": torch.float8_e5m2, "scale": "group"},
    {"scale": "group", "floor": 0.25, "power_of_two": True, "column_major": True},
]


@pytest.mark.parametrize("options", SCALINGS, ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_fitted_scales(name, options):
    function, reference, widening = FUNCTIONS[name]
    x = randn(2, 3, widening * COLS, dtype=BF16)
    # Below the floor, even after a norm.
    x.detach()[0, 1] *= 1e-4
    values, scale, residual = function(x, **options)

    dtype, by_group = options.get("dtype", E4M3), "scale" in options
    exact = reference(x.double()).unflatten(-1, (COLS // 128 if by_group else 1, -1))
    fitted = exact.abs().amax(-1).clamp(min=options.get("floor", 0)) / LARGEST[dtype]
    if "power_of_two" in options:
        # A GPU divides by way of a reciprocal, which may land just above a power of two.
        fitted = (fitted.log2() - 1e-9).ceil().exp2()
    assert scale.shape == (fitted.shape if by_group else x.shape[:-1])
    assert_near(scale.view(fitted.shape) / fitted, torch.ones_like(fitted), 1e-5)
    assert (values.dtype, values.requires_grad, residual) == (dtype, False, None)
    assert_rounded(values, (exact / fitted[..., None]).flatten(-2))
    assert scale.stride() == (3, 1, 8) if "column_major" in options else scale.is_contiguous()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_static_scale_saturates(name):
    function, reference, widening = FUNCTIONS[name]
    x, static = randn(3, widening * COLS), tensor(1 / 448)
    result = function(x, scale=static)
    assert result.scale is static
    assert_rounded(result.values, reference(x.double()) / static)


@pytest.mark.parametrize(("rows", "cols"), [(1, 300), (4, 128), (5, 7168), (33, 256), (0, 256)])
def test_column_major_changes_only_the_layout(rows, cols):
    x = randn(rows, cols, dtype=BF16)
    plain, other = (rj.quantize(x, scale="group", column_major=each) for each in (False, True))
    assert other.scale.stride() == (1, (rows + 3) // 4 * 4)
    assert torch.equal(other.scale, plain.scale)
    assert torch.equal(other.values.float(), plain.values.float())


def test_column_major_scales_are_not_copied():
    x = randn(33, 256)
    names = profiled_names(lambda: rj.quantize(x, scale="group", column_major=True))
    assert "aten::new_empty_strided" in names
    assert "aten::copy_" not in names


@pytest.mark.parametrize("options", [{}, {"floor": 1e-10}, {"power_of_two": True}], ids=str)
def test_a_group_of_zeros(options):
    x = torch.zeros(2, 128, device=DEVICE)
    layouts = ({}, {"scale": "group"}, {"scale": "group", "column_major": True})
    results = [rj.quantize(x, **layout, **options) for layout in layouts]
    assert not any(each.values.float().any() for each in results)
    (scale,) = {value for each in results for value in each.scale.flatten().tolist()}
    assert 0 < scale < 1e-10


def test_a_power_of_two_is_not_rounded_up_again():
    largest = tensor([0.013671875] * 2)
    largest[1] = largest[1].nextafter(tensor(1.0))
    result = rj.quantize(largest[:, None].expand(2, 128), power_of_two=True)
    assert result.scale.tolist() == [2**-15, 2**-14]
    assert result.values.float()[:, 0].tolist() == [448, 224]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"column_major": True}, ValueError, "column_major needs scale='group'"),
        ({"scale": tensor(1.0), "floor": 0.1}, ValueError, "floor is for one that is fitted"),
        ({"floor": -1}, ValueError, "quantize: floor must be"),
        ({"flor": 1}, TypeError, "unexpected keyword argument 'flor'"),
        ({"dtype": BF16}, TypeError, "quantize: dtype is torch.bfloat16"),
    ],
)
def test_errors(options, error, message):
    with pytest.raises(error, match=message):
        rj.quantize(randn(2, 8), **options)


def test_a_packed_row_has_two_halves():
    with pytest.raises(ValueError, match="quantized_swiglu: gate has 7 columns"):
        rj.quantized_swiglu(randn(2, 7))
