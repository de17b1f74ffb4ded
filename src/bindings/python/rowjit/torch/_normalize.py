"""normalize."""

from collections.abc import Sequence

from torch import Tensor

from rowjit.torch._axes import as_rows, axes_in, from_rows, rows_request
from rowjit.torch._context import result_dtype
from rowjit.torch._operation import BUILT_IN

_normalize = BUILT_IN["normalize"].call


def normalize(
    input: Tensor,
    p: float | str = 2.0,
    dim: int | Sequence[int] | None = 1,
    eps: float = 1e-12,
    out: Tensor | None = None,
) -> Tensor:
    """`F.normalize`."""
    if dim is None or (isinstance(dim, (tuple, list)) and not dim):
        dim = tuple(range(max(input.dim(), 1)))
    if isinstance(p, str) and p == "fro":
        p = 2.0
    dims, dtype = axes_in("normalize", dim), result_dtype(input)
    rows = as_rows(input, dims)
    if rows.shape[-1] == 0:
        y = input.to(dtype, copy=True)
    else:
        (y,) = _normalize({"x": rows, "p": p, "eps": eps, "y": rows_request(input, dims, dtype)})
        y = from_rows(y, input, dims)
    if out is None:
        return y
    if not out.is_floating_point():
        raise TypeError(f"normalize: out is {out.dtype}; it must be a float")
    return (out if out.shape == y.shape else out.resize_(y.shape)).copy_(y)
