"""Takes statements apart into steps of one operation each."""

import ast
import copy
import enum
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any, TypeVar

from rowjit.torch._fuse.rules import is_spelled
from rowjit.torch._rewrite.overwriting import Overwriting

_FACTS = ("shape", "dtype", "device", "ndim")
_VIEWS = {
    *("view", "reshape", "view_as", "reshape_as", "flatten", "unflatten", "contiguous"),
    *("transpose", "permute", "movedim", "unsqueeze", "squeeze", "expand", "expand_as"),
}
_PARTS = ("chunk", "split", "unbind")
# A region ends at these, since it would gain nothing from them. A set has an `add` too.
_LEFT_OUT = ("dropout", "softmax", "log_softmax", "topk", "gather", "arange", "one_hot", "add")
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.USub)

Tree = TypeVar("Tree", bound=ast.AST)


class Kind(enum.Enum):
    VIEW = enum.auto()  # costs nothing, so it need not wait for a kernel
    PART = enum.auto()  # a view too, but within a kernel its gradient is written once
    ARITHMETIC = enum.auto()
    ROW_WISE = enum.auto()  # a call of code that has been traced
    PROJECTION = enum.auto()  # a layer's matrix product, which changes nothing that it is given
    OPAQUE = enum.auto()


@dataclass(eq=False)
class Step:
    statement: ast.stmt
    kind: Kind

    def __post_init__(self) -> None:
        self.reads = list(dict.fromkeys(names_read(self.statement)))
        targets = self.statement.targets if isinstance(self.statement, ast.Assign) else []
        # Any other statement may leave a name as it was.
        self.writes = [each.id for target in targets for each in _names(target, ast.Store)]

    @property
    def value(self) -> Any:
        return getattr(self.statement, "value", None)

    @property
    def may_leave(self) -> bool:
        """Whether it may end a turn of its loop."""
        return any(isinstance(each, (ast.Break, ast.Continue)) for each in ast.walk(self.statement))

    def depends_on(self, earlier: "Step") -> bool:
        """Whether their order matters."""
        touched = {*self.reads, *self.writes}
        return bool(touched & {*earlier.writes} or {*self.writes} & {*earlier.reads})


def _names(tree: ast.AST, context: Any) -> list[ast.Name]:
    found = [e for e in ast.walk(tree) if isinstance(e, ast.Name) and isinstance(e.ctx, context)]
    return sorted(found, key=lambda each: (each.lineno, each.col_offset))


def names_read(tree: ast.AST) -> Iterator[str]:
    yield from (each.id for each in _names(tree, (ast.Load, ast.Del)))
    for each in ast.walk(tree):
        if isinstance(each, ast.AugAssign) and isinstance(each.target, ast.Name):
            yield each.target.id


def assignment(names: Sequence[str], value: ast.expr, unpacks: bool = False) -> ast.Assign:
    stores: list[ast.expr] = [ast.Name(each, ast.Store()) for each in names]
    target = ast.Tuple(stores, ast.Store()) if unpacks else stores[0]
    return ast.fix_missing_locations(ast.copy_location(ast.Assign([target], value), value))


def _is_constant(expression: ast.AST) -> bool:
    return not _names(expression, ast.Load)


