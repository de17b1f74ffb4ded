"""Rules for what works on each element alone."""

from collections.abc import Callable
from typing import Any

import torch

from rowjit.torch._fuse.axes import Axis, Dim, Length
from rowjit.torch._fuse.graph import Node, Value, apply, as_value, detached, rounded
from rowjit.torch._fuse.refusal import Refusal
from rowjit.torch._fuse.rules.spellings import RULES, spelled

_FUNCTIONS = {
    **{name: name + "({0})" for name in ("exp", "exp2", "expm1", "log", "log2", "log1p", "erf")},
    **{name: name + "({0})" for name in ("sqrt", "rsqrt", "sin", "cos", "tanh", "sigmoid", "silu")},
    "expit": "sigmoid({0})",
    "log10": "log2({0}) * 0.30102999566398120",
    "square": "{0} * {0}",
    "reciprocal": "1 / {0}",
    "log_sigmoid": "-softplus(-{0})",
    "mish": "{0} * tanh(softplus({0}))",
    "hardsigmoid": "where({0} <= -3, 0, where({0} >= 3, 1, ({0} + 3) / 6))",
    "hardswish": "where({0} <= -3, 0, where({0} >= 3, {0}, {0} * ({0} + 3) / 6))",
}
# Their results need no rounding.
_EXACT = {
    **{name: name + "({0})" for name in ("abs", "floor", "ceil", "round", "relu")},
    **dict.fromkeys(("neg", "negative"), "-{0}"),
    "absolute": "abs({0})",
    "sign": "where({0} != {0}, 0, sign({0}))",
    "trunc": "where({0} < 0, ceil({0}), floor({0}))",
    "relu6": "where({0} <= 0, 0, where({0} >= 6, 6, {0}))",
}
_TESTS = {
    "isnan": "{0} != {0}",
    "isinf": "abs({0}) == inf",
    "isneginf": "{0} == -inf",
    "isfinite": "abs({0}) < inf",
    "logical_not": "not {0}",
}
_COMPARISONS = {
    "eq": "==",
    **dict.fromkeys(("ne", "not_equal"), "!="),
    **dict.fromkeys(("lt", "less"), "<"),
    **dict.fromkeys(("le", "less_equal"), "<="),
    **dict.fromkeys(("gt", "greater"), ">"),
    **dict.fromkeys(("ge", "greater_equal"), ">="),
    "logical_and": "and",
    "logical_or": "or",
}
_OF_INTEGERS = {
    "floor_divide": "{0} // {1}",
    "remainder": "{0} % {1}",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "xor({0}, {1})",
    "lshift": "{0} << {1}",
    "rshift": "{0} >> {1}",
}


def _common_dtype(left: Any, right: Any) -> torch.dtype:
    def example(operand: Any) -> Any:
        if isinstance(operand, Value):
            return torch.empty([1] * len(operand.dims), dtype=operand.dtype, device="meta")
        return 1 if isinstance(operand, Length) else operand

    return torch.result_type(example(left), example(right))


def _promoted(left: Any, right: Any) -> list[Any]:
    """A tensor is rounded to the dtype of the result before it is used, and a number is not."""
    dtype = _common_dtype(left, right)
    return [rounded(each, dtype) if isinstance(each, Value) else each for each in (left, right)]


def _unary(op: str, template: str, dtype: torch.dtype | None) -> Callable[..., Value]:
    """With no `dtype`, the result of a float fits in that float's own."""

    def rule(input: Value) -> Value:
        own = input.dtype if input.dtype.is_floating_point else torch.float32
        return apply(op, template, input, dtype=dtype or own)

    return rule


def _reflected(rule: Callable[..., Value]) -> Callable[..., Value]:
    return lambda input, other: rule(other, input)


def _wrapped(operand: Value, dtype: torch.dtype) -> Value:
    """PyTorch compares in the tensor's dtype, in which -1 may be 255."""
    if operand.node.op != "literal":
        return rounded(operand, dtype)
    limits = torch.iinfo(dtype)
    return as_value((int(operand.node.number or 0) - limits.min) % 2**limits.bits + limits.min)


def _comparison(symbol: str) -> Callable[..., Value]:
    def rule(input: Any, other: Any) -> Value:
        dtype = _common_dtype(input, other)
        operands = [as_value(each) for each in (input, other)]
        if dtype.is_floating_point:
            operands = [rounded(each, dtype) for each in operands]
        elif dtype in (torch.uint8, torch.int8, torch.int32) and not symbol.isalpha():
            operands = [_wrapped(each, dtype) for each in operands]
        return apply("compare", f"{{0}} {symbol} {{1}}", *operands, dtype=torch.bool)

    return rule


