"""Rules that rearrange axes, and those that take a row apart or join rows."""

import math
from collections.abc import Sequence
from typing import Any

from rowjit.torch._fuse.axes import (
    Axis,
    Dim,
    Length,
    atoms,
    broadcast,
    drop,
    fix,
    merged,
    size_of,
    unify,
)
from rowjit.torch._fuse.graph import Node, Value
from rowjit.torch._fuse.refusal import Refusal
from rowjit.torch._fuse.rules.elementwise import dim_of, sizes_in
from rowjit.torch._fuse.rules.spellings import RULES, spelled

# After these, which axis lies where in memory can depend on those of size 1.
PERMUTING = ("transpose", "swapaxes", "swapdims", "permute", "movedim", "moveaxis", "t", "T", "mT")


def _replaced(dims: Sequence[Dim], index: int, *new: Dim) -> tuple[Dim, ...]:
    index %= len(dims)
    return (*dims[:index], *new, *dims[index + 1 :])


@spelled()
def unsqueeze(input: Value, dim: int) -> Value:
    dim %= len(input.dims) + 1
    return Value(input.node, (*input.dims[:dim], (), *input.dims[dim:]))


@spelled()
def squeeze(input: Value, dim: Any = None) -> Value:
    rank = len(input.dims)
    chosen = range(rank) if dim is None else [each % max(rank, 1) for each in sizes_in((dim,))]
    gone = [i for i in range(rank) if i in chosen and fix(input.dims[i]) == 1]
    for i in gone:
        drop(input.dims[i])
    return Value(input.node, tuple(each for i, each in enumerate(input.dims) if i not in gone))


@spelled()
def permute(input: Value, *order: Any, dims: Any = None) -> Value:
    return Value(input.node, tuple(input.dims[i] for i in dims or sizes_in(order)))


@spelled("transpose", "swapaxes", "swapdims")
def transpose(input: Value, dim0: int, dim1: int) -> Value:
    dims = list(input.dims)
    dims[dim0], dims[dim1] = dims[dim1], dims[dim0]
    return Value(input.node, tuple(dims))


@spelled("movedim", "moveaxis")
def movedim(input: Value, source: int, destination: int) -> Value:
    if not isinstance(source, int):
        raise Refusal("can be fused for one axis at a time")
    dims = list(input.dims)
    dims.insert(destination % len(dims), dims.pop(source))
    return Value(input.node, tuple(dims))


RULES["t"] = RULES["T"] = lambda input: Value(input.node, input.dims[::-1])
RULES["mT"] = lambda input: transpose(input, -2, -1)


@spelled()
def flatten(input: Value, start_dim: int = 0, end_dim: int = -1) -> Value:
    dims = input.dims or ((),)
    start, end = start_dim % len(dims), end_dim % len(dims) + 1
    return Value(input.node, (*dims[:start], merged(dims[start:end]), *dims[end:]))


def _regrouped(axes: Dim, sizes: Sequence[Any]) -> tuple[Dim, ...]:
    dims = [None if isinstance(size, int) and size == -1 else dim_of(size) for size in sizes]
    known = size_of(merged(filter(None, dims)))
    if None in dims:
        # What the others leave is kept as it is, so that it may have any size.
        index = dims.index(None)
        before, after = (merged(filter(None, side)) for side in (dims[:index], dims[index:]))
        if known == 0:
            raise Refusal("cannot be fused for a tensor with no elements")
        first, rest = _leading(atoms(axes), before, 1)
        unify(first, before)
        last, rest = _leading(atoms(rest)[::-1], atoms(after)[::-1], -1)
        unify(last[::-1], after)
        dims[index] = rest[::-1]
    else:
        unify(axes, merged(filter(None, dims)))
    return tuple(dim or () for dim in dims)


