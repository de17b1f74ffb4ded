"""Runs a kernel on logits that exist only a chunk of rows at a time.

Ignored rows are dropped first. Each chunk of the others is projected, the kernel turns its logits
into their gradient, and two more products carry that back to the head's input and weight.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rowjit.torch._composite import Launch, skip_launch
from rowjit.torch._heads import Head
from rowjit.torch._operator import Outputs

# A matrix product works in tiles of this many rows, and pays in full for a partial one.
_TILE_ROWS = (256, 128)


class Result(NamedTuple):
    """An output of the kernel with a value for each row."""

    name: str
    dtype: torch.dtype = torch.float32
    if_ignored: int = 0


class Projection:
    """A head's logits, which are the kernel's operand `name`, and its gradients.

    `needs` tells which of dx, dweight and dbias to compute. If any, the kernel has to write the
    gradient of the logits to its operand `d<name>`.
    """

    def __init__(
        self, name: str, head: Head, needs: Sequence[bool], is_float32: bool = False
    ) -> None:
        x, weight, _ = self.head = head
        self._name = name
        self._logits_dtype = torch.promote_types(x.dtype, torch.float32) if is_float32 else x.dtype
        # What float16 cannot hold may yet be scaled down into its range.
        dx_dtype = torch.float32 if x.dtype is torch.float16 else x.dtype
        self._dx = x.new_empty(x.shape, dtype=dx_dtype) if needs[0] else None
        self._dweight = x.new_empty(weight.shape, dtype=torch.float32) if needs[1] else None
        self._dbias = x.new_zeros(weight.shape[0], dtype=torch.float32) if needs[2] else None
        self.gradients = [
            each for each in (self._dx, self._dweight, self._dbias) if each is not None
        ]

    def start(self, rows: "_Rows", most_rows: int) -> None:
        x, weight, _ = self.head
        self._rows = rows
        self._x = x.reshape(rows.total, x.shape[-1])
        self._logits = self._dlogits = x.new_empty(most_rows, len(weight), dtype=self._logits_dtype)
        if self.gradients and self._logits_dtype != x.dtype:
            # Both factors of a product have one dtype.
            self._dlogits = x.new_empty(self._logits.shape)
        if self._dx is not None and rows.kept is not None:
            self._dx.zero_()

    def project(self, chunk: slice) -> dict[str, Tensor]:
        """Returns the kernel's operands."""
        _, weight, bias = self.head
        x = self._chunk_of_x = self._rows.hidden_states(self._x, chunk)
        logits = self._logits[: len(x)]
        if bias is None:
            _add_product(logits, x, weight.T, beta=0)
        elif logits.dtype == x.dtype:
            torch.addmm(bias, x, weight.T, out=logits)
        else:
            _add_product(logits.copy_(bias), x, weight.T, beta=1)
        if not self.gradients:
            return {self._name: logits}
        return {self._name: logits, f"d{self._name}": self._dlogits[: len(x)]}

    def accumulate(self, chunk: slice) -> None:
        x, kept = self._chunk_of_x, self._rows.kept
        dlogits = self._dlogits[: len(x)]
        if self._dx is not None:
            dx = self._dx.view(self._x.shape)
            part = dx[chunk] if kept is None else dx.new_empty(x.shape)
            _add_product(part, dlogits, self.head.weight, beta=0)
            if kept is not None:
                dx.index_copy_(0, kept[chunk], part)
        if self._dweight is not None:
            _add_product(self._dweight, dlogits.T, x, beta=0 if chunk.start == 0 else 1)
        if self._dbias is not None:
            self._dbias += dlogits.sum(0, dtype=torch.float32)


