"""The operations and shapes that are measured."""

from collections.abc import Iterable, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

import torch

from cliff_operations import CLIFFS
from formula_operations import FORMULAS
from fused_operations import FUSED
from operation import Operand, Operation
from plain_operations import PLAIN
from selection_operations import ROUTERS, SAMPLERS
from step_operations import STEPS

DTYPES = {"bf16": torch.bfloat16, "f32": torch.float32}

MIB = 1 << 20
GIB = 1 << 30


def _forward(operations: Iterable[Operation]) -> dict[str, Operation]:
    return {operation.name: operation for operation in operations}


def _backward(operations: Iterable[Operation]) -> dict[str, Operation]:
    return {f"{each.name}_{each.gradient_pass}": each for each in operations if each.gradient_pass}


_ALL = (*PLAIN, *FUSED, *FORMULAS, *SAMPLERS, *ROUTERS.values(), *STEPS, *CLIFFS)

# By the names that cells have for them.
DEFINITIONS = _forward(_ALL) | _backward(_ALL)

FORWARD = tuple(_forward(PLAIN))
BACKWARD = tuple(_backward(PLAIN))
OPERATIONS = FORWARD + BACKWARD


class Cell(NamedTuple):
    op: str
    dtype: str
    rows: int
    cols: int
    # An axis between those two: the tokens of a sample, the heads of a token, or pixels.
    middle: int = 1

    def __str__(self) -> str:
        return f"{self.op} {self.dtype} {self.sizes}"

    @property
    def sizes(self) -> tuple[int, ...]:
        x = self.operation.inputs[0]
        if "cols" in x.axes[:-1]:
            return self.shape_of(x)
        return (self.rows, self.cols) if self.middle == 1 else (self.rows, self.middle, self.cols)

    @property
    def operation(self) -> Operation:
        return DEFINITIONS[self.op]

    @property
    def is_forward(self) -> bool:
        return self.op == self.operation.name

    @property
    def is_loss_with_gradient(self) -> bool:
        """Such a call may overwrite x."""
        return not self.is_forward and self.operation.gradient_pass == "with_gradient"

    @property
    def upstream(self) -> list[Operand]:
        """The outputs' gradients, which a backward is given."""
        return [] if self.is_forward else _gradients(self.operation.outputs)

    @property
    def results(self) -> list[Operand]:
        """What the timed call returns."""
        if self.is_forward:
            return list(self.operation.outputs)
        losses = self.operation.outputs if self.is_loss_with_gradient else ()
        return [*losses, *_gradients(self.operation.inputs)]

    def dtype_of(self, operand: Operand) -> torch.dtype:
        return operand.dtype or DTYPES[self.dtype]

    def shape_of(self, operand: Operand) -> tuple[int, ...]:
        return operand.shape(self.rows, self.cols, self.middle)

    def bytes_of(self, operand: Operand) -> int:
        return prod(self.shape_of(operand)) * self.dtype_of(operand).itemsize

    @property
    def matrix_elements(self) -> int:
        return prod(self.shape_of(self.operation.inputs[0]))

    @property
    def matrix_bytes(self) -> int:
        return self.bytes_of(self.operation.inputs[0])

    @property
    def bytes_moved(self) -> int:
        """Each input and output byte once. Statistics that a contender saves do not count."""
        read = [operand for operand in self.operation.inputs if not operand.written_at]
        if not self.is_forward and not self.is_loss_with_gradient:
            unread = self.operation.unread_by_backward
            read = [operand for operand in read if operand not in unread] + self.upstream
        return sum(map(self.bytes_of, read + self.results))

    @property
    def is_small(self) -> bool:
        """Whether a call fits in a Hopper GPU's L2 cache with room to spare."""
        return self.bytes_moved <= 33 * MIB


def _gradients(operands: Iterable[Operand]) -> list[Operand]:
    return [operand.gradient() for operand in operands if operand.has_gradient]


# The shapes of QuACK's published plots.
GRID = (*((32768, 256 << step) for step in range(9)), (16384, 131072), (8192, 262144))
HIDDEN_SIZES = (768, 896, 2048, 2304, 2880, 3584, 4096, 5120, 5376, 7168, 8192, 16384)
VOCABULARIES = (32000, 50257, 128256, 129280, 151936, 201088, 202048, 256000, 262208)


def _cells(
    ops: Iterable[str], rows: Iterable[int], cols: Iterable[int], dtype: str = "bf16"
) -> list[Cell]:
    return [Cell(op, dtype, *shape) for op, *shape in product(ops, rows, cols)]


def _grid(ops: Iterable[str], shapes: Iterable[tuple[int, int]], dtype: str = "bf16") -> list[Cell]:
    return [Cell(op, dtype, *shape) for op, shape in product(ops, shapes)]


# One step of decoding: the softmax that samples a token, and a layer's norm.
DECODE = (
    *_cells(["softmax"], (1, 32), [128256], "f32"),
    *_cells(["rms_norm"], (1, 32), [4096]),
)

QUICK = (
    *DECODE,
    *_cells(FORWARD, [4096], [128256]),
    *_cells(BACKWARD[:3], [8192], [4096]),
    Cell("cross_entropy_with_gradient", "bf16", 8192, 262144),
    Cell("cross_entropy_with_gradient", "bf16", 32, 50257),
    Cell("layer_norm_backward", "bf16", 512, 768),
    Cell("layer_norm", "f32", 512, 768),
    Cell("cross_entropy", "bf16", 32, 32000),
)


