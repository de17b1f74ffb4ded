"""Brings the axes that a function reduces to the end, where the kernels have their rows."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.compiler import is_compiling

from rowjit._native import is_plain_call
from rowjit.torch._dtensor import is_distributed, whole_along
from rowjit.torch._schema import MAX_AXES


def axes_in(op: str, dim: int | Sequence[int]) -> tuple[int, ...]:
    dims = (dim,) if isinstance(dim, int) or not isinstance(dim, Iterable) else tuple(dim)
    if not dims:
        raise ValueError(f"{op}: dim is empty; it must name at least one axis")
    return dims


def is_last_axis(x: Tensor, dim: int) -> bool:
    """Whether a kernel can take x as it is."""
    axes = x.ndim
    return 0 < axes <= MAX_AXES and (dim == -1 or dim == axes - 1)


def as_rows(x: Tensor, dims: Sequence[int]) -> Tensor:
    """Those axes as the last one. The others keep their order, and merge if they are too many."""
    if len(dims) == 1 and is_last_axis(x, dims[0]):
        return x
    x = whole_along(x if x.dim() else x.unsqueeze(0), dims)
    rows = x.movedim(tuple(dims), tuple(range(-len(dims), 0))).flatten(-len(dims))
    return rows.flatten(0, -2) if rows.dim() > MAX_AXES else rows


def rows_request(x: Tensor, dims: Sequence[int], dtype: torch.dtype) -> object:
    """Asks for an output that `from_rows` need not copy."""
    if len(dims) != 1 or not 0 < x.dim() <= MAX_AXES or is_distributed(x):
        return dtype
    inner_axes = x.dim() - 1 - dims[0] % x.dim()
    return (dtype, None, inner_axes) if inner_axes else dtype


def empty_rows(like: Tensor, shape: Sequence[int], dtype: torch.dtype, inner_axes: int) -> Tensor:
    """As the native module lays out such an output."""
    if not 0 < inner_axes < len(shape):
        return like.new_empty(shape, dtype=dtype)
    place = len(shape) - 1 - inner_axes
    stored = (*shape[:place], shape[-1], *shape[place:-1])
    moved = like.new_empty(stored, dtype=dtype).movedim(place, -1)
    return like.new_empty_strided(shape, moved.stride(), dtype=dtype)


def from_rows(rows: Tensor, x: Tensor, dims: Sequence[int]) -> Tensor:
    """The other way round, for a result of the shape of x."""
    if len(dims) == 1 and is_last_axis(x, dims[0]):
        return rows
    last = tuple(range(-len(dims), 0))
    y = rows.view(x.movedim(tuple(dims), last).shape).movedim(last, tuple(dims)).contiguous()
    # Autograd forbids some work in place on a view that was made without gradients. A traced call
    # may be trained later, so it stays attached.
    is_final = not y.requires_grad and not is_compiling() and is_plain_call((y,))
    return y.detach() if is_final else y
