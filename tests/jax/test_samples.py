"""`rowjit.jax.operation` gives for every sample what the package's own command does."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rowjit.jax as rj
from rowjit import _native
from rowjit.jax._contract import DTYPES
from samples import SAMPLES, Command, input_values


def tolerance_of(dtype):
    """The interpreter gives the same bits by any path. A kernel may round to the next value."""
    if jax.default_backend() == "cpu" or dtype in (jnp.int32, jnp.int64):
        return {"rtol": 0, "atol": 0}
    if dtype == jnp.int8:
        return {"rtol": 0, "atol": 1}
    return {"rtol": max(float(jnp.finfo(dtype).eps), 1e-4), "atol": 1e-4}


def operands_of(sample, command):
    operands = {
        name: input_values(name, tensor).astype(DTYPES[tensor.dtype])
        for name, tensor in sample.inputs.items()
    }
    for name, tensor in sample.outputs.items():
        dtype = DTYPES[tensor.dtype]
        if name in command.written_tables(sample.op):
            operands[name] = np.zeros(tensor.shape, dtype)
        elif name == command.first_operand(sample.op):
            operands[name] = (dtype, tensor.shape)
        else:
            operands[name] = dtype
    return operands | sample.numbers


@pytest.mark.parametrize("sample", SAMPLES, ids=str)
def test_outputs(sample, tmp_path):
    command = Command(Path(_native.__file__).parent / "bin" / "rowjit", tmp_path)
    with jax.enable_x64(True):
        results = rj.operation(sample.op)(**operands_of(sample, command))
    assert {name: (each.dtype, each.shape) for name, each in results.items()} == {
        name: (DTYPES[each.dtype], each.shape) for name, each in sample.outputs.items()
    }
    for name, expected in command.run(sample)[1].items():
        got = np.asarray(results[name])
        np.testing.assert_allclose(
            got.astype(np.float64), expected, **tolerance_of(got.dtype), err_msg=name
        )
