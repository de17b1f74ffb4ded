"""Decides, by probing, which regions of one module's forward become sites."""

import ast
import functools
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch.jit import ScriptModule
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parameter import is_lazy

from rowjit.torch._fuse.refusal import Refusal, Watched, is_library
from rowjit.torch._fuse.rules import name_of
from rowjit.torch._projections import project
from rowjit.torch._rewrite.probe import ACTIVATIONS, probe, summary_of
from rowjit.torch._rewrite.regions import Rewriter
from rowjit.torch._rewrite.site import Site
from rowjit.torch._rewrite.source import compiled, innermost, tree_of
from rowjit.torch._rewrite.steps import Kind, Splitter, Step, kind_of_name, names_read

# Without one of these, or a call of other code, a region is not worth a probe.
_TELLING = {*ACTIVATIONS, "rsqrt", "sqrt", "layer_norm", "rms_norm", "group_norm", "normalize"}
_JOINING = {"cat", "stack"}
_FOREIGN = {"linear", "matmul", "einsum", "conv1d", "cumsum", "arange", "pad", "topk", "zeros"}


def is_small(module: nn.Module) -> bool:
    """Whether it may be row-wise as a whole. A norm for each head has a matrix of its own."""
    return not hasattr(module, "in_features") and not any(
        isinstance(each, (ScriptModule, LazyModuleMixin))
        or (isinstance(each, nn.Dropout) and each.p > 0)
        or any(p.dim() > 1 + (each is module) for p in each.parameters(recurse=False))
        for each in module.modules()
    )


def _is_projection(module: nn.Module) -> bool:
    weight = dict(module.named_parameters(recurse=False)).get("weight")
    return hasattr(module, "in_features") or (
        weight is not None and not is_lazy(weight) and weight.dim() == 2
    )


class Candidates:
    """Answers the rewriter's questions about one module's forward."""

    def __init__(self, module: nn.Module, function: FunctionType, saves_memory: bool) -> None:
        self._module, self._function, self._saves_memory = module, function, saves_memory
        self._tree = tree_of(function)
        self._splitter = Splitter(self._tree, function.__code__, self._kind_of_call)
        self._names: dict[str, Any] = {}
        self.fused: list[str] = []
        self.left: list[str] = []

    def rewritten(self) -> FunctionType | None:
        code, projector = self._function.__code__, self._splitter.fresh("project")
        self._names[projector] = functools.partial(project, self._saves_memory)
        self._names[self._splitter.copier] = _copied
        rewriter = Rewriter(
            self._splitter, self._site, projector, self._saves_memory, code.co_cellvars
        )
        self._tree.body = rewriter.block(self._tree.body, set())
        has_changed = self.fused or self._splitter.makes_copies
        return compiled(self._tree, self._function, self._names) if has_changed else None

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
            if not is_small(callee):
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
            if isinstance(refusal, Watched) if is_module else looks_row_wise(callee, _JOINING):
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
        self._names[name] = Site(region, summary, self._saves_memory)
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


def looks_row_wise(function: Any, also_telling: set[str]) -> bool:
    """Whether a user would expect it to be fused, by the words in it and in what it calls."""
    function = innermost(getattr(function, "__func__", function))
    if not isinstance(function, FunctionType):
        return False
    helpers = [function, *map(function.__globals__.get, function.__code__.co_names)]
    words = {n for e in helpers if isinstance(e, FunctionType) for n in e.__code__.co_names}
    return bool(words & (_TELLING | also_telling)) and not words & _FOREIGN


def _copied(value: Any) -> Any:
    return value.clone() if isinstance(value, Tensor) and torch.is_grad_enabled() else value
