"""An operation's operands, and what a caller may pass for each."""

import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

# An operator takes an output's request as a position in this.
_REQUESTS = (
    None,
    True,
    torch.float32,
    torch.float16,
    torch.bfloat16,
    torch.int32,
    torch.int64,
    torch.float8_e4m3fn,
    torch.float8_e5m2,
    torch.int8,
    torch.bool,
    torch.uint8,
)
_CODES = {request: code for code, request in enumerate(_REQUESTS)} | {False: 0}

# Each inner axis of an output adds this to its code.
_CODES_PER_AXIS = 16


class Operand(NamedTuple):
    """A copy of what the contract says, which the compiler can trace through."""

    name: str
    kind: str  # "output", or else its type in a `Schema`
    is_required: bool
    mixes_rows: bool


def checked_input(op: str, input: Operand, value: Any, is_formula: bool) -> Any:
    """The value as the native module and the operators take it."""
    if value is None:
        if input.kind == "Table":
            raise TypeError(
                f"{op}: the table {input.name} is missing; it is written in place, "
                f"so pass it as {input.name}="
            )
        if input.is_required:
            raise TypeError(f"{op}: the input {input.name} is missing")
        return None
    if input.kind not in ("float", "SymInt"):
        if isinstance(value, Tensor):
            return value
        wanted = "a tensor"
    elif is_formula and isinstance(value, Tensor):
        wanted = "a number" if input.kind == "float" else "an int"
        wanted += f", unless the formula declares it as {input.name}[rows]"
    else:
        number = as_number(op, input.name, value)
        if input.kind == "float" or isinstance(number, torch.SymInt):
            return number
        if isinstance(number, int) or (not is_formula and number == int(number)):
            return int(number)
        wanted = "an int"
    raise TypeError(f"{op}: {input.name} is of type {type(value).__name__}; it must be {wanted}")


def as_number(op: str, name: str, value: Any) -> Any:
    """As in PyTorch, NumPy's numbers and a tensor with no axes will do."""
    if isinstance(value, (int, float, torch.SymInt, torch.SymFloat)):
        return value
    if isinstance(value, Tensor) and value.requires_grad:
        raise TypeError(f"{op}: {name} requires a gradient; it is a number, and has none")
    if getattr(value, "shape", None) == ():
        return as_number(op, name, value.item())
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    raise TypeError(f"{op}: {name} is of type {type(value).__name__}; it must be a number")


def columns_of(op: str, name: str, tensor: Tensor) -> int:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{op}: {name} is of type {type(tensor).__name__}; it must be a tensor")
    if tensor.ndim == 0:
        raise ValueError(f"{op}: {name} has no axes; it needs at least one")
    return tensor.shape[-1]


def encoded_request(op: str, output: Operand, request: Any) -> tuple[int, list[int] | None]:
    """A code, which is 0 if the output is left out, and any shape."""
    if output.kind == "Table" and request is not None:
        raise TypeError(
            f"{op}: {output.name} is of type {type(request).__name__}; it is written in place, so "
            "it must be a tensor"
        )
    choice, shape, *inner_axes = request if isinstance(request, tuple) else (request, None)
    if not (choice is None or isinstance(choice, (bool, torch.dtype))):
        raise TypeError(
            f"{op}: {output.name} is of type {type(choice).__name__}; an output is asked for with "
            "True or a dtype"
        )
    if choice not in _CODES:
        raise TypeError(f"{op}: {output.name} is {choice}; rowjit has no such dtype")
    code = (_CODES[choice] or int(output.is_required)) + _CODES_PER_AXIS * sum(inner_axes)
    # An operator would take an empty list for one of tensors.
    return code, list(shape) if shape is not None and len(shape) else None


def decoded_request(code: int, shape: Sequence[int] | None) -> object:
    inner_axes, choice = code // _CODES_PER_AXIS, _REQUESTS[code % _CODES_PER_AXIS]
    return choice if shape is None and inner_axes == 0 else (choice, shape, inner_axes)
