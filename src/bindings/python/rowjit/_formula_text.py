"""What `formula` does alike for PyTorch and for JAX."""

import keyword
import os

from rowjit import _native

DEFAULT_NAME = "formula"


def parsed(text: str | os.PathLike[str], name: str) -> _native.Formula:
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
    return native if name == DEFAULT_NAME else _native.Formula.parse(native.text(), name)


def field_names(names: tuple[str, ...]) -> list[str]:
    """For a named tuple of outputs. A keyword cannot be a field, so it gets an underscore."""
    fields = []
    for name in names:
        field = name
        while keyword.iskeyword(field) or (field != name and field in names):
            field += "_"
        fields.append(field)
    return fields
