"""Runs a formula on tensors of given shapes, as PyTorch has them."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor

from rowjit.torch._fuse.axes import Axis, Dim, atoms
from rowjit.torch._fuse.layout import Port
from rowjit.torch._fuse.plan import Plan
from rowjit.torch._fuse.text import Formula

Sizes = Mapping[Axis, int]
Steps = list[tuple[Callable[[Tensor, Any], Tensor], Any]]


def _each_alone(axes: Dim) -> list[Dim]:
    return [(each,) for each in axes]


class Shapes:
    """The views between a tensor as PyTorch has it, and as a formula does."""

    def __init__(self, formula: Formula, port: Port, sizes: Sizes) -> None:
        def shape(dims: Sequence[Dim]) -> tuple[int, ...]:
            return tuple(math.prod(sizes[each] for each in atoms(dim)) for dim in dims)

        leading, row = formula.kernel.axes_of(port)
        axes, wanted = port.axes, (*leading, *row)
        self.dtype = port.example.dtype
        self.own = shape(port.value.dims)
        self.in_formula = shape([*_each_alone(leading), *([row] if row else [])])
        order = tuple(axes.index(each) for each in wanted)
        split, turned = shape(_each_alone(axes)), shape(_each_alone(wanted))
        self.there = self._steps(self.own, split, order, self.in_formula)
        if (widened := formula.leading_of(port)) != leading:
            columns = [row] if row else []
            narrow = shape([*((each,) if each in leading else () for each in widened), *columns])
            self.in_formula = shape([*_each_alone(widened), *columns])
            self.there = self._steps(self.own, split, order, narrow)
            self.there.append((Tensor.expand, self.in_formula))
        self.back = self._steps(self.in_formula, turned, tuple(map(wanted.index, axes)), self.own)

        # The kernel writes the row with a stride, if PyTorch's result has one.
        memory = port.in_memory_order()
        inner = len(memory) - 1 - memory.index(row[0]) if len(row) == 1 else 0
        self.request: Any = (self.dtype, None, inner) if inner else self.dtype

    @staticmethod
    def _steps(start: Any, split: Any, order: tuple[int, ...], end: Any) -> Steps:
        if order == tuple(range(len(order))):
            return [] if start == end else [(Tensor.reshape, end)]
        steps: Steps = [] if start == split else [(Tensor.reshape, split)]
        steps.append((Tensor.permute, order))
        return steps if tuple(split[i] for i in order) == end else [*steps, (Tensor.reshape, end)]


def through(steps: Steps, tensor: Tensor) -> Tensor:
    for view, argument in steps:
        tensor = view(tensor, argument)
    return tensor


def counts_of(formula: Formula, sizes: Sizes) -> dict[str, Any]:
    return {
        name: math.prod(sizes[each] for each in atoms(axes))
        for name, axes in formula.counts.items()
    }


class Call:
    """Takes a tensor for each port that it is `given`, and returns the formula's results."""

    def __init__(
        self,
        call: Callable[..., Sequence[Tensor]],
        formula: Formula,
        given: Sequence[Port],
        sizes: Sizes,
    ) -> None:
        self._call = call
        self._fixed = counts_of(formula, sizes)
        self._inputs = [
            (name, given.index(port), Shapes(formula, port, sizes).there)
            for name, port in formula.inputs.items()
        ]
        results = {name: Shapes(formula, e, sizes) for name, e in formula.results.items()}
        self._fixed |= {name: each.request for name, each in results.items()}
        self.views = [each.back for each in results.values()]
        self.has_views = any(self.views)

    def __call__(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        operands = self._fixed.copy()
        for name, index, steps in self._inputs:
            operands[name] = through(steps, tensors[index]) if steps else tensors[index]
        results = self._call(operands)
        return list(map(through, self.views, results)) if self.has_views else results


def plain_launch(
    plan: Plan, inputs: Sequence[Port], sizes: Sizes
) -> Callable[..., Sequence[Tensor]]:
    """A kernel with the backward that its formula has. It takes all the inputs of the trace."""
    call = Call(plan.operation.call, plan.whole, inputs, sizes)
    passed_on = [each.position for each in plan.kernel.passed_on.values()]
    return (
        (lambda tensors: [*call(tensors), *[tensors[i] for i in passed_on]]) if passed_on else call
    )
