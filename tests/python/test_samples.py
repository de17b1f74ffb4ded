"""`rowjit.torch.operation` gives for every sample what the package's own command does."""

from pathlib import Path

import pytest
import torch

import rowjit.torch as rj
from rowjit import _native
from samples import SAMPLES, Command, TensorType, input_values
from support import DEVICE, HAS_GPU

DTYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "i32": torch.int32,
    "i64": torch.int64,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "i8": torch.int8,
    "bool": torch.bool,
}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}

pytestmark = pytest.mark.parametrize("sample", SAMPLES, ids=str)


@pytest.fixture
def command(tmp_path):
    return Command(Path(_native.__file__).parent / "bin" / "rowjit", tmp_path)


def call(sample, command, outputs):
    inputs = {
        name: torch.from_numpy(input_values(name, tensor)).to(DEVICE, DTYPES[tensor.dtype])
        for name, tensor in sample.inputs.items()
    }
    if command.cols_to_give(sample):
        dx = sample.outputs["dx"]
        outputs = {**outputs, "dx": (DTYPES[dx.dtype], dx.shape)}
    for name in command.written_tables(sample.op) & sample.outputs.keys():
        table = sample.outputs[name]
        outputs = {**outputs, name: torch.zeros(table.shape).to(DEVICE, DTYPES[table.dtype])}
    return rj.operation(sample.op)(**inputs, **sample.numbers, **outputs)


def types_of(results):
    return {
        name: TensorType(DTYPE_NAMES[result.dtype], tuple(result.shape))
        for name, result in results.items()
    }


def tolerance_of(dtype):
    """The interpreter gives the same bits by any path. A kernel may round to the next value."""
    if not HAS_GPU or dtype in (torch.int32, torch.int64):
        return {"rtol": 0, "atol": 0}
    if dtype is torch.int8:
        return {"rtol": 0, "atol": 1}
    return {"rtol": max(torch.finfo(dtype).eps, 1e-4), "atol": 1e-4}


def assert_same_values(results, expected):
    got = {name: result.cpu().double() for name, result in results.items()}
    for name, values in expected.items():
        torch.testing.assert_close(
            got[name],
            torch.from_numpy(values).double(),
            **tolerance_of(results[name].dtype),
            msg=lambda message, name=name: f"{name}: {message}",
        )


def test_outputs_in_the_dtypes_of_the_sample(sample, command):
    outputs = {name: DTYPES[tensor.dtype] for name, tensor in sample.outputs.items()}
    results = call(sample, command, outputs)
    assert types_of(results) == sample.outputs
    _, values = command.run(sample)
    assert_same_values(results, values)


def test_outputs_in_their_default_dtypes(sample, command):
    optional = sample.outputs.keys() & command.optional_outputs(sample.op)
    results = call(sample, command, dict.fromkeys(optional, True))
    types, values = command.run(sample, default_dtypes=True)
    assert types_of(results) == types
    assert_same_values(results, values)