class Splitter:
    """`kind_of_call` says what a call of a child, a method or a global function is."""

    def __init__(
        self, function: ast.FunctionDef, code: CodeType, kind_of_call: Callable[[ast.Call], Kind]
    ) -> None:
        self.owner = code.co_varnames[0]  # `self`
        self._variables = {*code.co_varnames, *code.co_cellvars} - {self.owner}
        self._taken = {each.id for each in ast.walk(function) if isinstance(each, ast.Name)}
        self._taken |= self._variables
        self._kind_of_call = kind_of_call
        self._overwriting = Overwriting(function)
        self.temporaries: set[str] = set()
        self._steps: list[Step] = []
        self.copier, self.makes_copies = self.fresh("copy"), False

    def is_variable(self, name: str) -> bool:
        return name in self._variables or name in self.temporaries

    def fresh(self, stem: str) -> str:
        name = next(f"{stem}_{n}" for n in range(1, 2**30) if f"{stem}_{n}" not in self._taken)
        self._taken.add(name)
        return name

    def split(self, statement: ast.stmt) -> list[Step]:
        self._steps, value = [], getattr(statement, "value", None)
        binds_within = any(isinstance(each, ast.NamedExpr) for each in ast.walk(statement))
        is_plain = isinstance(statement, (ast.Assign, ast.Return)) or (
            isinstance(statement, ast.AugAssign) and isinstance(statement.target, ast.Name)
        )
        if value is None or binds_within or not is_plain:
            return [Step(statement, Kind.OPAQUE)]
        result: Any = copy.copy(statement)
        if isinstance(statement, ast.Assign) and _binds_names(statement):
            result.value, kind = self._operation(value)
            is_alias = isinstance(value, ast.Name) and isinstance(statement.targets[0], ast.Name)
            kind = Kind.ARITHMETIC if is_alias else kind
        else:
            (result.value,), kind = self._operands([value]), Kind.OPAQUE
        return [*map(self._safe_from_overwriting, (*self._steps, Step(result, kind)))]

    def _safe_from_overwriting(self, step: Step) -> Step:
        """A kernel's backward keeps a tensor itself, where a norm's own code keeps a wider copy."""
        if step.kind in (Kind.PROJECTION, Kind.OPAQUE):
            return step
        overwritten = self._overwriting.from_line(step.statement.lineno)
        if not overwritten.intersection((*step.reads, *step.writes)):
            return step
        if step.kind is Kind.ROW_WISE:
            step.value.args = [
                ast.copy_location(ast.Call(ast.Name(self.copier, ast.Load()), [each], []), each)
                if getattr(each, "id", None) in overwritten
                else each
                for each in step.value.args
            ]
            self.makes_copies = True
        return Step(ast.fix_missing_locations(step.statement), Kind.OPAQUE)

    def _is_simple(self, expression: ast.AST) -> bool:
        """Whether it only reads: variables, settings, and sums of those and of shapes."""
        match expression:
            case ast.Name():
                return True
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                return all(map(self._is_simple, parts))
            case ast.Starred(value=inner):
                return self._is_simple(inner)
            case ast.Slice():
                return all(map(self._is_simple, ast.iter_child_nodes(expression)))
        return self._is_fact(expression)

    def _is_fact(self, expression: ast.AST) -> bool:
        match expression:
            case ast.Name(id=name):
                return not self.is_variable(name)
            case ast.Attribute(value=ast.Name(), attr=name) if name in _FACTS:
                return True
            case ast.Call(func=ast.Attribute(value=ast.Name(), attr="size" | "dim")):
                return all(map(_is_constant, (*expression.args, *expression.keywords)))
            case ast.Attribute() | ast.Subscript() | ast.BinOp() | ast.UnaryOp() | ast.Slice():
                parts = [e for e in ast.iter_child_nodes(expression) if isinstance(e, ast.expr)]
                return all(map(self._is_fact, parts))
        return isinstance(expression, ast.Constant)

    def _operands(self, expressions: Sequence[ast.expr]) -> list[ast.expr]:
        """Simple expressions for these, after the steps that work them out."""
        found: list[ast.expr] = []
        for expression in expressions:
            start = len(self._steps)
            operand = self._operand(expression)
            if any(each.kind is Kind.OPAQUE for each in self._steps[start:]):
                # That may change a setting which an earlier operand has read.
                later, self._steps = self._steps[start:], self._steps[:start]
                found = [self._settled(each) for each in found]
                self._steps += later
            found.append(operand)
        return found

    def _settled(self, operand: ast.expr) -> ast.expr:
        if isinstance(operand, ast.Starred):
            return ast.copy_location(ast.Starred(self._settled(operand.value), ast.Load()), operand)
        stays = isinstance(operand, (ast.Name, ast.Slice)) or _is_constant(operand)
        return operand if stays else self._temporary(operand, Kind.VIEW)

    def _operand(self, expression: ast.expr) -> ast.expr:
        if self._is_simple(expression):
            return expression
        if isinstance(expression, (ast.Tuple, ast.List)):
            return _with(expression, elts=self._operands(expression.elts))
        if isinstance(expression, ast.Starred):
            return _with(expression, value=self._operand(expression.value))
        if isinstance(expression, ast.IfExp) and _has_call(expression):
            return self._chosen(expression)
        return self._temporary(*self._operation(expression))

    def _chosen(self, choice: ast.IfExp) -> ast.Name:
        """As a statement, each branch can have regions of its own."""
        name = self.fresh("chosen")
        self._variables.add(name)
        body, otherwise = (assignment([name], each) for each in (choice.body, choice.orelse))
        statement = ast.If(choice.test, [body], [otherwise])
        self._steps.append(Step(ast.copy_location(statement, choice), Kind.OPAQUE))
        return ast.copy_location(ast.Name(name, ast.Load()), choice)

    def _temporary(self, value: ast.expr, kind: Kind) -> ast.Name:
        callee = value.func if isinstance(value, ast.Call) else None
        name = self.fresh(getattr(callee, "attr", "value").lstrip("_") or "value")
        self.temporaries.add(name)
        self._steps.append(Step(assignment([name], value), kind))
        return ast.copy_location(ast.Name(name, ast.Load()), value)

    def _operation(self, expression: ast.expr) -> tuple[ast.expr, Kind]:
        """The same with simple operands."""
        if self._is_simple(expression) or isinstance(expression, (ast.Tuple, ast.List)):
            return self._operand(expression), Kind.VIEW
        if isinstance(expression, ast.IfExp) and _has_call(expression):
            return self._chosen(expression), Kind.VIEW
        match expression:
            case ast.BinOp(left=left, op=op, right=right):
                left, right = self._operands([left, right])
                kind = Kind.ARITHMETIC if isinstance(op, _ARITHMETIC) else Kind.OPAQUE
                return _with(expression, left=left, right=right), kind
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return _with(expression, operand=self._operand(operand)), Kind.ARITHMETIC
            case ast.Subscript(value=value, slice=index) if self._is_simple(index):
                return _with(expression, value=self._operand(value)), self._kind_of_index(index)
            case ast.Dict(keys=keys) if all(each and _is_constant(each) for each in keys):
                return _with(expression, values=self._operands(expression.values)), Kind.OPAQUE
            case ast.Call():
                return self._call(expression)
        return expression, Kind.OPAQUE

    def _kind_of_index(self, index: ast.expr) -> Kind:
        if any(map(self.is_variable, names_read(index))):
            return Kind.OPAQUE
        match index:
            case ast.Tuple(elts=[ast.Constant(value=first), ast.Slice()]) if first is ...:
                return Kind.PART
        return Kind.VIEW

    def _call(self, call: ast.Call) -> tuple[ast.expr, Kind]:
        callee = call.func
        is_method = isinstance(callee, ast.Attribute) and not self._is_fact(callee.value)
        if not is_method and not self._is_fact(callee) and not isinstance(callee, ast.Name):
            return call, Kind.OPAQUE
        subject = [callee.value] if isinstance(callee, ast.Attribute) and is_method else []
        # `super()` has to stay where it is written.
        if any("super" in names_read(each) for each in subject):
            return call, Kind.OPAQUE
        operands = iter(self._operands([*subject, *call.args, *(e.value for e in call.keywords)]))
        made = _with(
            call,
            func=_with(callee, value=next(operands)) if is_method else callee,
            args=[next(operands) for _ in call.args],
            keywords=[_with(each, value=next(operands)) for each in call.keywords],
        )
        if is_method:
            return made, kind_of_name(getattr(callee, "attr", ""), made)
        return made, self._kind_of_call(made) if self._is_fact(callee) else Kind.OPAQUE


def kind_of_name(name: str, call: ast.Call) -> Kind:
    """That of a call of one of PyTorch's functions or methods."""
    has_more = any(each.arg in (None, "out", "inplace") for each in call.keywords)
    if has_more or not is_spelled(name) or name in _LEFT_OUT:
        return Kind.OPAQUE
    return Kind.VIEW if name in _VIEWS else Kind.PART if name in _PARTS else Kind.ARITHMETIC


def _has_call(expression: ast.expr) -> bool:
    return any(isinstance(each, ast.Call) for each in ast.walk(expression))


def _binds_names(statement: ast.Assign) -> bool:
    target, *others = statement.targets
    parts = target.elts if isinstance(target, ast.Tuple) else [target]
    return not others and all(isinstance(each, ast.Name) for each in parts)


def _with(node: Tree, **fields: Any) -> Tree:
    made = copy.copy(node)
    vars(made).update(fields)
    return made
