"""A function's traces, and the choice of one for a call."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rowjit.torch._context import autocast_state, is_transformed
from rowjit.torch._fuse.refusal import Refusal
from rowjit.torch._fuse.trace import Run, Trace

# What to do for a call, and the tensors to do it with.
Choice = tuple[Run | Refusal, Sequence[Tensor]]

_MOST_TRACES = 128
_MOST_SHAPES = 1024


class Traces:
    def __init__(
        self, function: Callable[..., Any], name: str, is_strict: bool, offers_recipes: bool
    ) -> None:
        self._trace = partial(Trace, function, is_strict=is_strict, name=name)
        self._offers_recipes = offers_recipes
        self._traces: list[Trace] = []

    def known(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Choice | None:
        autocast = autocast_state()
        for trace in self._traces:
            tensors = trace.read(args, kwargs)
            if tensors is None or trace.autocast != autocast:
                continue
            key = (
                torch.is_grad_enabled(),
                is_transformed(),
                *[
                    (type(e), e.shape, e.stride(), e.dtype, e.requires_grad, e.is_cuda)
                    for e in tensors
                ],
            )
            if (run := trace.runs.get(key, False)) is False:
                if len(trace.runs) >= _MOST_SHAPES:
                    trace.runs.clear()
                run = trace.runs[key] = trace.run_for(tensors, self._offers_recipes)
            if run is not None:
                return run, tensors
        return None

    def add(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Choice:
        trace = self._trace(args, kwargs)
        if trace.has_initialized:
            trace = self._trace(args, kwargs)
        tensors = trace.read(args, kwargs)
        run = None if tensors is None else trace.run_for(tensors, self._offers_recipes)
        if tensors is None or run is None:
            return trace.refusal or Refusal("what it reads changes while it is traced"), ()
        # Another thread may be going through the list.
        self._traces = [trace, *self._traces[: _MOST_TRACES - 1]]
        return run, tensors
