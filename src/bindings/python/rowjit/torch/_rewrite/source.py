"""From a function to its syntax tree and back."""

import ast
import dis
import inspect
from collections.abc import Iterator, Mapping
from types import CellType, CodeType, FunctionType
from typing import Any

from rowjit.torch._fuse.refusal import Refusal

# How a call is compiled depends on the imports around it, and that moves every jump.
_INCIDENTAL = ("PUSH_NULL", "PRECALL", "NOP", "EXTENDED_ARG", "COPY_FREE_VARS")


def innermost(function: Any) -> Any:
    """Beneath the decorators that hold it in their closure."""
    return function if _cell_of_wrapped(function) is None else innermost(function.__wrapped__)


def rewrapped(function: Any, replacement: FunctionType) -> Any:
    """The same decorators around another function."""
    cell = _cell_of_wrapped(function)
    if cell is None:
        return replacement
    inner = rewrapped(function.__wrapped__, replacement)
    cells = tuple(CellType(inner) if each is cell else each for each in function.__closure__)
    wrapper = _like(function, function.__code__, cells)
    wrapper.__wrapped__ = inner  # type: ignore[attr-defined]
    return wrapper


def _cell_of_wrapped(function: Any) -> CellType | None:
    if not isinstance(function, FunctionType) or not hasattr(function, "__wrapped__"):
        return None
    held = CellType(function.__wrapped__)
    return next((each for each in function.__closure__ or () if _holds_same(each, held)), None)


def _holds_same(left: CellType, right: CellType) -> bool:
    return left != CellType() and left.cell_contents is right.cell_contents


def _like(function: FunctionType, code: CodeType, cells: tuple[CellType, ...]) -> FunctionType:
    made = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, cells)
    for name in ("__kwdefaults__", "__qualname__", "__doc__", "__annotations__", "__module__"):
        setattr(made, name, getattr(function, name))
    vars(made).update(vars(function))
    return made


def tree_of(function: Any) -> ast.FunctionDef:
    """With the lines of its file, and nothing that is evaluated where it is defined."""
    if not isinstance(function, FunctionType) or inspect.isgeneratorfunction(function):
        raise Refusal("its forward is not a plain function")
    try:
        lines, first = inspect.getsourcelines(function.__code__)
        # Unlike dedenting, this leaves strings of several lines as they are.
        is_indented = lines[0][0].isspace()
        module = ast.parse("if 1:\n" * is_indented + "".join(lines))
    except (OSError, SyntaxError):
        raise Refusal("the source of its forward cannot be read") from None
    tree = next((each for each in ast.walk(module) if isinstance(each, ast.FunctionDef)), None)
    if tree is None:
        raise Refusal("its forward is not a plain function")
    ast.increment_lineno(tree, first - 1 - is_indented)
    tree.decorator_list, tree.returns, tree.args.defaults = [], None, []
    tree.args.kw_defaults = [None] * len(tree.args.kwonlyargs)
    for argument in ast.walk(tree.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    if list(_meaning(compiled(tree, function, {}).__code__)) != list(_meaning(function.__code__)):
        raise Refusal("the source of its forward is not what was loaded")
    if {"locals", "vars", "eval", "exec"}.intersection(function.__code__.co_names):
        raise Refusal("its forward looks at its own variables")
    return tree


def _meaning(code: CodeType) -> Iterator[object]:
    for each in dis.get_instructions(code):
        if isinstance(each.argval, CodeType):
            yield from _meaning(each.argval)
        elif each.opname not in _INCIDENTAL:
            is_positional = each.opcode in dis.hasjrel or "<locals>" in str(each.argval)
            yield each.opname.replace("METHOD", "ATTR"), None if is_positional else each.argval


def compiled(tree: ast.FunctionDef, model: FunctionType, names: Mapping[str, Any]) -> FunctionType:
    """A function with the globals, closure and defaults of `model`, which can read `names` too."""
    cells = dict(zip(model.__code__.co_freevars, model.__closure__ or (), strict=True))
    cells |= {name: CellType(value) for name, value in names.items()}
    # Private names take that of the class.
    owner = ["_", *filter(str.isidentifier, model.__qualname__.split(".")[-2:-1])][-1]
    scope = f"global {owner}" if owner not in cells else "pass"
    module = ast.parse(f"def enclosing({', '.join(cells)}):\n {scope}\n class {owner}: pass")
    next(each for each in ast.walk(module) if isinstance(each, ast.ClassDef)).body = [tree]
    code = compile(ast.fix_missing_locations(module), model.__code__.co_filename, "exec")
    for _ in ("enclosing", owner, tree.name):
        (code,) = (each for each in code.co_consts if isinstance(each, CodeType))
    return _like(model, code, tuple(cells[name] for name in code.co_freevars))
