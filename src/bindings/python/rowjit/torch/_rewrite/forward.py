"""The forward that a module gets, with a site for each region of its own that is worth one."""

import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.jit import ScriptModule
from torch.nn.parameter import is_lazy

from rowjit.torch._fuse.checks import has_hooks
from rowjit.torch._fuse.refusal import Refusal, is_library
from rowjit.torch._rewrite.candidates import Candidates, is_small, looks_row_wise
from rowjit.torch._rewrite.probe import probe, summary_of
from rowjit.torch._rewrite.site import Site
from rowjit.torch._rewrite.source import innermost, rewrapped
from rowjit.torch._subclass import own_forward, unpatched_class


class Rewritten(NamedTuple):
    forward: Callable[..., Any]
    fused: tuple[str, ...] = ()  # what each site computes
    left: tuple[str, ...] = ()  # why something that may be row-wise has none


def _as_a_whole(module: nn.Module, forward: Any, saves_memory: bool) -> Rewritten:
    parameters = list(inspect.signature(forward).parameters.values())[1:]
    positional = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    required = sum(each.default is each.empty for each in positional)
    try:
        trace = probe(forward, required, list(module.modules()))
    except Refusal:
        # A gate may have None as its default, and be needed all the same.
        if not any(each.default is None for each in positional[required : required + 1]):
            raise
        trace = probe(forward, required + 1, list(module.modules()))
    summary = summary_of(trace)
    site = Site(forward, summary, saves_memory)

    def fused(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        return site(self, *args, **kwargs)

    return Rewritten(fused, (summary,)) if summary else Rewritten(forward)


def _rewritten(module: nn.Module, forward: Any, saves_memory: bool) -> Rewritten:
    left = []
    words = getattr(getattr(innermost(forward), "__code__", None), "co_names", ())
    if "super" in words and {"__class__", "type"}.intersection(words):
        return Rewritten(forward, (), ("in a subclass its forward would call itself",))
    if is_small(module) and not isinstance(module, nn.Sequential):
        try:
            return _as_a_whole(module, forward, saves_memory)
        except Refusal as refusal:
            left = [refusal.reason] if looks_row_wise(forward, set()) else []
    if is_library(getattr(forward, "__module__", None)):
        return Rewritten(forward, (), tuple(left))
    try:
        regions = Candidates(module, innermost(forward), saves_memory)
    except Refusal as refusal:
        return Rewritten(forward, (), (refusal.reason,))
    function = regions.rewritten()
    made = rewrapped(forward, function) if function else forward
    if "super" in words and not is_small(module):
        left.append("any forward that it inherits and calls runs as it is")
    return Rewritten(made, tuple(regions.fused), tuple(left or regions.left))


def _code_or_type(setting: object) -> object:
    """A function itself might keep its module alive."""
    return setting.__code__ if isinstance(setting, FunctionType) else type(setting)


def _likeness(module: nn.Module, is_root: bool) -> tuple[object, ...]:
    """What the choice of sites goes by. A site checks for itself all that its result does."""
    settings: list[tuple[str, object]] = [
        (name, each if isinstance(each, (bool, str)) else _code_or_type(each))
        for name, each in vars(module).items()
        if name != "training" and not name.startswith("_")
    ]
    tensors: list[Tensor] = list(module.parameters(recurse=False))
    is_plain = is_root or not has_hooks(module)
    children = [(name, _likeness(each, False)) for name, each in module.named_children()]
    shapes = [(is_lazy(each) or each.shape, each.dtype) for each in tensors]
    forward = None if isinstance(module, ScriptModule) else own_forward(module)
    return unpatched_class(module), forward, is_plain, *settings, *shapes, *children


_known: dict[object, Rewritten] = {}


def rewritten(module: nn.Module, saves_memory: bool) -> Rewritten:
    """Modules that are alike get the same forward, and so share their traces."""
    key = saves_memory, _likeness(module, is_root=True)
    if key not in _known:
        _known[key] = _rewritten(module, own_forward(module), saves_memory)
    return _known[key]
