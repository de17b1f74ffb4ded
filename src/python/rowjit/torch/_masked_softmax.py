"""softmax and log_softmax with tensors for a temperature, a mask or lengths, over the last axis."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rowjit import _native
from rowjit.torch._launch import (
    Launch,
    dense_rows,
    empty_matrix,
    empty_per_row,
    optional_dense_rows,
)
from rowjit.torch._operator import Call, Gradients, Operator, Outputs, differentiable


def _forward(
    launch: Launch,
    x: Tensor,
    temperature: Tensor | None,
    mask: Tensor | None,
    length: Tensor | None,
    op: str,
    scale: float,
    dtype: torch.dtype,
) -> Outputs:
    y = empty_matrix(x, dtype)
    operands: dict[str, object] = {
        "x": dense_rows(x),
        "temperature": temperature,
        "mask": optional_dense_rows(mask),
        "length": length,
        "scale": scale,
        "y": y,
    }
    launch(op, x, operands)
    return [y]


@functools.cache
def _temperature_gradient_op(op: str, has_mask: bool, has_length: bool) -> str:
    """The gradient is -sum(dx * x) / temperature, but not when worked out from a rounded dx.

    The terms of dx sum to 0, so any offset that the logits share would multiply their rounding
    errors. This formula starts again from x, and takes the offset out.
    """
    text = f"""
        in x[rows, cols], dy[rows, cols], temperature[rows], scale
        {"in mask[rows, cols]" if has_mask else "mask = 0"}
        {"in length[rows]: i64" if has_length else "length = cols"}
        rate = scale / temperature
        p = softmax(where(col < length, x * rate + mask, -inf))
        logit = where(col < length, x, 0)
        expected = sum(where(p == 0, 0, p * logit))
        pull = {"p * dy" if op == "softmax" else "dy"}
        drate = sum(where(pull == 0, 0, pull * (logit - expected)))
        out dtemperature: f32 = where(length > 0, -drate * rate / temperature, 0)
    """
    return _native.Formula.parse(text.encode(), f"{op}_temperature_backward").op()


def _backward(
    launch: Launch,
    y: Tensor,
    temperature: Tensor | None,
    length: Tensor | None,
    x: Tensor | None,
    mask: Tensor | None,
    dy: Tensor,
    op: str,
    scale: float,
    dtype: torch.dtype,
    dmask_dtype: torch.dtype | None,
) -> Outputs:
    """Returns dx, then dtemperature if x is given, then dmask if it has a dtype."""
    common = {"dy": dense_rows(dy), "temperature": temperature, "length": length, "scale": scale}
    dx = empty_matrix(y, dtype)
    dmask = None if dmask_dtype is None else empty_matrix(y, dmask_dtype)
    launch(f"{op}_backward", y, {"y": dense_rows(y), "dx": dx, "dmask": dmask, **common})
    dtemperature = None
    if x is not None:
        dtemperature = empty_per_row(x, torch.float32)
        own = {"x": dense_rows(x), "mask": optional_dense_rows(mask), "dtemperature": dtemperature}
        formula = _temperature_gradient_op(op, mask is not None, length is not None)
        launch(formula, x, {**own, **common})
    return [gradient for gradient in (dx, dtemperature, dmask) if gradient is not None]


def _save(ctx: Any, arguments: Sequence[Any], outputs: Outputs) -> None:
    x, temperature, mask, length, op, scale, _ = arguments
    needs_dtemperature, needs_dmask = ctx.needs_input_grad[1:3]
    ctx.options = (op, scale, x.dtype, mask.dtype if needs_dmask else None)
    logits = (x, mask) if needs_dtemperature else (None, None)
    ctx.save_for_backward(*outputs, temperature, length, *logits)


def _gradients(run: Call, ctx: Any, upstream: Gradients) -> Gradients:
    dx, *rest = run(*ctx.saved_tensors, *upstream, *ctx.options)
    needs_dtemperature, needs_dmask = ctx.needs_input_grad[1:3]
    return dx, rest[0] if needs_dtemperature else None, rest[-1] if needs_dmask else None


masked_softmax = differentiable(
    Operator(
        "masked_softmax",
        "Tensor x, Tensor? temperature, Tensor? mask, Tensor? length, str op, float scale, "
        "ScalarType dtype",
        _forward,
    ),
    Operator(
        "masked_softmax_backward",
        "Tensor y, Tensor? temperature, Tensor? length, Tensor? x, Tensor? mask, Tensor dy, "
        "str op, float scale, ScalarType dtype, ScalarType? dmask_dtype",
        _backward,
    ),
    _save,
    _gradients,
)


def _broadcasts(shape: Sequence[int], full: Sequence[int]) -> bool:
    pairs = zip(reversed(shape), reversed(full), strict=False)
    return len(shape) <= len(full) and all(size == 1 or size == wanted for size, wanted in pairs)


def moved_mask(op: str, mask: Tensor, x: Tensor, dim: int) -> Tensor:
    """A view of the mask that lines up with `x.movedim(dim, -1)`."""
    if not mask.is_floating_point():
        # PyTorch's own functions disagree on whether True keeps a column or drops it.
        raise TypeError(
            f"{op}: mask is {mask.dtype}; it must be a float that is added to the logits, "
            "such as torch.where(keep, 0.0, -math.inf)"
        )
    if not _broadcasts(mask.shape, x.shape):
        raise ValueError(
            f"{op}: mask has shape {tuple(mask.shape)}; it must broadcast to {tuple(x.shape)}"
        )
    return mask.expand(x.shape).movedim(dim, -1)


def moved_per_row(op: str, name: str, values: Tensor, x: Tensor, dim: int) -> Tensor:
    """A view with an element for each row of `x.movedim(dim, -1)`."""
    if not isinstance(values, Tensor):
        raise TypeError(f"{op}: {name} is of type {type(values).__name__}; it must be a tensor")
    rows = [size for axis, size in enumerate(x.shape) if axis != dim % x.dim()]
    squeezed = values.squeeze(dim) if values.dim() == x.dim() else values
    if not _broadcasts(squeezed.shape, rows):
        raise ValueError(
            f"{op}: {name} has shape {tuple(values.shape)}; it must broadcast to {tuple(rows)}, "
            f"or have all axes of the input with size 1 along axis {dim}"
        )
    return squeezed.expand(rows)
