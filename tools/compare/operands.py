"""Random operands for a cell."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from cells import FORWARD, Cell

EPS = 1e-6
DTYPES = {"bf16": torch.bfloat16, "f32": torch.float32}

# One operation on fixed operands. It returns the outputs, the matrix or the loss first.
Call = Callable[[], Sequence[Tensor]]


class Operands(NamedTuple):
    # x, and then the weight and the bias, or the targets.
    inputs: tuple[Tensor, ...]
    # The gradient of the forward's result. A forward operation has none.
    upstream: Tensor | None

    @property
    def x(self) -> Tensor:
        return self.inputs[0]


def random_operands(cell: Cell, device: str) -> Operands:
    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, dtype=DTYPES[cell.dtype], device=device)

    x = normal(cell.rows, cell.cols)
    is_forward = cell.op in FORWARD
    if cell.forward_op == "cross_entropy":
        target = torch.randint(cell.cols, (cell.rows,), device=device)
        # Kernels that give the loss and the gradient at once take no other upstream gradient.
        return Operands((x, target), None if is_forward else torch.ones(cell.rows, device=device))
    parameters = (normal(cell.cols) for _ in range(cell.parameter_count))
    return Operands((x, *parameters), None if is_forward else normal(cell.rows, cell.cols))
