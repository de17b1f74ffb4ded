"""What the state of PyTorch around a call means for it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from rowjit._native import is_plain_call

_unpack_dual: Any = forward_ad.unpack_dual


def is_recorded(*tensors: Tensor | None) -> bool:
    """Whether autograd records an operation on these.

    It may do so later all the same, in a traced graph or beneath `vmap`.
    """
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    return False


def may_overwrite(*arguments: Any) -> bool:
    """Whether a call with these arguments may write to one of them.

    The registered operators promise not to. And where hooks keep the saved tensors, as in a
    checkpoint, autograd would not notice that one was overwritten.
    """
    return (
        not is_compiling()
        and is_plain_call(arguments)
        and torch._C._autograd._top_saved_tensors_default_hooks(True) is None
    )


def result_dtype(x: Tensor) -> torch.dtype:
    """Of an operation that autocast runs in float32."""
    return torch.float32 if torch.is_autocast_enabled() else x.dtype


def autocast_dtype(x: Tensor) -> torch.dtype | None:
    """In which autocast would multiply matrices, if it is on."""
    if not torch._C._is_any_autocast_enabled():
        return None
    if x.is_cpu and torch.is_autocast_enabled("cpu"):
        return torch.get_autocast_dtype("cpu")
    return torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled() else None


def refuse_other_derivatives(name: str, arguments: Sequence[Any]) -> None:
    """A registered operator would drop a tangent without a word."""
    if forward_ad._current_level >= 0:
        for each in arguments:
            if isinstance(each, Tensor) and _unpack_dual(each).tangent is not None:
                raise NotImplementedError(f"{name}: rowjit does not support forward-mode AD")
    if not is_compiling():
        for transform in torch._C._functorch.get_interpreter_stack() or ():
            if transform.key().name in ("Grad", "Jvp"):
                raise NotImplementedError(
                    f"{name}: rowjit does not support the functorch transforms that "
                    "differentiate, such as torch.func.grad; use torch.autograd"
                )


def plain_apply(function: Any) -> Callable[..., Any]:
    """The `apply` of an autograd function, less what only transforms need."""
    # This spares each backward a search for the method.
    function._backward_cls.apply = function.backward
    apply: Callable[..., Any] = super(torch.autograd.Function, function).apply
    return apply


def has_function_mode() -> bool:
    """But for that of a default device, which changes nothing about a tensor that exists."""
    return torch._C._is_torch_function_mode_enabled() and any(
        type(mode) is not DeviceContext
        for mode in _get_current_function_mode_stack()  # type: ignore[no-untyped-call]
    )


def is_cache_miss(error: RuntimeError) -> bool:
    """A manifest of an earlier release has to go on working where this one has a new kernel."""
    return "cache-only mode forbids compiling" in str(error)


def autocast_state() -> object:
    if not torch._C._is_any_autocast_enabled():
        return None
    return tuple(
        torch.is_autocast_enabled(e) and torch.get_autocast_dtype(e) for e in ("cuda", "cpu")
    )


def has_other_derivatives() -> bool:
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_transformed() -> bool:
    """Whether something is to see each operator, with its derivative."""
    return torch._C._len_torch_dispatch_stack() > 0 or has_other_derivatives()
