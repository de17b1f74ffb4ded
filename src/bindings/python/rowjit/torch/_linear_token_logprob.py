"""linear_token_logprob."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rowjit.torch._chunks import Projection, Result, run_in_chunks
from rowjit.torch._composite import Composite, Launch, differentiable
from rowjit.torch._cross_entropy import check_targets
from rowjit.torch._head_formulas import token_logprob_formula, token_logprob_gradient_formula
from rowjit.torch._head_gradients import rounded_gradients, wanted_dtypes
from rowjit.torch._heads import (
    Head,
    check_chunk_rows,
    check_one_device,
    checked_head,
    checked_temperature,
)
from rowjit.torch._loss_options import cap_operand
from rowjit.torch._operand import as_number
from rowjit.torch._operator import Gradients, Outputs

_NAME = "linear_token_logprob"
_RESULTS = (Result("logprob"), Result("entropy"), Result("top_token", torch.int64, if_ignored=-1))


class LinearTokenLogprob(NamedTuple):
    logprob: Tensor
    entropy: Tensor
    top_token: Tensor


class _Options(NamedTuple):
    ignore_index: int
    temperature: float
    softcap: float  # 0 for none
    logit_scale: float
    is_float32: bool
    chunk_rows: int

    def numbers(self) -> dict[str, object]:
        return {
            "ignore_index": self.ignore_index,
            "temperature": self.temperature,
            "logit_scale": self.logit_scale,
            **({"x_softcap": self.softcap} if self.softcap else {}),
        }


def linear_token_logprob(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    temperature: float = 1.0,
    softcap: float | None = None,
    logit_scale: float = 1.0,
    ignore_index: int | None = -100,
    head_dtype: torch.dtype | None = None,
    chunk_rows: int = 2048,
) -> LinearTokenLogprob:
    """`token_logprob` of `F.linear(input, linear_weight, linear_bias)`, and the likeliest token.

    The logits are scaled, capped, and then divided by the temperature. Those of at most
    `chunk_rows` rows exist at a time. An ignored row gives 0, 0 and -1.
    """
    if head_dtype not in (None, torch.float32):
        raise ValueError(f"{_NAME}: head_dtype is {head_dtype}; it must be torch.float32, or None")
    options = _Options(
        as_number(_NAME, "ignore_index", -100 if ignore_index is None else ignore_index),
        checked_temperature(_NAME, temperature),
        as_number(_NAME, "softcap", cap_operand(_NAME, "softcap", softcap)),
        as_number(_NAME, "logit_scale", logit_scale),
        head_dtype is not None,
        chunk_rows,
    )
    check_targets(_NAME, target, input.shape[:-1], None)
    check_chunk_rows(_NAME, chunk_rows)
    check_one_device(_NAME, input, linear_weight, linear_bias, target)
    head = Head(input, linear_weight, linear_bias)
    head = checked_head(_NAME, head, is_float32=options.is_float32)
    return LinearTokenLogprob(*_token_logprob(*head, target, *options))


def _forward(
    launch: Launch, x: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor, *rest: Any
) -> Outputs:
    options = _Options(*rest)
    return run_in_chunks(
        launch,
        token_logprob_formula(bool(options.softcap)),
        [Projection("x", Head(x, weight, bias), (False, False, False), options.is_float32)],
        counts=target != options.ignore_index,
        per_row={"target": target},
        shared=options.numbers(),
        results=_RESULTS,
        chunk_rows=options.chunk_rows,
    )


def _backward(
    launch: Launch,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    dlogprob: Tensor | None,
    dentropy: Tensor | None,
    needs: Sequence[bool],
    *rest: Any,
) -> Outputs:
    options = _Options(*rest)
    return run_in_chunks(
        launch,
        token_logprob_gradient_formula(bool(options.softcap), dentropy is not None),
        [Projection("x", Head(x, weight, bias), needs, options.is_float32)],
        counts=target != options.ignore_index,
        per_row={"target": target, "dlogprob": dlogprob, "dentropy": dentropy},
        shared=options.numbers(),
        results=(),
        chunk_rows=options.chunk_rows,
    )


def _save(ctx: Any, arguments: Sequence[Any], outputs: Outputs) -> None:
    ctx.needs, ctx.options = ctx.needs_input_grad[:3], arguments[4:]
    ctx.wanted = wanted_dtypes(arguments[:3], ctx.needs)
    ctx.save_for_backward(*arguments[:4])


def _gradients(ctx: Any, dlogprob: Tensor | None, dentropy: Tensor | None) -> Gradients:
    gradients = _project_again(*ctx.saved_tensors, dlogprob, dentropy, ctx.needs, *ctx.options)
    return rounded_gradients(gradients, ctx.wanted)


_TENSORS = "Tensor x, Tensor weight, Tensor? bias, Tensor target"
_OPTIONS = (
    "int ignore_index, float temperature, float softcap, float logit_scale, bool is_float32, "
    "SymInt chunk_rows"
)
_project_again = Composite(
    f"{_NAME}_backward",
    f"{_TENSORS}, Tensor? dlogprob, Tensor? dentropy, bool[] needs, {_OPTIONS}",
    _backward,
)
_token_logprob = differentiable(
    Composite(_NAME, f"{_TENSORS}, {_OPTIONS}", _forward), _save, _gradients, count=2
)