def _of_integers(op: str, template: str) -> Callable[..., Value]:
    def rule(input: Any, other: Any) -> Value:
        dtype = _common_dtype(input, other)
        if dtype.is_floating_point:
            raise Refusal("can be fused for integers only")
        return apply(
            op, template, input, other, dtype=dtype if dtype is torch.bool else torch.int64
        )

    return rule


RULES.update({op: _unary(op, text, torch.float32) for op, text in _FUNCTIONS.items()})
RULES.update({op: _unary(op, text, None) for op, text in _EXACT.items()})
RULES.update({op: _unary(op, text, torch.bool) for op, text in _TESTS.items()})
RULES.update({op: _comparison(symbol) for op, symbol in _COMPARISONS.items()})
RULES.update({op: _of_integers(op, text) for op, text in _OF_INTEGERS.items()})


@spelled()
def bitwise_not(input: Value) -> Value:
    dtype = torch.bool if input.dtype is torch.bool else torch.int64
    return apply("not", "~{0}", input, dtype=dtype)


def _sum(op: str, symbol: str, input: Any, other: Any, alpha: Any) -> Value:
    input, other = _promoted(input, other)
    term = other if alpha == 1 else apply("mul", "{0} * {1}", alpha, other)
    return apply(op, f"{{0}} {symbol} {{1}}", input, term)


@spelled("add", "radd")
def add(input: Any, other: Any, *, alpha: Any = 1) -> Value:
    return _sum("add", "+", input, other, alpha)


@spelled("sub", "subtract")
def sub(input: Any, other: Any, *, alpha: Any = 1) -> Value:
    return _sum("sub", "-", input, other, alpha)


@spelled("mul", "multiply", "rmul")
def mul(input: Any, other: Any) -> Value:
    return apply("mul", "{0} * {1}", *_promoted(input, other))


@spelled("div", "divide", "true_divide")
def div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "trunc":
        raise Refusal("cannot be fused with rounding_mode='trunc'")
    if rounding_mode == "floor":
        floor_divide: Callable[..., Value] = RULES["floor_divide"]
        return floor_divide(input, other)
    return apply("div", "{0} / {1}", *_promoted(input, other))


@spelled()
def pow_(input: Any, exponent: Any) -> Value:
    if isinstance(exponent, (int, float)) and exponent in (3, -2) and input.dtype.itemsize == 2:
        # PyTorch rounds the square on the way.
        square = rounded(apply("pow", "{0} ** 2", input), input.dtype)
        return mul(square, input) if exponent == 3 else apply("reciprocal", "1 / {0}", square)
    return apply("pow", "{0} ** {1}", *_promoted(input, exponent))


RULES["rsub"] = lambda input, other, *, alpha=1: sub(other, input, alpha=alpha)
RULES["rpow"] = _reflected(pow_)
for _name, _rule in (("rfloordiv", "floor_divide"), ("rmod", "remainder")):
    RULES[_name] = _reflected(RULES[_rule])
for _name in ("lshift", "rshift"):
    RULES["r" + _name] = _reflected(RULES[_name])


@spelled()
def maximum(input: Value, other: Value) -> Value:
    return apply("maximum", "maximum({0}, {1})", *_promoted(input, other))


@spelled()
def minimum(input: Value, other: Value) -> Value:
    return apply("minimum", "minimum({0}, {1})", *_promoted(input, other))


@spelled("clamp", "clip")
def clamp(input: Value, min: Any = None, max: Any = None) -> Value:
    if min is not None and max is not None:
        return apply("clamp", "clamp({0}, {1}, {2})", input, min, max)
    template = "where({0} < {1}, {1}, {0})" if max is None else "where({0} > {1}, {1}, {0})"
    return apply("clamp", template, input, max if min is None else min)


RULES["clamp_min"] = lambda input, min: clamp(input, min=min)
RULES["clamp_max"] = lambda input, max: clamp(input, max=max)


@spelled()
def hardtanh(input: Value, min_val: float = -1.0, max_val: float = 1.0) -> Value:
    template = "where({0} <= {1}, {1}, where({0} >= {2}, {2}, {0}))"
    return apply("hardtanh", template, input, min_val, max_val)


@spelled()
def where(condition: Value, input: Any, other: Any) -> Value:
    return apply("where", "where({0}, {1}, {2})", condition, input, other)


@spelled()
def masked_fill(input: Value, mask: Value, value: Any) -> Value:
    return where(mask, value, input)


