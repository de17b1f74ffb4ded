"""A line of the benchmark's tables."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import Tensor

OURS, PYTORCH, FLASHINFER = "rowjit", "PyTorch", "FlashInfer"

# The calls of one graph.
CALLS = 20

# It takes its place among those calls.
Call = Callable[[int], Any]


class Bound(NamedTuple):
    """A case with its tensors."""

    calls: Mapping[str, Call]  # by library
    # All that a call has to read, apart from what is small enough to stay in the caches.
    reads: tuple[Tensor, ...] = ()
    # The bytes that it writes to other tensors than those it returns.
    written_bytes: int = 0


class Case(NamedTuple):
    name: str
    bind: Callable[[int, str], Bound]  # to a number of rows, on a device


def flashinfer() -> Any:
    """Importing it takes seconds, and it need not be installed."""
    return __import__("flashinfer")
