"""The custom operator of a built-in operation that is given tensors to write its outputs to.

Such a tensor is a cache, an input that is overwritten, or an output with a layout of its own.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rowjit.torch._context import is_recorded
from rowjit.torch._dtensor import is_distributed
from rowjit.torch._operand import Operand, decoded_request, encoded_request
from rowjit.torch._operator import Outputs, detached, if_on_one_device, if_readable
from rowjit.torch._schema import Schema

_LIBRARY = torch.library.Library("rowjit", "FRAGMENT")  # type: ignore[no-untyped-call]

_ByName = Callable[[dict[str, object]], Outputs]


def refuse_recording(op: str, *tensors: Any) -> None:
    if is_recorded(*[each for each in tensors if isinstance(each, Tensor)]):
        raise NotImplementedError(
            f"{op}: a tensor requires a gradient, but autograd cannot follow a call that works "
            "in place; call it under torch.no_grad(), or not in place"
        )


class FillingOperator:
    """`with_data` and `without_data` take operands by name, and give a tensor for each result.

    The compiler lets an operator that changes its arguments return only a fixed number of new
    tensors. So this one returns one for each output, which is empty unless the call made it.
    """

    def __init__(
        self,
        name: str,
        inputs: Sequence[Operand],
        outputs: Sequence[Operand],
        with_data: _ByName,
        without_data: _ByName,
    ) -> None:
        self._name, self._inputs, self._outputs = name, inputs, outputs
        parameters = [f"{each.kind}? input{i}" for i, each in enumerate(inputs)]
        parameters += [f"Tensor(a{i}!)? output{i}" for i in range(len(outputs))]
        parameters += ["int[] requests", "int[] overwritten_by"]
        schema = Schema(name, ", ".join(parameters), lambda arguments: False)
        returns = ", ".join(["Tensor"] * len(outputs))
        qualified = f"rowjit::{name}_"
        torch.library.define(
            qualified,
            f"({schema.parameters}) -> ({returns})",
            lib=_LIBRARY,
            tags=[torch.Tag.pt2_compliant_tag],
        )
        self._overload = getattr(torch.ops.rowjit, f"{name}_").default
        real = partial(self._returning, partial(if_readable, name, partial(self._made, with_data)))
        fake = partial(if_on_one_device, name, partial(self._made, without_data))
        torch.library.impl(qualified, "default", real, lib=_LIBRARY)
        torch.library.impl(qualified, "Autograd", self._unless_recorded, lib=_LIBRARY)
        torch.library.register_fake(qualified, partial(self._returning, fake), lib=_LIBRARY)

    def dispatch(self, inputs: Sequence[Any], asked: dict[str, Any], records: bool) -> Outputs:
        requests = [asked.get(each.name) for each in self._outputs]
        filled = [each if isinstance(each, Tensor) else None for each in requests]
        refuse_recording(self._name, *filled, *(inputs if records else ()))
        if any(is_distributed(each) for each in (*inputs, *filled)):
            raise TypeError(f"{self._name}: it cannot write to a DTensor; pass the local shards")
        codes = [
            encoded_request(self._name, output, request)[0] if tensor is None else 0
            for output, request, tensor in zip(self._outputs, requests, filled, strict=True)
        ]
        # A tensor that is read and written is passed once, or the compiler would copy it.
        overwritten_by = [_position_of(each, filled) for each in inputs]
        read = [each if by < 0 else None for each, by in zip(inputs, overwritten_by, strict=True)]
        returned = self._overload(*detached(read), *filled, codes, overwritten_by)
        made = [returned] if isinstance(returned, Tensor) else returned
        return [
            new if tensor is None else tensor
            for new, tensor, code in zip(made, filled, codes, strict=True)
            if tensor is not None or code != 0
        ]

    def _made(self, call: _ByName, *arguments: Any) -> Outputs:
        count = len(self._inputs)
        filled, (codes, overwritten_by) = arguments[count:-2], arguments[-2:]
        operands: dict[str, object] = {
            input.name: value if by < 0 else filled[by]
            for input, value, by in zip(self._inputs, arguments, overwritten_by, strict=False)
        }
        for output, tensor, code in zip(self._outputs, filled, codes, strict=True):
            operands[output.name] = decoded_request(code, None) if tensor is None else tensor
        present = [each.name for each in self._outputs if operands[each.name] is not None]
        results = dict(zip(present, call(operands), strict=True))
        like = results[present[0]]
        return [
            results[output.name] if code != 0 else like.new_empty(0, dtype=torch.float32)
            for output, code in zip(self._outputs, codes, strict=True)
        ]

    @staticmethod
    def _returning(call: Callable[..., Outputs], *arguments: Any) -> Any:
        made = call(*arguments)
        return made[0] if len(made) == 1 else tuple(made)

    def _unless_recorded(self, *arguments: Any) -> Any:
        """A graph that was traced without gradients may be run with them."""
        refuse_recording(self._name, *arguments)
        with torch._C._AutoDispatchBelowAutograd():
            return self._overload(*arguments)


def _position_of(value: Any, tensors: Sequence[Tensor | None]) -> int:
    if isinstance(value, Tensor):
        for position, tensor in enumerate(tensors):
            if tensor is value:
                return position
    return -1
