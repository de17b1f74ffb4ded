"""The memory system's own speed: a copy of x, and a kernel that only reads it."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from operands import Call, Operands

# Four 16-byte loads for each thread.
WARPS = 8
BLOCK_WORDS = WARPS * 32 * 4 * 4

# Triton loads whole vectors under a mask only if the bound is a multiple of this.
WORD_MULTIPLE = 16


@triton.jit  # type: ignore[misc]
def read_kernel(words: tl.tensor, sums: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr) -> None:
    block = tl.program_id(0).to(tl.int64)
    offsets = block * BLOCK + tl.arange(0, BLOCK)
    # Storing one word for each block keeps the loads alive.
    tl.store(sums + block, tl.sum(tl.load(words + offsets, mask=offsets < count, other=0)))


def _dense(x: Tensor) -> Tensor:
    """As many elements as x has, from the start of its storage, since x may be a slice."""
    return x.as_strided([x.numel()], [1], 0)


def bind_copy(operands: Operands) -> Call:
    x = _dense(operands.x)
    return lambda: [x.clone()]


def bind_read(operands: Operands) -> Call:
    data = _dense(operands.x).view(torch.uint8)
    count = len(data) // (4 * WORD_MULTIPLE) * WORD_MULTIPLE
    words = data[: 4 * count].view(torch.int32)
    blocks = triton.cdiv(count, BLOCK_WORDS)

    def call() -> list[Tensor]:
        sums = words.new_empty(blocks)
        read_kernel[(blocks,)](words, sums, count, BLOCK=BLOCK_WORDS, num_warps=WARPS)
        return [sums]

    return call
