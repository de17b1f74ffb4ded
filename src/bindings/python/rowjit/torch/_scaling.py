"""How a result is scaled and rounded to 8 bits, for all of the functions that quantize."""

from typing import Any, Literal, TypedDict

import torch
from torch import Tensor

from rowjit.torch._operand import columns_of
from rowjit.torch._operation import BUILT_IN

Scale = Literal["row", "group"] | Tensor

_FITTED_SCALES = {"row": "scale", "group": "group_scale"}
_GROUP_COLUMNS = 128
# The copies that a matrix product makes of its scales start at 16-byte boundaries.
_SCALE_ROW_MULTIPLE = 4


class ScaleOptions(TypedDict, total=False):
    """The keywords that adjust a scale which is fitted."""

    floor: float  # the least that the largest magnitude counts as
    power_of_two: bool  # rounds the scale up to one
    column_major: bool  # lays the scales of groups out so, with the rows padded to a multiple of 4


_OPTIONS = tuple(ScaleOptions.__annotations__)


def _column_major_scales(x: Tensor, cols: int) -> Tensor:
    strides, rows = [], 1
    for size in reversed(x.shape[:-1]):
        strides.append(rows)
        rows = rows * size
    padded = (rows + _SCALE_ROW_MULTIPLE - 1) // _SCALE_ROW_MULTIPLE * _SCALE_ROW_MULTIPLE
    shape = (*x.shape[:-1], (cols + _GROUP_COLUMNS - 1) // _GROUP_COLUMNS)
    return x.new_empty_strided(shape, (*reversed(strides), padded), dtype=torch.float32)


def call_quantized(
    op: str,
    x: Tensor,
    operands: dict[str, Any],
    dtype: torch.dtype,
    scale: Scale,
    options: ScaleOptions,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The values, which have the shape of `x`, their scale, and any sum with a residual."""
    if dtype not in (torch.float8_e4m3fn, torch.float8_e5m2, torch.int8):
        raise TypeError(f"{op}: dtype is {dtype}; it must be float8_e4m3fn, float8_e5m2 or int8")
    operands["y"] = dtype
    if isinstance(scale, str) and scale in _FITTED_SCALES:
        operands[_FITTED_SCALES[scale]] = True
    elif isinstance(scale, Tensor):
        operands["static_scale"] = scale
    else:
        raise ValueError(f"{op}: scale is {scale!r}; it must be 'row', 'group' or a float32 tensor")

    for name, value in options.items():
        if name not in _OPTIONS:
            raise TypeError(f"{op}() got an unexpected keyword argument {name!r}")
        if value and "static_scale" in operands:
            raise ValueError(f"{op}: scale is a tensor; {name} is for one that is fitted")
        if name != "column_major":
            operands[name] = value
        elif value and "group_scale" in operands:
            operands["group_scale"] = _column_major_scales(x, columns_of(op, "input", x))
        elif value:
            raise ValueError(f"{op}: scale is 'row'; column_major needs scale='group'")

    outputs = BUILT_IN[op].call_unrecorded(operands)
    used = outputs[-1] if isinstance(scale, str) else scale
    return outputs[0], used, outputs[1] if "residual_out" in operands else None
