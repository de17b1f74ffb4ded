"""quantize, alone and after SwiGLU or a Hadamard transform."""

import torch
from torch import Tensor
from typing_extensions import Unpack

from rowjit.torch._operand import columns_of
from rowjit.torch._quantized_norm import Quantized
from rowjit.torch._scaling import Scale, ScaleOptions, call_quantized


def quantize(
    input: Tensor,
    *,
    dtype: torch.dtype = torch.float8_e4m3fn,
    scale: Scale = "row",
    **options: Unpack[ScaleOptions],
) -> Quantized:
    """The input, divided by a scale and rounded to 8 bits. No gradient."""
    return Quantized(*call_quantized("quantize", input, {"x": input}, dtype, scale, options))


def quantized_swiglu(
    gate: Tensor,
    up: Tensor | None = None,
    *,
    dtype: torch.dtype = torch.float8_e4m3fn,
    scale: Scale = "row",
    **options: Unpack[ScaleOptions],
) -> Quantized:
    """`quantize(swiglu(gate, up))`, without rounding in between. No gradient."""
    if up is None:
        cols = columns_of("quantized_swiglu", "gate", gate)
        if cols % 2 != 0:
            raise ValueError(
                f"quantized_swiglu: gate has {cols} columns; without up it holds both halves, so "
                "it must have an even number"
            )
        gate, up = gate[..., : cols // 2], gate[..., cols // 2 :]
    operands = {"gate": gate, "up": up}
    return Quantized(*call_quantized("quantized_swiglu", gate, operands, dtype, scale, options))


def quantized_hadamard(
    input: Tensor,
    group: int | None = None,
    *,
    dtype: torch.dtype = torch.float8_e4m3fn,
    scale: Scale = "row",
    **options: Unpack[ScaleOptions],
) -> Quantized:
    """`quantize(hadamard(input, group))`, without rounding in between. No gradient."""
    operands = {"x": input, "group": group}
    return Quantized(*call_quantized("quantized_hadamard", input, operands, dtype, scale, options))