def default_cells() -> list[Cell]:
    """A spread over the shapes that people run. A run that is cut short loses the last ones."""
    batches = (1, 32, 512, 4096)
    cells = [
        *DECODE,
        *_grid(FORWARD, GRID),
        *_grid(BACKWARD, GRID[::2]),
        # Small batches.
        *_cells(["rms_norm"], (1, 8, 32, 128, 512, 2048, 4096), [4096]),
        *_cells(["softmax"], (1, 8, 32, 128, 512), [128256], "f32"),
        *_cells(["rms_norm"], batches, (128, 896, 2880, 7168, 16384)),
        *_cells(["layer_norm"], batches, (768, 4096, 8192)),
        *_cells(["softmax"], (1, 32), (32000, 50257, 262208), "f32"),
        *_cells(["softmax"], (1, 32, 512), (32000, 151936)),
        *_cells(["cross_entropy"], (1, 32, 512), (32000, 128256, 262208)),
        # Prefill and training.
        *_cells(FORWARD[:3], [4096], [128256]),
        *_cells(["cross_entropy"], [4096], VOCABULARIES),
        *_cells(["softmax"], [4096], (32000, 50257, 151936, 201088, 262208)),
        *_cells(["rms_norm"], [16384], HIDDEN_SIZES),
        *_cells(["rms_norm", "rms_norm_backward"], [65536], (128, 896, 4096)),
        *_cells(["layer_norm", "layer_norm_backward"], [16384], (768, 2304, 5120)),
        *_cells(["rms_norm_backward"], [8192], (2048, 2880, 3584, 5376, 7168, 8192)),
        *_cells(["cross_entropy_with_gradient"], [4096], (32000, 50257, 128256, 151936, 202048)),
        *_cells(["softmax_backward"], [4096], (50257, 128256)),
        # Backward with few rows.
        *_cells(["rms_norm_backward"], (1, 32, 512, 4096), [4096]),
        *_cells(["layer_norm_backward"], (512, 4096), (768, 4096)),
        *_cells(["softmax_backward"], (32, 512), (4096, 128256)),
        *_cells(["cross_entropy_with_gradient"], (32, 512), (50257, 128256)),
        # float32 with many rows.
        *_grid(["softmax"], GRID[1::2], "f32"),
        *_cells(FORWARD, [4096], [128256], "f32"),
        *_cells(["rms_norm", "layer_norm", *BACKWARD[:3]], [16384], [4096], "f32"),
        Cell("cross_entropy_with_gradient", "f32", 4096, 128256),
    ]
    return list(dict.fromkeys(cells))


# Each is 1 GiB in bf16, or a little more.
FUSED_SHAPES = ((131072, 4096), (10752, 50257), (4096, 131072))


def fused_cells(
    shapes: Sequence[tuple[int, int]] = FUSED_SHAPES, routed_rows: Sequence[int] = (1, 512, 16384)
) -> list[Cell]:
    """The fused operations, the example formulas and the selections."""
    return [
        *_cells(_forward(SAMPLERS), (1, 32), [128256], "f32"),
        *(
            Cell(router.name, "f32", rows, experts)
            for experts, router in ROUTERS.items()
            for rows in routed_rows
        ),
        *_grid(_forward(FUSED + FORMULAS), shapes),
        *_grid(_backward(FUSED + FORMULAS), shapes),
    ]


FUSED_QUICK = tuple(fused_cells(FUSED_SHAPES[:1], routed_rows=[512]))

# Each is rows, columns and any middle axis, and makes a first input of 256 to 576 MiB in bf16.
_DIFFUSION_SHAPES = ((1024, 1152, 256), (16, 3072, 4096))
_ATTENTION_SHAPES = ((262144, 128, 8), (65536, 128, 32))
STEP_SHAPES: dict[str, Sequence[tuple[int, ...]]] = {
    "adaln": _DIFFUSION_SHAPES,
    "gated_adaln": _DIFFUSION_SHAPES,
    "swiglu_fp8": ((65536, 2048), (8192, 14336)),
    "norm_rotary_cache": _ATTENTION_SHAPES,
    "partial_rotary": _ATTENTION_SHAPES,
    "interleaved_rotary": _ATTENTION_SHAPES,
    "combine_experts": ((16384, 2048), (4096, 7168)),
    "grammar_bitmask": ((2048, 128256),),
    "router": ((524288, 256),),
    "grouped_router": ((524288, 256),),
}


def step_cells(shapes_of_each: int | None = None) -> list[Cell]:
    """The example formulas that are steps of a model, each forward and then backward."""
    return [
        Cell(op, "bf16", *shape)
        for step in STEPS
        for shape in STEP_SHAPES[step.name][:shapes_of_each]
        for op in _forward([step]) | _backward([step])
    ]


def select(
    cells: Sequence[Cell],
    ops: Sequence[str] = (),
    dtypes: Sequence[str] = (),
    rows: Sequence[int] = (),
    cols: Sequence[int] = (),
) -> list[Cell]:
    """The cells that pass every filter. All four together name cells, listed or not.

    A cell that is named takes each middle axis that its operation is listed with.
    """
    filters = (ops, dtypes, rows, cols)
    if all(filters):
        middles = {op: [cell.middle for cell in cells if cell.op == op] or [1] for op in ops}
        named = (Cell(*fields) for fields in product(ops, dtypes, rows, cols))
        cells = [cell._replace(middle=middle) for cell in named for middle in middles[cell.op]]
    return [
        cell
        for cell in dict.fromkeys(cells)
        if all(not kept or field in kept for field, kept in zip(cell[:4], filters, strict=True))
    ]
