"""The fused suite's Markdown report, and the summary that ends its run."""

from collections import defaultdict

from results import CellResult, Run
from tables import (
    document,
    in_order,
    large_table,
    loss_table,
    losses,
    not_measured_summary,
    not_measured_table,
    ratio,
    share_of_ceiling,
    small_table,
    table,
)

COLUMNS = ("rowjit", "eager", "compile")


def markdown(run: Run) -> str:
    sections = {
        "Share of the ceiling / speed over torch.compile / speed over eager": _by_width(run),
        "Selections, in microseconds a call": _selections(run),
        "Behind a peer, by any amount": _behind(run),
        "Fused operations and formulas, in GB/s": large_table(_fused(run), COLUMNS, name_op=True),
        "Not measured": not_measured_table(run),
    }
    notes = (
        "L2 is cold unless a figure says warm. A ratio is rowjit's speed over the other's. The "
        "ceiling is copy for an operation that writes a matrix, and else read. A dash is a "
        "contender that was not measured, as torch.compile is not on routers."
    )
    return document("Fused operations, formulas and selections", run, notes, sections)


def summary(run: Run) -> str:
    return (
        f"Of the ceiling / over torch.compile / over eager:\n{_by_width(run)}\n\n"
        f"{_selections(run)}\n\nBehind:\n{_behind(run)}\n\n{not_measured_summary(run)}"
    )


def _fused(run: Run) -> list[CellResult]:
    return [result for result in in_order(run) if not result.cell.operation.selects]


def _by_width(run: Run) -> str:
    widths = sorted({result.cell.cols for result in _fused(run)})
    entries: dict[str, dict[int, str]] = defaultdict(dict)
    # Of several cells with one width, that with the most rows comes last and stays.
    for result in _fused(run):
        op, dtype, _, cols, _ = result.cell
        ratios = (share_of_ceiling(result), result.speedup("compile"), result.speedup("eager"))
        entries[f"{op} {dtype}"][cols] = " / ".join(map(ratio, ratios))
    rows = ([name, *(row.get(cols, "") for cols in widths)] for name, row in entries.items())
    return table(["Operation", *(f"{cols:,} columns" for cols in widths)], rows)


def _selections(run: Run) -> str:
    results = [result for result in run.results if result.cell.operation.selects]
    return small_table(results, (*COLUMNS, "read"), name_op=True)


def _behind(run: Run) -> str:
    return loss_table(losses(run, behind=1))
