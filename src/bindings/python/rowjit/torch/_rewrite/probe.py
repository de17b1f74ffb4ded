"""Traces code before any call has shown its arguments, and says what it computes."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from rowjit.torch._fuse.graph import Node, in_order
from rowjit.torch._fuse.layout import Kernel
from rowjit.torch._fuse.refusal import Refusal
from rowjit.torch._fuse.rules import is_spelled
from rowjit.torch._fuse.saving import sums_in
from rowjit.torch._fuse.trace import Trace

ACTIVATIONS = {"silu", "gelu", "sigmoid", "tanh", "relu", "erf", "mish", "softplus"}
_ANY_WIDTH = 64
_MOST_WIDTHS = 4


def _widths(modules: Sequence[nn.Module]) -> list[tuple[int, ...]]:
    """The last sizes that the modules' own parameters and settings hint at."""
    found: list[tuple[int, ...]] = []
    for module in modules:
        tensors = (*module.parameters(recurse=False), *module.buffers(recurse=False))
        shapes = [each.shape for each in tensors if not is_lazy(each) and each.numel() > 1]
        found += [tuple(each) for each in shapes if len(each) <= 2]
        found += [tuple(getattr(module, "normalized_shape", ()))]
    found.append((_ANY_WIDTH,))
    for module in modules:
        found += [(each,) for each in vars(module).values() if type(each) is int and each >= 8]
    return list(filter(None, dict.fromkeys(found)))[:_MOST_WIDTHS]


def _guesses(modules: Sequence[nn.Module], count: int) -> Iterator[list[tuple[int, ...]]]:
    """With one row, any arrangement of the leading axes broadcasts."""
    # The last two may be a rotation's cosines and sines, for a part of the columns.
    tables = [(0, 1), (0, 2), (1, 1), (1, 2), (0, 4)] if count > 2 else [(0, 1)]
    for last, rank, (skipped, share) in itertools.product(_widths(modules), (4, 3, 2), tables):
        shape = (*[1] * (rank - len(last)), *last)
        yield [shape] * (count - 2) + [(*shape[skipped:-1], shape[-1] // share)] * min(count, 2)


def probe(function: Callable[..., Any], count: int, modules: Sequence[nn.Module]) -> Trace:
    """A trace of the function, given the first module and `count` tensors. Raises a Refusal."""
    floats = (e for module in modules for e in module.parameters() if e.is_floating_point())
    dtype = next((each.dtype for each in floats), torch.float32)
    refusal, failure = None, ""
    for shapes in _guesses(modules[::-1], count):
        tensors = [torch.empty(each, dtype=dtype, device="meta") for each in shapes]
        try:
            trace = Trace(function, (modules[0], *tensors), {}, True, device=torch.device("cpu"))
        except Exception as error:  # the code's own way to say that it takes other arguments
            failure = failure or str(error).partition("\n")[0]
            continue
        if trace.refusal is None:
            return trace
        refusal = refusal or trace.refusal
        if trace.refusal.place is None or not is_spelled(trace.refusal.place.operation):
            raise trace.refusal
    raise refusal or Refusal(f"it fails on every shape that was tried: {failure}")


def _inputs_of(node: Node) -> set[Node]:
    return {each for each in in_order([node]) if each.op in ("input", "slice")}


def _parts_of(kernel: Kernel) -> Iterator[str]:
    nodes = in_order(each.node for each in kernel.results)
    ops = {each.op for each in nodes}
    squares = any(
        e.op in ("pow", "square") or (e.op == "mul" and len({*e.args}) == 1) for e in nodes
    )
    if ops & {"var", "norm"} or (ops & {"mean", "sum"} and squares):
        yield from ["residual add"] * bool(sums_in(kernel))
        yield "norm"
    if {"mul"} < ops and ops & {"slice", "column"} and ops & {"concat", "interleave"}:
        yield "rotary"
    elif ops & ACTIVATIONS:
        products = [[*map(_inputs_of, each.args)] for each in nodes if each.op == "mul"]
        if any(left and right and left != right for left, right in products):
            yield "gate"
        elif sum(each.op not in ("input", "literal", "cast") for each in nodes) > 1:
            yield "activation"


def summary_of(trace: Trace) -> str:
    """Empty unless it is of a kind that a kernel does quicker."""
    if any(each.sum_over_rows for each in trace.formulas):
        return ""
    return " + ".join(dict.fromkeys(part for each in trace.kernels for part in _parts_of(each)))
