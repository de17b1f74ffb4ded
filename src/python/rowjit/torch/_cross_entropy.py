"""cross_entropy."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rowjit.torch._launch import (
    MAX_AXES,
    Launch,
    dense_rows,
    empty_matrix,
    empty_per_row,
    optional_dense_rows,
)
from rowjit.torch._loss_options import LOSS_PARAMETERS, LossOptions, loss_options
from rowjit.torch._operator import (
    Call,
    Gradients,
    Operator,
    Outputs,
    differentiable,
    is_recorded,
    result_dtype,
)


def loss_inputs(
    x: Tensor, target: Tensor, class_weight: Tensor | None, options: Sequence[Any]
) -> dict[str, object]:
    tensors = {"x": x, "target": target, "class_weight": optional_dense_rows(class_weight)}
    return {**tensors, **LossOptions(*options)._asdict()}


def loss_outputs(
    operands: dict[str, object], x: Tensor, reduction: str, dtype: torch.dtype
) -> Tensor:
    """Adds them to `operands`, and returns the one that the caller gets."""
    if reduction == "none":
        result = operands["loss"] = empty_per_row(x, dtype)
    else:
        result = operands["total"] = x.new_empty((), dtype=dtype)
        operands["loss"] = empty_per_row(x, torch.float32)
        operands["average"] = reduction == "mean"
    return result


def _forward(
    launch: Launch,
    x: Tensor,
    target: Tensor,
    class_weight: Tensor | None,
    reduction: str,
    dtype: torch.dtype,
    inplace_backward: bool,
    *options: Any,
) -> Outputs:
    operands = loss_inputs(dense_rows(x), target, class_weight, options)
    result = loss_outputs(operands, x, reduction, dtype)
    launch("cross_entropy", x, operands)
    return [result]


def _backward(
    launch: Launch,
    x: Tensor,
    target: Tensor,
    class_weight: Tensor | None,
    dloss: Tensor,
    average: bool,
    in_place: bool,
    *options: Any,
) -> Outputs:
    rows = dense_rows(x)
    dx = rows.detach() if in_place and rows.is_contiguous() else empty_matrix(x, x.dtype)
    operands = loss_inputs(rows, target, class_weight, options)
    operands.update(dloss=dloss.expand(x.shape[:-1]), average=average, dx=dx)
    launch("cross_entropy_backward", x, operands)
    if in_place:
        # Autograd then refuses any other use of the logits that it saved.
        torch.autograd.graph.increment_version(dx)
    return [dx]


def _save(ctx: Any, arguments: Sequence[Any], outputs: Outputs) -> None:
    x, target, class_weight, reduction, _, in_place, *options = arguments
    ctx.options = (reduction == "mean", in_place, *options)
    ctx.save_for_backward(x, target, class_weight)


def _gradients(run: Call, ctx: Any, upstream: Gradients) -> Gradients:
    return run(*ctx.saved_tensors, *upstream, *ctx.options)


_TENSORS = "Tensor x, Tensor target, Tensor? class_weight"
_cross_entropy = differentiable(
    Operator(
        "cross_entropy",
        f"{_TENSORS}, str reduction, ScalarType dtype, bool inplace_backward, {LOSS_PARAMETERS}",
        _forward,
    ),
    Operator(
        "cross_entropy_backward",
        f"{_TENSORS}, Tensor dloss, bool average, bool in_place, {LOSS_PARAMETERS}",
        _backward,
    ),
    _save,
    _gradients,
)


def check_targets(op: str, target: Tensor, shape: Sequence[int], weight: Tensor | None) -> None:
    if target.is_floating_point():
        raise NotImplementedError(
            f"{op}: target is {target.dtype}; rowjit takes class indices, not probabilities"
        )
    if target.shape != shape:
        raise ValueError(
            f"{op}: target has shape {tuple(target.shape)}; it must have {tuple(shape)}"
        )
    if is_recorded(weight):
        raise NotImplementedError(f"{op}: weight requires a gradient; class weights have none")


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    *,
    z_loss: float = 0.0,
    softcap: float | None = None,
    logit_scale: float = 1.0,
    valid_classes: int | None = None,
    dtype: torch.dtype | None = None,
    inplace_backward: bool = False,
) -> Tensor:
    """`F.cross_entropy` for class indices. `dtype` is that of the loss."""
    if size_average is not None or reduce is not None:
        reduction = "none" if reduce is False else "sum" if size_average is False else "mean"
    extras = (z_loss, softcap, logit_scale, valid_classes)
    options = loss_options("cross_entropy", reduction, ignore_index, label_smoothing, *extras)
    x = input.movedim(1, -1) if input.dim() > 2 else input
    if x.dim() == 1 and target.shape == (1,):
        target = target[0]
    shape = x.shape[:-1]
    check_targets("cross_entropy", target, shape, weight)
    if x.dim() > MAX_AXES:
        x, target = x.flatten(0, -2), target.flatten()

    # The compiler plans memory itself, and relies on operators to leave their inputs alone.
    in_place = inplace_backward and not torch.compiler.is_compiling()
    dtype = result_dtype(x) if dtype is None else dtype
    (loss,) = _cross_entropy(
        is_recorded(x), x, target, weight, reduction, dtype, in_place, *options
    )
    return loss.view(shape) if reduction == "none" and input.dim() > MAX_AXES else loss
