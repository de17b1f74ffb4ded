"""Any operation, built in or a formula's, as a function of its operands by name.

The native module allocates, launches and differentiates by the operation's contract. A plain call
goes straight there. Any other gets there through an operator that is made from the contract too.
"""

import hashlib
import re
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling, is_dynamo_compiling

from rowjit import _native
from rowjit.torch._axes import empty_rows
from rowjit.torch._context import is_recorded, plain_apply, refuse_other_derivatives
from rowjit.torch._filling_operator import FillingOperator
from rowjit.torch._operand import Operand, checked_input, decoded_request, encoded_request
from rowjit.torch._operator import Gradients, Operator, Outputs, detached
from rowjit.torch._schema import Schema
from rowjit.torch._writing_operator import WritingOperator

# The operations that the package's functions give a tensor to fill, compiled or not.
_FILLED = re.compile(r"(rms|layer)_norm|quantize.*|norm_rotary_cache")


class _Function(torch.autograd.Function):
    """Each operation has a subclass, which names its nodes in autograd's graph."""

    forward = staticmethod(_native.forward)

    # Compiled autograd insists on a Python function.
    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> Gradients:
        return _native.backward(ctx, *upstream)


class Operation:
    """Its functions take a dict of operands, in which None leaves one out.

    They return the required outputs and those asked for, in the order of the operands. A table that
    a formula writes counts among its `inputs`, and is returned too. A built-in operation writes any
    output to a tensor that is given for it, and its tables are such outputs.
    """

    def __init__(self, id: str) -> None:
        self._native = native = _native.Operation.with_id(id)
        self.name = native.name
        self._is_formula = id != native.name
        operands = [Operand(*each) for each in native.operands()]
        output_kinds = ("output",) if self._is_formula else ("output", "Table")
        self.inputs = tuple(each for each in operands if each.kind not in output_kinds)
        self.outputs = tuple(each for each in operands if each.kind in output_kinds)
        self._names = tuple(each.name for each in operands)
        self._tables = tuple(each.name for each in self.inputs if each.kind == "Table")
        self.required_results = tuple(
            each.name for each in operands if each.kind in ("output", "Table") and each.is_required
        )

        # For the quickest of functions, which try it before they look at anything.
        self.try_call, self.try_call_over = native.try_call, native.try_call_over
        self.call = self._function(records=True)
        self.call_unrecorded = self._function(records=False)
        # Its backward may overwrite the first operand with that one's gradient.
        self.call_donating = self._function(records=True, donates=True)

        # The compiler's caches know an operator by its name, so that must follow from the text.
        name = "formula_" + hashlib.sha256(id.encode()).hexdigest()[:32] if self._is_formula else id
        self._operator = Operator(name, self._schema(), self._run, self._describe)
        self._operator.registered.register_autograd(self._gradients, setup_context=self._save)
        self._writer = self._writing_operator(name + "_") if self._tables else None
        self._filler = self._filling_operator() if _FILLED.fullmatch(name) else None

        native.apply = plain_apply(type(self.name.title().replace("_", ""), (_Function,), {}))
        native.dispatch_call = partial(self._call_slowly, records=False, donates=False)

    def _function(
        self, records: bool, donates: bool = False
    ) -> Callable[[dict[str, Any]], Outputs]:
        try_call = self._native.try_call

        def call(operands: dict[str, Any]) -> Outputs:
            if not is_dynamo_compiling():
                results = try_call(operands, records, donates)
                if results is not None:
                    return results
            return self._call_slowly(operands, records, donates)

        return call

    def run(self, operands: dict[str, object]) -> None:
        """For an operator's own definition, which is beneath the dispatcher already."""
        self._native.run(operands, False)

    def _call_slowly(self, operands: dict[str, Any], records: bool, donates: bool) -> Outputs:
        for name in operands:
            if name not in self._names:
                known = ", ".join(self._names)
                raise TypeError(f"{self.name}: there is no operand {name}; there are {known}")
        inputs = [
            checked_input(self.name, each, operands.get(each.name), self._is_formula)
            for each in self.inputs
        ]
        if not is_compiling():
            # It may only have been a number that needed converting.
            checked = {each.name: value for each, value in zip(self.inputs, inputs, strict=True)}
            results = self._native.try_call(operands | checked, records, donates)
            if results is not None:
                return results

        if records:
            refuse_other_derivatives(self.name, inputs)
        fills = any(isinstance(operands.get(each.name), Tensor) for each in self.outputs)
        if fills and self._filler is not None:
            return self._filler.dispatch(inputs, operands, records)
        if not records:
            inputs = detached(inputs)
        if self._writer is not None:
            return self._writer.dispatch(*inputs)
        return self._dispatch(inputs, operands)

    def _dispatch(self, inputs: Sequence[Any], asked: dict[str, Any]) -> Outputs:
        requests = [encoded_request(self.name, each, asked.get(each.name)) for each in self.outputs]
        # PyTorch would take an empty list for one of tensors.
        codes = [code for code, _ in requests] or [0]
        # torch.jit.trace checks that it gets the same graph without gradients.
        tensors = [each for each in inputs if isinstance(each, Tensor)]
        keeps = is_recorded(*tensors) and not torch.jit.is_tracing()  # type: ignore
        outputs = self._operator.dispatch(*inputs, *[shape for _, shape in requests], codes, keeps)
        return outputs[: self._result_count(codes)]

    def _result_count(self, codes: Sequence[int]) -> int:
        return len(self._tables) + sum(1 for code in codes if code != 0)

    def _writing_operator(self, name: str) -> WritingOperator:
        def named(inputs: Sequence[Any]) -> dict[str, object]:
            return {each.name: value for each, value in zip(self.inputs, inputs, strict=True)}

        return WritingOperator(
            name,
            self.name,
            self.inputs,
            self.required_results,
            in_place=lambda *inputs: self._native.run(named(inputs), False),
            without_data=lambda *inputs: self._empty_outputs(named(inputs), False),
            on_copies=lambda *inputs: self._dispatch(inputs, {}),
        )

    def _filling_operator(self) -> FillingOperator:
        return FillingOperator(
            self.name,
            self.inputs,
            self.outputs,
            with_data=lambda operands: self._native.run(operands, False),
            without_data=lambda operands: self._empty_outputs(operands, False),
        )

    def _schema(self) -> Schema:
        # A formula's own names may be keywords of the schema language.
        inputs = [f"{each.kind}? input{i}" for i, each in enumerate(self.inputs)]
        shapes = [f"SymInt[]? shape{i}" for i in range(len(self.outputs))]
        parameters = ", ".join([*inputs, *shapes, "int[] requests", "bool keeps"])
        return Schema(self.name, parameters, self._is_row_wise)

    def _operands_in(self, arguments: Sequence[Any]) -> dict[str, object]:
        count = len(self.inputs)
        requests = map(decoded_request, arguments[-2], arguments[count:-2])
        pairs = zip(self.inputs + self.outputs, [*arguments[:count], *requests], strict=True)
        return {operand.name: value for operand, value in pairs}

    def _is_row_wise(self, arguments: Sequence[Any]) -> bool:
        count = len(self.inputs)
        inputs = zip(self.inputs, arguments[:count], strict=True)
        outputs = zip(self.outputs, arguments[count:-2], arguments[-2], strict=False)
        return not any(
            each.mixes_rows and (isinstance(value, Tensor) or value) for each, value in inputs
        ) and not any(shape or (each.mixes_rows and code) for each, shape, code in outputs)

    def _run(self, *arguments: Any) -> Outputs:
        operands: dict[str, Any] = self._operands_in(arguments)
        for name in self._tables:
            operands[name] = operands[name].clone(memory_format=torch.contiguous_format)
        return self._native.run(operands, arguments[-1])

    def _describe(self, *arguments: Any) -> Outputs:
        return self._empty_outputs(self._operands_in(arguments), arguments[-1])

    def _empty_outputs(self, operands: dict[str, object], keeps: bool) -> Outputs:
        like = next(each for each in operands.values() if isinstance(each, Tensor))
        outputs = self._native.describe_outputs(operands, keeps)
        return [empty_rows(like, *output) for output in outputs]

    def _save(self, ctx: Any, inputs: Sequence[Any], output: Outputs) -> None:
        operands, count = self._operands_in(inputs), self._result_count(inputs[-2])
        results, kept = output[:count], output[count:]
        ctx.mark_non_differentiable(*kept)
        if len(self._native.describe_outputs(operands, True)) > len(output):
            # The call did not expect to be recorded, as in a traced graph or beneath vmap.
            kept = self._operator.dispatch(*inputs[:-1], True)[count:]
        needs = zip(self.inputs, ctx.needs_input_grad, strict=False)
        wanted = [each.name for each, is_needed in needs if is_needed]
        self._native.save(ctx, operands, wanted, [*results, *kept])

    def _gradients(self, ctx: Any, upstream: Gradients) -> Gradients:
        found = iter(_native.backward(ctx, *upstream))
        return tuple(next(found) if is_needed else None for is_needed in ctx.needs_input_grad)


