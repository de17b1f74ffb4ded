"""Functions that are made of others. Each rounds where PyTorch's own does."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rowjit.torch._fuse.refusal import Refusal
from rowjit.torch._fuse.rules.spellings import COMPOSITES, spelled
from rowjit.torch._norm import DEFAULT_RMS_EPS

_composite = partial(spelled, table=COMPOSITES)


def _affine(y: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    y = y if weight is None else y * weight.float()
    return y if bias is None else y + bias.float()


def _last_axes(x: Tensor, shape: Sequence[int]) -> tuple[int, ...]:
    # The comparison ties the trace to these sizes, so a call with others is refused in its turn.
    assert x.shape[-len(shape) :] == tuple(shape)
    return tuple(range(-len(shape), 0))


@_composite()
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    x, dims = input.float(), _last_axes(input, normalized_shape)
    rstd = torch.rsqrt(x.var(dims, correction=0, keepdim=True) + eps)
    return _affine((x - x.mean(dims, keepdim=True)) * rstd, weight, bias)


@_composite()
def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    x, dims = input.float(), _last_axes(input, normalized_shape)
    eps = DEFAULT_RMS_EPS if eps is None else eps
    return _affine(x * torch.rsqrt(x.square().mean(dims, keepdim=True) + eps), weight, None)


@_composite()
def normalize(input: Tensor, p: float = 2, dim: Any = 1, eps: float = 1e-12) -> Tensor:
    norm: Tensor = torch.linalg.vector_norm(input, p, dim, keepdim=True)
    return input / norm.clamp_min(eps)


@_composite()
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    def unit(x: Tensor) -> Tensor:
        norm: Tensor = torch.linalg.vector_norm(x, dim=dim, keepdim=True)
        # PyTorch hides the bound from autograd.
        return x / (norm - norm.detach() + norm.detach().clamp_min(eps))

    return (unit(x1.expand_as(x1 * x2)) * unit(x2.expand_as(x1 * x2))).sum(dim)


@_composite()
def rtruediv(input: Tensor, other: Any) -> Any:
    return input.reciprocal() * other


@_composite()
def glu(input: Tensor, dim: int = -1) -> Tensor:
    value, gate = input.float().chunk(2, dim)
    return value * gate.sigmoid()


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


@_composite()
def nll_loss(
    input: Tensor, target: Tensor, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    dim, counts = min(1, input.dim() - 1), target != ignore_index
    picked = input.gather(dim, torch.where(counts, target, 0).unsqueeze(dim)).squeeze(dim)
    losses = torch.where(counts, -picked.float(), 0)
    return (
        losses.sum() / counts.float().sum() if reduction == "mean" else _reduced(losses, reduction)
    )


@_composite()
def cross_entropy(
    input: Tensor,
    target: Tensor,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    if label_smoothing != 0:
        raise Refusal("cannot be fused with label_smoothing; rowjit.torch.cross_entropy has that")
    dim = min(1, input.dim() - 1)
    if target.is_floating_point():
        return _reduced(-(input.log_softmax(dim) * target).sum(dim), reduction)
    return nll_loss(input.log_softmax(dim), target, ignore_index, reduction)


@_composite()
def kl_div(
    input: Tensor, target: Tensor, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    if log_target:
        terms = target.exp() * (target - input)
    else:
        terms = torch.xlogy(target, target) - target * input
    return terms.sum() / input.shape[0] if reduction == "batchmean" else _reduced(terms, reduction)


@_composite()
def mse_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    return _reduced((input - target).square(), reduction)


@_composite()
def l1_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    return _reduced((input - target).abs(), reduction)


@_composite()
def binary_cross_entropy_with_logits(
    input: Tensor, target: Tensor, reduction: str = "mean"
) -> Tensor:
    return _reduced((1 - target) * input - torch.nn.functional.logsigmoid(input), reduction)


@_composite()
def roll(input: Tensor, shifts: int, dims: int) -> Tensor:
    kept = -shifts % input.shape[dims]
    return torch.cat(input.split([kept, input.shape[dims] - kept], dims)[::-1], dims)  # type: ignore[no-untyped-call]
