"""The source of a function that checks a call's state, and fetches its tensors.

Users' names and values get into it only as string literals and through its globals.
"""

import enum
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as global_hooks

_CONSTANTS = (
    *(type(None), type(...), numbers.Number, str, bytes, enum.Enum, slice, range, frozenset),
    *(torch.dtype, torch.device, torch.Size),
)

# The names and keys that lead to a value.
Path = tuple[object, ...]

# Takes a call's arguments. Gives its tensors, or None if anything else has changed.
Reader = Callable[[tuple[Any, ...], dict[str, Any]], tuple[Tensor, ...] | None]


def has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or "_hf_hook" in module.__dict__  # accelerate's
        or global_hooks._global_forward_hooks
        or global_hooks._global_forward_pre_hooks
        or global_hooks._global_backward_hooks
        or global_hooks._global_backward_pre_hooks
    )


def is_constant(value: Any) -> bool:
    return isinstance(value, _CONSTANTS) or (type(value) is tuple and all(map(is_constant, value)))


def _is_same(left: Any, right: Any) -> bool:
    """Unlike ==, it tells 1 from 1.0, and takes NaN for itself."""
    return type(left) is type(right) and is_constant(left) and repr(left) == repr(right)


class Checks:
    def __init__(self) -> None:
        self.facts: dict[Path, object] = {}  # by which two states are compared
        self._lines: list[tuple[Path, str]] = []
        self._globals = {"Tensor": Tensor, "same": _is_same, "has_hooks": has_hooks}

    def __len__(self) -> int:
        return len(self._lines)

    def constant(self, value: Any) -> str:
        name = f"c{len(self._globals)}"
        self._globals[name] = value
        return name

    def fetch(self, path: Path, source: str) -> str:
        variable = f"v{len(self._lines)}"
        self._lines.append((path, f"{variable} = {source}"))
        return variable

    def require(self, path: Path, condition: str) -> None:
        self._lines.append((path, f"if not ({condition}): return None"))

    def reader(self, variables: Sequence[str], ignored: set[Path]) -> Reader:
        lines = [
            line
            for path, line in self._lines
            if not (ignored and any(path[:n] in ignored for n in range(len(path) + 1)))
        ]
        lines.append(f"return ({''.join(each + ', ' for each in variables)})")
        source = "def read(args, kwargs):\n try:" + "".join(f"\n  {line}" for line in lines)
        source += "\n except (LookupError, AttributeError, NameError, ValueError):\n  return None"
        names: dict[str, Any] = dict(self._globals)
        exec(source, names)
        reader: Reader = names.pop("read")
        return reader