# A graph that was saved names the operators, so all of these are there from the start.
BUILT_IN = {name: Operation(name) for name in _native.built_in_operations()}

# PyTorch keeps an operator until the process ends, so each formula is registered only once.
_of_formulas: dict[str, Operation] = {}
_lock = threading.Lock()


def operation_of(formula: _native.Formula) -> Operation:
    id = formula.op()
    with _lock:
        for each in (_native.Operation.with_id(id).backward, id):
            if each and each not in _of_formulas:
                _of_formulas[each] = Operation(each)
        return _of_formulas[id]


def backward_of(formula: _native.Formula) -> Operation:
    operation_of(formula)
    return _of_formulas[_native.Operation.with_id(formula.op()).backward]


def operation(name: str) -> Callable[..., dict[str, Tensor]]:
    """Any built-in operation, with the operands that `rowjit ops` lists as keywords.

    An output's keyword is True or a dtype, and that of a table is the tensor to write to. The
    function returns the outputs by name: those that are required, and those that were asked for.
    """
    if name not in BUILT_IN:
        raise ValueError(f"there is no operation {name!r}; there are {', '.join(BUILT_IN)}")
    found = BUILT_IN[name]

    def is_result(output: Operand, request: Any) -> bool:
        is_written = output.kind == "Table" and isinstance(request, Tensor)
        return is_written or encoded_request(name, output, request)[0] != 0

    def call(**operands: Any) -> dict[str, Tensor]:
        names = [each.name for each in found.outputs if is_result(each, operands.get(each.name))]
        return dict(zip(names, found.call(operands), strict=True))

    return call
