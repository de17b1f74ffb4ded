"""linear_cross_entropy.

Its early gradients must suit any upstream one. In float16 they are formed as large as they can
safely be, so that they lose no more to underflow than under the best loss scale.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rowjit.torch._chunks import Projection, Result, run_in_chunks
from rowjit.torch._composite import Composite, Launch, differentiable
from rowjit.torch._context import is_recorded
from rowjit.torch._cross_entropy import check_targets, mean_loss
from rowjit.torch._head_gradients import rounded_gradients, scaled_gradients, wanted_dtypes
from rowjit.torch._heads import Head, check_chunk_rows, check_one_device, checked_head
from rowjit.torch._loss_options import LOSS_PARAMETERS, LossOptions, loss_numbers
from rowjit.torch._operator import Gradients, Outputs

_NAME = "linear_cross_entropy"


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    ignore_index: int | None = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    softcap: float | None = None,
    logit_scale: float = 1.0,
    valid_classes: int | None = None,
    chunk_rows: int = 2048,
) -> Tensor:
    """The float32 cross entropy of `F.linear(input, linear_weight, linear_bias)`.

    The logits of at most `chunk_rows` rows exist at a time.
    """
    extras = (z_loss, softcap, logit_scale, valid_classes)
    numbers = loss_numbers(_NAME, reduction, ignore_index, label_smoothing, *extras)
    options = LossOptions.of(_NAME, numbers)
    check_targets(_NAME, target, input.shape[:-1], weight)
    check_chunk_rows(_NAME, chunk_rows)
    check_one_device(_NAME, input, linear_weight, linear_bias, target, weight)
    head = checked_head(_NAME, Head(input, linear_weight, linear_bias))

    is_summed = reduction != "none"
    early = [is_summed and _can_be_early(head.x, options) and is_recorded(each) for each in head]
    loss = _linear_loss(*head, target, weight, is_summed, *early, chunk_rows, *options)[0]
    return mean_loss(loss, target, weight, options) if reduction == "mean" else loss


def _losses_and_gradients(
    launch: Launch,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    class_weight: Tensor | None,
    dloss: Tensor | None,
    needs: Sequence[bool],
    chunk_rows: int,
    *options: Any,
) -> Outputs:
    """Returns the loss of each row, then those of dx, dweight and dbias that `needs` asks for."""
    numbers = LossOptions(*options)
    return run_in_chunks(
        launch,
        "cross_entropy",
        [Projection("x", Head(x, weight, bias), needs)],
        counts=target != numbers.ignore_index,
        per_row={"target": target, "dloss": dloss},
        shared={"class_weight": class_weight, **numbers._asdict()},
        results=[Result("loss")],
        chunk_rows=chunk_rows,
    )


def _can_be_early(x: Tensor, options: LossOptions) -> bool:
    """With a z-loss there is no telling how large a gradient gets, and float16 has to be told."""
    return x.dtype is not torch.float16 or options.z_loss == 0


def _early_scale(
    x: Tensor, target: Tensor, class_weight: Tensor | None, options: LossOptions
) -> Tensor | None:
    """A factor that takes the largest gradient that a logit can have to half of float16's range."""
    if x.dtype is not torch.float16:
        return None
    weight = x.new_ones(())
    if class_weight is not None and target.numel() != 0:
        if options.label_smoothing == 0:
            # The weight of a class that is nobody's target is in no gradient.
            of_targets = class_weight[target.clamp(0, class_weight.shape[0] - 1)]
            class_weight = of_targets.masked_fill(target == options.ignore_index, 0)
        weight = class_weight.abs().max()
    return 2**15 / (weight.float() * abs(options.logit_scale)).clamp(min=2**-60)


def _forward(
    launch: Launch,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    class_weight: Tensor | None,
    is_summed: bool,
    needs_dx: bool,
    needs_dweight: bool,
    needs_dbias: bool,
    *options: Any,
) -> Outputs:
    needs = (needs_dx, needs_dweight, needs_dbias)
    tensors = (x, weight, bias, target, class_weight)
    scale = _early_scale(x, target, class_weight, LossOptions(*options[1:])) if any(needs) else None
    dloss = None if scale is None else scale.expand(target.shape)
    loss, *gradients = _losses_and_gradients(launch, *tensors, dloss, needs, *options)
    return [loss.sum() if is_summed else loss, *gradients]


def _save(ctx: Any, arguments: Sequence[Any], outputs: Outputs) -> None:
    x, weight, bias, target, class_weight = arguments[:5]
    ctx.needs, ctx.options = ctx.needs_input_grad[:3], arguments[9:]
    ctx.wanted = wanted_dtypes(arguments[:3], ctx.needs)
    # In a traced graph, the forward may have expected other needs.
    ctx.has_gradients = tuple(arguments[6:9]) == ctx.needs
    if ctx.has_gradients:
        options = LossOptions(*ctx.options[1:])
        ctx.ignore_index = options.ignore_index
        ctx.save_for_backward(target, _early_scale(x, target, class_weight, options), *outputs[1:])
    else:
        ctx.save_for_backward(x, weight, bias, target, class_weight)


def _gradients(ctx: Any, dloss: Tensor) -> Gradients:
    saved = ctx.saved_tensors
    if ctx.has_gradients:
        target, scale, *early = saved
        factor = dloss if scale is None else dloss / scale
        return scaled_gradients(early, ctx.wanted, factor, target != ctx.ignore_index)
    _, *gradients = _project_again(*saved, dloss.expand(saved[3].shape), ctx.needs, *ctx.options)
    return rounded_gradients(gradients, ctx.wanted)


_TENSORS = "Tensor x, Tensor weight, Tensor? bias, Tensor target, Tensor? class_weight"
_OPTIONS = f"SymInt chunk_rows, {LOSS_PARAMETERS}"
_project_again = Composite(
    "linear_cross_entropy_backward",
    f"{_TENSORS}, Tensor dloss, bool[] needs, {_OPTIONS}",
    _losses_and_gradients,
)
_linear_loss = differentiable(
    Composite(
        "linear_cross_entropy",
        f"{_TENSORS}, bool is_summed, bool needs_dx, bool needs_dweight, bool needs_dbias, "
        + _OPTIONS,
        _forward,
    ),
    _save,
    _gradients,
)
