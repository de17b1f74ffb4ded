"""Gives one module another forward, by moving it to a subclass of its class.

Unlike a forward that is stored on the instance, this follows the module into copies and replicas.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, SupportsIndex

from torch import nn

from rowjit.torch._originals import beneath_framework_wrappers, follow_class


class Options(NamedTuple):
    """Those of `patch`. Saved models hold them as a plain tuple, so any more go at the end."""

    keep_logits: bool = True
    keep_eval_logits: bool = True


class _Patched(NamedTuple):
    base: type[nn.Module]
    own_forward: Callable[..., Any]
    options: Options


def _record_of(module: nn.Module) -> _Patched | None:
    """None also if a later subclass has a forward of its own."""
    owner = next(each for each in type(module).__mro__ if "forward" in vars(each))
    record: _Patched | None = vars(owner).get("_rowjit_patch")
    return record


def own_forward(module: nn.Module) -> Any:
    """The function that its class has without the patch."""
    record = _record_of(module)
    return record.own_forward if record else type(module).forward


def options_of(module: nn.Module) -> Options | None:
    record = _record_of(module)
    return record.options if record and type(module).forward is not record.own_forward else None


def unpatched_class(module: nn.Module) -> type[nn.Module]:
    record: _Patched | None = vars(type(module)).get("_rowjit_patch")
    return record.base if record else type(module)


@functools.cache
def _subclass(record: _Patched, forward: Callable[..., Any]) -> type[nn.Module]:
    base = record.base

    def reduce(self: nn.Module, protocol: SupportsIndex) -> Any:
        # Pickle would look the class up by its name, and find the base.
        plain = base.__reduce_ex__(self, protocol)
        if type(self) is not subclass:
            return plain
        return (_blank, (base, *record.options), *plain[2:])

    if forward is not record.own_forward:
        # Trainer and generate read the signature. With `wraps`, accelerate would unwrap it.
        forward.__signature__ = inspect.signature(record.own_forward)  # type: ignore[attr-defined]
    # transformers saves the class's name in a checkpoint, and looks things up by it.
    names = {"__module__": base.__module__, "__qualname__": base.__qualname__}
    members = {**names, "forward": forward, "__reduce_ex__": reduce, "_rowjit_patch": record}
    subclass: type[nn.Module] = type(base)(base.__name__, (base,), members)  # type: ignore[misc]
    return subclass


def take_forward(module: nn.Module, forward: Callable[..., Any], options: Options) -> None:
    """The module stays the same object, and an instance of all that it was."""
    record = _Patched(unpatched_class(module), own_forward(module), options)
    module.__class__ = _subclass(record, forward)
    follow_class(module)


def restore_forward(module: nn.Module) -> None:
    base, forward = unpatched_class(module), own_forward(module)
    if base.forward is forward:
        module.__class__ = base
        follow_class(module)
    else:
        # Something has made a subclass of ours since, as FSDP does, and that has to stay.
        take_forward(module, forward, Options())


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

    return type(base)(base.__name__, (base,), {"__setstate__": set_state})  # type: ignore


def _blank(base: Any, *options: bool) -> nn.Module:
    """A module that patches itself once it has its state. Saved models name this function."""
    return object.__new__(_waiting_class(base, Options(*options)))


def _new(mixin: type, base: type[nn.Module]) -> nn.Module:
    """What models that were saved with rowjit 0.2 name in its place."""
    return _blank(base, mixin.__name__ != "WithoutLogits")
