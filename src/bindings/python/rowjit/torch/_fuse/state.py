"""Finds all that a call can read, and writes a function that checks it for the next call.

It follows the arguments, globals and closure of the function, and of any that this can reach. Of
an object it follows the attributes that any of that code names. So it may watch too much, and
never misses a plain read.
"""

import contextlib
import dis
import enum
import functools
import inspect
import numbers
import sys
from collections.abc import Callable, Iterator, Sequence
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules import module as global_hooks

from rowjit.torch._fuse.refusal import is_library

_MOST_LINES = 8192
_DEEPEST = 48

_CONSTANTS = (
    *(type(None), type(...), numbers.Number, str, bytes, enum.Enum, slice, range, frozenset),
    *(torch.dtype, torch.device, torch.Size),
)
_TABLES = ("_parameters", "_buffers", "_modules")
_MUTATORS = {"append", "extend", "insert", "pop", "remove", "clear", "update", "add", "setdefault"}
_IMPURE = {"print", "setattr", "delattr", "open", "input", "exec", "eval"}
_PURE_MODULES = ("math", "operator", "_operator", "functools", "itertools", "builtins", "typing")
# No other code of PyTorch's or rowjit's reads anything but its arguments.
_READERS = ("torch.nn.modules.", "rowjit.torch._experts", "rowjit.torch._fuse.module")
_PARTS = {
    MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget",),
}
_NUMPY = {"sqrt", "log", "exp", "pi", "inf", "float32", "prod"}

# Takes a call's arguments. Gives its tensors, or None if anything else has changed.
Reader = Callable[[tuple[Any, ...], dict[str, Any]], tuple[Tensor, ...] | None]


def has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or "_hf_hook" in module.__dict__  # accelerate's
        or global_hooks._global_forward_hooks
        or global_hooks._global_forward_pre_hooks
        or global_hooks._global_backward_hooks
        or global_hooks._global_backward_pre_hooks
    )


class StandIn:
    """Something that, while it is traced, only calls a function."""

    function: Callable[..., Any]


class _Code(NamedTuple):
    attributes: frozenset[str]
    globals: tuple[str, ...]
    stores: bool
    looks_up: frozenset[str]  # attributes that may be missing


