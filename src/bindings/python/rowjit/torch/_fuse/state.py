"""Finds what a call can read, so that the next call can check it.

It follows the arguments, globals and closure of the function, and of any that this can reach. Of
an object it follows the attributes that any of that code names, so it may watch more than is read.
"""

import contextlib
import functools
import inspect
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import BuiltinFunctionType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rowjit.torch._fuse.bytecode import reach_of
from rowjit.torch._fuse.checks import Checks, Path, Reader, has_hooks, is_constant
from rowjit.torch._fuse.refusal import is_library

_MOST_CHECKS = 8192
_DEEPEST = 48

_TABLES = ("_parameters", "_buffers", "_modules")
_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.ParameterList, nn.ParameterDict)
_LISTINGS = {"parameters", "buffers", "children", "modules"}
_MUTATORS = {"append", "extend", "insert", "pop", "remove", "clear", "update", "add", "setdefault"}
# Python calls these with no word of them in the code.
_IMPLICIT = {"__getattr__", "__getitem__", "__eq__", "__bool__", "__float__", "__len__", "__iter__"}
_PURE_MODULES = ("math", "operator", "_operator", "functools", "itertools", "builtins", "typing")
_PURE_OF_NUMPY = {"sqrt", "log", "exp", "pi", "inf", "float32", "prod"}
# No other code of PyTorch's or rowjit's reads anything but its arguments.
_READERS = (
    *("torch.nn.modules.", "torch.nn.utils.parametrize"),
    *("rowjit.torch._experts", "rowjit.torch._fuse.module"),
)
_PARTS = {
    MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget",),
}


class StandIn:
    """Something that, while it is traced, only calls a function."""

    function: Callable[..., Any]


class Found(NamedTuple):
    tensor: Tensor
    name: str  # the last on the way to it
    variable: str


