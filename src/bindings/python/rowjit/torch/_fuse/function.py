"""What `fuse` makes of a function."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.compiler import is_compiling

from rowjit.torch._fuse.axes import size_of
from rowjit.torch._fuse.refusal import Refusal
from rowjit.torch._fuse.state import StandIn
from rowjit.torch._fuse.trace import Trace
from rowjit.torch._fuse.tracer import activity
from rowjit.torch._fuse.traces import Traces


def is_being_traced() -> bool:
    """A compiler or a tracer gets the code as it was written, to fuse with what lies around it."""
    return is_compiling() or activity.is_tracing or torch._C._is_tracing()


class FusedFunction(StandIn):
    """`fuse` makes one."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not isinstance(function, nn.Module):
            functools.update_wrapper(self, function, updated=())
        self.function = function
        name = getattr(function, "__name__", type(function).__name__).strip("<>_")
        self._traces = Traces(function, name, is_strict=False, offers_recipes=False)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_being_traced():
            return self.function(*args, **kwargs)
        run, tensors = self._traces.known(args, kwargs) or self._traces.add(args, kwargs)
        if isinstance(run, Refusal):
            raise Refusal(run.cause, run.place)
        return run(tensors)

    def formula_for(self, /, *args: Any, **kwargs: Any) -> str:
        """The text of the formula that a call with these arguments runs."""
        trace = Trace(self.function, args, kwargs, is_strict=False)
        if trace.refusal is not None:
            raise trace.refusal
        if len(trace.kernels) != 1:
            count = len(trace.kernels)
            raise Refusal(
                f"its results take {count} kernels; a formula is one, over one set of rows"
            )
        (kernel,) = trace.kernels
        row = kernel.rows.of(kernel.lead.node)
        is_for_one_width = any(each.is_fixed for each in row)
        remark = f"# Traced with {size_of(row)} columns\n" if is_for_one_width else ""
        return remark + trace.formulas[0].text

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else _FusedMethod(self, instance)

    def __reduce__(self) -> Any:
        # Where it decorates a function, that one's name now leads here.
        name = getattr(self, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (FusedFunction, (self.function,))


class _FusedMethod(functools.partial[Any]):
    def formula_for(self, /, *args: Any, **kwargs: Any) -> str:
        text: str = self.func.formula_for(*self.args, *args, **kwargs)  # type: ignore[attr-defined]
        return text