@functools.cache
def _read(code: CodeType) -> _Code:
    found = [
        (each.opname, each.argval)
        for inner in _nested(code)
        for each in dis.get_instructions(inner)
    ]
    globals = tuple(dict.fromkeys(name for op, name in found if op == "LOAD_GLOBAL"))
    names = {name for op, name in found if op in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")}
    texts = {text for op, text in found if op == "LOAD_CONST" and isinstance(text, str)}
    looks_up = frozenset(texts if {"getattr", "hasattr"}.intersection(globals) else ())
    stores = any(
        op in ("STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR", "DELETE_ATTR")
        or (op == "IMPORT_NAME" and not is_library(name))
        or (op == "STORE_DEREF" and name in code.co_freevars)
        for op, name in found
    )
    return _Code(looks_up | names, globals, stores, looks_up)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _nested(each)


def _is_constant(value: Any) -> bool:
    return isinstance(value, _CONSTANTS) or (type(value) is tuple and all(map(_is_constant, value)))


def _is_same(left: Any, right: Any) -> bool:
    """Unlike ==, it tells 1 from 1.0, and takes NaN for itself."""
    return type(left) is type(right) and _is_constant(left) and repr(left) == repr(right)


class Found(NamedTuple):
    tensor: Tensor
    name: str  # the last on the way to it
    variable: str


Path = tuple[object, ...]


class State:
    """If it `is_strict`, a side effect is an obstacle, and the function is a module's forward.

    That is called directly, so the module's own hooks are no concern.
    """

    def __init__(self, function: Any, args: Any, kwargs: Any, is_strict: bool) -> None:
        self._is_strict, self._called = is_strict, args[0] if is_strict else None
        self.obstacle: str | None = None  # why no trace can stand for it
        self.is_hooked = False
        self._names: set[str] = set()
        self._optional: set[str] = set()
        known = -1
        while known != len(self._names) and self.obstacle is None:
            known = len(self._names)
            self.tensors: list[Found] = []
            self._lines: list[tuple[Path, str]] = []
            self._facts: dict[Path, object] = {}
            self._constants: dict[str, Any] = {}
            self._seen: dict[int, tuple[Any, str]] = {}
            self._require(("args",), f"len(args) == {len(args)}")
            for index, each in enumerate(args):
                self._visit(each, f"args[{index}]", ("args", index))
            self._visit(kwargs, "kwargs", ("kwargs",))
            self._visit(function, self._constant(function), ("function",))

    def reader(self, tensors: Sequence[Found], later: "State") -> Reader:
        """What differs in the `later` state is the trace's own doing, and is not checked."""
        changed = {path for path, fact in self._facts.items() if later._facts.get(path) != fact}
        changed = set() if later.obstacle and not self.obstacle else changed
        lines = [
            line
            for path, line in self._lines
            if not (changed and any(path[:n] in changed for n in range(len(path) + 1)))
        ]
        lines.append(f"return ({''.join(each.variable + ', ' for each in tensors)})")
        source = "def read(args, kwargs):\n try:" + "".join(f"\n  {line}" for line in lines)
        source += "\n except (LookupError, AttributeError, NameError, ValueError):\n  return None"
        names = {**self._constants, "Tensor": Tensor, "same": _is_same, "has_hooks": has_hooks}
        exec(source, names)
        reader: Reader = names["read"]
        return reader

    def _constant(self, value: Any) -> str:
        name = f"c{len(self._constants)}"
        self._constants[name] = value
        return name

    def _require(self, path: Path, condition: str) -> None:
        self._lines.append((path, f"if not ({condition}): return None"))

    def _note_effect(self, effect: str) -> None:
        if self._is_strict:
            self.obstacle = self.obstacle or effect

    def _visit(self, value: Any, source: str, path: Path) -> None:
        if len(self._lines) > _MOST_LINES or len(path) > _DEEPEST:
            self.obstacle = "it can reach more than can be checked at each call"
        if self.obstacle is not None:
            return
        variable = f"v{len(self._lines)}"
        self._lines.append((path, f"{variable} = {source}"))
        if _is_constant(value):
            self._facts[path] = repr(value)
            constant = self._constant(value)
            return self._require(path, f"{variable} is {constant} or same({variable}, {constant})")
        self._facts[path] = id(value) if isinstance(value, Tensor) else type(value)
        if id(value) in self._seen:
            return self._require(path, f"{variable} is {self._seen[id(value)][1]}")
        self._seen[id(value)] = value, variable
        if isinstance(value, Tensor):
            name = next(each for each in reversed(path) if isinstance(each, str))
            self.tensors.append(Found(value, name, variable))
            self._require(path, f"isinstance({variable}, Tensor)")
        elif isinstance(value, FunctionType):
            self._visit_function(value, variable, path)
        elif isinstance(value, (ModuleType, type, BuiltinFunctionType)):
            self._require(path, f"{variable} is {self._constant(value)}")
            self._visit_namespace(value, variable, path)
        else:
            self._require(path, f"type({variable}) is {self._constant(type(value))}")
            self._visit_object(value, variable, path)

    def _visit_function(self, function: FunctionType, variable: str, path: Path) -> None:
        self._require(path, f"{variable}.__code__ is {self._constant(function.__code__)}")
        package = function.__globals__.get("__name__", "")
        if is_library(package) and not package.startswith(_READERS):
            if hasattr(function, "__wrapped__"):
                self._visit(function.__wrapped__, f"{variable}.__wrapped__", (*path, 0))
            return
        if package.partition(".")[0] in sys.stdlib_module_names:
            if package not in _PURE_MODULES:
                self._note_effect(f"it calls {package}.{function.__qualname__}")
            return
        code = _read(function.__code__)
        self._names |= code.attributes
        self._optional |= code.looks_up
        if "is_grad_enabled" in code.attributes:
            self.obstacle = f"{function.__qualname__} asks whether gradients are enabled"
        for index, cell in enumerate(function.__closure__ or ()):
            with contextlib.suppress(ValueError):  # an empty cell
                name, source = (
                    function.__code__.co_freevars[index],
                    f"{variable}.__closure__[{index}]",
                )
                self._visit(cell.cell_contents, source + ".cell_contents", (*path, name))
        if package.startswith("torch."):
            return
        if code.stores or _IMPURE.intersection(code.globals):
            self._note_effect(f"{function.__qualname__} does more than compute its result")
        for name in code.globals:
            if name in function.__globals__:
                source = f"{variable}.__globals__[{name!r}]"
                self._visit(function.__globals__[name], source, (*path, name))
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self._visit(getattr(function, name), f"{variable}.{name}", (*path, name))

    def _visit_namespace(self, space: Any, variable: str, path: Path) -> None:
        home = space.__name__ if isinstance(space, ModuleType) else space.__module__
        if is_library(home) or home in _PURE_MODULES or (home is None and _is_torch(space)):
            return
        if isinstance(space, BuiltinFunctionType):
            self._note_effect(f"it calls {space.__qualname__}, which may not always give the same")
            return
        spaces = space.__mro__ if isinstance(space, type) else [space]
        for name in sorted(self._names & set().union(*map(vars, spaces))):
            member = inspect.getattr_static(space, name, None)
            if (
                member is None
                or name.startswith("__")
                or (isinstance(space, type) and isinstance(member, FunctionType))
            ):
                continue
            if home != "numpy":
                self._visit(getattr(space, name), f"getattr({variable}, {name!r})", (*path, name))
            elif name not in _NUMPY:
                self._note_effect(f"it uses numpy.{name}")

    def _visit_object(self, value: Any, variable: str, path: Path) -> None:
        if isinstance(value, (tuple, list, dict, set)):
            self._visit_items(value, variable, path)
        if hasattr(type(value), "__array_interface__"):
            self._require(path, f"{variable}.tobytes() == {self._constant(value.tobytes())}")
            return
        for name in (n for kind, names in _PARTS.items() if isinstance(value, kind) for n in names):
            self._visit(getattr(value, name), f"{variable}.{name}", (*path, name))
        if isinstance(value, StandIn):
            return self._visit(value.function, f"{variable}.function", (*path, 0))
        if type(value).__module__ in ("builtins", "functools", "collections"):
            return

        names = {*self._names, "__getattr__", "__getitem__"}
        if value is not self._called:
            names.add("__call__")
        if isinstance(value, nn.Module) and value is not self._called:
            self._require(path, f"has_hooks({variable}) is {has_hooks(value)}")
            if has_hooks(value):
                self.obstacle, self.is_hooked = f"a {type(value).__name__} in it has hooks", True
                return
            names.add("forward")
        if isinstance(value, (nn.ModuleList, nn.Sequential, nn.ModuleDict, nn.ParameterList)):
            for table in ("_modules", "_parameters"):
                self._visit(vars(value)[table], f"{variable}.{table}", (*path, 0))
            return
        for name in sorted(names & _attributes_of(value) | self._optional):
            self._visit_attribute(value, name, variable, (*path, name))

    def _visit_items(self, items: Any, variable: str, path: Path) -> None:
        if _MUTATORS & self._names and not isinstance(items, tuple) and path != ("kwargs",):
            self._note_effect("it may change a list, a set or a dict")
        self._facts[path] = len(items)
        if isinstance(items, set):
            return self._require(path, f"{variable} == {self._constant(set(items))}")
        keys = list(items) if isinstance(items, dict) else range(len(items))
        self._require(path, f"len({variable}) == {len(items)}")
        # A subclass may make something else of an item when it is asked for one.
        base = next(each for each in (dict, list, tuple) if isinstance(items, each))
        for key in keys:
            source = f"{base.__name__}.__getitem__({variable}, {self._constant(key)})"
            self._visit(base.__getitem__(items, key), source, (*path, key))

    def _visit_attribute(self, value: Any, name: str, variable: str, path: Path) -> None:
        own = getattr(value, "__dict__", {})
        if name in own:
            return self._visit(own[name], f"{variable}.__dict__[{name!r}]", path)
        for table in _TABLES if isinstance(value, nn.Module) else ():
            if name in own[table]:
                return self._visit(own[table][name], f"{variable}.{table}[{name!r}]", path)
        # Code that says `to` or `float` means a tensor's, whatever a model makes of a module's.
        if (
            isinstance(value, nn.Module)
            and hasattr(Tensor, name)
            and hasattr(nn.Module, name)
            and name[0] != "_"
        ):
            return
        owners = [each for each in type(value).__mro__ if name in vars(each)]
        owners = [
            each for each in owners if each is not nn.Module and each.__module__ != "builtins"
        ]
        if owners and hasattr(value, "__dict__"):
            self._require(path, f"{name!r} not in {variable}.__dict__")
        if not owners and isinstance(value, nn.Module) and name in self._optional:
            self._require(path, f"not hasattr({variable}, {name!r})")
        # Beyond the first, they are what `super()` finds.
        for index, owner in enumerate(owners):
            member, source = vars(owner)[name], f"{self._constant(vars(owner))}[{name!r}]"
            if isinstance(member, (staticmethod, classmethod)):
                member, source = member.__func__, source + ".__func__"
            elif isinstance(member, MemberDescriptorType) and hasattr(value, name):
                member, source = getattr(value, name), f"getattr({variable}, {name!r})"
            self._visit(member, source, (*path, index))


def _attributes_of(value: object) -> set[str]:
    own = getattr(value, "__dict__", {})
    tables = [own[each] for each in _TABLES] if isinstance(value, nn.Module) else []
    return set().union(own, *tables, *map(vars, type(value).__mro__))


def _is_torch(function: BuiltinFunctionType) -> bool:
    return getattr(torch, function.__name__, None) is function
