"""What is measured, each within a process of its own."""

import gc
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch

import rowjit.torch
from training.models import Workload, random_tokens, text_batches
from training.variants import VARIANTS

_WARM_UP_PASSES = 3
_LEAST_PASSES = 10
_LEAST_SECONDS = 1.5
_LEARNING_RATE = 1e-4
_RISING_STEPS = 20


class Step(NamedTuple):
    milliseconds: float
    peak_gib: float
    loss: float


def release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def _median_milliseconds(run: Callable[[], object]) -> float:
    for _ in range(_WARM_UP_PASSES):
        run()
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    seconds: list[float] = []
    while len(seconds) < _LEAST_PASSES or sum(seconds) < _LEAST_SECONDS:
        start = time.perf_counter()
        run()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds) * 1e3


def compile_kernels(workload: Workload, variant: str) -> None:
    """Two layers need the same kernels as all of them, and leave room for other processes."""
    _, loss_of = VARIANTS[variant](workload._replace(layers=2))
    loss_of(random_tokens(workload)).backward()  # type: ignore[no-untyped-call]


def step(workload: Workload, variant: str, profiles: bool) -> Step:
    """Of a forward and a backward. The memory is that of weights, gradients and activations."""
    (model, loss_of), tokens = VARIANTS[variant](workload), random_tokens(workload)

    def run() -> torch.Tensor:
        model.zero_grad()
        loss = loss_of(tokens)
        loss.backward()  # type: ignore[no-untyped-call]
        return loss

    result = Step(
        _median_milliseconds(run), torch.cuda.max_memory_allocated() / 2**30, run().item()
    )
    if profiles:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            run().item()
        events = sorted(profile.key_averages(), key=lambda each: -each.device_time_total)
        for each in (each for each in events if each.device_time_total >= 50):
            print(f"{each.device_time_total / 1e3:9.2f} ms {each.count:5} {each.key[:120]}")
    return result


def linear_loss(workload: Workload) -> dict[float, float]:
    """Milliseconds of a forward and a backward, by the share of targets that is ignored."""
    hidden, classes = workload.sizes["hidden_size"], workload.sizes["vocab_size"]
    target = random_tokens(workload).flatten()
    x, weight = (
        (torch.randn(rows, hidden, device="cuda") * scale).bfloat16().requires_grad_()
        for rows, scale in ((len(target), 1.0), (classes, 0.02))
    )

    def time_of(share: float) -> float:
        kept = target.masked_fill(torch.randperm(len(target)).cuda() < share * len(target), -100)
        return _median_milliseconds(
            lambda: torch.autograd.grad(
                rowjit.torch.linear_cross_entropy(x, weight, kept), (x, weight)
            )
        )

    return {share: time_of(share) for share in (0.0, 0.75)}


def loss_curve(workload: Workload, variant: str, steps: int) -> list[float]:
    model, loss_of = VARIANTS[variant](workload)
    optimizer = torch.optim.AdamW(model.parameters(), lr=_LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 0.05, total_iters=_RISING_STEPS)
    losses = []
    for tokens in text_batches(workload, steps):
        optimizer.zero_grad()
        loss = loss_of(tokens)
        loss.backward()  # type: ignore[no-untyped-call]
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    return losses
