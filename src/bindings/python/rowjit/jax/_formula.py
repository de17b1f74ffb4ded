"""formula: an operation that the user writes."""

import functools
import keyword
import os
from collections import namedtuple
from collections.abc import Callable
from typing import Any

from rowjit import _native
from rowjit.jax._contract import contract_of
from rowjit.jax._operation import apply

_DEFAULT_NAME = "formula"


@functools.cache
def _result_type(names: tuple[str, ...]) -> Any:
    """A named tuple. A keyword cannot be a field, so it gets an underscore."""
    fields = []
    for name in names:
        field = name
        while keyword.iskeyword(field) or (field != name and field in names):
            field += "_"
        fields.append(field)
    return namedtuple("FormulaResult", fields)


def _parsed(text: str | os.PathLike[str], name: str) -> _native.Formula:
    if isinstance(text, str):
        # No formula's text is a single word.
        if text.lower().endswith(".row") and len(text.split()) == 1:
            raise ValueError(f"formula: {text!r} is taken as text; pass a file as a pathlib.Path")
        return _native.Formula.parse(text.encode(), name)
    if not isinstance(text, os.PathLike):
        raise TypeError(
            f"formula: text is of type {type(text).__name__}; it must be a str or a path"
        )
    # This raises the OSError that Python's callers expect.
    with open(text, "rb"):
        native = _native.Formula.load(os.fsencode(text))
    return native if name == _DEFAULT_NAME else _native.Formula.parse(native.text(), name)


def formula(text: str | os.PathLike[str], name: str = _DEFAULT_NAME) -> Callable[..., Any]:
    """The function that a formula defines, from its text or from the path of a `.row` file.

    It takes the inputs, and any table that it writes, as keywords. It returns the output, or a
    named tuple of several. `name` starts the messages of errors, and is by default a file's own.
    """
    contract = contract_of(_parsed(text, name).op())
    names = [
        each.name for each in contract.operands.values() if each.is_table or not each.is_output
    ]

    def call(**inputs: Any) -> Any:
        for each in inputs:
            if each not in names:
                raise TypeError(
                    f"{contract.name}: there is no input {each}; the inputs are {', '.join(names)}"
                )
        outputs = apply(contract, inputs)
        values = list(outputs.values())
        return values[0] if len(values) == 1 else _result_type(tuple(outputs))(*values)

    return call
