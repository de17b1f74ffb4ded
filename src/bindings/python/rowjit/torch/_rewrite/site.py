"""A piece of a model's code that runs as a kernel wherever a trace proves that it can."""

import warnings
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from rowjit.torch._context import has_other_derivatives, is_cache_miss
from rowjit.torch._fuse.function import is_being_traced
from rowjit.torch._fuse.refusal import Refusal, Watched
from rowjit.torch._fuse.state import StandIn
from rowjit.torch._fuse.traces import Traces

# A setting that changes at every step would otherwise compile a kernel at every step.
_MOST_TRACES_OF_MODULE = 32


class Site(StandIn):
    """Its function takes the module first. All modules that run this code share it."""

    def __init__(self, function: Callable[..., Any], summary: str, saves_memory: bool) -> None:
        self.function = function
        # Attention keeps what a rotation gives, whatever recipe there is.
        offers_recipes = saves_memory and "rotary" not in summary
        name = "_".join(summary.replace("+", "").split())
        self._traces = Traces(function, name, True, offers_recipes)
        self._counts: WeakKeyDictionary[object, int] = WeakKeyDictionary()
        self._uncached: set[object] = set()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_being_traced() or has_other_derivatives():
            return self.function(*args, **kwargs)
        run, tensors = self._traces.known(args, kwargs) or self._trace(args, kwargs)
        if isinstance(run, Refusal):
            # If the call itself is wrong, this says so as it would have.
            result = self.function(*args, **kwargs)
            if not isinstance(run, Watched):
                _warn(args[0], run.reason)
            return result
        if run not in self._uncached:
            try:
                return run(tensors)
            except RuntimeError as error:
                if not is_cache_miss(error):
                    raise
                _warn(args[0], str(error))
                self._uncached.add(run)
        return self.function(*args, **kwargs)

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        count = self._counts[args[0]] = self._counts.get(args[0], 0) + 1
        if count > _MOST_TRACES_OF_MODULE:
            return Refusal(f"what it reads has changed {_MOST_TRACES_OF_MODULE} times"), ()
        try:
            return self._traces.add(args, kwargs)
        except Exception as error:
            return Refusal(f"tracing it failed: {error}"), ()


def _warn(module: object, reason: str) -> None:
    message = f"rowjit.torch.patch runs a part of {type(module).__name__} unfused: {reason}"
    warnings.warn(message, stacklevel=3)
