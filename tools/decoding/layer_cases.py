"""The memory-bound steps of a decoder layer, in bfloat16, each beside plain PyTorch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import rowjit.torch as rj
from decoding.case import FLASHINFER, OURS, PYTORCH, Bound, Case, flashinfer

HIDDEN = (4096, 7168)
HADAMARD_WIDTHS = (128, 4096, 32768)
Q_HEADS, KV_HEADS, HEAD = 32, 8, 128
POSITIONS, PAGE = 4096, 16
TOP_EXPERTS = 8
FP8 = torch.float8_e4m3fn

SCALINGS: dict[str, dict[str, Any]] = {
    "row": {"scale": "row"},
    "group": {"scale": "group"},
    "column-major": {"scale": "group", "column_major": True, "power_of_two": True, "floor": 1e-4},
}


def _randn(device: str, *shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device=device)


def _pytorch_quantize(y: Tensor, options: dict[str, Any]) -> tuple[Tensor, Tensor]:
    groups = y.view(len(y), -1, 128 if options["scale"] == "group" else y.shape[-1])
    scale = groups.abs().amax(-1, keepdim=True).float().clamp(min=options.get("floor", 1e-10)) / 448
    if "power_of_two" in options:
        scale = scale.log2().ceil().exp2()
    values = (groups / scale).to(FP8).flatten(-2)
    return values, scale[..., 0].T.contiguous().T if "column_major" in options else scale


def _quantize(cols: int, options: dict[str, Any], tokens: int, device: str) -> Bound:
    x = _randn(device, tokens, cols)
    calls = {
        OURS: lambda call: rj.quantize(x, **options),
        PYTORCH: lambda call: _pytorch_quantize(x, options),
    }
    return Bound(calls, (x,))


def _norm(cols: int, options: dict[str, Any] | None, tokens: int, device: str) -> Bound:
    x, stream = _randn(device, 2, tokens, cols)
    weight = _randn(device, cols)
    residual: dict[str, Any] = {"residual": stream, "inplace_residual": True}

    def ours(call: int) -> Any:
        if options is None:
            return rj.rms_norm(x, (cols,), weight, 1e-6, **residual)
        return rj.quantized_rms_norm(x, weight, 1e-6, **residual, **options)

    def theirs(call: int) -> Any:
        y = F.rms_norm(stream.add_(x), (cols,), weight, 1e-6)
        return y if options is None else _pytorch_quantize(y, options)

    return Bound({OURS: ours, PYTORCH: theirs}, (x, stream))


def _swiglu(cols: int, options: dict[str, Any], tokens: int, device: str) -> Bound:
    packed = _randn(device, tokens, 2 * cols)
    gate, up = packed.chunk(2, -1)
    calls = {
        OURS: lambda call: rj.quantized_swiglu(packed, **options),
        PYTORCH: lambda call: _pytorch_quantize(F.silu(gate) * up, options),
    }
    return Bound(calls, (packed,))


def _combine(cols: int, tokens: int, device: str) -> Bound:
    x = _randn(device, tokens * TOP_EXPERTS, cols)
    slot = torch.randperm(len(x), device=device).view(tokens, -1).int()
    weight = torch.rand(slot.shape, device=device)
    calls = {
        OURS: lambda call: rj.combine_experts(x, slot, weight),
        PYTORCH: lambda call: (weight[:, None].to(x.dtype) @ x[slot])[:, 0],
    }
    return Bound(calls, (x,))


def _hadamard_matrix(size: int, device: str) -> Tensor:
    matrix, step = torch.ones(1, 1), torch.tensor([[1.0, 1.0], [1.0, -1.0]]) / 2**0.5
    while len(matrix) < size:
        matrix = torch.kron(matrix, step)
    return matrix.to(device, torch.bfloat16)


def _hadamard(width: int, options: dict[str, Any] | None, tokens: int, device: str) -> Bound:
    """The narrowest turns each head of a token."""
    cols = max(width, HIDDEN[0])
    x, group = _randn(device, tokens, cols), width if width < cols else None
    inner, outer = _hadamard_matrix(128, device), _hadamard_matrix(width // 128, device)

    def ours(call: int) -> Any:
        if options is None:
            return rj.hadamard(x, group)
        return rj.quantized_hadamard(x, group, **options)

    def theirs(call: int) -> Any:
        y = x.view(-1, len(outer), 128) @ inner
        y = (outer @ y if len(outer) > 1 else y).view(x.shape)
        return y if options is None else _pytorch_quantize(y, options)

    return Bound({OURS: ours, PYTORCH: theirs}, (x,))


def _merge(tokens: int, device: str) -> Bound:
    a, b = _randn(device, 2, tokens, Q_HEADS, HEAD)
    a_lse, b_lse = torch.randn(2, tokens, Q_HEADS, device=device)

    def theirs(call: int) -> Any:
        share = (b_lse - a_lse).sigmoid()[..., None].to(a.dtype)
        return a.lerp(b, share), a_lse.logaddexp(b_lse)

    calls = {
        OURS: lambda call: rj.merge_attention(a, a_lse, b, b_lse),
        PYTORCH: theirs,
        FLASHINFER: lambda call: flashinfer().merge_state(a, a_lse, b, b_lse),
    }
    return Bound(calls, (a, a_lse, b, b_lse))


def _rotary(cache_dtype: torch.dtype, inplace: bool, tokens: int, device: str) -> Bound:
    qkv = _randn(device, tokens, Q_HEADS + 2 * KV_HEADS, HEAD)
    q_weight, k_weight = _randn(device, 2, HEAD)
    angles = 6 * torch.rand(POSITIONS, HEAD // 2, device=device)
    cos, sin = angles.cos(), angles.sin()
    position = torch.arange(tokens, device=device) % POSITIONS
    pages = tokens // PAGE + 1
    slot = torch.randperm(pages * PAGE, device=device)[:tokens]
    k_cache, v_cache = _randn(device, 2, pages, PAGE, KV_HEADS, HEAD).to(cache_dtype)
    scale = torch.ones((), device=device) if cache_dtype == FP8 else None

    def ours(call: int) -> Any:
        return rj.norm_rotary_cache(
            qkv,
            position,
            cos,
            sin,
            q_heads=Q_HEADS,
            kv_heads=KV_HEADS,
            q_weight=q_weight,
            k_weight=k_weight,
            slot=slot,
            k_cache=k_cache,
            v_cache=v_cache,
            k_scale=scale,
            v_scale=scale,
            inplace=inplace,
        )

    def theirs(call: int) -> Any:
        c, s = cos[position, None].to(qkv.dtype), sin[position, None].to(qkv.dtype)

        def turned(x: Tensor, weight: Tensor) -> Tensor:
            a, b = F.rms_norm(x, (HEAD,), weight, 1e-6).chunk(2, -1)
            return torch.cat([a * c - b * s, b * c + a * s], -1)

        q, k, v = torch.split(qkv, [Q_HEADS, KV_HEADS, KV_HEADS], 1)
        q, k = turned(q, q_weight), turned(k, k_weight)
        for cache, x in ((k_cache, k), (v_cache, v)):
            stored = x if scale is None else (x / scale).to(FP8)
            cache.flatten(0, 1).view(torch.uint8)[slot] = stored.view(torch.uint8)
        return q, k

    cached_bytes = 2 * tokens * KV_HEADS * HEAD * cache_dtype.itemsize
    return Bound({OURS: ours, PYTORCH: theirs}, (qkv,), cached_bytes)


def _each_scaling(name: str, bind: Callable[..., Bound], widths: tuple[int, ...]) -> list[Case]:
    return [
        Case(f"{name} {cols}, {scaling}", partial(bind, cols, options))
        for cols in widths
        for scaling, options in SCALINGS.items()
    ]


LAYER_CASES = [
    *(Case(f"rms_norm {cols}, residual in place", partial(_norm, cols, None)) for cols in HIDDEN),
    *_each_scaling("quantize", _quantize, HIDDEN),
    *_each_scaling("quantized_rms_norm", _norm, HIDDEN),
    *_each_scaling("quantized_swiglu", _swiglu, HIDDEN),
    *(Case(f"combine_experts {cols}", partial(_combine, cols)) for cols in HIDDEN),
    Case("norm_rotary_cache bf16", partial(_rotary, torch.bfloat16, False)),
    Case("norm_rotary_cache bf16, in place", partial(_rotary, torch.bfloat16, True)),
    Case("norm_rotary_cache fp8", partial(_rotary, FP8, False)),
    Case("merge_attention", _merge),
    *(Case(f"hadamard {each}", partial(_hadamard, each, None)) for each in HADAMARD_WIDTHS),
    *_each_scaling("quantized_hadamard", _hadamard, HADAMARD_WIDTHS),
]
