"""The forward that a module gets, with a site for each region of its own that is worth one."""

import ast
import functools
import inspect
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from torch import Tensor, nn

from rowjit.torch._fuse.refusal import Refusal, Watched, is_library
from rowjit.torch._fuse.spellings import name_of
from rowjit.torch._fuse.state import has_hooks
from rowjit.torch._projections import project
from rowjit.torch._rewrite.probe import ACTIVATIONS, probe, summary_of
from rowjit.torch._rewrite.regions import Rewriter
from rowjit.torch._rewrite.site import Site
from rowjit.torch._rewrite.source import compiled, innermost, rewrapped, tree_of
from rowjit.torch._rewrite.steps import Kind, Splitter, Step, kind_of_name, names_read
from rowjit.torch._subclass import own_forward, unpatched_class

# Without one of these, or a call of other code, a region is not worth a probe.
_TELLING = {*ACTIVATIONS, "rsqrt", "sqrt", "layer_norm", "rms_norm", "normalize"}
_JOINING = {"cat", "stack"}
_FOREIGN = {"linear", "matmul", "einsum", "conv1d", "cumsum", "arange", "pad", "topk", "zeros"}


class Rewritten(NamedTuple):
    forward: Callable[..., Any]
    fused: tuple[str, ...] = ()  # what each site computes
    left: tuple[str, ...] = ()  # why something that may be row-wise has none


def _is_small(module: nn.Module) -> bool:
    """Whether it may be row-wise as a whole. A norm for each head has a matrix of its own."""
    return not hasattr(module, "in_features") and not any(
        isinstance(each, nn.Dropout)
        and each.p > 0
        or any(p.dim() > 1 + (each is module) for p in each.parameters(recurse=False))
        for each in module.modules()
    )


def _is_projection(module: nn.Module) -> bool:
    weight = module._parameters.get("weight")
    return hasattr(module, "in_features") or (weight is not None and weight.dim() == 2)


class _Regions:
    """Answers the rewriter's questions about one module's forward."""

    def __init__(self, module: nn.Module, function: FunctionType, saves_memory: bool) -> None:
        self._module, self._function, self._saves_memory = module, function, saves_memory
        self._tree = tree_of(function)
        self._splitter = Splitter(self._tree, function.__code__, self._kind_of_call)
        self._names: dict[str, Any] = {}
        self.fused: list[str] = []
        self.left: list[str] = []

    def rewritten(self) -> FunctionType:
        code, projector = self._function.__code__, self._splitter.fresh("project")
        self._names[projector] = functools.partial(project, self._saves_memory)
        rewriter = Rewriter(
            self._splitter, self._site, projector, self._saves_memory, code.co_cellvars
        )
        self._tree.body = rewriter.block(self._tree.body, set())
        return compiled(self._tree, self._function, self._names)

    def _resolved(self, expression: ast.expr) -> Any:
        """What a chain of attributes gives now, or None."""
        if isinstance(expression, ast.Attribute):
            owner = self._resolved(expression.value)
            is_computed = isinstance(getattr(type(owner), expression.attr, None), property)
            return None if is_computed else getattr(owner, expression.attr, None)
        name = getattr(expression, "id", "")
        return (
            self._module if name == self._splitter.owner else self._function.__globals__.get(name)
        )

    def _kind_of_call(self, call: ast.Call) -> Kind:
        callee = self._resolved(call.func)
        if isinstance(callee, nn.Module):
            if not _is_small(callee):
                return Kind.PROJECTION if _is_projection(callee) else Kind.OPAQUE
        elif is_library(getattr(callee, "__module__", None)):
            return kind_of_name(name_of(callee), call)
        elif not isinstance(getattr(callee, "__func__", callee), FunctionType):
            return Kind.OPAQUE
        inputs = list(filter(self._splitter.is_variable, dict.fromkeys(names_read(call))))
        body: list[ast.stmt] = [ast.copy_location(ast.Return(call), call)]
        try:
            probe(self._region(body, inputs), len(inputs), self._modules_in(body))
        except Refusal as refusal:
            if isinstance(callee, nn.Module) and _is_projection(callee):
                return Kind.PROJECTION
            # A child says for itself why it is left.
            is_module = isinstance(callee, nn.Module)
            if isinstance(refusal, Watched) if is_module else _looks_row_wise(callee, _JOINING):
                self.left.append(f"{ast.unparse(call.func)}: {refusal.reason}")
            return Kind.OPAQUE
        return Kind.ROW_WISE

    def _site(
        self, steps: Sequence[Step], inputs: Sequence[str], outputs: Sequence[str]
    ) -> str | None:
        body = [each.statement for each in steps]
        words = {getattr(e, "attr", None) for statement in body for e in ast.walk(statement)}
        if not words & (_TELLING | _JOINING) and not any(
            each.kind is Kind.ROW_WISE for each in steps
        ):
            return None
        # A child that is called alone has a site of its own.
        if len(steps) == 1 and isinstance(
            self._resolved(getattr(steps[0].value, "func", steps[0].value)), nn.Module
        ):
            return None
        results = ast.Tuple([ast.Name(each, ast.Load()) for each in outputs], ast.Load())
        region = self._region([*body, ast.copy_location(ast.Return(results), body[-1])], inputs)
        try:
            summary = summary_of(probe(region, len(inputs), self._modules_in(body)))
        except Refusal as refusal:
            # A setting of None turns such code off.
            if words & _TELLING and "NoneType" not in refusal.reason:
                self.left.append(f"line {body[0].lineno}: {refusal.reason}")
            return None
        if not summary:
            return None
        name = self._splitter.fresh("fused")
        region.__name__ = summary.replace(" + ", "_")
        # Attention keeps what a rotation gives, whatever recipe there is.
        self._names[name] = Site(region, self._saves_memory and "rotary" not in summary)
        self.fused.append(summary)
        return name

    def _region(self, body: list[ast.stmt], inputs: Sequence[str]) -> FunctionType:
        (tree,) = ast.parse(f"def forward({', '.join([self._splitter.owner, *inputs])}): pass").body
        assert isinstance(tree, ast.FunctionDef)
        ast.increment_lineno(tree, body[0].lineno - 1)
        tree.body = body
        region = compiled(tree, self._function, {})
        region.__defaults__ = region.__kwdefaults__ = None
        vars(region).clear()
        return region

    def _modules_in(self, body: Sequence[ast.stmt]) -> list[nn.Module]:
        calls = [e for statement in body for e in ast.walk(statement) if isinstance(e, ast.Call)]
        children = [self._resolved(each.func) for each in calls]
        return [
            self._module,
            *(m for e in children if isinstance(e, nn.Module) for m in e.modules()),
        ]


