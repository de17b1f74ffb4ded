"""The table of what can be traced, by PyTorch's names for its functions and methods.

A rule has the parameters of its function, and gets a `Value` for each tensor. The tracer has made
the call on fake tensors first, so the arguments are valid, and it rounds what the rule returns.
"""

from collections.abc import Callable
from typing import Any, TypeVar

Rule = TypeVar("Rule", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Any]] = {}

# These are written in PyTorch, and traced in their turn.
COMPOSITES: dict[str, Callable[..., Any]] = {}

_OPERATORS = {
    "rdiv": "rtruediv",
    "truediv": "div",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "invert": "bitwise_not",
}
_IN_PLACE = [
    f"__i{name}__"
    for name in ("add", "sub", "mul", "div", "pow", "and", "or", "xor", "mod", "lshift", "rshift")
]


def spelled(*names: str, table: dict[str, Callable[..., Any]] = RULES) -> Callable[[Rule], Rule]:
    """Enters a rule under these names, or else under its own."""

    def enter(rule: Rule) -> Rule:
        table.update(dict.fromkeys(names or [rule.__name__.strip("_")], rule))
        return rule

    return enter


def name_of(function: Any) -> str:
    """One name for a function, its method and its operator. An underscore ends one in place."""
    name: str = getattr(function, "__name__", repr(function))
    if name == "__get__":
        name = function.__self__.__name__
    if name in _IN_PLACE:
        return _OPERATORS.get(name[3:-2], name[3:-2]) + "_"
    if name.startswith("__") and name not in ("__bool__", "__int__", "__float__"):
        return _OPERATORS.get(name[2:-2], name[2:-2])
    return name.removeprefix("special_")


def is_spelled(name: str) -> bool:
    return name in RULES or name in COMPOSITES
