"""Rules that combine the elements along some axes, or choose among them."""

from collections.abc import Callable
from typing import Any

import torch

from rowjit.torch._fuse.axes import Axis, Length, drop, fix, merged, size_of
from rowjit.torch._fuse.graph import Node, Value, apply, rounded, with_node
from rowjit.torch._fuse.refusal import Refusal
from rowjit.torch._fuse.rules.elementwise import maximum, minimum, sizes_in
from rowjit.torch._fuse.rules.spellings import RULES, spelled
from rowjit.torch._fuse.rules.views import along

# amax and amin share the gradient among equal extremes, where a formula gives it to the first.
_SHARED = (
    "detach(EXTREME) + sum(where({0} == EXTREME and abs({0}) < inf, {0} - detach({0}), 0){by})"
    " / sum({0} == EXTREME{by})"
)


def _chosen(input: Value, dim: Any) -> list[int]:
    rank = len(input.dims)
    if dim is None or rank == 0 or not sizes_in((dim,)):
        return list(range(rank))
    return sorted(each % rank for each in sizes_in((dim,)))


def reduce(word: str, input: Value, dim: Any, keepdim: bool, **more: Any) -> Value:
    chosen = _chosen(input, dim)
    used = tuple(input.dims[i] for i in chosen)
    others = tuple(each for i, each in enumerate(input.dims) if i not in chosen)
    node = Node(word, word + "({0}{by})", (input.node,), along=(used,), others=others, **more)
    kept = tuple(() if i in chosen else each for i, each in enumerate(input.dims))
    return Value(node, kept if keepdim else others)


def _as(input: Value, dtype: torch.dtype | None) -> Value:
    return input if dtype is None else rounded(input, dtype)


