"""How each of PyTorch's operations becomes a piece of a formula."""

from rowjit.torch._fuse.rules import composites, elementwise, reductions, views
from rowjit.torch._fuse.rules.spellings import COMPOSITES, RULES, is_spelled, name_of

__all__ = [
    "COMPOSITES",
    "RULES",
    "composites",
    "elementwise",
    "is_spelled",
    "may_reduce",
    "name_of",
    "reductions",
    "views",
]


def may_reduce(name: str) -> bool:
    return name in COMPOSITES or (name in RULES and RULES[name].__module__ == reductions.__name__)
