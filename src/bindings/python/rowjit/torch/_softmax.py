"""softmax, log_softmax and logsumexp."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, is_autocast_enabled
from torch.compiler import is_dynamo_compiling

from rowjit.torch._axes import as_rows, axes_in, from_rows, is_last_axis, rows_request
from rowjit.torch._broadcast import moved_mask, moved_per_row
from rowjit.torch._context import result_dtype
from rowjit.torch._operand import as_number
from rowjit.torch._operation import BUILT_IN, Operation
from rowjit.torch._schema import MAX_AXES

_LARGEST = torch.finfo(torch.float32).max
_SOFTMAX, _LOG_SOFTMAX = BUILT_IN["softmax"], BUILT_IN["log_softmax"]
_logsumexp = BUILT_IN["logsumexp"].call


def _cast(x: Tensor, dtype: torch.dtype | None) -> tuple[Tensor, torch.dtype]:
    """What the kernel reads, and the dtype that it writes."""
    if dtype is None:
        return x, result_dtype(x)
    # PyTorch casts first. The kernel can do that only where the cast is exact.
    is_exact = dtype == torch.float32 and x.dtype in (torch.float16, torch.bfloat16)
    return x if is_exact else x.to(dtype), dtype


def _divided(op: str, scale: float, temperature: float, x: Tensor) -> tuple[float, Tensor | None]:
    """The scale and the temperature that the kernel gets. Only 0 cannot go into the scale."""
    scale, temperature = as_number(op, "scale", scale), as_number(op, "temperature", temperature)
    if temperature == 0:
        return scale, x.new_zeros((), dtype=torch.float32)
    return min(max(scale / temperature, -_LARGEST), _LARGEST), None


def _along(
    operation: Operation,
    x: Tensor,
    dim: int | None,
    dtype: torch.dtype | None,
    scale: float,
    temperature: float | Tensor | None,
    mask: Tensor | None,
    length: Tensor | None,
) -> Tensor:
    is_last = dim is not None and is_last_axis(x, dim) and x.shape[-1] != 0
    op = operation.name
    if temperature is not None and not isinstance(temperature, Tensor):
        scale, temperature = _divided(op, scale, temperature, x)
    if dim is None:
        # PyTorch's rule for its deprecated implicit axis.
        dim = 0 if x.dim() in (0, 1, 3) else 1
    x, dtype = _cast(x, dtype)
    moved = x if is_last else x.movedim(dim, -1)
    tensors = {"x": moved}
    if mask is not None:
        tensors["mask"] = moved_mask(op, mask, x, dim)
    for name, values in (("temperature", temperature), ("length", length)):
        if values is not None:
            tensors[name] = moved_per_row(op, name, values, x, dim)
    if is_last:
        return operation.call({"scale": scale, "y": dtype, **tensors})[0]

    if x.dim() == 0:
        tensors = {name: each.view(1, 1) for name, each in tensors.items()}
    elif moved.shape[-1] == 0:
        return x.to(dtype, copy=True)
    elif x.dim() > MAX_AXES:
        tensors = {name: each.flatten(0, x.dim() - 2) for name, each in tensors.items()}
    (y,) = operation.call({"scale": scale, "y": rows_request(x, (dim,), dtype), **tensors})
    return from_rows(y, x, (dim,))


# These two repeat their first lines, because one more Python call would make them slower than
# PyTorch's.
def softmax(
    input: Tensor,
    dim: int | None = None,
    dtype: torch.dtype | None = None,
    *,
    scale: float = 1.0,
    temperature: float | Tensor | None = None,
    mask: Tensor | None = None,
    length: Tensor | None = None,
) -> Tensor:
    """`torch.softmax` of `scale * input / temperature + mask`, with -inf from `length` on."""
    if (
        dtype is None
        and temperature is None
        and mask is length is None
        and not (is_dynamo_compiling() or is_autocast_enabled())
        and (dim == -1 or dim == input.ndim - 1)
        and (results := _SOFTMAX.try_call({"x": input, "scale": scale}, True, False))
    ):
        return results[0]
    return _along(_SOFTMAX, input, dim, dtype, scale, temperature, mask, length)


def log_softmax(
    input: Tensor,
    dim: int | None = None,
    dtype: torch.dtype | None = None,
    *,
    scale: float = 1.0,
    temperature: float | Tensor | None = None,
    mask: Tensor | None = None,
    length: Tensor | None = None,
) -> Tensor:
    """`torch.log_softmax` of `scale * input / temperature + mask`, with -inf from `length` on."""
    if (
        dtype is None
        and temperature is None
        and mask is length is None
        and not (is_dynamo_compiling() or is_autocast_enabled())
        and (dim == -1 or dim == input.ndim - 1)
        and (results := _LOG_SOFTMAX.try_call({"x": input, "scale": scale}, True, False))
    ):
        return results[0]
    return _along(_LOG_SOFTMAX, input, dim, dtype, scale, temperature, mask, length)


def logsumexp(input: Tensor, dim: int | Sequence[int], keepdim: bool = False) -> Tensor:
    """`torch.logsumexp`."""
    dims = axes_in("logsumexp", dim)
    rows = as_rows(input, dims)
    if rows.shape[-1] == 0:
        return input.sum(dims, keepdim, dtype=result_dtype(input)) - math.inf
    (y,) = _logsumexp({"x": rows, "y": result_dtype(input)})
    if rows is input and not keepdim:
        return y
    reduced = [axis % max(input.dim(), 1) for axis in dims]
    kept = [(axis in reduced, size) for axis, size in enumerate(input.shape)]
    return y.view(
        [1 if is_reduced else size for is_reduced, size in kept if keepdim or not is_reduced]
    )
