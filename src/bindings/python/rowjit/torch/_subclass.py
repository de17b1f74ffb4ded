"""Gives one module another forward, by moving it to a subclass of its class.

Unlike a forward that is stored on the instance, this follows the module into copies and replicas.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, SupportsIndex

from torch import nn

from rowjit.torch._originals import beneath_framework_wrappers, follow_class, runs_forward_of_class


class Options(NamedTuple):
    """Those of `patch`. Saved models hold them as a plain tuple, so any more go at the end."""

    keep_logits: bool = True
    keep_eval_logits: bool = True


class _Patched(NamedTuple):
    base: type[nn.Module]
    options: Options


class _Unannounced:
    """The base's `__init_subclass__` might need arguments, or enter the subclass in a registry."""

    def __init_subclass__(cls) -> None:
        pass


def _record_of(module: nn.Module) -> _Patched | None:
    """None also if a later subclass has a forward of its own."""
    owner = next((each for each in type(module).__mro__ if "forward" in vars(each)), object)
    record: _Patched | None = vars(owner).get("_rowjit_patch")
    return record


def own_forward(module: nn.Module) -> Any:
    """The function that its class has without the patch."""
    record = _record_of(module)
    return (record.base if record else type(module)).forward


def options_of(module: nn.Module) -> Options | None:
    record = _record_of(module)
    return record.options if record else None


def _is_added_by_pytorch(kind: type) -> bool:
    """FSDP and parametrizations move a module to a class that has to stay the outermost."""
    return kind.__module__.startswith(("torch.distributed.", "torch.nn.utils.parametrize"))


def _core(kind: Any) -> Any:
    is_added = _is_added_by_pytorch(kind) and "forward" not in vars(kind)
    return _core(kind.__bases__[-1]) if is_added and kind.__bases__[-1] is not nn.Module else kind


def _with_core(kind: Any, core: type) -> Any:
    if kind is _core(kind):
        return core
    *others, inner = kind.__bases__
    bases = (*others, _with_core(inner, core))
    return type(kind)(kind.__name__, bases, dict(vars(kind)))


def unpatched_class(module: nn.Module) -> type[nn.Module]:
    core: type[nn.Module] = _core(type(module))
    record: _Patched | None = vars(core).get("_rowjit_patch")
    return record.base if record else core


@functools.cache
def _subclass(record: _Patched, own: Any, patched: Callable[..., Any]) -> type[nn.Module]:
    base = record.base

    def forward(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        # Libraries that profile or shard give a class another forward at any time.
        current = base.forward
        return (patched if current is own else current)(self, *args, **kwargs)

    def reduce(self: nn.Module, protocol: SupportsIndex) -> Any:
        # Pickle would look the class up by its name, and find the base.
        plain = base.__reduce_ex__(self, protocol)
        return (_blank, (base, *record.options), *plain[2:]) if type(self) is subclass else plain

    # torch.compile counts its recompilations by code object.
    forward.__code__ = forward.__code__.replace()
    # Trainer and generate read the signature. With `wraps`, accelerate would unwrap it.
    forward.__signature__ = inspect.signature(own)  # type: ignore[attr-defined]
    members = {"forward": forward, "__reduce_ex__": reduce, "_rowjit_patch": record}
    subclass = _derived(base, members)
    return subclass


def _derived(base: Any, members: dict[str, Any]) -> type[nn.Module]:
    # transformers saves the class's name in a checkpoint, and looks things up by it.
    names = {"__module__": base.__module__, "__qualname__": base.__qualname__}
    bases = (base,) if issubclass(base, _Unannounced) else (_Unannounced, base)
    subclass: type[nn.Module] = type(base)(base.__name__, bases, names | members)
    return subclass


def take_forward(module: nn.Module, forward: Callable[..., Any], options: Options) -> None:
    """The module stays the same object, and an instance of all that it was."""
    record = _Patched(unpatched_class(module), options)
    module.__class__ = _with_core(type(module), _subclass(record, record.base.forward, forward))
    follow_class(module)


def restore_forward(module: nn.Module) -> None:
    if (record := _record_of(module)) is None:
        return
    is_ours = "_rowjit_patch" in vars(_core(type(module)))
    # A user's later subclass of ours has to stay.
    core = (
        record.base if is_ours else _derived(_core(type(module)), {"forward": record.base.forward})
    )
    is_bound = runs_forward_of_class(module)
    module.__class__ = _with_core(type(module), core)
    if is_bound:
        follow_class(module)


def is_outermost(module: nn.Module) -> bool:
    """Whether no code of a user's has been put around the forward that the module took."""
    forward = beneath_framework_wrappers(module.forward)
    return forward is type(module).forward and _record_of(module) is not None


@functools.cache
def _waiting_class(base: type[nn.Module], options: Options) -> type[nn.Module]:
    def set_state(self: nn.Module, state: dict[str, Any]) -> None:
        from rowjit.torch._patch import patch_again

        self.__class__ = base
        self.__setstate__(state)  # type: ignore[no-untyped-call]
        patch_again(self, options)

    return _derived(base, {"__setstate__": set_state})


def _blank(base: Any, *options: bool) -> nn.Module:
    """A module that patches itself once it has its state. Saved models name this function."""
    return object.__new__(_waiting_class(base, Options(*options)))
