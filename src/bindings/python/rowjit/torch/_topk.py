"""argmax and topk."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rowjit.torch._axes import as_rows, is_last_axis
from rowjit.torch._operation import BUILT_IN

MAX_K = 8192

_argmax = BUILT_IN["argmax"].call_unrecorded
_topk = BUILT_IN["topk"].call


def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """`torch.argmax`. NaN counts as the largest, and of equals the first wins."""
    if dim is None:
        index = argmax(input.reshape(-1), 0)
        return index.view([1] * input.dim()) if keepdim else index
    is_last = is_last_axis(input, dim)
    rows = input if is_last else as_rows(input, (dim,))
    if rows.shape[-1] == 0:
        raise IndexError(f"argmax: input has shape {tuple(input.shape)}; axis {dim} is empty")
    (index,) = _argmax({"x": rows})
    if not is_last:
        index = index.view(input.movedim(dim, -1).shape[:-1])
    return index.unsqueeze(dim) if keepdim and input.dim() else index


def topk(
    input: Tensor,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    softmax: bool = False,
) -> torch.return_types.topk:
    """`torch.topk`. With `softmax`, the values are the softmax of the winners."""
    is_last = is_last_axis(input, dim)
    rows = input if is_last else as_rows(input, (dim,))
    size = rows.shape[-1]
    if not 0 <= k <= size:
        raise ValueError(f"topk: k is {k}; it must be from 0 to the length of the axis, {size}")
    if k > MAX_K:
        raise ValueError(f"topk: k is {k}; rowjit takes at most {MAX_K}")

    results: Sequence[Tensor]
    if k == 0:
        values = (input if input.dim() else input.view(1)).narrow(dim, 0, 0).clone()
        results = (values, values.new_empty(values.shape, dtype=torch.int64))
    else:
        results = _topk(
            {"x": rows, "k": k, "smallest": not largest, "softmax": softmax, "unsorted": not sorted}
        )
        if not is_last:
            shape = (*input.movedim(dim, -1).shape[:-1], k) if input.dim() else ()
            results = [result.view(shape).movedim(-1, dim).contiguous() for result in results]
    return torch.return_types.topk((results[0], results[1]))
