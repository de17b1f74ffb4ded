"""Checks a contender's outputs against float64. It shares no code with any contender."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from cells import FORWARD, Cell
from operands import EPS, Operands

SAMPLED_ROWS = 8
SAMPLED_COLUMNS = 64
FLOAT64_CHUNK_ELEMENTS = 1 << 26

# One rounding to bf16 is off by up to 0.4%, and some peers sum in bf16.
TOLERANCES = {"bf16": 3e-2, "f32": 1e-4}


class WrongResult(Exception):
    pass


class Expected(NamedTuple):
    """The values of an output at some indices of its first axis."""

    name: str
    indices: Tensor
    values: Tensor
    tolerance: float


def expected_outputs(cell: Cell, operands: Operands) -> list[Expected]:
    rows = _sample(cell.rows, SAMPLED_ROWS, operands.x.device)
    tolerance = TOLERANCES[cell.dtype]
    x = operands.x[rows].double().requires_grad_()
    is_loss = cell.forward_op == "cross_entropy"
    others = [other[rows] if is_loss else other.double() for other in operands.inputs[1:]]
    y = _formula(cell.forward_op, x, others)

    expected = []
    if is_loss:
        expected.append(Expected("loss", rows, y.detach(), TOLERANCES["f32"]))
    elif cell.op in FORWARD:
        expected.append(Expected("y", rows, y.detach(), tolerance))
    if operands.upstream is not None:
        (dx,) = torch.autograd.grad(y, x, operands.upstream[rows].double())
        expected.append(Expected("dx", rows, dx, tolerance))
        if cell.parameter_count:
            expected += _parameter_gradients(cell, operands.x, operands.upstream)
    return expected


def check(outputs: Sequence[Tensor], expected: Sequence[Expected]) -> None:
    for output, (name, indices, values, tolerance) in zip(outputs, expected, strict=True):
        # A sum that cancels is as uncertain as its terms, so the row's mean size counts too.
        scale = values.abs() + values.abs().mean(-1, keepdim=True)
        difference = (output.detach()[indices].double() - values).abs()
        error = (difference / scale.clamp(min=torch.finfo(torch.float32).tiny)).max().item()
        if not error <= tolerance:
            raise WrongResult(f"{name} has a relative error of {error:.2g}, above {tolerance}")


def _sample(size: int, count: int, device: torch.device) -> Tensor:
    """Has the last index, where a 32-bit offset overflows first."""
    ends = torch.tensor([0, size - 1])
    return torch.cat([ends, torch.randint(size, (count - 2,))]).to(device)


def _formula(op: str, x: Tensor, others: Sequence[Tensor]) -> Tensor:
    if op == "softmax":
        return x.exp() / x.exp().sum(-1, keepdim=True)
    if op == "cross_entropy":
        return x.exp().sum(-1).log() - x.gather(-1, others[0][:, None])[:, 0]
    mean, rstd = _statistics(op, x)
    y = (x - mean) * rstd * others[0]
    return y + others[1] if op == "layer_norm" else y


def _statistics(op: str, x: Tensor) -> tuple[Tensor | float, Tensor]:
    mean = x.mean(-1, keepdim=True) if op == "layer_norm" else 0.0
    return mean, ((x - mean).square().mean(-1, keepdim=True) + EPS).rsqrt()


def _parameter_gradients(cell: Cell, x: Tensor, dy: Tensor) -> list[Expected]:
    """Sums over every row, for a sample of columns."""
    columns = _sample(cell.cols, SAMPLED_COLUMNS, x.device)
    dweight, dbias = x.new_zeros((2, len(columns)), dtype=torch.float64)
    step = max(1, FLOAT64_CHUNK_ELEMENTS // cell.cols)
    for start in range(0, cell.rows, step):
        rows = x[start : start + step].double()
        upstream = dy[start : start + step, columns].double()
        mean, rstd = _statistics(cell.forward_op, rows)
        dweight = dweight + (upstream * (rows[:, columns] - mean) * rstd).sum(0)
        dbias = dbias + upstream.sum(0)
    sums = [("dweight", dweight), ("dbias", dbias)][: cell.parameter_count]
    return [Expected(name, columns, values, TOLERANCES[cell.dtype]) for name, values in sums]
