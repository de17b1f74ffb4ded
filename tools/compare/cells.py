"""The operations and shapes that are measured."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

FORWARD = ("softmax", "rms_norm", "layer_norm", "cross_entropy")
BACKWARD = (
    "softmax_backward",
    "rms_norm_backward",
    "layer_norm_backward",
    "cross_entropy_with_gradient",
)
OPERATIONS = FORWARD + BACKWARD
ELEMENT_BYTES = {"bf16": 2, "f32": 4}

MIB = 1 << 20
GIB = 1 << 30


class Cell(NamedTuple):
    op: str
    dtype: str
    rows: int
    cols: int

    def __str__(self) -> str:
        return f"{self.op} {self.dtype} ({self.rows}, {self.cols})"

    @property
    def forward_op(self) -> str:
        return FORWARD[OPERATIONS.index(self.op) % len(FORWARD)]

    @property
    def parameter_count(self) -> int:
        """How many of a weight and a bias the operation has."""
        return {"rms_norm": 1, "layer_norm": 2}.get(self.forward_op, 0)

    @property
    def matrix_bytes(self) -> int:
        return self.rows * self.cols * ELEMENT_BYTES[self.dtype]

    @property
    def bytes_moved(self) -> int:
        """Each input and output byte once. Statistics that a contender saves do not count."""
        vector_bytes = self.cols * ELEMENT_BYTES[self.dtype]
        if self.forward_op == "cross_entropy":
            targets_and_losses = self.rows * (8 + 4)
            return self.matrix_bytes * (1 if self.op in FORWARD else 2) + targets_and_losses
        if self.op in FORWARD:
            return 2 * self.matrix_bytes + self.parameter_count * vector_bytes
        # A norm's backward reads the weight, and writes a gradient for each parameter.
        vectors = self.parameter_count + 1 if self.parameter_count else 0
        return 3 * self.matrix_bytes + vectors * vector_bytes

    @property
    def is_small(self) -> bool:
        """Whether a call fits in a Hopper GPU's L2 cache with room to spare."""
        return self.bytes_moved <= 33 * MIB

    @property
    def overwrites_input(self) -> bool:
        return self.op == "cross_entropy_with_gradient"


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


def select(
    cells: Iterable[Cell],
    ops: Sequence[str] = (),
    dtypes: Sequence[str] = (),
    rows: Sequence[int] = (),
    cols: Sequence[int] = (),
) -> list[Cell]:
    """The cells that pass every filter. All four together name cells, listed or not."""
    filters = (ops, dtypes, rows, cols)
    if all(filters):
        cells = (Cell(*fields) for fields in product(ops, dtypes, rows, cols))
    return [
        cell
        for cell in dict.fromkeys(cells)
        if all(not kept or field in kept for field, kept in zip(cell, filters, strict=True))
    ]
