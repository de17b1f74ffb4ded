"""A trace as one node of autograd's graph, views and all, which keeps as little as it can."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from itertools import accumulate, pairwise, starmap
from typing import Any

import torch
from torch import Tensor

from rowjit.torch._context import plain_apply
from rowjit.torch._fuse.launch import Call, Shapes, Sizes, counts_of, through
from rowjit.torch._fuse.layout import Port
from rowjit.torch._fuse.plan import Plan, backward_for, operation_for
from rowjit.torch._fuse.text import Formula
from rowjit.torch._recompute import offer_recipe, withdraw_recipe

Upstream = Sequence[Tensor | None]
Gradients = list[Tensor | None]


class _Backward:
    """Adds to the gradients of a trace's inputs. It puts a result that it carries in the last."""

    def __init__(self, plan: Plan, formula: Formula, sizes: Sizes) -> None:
        training, shapes = plan.training, partial(Shapes, formula, sizes=sizes)
        operation = backward_for(formula)
        names = {port: name for name, port in formula.inputs.items()}
        self._call = operation.call_unrecorded
        self._fixed = counts_of(formula, sizes)
        self._saved = [(names[each], shapes(each).there) for each in training.saved]
        self._unread = [(name, shapes(e)) for e, name in names.items() if e not in training.saved]
        self._upstream = [
            ("d" + name, training.results.index(each), shapes(each).there)
            for name, each in formula.results.items()
        ]
        # For each output of the backward: where it goes, times what, and in which shape.
        shares: dict[str, list[tuple[int, float, Shapes]]] = {}
        for port in training.wanted:
            name, terms = "d" + names[port], training.terms.get(port, {port: 1.0})
            self._fixed[name] = shapes(port).request if port.axes else torch.float32
            shares[name] = [
                (term.position, factor, shapes(term))
                for term, factor in terms.items()
                if term in plan.wanted
            ]
        self._carried = formula.carried and "d" + formula.carried
        if formula.carrier:
            result = shapes(training.results[0])
            self._unread.append((formula.carrier, result))
            self._fixed["d" + formula.carrier] = result.request
            shares["d" + formula.carrier] = [(-1, 1.0, result)]
        self._shares = [shares[each.name] for each in operation.outputs if each.name in shares]

    def __call__(self, saved: Sequence[Tensor], upstream: Upstream, gradients: Gradients) -> None:
        operands, last = self._fixed.copy(), None
        for name, index, steps in self._upstream:
            if (given := upstream[index]) is not None:
                operands[name] = last = through(steps, given) if steps else given
        if last is None:
            return
        for (name, steps), tensor in zip(self._saved, saved, strict=True):
            operands[name] = through(steps, tensor) if steps else tensor
        for name, shapes in self._unread:
            operands[name] = _stand_in(last, shapes)
        if self._carried:
            operands[self._carried] = last.new_ones((), dtype=torch.float32)
        for shares, found in zip(self._shares, self._call(operands), strict=True):
            for index, factor, shapes in shares:
                # A single element serves all rows, and has got a gradient from each.
                whole = found if shapes.in_formula else found.sum()
                gradient = through(shapes.back, whole) if shapes.back else whole
                gradient = gradient if factor == 1 else gradient * factor
                earlier = gradients[index]
                gradients[index] = gradient if earlier is None else earlier + gradient


def _stand_in(like: Tensor, shapes: Shapes) -> Tensor:
    """For an input of which the backward takes only the shape."""
    if like.shape == shapes.in_formula and like.dtype is shapes.dtype:
        return like
    return like.new_zeros(shapes.in_formula[-1:], dtype=shapes.dtype).expand(shapes.in_formula)


