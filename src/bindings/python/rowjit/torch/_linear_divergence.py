"""linear_kl_divergence and linear_js_divergence."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rowjit.torch._chunks import Projection, Result, run_in_chunks
from rowjit.torch._composite import Composite, Launch, differentiable
from rowjit.torch._context import is_recorded
from rowjit.torch._head_formulas import divergence_formula
from rowjit.torch._head_gradients import rounded_gradients, scaled_gradients, wanted_dtypes
from rowjit.torch._heads import (
    Head,
    check_chunk_rows,
    check_one_device,
    checked_head,
    checked_temperature,
)
from rowjit.torch._loss_options import cap_operand, check_reduction
from rowjit.torch._operand import as_number
from rowjit.torch._operator import Gradients, Outputs


class _Options(NamedTuple):
    """A `beta` of 0 stands for KL(p, q), and a cap of 0 for none."""

    beta: float
    temperature: float
    softcap: float
    other_softcap: float
    chunk_rows: int


def linear_kl_divergence(
    input: Tensor,
    linear_weight: Tensor,
    other: Tensor,
    other_weight: Tensor,
    *,
    linear_bias: Tensor | None = None,
    other_bias: Tensor | None = None,
    mask: Tensor | None = None,
    temperature: float = 1.0,
    softcap: float | None = None,
    other_softcap: float | None = None,
    reduction: str = "none",
    chunk_rows: int = 2048,
) -> Tensor:
    """`kl_divergence` of the logits of two heads, each as from `F.linear`.

    Those of at most `chunk_rows` rows exist at a time. A row where `mask` is false gives 0.
    """
    op = "linear_kl_divergence"
    heads = Head(input, linear_weight, linear_bias), Head(other, other_weight, other_bias)
    options = _checked_options(op, 0.0, temperature, softcap, other_softcap, chunk_rows)
    return _divergence(op, *heads, mask, reduction, options)


def linear_js_divergence(
    input: Tensor,
    linear_weight: Tensor,
    other: Tensor,
    other_weight: Tensor,
    *,
    linear_bias: Tensor | None = None,
    other_bias: Tensor | None = None,
    mask: Tensor | None = None,
    beta: float = 0.5,
    temperature: float = 1.0,
    softcap: float | None = None,
    other_softcap: float | None = None,
    reduction: str = "none",
    chunk_rows: int = 2048,
) -> Tensor:
    """`js_divergence` of the logits of two heads. The rest is as in `linear_kl_divergence`."""
    op = "linear_js_divergence"
    heads = Head(input, linear_weight, linear_bias), Head(other, other_weight, other_bias)
    options = _checked_options(op, beta, temperature, softcap, other_softcap, chunk_rows)
    return _divergence(op, *heads, mask, reduction, options)


def _checked_options(
    op: str,
    beta: float,
    temperature: float,
    softcap: float | None,
    other_softcap: float | None,
    chunk_rows: int,
) -> _Options:
    if not 0 <= beta <= 1:
        raise ValueError(f"{op}: beta is {beta}; it must be from 0 to 1")
    check_chunk_rows(op, chunk_rows)
    return _Options(
        as_number(op, "beta", beta),
        checked_temperature(op, temperature),
        as_number(op, "softcap", cap_operand(op, "softcap", softcap)),
        as_number(op, "other_softcap", cap_operand(op, "other_softcap", other_softcap)),
        chunk_rows,
    )


def _divergence(
    op: str, head: Head, other: Head, mask: Tensor | None, reduction: str, options: _Options
) -> Tensor:
    check_reduction(op, reduction)
    check_one_device(op, *head, *other, mask)
    head = checked_head(op, head)
    other = checked_head(op, other, ("other", "other_weight", "other_bias"))
    _check_pair(op, head, other, mask)

    is_summed = reduction != "none"
    # Without the loss scale, which comes later, float16 would lose the small gradients.
    is_early = is_summed and not any(
        each.x.dtype is torch.float16 and is_recorded(*each) for each in (head, other)
    )
    early = [is_early and is_recorded(each) for each in (*head, *other)]
    y = _linear_divergence(*head, *other, mask, is_summed, *early, *options)[0]
    return y / _counts(y, head.x.shape[:-1], mask).sum() if reduction == "mean" else y


def _counts(like: Tensor, rows: Sequence[int], mask: Tensor | None) -> Tensor:
    return like.new_ones(rows, dtype=torch.bool) if mask is None else mask


def _check_pair(op: str, head: Head, other: Head, mask: Tensor | None) -> None:
    rows = head.x.shape[:-1]
    if other.x.shape[:-1] != rows:
        raise ValueError(
            f"{op}: other has shape {tuple(other.x.shape)} and input {tuple(head.x.shape)}; "
            "they may differ only in the last axis"
        )
    if other.weight.shape[0] != head.weight.shape[0]:
        raise ValueError(
            f"{op}: other_weight has {other.weight.shape[0]} classes, and linear_weight has "
            f"{head.weight.shape[0]}"
        )
    if mask is not None and mask.dtype is not torch.bool:
        raise TypeError(f"{op}: mask is {mask.dtype}; it must be torch.bool")
    if mask is not None and mask.shape != rows:
        raise ValueError(f"{op}: mask has shape {tuple(mask.shape)}; it must have {tuple(rows)}")


def _divergences_and_gradients(launch: Launch, *arguments: Any) -> Outputs:
    """Returns the divergence of each row, then the gradients that `needs` asks for."""
    head, other = Head(*arguments[:3]), Head(*arguments[3:6])
    mask, dy, needs = arguments[6:9]
    options = _Options(*arguments[9:])
    kind = "kl" if options.beta == 0 else "reverse_kl" if options.beta == 1 else "js"
    has_caps = (bool(options.softcap), bool(options.other_softcap))
    optional = {
        "beta": options.beta if kind == "js" else 0,
        "x_softcap": options.softcap,
        "other_softcap": options.other_softcap,
    }
    numbers = {name: value for name, value in optional.items() if value}
    return run_in_chunks(
        launch,
        divergence_formula(kind, has_caps, (any(needs[:3]), any(needs[3:]))),
        [Projection("x", head, needs[:3]), Projection("other", other, needs[3:])],
        counts=mask,
        per_row={"mask": mask, "dy": dy},
        shared={"temperature": options.temperature, **numbers},
        results=[Result("y")],
        chunk_rows=options.chunk_rows,
    )


def _forward(launch: Launch, *arguments: Any) -> Outputs:
    tensors, is_summed, early, options = (
        arguments[:7],
        arguments[7],
        arguments[8:14],
        arguments[14:],
    )
    y, *gradients = _divergences_and_gradients(launch, *tensors, None, early, *options)
    return [y.sum() if is_summed else y, *gradients]


def _save(ctx: Any, arguments: Sequence[Any], outputs: Outputs) -> None:
    heads, mask, early = arguments[:6], arguments[6], arguments[8:14]
    ctx.needs, ctx.options = ctx.needs_input_grad[:6], arguments[14:]
    ctx.wanted, ctx.rows = wanted_dtypes(heads, ctx.needs), heads[0].shape[:-1]
    # In a traced graph, the forward may have expected other needs.
    ctx.has_gradients = tuple(early) == ctx.needs
    ctx.save_for_backward(*(outputs[1:] if ctx.has_gradients else heads), mask)


def _gradients(ctx: Any, dy: Tensor) -> Gradients:
    *saved, mask = ctx.saved_tensors
    if ctx.has_gradients:
        return scaled_gradients(saved, ctx.wanted, dy, _counts(dy, ctx.rows, mask))
    _, *gradients = _project_again(*saved, mask, dy.expand(ctx.rows), ctx.needs, *ctx.options)
    return rounded_gradients(gradients, ctx.wanted)


_TENSORS = (
    "Tensor x, Tensor weight, Tensor? bias, Tensor other, Tensor other_weight, "
    "Tensor? other_bias, Tensor? mask"
)
_OPTIONS = "float beta, float temperature, float softcap, float other_softcap, SymInt chunk_rows"
# torch.jit.trace takes no list of booleans.
_EARLY = ", ".join(f"bool is_early{i}" for i in range(6))
_project_again = Composite(
    "linear_divergence_backward",
    f"{_TENSORS}, Tensor dy, bool[] needs, {_OPTIONS}",
    _divergences_and_gradients,
)
_linear_divergence = differentiable(
    Composite("linear_divergence", f"{_TENSORS}, bool is_summed, {_EARLY}, {_OPTIONS}", _forward),
    _save,
    _gradients,
)
