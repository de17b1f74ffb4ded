"""The formulas that a kernel's forward and backward are compiled from."""

import functools
from collections.abc import Collection

from rowjit import _native
from rowjit.torch._fuse.graph import Node, Value
from rowjit.torch._fuse.layout import Kernel, Port
from rowjit.torch._fuse.refusal import Refusal
from rowjit.torch._fuse.saving import read_by_backward, sums_in, with_gradients
from rowjit.torch._fuse.text import Formula
from rowjit.torch._operation import Operation, backward_of, operation_of


def _parsed(formula: Formula) -> _native.Formula:
    try:
        return _native.Formula.parse(formula.text.encode(), formula.kernel.name)
    except ValueError as error:
        if formula.sum_over_rows is not None:
            cause = "runs over all rows, and only a float total can be made from that"
            raise Refusal(cause, formula.sum_over_rows.place) from None
        place = list(formula.results.values())[-1].node.place
        raise Refusal(f"ends what no formula can say: {error}, in\n{formula.text}", place) from None


def checked_formula(kernel: Kernel) -> Formula:
    formula = Formula(kernel, kernel.inputs, kernel.results, kernel.inputs)
    _parsed(formula)
    return formula


def operation_for(formula: Formula) -> Operation:
    return operation_of(_parsed(formula))


def backward_for(formula: Formula) -> Operation:
    return backward_of(_parsed(formula))


class Plan:
    """The formulas of a kernel, for one choice of the inputs that need a gradient."""

    def __init__(self, kernel: Kernel, wanted: Collection[Port]) -> None:
        self.kernel = kernel
        results = [each.node for each in (*kernel.results, *kernel.passed_on)]
        self.wanted = [
            each
            for each in kernel.inputs
            if each in wanted and with_gradients(results, [each.node]).intersection(results)
        ]
        self.whole = Formula(kernel, kernel.inputs, kernel.results, self.wanted)

    @property
    def can_train(self) -> bool:
        """Only a formula's own backward gets the sums over rows that its forward has saved."""
        return bool(self.wanted) and not self.whole.sum_over_rows

    @functools.cached_property
    def operation(self) -> Operation:
        return operation_for(self.whole)

    @functools.cached_property
    def training(self) -> "Training":
        return Training(self)


class Training:
    """A forward that also gives the sums that are to be kept, and a backward that starts there."""

    def __init__(self, plan: Plan) -> None:
        self._kernel = kernel = plan.kernel
        results = kernel.results
        self.terms = {
            self._port_of(each.node, each.terms, kernel): each.terms for each in sums_in(kernel)
        }
        summed = {term for terms in self.terms.values() for term in terms}
        leaves = [*self.terms, *(each for each in kernel.inputs if each not in summed)]
        self.wanted = [
            each
            for each in leaves
            if any(term in plan.wanted for term in self.terms.get(each, [each]))
        ]
        self.results = [*results, *kernel.passed_on]
        nodes = [each.node for each in self.results]
        active = with_gradients(nodes, [each.node for each in self.wanted])
        self.differentiable = [each for each in self.results if each.node in active]
        self.kept_sums = [each for each in self.terms if each not in results]
        self.forward = Formula(kernel, kernel.inputs, [*results, *self.kept_sums])
        self.operation = operation_for(self.forward)

        self.backward = Formula(kernel, leaves, self.differentiable, self.wanted)
        self.wanted = [each for each in self.backward.inputs.values() if each in self.wanted]
        read = read_by_backward(nodes, [each.node for each in leaves], active)
        self.saved = [each for each in self.backward.inputs.values() if each.node in read]
        recipes = {
            each: Formula(kernel, leaves, [each]) for each in results if each in self.differentiable
        }
        self.recipes: dict[Port, Formula] = {
            result: formula
            for result, formula in recipes.items()
            if result not in leaves
            and kernel.rows.of(result.node)
            and all(each in self.saved for each in formula.inputs.values())
        }

    @property
    def is_as_formula(self) -> bool:
        """Whether the backward of the kernel's own formula would do the same."""
        return self.saved == self._kernel.inputs and self.results == self._kernel.results

    def carrying_backward(self) -> Formula:
        """One whose backward can write the only result too."""
        leaves = list(self.backward.inputs.values())
        return Formula(self._kernel, leaves, self.results, self.wanted, carries=True)

    @staticmethod
    def _port_of(node: Node, terms: Collection[Port], kernel: Kernel) -> Port:
        like = next(iter(terms))
        for result in kernel.results:
            if result.node is node and kernel.axes_of(result) == kernel.axes_of(like):
                return result
        with like.example.fake_mode:  # type: ignore[attr-defined]
            return Port(Value(node, like.value.dims), like.example.to(node.dtype), -1, "total")