@spelled()
def nan_to_num(input: Value, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Value:
    largest = torch.finfo(input.dtype).max
    fills = (
        nan or 0,
        largest if posinf is None else posinf,
        -largest if neginf is None else neginf,
    )
    template = "where({0} != {0}, {1}, where({0} == inf, {2}, where({0} == -inf, {3}, {0})))"
    return apply("nan_to_num", template, input, *fills)


@spelled()
def gelu(input: Value, approximate: str = "none") -> Value:
    return apply("gelu", "gelu_tanh({0})" if approximate == "tanh" else "gelu({0})", input)


@spelled()
def softplus(input: Value, beta: float = 1, threshold: float = 20) -> Value:
    if beta == 1:
        return apply("softplus", "where({0} > {1}, {0}, softplus({0}))", input, threshold)
    template = "where({0} * {1} > {2}, {0}, softplus({0} * {1}) / {1})"
    return apply("softplus", template, input, beta, threshold)


@spelled()
def leaky_relu(input: Value, negative_slope: float = 0.01) -> Value:
    return apply("leaky_relu", "where({0} > 0, {0}, {0} * {1})", input, negative_slope)


@spelled()
def elu(input: Value, alpha: float = 1.0) -> Value:
    # The inner choice keeps an overflow out of the gradient.
    return apply("elu", "where({0} > 0, {0}, {1} * expm1(where({0} > 0, 0, {0})))", input, alpha)


@spelled()
def xlogy(input: Any, other: Any) -> Value:
    template = "{0} * log(where({0} == 0 and ({1} <= 0 or {1} == inf), 1, {1}))"
    return apply("xlogy", template, input, other)


@spelled()
def lerp(input: Value, end: Value, weight: Any) -> Value:
    return apply("lerp", "{0} + {2} * ({1} - {0})", input, end, weight)


@spelled()
def addcmul(input: Value, tensor1: Value, tensor2: Value, *, value: Any = 1) -> Value:
    return apply("add", "{0} + {1}", input, apply("mul", "{0} * {1}", value, mul(tensor1, tensor2)))


@spelled("detach", "data")
def detach(input: Value) -> Value:
    return detached(input)


@spelled("to", "type", "type_as", "float", "half", "bfloat16", "long", "int", "bool", "double")
@spelled("contiguous", "clone", "pos")
def _same(input: Value, *_: Any, **__: Any) -> Value:
    return input


@spelled()
def dropout(input: Value, p: float = 0.5, training: bool = True, train: bool = True) -> Value:
    if p != 0 and training and train:
        raise Refusal("draws random numbers, so it can be fused only where it is off")
    return input


def dim_of(size: Any) -> Dim:
    if isinstance(size, Length):
        return size.dim
    return () if size == 1 else (Axis(size, is_fixed=True),)


@spelled()
def full(size: Any, fill_value: Any, **_: Any) -> Value:
    return Value(as_value(fill_value).node, tuple(map(dim_of, size)))


def sizes_in(arguments: tuple[Any, ...]) -> Any:
    """Sizes are given one by one, or as a sequence."""
    return arguments[0] if arguments and isinstance(arguments[0], (tuple, list)) else arguments


@spelled()
def full_like(input: Value, fill_value: Any, **_: Any) -> Value:
    # The condition never holds, and gives the result the input's width.
    return apply("full", "where({0} != {0} and {0} == {0}, {0}, {1})", detached(input), fill_value)


RULES["zeros"] = lambda *size, **_: full(sizes_in(size), 0)
RULES["ones"] = lambda *size, **_: full(sizes_in(size), 1)
RULES["zeros_like"] = lambda input, **_: full_like(input, 0)
RULES["ones_like"] = lambda input, **_: full_like(input, 1)
RULES["new_full"] = lambda input, size, fill_value, **_: full(size, fill_value)
RULES["new_zeros"] = lambda input, *size, **_: full(sizes_in(size), 0)
RULES["new_ones"] = lambda input, *size, **_: full(sizes_in(size), 1)
RULES["as_tensor"] = lambda data, *_, **__: as_value(data)


@spelled("tensor", "scalar_tensor")
def tensor(data: Any, **_: Any) -> Value:
    return detached(data) if isinstance(data, Value) else as_value(data)


@spelled()
def new_tensor(input: Value, data: Any, **_: Any) -> Value:
    return as_value(data) if not isinstance(data, Value) else detached(data)


@spelled()
def arange(start: Any = 0, end: Any = None, step: Any = 1, **_: Any) -> Value:
    start, end = (0, start) if end is None else (start, end)
    if isinstance(end, Length) and not isinstance(start, Length) and (start, step) == (0, 1):
        dim = end.dim
    elif all(isinstance(each, (int, Length)) for each in (start, end, step)):
        dim = (Axis(len(range(start, end, step)), is_fixed=True),)
    else:
        raise Refusal("can be fused for integers only")
    column = Value(Node("col", "col", dtype=torch.int64, dims=(dim,)), (dim,))
    return column if (start, step) == (0, 1) else add(mul(column, step), start)


@spelled()
def one_hot(tensor: Value, num_classes: Any) -> Value:
    target = Value(tensor.node, (*tensor.dims, ()))
    return apply("compare", "{0} == {1}", arange(num_classes), target, dtype=torch.bool)
