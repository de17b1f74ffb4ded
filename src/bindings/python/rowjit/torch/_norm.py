"""rms_norm and layer_norm."""

from collections.abc import Sequence
from typing import Any, overload

import torch
from torch import Tensor, is_autocast_enabled
from torch.compiler import is_dynamo_compiling

from rowjit.torch._dtensor import whole_along
from rowjit.torch._filling_operator import refuse_recording
from rowjit.torch._operation import BUILT_IN, Operation
from rowjit.torch._schema import MAX_AXES

RMS_NORM, _LAYER_NORM = BUILT_IN["rms_norm"], BUILT_IN["layer_norm"]

# PyTorch takes the epsilon of the dtype it computes in, which is float32 for 16-bit inputs too.
DEFAULT_RMS_EPS = torch.finfo(torch.float32).eps

# PyTorch 2.11 leaves rms_norm out of autocast; later releases run it in float32.
_AUTOCAST_WIDENS_RMS = torch._C._dispatch_has_kernel_for_dispatch_key(
    "aten::rms_norm", "AutocastCUDA"
)


def add_residual(
    op: str, operands: dict[str, Any], residual: Tensor | None, unrounded: bool, inplace: bool
) -> None:
    if inplace:
        if residual is None:
            raise ValueError(f"{op}: residual is None; inplace_residual needs one to overwrite")
        refuse_recording(op, residual)
    operands["residual"], operands["residual_out"] = residual, residual if inplace else True
    operands["normalize_unrounded"] = unrounded


def norm(operation: Operation, operands: dict[str, Any], normalized_shape: Sequence[int]) -> Any:
    """Returns the result, or the result and the sum if that is asked for."""
    results = None if is_dynamo_compiling() else operation.try_call_over(operands, normalized_shape)
    if results is None:
        results = tuple(_over_any_axes(operation, operands, tuple(normalized_shape)))
    return results[0] if len(results) == 1 else results


def _over_any_axes(
    operation: Operation, operands: dict[str, Any], normalized_shape: tuple[int, ...]
) -> Sequence[Tensor]:
    shape, axes = operands["x"].shape, len(normalized_shape)
    if axes == 1 and 0 < len(shape) <= MAX_AXES and shape[-1] == normalized_shape[0]:
        return operation.call(operands)
    weight, bias, residual = (operands.get(name) for name in ("weight", "bias", "residual"))
    _check_shapes(operation.name, shape, normalized_shape, weight, bias, residual)
    for name in ("x", "weight", "bias", "residual"):
        if operands.get(name) is not None:
            operands[name] = _as_matrix(operands[name], axes, shape[:-axes])
    if residual is None or operands["residual_out"] is not residual:
        return [result.view(shape) for result in operation.call(operands)]
    # Flattening any other might copy it.
    if not residual.is_contiguous():
        raise ValueError(
            f"{operation.name}: residual has strides {residual.stride()}; to be overwritten over "
            "several axes it must be contiguous"
        )
    operands["residual_out"] = operands["residual"]
    return [operation.call(operands)[0].view(shape), residual]


def _as_matrix(x: Tensor, axes: int, rows: Sequence[int]) -> Tensor:
    x = whole_along(x, range(-axes, 0)).flatten(-axes)
    if len(rows) < MAX_AXES or x.dim() <= 2:
        return x
    # The second last axis stays, so that a weight for each head is not expanded.
    return x.expand(*rows[:-1], -1, -1).flatten(0, -3)


def _check_shapes(
    op: str,
    shape: Sequence[int],
    normalized_shape: tuple[int, ...],
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
) -> None:
    """Checks what the kernel cannot see once the axes are flattened."""
    if not normalized_shape:
        raise ValueError(f"{op}: normalized_shape is empty; it must name at least one axis")
    shapes = {"input": shape}
    for name, tensor in (("weight", weight), ("bias", bias)):
        if tensor is not None:
            shapes[name] = tensor.shape
    for name, found in shapes.items():
        if tuple(found[-len(normalized_shape) :]) != normalized_shape:
            raise ValueError(
                f"{op}: {name} has shape {tuple(found)}; it must end in normalized_shape, "
                f"{normalized_shape}"
            )
    if residual is not None and residual.shape != shape:
        raise ValueError(
            f"{op}: residual has shape {tuple(residual.shape)}, input has {tuple(shape)}"
        )


@overload
def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
    *,
    bias: Tensor | None = None,
    residual: None = None,
    weight_offset: float = 0.0,
    round_before_weight: bool = False,
    normalize_unrounded: bool = False,
    inplace_residual: bool = False,
) -> Tensor: ...
@overload
def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
    *,
    bias: Tensor | None = None,
    residual: Tensor,
    weight_offset: float = 0.0,
    round_before_weight: bool = False,
    normalize_unrounded: bool = False,
    inplace_residual: bool = False,
) -> tuple[Tensor, Tensor]: ...
def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
    *,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    weight_offset: float = 0.0,
    round_before_weight: bool = False,
    normalize_unrounded: bool = False,
    inplace_residual: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """`F.rms_norm`. With a residual, returns the norm of `input + residual`, and that sum."""
    operands: dict[str, Any] = {
        "x": input,
        "weight": weight,
        "bias": bias,
        "eps": DEFAULT_RMS_EPS if eps is None else eps,
        "weight_offset": weight_offset,
        "round_before_weight": round_before_weight,
    }
    if residual is not None or inplace_residual:
        add_residual("rms_norm", operands, residual, normalize_unrounded, inplace_residual)
    if _AUTOCAST_WIDENS_RMS and is_autocast_enabled():
        operands["y"] = torch.float32
    result: Tensor | tuple[Tensor, Tensor] = norm(RMS_NORM, operands, normalized_shape)
    return result


@overload
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    residual: None = None,
    weight_offset: float = 0.0,
    round_before_weight: bool = False,
    normalize_unrounded: bool = False,
    inplace_residual: bool = False,
) -> Tensor: ...
@overload
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    residual: Tensor,
    weight_offset: float = 0.0,
    round_before_weight: bool = False,
    normalize_unrounded: bool = False,
    inplace_residual: bool = False,
) -> tuple[Tensor, Tensor]: ...
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    residual: Tensor | None = None,
    weight_offset: float = 0.0,
    round_before_weight: bool = False,
    normalize_unrounded: bool = False,
    inplace_residual: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """`F.layer_norm`. With a residual, returns the norm of `input + residual`, and that sum."""
    operands: dict[str, Any] = {
        "x": input,
        "weight": weight,
        "bias": bias,
        "eps": eps,
        "weight_offset": weight_offset,
        "round_before_weight": round_before_weight,
    }
    if residual is not None or inplace_residual:
        add_residual("layer_norm", operands, residual, normalize_unrounded, inplace_residual)
    if is_autocast_enabled():
        operands["y"] = torch.float32
    result: Tensor | tuple[Tensor, Tensor] = norm(_LAYER_NORM, operands, normalized_shape)
    return result
