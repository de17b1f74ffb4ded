"""Turns the gradients that were summed over chunks into those that autograd takes.

For a summed loss the forward computes them early, from the same logits, and the backward only
scales them. Per-row results learn their upstream gradients too late, so they project twice.
"""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from rowjit import _native
from rowjit.torch._context import is_cache_miss, may_overwrite
from rowjit.torch._operation import operation_of
from rowjit.torch._operator import Gradients, Outputs

# For each of x, weight and bias of each head: its dtype if it needs a gradient, or else None.
Wanted = Sequence[torch.dtype | None]

_SCALING = operation_of(
    _native.Formula.parse(b"in x[rows, cols], factor[rows]\nout y = x * factor", "scale")
)


def wanted_dtypes(tensors: Sequence[Tensor | None], needs: Sequence[bool]) -> Wanted:
    pairs = zip(tensors, needs, strict=True)
    return [each.dtype if each is not None and need else None for each, need in pairs]


def rounded_gradients(gradients: Outputs, wanted: Wanted) -> Gradients:
    found = iter(gradients)
    return [None if dtype is None else next(found).to(dtype) for dtype in wanted]


def scaled_gradients(early: Outputs, wanted: Wanted, factor: Tensor, counts: Tensor) -> Gradients:
    # The gradient of an ignored row is 0, even times infinity.
    of_rows = factor.expand(counts.shape).masked_fill(~counts, 0).unsqueeze(-1)
    of_sums = factor.masked_fill(~counts.any(), 0).view(1)
    found, factors = iter(early), (of_rows, of_sums, of_sums)
    return [
        None if dtype is None else _scaled(next(found), factors[i % 3], dtype)
        for i, dtype in enumerate(wanted)
    ]


def _scaled(gradient: Tensor, factor: Tensor, dtype: torch.dtype) -> Tensor:
    """The factor needs an axis, or it would first be rounded to the dtype of a 16-bit gradient."""
    if gradient.dim() < 2 or gradient.numel() == 0 or not may_overwrite(gradient, factor):
        return (gradient * factor).to(dtype)
    try:
        # With two dtypes, PyTorch's product takes three times as long.
        return _SCALING.call_unrecorded({"x": gradient, "factor": factor, "y": dtype})[0]
    except RuntimeError as error:
        if not is_cache_miss(error):
            raise
        warnings.warn(f"rowjit scales a gradient a slower way: {error}", stacklevel=1)
        return torch.mul(gradient, factor, out=torch.empty_like(gradient, dtype=dtype))
