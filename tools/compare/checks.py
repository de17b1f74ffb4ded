"""Checks a contender's results against the operation's PyTorch version in float64."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from cells import DTYPES, Cell
from operands import Operands, run_forward
from operation import Operand, as_tuple

SAMPLED_ROWS = 8
SAMPLED_COLUMNS = 64
# Short rows are sampled until they have this many.
SAMPLED_ELEMENTS = 1024
FLOAT64_CHUNK_ELEMENTS = 1 << 25

# A shorter row may cancel in every element, so its mean size says nothing.
SHORT_ROW_COLUMNS = 64

# One rounding to bf16 is off by up to 0.4%, and some peers sum in bf16. To e4m3 it is 6.25%.
TOLERANCES = {
    torch.float32: 1e-4,
    torch.bfloat16: 3e-2,
    torch.float8_e4m3fn: 7.5e-2,
    torch.int64: 0,
}

INTEGERS_BY_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class WrongResult(Exception):
    pass


class Values(NamedTuple):
    """The values of a result at some indices of one axis, which they have first."""

    name: str
    indices: Tensor
    values: Tensor
    tolerance: float
    axis: int = 0

    def check(self, result: Tensor) -> None:
        bits = _bits(result if result.ndim else result[None]).movedim(self.axis, 0)
        got = bits[self.indices].view(result.dtype).double()
        # An infinity must be met exactly, and has no part in the size of its row.
        difference = torch.where(got == self.values, 0, got - self.values).abs()
        sizes = self.values.double().abs().nan_to_num(posinf=0)
        # A sum that cancels is as uncertain as its terms, so the row's mean size counts too.
        is_short = sizes.shape[-1] < SHORT_ROW_COLUMNS
        scale = sizes + (sizes.mean() if is_short else sizes.mean(-1, keepdim=True))
        error = (difference / scale.clamp(min=torch.finfo(torch.float32).tiny)).max().item()
        if not error <= self.tolerance:
            raise WrongResult(
                f"{self.name} has a relative error of {error:.2g}, above {self.tolerance}"
            )


class Winners(NamedTuple):
    """Distinct columns of x that hold these values, so that equal elements may be in any order."""

    name: str
    x: Tensor
    values: Tensor
    come_sorted: bool

    def check(self, result: Tensor) -> None:
        columns = result.reshape(self.values.shape)
        # This comes first, because a gather out of range would break the CUDA context.
        if columns.min() < 0 or columns.max() >= self.x.shape[-1]:
            raise WrongResult(f"{self.name} has a column that is out of range")
        if (columns.sort().values.diff() == 0).any():
            raise WrongResult(f"{self.name} has a column twice in one row")
        if not torch.equal(self.x.gather(-1, columns), self.values):
            raise WrongResult(f"{self.name} does not point to the largest elements, in order")


Expected = Values | Winners


def expected_outputs(cell: Cell, operands: Operands) -> list[Expected]:
    if cell.operation.selects:
        return _selection(cell, operands.x)
    device = operands.x.device
    count = max(SAMPLED_ROWS, SAMPLED_ELEMENTS // (cell.middle * cell.cols))
    rows = _sample(cell.rows, count, device)
    if cell.operation.has_tie and not cell.is_forward:
        rows = rows[~cell.operation.has_tie(operands.x[rows].double())]
    # Such an output, and so every gradient, depends on all rows.
    is_whole = not all(each.has_rows or each.written_at for each in cell.operation.outputs)
    exact = _exact(cell, operands, slice(None) if is_whole else rows)
    sums = exact if is_whole else _sums_over_rows(cell, operands)

    expected: list[Expected] = []
    for result in cell.results:
        if result.has_rows:
            indices, values = rows, exact[result][rows] if is_whole else exact[result]
        elif result.written_at:
            indices = operands.inputs[cell.operation.inputs.index(result.written_at)][rows]
            values = exact[result][indices]
        else:
            summed = sums[result].reshape(-1)
            indices = _sample(len(summed), SAMPLED_COLUMNS, device)
            values = summed[indices]
        # A gradient may come from what the forward saved in the cell's dtype.
        dtype = cell.dtype_of(result) if result in cell.operation.outputs else DTYPES[cell.dtype]
        tolerance = result.tolerance or TOLERANCES[dtype]
        if result not in cell.operation.outputs:
            tolerance *= cell.operation.gradient_slack
        values = values.movedim(result.row_axis, 0)
        expected.append(Values(result.name, indices, values, tolerance, result.row_axis))
    return expected


def poison(results: Iterable[Tensor]) -> None:
    """Sets every bit, which is NaN in each float and no column in an integer."""
    for result in results:
        _bits(result).fill_(-1)


def check(results: Sequence[Tensor], expected: Sequence[Expected]) -> None:
    if isinstance(expected[-1], Winners) and not expected[-1].come_sorted:
        values, order = results[0].sort(descending=True)
        results = (values, results[1].gather(-1, order))
    for result, expectation in zip(results, expected, strict=True):
        expectation.check(result)


def _bits(tensor: Tensor) -> Tensor:
    """Few of PyTorch's kernels take 8-bit floats."""
    return tensor.detach().view(INTEGERS_BY_SIZE[tensor.element_size()])


def _sample(size: int, count: int, device: torch.device) -> Tensor:
    """Has the last index, where a 32-bit offset overflows first."""
    indices = {0, size - 1, *torch.randint(size, (count - 2,)).tolist()}
    return torch.tensor(sorted(indices), device=device)


def _exact(cell: Cell, operands: Operands, rows: Tensor | slice) -> dict[Operand, Tensor]:
    """The cell's results in float64, as if these were its only rows."""

    def cut(kind: Operand, tensor: Tensor) -> Tensor:
        return tensor.movedim(kind.row_axis, 0)[rows].movedim(0, kind.row_axis)

    def take(kinds: Iterable[Operand], tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
        pairs = zip(kinds, tensors, strict=True)
        parts = (cut(kind, tensor) if kind.has_rows else tensor for kind, tensor in pairs)
        return tuple(part.double() if part.is_floating_point() else part for part in parts)

    operation = cell.operation
    part = Operands(take(operation.inputs, operands.inputs), take(cell.upstream, operands.upstream))
    if cell.is_forward:
        results = as_tuple(operation.pytorch(*part.inputs))
    else:
        outputs, backward = run_forward(operation, operation.pytorch, part)
        results = (*(outputs if cell.is_loss_with_gradient else ()), *backward())
    return {kind: result.detach() for kind, result in zip(cell.results, results, strict=True)}


def _sums_over_rows(cell: Cell, operands: Operands) -> dict[Operand, Tensor]:
    """The gradients of parameters, from a few rows at a time."""
    zero = operands.x.new_zeros((), dtype=torch.float64)
    sums = {result: zero for result in cell.results if not (result.has_rows or result.written_at)}
    step = max(1, FLOAT64_CHUNK_ELEMENTS // (cell.middle * cell.cols))
    for start in range(0, cell.rows, step) if sums else ():
        exact = _exact(cell, operands, slice(start, start + step))
        sums = {result: total + exact[result] for result, total in sums.items()}
    return sums


def _selection(cell: Cell, x: Tensor) -> list[Expected]:
    """Every row is checked, and exactly."""
    *values, indices = cell.results
    k = prod(indices.shape(1, cell.cols))
    largest = x.sort(descending=True).values[:, :k].contiguous()
    rows = torch.arange(cell.rows, device=x.device)
    exact = [Values(result.name, rows, largest.double(), tolerance=0) for result in values]
    return [*exact, Winners(indices.name, x, largest, cell.operation.sorts)]
