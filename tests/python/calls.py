"""A call of every function, each on a matrix x, beside the same in PyTorch."""

from typing import NamedTuple

import torch
import torch.nn.functional as F

import rowjit.torch as rj
from support import DEVICE

COLS = 8
ROW_FORMULA = rj.formula("in x[rows, cols], t[rows]: i64, w[cols]\nout y = x * w - pick(x, t)")
SUM_FORMULA = rj.formula(
    "in x[rows, cols], w[cols]\nout y = sum_rows(sum(x * w)) / (1 + mean_rows(sum(x * x)))"
)
NAMED_FORMULA = rj.formula(
    "in x[rows, heads, cols], t[rows, heads]: i64, w[cols], codes[entries, cols]\n"
    "out y[heads, rows, cols / 2] = (x * w * codes[t])[::2]"
)


class Inputs(NamedTuple):
    x: torch.Tensor
    other: torch.Tensor
    weight: torch.Tensor
    target: torch.Tensor
    head: torch.Tensor


def inputs(*rows):
    def randn(*shape):
        return torch.randn(shape, device=DEVICE, requires_grad=True)

    target = torch.randint(COLS, rows, device=DEVICE)
    return Inputs(randn(*rows, COLS), randn(*rows, COLS), randn(COLS), target, randn(COLS, COLS))


def picked(x, target):
    return x.gather(-1, target.unsqueeze(-1)).squeeze(-1)


def surprisal(x, target):
    return -picked(x.log_softmax(-1), target)


def kl(x, other):
    return (x.softmax(-1) * (x.log_softmax(-1) - other.log_softmax(-1))).sum(-1)


def dequantized(result):
    return result.values.float() * result.scale.unsqueeze(-1)


def rounded_to_int8(y):
    scale = y.abs().amax(-1, keepdim=True) / 127
    return ((y / scale).round() * scale).detach()


def rotated(x, cos, sin):
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


def classes_second(x):
    return x.movedim(-1, 1)


CALLS = {
    "softmax": (lambda a: rj.softmax(a.x, -1), lambda a: a.x.softmax(-1)),
    "softmax along the first axis": (lambda a: rj.softmax(a.x, 0), lambda a: a.x.softmax(0)),
    "masked log_softmax": (
        lambda a: rj.log_softmax(a.x, -1, mask=a.other, temperature=a.target + 1.0),
        lambda a: (a.x / (a.target.unsqueeze(-1) + 1) + a.other).log_softmax(-1),
    ),
    "logsumexp": (lambda a: rj.logsumexp(a.x, -1), lambda a: a.x.logsumexp(-1)),
    "logsumexp over two axes": (
        lambda a: rj.logsumexp(a.x, (-2, -1)),
        lambda a: a.x.logsumexp((-2, -1)),
    ),
    "layer_norm over two axes": (
        lambda a: rj.layer_norm(a.x, a.x.shape[-2:]),
        lambda a: F.layer_norm(a.x, a.x.shape[-2:]),
    ),
    "rms_norm": (
        lambda a: rj.rms_norm(a.x, (COLS,), a.weight),
        lambda a: F.rms_norm(a.x, (COLS,), a.weight),
    ),
    "layer_norm with a residual": (
        lambda a: rj.layer_norm(a.x, (COLS,), a.weight, a.weight, residual=a.other)[0],
        lambda a: F.layer_norm(a.x + a.other, (COLS,), a.weight, a.weight),
    ),
    "normalize": (lambda a: rj.normalize(a.x, 3, -1), lambda a: F.normalize(a.x, 3, -1)),
    "gated_rms_norm": (
        lambda a: rj.gated_rms_norm(a.x, a.other, a.weight),
        lambda a: F.rms_norm(a.x, (COLS,), a.weight, 1e-6) * F.silu(a.other),
    ),
    "swiglu": (lambda a: rj.swiglu(a.x, a.other), lambda a: F.silu(a.x) * a.other),
    "rotary": (
        lambda a: rj.rotary(a.x, a.other.detach()[..., :4], a.weight.detach()[:4]),
        lambda a: rotated(a.x, a.other.detach()[..., :4], a.weight.detach()[:4]),
    ),
    "quantized_rms_norm": (
        lambda a: dequantized(rj.quantized_rms_norm(a.x, a.weight, dtype=torch.int8)),
        lambda a: rounded_to_int8(F.rms_norm(a.x, (COLS,), a.weight)),
    ),
    "cross_entropy": (
        lambda a: rj.cross_entropy(classes_second(a.x), a.target),
        lambda a: surprisal(a.x, a.target).mean(),
    ),
    "cross_entropy of probabilities": (
        lambda a: rj.cross_entropy(classes_second(a.x), classes_second(a.other.exp())),
        lambda a: -(a.other.exp() * a.x.log_softmax(-1)).sum(-1).mean(),
    ),
    "cross_entropy_with_gradient": (
        lambda a: rj.cross_entropy_with_gradient(a.x, a.target, reduction="none")[0],
        lambda a: surprisal(a.x, a.target).detach(),
    ),
    "linear_cross_entropy": (
        lambda a: rj.linear_cross_entropy(a.x, a.head, a.target),
        lambda a: surprisal(F.linear(a.x, a.head), a.target).mean(),
    ),
    "linear_token_logprob": (
        lambda a: rj.linear_token_logprob(a.x, a.head, a.target).logprob,
        lambda a: -surprisal(F.linear(a.x, a.head), a.target),
    ),
    "linear_kl_divergence": (
        lambda a: rj.linear_kl_divergence(a.x, a.head, a.other, a.head, reduction="mean"),
        lambda a: kl(F.linear(a.x, a.head), F.linear(a.other, a.head)).mean(),
    ),
    "token_logprob": (
        lambda a: rj.token_logprob(a.x, a.target).logprob,
        lambda a: -surprisal(a.x, a.target),
    ),
    "kl_divergence": (lambda a: rj.kl_divergence(a.x, a.other), lambda a: kl(a.x, a.other)),
    "topk": (lambda a: rj.topk(a.x, 3).values, lambda a: a.x.topk(3).values),
    "argmax": (lambda a: rj.argmax(a.x, -1).float(), lambda a: a.x.argmax(-1).float()),
    "formula": (
        lambda a: ROW_FORMULA(x=a.x, t=a.target, w=a.weight),
        lambda a: a.x * a.weight - picked(a.x, a.target).unsqueeze(-1),
    ),
    "formula with named axes": (
        lambda a: NAMED_FORMULA(x=a.x, t=a.target, w=a.weight, codes=a.head.detach()),
        lambda a: (a.x * a.weight * a.head.detach()[a.target])[..., ::2].movedim(-2, 0),
    ),
    "formula with sums": (
        lambda a: SUM_FORMULA(x=a.x, w=a.weight),
        lambda a: (a.x * a.weight).sum() / (1 + (a.x * a.x).sum(-1).mean()),
    ),
}


def with_gradients(y, given):
    """y, and the gradient of a function of it for each input that it depends on."""
    if not y.requires_grad:
        return [y]
    leaves = [each for each in given if each.requires_grad]
    gradients = torch.autograd.grad(y.sin().sum(), leaves, allow_unused=True)
    return [y, *(gradient for gradient in gradients if gradient is not None)]
