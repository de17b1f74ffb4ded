#!/usr/bin/env python3
"""Measures the host time of a small eager rms_norm call, rowjit's beside PyTorch's. Needs a GPU."""

import statistics
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F

import rowjit.torch

SHAPE = (8, 4096)
ROUNDS = 51
# Few enough that the stream's queue never fills, which would make the host wait for the GPU.
CALLS = 200

Norm = Callable[[torch.Tensor, list[int], torch.Tensor, float], torch.Tensor]


def microseconds_per_call(norm: Norm, x: torch.Tensor, weight: torch.Tensor) -> float:
    normalized_shape = [SHAPE[-1]]
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        norm(x, normalized_shape, weight, 1e-6)
    return (time.perf_counter() - start) / CALLS * 1e6


def main() -> None:
    x = torch.randn(SHAPE, dtype=torch.bfloat16, device="cuda")
    weight = torch.ones(SHAPE[-1], dtype=torch.bfloat16, device="cuda")
    norms: tuple[Norm, Norm] = (F.rms_norm, rowjit.torch.rms_norm)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, bf16 {SHAPE}")
    print(f"{'median us a call':<22}{'PyTorch':>9}{'rowjit':>9}{'ratio':>9}")
    for case, requires_grad in (("no gradient", False), ("recorded by autograd", True)):
        weight.requires_grad_(requires_grad)
        # Taking turns spreads any drift over both. The median drops the round that compiles.
        rounds = [[microseconds_per_call(norm, x, weight) for norm in norms] for _ in range(ROUNDS)]
        theirs, ours = map(statistics.median, zip(*rounds, strict=True))
        print(f"{case:<22}{theirs:9.2f}{ours:9.2f}{ours / theirs:9.2f}")


if __name__ == "__main__":
    main()