class _Kernel:
    def __init__(self, plan: Plan, inputs: Sequence[Port], sizes: Sizes) -> None:
        training = plan.training
        self._plan, self._sizes = plan, sizes
        self._forward = Call(training.operation.call_unrecorded, training.forward, inputs, sizes)
        self.backward = _Backward(plan, training.backward, sizes)
        ports = [*inputs, *training.forward.results.values()]
        self._count = len(plan.kernel.results)
        self._saved = [ports.index(each) for each in training.saved]
        self._passed_on = [each.position for each in plan.kernel.passed_on.values()]
        self._recipes: dict[int, Call] = {}

    def forward(self, inputs: Sequence[Tensor], results: list[Tensor], saved: list[Tensor]) -> None:
        outputs = self._forward(inputs)
        if self._forward.has_views:
            # Autograd would forbid changing a view in place, and nothing else has their memory.
            outputs = [each.detach() for each in outputs]
        results += outputs[: self._count]
        for index in self._passed_on:
            results.append(inputs[index].detach())
        saved += map((*inputs, *outputs).__getitem__, self._saved)

    def result(self, index: int, saved: Sequence[Tensor]) -> Tensor:
        if index not in self._recipes:
            training = self._plan.training
            formula = training.recipes[training.results[index]]
            call = operation_for(formula).call_unrecorded
            self._recipes[index] = Call(call, formula, training.saved, self._sizes)
        return self._recipes[index](saved)[0]

    @cached_property
    def carrying_backward(self) -> _Backward:
        return _Backward(self._plan, self._plan.training.carrying_backward(), self._sizes)


def _spans(lengths: Iterable[int]) -> list[slice]:
    return list(starmap(slice, pairwise(accumulate(lengths, initial=0))))


class TrainingLaunch:
    """Takes the inputs of a trace, and gives each kernel's results and what it passes on."""

    def __init__(
        self, plans: Sequence[Plan], inputs: Sequence[Port], sizes: Sizes, offers_recipes: bool
    ) -> None:
        trainings = [each.training for each in plans]
        self._kernels = [_Kernel(each, inputs, sizes) for each in plans]
        self._backwards = list(
            zip(
                [each.backward for each in self._kernels],
                _spans(len(each.saved) for each in trainings),
                _spans(len(each.results) for each in trainings),
                strict=True,
            )
        )
        varies = [port in each.differentiable for each in trainings for port in each.results]
        self._constant = [index for index, each in enumerate(varies) if not each]
        recipes = trainings[0].recipes if offers_recipes and len(plans) == 1 else ()
        self._recipes = [trainings[0].results.index(each) for each in recipes]
        self._has_one_result = len(varies) == 1
        self._arguments = len(inputs) + 1

    def __call__(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        results: Sequence[Tensor] = _apply(*tensors, self)
        return results

    def forward(self, ctx: Any, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        results: list[Tensor] = []
        saved: list[Tensor] = []
        for kernel in self._kernels:
            kernel.forward(inputs, results, saved)
        ctx.launch, ctx.to_save, ctx.materialize_grads = self, tuple(saved), False
        if self._constant:
            ctx.mark_non_differentiable(*[results[i] for i in self._constant])
        if self._recipes:
            ctx.early, ctx.offered = [], [id(results[index]) for index in self._recipes]
            for index in self._recipes:
                offer_recipe(results[index], partial(self._work_out, index, ctx.early), saved)
        return tuple(results)

    def _work_out(
        self, index: int, early: list[Any], saved: Sequence[Tensor], upstream: Tensor | None
    ) -> Any:
        """With its gradient at hand, the backward can give a result for the cost of writing it."""
        if upstream is None or not self._has_one_result:
            return self._kernels[0].result(index, saved)
        gradients: Gradients = [None] * self._arguments
        self._kernels[0].carrying_backward(saved, [upstream], gradients)
        early[:] = upstream, upstream._version, (*gradients[:-1], None)
        return gradients[-1]

    def backward(self, ctx: Any, upstream: Upstream) -> Any:
        if torch.is_grad_enabled():
            raise NotImplementedError("rowjit does not support double backward (create_graph=True)")
        for each in ctx.offered if self._recipes else ():
            withdraw_recipe(each)
        if self._recipes and ctx.early:
            (given, version, found), ctx.early[:] = tuple(ctx.early), ()
            # A hook or another use of the result may have changed its gradient since.
            if given is upstream[0] and given._version == version:
                return found
        saved = ctx.saved_tensors
        gradients: Gradients = [None] * self._arguments
        for backward, own_saved, own_results in self._backwards:
            backward(saved[own_saved], upstream[own_results], gradients)
        return tuple(gradients)


class Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        return arguments[-1].forward(ctx, arguments[:-1])

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> Any:
        return ctx.launch.backward(ctx, upstream)


_apply: Callable[..., Any] = plain_apply(Fused)