def _looks_row_wise(function: Any, also_telling: set[str]) -> bool:
    """Whether a user would expect it to be fused, by the words in it and in what it calls."""
    function = innermost(getattr(function, "__func__", function))
    if not isinstance(function, FunctionType):
        return False
    helpers = [function, *map(function.__globals__.get, function.__code__.co_names)]
    words = {n for e in helpers if isinstance(e, FunctionType) for n in e.__code__.co_names}
    return bool(words & (_TELLING | also_telling)) and not words & _FOREIGN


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
    site = Site(forward, saves_memory)

    def fused(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        return site(self, *args, **kwargs)

    return Rewritten(fused, (summary,)) if summary else Rewritten(forward)


def _rewritten(module: nn.Module, forward: Any, saves_memory: bool) -> Rewritten:
    left = []
    if _is_small(module) and not isinstance(module, nn.Sequential):
        try:
            return _as_a_whole(module, forward, saves_memory)
        except Refusal as refusal:
            left = [refusal.reason] if _looks_row_wise(forward, set()) else []
    if is_library(getattr(forward, "__module__", None)):
        return Rewritten(forward, (), tuple(left))
    try:
        regions = _Regions(module, innermost(forward), saves_memory)
    except Refusal as refusal:
        return Rewritten(forward, (), (refusal.reason,))
    function = regions.rewritten()
    made = rewrapped(forward, function) if regions.fused else forward
    return Rewritten(made, tuple(regions.fused), tuple(left or regions.left))


def _likeness(module: nn.Module, is_root: bool) -> tuple[object, ...]:
    """What the choice of sites goes by. A site checks for itself all that its result does."""
    settings = [
        (name, each if isinstance(each, (bool, str, FunctionType)) else type(each))
        for name, each in vars(module).items()
        if name != "training" and not name.startswith("_")
    ]
    tensors: list[Tensor] = list(module.parameters(recurse=False))
    is_plain = is_root or not has_hooks(module)
    children = [(name, _likeness(each, False)) for name, each in module.named_children()]
    shapes = [(each.shape, each.dtype) for each in tensors]
    return unpatched_class(module), own_forward(module), is_plain, *settings, *shapes, *children


_known: dict[object, Rewritten] = {}


def rewritten(module: nn.Module, saves_memory: bool) -> Rewritten:
    """Modules that are alike get the same forward, and so share their traces."""
    key = saves_memory, _likeness(module, is_root=True)
    if key not in _known:
        _known[key] = _rewritten(module, own_forward(module), saves_memory)
    return _known[key]