def _leading(axes: Dim, wanted: Dim, direction: int) -> tuple[Dim, Dim]:
    """The first axes that are as large together as those that are wanted, and the rest."""
    if axes[: len(wanted)] == wanted:
        return wanted, axes[len(wanted) :]
    count, size = 0, size_of(wanted)
    while size_of(axes[:count]) < size:
        count += 1
    if size_of(axes[:count]) == size:
        return axes[:count], axes[count:]
    taken, axis = size_of(axes[: count - 1]), axes[count - 1]
    if size % taken != 0 or axis.size % (size // taken) != 0:
        raise Refusal("regroups axes in a way that is no split and no merge")
    share = size // taken
    near, far = axis.split(share if direction > 0 else axis.size // share)[::direction]
    return (*axes[: count - 1], near), (far, *axes[count:])


@spelled("reshape", "view")
def reshape(input: Value, *sizes: Any, shape: Any = None, size: Any = None) -> Value:
    sizes = shape or size or sizes_in(sizes)
    if not all(isinstance(each, (int, Length)) for each in sizes):
        raise Refusal("cannot be fused where it reads the bits as another dtype")
    return Value(input.node, _regrouped(merged(input.dims), sizes))


@spelled("reshape_as", "view_as")
def reshape_as(input: Value, other: Value) -> Value:
    unify(merged(input.dims), merged(other.dims))
    return Value(input.node, other.dims)


@spelled()
def unflatten(input: Value, dim: int, sizes: Sequence[Any]) -> Value:
    return Value(input.node, _replaced(input.dims, dim, *_regrouped(input.dims[dim], sizes)))


@spelled("expand", "broadcast_to")
def expand(input: Value, *sizes: Any, size: Any = None) -> Value:
    sizes = size or sizes_in(sizes)
    wanted = [() if isinstance(each, int) and each == -1 else dim_of(each) for each in sizes]
    for each, dim in zip(reversed(sizes), reversed(input.dims), strict=False):
        if isinstance(each, int) and each == 1:
            drop(dim)
    return Value(input.node, broadcast(input.dims, wanted))


@spelled()
def expand_as(input: Value, other: Value) -> Value:
    return Value(input.node, broadcast(input.dims, other.dims))


def along(
    op: str, template: str, parts: Sequence[Value], dim: int, *new: Dim, **more: Any
) -> Value:
    """A node that makes the dimensions `new` out of that one of each part."""
    others = broadcast(*(_replaced(part.dims, dim, ()) for part in parts))
    used = tuple((part.dims[dim],) for part in parts)
    args = tuple(part.node for part in parts)
    if len({part.dtype for part in parts}) == 1:
        more.setdefault("dtype", parts[0].dtype)
    node = Node(op, template, args, dims=new, along=used, others=others, **more)
    return Value(node, _replaced(others, dim, *new))


def _sliced(input: Value, dim: int, index: slice) -> Value:
    if index == slice(None):
        return input
    width = fix(input.dims[dim])
    columns = range(width)[index]
    if len(columns) == width:
        return input
    if len(columns) == 0:
        return Value(Node("nothing"), _replaced(input.dims, dim, (Axis(0, is_fixed=True),)))
    if len(columns) == 1:
        return along("column", "", [input], dim, (), number=columns.start)
    start, step, new = columns.start, columns.step, (Axis(len(columns), is_fixed=True),)
    if step == 1:
        bounds = ("{sizes[0]}" if start else "") + (":{sizes[1]}" if columns.stop < width else ":")
        return along("slice", f"{{0}}[{bounds}]", [input], dim, new, sizes=(start, columns.stop))
    # A formula's step has to divide what it goes over.
    first = min(start, width - step * len(columns))
    if first < 0:
        raise Refusal(f"cannot be fused with a step of {step} over {width} columns")
    steps = _sliced(input, dim, slice(first, first + step * len(columns)))
    return along("slice", f"{{0}}[{start - first}::{step}]", [steps], dim, new)


@spelled()
def narrow(input: Value, dim: int, start: Any, length: Any) -> Value:
    start = int(start) % fix(input.dims[dim])
    return _sliced(input, dim, slice(start, start + int(length)))


@spelled()
def select(input: Value, dim: int, index: Any) -> Value:
    return squeeze(narrow(input, dim, index, 1), dim)


@spelled()
def getitem(input: Value, indices: Any) -> Value:
    indices = indices if type(indices) is tuple else (indices,)
    taken = sum(each is not None and each is not Ellipsis for each in indices)
    dim, skipped = 0, len(input.dims) - taken
    for index in indices:
        bounds = (index.start, index.stop, index.step) if isinstance(index, slice) else (index,)
        if any(isinstance(each, (Value, list, tuple, bool)) for each in bounds):
            raise Refusal("can be fused for numbers and slices only; `gather` takes a tensor")
        if index is Ellipsis:
            dim += skipped
        elif index is None or isinstance(index, slice):
            input = unsqueeze(input, dim) if index is None else _sliced(input, dim, index)
            dim += 1
        else:
            input = select(input, dim, index)
    return input


@spelled("split", "split_with_sizes")
def split(
    tensor: Value, split_size: Any = None, dim: int = 0, split_size_or_sections: Any = None
) -> list[Value]:
    sizes = split_size_or_sections if split_size is None else split_size
    width = fix(tensor.dims[dim])
    if not isinstance(sizes, (tuple, list)):
        sizes = [sizes] * math.ceil(width / int(sizes))
    starts = [sum(map(int, sizes[:i])) for i in range(len(sizes) + 1)]
    return [_sliced(tensor, dim, slice(a, b)) for a, b in zip(starts, starts[1:], strict=False)]


@spelled()
def chunk(input: Value, chunks: int, dim: int = 0) -> list[Value]:
    return split(input, math.ceil(fix(input.dims[dim]) / chunks), dim)


@spelled()
def unbind(input: Value, dim: int = 0) -> list[Value]:
    return [select(input, dim, i) for i in range(fix(input.dims[dim]))]


def _call(word: str, count: int) -> str:
    return f"{word}({', '.join(f'{{{i}}}' for i in range(count))})"


@spelled("cat", "concat", "concatenate")
def cat(tensors: Sequence[Value], dim: int = 0) -> Value:
    tensors = [each for each in tensors if each.node.op != "nothing"] or tensors
    if len(tensors) == 1:
        return tensors[0]
    width = sum(fix(each.dims[dim]) for each in tensors)
    for each in tensors:
        if size_of(each.dims[dim]) == 1:
            drop(each.dims[dim])
    return along("concat", _call("concat", len(tensors)), tensors, dim, (Axis(width, True),))


@spelled()
def stack(tensors: Sequence[Value], dim: int = 0) -> Value:
    """The new axis becomes part of the row, beside the one that it follows or else precedes."""
    dims = broadcast(*(each.dims for each in tensors))
    dim %= len(dims) + 1
    if len(tensors) == 1 or not dims:
        return cat([unsqueeze(each, dim) for each in tensors], dim)
    parts = [Value(each.node, dims) for each in tensors]
    row = min(dim, len(dims) - 1)
    new = [(Axis(fix(dims[row]), is_fixed=True),), (Axis(len(parts), is_fixed=True),)]
    if dim == row:
        return along("concat", _call("concat", len(parts)), parts, row, *reversed(new))
    return along("interleave", _call("interleave", len(parts)), parts, row, *new)


@spelled()
def repeat_interleave(input: Value, repeats: Any, dim: int | None = None) -> Value:
    if dim is None or isinstance(repeats, Value):
        raise Refusal("can be fused only with a number of repeats and a dim")
    new = (Axis(fix(input.dims[dim]) * int(repeats), is_fixed=True),)
    return along("repeat", f"repeat({{0}}, {int(repeats)})", [input], dim, new)
