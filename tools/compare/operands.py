"""Random operands for a cell."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from cells import Cell
from operation import Operand, Operation, Outputs, as_tuple

# One operation on fixed operands. It returns the cell's results.
Call = Callable[[], Sequence[Tensor]]


class Operands(NamedTuple):
    inputs: tuple[Tensor, ...]
    # The gradients of the forward's outputs. A forward operation has none.
    upstream: tuple[Tensor, ...] = ()

    @property
    def x(self) -> Tensor:
        return self.inputs[0]


def random_operands(cell: Cell, device: str) -> Operands:
    def draw(operand: Operand) -> Tensor:
        empty = torch.empty(cell.shape_of(operand), dtype=cell.dtype_of(operand), device=device)
        return operand.fill(empty, cell.cols)

    inputs = tuple(map(draw, cell.operation.inputs))
    if cell.is_loss_with_gradient:
        # Kernels that give the loss and the gradient at once take no other upstream gradient.
        return Operands(inputs, (torch.ones(cell.rows, device=device),))
    return Operands(inputs, tuple(map(draw, cell.upstream)))


def run_forward(
    operation: Operation, forward: Callable[..., Outputs], operands: Operands
) -> tuple[tuple[Tensor, ...], Call]:
    """Returns the outputs, and a backward that can be called many times."""
    inputs = [
        tensor.detach().requires_grad_(operand.has_gradient)
        for operand, tensor in zip(operation.inputs, operands.inputs, strict=True)
    ]
    # This comes first, because a table needs a gradient once it has been written.
    leaves = [tensor for tensor in inputs if tensor.requires_grad]
    outputs = as_tuple(forward(*inputs))
    roots = [
        tensor
        for operand, tensor in zip(operation.outputs, outputs, strict=True)
        if operand.has_gradient
    ]
    backward = partial(torch.autograd.grad, roots, leaves, operands.upstream, retain_graph=True)
    return outputs, backward
