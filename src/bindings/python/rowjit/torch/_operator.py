"""A custom operator, `torch.ops.rowjit.<name>`, for the calls that are not plain.

There the compiler, tracers, modes and tensor subclasses see them. A plain call does without,
because the dispatcher would cost more than the launch.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rowjit.torch._dtensor import call_on_shards, is_distributed
from rowjit.torch._schema import Schema
from rowjit.torch._vmap import call_on_batch

Outputs = Sequence[Tensor]
Gradients = Sequence[Tensor | None]
Call = Callable[..., Outputs]


class Operator:
    """`with_data` and `without_data` take the arguments of the schema, and make the outputs."""

    def __init__(self, name: str, schema: Schema, with_data: Call, without_data: Call) -> None:
        self._schema = schema
        self.registered = torch.library.custom_op(
            f"rowjit::{name}",
            partial(if_readable, schema.name, with_data),
            mutates_args=(),
            schema=f"({schema.parameters}) -> Tensor[]",
        )
        self._overload: Call = getattr(torch.ops.rowjit, name).default
        self.registered.register_fake(partial(if_on_one_device, schema.name, without_data))
        self.registered.register_vmap(partial(call_on_batch, self._overload, schema))

    def dispatch(self, *arguments: Any) -> Outputs:
        if any(is_distributed(each) for each in arguments):
            return call_on_shards(self._overload, self._schema, arguments)
        return self._overload(*arguments)


def if_readable(name: str, call: Call, *arguments: Any) -> Outputs:
    for tensor in _tensors_in(arguments):
        if tensor.layout != torch.strided or tensor.is_nested:
            raise TypeError(f"{name}: rowjit takes no sparse or nested tensors")
        if tensor.numel() != 0 and tensor.untyped_storage().nbytes() == 0:
            raise ValueError(f"{name}: the storage of a tensor has been freed")
    return list(call(*arguments))


def if_on_one_device(name: str, call: Call, *arguments: Any) -> Outputs:
    # One meta tensor among real ones leads here too, and would leave a result unwritten.
    devices = sorted({str(tensor.device) for tensor in _tensors_in(arguments)})
    if len(devices) > 1:
        raise ValueError(f"{name}: its tensors are on {' and '.join(devices)}")
    return list(call(*arguments))


def _tensors_in(arguments: Sequence[Any]) -> list[Tensor]:
    return [each for each in arguments if isinstance(each, Tensor)]


def detached(arguments: Sequence[Any]) -> list[Any]:
    return [each.detach() if isinstance(each, Tensor) else each for each in arguments]
