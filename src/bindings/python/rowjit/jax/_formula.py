"""formula: an operation that the user writes."""

import functools
import os
from collections import namedtuple
from collections.abc import Callable
from typing import Any

from rowjit._formula_text import DEFAULT_NAME, field_names, parsed
from rowjit.jax._contract import contract_of
from rowjit.jax._operation import apply


@functools.cache
def _result_type(names: tuple[str, ...]) -> Any:
    return namedtuple("FormulaResult", field_names(names))


def formula(text: str | os.PathLike[str], name: str = DEFAULT_NAME) -> Callable[..., Any]:
    """The function that a formula defines, from its text or from the path of a `.row` file.

    It takes the inputs, and any table that it writes, as keywords. It returns the output, or a
    named tuple of several. `name` starts the messages of errors, and is by default a file's own.
    """
    contract = contract_of(parsed(text, name).op())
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
