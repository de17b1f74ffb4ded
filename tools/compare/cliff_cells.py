"""The cells of the cliffs suite."""

from cells import DTYPES, MIB, Cell
from cliff_operations import ROW_DATA

INPUT_BYTES = 256 * MIB

# Widths this far apart are aligned alike, in any dtype.
NEIGHBOUR_STEP = 16


def _large(op: str, cols: int, dtype: str = "bf16", middle: int = 1) -> Cell:
    return Cell(op, dtype, INPUT_BYTES // (cols * middle * DTYPES[dtype].itemsize), cols, middle)


def _backward(cell: Cell) -> Cell:
    return cell._replace(op=f"{cell.op}_backward")


def _both(op: str, cols: int, dtype: str = "bf16", middle: int = 1) -> tuple[Cell, Cell]:
    cell = _large(op, cols, dtype, middle)
    return cell, _backward(cell)


_SHORT = (
    _large("softmax_short", 2),
    *_both("softmax_short", 7),
    _large("softmax_short", 10, "f32"),
    *_both("softmax_short", 49),
    _large("softmax_short", 197),
    _large("layer_norm_short", 3),
    *_both("layer_norm_short", 24),
    _large("layer_norm_short", 256),
    _large("rms_norm_short", 8),
    *_both("rms_norm_short", 127),
    *_both("cross_entropy_short", 10),
    _large("cross_entropy_short", 101, "f32"),
)

_AXIS = (
    *_both("softmax_channels", 21, middle=128 * 128),
    _large("softmax_channels", 256, middle=7 * 7),
    _large("softmax_channels", 1000, "f32", middle=27 * 27),
    _large("cross_entropy_channels", 19, middle=128 * 128),
    *_both("cross_entropy_channels", 150, middle=27 * 27),
    *_both("layer_norm_permuted", 96, middle=56 * 56),
    _large("layer_norm_permuted", 768, middle=7 * 7),
    _large("softmax_first_axis", 64),
    *_both("softmax_first_axis", 4096),
    _large("softmax_first_axis", 65536),
    *_both("logsumexp_first_axis", 256),
    _large("logsumexp_first_axis", 16384, "f32"),
    *_both("softmax_transposed", 128),
    _large("layer_norm_transposed", 1024),
)

_HUGE = (
    *_both("softmax_huge", 1 << 27),
    _large("softmax_huge", 1 << 25, "f32"),
    *_both("rms_norm_huge", 1 << 25),
    _large("logsumexp_huge", 1 << 27),
    _large("argmax_huge", 1 << 26, "f32"),
    _large("top_50_huge", 1 << 27),
)

_MISALIGNED = (
    _large("softmax_but_first", 50256),
    *_both("layer_norm_but_first", 4096),
    _large("softmax_but_last", 50256),
    _backward(_large("cross_entropy_but_last", 50256)),
    _large("softmax_but_last_token", 50257, middle=127),
    _large("softmax_odd", 50257),
    _backward(_large("rms_norm_odd", 50257)),
    _large("layer_norm_odd", 50257),
    _large("cross_entropy_odd", 50257),
    *_both("softmax_length", 32768),
)

_TOPK = (
    Cell("top_2048_unsorted", "f32", 32, 131072),
    _large("top_1024_unsorted", 131072),
    *(_large(f"top_1024_{data}", 131072) for data in ROW_DATA),
    *(Cell(f"top_50_{data}", "f32", 32, 131072) for data in ROW_DATA),
)

_EXACT = (_large("softmax_exact", 1600), *_both("softmax_exact", 2601))

# A process keeps a width's own kernel once it has it, so a range is timed on the next width.
EXACT_OF_RANGED = {
    _large(cell.op.replace("exact", "ranged"), cell.cols + NEIGHBOUR_STEP): cell for cell in _EXACT
}

# The ranged cells are last, because a range that they start would serve later cells too.
CLIFF_CELLS = (
    *_SHORT,
    *_AXIS,
    *_HUGE,
    *_MISALIGNED,
    *_TOPK,
    Cell("softmax_swept", "bf16", 256, 3000),
    *_EXACT,
    *EXACT_OF_RANGED,
)

CLIFF_QUICK = tuple({cell.operation.name: cell for cell in CLIFF_CELLS}.values())
