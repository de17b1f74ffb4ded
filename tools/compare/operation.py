"""What defines an operation. Its operands, bytes and checks all follow from that."""

from collections.abc import Callable
from dataclasses import dataclass
from math import isqrt
from typing import Literal

import torch
from torch import Tensor

EPS = 1e-6
GROUP_COLUMNS = 128
WORD_BITS = 32
EXPERTS_PER_TOKEN = 8

# Operands are sampled along "rows". A table has "slots" or "routes" there, and is never cut.
# An image is square: it has "side" twice, and "middle" pixels.
Axis = (
    Literal["rows", "middle", "cols", "2 * cols", "cols / 2", "cols / 4"]
    | Literal["groups", "words", "slots", "routes", "side"]
    | int
)

# Fills an empty tensor, or gives a view to take its place, given the length of a row.
Fill = Callable[[Tensor, int], Tensor]

Outputs = Tensor | tuple[Tensor, ...]


def normal(empty: Tensor, cols: int) -> Tensor:
    if empty.element_size() == 1:
        # PyTorch draws no 8-bit floats.
        return empty.copy_(torch.randn_like(empty, dtype=torch.bfloat16))
    return empty.normal_()


def any_column(empty: Tensor, cols: int) -> Tensor:
    return empty.random_(cols)


@dataclass(frozen=True)
class Operand:
    name: str
    axes: tuple[Axis, ...]
    # By default the cell's.
    dtype: torch.dtype | None = None
    fill: Fill = normal
    has_gradient: bool = True
    # For an output that is less exact than its dtype.
    tolerance: float | None = None
    # For a table that is written in place, the input that has each row's slot. Such a table is
    # both an input and an output.
    written_at: "Operand | None" = None

    def shape(self, rows: int, cols: int, middle: int = 1) -> tuple[int, ...]:
        sizes = {
            "rows": rows,
            "middle": middle,
            "cols": cols,
            "2 * cols": 2 * cols,
            "cols / 2": cols // 2,
            "cols / 4": cols // 4,
            "groups": -(-cols // GROUP_COLUMNS),
            "words": -(-cols // WORD_BITS),
            "slots": rows,
            "routes": rows * EXPERTS_PER_TOKEN,
            "side": isqrt(middle),
        }
        return tuple(axis if isinstance(axis, int) else sizes[axis] for axis in self.axes)

    def gradient(self) -> "Operand":
        return Operand(f"d{self.name}", self.axes, self.dtype)

    @property
    def is_matrix(self) -> bool:
        return self.axes == MATRIX

    @property
    def has_rows(self) -> bool:
        return "rows" in self.axes

    @property
    def row_axis(self) -> int:
        return self.axes.index("rows") if self.has_rows else 0


MATRIX: tuple[Axis, ...] = ("rows", "cols")
PER_ROW: tuple[Axis, ...] = ("rows",)
PER_COLUMN: tuple[Axis, ...] = ("cols",)

X = Operand("x", MATRIX)
Y = Operand("y", MATRIX)
WEIGHT = Operand("weight", PER_COLUMN)
TARGET = Operand("target", PER_ROW, torch.int64, any_column, has_gradient=False)


@dataclass(frozen=True)
class Operation:
    name: str
    # The first is a matrix.
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    # Takes the inputs. The peers round its results to the outputs' dtypes; the checks give it
    # float64, and do not round.
    pytorch: Callable[..., Outputs]
    # Takes the module rowjit.torch, and then the inputs.
    rowjit: Callable[..., Outputs]
    # A backward is timed alone. "with_gradient" is a loss and its gradient in one call.
    gradient_pass: Literal["backward", "with_gradient"] | None = "backward"
    # Inputs that the backward has no need to read.
    unread_by_backward: tuple[Operand, ...] = ()
    # Those that are measured beside rowjit.
    rivals: tuple[str, ...] = ("eager", "compile")
    # The float32 matrices that torch.compile is expected to keep between its kernels.
    temporaries: int = 1
    # Whether copy is its ceiling even where it writes no matrix.
    always_beside_copy: bool = False
    # Takes rows of the first input, and tells in which a maximum is tied. PyTorch shares its
    # gradient out there, and rowjit gives it to the first, so the checks leave those rows out.
    has_tie: Callable[[Tensor], Tensor] | None = None
    # Multiplies the tolerance of its gradients.
    gradient_slack: float = 1
    # Whether a selection promises its winners in order.
    sorts: bool = True
    # "ranged" is timed on a kernel that serves a range of widths. "swept" is not timed: it is
    # called at every width from half of the cell's to all of it, and its compiles are counted.
    widths: Literal["exact", "ranged", "swept"] = "exact"

    @property
    def selects(self) -> bool:
        """Whether it gives the columns of each row's largest elements."""
        return self.outputs[-1].dtype == torch.int64


def wide(tensor: Tensor) -> Tensor:
    """In float32, unless it is the float64 of a check."""
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def as_tuple(outputs: Outputs) -> tuple[Tensor, ...]:
    return (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)
