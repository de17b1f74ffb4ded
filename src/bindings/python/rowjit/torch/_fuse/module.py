"""fuse, and what it makes of a module."""

from collections.abc import Callable
from typing import Any, overload

from torch import nn

from rowjit.torch._fuse.function import FusedFunction


class FusedModule(nn.Module):
    """It shares the module's parameters, buffers and children, and passes settings on to it."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        for table in ("_parameters", "_buffers", "_non_persistent_buffers_set", "_modules"):
            vars(self)[table] = vars(module)[table]
        self.training = module.training
        self._fused = FusedFunction(module)

    def __getattr__(self, name: str) -> Any:
        if "_fused" not in vars(self) or name.startswith("__"):
            return super().__getattr__(name)
        return getattr(self._fused.function, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if "_fused" in vars(self) and not name.startswith("_"):
            setattr(self._fused.function, name, value)
        if "_fused" not in vars(self) or name in vars(self) or name.startswith("_"):
            super().__setattr__(name, value)

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._fused(*args, **kwargs)

    def formula_for(self, /, *args: Any, **kwargs: Any) -> str:
        """The text of the formula that a call with these arguments runs."""
        return self._fused.formula_for(*args, **kwargs)


@overload
def fuse(function: nn.Module) -> FusedModule: ...  # type: ignore[overload-overlap]
@overload
def fuse(function: Callable[..., Any]) -> FusedFunction: ...
def fuse(function: Callable[..., Any]) -> FusedModule | FusedFunction:
    """A PyTorch function or module as one kernel, with its backward.

    What no formula can express raises NotImplementedError at the call, with the line.
    """
    if not callable(function):
        raise TypeError(f"fuse: its argument is a {type(function).__name__}; it must be callable")
    return FusedModule(function) if isinstance(function, nn.Module) else FusedFunction(function)