def run_in_chunks(
    launch: Launch,
    op: str,
    projections: Sequence[Projection],
    *,
    counts: Tensor | None,
    per_row: Mapping[str, Tensor | None],
    shared: Mapping[str, object],
    results: Sequence[Result],
    chunk_rows: int,
) -> Outputs:
    """Returns the results, and then the gradients of each projection.

    `counts` is false for an ignored row. The kernel still meets such rows while a graph is being
    captured, and must give them the result `if_ignored` and a gradient of 0.
    """
    x = projections[0].head.x
    outputs = [x.new_empty(x.shape[:-1], dtype=each.dtype) for each in results]
    gradients = [gradient for each in projections for gradient in each.gradients]
    if launch is skip_launch:
        # Tracing the loop would tie the compiled graph to one row count.
        return [*outputs, *gradients]

    rows = _Rows(math.prod(x.shape[:-1]), counts)
    chunks = even_chunks(rows.count, chunk_rows)
    vectors = {name: rows.gathered(each) for name, each in per_row.items() if each is not None}
    for result, output in zip(results, outputs, strict=True):
        vectors[result.name] = (
            output.view(-1) if rows.kept is None else output.new_empty(rows.count)
        )
    for projection in projections:
        projection.start(rows, max(chunk.stop - chunk.start for chunk in chunks))

    for chunk in chunks:
        operands = {**shared, **{name: each[chunk] for name, each in vectors.items()}}
        for projection in projections:
            operands.update(projection.project(chunk))
        launch(op, operands)
        for projection in projections:
            projection.accumulate(chunk)

    if rows.kept is not None:
        for result, output in zip(results, outputs, strict=True):
            output.view(-1).fill_(result.if_ignored).index_copy_(0, rows.kept, vectors[result.name])
    return [*outputs, *gradients]


def even_chunks(rows: int, chunk_rows: int) -> list[slice]:
    """As few as possible, and of whole tiles where that takes no more.

    With no rows there is an empty one, so that the operands are checked and dweight is written.
    """
    count = max(1, _ceil_div(rows, chunk_rows))
    # With room for one tile only, the last chunk could be left with a single row.
    fitting = (
        tile
        for tile in _TILE_ROWS
        if chunk_rows >= 2 * tile and _ceil_div(rows, tile) <= count * (chunk_rows // tile)
    )
    tile = next(fitting, 1)
    tiles = _ceil_div(rows, tile)
    bounds = [min(rows, tiles * i // count * tile) for i in range(count + 1)]
    return list(itertools.starmap(slice, itertools.pairwise(bounds)))


class _Rows:
    """Those to project: `count` of the `total`. `kept` lists them, unless they are all."""

    def __init__(self, total: int, counts: Tensor | None) -> None:
        self.total = self.count = total
        self.kept: Tensor | None = None
        self._is_ignored: Tensor | None = None
        if counts is None:
            return
        if _is_capturing(counts):
            # The host cannot wait for a count here, and a replay may have another.
            self._is_ignored = ~counts.reshape(total, 1)
            return
        kept = counts.reshape(total).nonzero().squeeze(1)
        if len(kept) < total:
            self.kept, self.count = kept, len(kept)

    def gathered(self, per_row: Tensor) -> Tensor:
        per_row = per_row.reshape(self.total)
        return per_row if self.kept is None else per_row.index_select(0, self.kept)

    def hidden_states(self, x: Tensor, chunk: slice) -> Tensor:
        if self._is_ignored is not None:
            # NaN in an ignored row would reach dweight, as it does not when the row is dropped.
            return x[chunk].masked_fill(self._is_ignored[chunk], 0)
        return x[chunk] if self.kept is None else x.index_select(0, self.kept[chunk])


def _is_capturing(tensor: Tensor) -> bool:
    if not tensor.is_cuda:
        return False
    with torch.cuda.device(tensor.device):
        return torch.cuda.is_current_stream_capturing()


def _add_product(total: Tensor, left: Tensor, right: Tensor, beta: int) -> None:
    """With a `beta` of 0, what `total` held is not read."""
    # PyTorch has a 16-bit product with a float32 result only for GPUs.
    if left.dtype == total.dtype or not total.is_cuda:
        total.addmm_(left.to(total.dtype), right.to(total.dtype), beta=beta)
    else:
        torch.addmm(total, left, right, out_dtype=total.dtype, beta=beta, out=total)


def _ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
