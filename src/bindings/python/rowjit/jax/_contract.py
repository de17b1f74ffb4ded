"""An operation's contract, and one call of it, without the arrays."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rowjit import _native

Shape = tuple[int, ...]
Arrays = dict[str, Array]

DTYPES: dict[str, np.dtype[Any]] = {
    "f32": np.dtype(jnp.float32),
    "f16": np.dtype(jnp.float16),
    "bf16": np.dtype(jnp.bfloat16),
    "i32": np.dtype(jnp.int32),
    "i64": np.dtype(jnp.int64),
    "e4m3": np.dtype(jnp.float8_e4m3fn),
    "e5m2": np.dtype(jnp.float8_e5m2),
    "i8": np.dtype(jnp.int8),
    "bool": np.dtype(jnp.bool_),
    "u8": np.dtype(jnp.uint8),
}
_DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


class Type(NamedTuple):
    dtype: str  # a key of DTYPES
    shape: Shape


class Operand(NamedTuple):
    name: str
    is_output: bool
    is_number: bool
    is_real: bool  # of a number
    is_required: bool
    has_rows: bool
    has_columns: bool
    may_be_shared: bool
    is_summed: bool
    is_table: bool
    takes_f32: bool
    axes: Sequence[str]  # those before the columns, if the operation names its axes
    indexed: int | None  # the one of those along which a table is indexed


class Contract:
    def __init__(self, id: str) -> None:
        self.id = id
        self.native = _native.Contract.with_id(id)
        self.name = self.native.name
        self.operands = {each["name"]: Operand(**each) for each in self.native.operands()}
        self.first = next(iter(self.operands))

    def dtype_name(self, operand: str, dtype: Any) -> str:
        found = _DTYPE_NAMES.get(np.dtype(dtype))
        if found is None:
            known = ", ".join(map(str, _DTYPE_NAMES))
            raise TypeError(f"{self.name}: {operand} is {np.dtype(dtype)}; rowjit has {known}")
        return found

    def types_of(self, arrays: Mapping[str, Array]) -> dict[str, Type]:
        return {
            name: Type(self.dtype_name(name, array.dtype), array.shape)
            for name, array in arrays.items()
        }

    def output_type(
        self, inputs: dict[str, Any], output: str, dtype: str | None, shape: Shape | None
    ) -> Type:
        """The contract decides what is None. Unless JAX has 64-bit types, integers get 32 bits."""
        chosen = DTYPES[dtype or self.native.output_dtype(inputs, output)]
        return Type(
            _DTYPE_NAMES[jax.dtypes.canonicalize_dtype(chosen)],
            tuple(self.native.output_shape(inputs, output)) if shape is None else shape,
        )


contract_of = functools.cache(Contract)


@dataclass(frozen=True)
class Call:
    """What is static in a call. A table that it writes is among its inputs and its outputs."""

    contract: Contract
    numbers: tuple[tuple[str, int | float], ...]
    inputs: tuple[tuple[str, Type], ...]
    outputs: tuple[tuple[str, Type], ...]

    def with_types(self, inputs: Mapping[str, Type], outputs: Mapping[str, Type]) -> "Call":
        return Call(self.contract, self.numbers, tuple(inputs.items()), tuple(outputs.items()))

    def types(self) -> dict[str, Type]:
        return dict(self.inputs + self.outputs)

    def operands(self) -> dict[str, Any]:
        return dict(self.numbers) | self.types()

    def scratch_bytes(self) -> int:
        """Raises ValueError if the operands do not suit each other."""
        return self.contract.native.scratch_bytes(self.operands())

    def is_separable(self) -> bool:
        return self.contract.native.is_separable(self.operands())
