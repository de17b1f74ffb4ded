"""The sample calls of calls.json, and their run by the command. README.md describes that table."""

import functools
import json
import math
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass
class TensorType:
    dtype: str
    shape: tuple[int, ...]

    @classmethod
    def parse(cls, text):
        """From such as `bf16[3,8]`."""
        dtype, bracket, sizes = text.partition("[")
        return cls(dtype, tuple(json.loads(bracket + sizes)))


@dataclass
class Sample:
    place: int  # in the table
    op: str
    numbers: dict[str, bool | int | float]
    inputs: dict[str, TensorType]
    outputs: dict[str, TensorType]

    @classmethod
    def parse(cls, place, row):
        numbers = {name: value for name, value in row["in"].items() if not isinstance(value, str)}
        inputs, outputs = (
            {name: TensorType.parse(text) for name, text in row[key].items() if name not in numbers}
            for key in ("in", "out")
        )
        return cls(place, row["op"], numbers, inputs, outputs)

    def __str__(self):
        return f"{self.op}-{self.place}"


_ROWS = json.loads(Path(__file__).with_name("calls.json").read_text())
SAMPLES = [Sample.parse(place, row) for place, row in enumerate(_ROWS)]


def input_values(name, tensor):
    """The twin of input_value in samples.cpp."""
    index = np.arange(math.prod(tensor.shape))
    if tensor.dtype == "bool":
        values = index % 3 != 1
    elif tensor.dtype in ("i32", "i64"):
        values = (2 * index + 1) % 7
    else:
        step = sum(name.encode()) % 222 + 1
        values = (32 + (index + 1) * step % 223) / 128
    return values.reshape(tensor.shape)


@dataclass
class Command:
    """The rowjit program, with a folder for the files of one run."""

    program: str | Path
    folder: Path

    def first_operand(self, op):
        return _operand_lines(self.program, op)[0].split()[1]

    def optional_outputs(self, op):
        lines = _operand_lines(self.program, op)
        return {line.split()[1] for line in lines if re.match(r"out .*\(optional", line)}

    def written_tables(self, op):
        """The outputs that a caller brings, because a call writes only some of their rows."""
        lines = _operand_lines(self.program, op)
        return {line.split()[1] for line in lines if re.match(r"out .* by index", line)}

    def cols_to_give(self, sample):
        """The length of a row if no input tells it, as none of topk_backward does, or else None."""
        first = sample.outputs.get(self.first_operand(sample.op))
        return first.shape[-1] if first else None

    def run(self, sample, *, default_dtypes=False):
        """Gives the type and the values of each output, as the interpreter makes it."""
        words = [f"{name}={json.dumps(value)}" for name, value in sample.numbers.items()]
        for name, tensor in sample.inputs.items():
            np.save(self.folder / f"{name}.npy", input_values(name, tensor))
            words.append(f"{name}={name}.npy")

        settings = {name: tensor.dtype for name, tensor in sample.inputs.items()}
        for name in self.optional_outputs(sample.op):
            settings[name] = json.dumps(name in sample.outputs)
        if not default_dtypes:
            settings |= {name: tensor.dtype for name, tensor in sample.outputs.items()}
        for name in self.written_tables(sample.op) & sample.outputs.keys():
            np.save(self.folder / f"{name}.npy", np.zeros(sample.outputs[name].shape))
            words.append(f"{name}={name}.npy")
            settings[name] = sample.outputs[name].dtype
        if dtype := settings.pop(self.first_operand(sample.op), None):
            words.append(f"--dtype={dtype}")
        words += [f"--set={name}={value}" for name, value in settings.items()]
        if cols := self.cols_to_give(sample):
            words.append(f"--cols={cols}")

        report = _output_of(
            [self.program, "run", sample.op, *words, "-o", "out", "--device", "cpu"], self.folder
        )
        # NumPy lacks most of the dtypes, so the report has to tell them.
        dtypes = dict(re.findall(r"^out/(\w+)\.npy: (\w+)", report, re.MULTILINE))
        values = {name: np.load(self.folder / "out" / f"{name}.npy") for name in dtypes}
        return {name: TensorType(dtypes[name], values[name].shape) for name in dtypes}, values


def _output_of(words, folder=None):
    result = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout


@functools.cache
def _operand_lines(program, op):
    return re.findall(r"^  ((?:in|out) .*)", _output_of([program, "ops", op]), re.MULTILINE)
