"""A call under `vmap`: the batch becomes an axis of rows, or else its members run in turn."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from rowjit.jax._axes import ANY_AXES, lacks_last_axis
from rowjit.jax._contract import Arrays, Call, Operand, Shape, Type
from rowjit.jax._sharding import map_members, run_sharded


def run(call: Call, arrays: Arrays) -> Arrays:
    function = jax.custom_batching.custom_vmap(lambda arrays: run_sharded(call, arrays))
    function.def_vmap(functools.partial(_run_batch, call))
    results: Arrays = function(arrays)
    return results


def _run_batch(
    call: Call, size: int, in_batched: Sequence[dict[str, bool]], arrays: Arrays
) -> tuple[Arrays, Any]:
    batched = {name: array for name, array in arrays.items() if in_batched[0][name]}
    results = _as_more_rows(call, size, arrays, batched) if call.is_separable() else None
    if results is None:
        results = map_members(lambda member: run(call, arrays | member), batched)
    return results, dict.fromkeys(results, True)


def _with_batch(call: Call, operand: Operand, shape: Shape) -> tuple[Shape, int] | None:
    """A member's shape, with all the axes that line it up with the rows, and the batch's place.

    None if the operand cannot differ from row to row.
    """
    contract, types = call.contract, call.types()
    if not contract.native.names_axes:
        matrix = types[contract.first].shape
        rank = len(matrix)
        if operand.is_output and not (operand.has_rows or operand.has_columns):
            return None
        if operand.has_rows and not operand.has_columns and math.prod(shape) == 1:
            # A kernel shares one element among all rows, but not one among each member's.
            return matrix[:-1] + shape[rank - 1 :], 0
        return (1,) * (rank - lacks_last_axis(operand, shape, rank) - len(shape)) + shape, 0
    if ANY_AXES not in operand.axes:
        return None
    if not shape and not operand.is_output:
        # Here a shared element has no axes at all, so it has to be repeated for each row.
        first = contract.operands[contract.first]
        if list(operand.axes) != [ANY_AXES] or first.axes[:1] != [ANY_AXES]:
            return None
        shape = types[first.name].shape[: -len(first.axes)]
    return shape, operand.axes.index(ANY_AXES)


def _serves_any_rows(call: Call, operand: Operand, shape: Shape) -> bool:
    if call.contract.native.names_axes:
        return ANY_AXES not in operand.axes or (operand.may_be_shared and not shape)
    if not operand.has_columns:
        return operand.may_be_shared and math.prod(shape) == 1
    return operand.may_be_shared or not operand.has_rows


def _as_more_rows(call: Call, size: int, arrays: Arrays, batched: Arrays) -> Arrays | None:
    contract = call.contract
    inputs: Arrays = {}
    for name, (_, shape) in call.inputs:
        operand, array = contract.operands[name], arrays[name]
        if (
            name not in batched
            and name != contract.first
            and _serves_any_rows(call, operand, shape)
        ):
            inputs[name] = array
            continue
        if (found := _with_batch(call, operand, shape)) is None:
            return None
        full, axis = found
        lined_up = array.reshape(size if name in batched else 1, *_padded(shape, len(full)))
        inputs[name] = jnp.moveaxis(jnp.broadcast_to(lined_up, (size, *full)), 0, axis)

    outputs, places = {}, {}
    for name, (dtype, shape) in call.outputs:
        if (found := _with_batch(call, contract.operands[name], shape)) is None:
            return None
        full, places[name] = found
        outputs[name] = Type(dtype, (*full[: places[name]], size, *full[places[name] :]))

    whole = call.with_types(contract.types_of(inputs), outputs)
    try:
        whole.scratch_bytes()
    except ValueError:
        # Each member is valid, so the batch has more axes than one launch takes.
        return None
    results = run(whole, inputs)
    return {
        name: jnp.moveaxis(results[name], places[name], 0).reshape(size, *shape)
        for name, (_, shape) in call.outputs
    }


def _padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape
