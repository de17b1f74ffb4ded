"""Lines up the tensors among a function's keywords with the rows of its input."""

from collections.abc import Sequence

import torch
from torch import Tensor


def _broadcasts(shape: Sequence[int], full: Sequence[int]) -> bool:
    pairs = zip(reversed(shape), reversed(full), strict=False)
    return len(shape) <= len(full) and all(size == 1 or size == wanted for size, wanted in pairs)


def expanded(op: str, name: str, tensor: Tensor, shape: Sequence[int]) -> Tensor:
    if not _broadcasts(tensor.shape, shape):
        raise ValueError(
            f"{op}: {name} has shape {tuple(tensor.shape)}; it must broadcast to {tuple(shape)}"
        )
    return tensor.expand(shape)


def moved_mask(op: str, mask: Tensor, x: Tensor, dim: int) -> Tensor:
    """A view of the mask that lines up with `x.movedim(dim, -1)`."""
    if not (mask.is_floating_point() or mask.dtype is torch.bool):
        raise TypeError(
            f"{op}: mask is {mask.dtype}; it must be a float that is added to the logits, "
            "or a bool that is True where they count"
        )
    if dim == -1 and mask.ndim == x.ndim and mask.shape == x.shape:
        return mask
    return expanded(op, "mask", mask, x.shape).movedim(dim, -1)


def moved_per_row(op: str, name: str, values: Tensor, x: Tensor, dim: int) -> Tensor:
    """A view with an element for each row of `x.movedim(dim, -1)`."""
    if not isinstance(values, Tensor):
        raise TypeError(f"{op}: {name} is of type {type(values).__name__}; it must be a tensor")
    if dim == -1 and values.ndim == x.ndim - 1 and values.shape == x.shape[:-1]:
        return values
    rows = [size for axis, size in enumerate(x.shape) if axis != dim % x.dim()]
    squeezed = values.squeeze(dim) if values.dim() == x.dim() else values
    if not _broadcasts(squeezed.shape, rows):
        raise ValueError(
            f"{op}: {name} has shape {tuple(values.shape)}; it must broadcast to {tuple(rows)}, "
            f"or have all axes of the input with size 1 along axis {dim}"
        )
    return squeezed.expand(rows)
