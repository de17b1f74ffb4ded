"""Each formula of docs/examples/formulas in plain PyTorch, with inputs for it."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F

import rowjit.torch as rj
from support import DEVICE, randn, targets, tensor

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples" / "formulas"


def example(name):
    return rj.formula(EXAMPLES / f"{name}.row")


def focal_loss(x, target):
    logprob = -F.cross_entropy(x, target, reduction="none")
    loss = -((1 - logprob.exp()) ** 2) * logprob
    return loss, loss.sum() / (target >= 0).sum()


def sink_softmax(x, sink, position):
    is_future = torch.arange(x.shape[-1], device=DEVICE) > position[..., None]
    logits = torch.cat([x.masked_fill(is_future, -math.inf), sink[..., None]], -1)
    return logits.softmax(-1)[..., :-1]


def min_max(x):
    low, high = x.min(-1, keepdim=True).values, x.max(-1, keepdim=True).values
    return (x - low) / (high - low)


def adaln(x, shift, scale):
    return F.layer_norm(x, x.shape[-1:], eps=1e-6) * (1 + scale[:, None]) + shift[:, None]


def gated_adaln(x, branch, gate, shift, scale):
    residual = x + gate[:, None] * branch
    return residual, adaln(residual, shift, scale)


def turned(real, imaginary, position, cosine, sine):
    angle = torch.complex(cosine.double(), sine.double())[position, None]
    return torch.complex(real, imaginary) * angle


def interleaved_rotary(x, **angles):
    return torch.view_as_real(turned(*x.unflatten(-1, (-1, 2)).unbind(-1), **angles)).flatten(-2)


def rotary(x, **angles):
    z = turned(*x.chunk(2, -1), **angles)
    return torch.cat([z.real, z.imag], -1)


def partial_rotary(x, **angles):
    first, rest = x.chunk(2, -1)
    return torch.cat([rotary(first, **angles), rest], -1)


def norm_rotary_cache(k, weight, slot, cache, **angles):
    rows = rotary(F.rms_norm(k, weight.shape, weight, 1e-6), **angles)
    is_inside = (slot >= 0) & (slot < len(cache))
    return cache.double().index_put((slot[is_inside],), rows[is_inside])


def combine_experts(x, slot, weight):
    return torch.einsum("te,tec->tc", weight * (slot >= 0), x.double()[slot.clamp(min=0)])


def grammar_bitmask(logits, mask):
    bits = mask[..., None] >> torch.arange(32, device=DEVICE) & 1
    return logits.masked_fill(bits.flatten(-2)[..., : logits.shape[-1]] == 0, -math.inf)


def router(logits, bias):
    experts = (logits.sigmoid() + bias).topk(8).indices
    return experts, F.normalize(logits.sigmoid().gather(-1, experts), 1, -1)


def grouped_router(logits, bias):
    merit = (logits.sigmoid() + bias).unflatten(-1, (8, -1)).topk(2).values.sum(-1)
    penalty = torch.full_like(merit, -math.inf).scatter(-1, merit.topk(4).indices, 0)
    experts, weights = router(logits, bias + penalty.repeat_interleave(len(bias) // 8, -1))
    return experts, 2.5 * weights


def swiglu_fp8(x):
    """Unrounded."""
    gate, up = x.chunk(2, -1)
    groups = (F.silu(gate) * up).split(128, -1)
    scales = [each.abs().amax(-1, keepdim=True).clamp(min=1e-10) / 448 for each in groups]
    scaled = [each / scale for each, scale in zip(groups, scales, strict=True)]
    return torch.cat(scales, -1), torch.cat(scaled, -1)


def angles(pairs, tokens=5):
    angle = torch.randn(9, pairs, device=DEVICE)
    position = torch.randint(9, (tokens,), device=DEVICE)
    return {"position": position, "cosine": angle.cos(), "sine": angle.sin()}


def floats(**shapes):
    return {name: randn(*shape) for name, shape in shapes.items()}


def int32(low, high, *shape):
    return torch.randint(low, high, shape, device=DEVICE).int()


class Case(NamedTuple):
    reference: Callable
    inputs: Callable  # those that require a gradient get theirs checked


MATRIX = (6, 77)
# With as many samples as tokens, the shapes cannot tell which axis an operand has.
TOKENS, SAMPLES = (3, 3, 40), (3, 40)
CASES = {
    "adaln": Case(adaln, lambda: floats(x=TOKENS, shift=SAMPLES, scale=SAMPLES)),
    "combine_experts": Case(
        combine_experts,
        lambda: {"x": randn(11, 40).detach(), "slot": int32(-2, 11, 5, 8), "weight": randn(5, 8)},
    ),
    "cosine_similarity": Case(
        lambda a, b: F.cosine_similarity(a, b, -1), lambda: floats(a=MATRIX, b=MATRIX)
    ),
    "focal_loss": Case(focal_loss, lambda: floats(x=MATRIX) | {"target": targets(77, 6)}),
    "gated_adaln": Case(
        gated_adaln,
        lambda: floats(x=TOKENS, branch=TOKENS, gate=SAMPLES, shift=SAMPLES, scale=SAMPLES),
    ),
    "gated_rms_norm": Case(
        lambda x, gate, weight: F.rms_norm(x, (77,), weight, 1e-6) * F.silu(gate),
        lambda: floats(x=MATRIX, gate=MATRIX, weight=(77,)),
    ),
    "grammar_bitmask": Case(
        grammar_bitmask, lambda: floats(logits=MATRIX) | {"mask": int32(-(2**31), 2**31, 6, 3)}
    ),
    "grouped_router": Case(
        grouped_router, lambda: floats(logits=(6, 40)) | {"bias": randn(40).detach()}
    ),
    "interleaved_rotary": Case(interleaved_rotary, lambda: floats(x=(5, 5, 24)) | angles(12)),
    "l2_normalize": Case(lambda x: F.normalize(x, dim=-1), lambda: floats(x=MATRIX)),
    "min_max": Case(min_max, lambda: floats(x=MATRIX)),
    "norm_rotary_cache": Case(
        norm_rotary_cache,
        lambda: {
            **floats(k=(5, 5, 24), weight=(24,)),
            **angles(12),
            "slot": tensor([6, -1, 0, 7, 3]),
            "cache": randn(7, 5, 24).detach(),
        },
    ),
    "partial_rotary": Case(partial_rotary, lambda: floats(x=(5, 5, 24)) | angles(6)),
    "router": Case(router, lambda: floats(logits=MATRIX) | {"bias": randn(77).detach()}),
    "sink_softmax": Case(
        sink_softmax,
        lambda: floats(x=MATRIX, sink=(6,)) | {"position": tensor([0, 1, 30, 64, 76, 99])},
    ),
    "swiglu_fp8": Case(swiglu_fp8, lambda: floats(x=(3, 2 * 300))),
    "z_score": Case(lambda x: F.layer_norm(x, (77,), eps=0), lambda: floats(x=MATRIX)),
}
