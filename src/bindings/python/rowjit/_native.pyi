from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

def is_plain_call(arguments: tuple[object, ...], /) -> bool:
    """Whether a call with these arguments may bypass PyTorch's dispatcher."""

def use_reference(enabled: bool, /) -> None: ...
def use_dependent_launch(enabled: bool, /) -> None: ...
def use_batch_invariant(enabled: bool, /) -> None: ...
def use_width_ranges(enabled: bool | None, /) -> None: ...
def counters() -> tuple[int, int, int, float]: ...
def warm_up(manifest: bytes, /) -> None: ...
def version() -> str: ...
def built_in_operations() -> list[str]: ...

# An input is a tensor or a number. An output is asked for with True, a dtype, a dtype and a shape,
# or a tensor to fill. None leaves an operand out.
_Operands = Mapping[str, object]

class Operation:
    """As its contract has it. Results are the required outputs and those asked for, in its order.

    Kept outputs are the others that its backward takes.
    """

    name: str
    backward: str  # an id; empty if there is none
    apply: Callable[
        ..., tuple[Tensor, ...]
    ]  # of an autograd function with `forward` and `backward`
    dispatch_call: Callable[[dict[str, Any]], Sequence[Tensor]]  # for a call that is not plain

    @staticmethod
    def with_id(id: str, /) -> Operation: ...
    def operands(self) -> list[tuple[str, str, bool, bool]]: ...
    def try_call(
        self, operands: _Operands, records: bool, donates: bool, /
    ) -> tuple[Tensor, ...] | None:
        """None, with nothing done, unless the call is plain and of types and ranks that will do."""

    def try_call_over(
        self, operands: _Operands, row_shape: Sequence[int], /
    ) -> tuple[Tensor, ...] | None:
        """The same, recorded, and only if `row_shape` is that of the last axis alone."""

    def run(self, operands: _Operands, keeps: bool, /) -> tuple[Tensor, ...]: ...
    def describe_outputs(
        self, operands: _Operands, keeps: bool, /
    ) -> list[tuple[tuple[int, ...], torch.dtype, int]]: ...
    def save(
        self, context: object, operands: _Operands, wanted: list[str], outputs: list[Tensor], /
    ) -> None: ...

# Those of every operation's autograd function. Only `try_call` may apply one.
def forward(context: object, /, *arguments: object) -> tuple[Tensor, ...]: ...
def backward(context: object, /, *upstream: Tensor | None) -> tuple[Tensor | None, ...]: ...

class Formula:
    """As in rowjit/formula.hpp."""

    @staticmethod
    def parse(text: bytes, name: str, /) -> Formula: ...
    @staticmethod
    def load(file: bytes, /) -> Formula: ...
    def op(self) -> str: ...
    def text(self) -> bytes: ...

# Capsules, for jax.ffi. xla_handler.hpp describes the custom call.
def xla_cuda_handler() -> object: ...
def xla_cpu_handler() -> object: ...
def xla_use_reference(enabled: bool, /) -> None: ...

# A call with no data: each operand is a number, or the name of a dtype and a shape.
_Types = dict[str, int | float | tuple[str, tuple[int, ...]]]

class Contract:
    """An operation's contract, for a framework that has its own arrays and its own autograd."""

    name: str
    backward: str  # an id; empty if there is none
    lack_of_backward: str
    names_axes: bool

    @staticmethod
    def with_id(id: str, /) -> Contract: ...
    def operands(self) -> list[dict[str, Any]]: ...
    def output_dtype(self, inputs: _Types, output: str, /) -> str: ...
    def output_shape(self, inputs: _Types, output: str, /) -> list[int]: ...
    def scratch_bytes(self, operands: _Types, /) -> int:
        """Raises for whatever a launch would refuse in these operands."""

    def is_separable(self, operands: _Types, /) -> bool:
        """Whether calls on parts of the rows give the results, once their sums are added up."""

    def wire(self, operands: _Types, wanted: list[str], /) -> tuple[dict[str, str], dict[str, str]]:
        """The backward's names for the operands that it takes, and for their gradients."""
