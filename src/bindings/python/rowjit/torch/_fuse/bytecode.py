"""What a function's code can read and change, as far as its instructions tell."""

import dis
import functools
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

from rowjit.torch._fuse.refusal import is_library

_OF_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "STORE_ATTR")
_STORES = ("STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR", "DELETE_ATTR", "DELETE_SUBSCR")
_IMPURE = {
    *("print", "setattr", "delattr", "open", "input", "exec", "eval"),
    *("register_buffer", "register_parameter", "register_module", "add_module"),
}
_REFLECTIVE = {"vars", "asdict", "astuple", "__dict__", "attrgetter"}


class Reach(NamedTuple):
    globals: tuple[str, ...]
    attributes: frozenset[str]
    optional: frozenset[str]  # attributes that may be missing
    reads_any_attribute: bool
    has_effect: bool


@functools.cache
def reach_of(code: CodeType) -> Reach:
    found = [(e.opname, e.argval) for inner in _nested(code) for e in dis.get_instructions(inner)]
    globals = tuple(dict.fromkeys(name for op, name in found if op == "LOAD_GLOBAL"))
    attributes = frozenset(name for op, name in found if op in _OF_ATTRIBUTES)
    words = attributes.union(globals)
    texts = {text for op, text in found if op == "LOAD_CONST" and isinstance(text, str)}
    looks_up = not words.isdisjoint(("getattr", "hasattr"))
    optional = frozenset(filter(str.isidentifier, texts) if looks_up else ())
    reads_any = (looks_up and not optional) or any(op == "MATCH_CLASS" for op, _ in found)
    stores = any(
        op in _STORES
        or (op == "IMPORT_NAME" and not is_library(name))
        or (op == "STORE_DEREF" and name in code.co_freevars)
        for op, name in found
    )
    return Reach(
        globals,
        attributes | optional,
        optional,
        reads_any_attribute=reads_any or bool(words & _REFLECTIVE),
        has_effect=stores or bool(_IMPURE.intersection(words) - (attributes & {"input", "eval"})),
    )


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _nested(each)
