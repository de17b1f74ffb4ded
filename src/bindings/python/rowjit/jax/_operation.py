"""Any operation as a function of its operands by name."""

import numbers
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rowjit import _native
from rowjit.jax._contract import Arrays, Call, Contract, Operand, Shape, Type, contract_of
from rowjit.jax._gradients import run_differentiably


def as_array(op: str, name: str, value: Any) -> Array:
    is_number = isinstance(value, (int, float)) and not isinstance(value, bool)
    if not (is_number or isinstance(value, (Array, np.ndarray, np.generic))):
        raise TypeError(f"{op}: {name} is of type {type(value).__name__}; it must be an array")
    return jnp.asarray(value)


def _as_tensor(op: str, operand: Operand, value: Any) -> Array:
    array = as_array(op, operand.name, value)
    # What is made of Python's numbers has no dtype of its own, though JAX calls it int or float64.
    is_open = jax.typeof(array).weak_type and jnp.isdtype(
        array.dtype, ("integral", "real floating")
    )
    return array.astype(jnp.float32) if is_open and operand.takes_f32 else array


def _as_number(op: str, operand: Operand, value: Any) -> int | float:
    name = operand.name
    if isinstance(value, jax.core.Tracer):
        raise TypeError(f"{op}: {name} is traced; it must be a number that is static under jit")
    if getattr(value, "shape", None) == ():
        value = value.item()
    if operand.is_real and isinstance(value, numbers.Real):
        return float(value)
    if not isinstance(value, numbers.Integral):
        wanted = "a number" if operand.is_real else "an int"
        raise TypeError(f"{op}: {name} is of type {type(value).__name__}; it must be {wanted}")
    if not -(2**63) <= int(value) < 2**63:
        raise ValueError(f"{op}: {name} is {value}; it must fit in an int64")
    return int(value)


def _as_request(contract: Contract, name: str, value: Any) -> tuple[str | None, Shape | None]:
    """A dtype and a shape, each of which is None if the contract is to choose."""
    dtype, shape = value if isinstance(value, tuple) and len(value) == 2 else (value, None)
    shape = None if shape is None else tuple(shape)
    if dtype is None or isinstance(dtype, bool):
        return None, shape
    if not isinstance(dtype, (np.dtype, type, str)):
        raise TypeError(
            f"{contract.name}: {name} is of type {type(dtype).__name__}; an output is asked for "
            "with True or a dtype, and only a table is written in place"
        )
    return contract.dtype_name(name, dtype), shape


def apply(contract: Contract, operands: Mapping[str, Any]) -> Arrays:
    """Gives the required outputs and those asked for, in the order of the operands."""
    op = contract.name
    for name in operands:
        if name not in contract.operands:
            known = ", ".join(contract.operands)
            raise TypeError(f"{op}: there is no operand {name}; there are {known}")
    arrays: Arrays = {}
    scalars = {}
    requests = {}
    for name, operand in contract.operands.items():
        value = operands.get(name)
        if operand.is_output and not operand.is_table:
            if operand.is_required or not (value is None or value is False):
                requests[name] = _as_request(contract, name, value)
        elif value is None:
            if operand.is_required:
                raise TypeError(f"{op}: {name} is missing")
        elif operand.is_number:
            scalars[name] = _as_number(op, operand, value)
        else:
            arrays[name] = _as_tensor(op, operand, value)

    inputs = contract.types_of(arrays)
    known_types: dict[str, Any] = {**scalars, **inputs}
    if contract.first in requests:
        dtype, shape = requests[contract.first]
        if dtype is None or shape is None:
            raise TypeError(
                f"{op}: no input gives the shape of {contract.first}; "
                f"pass {contract.first}=(dtype, shape)"
            )
        known_types[contract.first] = Type(dtype, shape)
    outputs = {
        name: inputs.get(name) or contract.output_type(known_types, name, *requests[name])
        for name, operand in contract.operands.items()
        if operand.is_output and (name in inputs or name in requests)
    }
    call = Call(contract, tuple(scalars.items()), tuple(inputs.items()), tuple(outputs.items()))
    results = run_differentiably(call, arrays)
    return {name: results[name] for name in outputs}


def operation(name: str) -> Callable[..., dict[str, Array]]:
    """Any built-in operation, with the operands that `rowjit ops` lists as keywords.

    An output's keyword is True or a dtype, and that of a table is the array to update. The function
    returns the outputs by name: those that are required, and those that were asked for.
    """
    names = _native.built_in_operations()
    if name not in names:
        raise ValueError(f"there is no operation {name!r}; there are {', '.join(names)}")
    contract = contract_of(name)

    def call(**operands: Any) -> dict[str, Array]:
        return apply(contract, operands)

    return call
