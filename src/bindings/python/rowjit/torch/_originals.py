"""Tells the code of transformers and PyTorch from what someone has put in its place."""

import inspect
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from torch import nn
from torch.compiler import is_dynamo_compiling


def is_original(function: object, module: str, name: str) -> bool:
    """Whether it is the function of that name, under no decorators but its own package's.

    This goes by where the code was written, because a wrapper may copy any name.
    """
    package = module.partition(".")[0]
    while isinstance(function, FunctionType):
        home = function.__globals__.get("__name__", "")
        if not hasattr(function, "__wrapped__"):
            # Dynamo takes a qualified name for unequal to any text.
            return home == module and (is_dynamo_compiling() or function.__qualname__ == name)
        if home.partition(".")[0] != package:
            return False
        function = function.__dict__["__wrapped__"]
    return False


def runs_forward_of_class(instance: nn.Module) -> bool:
    """accelerate's hooks may be around it. They go on working if it is replaced beneath them."""
    own = vars(instance).get(_slot_of(instance))
    if not isinstance(own, MethodType) or own.__self__ is not instance:
        return own is None
    # accelerate's `unwrap_model` leaves it bound to the instance, without its decorators.
    return own.__func__ is inspect.unwrap(type(instance).forward, stop=lambda f: f is own.__func__)


def has_usual_call(instance: nn.Module) -> bool:
    """Whether calling it only runs its hooks and its forward."""
    owner = type(instance)
    return (
        owner.__call__ is nn.Module.__call__
        and owner._call_impl is nn.Module._call_impl
        and "_call_impl" not in vars(instance)
    )


def beneath_framework_wrappers(function: Any) -> Any:
    """Takes off what PyTorch and accelerate put around a forward, for devices and precision."""
    while True:
        function = function.__func__ if isinstance(function, MethodType) else function
        code = function.func if isinstance(function, partial) else function
        home = code.__globals__["__name__"] if isinstance(code, FunctionType) else None
        package = (home or type(code).__module__).partition(".")[0]
        if package not in ("torch", "accelerate") or not hasattr(function, "__wrapped__"):
            return function
        function = function.__wrapped__


def follow_class(instance: nn.Module) -> None:
    """Makes an instance run the forward of its class, where it kept that of an earlier one."""
    if _slot_of(instance) == "forward":
        vars(instance).pop("forward", None)
    else:
        forward = MethodType(type(instance).forward, instance)
        vars(instance)["_old_forward"] = vars(instance)["forward"].__wrapped__ = forward


def _slot_of(instance: nn.Module) -> str:
    wrapper = getattr(vars(instance).get("forward"), "func", None)
    is_accelerate = is_original(
        wrapper, "accelerate.hooks", "add_hook_to_module.<locals>.new_forward"
    )
    return "_old_forward" if is_accelerate else "forward"
