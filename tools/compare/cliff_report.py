"""The cliffs suite's Markdown report, and the summary that ends its run."""

from cliff_operations import RIVALS, SECTIONS
from cliff_targets import Target, target_of
from results import CellResult, Run
from roster import PEERS
from tables import (
    document,
    losses,
    microseconds,
    not_measured_summary,
    not_measured_table,
    ratio,
    share_of_ceiling,
    table,
)

BEHIND = 1.03

VERDICTS = {True: "yes", False: "**no**", None: "-"}


def markdown(run: Run) -> str:
    notes = (
        "L2 is cold, and a backward is timed alone. A shape is that of x: as it is stored for a "
        "transposed or permuted view, and after slicing for a slice. The ceiling is read for "
        "selections and for a huge logsumexp, and else copy. All of x counts for `softmax_length`, "
        "so a share well above 1 shows that it skips the rest of a row. A cell keeps up if it is "
        "at most 3% behind eager and torch.compile, cold or warm. A dash is what was not measured."
    )
    return document(
        "Cliffs", run, notes, _sections(run) | {"Not measured": not_measured_table(run)}
    )


def summary(run: Run) -> str:
    sections = "".join(f"{name}:\n{body}\n\n" for name, body in _sections(run).items())
    return sections + not_measured_summary(run)


def _sections(run: Run) -> dict[str, str]:
    results = {result.cell: result for result in run.results}
    behind = {loss.cell for loss in losses(run, BEHIND)}
    header = ["Cell", "Target", "us", "Of ceiling", "Over eager", "Over torch.compile"]
    sections = {}
    for name, operations in SECTIONS.items():
        rows = [
            _row(result, target_of(name, cell, results), cell in behind)
            for cell, result in results.items()
            if cell.operation in operations
        ]
        if rows:
            sections[name] = table([*header, "Reached", "Met", "Keeps up"], rows, 2)
    return sections


def _row(result: CellResult, target: Target | None, is_behind: bool) -> list[str]:
    speedups = [result.speedup(name) for name in RIVALS]
    goal, reached, met = ("", "", "") if target is None else _target_columns(target)
    if any(name not in PEERS for name in result.not_measured):
        met = "**failed**"
    return [
        str(result.cell),
        goal,
        microseconds(result.cold.get("rowjit")),
        *map(ratio, (share_of_ceiling(result), *speedups)),
        reached,
        met,
        VERDICTS[not is_behind if is_behind or None not in speedups else None],
    ]


def _target_columns(target: Target) -> tuple[str, str, str]:
    goal = f"{'<=' if target.is_upper_bound else '>='} {target.bound:g} {target.unit}"
    reached = "-" if target.reached is None else f"{round(target.reached, 3):g}"
    return goal, reached, VERDICTS[target.is_met]
