"""The axes of traced tensors. A trace holds for any sizes of those that it has not fixed."""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from rowjit.torch._fuse.refusal import Refusal


class Axis:
    """Once it has met another, or been split, it stands for those."""

    def __init__(self, size: int, is_fixed: bool = False) -> None:
        self.size = size
        self.is_fixed = is_fixed
        self.stands_for: Dim | None = None
        self.broadcast_along: Dim = ()  # what it has been dropped for

    def become(self, others: Sequence["Axis"]) -> None:
        if self in others:
            raise Refusal("joins axes that lie in different orders")
        self.stands_for = tuple(others)
        if self.is_fixed:
            fix(others)

    def split(self, outer: int) -> "Dim":
        if outer == 0 or self.size % outer != 0:
            raise Refusal("regroups axes in a way that is no split and no merge")
        parts = (Axis(outer, is_fixed=True), Axis(self.size // outer, is_fixed=True))
        self.become(parts)
        return parts


# One dimension of a tensor: several axes if they were merged, and none if it is always 1.
Dim = tuple[Axis, ...]


def atoms(dim: Iterable[Axis]) -> Dim:
    """The same, in axes that stand for themselves."""
    found = ((axis,) if axis.stands_for is None else atoms(axis.stands_for) for axis in dim)
    return tuple(itertools.chain.from_iterable(found))


def merged(dims: Iterable[Dim]) -> Dim:
    return atoms(itertools.chain.from_iterable(dims))


def size_of(dim: Iterable[Axis]) -> int:
    return math.prod(axis.size for axis in dim)


def fix(dim: Iterable[Axis]) -> int:
    """The size, on which the trace now depends."""
    for axis in atoms(dim):
        axis.is_fixed = True
    return size_of(dim)


def drop(dim: Dim) -> None:
    """From now on, this dimension of size 1 is broadcast."""
    for axis in dict.fromkeys(atoms(dim)):
        axis.become(())


def unify(left: Dim, right: Dim) -> None:
    """Makes two dimensions of one size the same."""
    while (left := atoms(left)) != (right := atoms(right)):
        if not left or not right:
            return drop(left + right)
        if left[0] is right[0]:
            left, right = left[1:], right[1:]
        elif len(right) == 1:
            right[0].become(left)
        elif len(left) == 1:
            left[0].become(right)
        else:
            smaller, larger = sorted((left[0], right[0]), key=lambda axis: axis.size)
            if smaller.size == larger.size:
                larger.become((smaller,))
            elif smaller.size == 1:
                smaller.become(())
            else:
                larger.split(smaller.size)


def broadcast(*shapes: Sequence[Dim]) -> tuple[Dim, ...]:
    result = []
    for dims in itertools.zip_longest(*map(reversed, shapes), fillvalue=()):
        full = [dim for dim in dims if size_of(dim) != 1] or [dim for dim in dims if atoms(dim)]
        for dim in dims:
            if dim in full:
                unify(full[0], dim)
            else:
                for axis in dim if full else ():
                    axis.broadcast_along += full[0]
                drop(dim)
        result.append(full[0] if full else ())
    return tuple(reversed(result))


def _by_value(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def method(*arguments: Any) -> Any:
        values = [fix(each.dim) if isinstance(each, Length) else each for each in arguments]
        return function(*(reversed(values) if is_reflected else values))

    return method


class Length(torch.SymInt):
    """The size of a dimension, as traced code reads it. Any look at its value fixes that.

    PyTorch passes a SymInt on as it is, where it would ask any other integer for its value.
    """

    def __init__(self, dim: Dim, equalities: list[tuple[Dim, Dim]]) -> None:
        self.dim = dim
        self._equalities = equalities

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, Length):
            return Length(self.dim + other.dim, self._equalities)
        return NotImplemented if isinstance(other, torch.Tensor) else fix(self.dim) * other

    def __eq__(self, other: object) -> Any:
        if isinstance(other, Length) and size_of(self.dim) == size_of(other.dim):
            self._equalities.append((self.dim, other.dim))
            return True
        return _by_value(operator.eq)(self, other)

    def __ne__(self, other: object) -> Any:
        return not self == other if isinstance(other, Length) else fix(self.dim) != other

    __rmul__ = __mul__
    __hash__ = _by_value(hash)
    __divmod__ = _by_value(divmod)
    __format__ = _by_value(format)

    def __array__(self, *_: Any, **__: Any) -> Any:
        import numpy

        return numpy.array(fix(self.dim))


for _name in ("add", "sub", "truediv", "floordiv", "mod", "pow", "and", "or", "lshift", "rshift"):
    setattr(Length, f"__{_name}__", _by_value(getattr(operator, f"__{_name}__")))
    setattr(Length, f"__r{_name}__", _by_value(getattr(operator, f"__{_name}__"), True))
for _name in ("lt", "le", "gt", "ge"):
    setattr(Length, f"__{_name}__", _by_value(getattr(operator, _name)))
for _name in ("index", "int", "float", "bool", "neg", "pos", "abs", "ceil", "floor", "repr"):
    setattr(Length, f"__{_name}__", _by_value(getattr(int, f"__{_name}__")))
