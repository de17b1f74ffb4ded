"""A call on one device, as XLA's custom call to rowjit's handler."""

import functools
from typing import Any

import jax
import numpy as np

from rowjit import _native
from rowjit.jax._contract import DTYPES, Arrays, Call


def use_reference(enabled: bool) -> None:
    """Lets JAX's CPU platform run the float64 interpreter, in the whole process. For tests."""
    _native.xla_use_reference(bool(enabled))


# Not on import, because the runtime reads its environment variables when it is made.
@functools.cache
def _target() -> str:
    jax.ffi.register_ffi_target("rowjit", _native.xla_cuda_handler(), platform="CUDA")
    jax.ffi.register_ffi_target("rowjit", _native.xla_cpu_handler(), platform="cpu")
    return "rowjit"


def run_locally(call: Call, arrays: Arrays) -> Arrays:
    results = {
        name: jax.ShapeDtypeStruct(type.shape, DTYPES[type.dtype]) for name, type in call.outputs
    }
    if scratch := call.scratch_bytes():
        results["scratch"] = jax.ShapeDtypeStruct((scratch,), np.uint8)
    # Tables that are written come last, so that the handler gets each name once.
    inputs = [name for name, _ in call.inputs if name not in results]
    tables = [name for name, _ in call.inputs if name in results]
    aliases = {len(inputs) + i: list(results).index(name) for i, name in enumerate(tables)}
    numbers: dict[str, Any] = {
        f"number.{name}": np.float64(value) if isinstance(value, float) else np.int64(value)
        for name, value in call.numbers
    }
    values = jax.ffi.ffi_call(_target(), list(results.values()), input_output_aliases=aliases)(
        *(arrays[name] for name in inputs + tables),
        op=call.contract.id,
        inputs=" ".join(inputs),
        outputs=" ".join(results),
        **numbers,
    )
    return {name: value for (name, _), value in zip(call.outputs, values, strict=False)}
