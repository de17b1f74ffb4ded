"""What a trace records: nodes that are pieces of formula text, and tensors as views of them."""

import math
import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from rowjit.torch._fuse.axes import Dim, Length, broadcast
from rowjit.torch._fuse.refusal import Place, Refusal

DTYPE_NAMES = {
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float8_e4m3fn: "e4m3",
    torch.float8_e5m2: "e5m2",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.int8: "i8",
    torch.uint8: "u8",
    torch.bool: "bool",
}


@dataclass(eq=False)
class Node:
    op: str
    template: str = ""  # with {0} for the first argument, {sizes[0]} for the first size, and {by}
    args: tuple["Node", ...] = ()
    dtype: torch.dtype = torch.float32  # which holds its values exactly
    dims: tuple[Dim, ...] = ()  # of an input; or the columns that it makes; or what it counts
    along: tuple[tuple[Dim, ...], ...] = ()  # for each argument, the dimensions that it uses up
    others: tuple[Dim, ...] = ()  # and those that it keeps
    sizes: tuple[int, ...] = ()  # which the text gives in terms of cols
    number: float | None = None
    for_gradients: str = ""  # a slower template, if only that has PyTorch's gradient
    place: Place | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor. It is repeated along any axis that its node lacks."""

    node: Node
    dims: tuple[Dim, ...]

    @property
    def dtype(self) -> torch.dtype:
        return self.node.dtype


def literal(number: Any) -> Value:
    if not isinstance(number, numbers.Real):
        raise Refusal(f"is given a {type(number).__name__}, where a real number would do")
    value = int(number) if isinstance(number, numbers.Integral) else float(number)
    text = "nan" if math.isnan(value) else repr(value if abs(value) < 2**53 else float(value))
    dtype = torch.int64 if isinstance(value, int) else torch.float32
    return Value(Node("literal", text, dtype=dtype, number=value), ())


def as_value(operand: Any) -> Value:
    if isinstance(operand, Length):
        return Value(Node("length", dtype=torch.int64, dims=(operand.dim,)), ())
    return operand if isinstance(operand, Value) else literal(operand)


def apply(op: str, template: str, *operands: Any, dtype: torch.dtype = torch.float32) -> Value:
    """An elementwise node."""
    values = [as_value(each) for each in operands]
    node = Node(op, template, tuple(each.node for each in values), dtype)
    return Value(node, broadcast(*(each.dims for each in values)))


def rounded(value: Value, dtype: torch.dtype) -> Value:
    if value.dtype is dtype:
        return value
    if dtype not in DTYPE_NAMES:
        raise Refusal(f"gives {dtype}, which rowjit does not have")
    if dtype in (torch.int8, torch.uint8):
        return apply("cast", _to_byte(dtype), value, dtype=dtype)
    if dtype is torch.float32 and value.dtype.is_floating_point:
        template = "{0}"
    else:
        template = "{0} != 0" if dtype is torch.bool else DTYPE_NAMES[dtype] + "({0})"
    return apply("cast", template, value, dtype=dtype)


def _to_byte(dtype: torch.dtype) -> str:
    """PyTorch drops the fraction and keeps the low bits, where a formula's cast saturates."""
    return "i64({0}) & 255" if dtype is torch.uint8 else "((i64({0}) + 128) & 255) - 128"


def detached(value: Value) -> Value:
    return apply("detach", "detach({0})", value, dtype=value.dtype)


def in_order(results: Iterable[Node], leaves: Sequence[Node] = ()) -> list[Node]:
    """All that they are made from, each after its arguments, but nothing beneath the leaves."""
    done: dict[Node, None] = {}
    stack = [(node, False) for node in reversed(list(results))]
    while stack:
        node, is_ready = stack.pop()
        if is_ready or node in leaves:
            done[node] = None
        elif node not in done:
            stack += [(node, True), *((each, False) for each in reversed(node.args))]
    return list(done)


def with_node(value: Value, **changes: Any) -> Value:
    return Value(replace(value.node, **changes), value.dims)
