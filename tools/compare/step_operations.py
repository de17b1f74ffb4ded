"""The example formulas that are steps of a model, and each written in PyTorch.

Arithmetic is float32. Parts are rounded before they are joined, so that torch.compile has no
reason to store them wide.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from formula_operations import call_of_example
from fused_operations import E4M3, LARGEST_E4M3
from operation import (
    EPS,
    EXPERTS_PER_TOKEN,
    GROUP_COLUMNS,
    MATRIX,
    PER_COLUMN,
    PER_ROW,
    WEIGHT,
    WORD_BITS,
    Axis,
    Operand,
    Operation,
    Outputs,
    Y,
    wide,
)

# The length of a sequence. Every listed cell has more tokens, so it reads all of each table.
POSITIONS = 8192

# DeepSeek-V3's.
EXPERT_GROUPS = 8
OPEN_GROUPS = 4
ROUTED_SCALING = 2.5


def adaln(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    normalized = F.layer_norm(wide(x), x.shape[-1:], eps=EPS)
    return normalized * (1 + wide(scale)[:, None]) + wide(shift)[:, None]


def gated_adaln(x: Tensor, branch: Tensor, gate: Tensor, shift: Tensor, scale: Tensor) -> Outputs:
    residual = wide(x) + wide(gate)[:, None] * wide(branch)
    return residual, adaln(residual, shift, scale)


def _swiglu_by_group(x: Tensor) -> Tensor:
    gate, up = x.chunk(2, -1)
    return (F.silu(wide(gate)) * wide(up)).view(len(x), -1, GROUP_COLUMNS)


def _has_tied_scale(x: Tensor) -> Tensor:
    """Or so nearly tied that float32 may not tell."""
    first, second = _swiglu_by_group(x).abs().topk(2).values.unbind(-1)
    return (first - second <= 1e-6 * first).any(-1)


def swiglu_fp8(x: Tensor) -> Outputs:
    h = _swiglu_by_group(x)
    scale = h.abs().amax(-1).clamp(min=1e-10) / LARGEST_E4M3
    return scale, (h / scale[..., None]).flatten(1)


def _rotate(
    a: Tensor, b: Tensor, position: Tensor, cosine: Tensor, sine: Tensor, dtype: torch.dtype
) -> list[Tensor]:
    a, b, c, s = wide(a), wide(b), cosine[position, None], sine[position, None]
    return [(a * c - b * s).to(dtype), (b * c + a * s).to(dtype)]


def norm_rotary_cache(
    k: Tensor,
    weight: Tensor,
    position: Tensor,
    cosine: Tensor,
    sine: Tensor,
    slot: Tensor,
    cache: Tensor,
) -> Tensor:
    a, b = F.rms_norm(wide(k), list(weight.shape), wide(weight), EPS).chunk(2, -1)
    cache[slot] = torch.cat(_rotate(a, b, position, cosine, sine, cache.dtype), -1)
    return cache


def partial_rotary(x: Tensor, position: Tensor, cosine: Tensor, sine: Tensor) -> Tensor:
    quarter = x.shape[-1] // 4
    a, b, rest = x.split_with_sizes([quarter, quarter, 2 * quarter], -1)
    return torch.cat([*_rotate(a, b, position, cosine, sine, x.dtype), rest], -1)


def interleaved_rotary(x: Tensor, position: Tensor, cosine: Tensor, sine: Tensor) -> Tensor:
    a, b = x.view(*x.shape[:-1], -1, 2).unbind(-1)
    return torch.stack(_rotate(a, b, position, cosine, sine, x.dtype), -1).flatten(-2)


def combine_experts(x: Tensor, slot: Tensor, weight: Tensor) -> Tensor:
    return (weight[..., None] * torch.where(slot[..., None] >= 0, x[slot], 0)).sum(1)


def grammar_bitmask(logits: Tensor, mask: Tensor) -> Tensor:
    shifts = torch.arange(WORD_BITS, dtype=mask.dtype, device=mask.device)
    bits = (mask[..., None] >> shifts & 1).flatten(1)[:, : logits.shape[-1]]
    return logits.masked_fill(bits == 0, -torch.inf)


def _route(score: Tensor, merit: Tensor) -> tuple[Tensor, Tensor]:
    experts = merit.topk(EXPERTS_PER_TOKEN).indices
    chosen = score.gather(-1, experts)
    return experts, chosen / chosen.sum(-1, keepdim=True)


def router(logits: Tensor, bias: Tensor) -> Outputs:
    score = wide(logits).sigmoid()
    return _route(score, score + bias)


def grouped_router(logits: Tensor, bias: Tensor) -> Outputs:
    score = wide(logits).sigmoid()
    biased = (score + bias).view(len(logits), EXPERT_GROUPS, -1)
    merit = biased.topk(2, sorted=False).values.sum(-1)
    best = merit.topk(OPEN_GROUPS, sorted=False).indices
    is_closed = torch.ones_like(merit, dtype=torch.bool).scatter(-1, best, False)
    experts, weights = _route(
        score, biased.masked_fill(is_closed[..., None], -torch.inf).flatten(1)
    )
    return experts, weights * ROUTED_SCALING


def _whole_sequences(empty: Tensor, cols: int) -> Tensor:
    return torch.arange(len(empty), out=empty).remainder_(POSITIONS)


def _permutation(empty: Tensor, cols: int) -> Tensor:
    return empty.copy_(torch.randperm(empty.numel(), device=empty.device).view_as(empty))


def _random_bits(empty: Tensor, cols: int) -> Tensor:
    return empty.random_(-(1 << 31), 1 << 31)


def _small(empty: Tensor, cols: int) -> Tensor:
    return empty.normal_(std=0.1)


def _step(
    pytorch: Callable[..., Outputs],
    inputs: tuple[Operand, ...],
    *outputs: Operand,
    unread_by_backward: tuple[Operand, ...] = (),
) -> Operation:
    """The file has the name of `pytorch`."""
    name = pytorch.__name__
    return Operation(
        name,
        inputs,
        outputs,
        pytorch,
        call_of_example(name, inputs),
        unread_by_backward=unread_by_backward,
        rivals=("compile",),
        temporaries=2,
        always_beside_copy=True,
    )


def _angles(width: Axis) -> tuple[Operand, ...]:
    return (
        Operand("position", PER_ROW, torch.int64, _whole_sequences, has_gradient=False),
        Operand("cosine", (POSITIONS, width), has_gradient=False),
        Operand("sine", (POSITIONS, width), has_gradient=False),
    )


STACK: tuple[Axis, ...] = ("rows", "middle", "cols")
PER_CHOICE: tuple[Axis, ...] = ("rows", EXPERTS_PER_TOKEN)

STACKED_X = Operand("x", STACK)
STACKED_Y = Operand("y", STACK)
SHIFT = Operand("shift", MATRIX)
SCALE = Operand("scale", MATRIX)

SLOT = Operand("slot", PER_ROW, torch.int64, _permutation, has_gradient=False)
CACHE = Operand("cache", ("slots", "middle", "cols"), written_at=SLOT)

EXPERT_WEIGHT = Operand("weight", PER_CHOICE, torch.float32)
LOGITS = Operand("logits", MATRIX)
# In float32, as models keep it. That also parts equal logits, whose order PyTorch does not fix.
BIAS = Operand("bias", PER_COLUMN, torch.float32, _small, has_gradient=False)
CHOICES = (
    Operand("experts", PER_CHOICE, torch.int64, has_gradient=False),
    Operand("weights", PER_CHOICE, torch.float32),
)

STEPS = (
    _step(adaln, (STACKED_X, SHIFT, SCALE), STACKED_Y, unread_by_backward=(SHIFT,)),
    _step(
        gated_adaln,
        (STACKED_X, Operand("branch", STACK), Operand("gate", MATRIX), SHIFT, SCALE),
        Operand("residual", STACK),
        STACKED_Y,
        unread_by_backward=(SHIFT,),
    ),
    # The gradient of y is drawn in e4m3. Autograd would convert any other with a kernel of its own.
    replace(
        _step(
            swiglu_fp8,
            (Operand("x", ("rows", "2 * cols")),),
            Operand("scale", ("rows", "groups"), torch.float32),
            Operand("y", MATRIX, E4M3),
        ),
        has_tie=_has_tied_scale,
    ),
    _step(
        norm_rotary_cache,
        (
            Operand("k", STACK),
            WEIGHT,
            *_angles("cols / 2"),
            SLOT,
            replace(CACHE, has_gradient=False),
        ),
        CACHE,
    ),
    _step(
        partial_rotary,
        (STACKED_X, *_angles("cols / 4")),
        STACKED_Y,
        unread_by_backward=(STACKED_X,),
    ),
    _step(
        interleaved_rotary,
        (STACKED_X, *_angles("cols / 2")),
        STACKED_Y,
        unread_by_backward=(STACKED_X,),
    ),
    _step(
        combine_experts,
        (
            Operand("x", ("routes", "cols"), has_gradient=False),
            Operand("slot", PER_CHOICE, torch.int32, _permutation, has_gradient=False),
            EXPERT_WEIGHT,
        ),
        Y,
        unread_by_backward=(EXPERT_WEIGHT,),
    ),
    _step(
        grammar_bitmask,
        (LOGITS, Operand("mask", ("rows", "words"), torch.int32, _random_bits, has_gradient=False)),
        Y,
        unread_by_backward=(LOGITS,),
    ),
    _step(router, (LOGITS, BIAS), *CHOICES),
    _step(grouped_router, (LOGITS, BIAS), *CHOICES),
)
