"""Gathers a function's row-wise steps into regions, and writes it again with a call for each.

Such a step waits for as long as nothing needs its result. Only views and projections overtake it,
since anything else might change what it reads.
"""

import ast
import copy
from collections.abc import Callable, Sequence

from rowjit.torch._rewrite.steps import Kind, Splitter, Step, assignment, names_read

# Takes steps, and the variables that they read and that are needed after them. Gives the name of
# a function of the first that returns the second, if the steps are worth a kernel.
Fuser = Callable[[Sequence[Step], Sequence[str], Sequence[str]], str | None]

_WAITING = (Kind.PART, Kind.ARITHMETIC, Kind.ROW_WISE)


def _live_before(steps: Sequence[Step], live: set[str]) -> set[str]:
    for step in reversed(steps):
        live = live.difference(step.writes).union(step.reads)
    return live


def _connected(steps: Sequence[Step]) -> list[list[Step]]:
    groups: list[list[Step]] = []
    for step in steps:
        joined = [group for group in groups if any(map(step.depends_on, group))]
        members = [each for each in steps if each is step or any(each in g for g in joined)]
        groups = [*(group for group in groups if group not in joined), members]
    return groups


def _load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


class Rewriter:
    """`projector` names the function that calls several projections of one tensor.

    It also gets a lone one if `wraps_lone_projections`. `captured` variables are always needed.
    """

    def __init__(
        self,
        splitter: Splitter,
        fuser: Fuser,
        projector: str,
        wraps_lone_projections: bool,
        captured: Sequence[str],
    ) -> None:
        self._splitter, self._fuser, self._projector = splitter, fuser, projector
        self._wraps_lone_projections, self._captured = wraps_lone_projections, captured

    def block(
        self, statements: Sequence[ast.stmt], live: set[str], at_exit: Sequence[str] = ()
    ) -> list[ast.stmt]:
        """`live` variables are needed after it, and those `at_exit` if it is left early."""
        steps = [step for each in statements for step in self._splitter.split(each)]
        for step in steps:
            step.reads += at_exit if step.may_leave else ()
        done: list[Step] = []
        waiting: list[Step] = []
        for index, step in enumerate(steps):
            depends = any(map(step.depends_on, waiting))
            # A layer that only looks like a projection may change what it is given.
            if step.kind is Kind.PROJECTION:
                given = set(filter(self._splitter.is_variable, step.reads))
                depends |= any(given.intersection(each.reads) for each in waiting)
            if step.kind in _WAITING or (depends and self._can_join(step)):
                waiting.append(step)
            else:
                if depends or step.kind is Kind.OPAQUE:
                    done += self._fused(waiting, _live_before(steps[index:], live))
                    waiting = []
                done.append(self._within(step, _live_before(steps[index + 1 :], live), at_exit))
        done += self._fused(waiting, live)
        return self._statements(self._with_projections_joined(done))

    def _can_join(self, step: Step) -> bool:
        """A view whose sizes are variables would be traced again for every batch."""
        if step.kind is not Kind.VIEW or sum(map(self._splitter.is_variable, step.reads)) > 1:
            return False
        if isinstance(step.value, ast.Subscript):
            bounds = [each for each in ast.walk(step.value) if isinstance(each, ast.Slice)]
            return not any(each.lower or each.upper or each.step for each in bounds)
        return isinstance(step.value, (ast.Call, ast.Name, ast.Attribute))

    def _within(self, step: Step, live: set[str], at_exit: Sequence[str]) -> Step:
        """A handler could see any step of a `try` half done, so those stay as they are."""
        if not isinstance(step.statement, (ast.If, ast.For, ast.While, ast.With)):
            return step
        statement = copy.copy(step.statement)
        if not isinstance(statement, ast.If):
            live = live.union(names_read(statement))
        is_loop = isinstance(statement, (ast.For, ast.While))
        statement.body = self.block(statement.body, live, sorted(live) if is_loop else at_exit)
        if not isinstance(statement, ast.With):
            statement.orelse = self.block(statement.orelse, live, at_exit)
        return Step(ast.fix_missing_locations(statement), Kind.OPAQUE)

    def _fused(self, steps: Sequence[Step], live: set[str]) -> list[Step]:
        live = live.union(self._captured)
        # A part that is needed afterwards is better a view than a copy.
        early: list[Step] = []
        rest: list[Step] = []
        for index, step in enumerate(steps):
            is_free = step.kind is Kind.PART and not any(map(step.depends_on, rest))
            kept = live.intersection(step.writes).difference(
                *(e.writes for e in steps[index + 1 :])
            )
            (early if is_free and kept else rest).append(step)
        # So is a view of a result, which has to share that one's memory.
        late: list[Step] = []
        for step in reversed(rest):
            later = rest[rest.index(step) + 1 :]
            if step.kind in (Kind.VIEW, Kind.PART) and not any(e.depends_on(step) for e in later):
                late.insert(0, step)
                rest = [each for each in rest if each is not step]
        live = _live_before(late, live)
        for group in _connected(rest):
            early += self._site(group, live) or self._one_by_one(group, live)
        return early + late

    def _one_by_one(self, steps: Sequence[Step], live: set[str]) -> list[Step]:
        found = []
        for index, step in enumerate(steps):
            after = _live_before(steps[index + 1 :], live)
            found += (len(steps) > 1 and self._site([step], after)) or [step]
        return found

    def _site(self, steps: Sequence[Step], live: set[str]) -> list[Step]:
        inputs: list[str] = []
        written: list[str] = []
        for step in steps:
            inputs += [e for e in step.reads if e not in written and e not in inputs]
            written += [each for each in step.writes if each not in written]
        inputs = list(filter(self._splitter.is_variable, inputs))
        outputs = [each for each in written if each in live]
        name = self._fuser(steps, inputs, outputs) if outputs else None
        if name is None:
            return []
        call = ast.Call(_load(name), [_load(self._splitter.owner), *map(_load, inputs)], [])
        statement = assignment(outputs, ast.copy_location(call, steps[-1].statement), unpacks=True)
        return [Step(statement, Kind.OPAQUE)]

    def _with_projections_joined(self, steps: Sequence[Step]) -> list[Step]:
        groups: list[list[Step]] = []
        for step in steps:
            start = len(groups) - 1
            while start >= 0 and groups[start][0].kind is Kind.VIEW:
                start -= 1
            if (
                start >= 0
                and (source := _projected(step)) is not None
                and source == _projected(groups[start][0])
                and not any(step.depends_on(each) for group in groups[start:] for each in group)
            ):
                groups[start].append(step)
            else:
                groups.append([step])
        return [self._projections(group) for group in groups]

    def _projections(self, group: Sequence[Step]) -> Step:
        first = group[0]
        if _projected(first) is None or (len(group) == 1 and not self._wraps_lone_projections):
            return first
        arguments = [*first.value.args, *(each.value.func for each in group)]
        call = ast.copy_location(ast.Call(_load(self._projector), arguments, []), first.value)
        return Step(assignment([each.writes[0] for each in group], call, unpacks=True), Kind.OPAQUE)

    def _statements(self, steps: Sequence[Step]) -> list[ast.stmt]:
        """A temporary lives no longer than the value of an expression would."""
        own = self._splitter.temporaries.intersection(e for step in steps for e in step.writes)
        statements = []
        for step in steps:
            statements.append(step.statement)
            if spent := [ast.Name(each, ast.Del()) for each in step.reads if each in own]:
                statements.append(ast.copy_location(ast.Delete([*spent]), step.statement))
        return statements


def _projected(step: Step) -> str | None:
    """The variable that it projects, if it is `name = layer(variable)`."""
    match step.statement:
        case ast.Assign(
            targets=[ast.Name()], value=ast.Call(args=[ast.Name(id=name)], keywords=[])
        ):
            return name if step.kind is Kind.PROJECTION else None
    return None
