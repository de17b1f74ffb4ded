"""What a head gives in place of logits that a loss may not need."""

import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling
from torch.utils._pytree import tree_map_only

from rowjit.torch._context import autocast_state

# A function, and its arguments after the logits.
Step = tuple[Any, ...]


def warn_of_logits(reason: str) -> None:
    if not is_compiling():
        warnings.warn(f"rowjit.torch.patch has to form the logits: {reason}", stacklevel=2)


def _context() -> tuple[bool, object]:
    return torch.is_grad_enabled(), autocast_state()


class UnformedLogits:
    """Notes a scale and a soft cap. For any other use it forms the logits after all."""

    def __init__(self, head: nn.Module, hidden: Tensor, steps: tuple[Step, ...] = ()) -> None:
        self.head, self.hidden, self._steps = head, hidden, steps
        self.tensor: Tensor | None = None  # once formed, they may be changed in place
        self._context = _context()
        kind = hidden.device.type
        self._autocast = kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)

    @property
    def can_wait(self) -> bool:
        """Whether a step that is done here would do what it does where they were asked for."""
        return self.tensor is None and self._context == _context()

    def form(self) -> Tensor:
        if self.tensor is None:
            warn_of_logits("the model does more with them than scale and cap them for its loss")
            with torch.set_grad_enabled(self._context[0]), torch.autocast(*self._autocast):
                self.tensor = self.finished(self.head(self.hidden))
        return self.tensor

    def _then(self, *step: Any) -> Any:
        if not self.can_wait:
            return step[0](self.form(), *step[1:])
        return UnformedLogits(self.head, self.hidden, (*self._steps, step))

    def __mul__(self, factor: Any) -> Any:
        return self._then(operator.mul, factor) if _is_scale(factor) else formed(self) * factor

    def __truediv__(self, divisor: Any) -> Any:
        return (
            self._then(operator.truediv, divisor) if _is_scale(divisor) else formed(self) / divisor
        )

    __rmul__ = __mul__

    def tanh(self) -> Any:
        return formed(self).tanh() if (torch.tanh,) in self._steps else self._then(torch.tanh)

    def float(self) -> Any:
        return self._then(Tensor.float)

    def contiguous(self) -> "UnformedLogits":
        return self

    def to(self, *args: Any, **kwargs: Any) -> Any:
        is_widening = [*args, *kwargs.values()] == [torch.float32]
        return self.float() if is_widening else formed(self).to(*args, **kwargs)

    @property
    def device(self) -> torch.device:
        return self.hidden.device

    def __getattr__(self, name: str) -> Any:
        if not hasattr(Tensor, name) or name.startswith("_"):
            raise AttributeError(name)
        return getattr(formed(self), name)

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is torch.tanh and not kwargs:
            return args[0].tanh()
        return func(*formed(args), **formed(kwargs or {}))

    def loss_options(self) -> dict[str, Any]:
        """The steps come to `after * tanh(before * logits)`, or to `before * logits`."""
        before, after = 1.0, None
        for function, *arguments in self._steps:
            if function is torch.tanh:
                after = 1.0
            elif arguments and after is None:
                before = function(before, *arguments)
            elif arguments:
                after = function(after, *arguments)
        return {"softcap": after, "logit_scale": before * (after or 1)}

    def finished(self, logits: Tensor) -> Tensor:
        for function, *arguments in self._steps:
            logits = function(logits, *arguments)
        return logits


def _is_scale(number: object) -> bool:
    return isinstance(number, (int, float)) and number > 0


def formed(tree: Any) -> Any:
    return tree_map_only(UnformedLogits, UnformedLogits.form, tree)


def _forming(name: str) -> Callable[..., Any]:
    return lambda self, *arguments: getattr(formed(self), name)(*formed(arguments))


for _name in (
    "add",
    "radd",
    "sub",
    "rsub",
    "neg",
    "pow",
    "matmul",
    "getitem",
    "setitem",
    "lt",
    "gt",
    "le",
    "ge",
):
    setattr(UnformedLogits, f"__{_name}__", _forming(f"__{_name}__"))
