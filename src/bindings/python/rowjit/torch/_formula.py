"""formula: an operation that the user writes."""

import functools
import os
import threading
from collections import namedtuple
from typing import Any

from torch import Tensor

from rowjit import _native
from rowjit._formula_text import DEFAULT_NAME, field_names, parsed
from rowjit.torch._operation import operation_of


@functools.cache
def _result_type(names: tuple[str, ...]) -> Any:
    fields = field_names(names)
    result = namedtuple("FormulaResult", fields)  # type: ignore[misc]
    for name, field in zip(names, fields, strict=True):
        setattr(result, name, getattr(result, field))
    # Pickle cannot find this class by its name.
    result.__reduce__ = lambda self: (formula_result, (names, *self))  # type: ignore
    return result


def formula_result(names: tuple[str, ...], *values: Tensor) -> Any:
    """Saved files refer to this function by its name."""
    return _result_type(names)(*values)


class Formula:
    """A differentiable function of keyword tensors and numbers. `formula` makes one."""

    def __init__(self, native: _native.Formula) -> None:
        operation = operation_of(native)
        self._name = operation.name
        self._text = native.text()
        self._names = tuple(input.name for input in operation.inputs)
        self._call = operation.call
        self._result = _result_type(operation.required_results)

    def __call__(self, /, **inputs: Tensor | float) -> Any:
        """Returns the output, or a named tuple if there are several.

        A table that the formula writes to is a keyword too. It is changed in place, and returned.
        """
        for name in inputs:
            if name not in self._names:
                known = ", ".join(self._names)
                raise TypeError(f"{self._name}: there is no input {name}; the inputs are {known}")
        outputs = self._call(inputs)
        return outputs[0] if len(outputs) == 1 else self._result(*outputs)

    def __reduce__(self) -> tuple[Any, ...]:
        # Lets a module that holds a formula be copied and pickled.
        return _parse, (self._text, self._name)

    def __repr__(self) -> str:
        return f"<rowjit formula {self._name}({', '.join(self._names)})>"


# The same text gives the same object, so a compiled function that uses it stays valid.
_formulas: dict[str, Formula] = {}
_lock = threading.Lock()


def _registered(native: _native.Formula) -> Formula:
    op = native.op()
    with _lock:
        if op not in _formulas:
            _formulas[op] = Formula(native)
        return _formulas[op]


def _parse(text: bytes, name: str) -> Formula:
    return _registered(_native.Formula.parse(text, name))


def formula(text: str | os.PathLike[str], name: str = DEFAULT_NAME) -> Formula:
    """The function that a formula defines, from its text or from the path of a `.row` file.

    `name` starts the messages of errors. A file's formula is by default named after the file.
    """
    return _registered(parsed(text, name))
