"""Differentiates a call by its contract's wiring."""

import functools
from dataclasses import dataclass
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero

from rowjit.jax._batching import run
from rowjit.jax._contract import DTYPES, Arrays, Call, Shape, Type, contract_of
from rowjit.jax._sharding import varying_like

_KERNEL_FLOATS = ("f32", "f16", "bf16")


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Wanted:
    """The inputs that need a gradient, each with the sharding that its type has."""

    shardings: tuple[tuple[str, Any], ...]


def _is_float(type: Type) -> bool:
    return bool(jnp.issubdtype(DTYPES[type.dtype], jnp.floating))


_run_once = jax.custom_jvp(run, nondiff_argnums=(0,))


@_run_once.defjvp
def _refuse_second_derivative(call: Call, primals: Any, tangents: Any) -> NoReturn:
    raise NotImplementedError(f"{call.contract.name}: rowjit has no second derivatives")


def _forward(call: Call, primals: dict[str, Any]) -> tuple[Arrays, tuple[_Wanted, Arrays]]:
    contract = call.contract
    arrays = {name: primal.value for name, primal in primals.items()}
    wanted = [name for name, type in call.inputs if primals[name].perturbed and _is_float(type)]
    kept, _ = contract.native.wire(call.operands(), wanted)
    inputs, outputs = dict(call.inputs), dict(call.outputs)
    for name in kept:
        if contract.operands[name].is_output and name not in outputs:
            outputs[name] = contract.output_type(call.operands(), name, None, None)
    results = _run_once(call.with_types(inputs, outputs), arrays)
    saved = {name: array for name, array in (arrays | results).items() if name in kept}
    shardings = tuple((name, jax.typeof(arrays[name]).sharding) for name in wanted)
    return {name: results[name] for name, _ in call.outputs}, (_Wanted(shardings), saved)


def _backward(
    call: Call, residuals: tuple[_Wanted, Arrays], upstream: dict[str, Any]
) -> tuple[dict[str, Array | None]]:
    wanted, saved = dict(residuals[0].shardings), residuals[1]
    seeded = {
        name: upstream[name]
        for name, type in call.outputs
        if _is_float(type) and not isinstance(upstream[name], SymbolicZero)
    }
    gradients: dict[str, Array | None] = dict.fromkeys(dict(call.inputs))
    if seeded and wanted:
        types = call.types()
        for name, gradient in _run_backward(call, list(wanted), saved, seeded).items():
            gradient = _summed_to(gradient, types[name].shape).astype(DTYPES[types[name].dtype])
            is_explicit = bool(wanted[name].mesh.explicit_axes)
            gradients[name] = jax.reshard(gradient, wanted[name]) if is_explicit else gradient
    return (gradients,)


def _require_gradients(call: Call, names: list[str], wired: dict[str, str]) -> None:
    contract = call.contract
    if not contract.native.backward:
        raise NotImplementedError(
            f"{contract.name} has no backward: {contract.native.lack_of_backward}"
        )
    for name in names:
        if name not in wired:
            raise NotImplementedError(
                f"{contract.name}: no gradient passes through {name} in this call; "
                "put it through jax.lax.stop_gradient"
            )


def _run_backward(call: Call, wanted: list[str], saved: Arrays, seeded: Arrays) -> Arrays:
    """Gives the gradient of each wanted input, still with any axes that it is shared along."""
    contract, types = call.contract, call.types()
    values, gradients = contract.native.wire(call.operands(), wanted)
    # The gradient of a table is that of what is written, and not of what it held before.
    of_inputs = {
        name: to for name, to in gradients.items() if not contract.operands[name].is_output
    }
    _require_gradients(call, wanted, of_inputs)
    _require_gradients(call, list(seeded), gradients)
    backward = contract_of(contract.native.backward)

    arrays = {values[name]: array for name, array in saved.items()}
    for name, (dtype, shape) in call.outputs:
        if name in seeded:
            arrays[gradients[name]] = seeded[name]
        elif name in gradients and backward.operands[gradients[name]].is_required:
            arrays[gradients[name]] = jnp.zeros(shape, DTYPES[dtype])
    # The first array decides how the call is sharded.
    arrays = {name: arrays[name] for name in backward.operands if name in arrays}
    inputs = backward.types_of(arrays)
    numbers = tuple((values[name], value) for name, value in call.numbers if name in values)

    made = [
        name
        for name, to in of_inputs.items()
        if name in wanted or backward.operands[to].is_required
    ]
    outputs = {}
    for name in made:
        shape = _gradient_shape(call, name, made)
        # A gradient is rounded only once it has been summed to its input's shape.
        is_final = types[name].dtype in _KERNEL_FLOATS and shape == types[name].shape
        outputs[gradients[name]] = Type(types[name].dtype if is_final else "f32", shape)
    backward_call = Call(backward, numbers, tuple(inputs.items()), tuple(outputs.items()))
    results = _run_once(backward_call, varying_like(arrays, arrays))
    return {name: results[gradients[name]] for name in wanted}


def _gradient_shape(call: Call, name: str, made: list[str]) -> Shape:
    contract, types = call.contract, call.types()
    operand, own = contract.operands[name], types[name].shape
    if contract.native.names_axes:
        return own or tuple(contract.native.output_shape(call.operands(), name))
    if operand.has_rows:
        rows = types[contract.first].shape[:-1]
        return (*rows, own[-1]) if operand.has_columns or len(own) > len(rows) else rows
    # A kernel sums all per-column gradients over the same axes, so each keeps those that any has.
    heads = (types[each].shape[:-1] for each in made if not contract.operands[each].has_rows)
    return (*np.broadcast_shapes(*heads), own[-1])


def _summed_to(gradient: Array, shape: Shape) -> Array:
    if gradient.shape == shape:
        return gradient
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    return gradient.sum([axis for axis, size in enumerate(padded) if size == 1]).reshape(shape)


_differentiable = jax.custom_vjp(run, nondiff_argnums=(0,))
_differentiable.defvjp(_forward, _backward, symbolic_zeros=True)


@functools.partial(jax.jit, static_argnums=0)
def run_differentiably(call: Call, arrays: Arrays) -> Arrays:
    # JAX then adds up the gradient of an array that the shards of a `shard_map` share.
    return _differentiable(call, varying_like(arrays, arrays))