def _plain(word: str, **more: Any) -> Callable[..., Value]:
    def rule(input: Value, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Value:
        return reduce(word, _as(input, dtype), dim, keepdim, **more)

    return rule


RULES.update({word: _plain(word) for word in ("sum", "mean", "logsumexp")})
RULES.update({word: _plain(word, dtype=torch.int64) for word in ("argmax", "argmin")})


def _extreme(word: str) -> Callable[..., Value]:
    def rule(input: Value, dim: Any = None, keepdim: bool = False) -> Value:
        if input.dtype in (torch.int32, torch.int64):
            raise Refusal("cannot be fused for integers, which a kernel compares as float32")
        shared = _SHARED.replace("EXTREME", word + "({0}{by})")
        return reduce(word, input, dim, keepdim, dtype=input.dtype, for_gradients=shared)

    return rule


def _extreme_and_place(word: str, of_two: Callable[[Value, Value], Value]) -> Callable[..., Any]:
    def rule(input: Value, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
        if isinstance(other or dim, Value):
            return of_two(input, other or dim)
        values = RULES["a" + word](input, dim, keepdim)
        if dim is None:
            return values
        return [with_node(values, for_gradients=""), RULES["arg" + word](input, dim, keepdim)]

    return rule


RULES.update(amax=_extreme("max"), amin=_extreme("min"))
RULES.update(max=_extreme_and_place("max", maximum), min=_extreme_and_place("min", minimum))


@spelled()
def any_(input: Value, dim: Any = None, keepdim: bool = False) -> Value:
    holds = rounded(input, torch.bool)
    # To the other reductions an empty list means all axes, and to this one none.
    if dim is not None and not sizes_in((dim,)):
        return holds
    return rounded(reduce("sum", holds, dim, keepdim), torch.bool)


@spelled()
def all_(input: Value, dim: Any = None, keepdim: bool = False) -> Value:
    zeros = any_(apply("not", "not {0}", input, dtype=torch.bool), dim, keepdim)
    return apply("not", "not {0}", zeros, dtype=torch.bool)


@spelled()
def var(
    input: Value,
    dim: Any = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Value:
    dim, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)
    correction = int(unbiased is not False) if correction is None else correction
    biased = reduce("var", input, dim, keepdim)
    if correction == 0:
        return biased
    count = Length(merged(biased.node.along[0]), [])
    return apply("var", "{0} * {1} / maximum({1} - {2}, 0)", biased, count, correction)


@spelled()
def std(input: Value, *args: Any, **kwargs: Any) -> Value:
    # As in PyTorch, a row with no spread has a gradient of 0.
    template = "where({0} == 0, 0, sqrt(where({0} == 0, 1, {0})))"
    return apply("sqrt", template, var(input, *args, **kwargs))


def _with_mean(spread: Callable[..., Value]) -> Callable[..., list[Value]]:
    def rule(
        input: Value, dim: Any = None, unbiased: Any = None, keepdim: bool = False, **more: Any
    ) -> list[Value]:
        mean = reduce("mean", input, None if isinstance(dim, bool) else dim, keepdim)
        return [spread(input, dim, unbiased, keepdim, **more), mean]

    return rule


RULES.update(var_mean=_with_mean(var), std_mean=_with_mean(std))


@spelled("linalg_vector_norm")
def vector_norm(
    x: Value, ord: Any = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Value:
    x = _as(x, dtype)
    if ord == 2:
        return reduce("norm", x, dim, keepdim)
    size = apply("abs", "abs({0})", x)
    if ord == 1:
        return reduce("sum", size, dim, keepdim)
    if ord != float("inf"):
        raise Refusal(f"can be fused for the orders 1, 2 and inf, and not for {ord!r}")
    largest: Value = RULES["amax"](size, dim, keepdim)
    return largest


@spelled()
def norm(
    input: Value, p: Any = "fro", dim: Any = None, keepdim: bool = False, **more: Any
) -> Value:
    return vector_norm(input, 2 if p in ("fro", None) else p, dim, keepdim, **more)


@spelled()
def linalg_norm(
    input: Value, ord: Any = None, dim: Any = None, keepdim: bool = False, **more: Any
) -> Value:
    if ord is not None and len(_chosen(input, dim)) > 1:
        raise Refusal("cannot be fused as the norm of a matrix")
    return norm(input, ord, dim, keepdim, **more)


def _normalizing(word: str) -> Callable[..., Value]:
    def rule(input: Value, dim: Any = None, dtype: Any = None, *, _stacklevel: int = 0) -> Value:
        if dim is None:
            raise Refusal("needs a dim")
        total = reduce(word, _as(input, dtype), dim, keepdim=True)
        return Value(with_node(total, dims=total.node.along[0]).node, input.dims)

    return rule


RULES.update({word: _normalizing(word) for word in ("softmax", "log_softmax")})


def _picked(input: Value, dim: int, index: Value) -> Value:
    dim %= len(input.dims)
    if size_of(index.dims[dim]) == 1:
        drop(index.dims[dim])
    picked = along("pick", "pick({0}, {1})", [input, index], dim, index.dims[dim])
    return with_node(picked, dtype=input.dtype)


@spelled()
def gather(input: Value, dim: int, index: Value) -> Value:
    for i, (own, wanted) in enumerate(zip(input.dims, index.dims, strict=True)):
        if i == dim % len(input.dims):
            continue
        if size_of(own) != size_of(wanted):
            raise Refusal("can be fused only with an index for every row")
        # Unlike a broadcast, it would leave rows out if this one stayed 1 and the other grew.
        if size_of(own) == 1 and not (merged([own]) and merged([wanted])):
            fix(own)
    return _picked(input, dim, index)


@spelled()
def take_along_dim(input: Value, indices: Value, dim: int) -> Value:
    wrapped = apply("remainder", "{0} % {1}", indices, fix(input.dims[dim]), dtype=torch.int64)
    return _picked(input, dim, wrapped)


@spelled()
def topk(input: Value, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    key = input if largest else apply("neg", "-{0}", input)
    if int(k) == 1:
        index = reduce("argmax", key, dim, keepdim=True, dtype=torch.int64)
    else:
        winners = (Axis(int(k), is_fixed=True),)
        index = along("top", f"top({{0}}, {int(k)})", [key], dim, winners, dtype=torch.int64)
    return [_picked(input, dim, index), index]
