"""Operations that are built into rowjit, and that take several of PyTorch's."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from operation import (
    EPS,
    GROUP_COLUMNS,
    MATRIX,
    PER_ROW,
    TARGET,
    WEIGHT,
    Operand,
    Operation,
    Outputs,
    X,
    Y,
    wide,
)

E4M3 = torch.float8_e4m3fn
LARGEST_E4M3 = torch.finfo(E4M3).max
SMALLEST_SCALE = torch.finfo(torch.float32).tiny


def _rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return F.rms_norm(wide(x), list(weight.shape), wide(weight), EPS)


def _quantize_rows(y: Tensor) -> tuple[Tensor, Tensor]:
    scale = (y.abs().amax(-1) / LARGEST_E4M3).clamp(min=SMALLEST_SCALE)
    return y / scale[..., None], scale


def _quantize_groups(y: Tensor) -> tuple[Tensor, Tensor]:
    rows, cols = y.shape
    padding = -cols % GROUP_COLUMNS
    padded = F.pad(y, (0, padding)) if padding else y
    values, scale = _quantize_rows(padded.view(rows, -1, GROUP_COLUMNS))
    return values.flatten(1)[:, :cols], scale


def _quantized_rms_norm(scale: str) -> Operation:
    by_group = scale == "group"
    quantize = _quantize_groups if by_group else _quantize_rows

    def pytorch(x: Tensor, residual: Tensor, weight: Tensor) -> Outputs:
        total = x + residual
        return *quantize(_rms_norm(total, weight)), total

    return Operation(
        f"add_rms_norm_e4m3_{scale}",
        (X, Operand("residual", MATRIX), WEIGHT),
        (
            Operand("values", MATRIX, E4M3),
            # It is fitted to a sum that was rounded, as the check's is not.
            Operand(
                "scale", ("rows", "groups") if by_group else PER_ROW, torch.float32, tolerance=1e-2
            ),
            Operand("sum", MATRIX),
        ),
        pytorch,
        rowjit=lambda api, x, residual, weight: api.quantized_rms_norm(
            x, weight, EPS, dtype=E4M3, scale=scale, residual=residual
        ),
        gradient_pass=None,
    )


def _masked_softmax(x: Tensor, temperature: Tensor, mask: Tensor, length: Tensor) -> Tensor:
    logits = wide(x) / temperature[:, None] + mask
    columns = torch.arange(x.shape[-1], device=x.device)
    return torch.where(columns < length[:, None], logits, -torch.inf).softmax(-1)


def _token_logprob(x: Tensor, target: Tensor) -> Outputs:
    log_p = wide(x).log_softmax(-1)
    return log_p.gather(-1, target[:, None]).squeeze(-1), -(log_p.exp() * log_p).sum(-1)


def _kl_divergence(x: Tensor, other: Tensor) -> Tensor:
    log_p, log_q = wide(x).log_softmax(-1), wide(other).log_softmax(-1)
    return (log_p.exp() * (log_p - log_q)).sum(-1)


def _js_divergence(x: Tensor, other: Tensor) -> Tensor:
    log_p, log_q = wide(x).log_softmax(-1), wide(other).log_softmax(-1)
    p, q = log_p.exp(), log_q.exp()
    log_mixture = ((p + q) / 2).log()
    return ((p * (log_p - log_mixture)).sum(-1) + (q * (log_q - log_mixture)).sum(-1)) / 2


def _mild_temperature(empty: Tensor, cols: int) -> Tensor:
    return empty.uniform_(1, 2)


def _a_tenth_masked(empty: Tensor, cols: int) -> Tensor:
    return empty.bernoulli_(0.9).log_()


def _at_least_half(empty: Tensor, cols: int) -> Tensor:
    return empty.random_(cols // 2 + 1, cols + 1)


# These keep each probability small. Near 1, a backward from a rounded y would fail its check.
TEMPERATURE = Operand("temperature", PER_ROW, torch.float32, _mild_temperature, has_gradient=False)
MASK = Operand("mask", MATRIX, fill=_a_tenth_masked, has_gradient=False)
LENGTH = Operand("length", PER_ROW, torch.int64, _at_least_half, has_gradient=False)

_divergence = partial(
    Operation,
    inputs=(X, Operand("other", MATRIX)),
    # It is a difference of logarithms that are up to 100 times as large.
    outputs=(Operand("y", PER_ROW, torch.float32, tolerance=1e-3),),
)

FUSED = (
    _quantized_rms_norm("row"),
    _quantized_rms_norm("group"),
    Operation(
        "gated_rms_norm",
        (X, Operand("gate", MATRIX), WEIGHT),
        (Y,),
        pytorch=lambda x, gate, weight: _rms_norm(x, weight) * F.silu(wide(gate)),
        rowjit=lambda api, x, gate, weight: api.gated_rms_norm(x, gate, weight, EPS),
    ),
    Operation(
        "masked_softmax",
        (X, TEMPERATURE, MASK, LENGTH),
        (Y,),
        pytorch=_masked_softmax,
        rowjit=lambda api, x, temperature, mask, length: api.softmax(
            x, -1, temperature=temperature, mask=mask, length=length
        ),
        unread_by_backward=(MASK,),
    ),
    Operation(
        "token_logprob",
        (X, TARGET),
        (Operand("logprob", PER_ROW, torch.float32), Operand("entropy", PER_ROW, torch.float32)),
        pytorch=_token_logprob,
        rowjit=lambda api, x, target: api.token_logprob(x, target),
    ),
    _divergence(
        "kl_divergence",
        pytorch=_kl_divergence,
        rowjit=lambda api, x, other: api.kl_divergence(x, other),
    ),
    _divergence(
        "js_divergence",
        pytorch=_js_divergence,
        rowjit=lambda api, x, other: api.js_divergence(x, other),
    ),
)
