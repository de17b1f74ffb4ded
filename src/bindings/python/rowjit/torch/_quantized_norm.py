"""quantized_rms_norm and quantized_layer_norm."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from typing_extensions import Unpack

from rowjit.torch._norm import DEFAULT_RMS_EPS, add_residual
from rowjit.torch._scaling import Scale, ScaleOptions, call_quantized


class Quantized(NamedTuple):
    """The result is `values` times `scale`. `residual` is a norm's input plus its residual."""

    values: Tensor
    scale: Tensor
    residual: Tensor | None


def _quantize(
    op: str,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    scale: Scale,
    dtype: torch.dtype,
    eps: float,
    weight_offset: float,
    round_before_weight: bool,
    normalize_unrounded: bool,
    inplace_residual: bool,
    options: ScaleOptions,
) -> Quantized:
    operands: dict[str, Any] = {"x": x, "weight": weight, "bias": bias, "eps": eps}
    operands["weight_offset"], operands["round_before_weight"] = weight_offset, round_before_weight
    if residual is not None or inplace_residual:
        add_residual(op, operands, residual, normalize_unrounded, inplace_residual)
    return Quantized(*call_quantized(op, x, operands, dtype, scale, options))


def quantized_rms_norm(
    input: Tensor,
    weight: Tensor | None = None,
    eps: float | None = None,
    *,
    dtype: torch.dtype = torch.float8_e4m3fn,
    scale: Scale = "row",
    residual: Tensor | None = None,
    bias: Tensor | None = None,
    weight_offset: float = 0.0,
    round_before_weight: bool = False,
    normalize_unrounded: bool = False,
    inplace_residual: bool = False,
    **options: Unpack[ScaleOptions],
) -> Quantized:
    """`rms_norm` over the last axis, divided by a scale and rounded to 8 bits. No gradient."""
    eps = DEFAULT_RMS_EPS if eps is None else eps
    rest = (eps, weight_offset, round_before_weight, normalize_unrounded, inplace_residual, options)
    return _quantize("quantized_rms_norm", input, weight, bias, residual, scale, dtype, *rest)


def quantized_layer_norm(
    input: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    dtype: torch.dtype = torch.float8_e4m3fn,
    scale: Scale = "row",
    residual: Tensor | None = None,
    weight_offset: float = 0.0,
    round_before_weight: bool = False,
    normalize_unrounded: bool = False,
    inplace_residual: bool = False,
    **options: Unpack[ScaleOptions],
) -> Quantized:
    """`layer_norm` over the last axis, divided by a scale and rounded to 8 bits. No gradient."""
    rest = (eps, weight_offset, round_before_weight, normalize_unrounded, inplace_residual, options)
    return _quantize("quantized_layer_norm", input, weight, bias, residual, scale, dtype, *rest)
