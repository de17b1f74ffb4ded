"""Runs an operator on a batch of calls, for `torch.vmap`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rowjit.torch._schema import MAX_AXES, Schema


def call_on_batch(
    operator: Callable[..., Sequence[Tensor]],
    schema: Schema,
    info: Any,
    axes: Sequence[Any],
    *arguments: Any,
) -> tuple[Sequence[Tensor], int]:
    """Where it can, the batch becomes an axis of rows. Otherwise each call is made in turn."""
    if schema.is_row_wise(arguments):
        more_rows = _as_more_rows(schema, info.batch_size, axes, arguments)
        if more_rows is not None:
            return operator(*more_rows), 0

    size = info.batch_size

    def member(each: Any, axis: int | None, i: int) -> Any:
        if not isinstance(each, Tensor) or axis is None:
            return each
        if size == 0:
            # A call is made all the same, for the shapes of its results.
            stand_in = each.new_zeros(1, *each.movedim(axis, 0).shape[1:])
            return torch.cat([each.movedim(axis, 0), stand_in])[0]
        return each.select(axis, i)

    calls = (
        operator(*(member(each, axis, i) for each, axis in zip(arguments, axes, strict=True)))
        for i in range(max(size, 1))
    )
    return [torch.stack(outputs)[:size] for outputs in zip(*calls, strict=True)], 0


def _as_more_rows(
    schema: Schema, size: int, axes: Sequence[int | None], arguments: Sequence[Any]
) -> list[Any] | None:
    batched: list[Any] = []
    for kind, each, axis in zip(schema.kinds, arguments, axes, strict=True):
        # With more axes than a member of the batch, it would line up with the batch's own.
        is_shared = kind == "PerColumn" and axis is None
        if not isinstance(each, Tensor) or (is_shared and each.dim() < batched[0].dim()):
            batched.append(each)
            continue
        each = each.expand(size, *each.shape) if axis is None else each.movedim(axis, 0)
        x = batched[0] if batched else each
        is_single = all(length == 1 for length in each.shape[1:])
        if kind == "PerRow" and is_single and each.dim() <= x.dim():
            each = each.reshape(size, *[1] * (x.dim() - 1))
        if kind == "PerColumn" or x.dim() > MAX_AXES or each.dim() < x.dim() - (kind == "PerRow"):
            return None
        batched.append(each)
    return batched