class _Key(str):
    """Marks an item of a container in a path."""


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
        self._reads_any_attribute = False
        # Code that is found late may name attributes of an object that was found early.
        known = None
        while known != (len(self._names), self._reads_any_attribute) and self.obstacle is None:
            known = len(self._names), self._reads_any_attribute
            self.tensors: list[Found] = []
            self._checks = Checks()
            self._seen: dict[int, tuple[Any, str]] = {}
            self._checks.require(("args",), f"len(args) == {len(args)}")
            for index, each in enumerate(args):
                self._visit(each, f"args[{index}]", ("args", index))
            self._visit(kwargs, "kwargs", ("kwargs",))
            self._visit(function, self._checks.constant(function), ("function",))
            # Of PyTorch's functions, these are the ones that libraries replace.
            for name in sorted(self._names & vars(nn.functional).keys()):
                source = f"{self._checks.constant(vars(nn.functional))}[{name!r}]"
                self._visit(vars(nn.functional)[name], source, ("functional", name))

    def _changed_in(self, later: "State") -> set[Path]:
        facts = self._checks.facts.items() if later.obstacle is None else ()
        return {path for path, fact in facts if later._checks.facts.get(path) != fact}

    def reader(self, tensors: Sequence[Found], later: "State") -> Reader:
        """What differs in the `later` state is the trace's own doing, and is not checked."""
        return self._checks.reader([each.variable for each in tensors], self._changed_in(later))

    def was_initialized_in(self, later: "State") -> bool:
        """Whether the trace has given a setting its first value, which is then to be checked."""
        changed = self._changed_in(later)
        added = later._checks.facts.keys() - self._checks.facts.keys()
        return any(self._checks.facts[each] == "None" for each in changed) or any(
            not any(path[:n] in changed for n in range(len(path))) for path in added
        )

    def _note_effect(self, effect: str) -> None:
        if self._is_strict:
            self.obstacle = self.obstacle or effect

    def _visit(self, value: Any, source: str, path: Path) -> None:
        checks = self._checks
        if len(checks) > _MOST_CHECKS or len(path) > _DEEPEST:
            self.obstacle = "it can reach more than can be checked at each call"
        if self.obstacle is not None:
            return
        variable = checks.fetch(path, source)
        if is_constant(value):
            checks.facts[path], constant = repr(value), checks.constant(value)
            return checks.require(path, f"{variable} is {constant} or same({variable}, {constant})")
        checks.facts[path] = id(value) if isinstance(value, Tensor) else type(value)
        if id(value) in self._seen:
            return checks.require(path, f"{variable} is {self._seen[id(value)][1]}")
        self._seen[id(value)] = value, variable
        if isinstance(value, Tensor):
            name = next(e for e in reversed(path) if isinstance(e, str) and e.isidentifier())
            self.tensors.append(Found(value, str(name), variable))
            checks.require(path, f"isinstance({variable}, Tensor)")
        elif isinstance(value, FunctionType):
            checks.require(path, f"{variable}.__code__ is {checks.constant(value.__code__)}")
            self._visit_function(value, variable, path)
        elif isinstance(value, (ModuleType, type, BuiltinFunctionType)):
            checks.require(path, f"{variable} is {checks.constant(value)}")
            self._visit_namespace(value, variable, path)
        else:
            checks.require(path, f"type({variable}) is {checks.constant(type(value))}")
            self._visit_object(value, variable, path)

    def _visit_members(self, value: Any, names: Any, variable: str, path: Path) -> None:
        for name in names:
            self._visit(getattr(value, name), f"getattr({variable}, {name!r})", (*path, name))

    def _visit_function(self, function: FunctionType, variable: str, path: Path) -> None:
        package = function.__globals__.get("__name__", "")
        is_standard = package.partition(".")[0] in sys.stdlib_module_names
        if is_standard and package not in _PURE_MODULES:
            self._note_effect(f"it calls {package}.{function.__qualname__}")
        if is_standard or (is_library(package) and not package.startswith(_READERS)):
            wrapped = {"__wrapped__"} & vars(function).keys()
            return self._visit_members(function, wrapped, variable, path)

        code, reach = function.__code__, reach_of(function.__code__)
        self._names |= reach.attributes
        self._optional |= reach.optional
        if "is_grad_enabled" in (*reach.attributes, *reach.globals):
            self.obstacle = f"{function.__qualname__} asks whether gradients are enabled"
        for index, cell in enumerate(function.__closure__ or ()):
            source = f"{variable}.__closure__[{index}].cell_contents"
            with contextlib.suppress(ValueError):  # an empty cell
                self._visit(cell.cell_contents, source, (*path, code.co_freevars[index]))
        if package.startswith("torch."):
            return
        self._reads_any_attribute |= reach.reads_any_attribute
        if reach.has_effect:
            self._note_effect(f"{function.__qualname__} does more than compute its result")
        for name in filter(function.__globals__.__contains__, reach.globals):
            source = f"{variable}.__globals__[{name!r}]"
            self._visit(function.__globals__[name], source, (*path, name))
        defaults = [each for each in ("__defaults__", "__kwdefaults__") if getattr(function, each)]
        own = sorted(self._names & vars(function).keys())
        self._visit_members(function, defaults + own, variable, path)

    def _visit_namespace(self, space: Any, variable: str, path: Path) -> None:
        home = space.__name__ if isinstance(space, ModuleType) else space.__module__
        if is_library(home) or home in _PURE_MODULES:
            return
        if isinstance(space, BuiltinFunctionType):
            if getattr(torch, space.__name__, None) is not space:
                self._note_effect(f"it calls {space.__qualname__}, which may not be a function")
            return
        is_class = isinstance(space, type)
        present = set().union(*map(vars, space.__mro__ if is_class else [space]))
        names = sorted(each for each in self._names & present if not each.startswith("__"))
        if home == "numpy":
            for name in set(names) - _PURE_OF_NUMPY:
                self._note_effect(f"it uses numpy.{name}")
            return
        # Most classes in a table, such as one of activations, are never made.
        if is_class and isinstance(path[-1], _Key):
            names = [e for e in names if not callable(inspect.getattr_static(space, e))]
        elif is_class and not self._is_strict:
            made = ("__init__", "__post_init__", "__call__", "forward")
            names += [e for e in made if isinstance(getattr(space, e, None), FunctionType)]
        self._visit_members(space, names, variable, path)
        self._require_missing(self._optional - present, space, variable, path)

    def _require_missing(self, names: set[str], value: Any, variable: str, path: Path) -> None:
        for name in sorted(each for each in names if not hasattr(value, each)):
            self._checks.require((*path, name), f"not hasattr({variable}, {name!r})")

    def _visit_object(self, value: Any, variable: str, path: Path) -> None:
        if isinstance(value, StandIn):
            return self._visit_members(value, ["function"], variable, path)
        if hasattr(type(value), "__array_interface__"):
            data = self._checks.constant(value.tobytes())
            return self._checks.require(path, f"{variable}.tobytes() == {data}")
        if isinstance(value, Iterator):
            self._note_effect("it takes values from an iterator")
        if isinstance(value, (tuple, list, deque, set, Mapping)):
            self._visit_items(value, variable, path)
        for kind, names in _PARTS.items():
            self._visit_members(value, names if isinstance(value, kind) else (), variable, path)
        if type(value).__module__ in ("builtins", "functools", "collections"):
            return

        wanted = self._names | _IMPLICIT
        if value is not self._called:
            wanted |= {"__call__", "forward"}
        if isinstance(value, nn.Module) and value is not self._called:
            self._checks.require(path, f"has_hooks({variable}) is {has_hooks(value)}")
            if has_hooks(value):
                self.obstacle, self.is_hooked = f"a {type(value).__name__} in it has hooks", True
        if isinstance(value, _CONTAINERS) or (isinstance(value, nn.Module) and _LISTINGS & wanted):
            wanted |= {*_TABLES}
        own = getattr(value, "__dict__", {})
        if self._reads_any_attribute:
            wanted |= {name for name, each in own.items() if is_constant(each)}
        tables = [own[each] for each in _TABLES] if isinstance(value, nn.Module) else []
        present = set().union(own, *tables, *map(vars, type(value).__mro__))
        for name in sorted(wanted & present):
            self._visit_attribute(value, name, variable, (*path, name))
        self._require_missing(self._optional - present, value, variable, path)

    def _visit_items(self, items: Any, variable: str, path: Path) -> None:
        checks = self._checks
        # A module's tables and a call's own keywords are not what such a method is called on.
        is_shared = not isinstance(items, tuple) and path != ("kwargs",) and path[-1] not in _TABLES
        if is_shared and _MUTATORS & self._names:
            self._note_effect("it may change a list, a set or a dict")
        checks.facts[path] = len(items)
        if isinstance(items, set):
            return checks.require(path, f"{variable} == {checks.constant(set(items))}")
        keys = list(items) if isinstance(items, Mapping) else range(len(items))
        if isinstance(items, Mapping) and len(items) > 1:
            checks.require(path, f"[*{variable}] == {checks.constant(keys)}")
        else:
            checks.require(path, f"len({variable}) == {len(items)}")
        # A subclass of dict may make something else of an item when it is asked for one.
        kind: Any = dict if isinstance(items, dict) else type(items)
        for key in keys:
            source = f"{checks.constant(kind.__getitem__)}({variable}, {checks.constant(key)})"
            self._visit(kind.__getitem__(items, key), source, (*path, _Key(key)))

    def _visit_attribute(self, value: Any, name: str, variable: str, path: Path) -> None:
        own, is_module = getattr(value, "__dict__", {}), isinstance(value, nn.Module)
        if name in own:
            return self._visit(own[name], f"{variable}.__dict__[{name!r}]", path)
        for table in _TABLES if is_module else ():
            if name in own[table]:
                return self._visit(own[table][name], f"{variable}.{table}[{name!r}]", path)
        # Code that says `to` or `float` means a tensor's, whatever a model makes of a module's.
        if is_module and hasattr(Tensor, name) and hasattr(nn.Module, name) and name[0] != "_":
            return
        kinds = [
            e for e in type(value).__mro__ if e is not nn.Module and e.__module__ != "builtins"
        ]
        owners = [each for each in kinds if name in vars(each)]
        if owners and hasattr(value, "__dict__"):
            self._checks.require(path, f"{name!r} not in {variable}.__dict__")
        for kind in kinds[: kinds.index(owners[0])] if owners else ():
            self._checks.require(path, f"{name!r} not in {self._checks.constant(vars(kind))}")
        # Beyond the first, they are what `super()` finds.
        for index, owner in enumerate(owners):
            member, source = vars(owner)[name], f"{self._checks.constant(vars(owner))}[{name!r}]"
            if isinstance(member, (staticmethod, classmethod)):
                member, source = member.__func__, source + ".__func__"
            elif isinstance(member, MemberDescriptorType) and hasattr(value, name):
                member, source = getattr(value, name), f"getattr({variable}, {name!r})"
            self._visit(member, source, (*path, index))
