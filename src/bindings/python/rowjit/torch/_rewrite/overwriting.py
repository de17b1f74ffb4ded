"""Which of its variables a function changes in place."""

import ast


def _changed_by(node: ast.AST) -> ast.Name | None:
    match node:
        case ast.AugAssign(target=ast.Name() as name):
            return name
        case ast.Subscript(value=ast.Name() as name, ctx=ast.Store()):
            return name
        case ast.Call(func=ast.Attribute(value=ast.Name() as name, attr=method)):
            return name if method.endswith("_") and not method.startswith("_") else None
    return None


class Overwriting:
    def __init__(self, function: ast.FunctionDef) -> None:
        nodes = list(ast.walk(function))
        # Any line of the same statement or loop may run before a change.
        spans = [
            range(each.lineno, (each.end_lineno or each.lineno) + 1)
            for each in nodes
            if isinstance(
                each, (ast.For, ast.While, ast.AugAssign, ast.Assign, ast.Expr, ast.Return)
            )
        ]
        self._last_lines = [
            (name.id, max((each[-1] for each in spans if name.lineno in each), default=name.lineno))
            for name in filter(None, map(_changed_by, nodes))
        ]
        self._aliases = []
        for each in nodes:
            match each:
                case ast.Assign(targets=[ast.Name(id=name)], value=ast.Name(id=other)):
                    self._aliases.append({name, other})

    def from_line(self, line: int) -> set[str]:
        """The variables that may be changed from there on, under any of their names."""
        found = {name for name, last in self._last_lines if last >= line}
        for _ in self._aliases:
            found.update(*(each for each in self._aliases if each & found))
        return found
