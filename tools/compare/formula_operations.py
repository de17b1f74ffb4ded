"""The manual's example formulas, which rowjit has not built in, and each written in PyTorch."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor

from operation import MATRIX, PER_ROW, TARGET, Operand, Operation, Outputs, X, Y, any_column, wide

EXAMPLES = Path(__file__).resolve().parents[2] / "docs" / "examples" / "formulas"


def l2_normalize(x: Tensor) -> Tensor:
    return x / x.square().sum(-1, keepdim=True).sqrt().clamp(min=1e-12)


def z_score(x: Tensor) -> Tensor:
    return (x - x.mean(-1, keepdim=True)) / x.var(-1, correction=0, keepdim=True).sqrt()


def min_max(x: Tensor) -> Tensor:
    low = x.min(-1, keepdim=True).values
    return (x - low) / (x.max(-1, keepdim=True).values - low)


def cosine_similarity(a: Tensor, b: Tensor) -> Tensor:
    lengths = a.square().sum(-1).sqrt() * b.square().sum(-1).sqrt()
    return (a * b).sum(-1) / lengths.clamp(min=1e-8)


def focal_loss(x: Tensor, target: Tensor) -> Outputs:
    counts = target >= 0
    logprob = x.gather(-1, target.clamp(min=0)[:, None]).squeeze(-1) - x.logsumexp(-1)
    loss = torch.where(counts, -(1 - logprob.exp()).square() * logprob, 0)
    return loss, loss.sum() / counts.sum()


def sink_softmax(x: Tensor, sink: Tensor, position: Tensor) -> Tensor:
    columns = torch.arange(x.shape[-1], device=x.device)
    logits = torch.where(columns <= position[:, None], x, -torch.inf)
    peak = logits.max(-1, keepdim=True).values
    terms = (logits - peak).exp()
    return terms / (terms.sum(-1, keepdim=True) + (sink[:, None] - peak).exp())


@cache
def _load(api: ModuleType, name: str) -> Callable[..., Outputs]:
    function: Callable[..., Outputs] = api.formula(EXAMPLES / f"{name}.row")
    return function


def call_of_example(name: str, inputs: tuple[Operand, ...]) -> Callable[..., Outputs]:
    """An operation's `rowjit`, for the file of this name."""

    def rowjit(api: ModuleType, *tensors: Tensor) -> Outputs:
        named = {operand.name: each for operand, each in zip(inputs, tensors, strict=True)}
        return _load(api, name)(**named)

    return rowjit


def _example(
    formula: Callable[..., Outputs], inputs: tuple[Operand, ...], *outputs: Operand
) -> Operation:
    """The file has the name of `formula`."""

    def pytorch(*tensors: Tensor) -> Outputs:
        return formula(*(wide(each) if each.is_floating_point() else each for each in tensors))

    name = formula.__name__
    return Operation(name, inputs, outputs, pytorch, call_of_example(name, inputs))


FORMULAS = (
    _example(l2_normalize, (X,), Y),
    _example(z_score, (X,), Y),
    _example(min_max, (X,), Y),
    _example(
        cosine_similarity,
        (Operand("a", MATRIX), Operand("b", MATRIX)),
        Operand("y", PER_ROW, torch.float32),
    ),
    # As in training, the backward starts from the mean alone.
    _example(
        focal_loss,
        (X, TARGET),
        Operand("loss", PER_ROW, torch.float32, has_gradient=False),
        Operand("total", (), torch.float32),
    ),
    _example(
        sink_softmax,
        (
            X,
            Operand("sink", PER_ROW, torch.float32),
            Operand("position", PER_ROW, torch.int64, any_column, has_gradient=False),
        ),
        Y,
    ),
)
