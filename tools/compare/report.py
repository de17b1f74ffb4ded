"""The default suite's Markdown report, and the summary that ends its run."""

from collections import defaultdict
from statistics import geometric_mean

from cells import DECODE, OPERATIONS
from results import CellResult, Run
from roster import PEERS
from tables import (
    document,
    in_order,
    large_table,
    loss_table,
    losses,
    not_measured_summary,
    not_measured_table,
    ratio,
    small_table,
    speed,
    table,
)

LONG_ROW_COLUMNS = 128256
MANY_ROWS = 4096
SUMMARY_LOSSES = 12

LARGE_CELL_COLUMNS = ("rowjit", *PEERS)
SMALL_CELL_COLUMNS = ("rowjit", "dependent", *PEERS)


def markdown(run: Run) -> str:
    sections = {
        "Overview": _overview(run),
        "More than 2% behind the best peer": loss_table(losses(run)),
        f"Against torch.compile, from {LONG_ROW_COLUMNS:,} columns": _long_rows(run),
        "Decoding, in microseconds a call": _decode(run),
        "Large cells, in GB/s": _by_operation(run, small=False),
        "Small cells, in microseconds a call": _by_operation(run, small=True),
        "Not measured": not_measured_table(run),
    }
    notes = (
        "L2 is cold unless a figure says warm. A ratio is rowjit's speed over the other's. The "
        "ceiling is read for `cross_entropy`, and else copy. Dependent launch is not rowjit's "
        "default, and is in no ratio. A dash is a contender that was not measured."
    )
    return document("rowjit beside its peers", run, notes, sections)


def summary(run: Run) -> str:
    worst = loss_table(losses(run)[:SUMMARY_LOSSES])
    return (
        f"{_overview(run)}\n\n{_decode(run)}\n\nFurthest behind:\n{worst}\n\n"
        f"{not_measured_summary(run)}"
    )


def _overview(run: Run) -> str:
    behind = {loss.cell for loss in losses(run)}
    rows = []
    for op in OPERATIONS:
        results = [result for result in run.results if result.cell.op == op]
        found = [result.speedup(result.best_peer()) for result in results]
        speedups = [speedup for speedup in found if speedup is not None]
        if results:
            ratios = (geometric_mean(speedups), min(speedups)) if speedups else (None, None)
            counts = (len(results), len(speedups), sum(cell.op == op for cell in behind))
            rows.append([op, *map(str, counts), *map(ratio, ratios)])
    header = ["Operation", "Cells", "Compared", "Behind, cold or warm"]
    return table([*header, "To best peer, geometric mean", "Lowest"], rows)


def _long_rows(run: Run) -> str:
    rows = (
        [
            str(result.cell),
            speed(result.cold.get("rowjit")),
            speed(result.cold.get("compile")),
            ratio(result.speedup("compile")),
        ]
        for result in in_order(run)
        if result.cell.cols >= LONG_ROW_COLUMNS and result.cell.rows >= MANY_ROWS
    )
    return table(["Cell", "rowjit, GB/s", "torch.compile, GB/s", "Ratio"], rows)


def _decode(run: Run) -> str:
    results = [result for result in run.results if result.cell in DECODE]
    return small_table(results, SMALL_CELL_COLUMNS, name_op=True)


def _by_operation(run: Run, small: bool) -> str:
    groups: dict[str, list[CellResult]] = defaultdict(list)
    for result in in_order(run):
        if result.cell.is_small == small:
            groups[result.cell.op].append(result)
    tabulate = small_table if small else large_table
    names = SMALL_CELL_COLUMNS if small else LARGE_CELL_COLUMNS
    sections = (f"### {op}\n\n{tabulate(group, names)}" for op, group in groups.items())
    return "\n\n".join(sections) or "None."
