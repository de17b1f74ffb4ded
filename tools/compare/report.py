"""The Markdown report, and the summary that ends a run."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import geometric_mean
from typing import NamedTuple

from cells import DECODE, OPERATIONS, Cell
from results import CellResult, Run, Timing
from roster import PEERS, ROSTER

# rowjit is behind where its time is more than this multiple of the best peer's.
BEHIND = 1.02

LONG_ROW_COLUMNS = 128256
MANY_ROWS = 4096
SUMMARY_LOSSES = 12
SUMMARY_REASONS = 12


class Loss(NamedTuple):
    slowdown: float
    cell: Cell
    warm: bool
    peer: str
    timings: dict[str, Timing]


def losses(run: Run) -> list[Loss]:
    """Worst first."""
    found = []
    for result in run.results:
        for warm in (False, True):
            peer = result.best_peer(warm)
            speedup = result.speedup(peer, warm)
            if peer is not None and speedup is not None and 1 / speedup > BEHIND:
                found.append(Loss(1 / speedup, result.cell, warm, peer, result.timings(warm)))
    return sorted(found, key=lambda loss: loss.slowdown, reverse=True)


def markdown(run: Run) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in run.versions.items())
    sections = {
        "Overview": _overview(run),
        "More than 2% behind the best peer": _loss_table(losses(run)),
        f"Against torch.compile, from {LONG_ROW_COLUMNS:,} columns": _long_rows(run),
        "Decoding, in microseconds a call": _decode(run),
        "Large cells, in GB/s": _by_operation(run, small=False),
        "Small cells, in microseconds a call": _by_operation(run, small=True),
        "Not measured": _not_measured(run),
    }
    introduction = (
        f"# rowjit beside its peers\n\n{run.gpu}; {versions}.\n\n"
        "L2 is cold unless a figure says warm. A ratio is rowjit's speed over the other's. The "
        "ceiling is read for `cross_entropy`, and else copy. Dependent launch is not rowjit's "
        "default, and is in no ratio. A dash is a contender that was not measured.\n"
    )
    return introduction + "".join(f"\n## {title}\n\n{body}\n" for title, body in sections.items())


def summary(run: Run) -> str:
    worst = _loss_table(losses(run)[:SUMMARY_LOSSES])
    reasons = [
        f"{label}, {len(cells)} from {cells[0]}: {reason}"
        for (label, reason), cells in _reasons(run).items()
    ]
    missing = "\n".join(reasons[:SUMMARY_REASONS]) or "None."
    return (
        f"{_overview(run)}\n\n{_decode(run)}\n\nFurthest behind:\n{worst}\n\n"
        f"Not measured ({len(reasons)}):\n{missing}"
    )


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    body = list(rows)
    if not body:
        return "None."
    rule = ["---"] * text_columns + ["--:"] * (len(header) - text_columns)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))


def _ratio(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def _speed(timing: Timing | None) -> str:
    return "-" if timing is None else f"{timing.gb_per_s:,.0f}"


def _time(timing: Timing | None) -> str:
    return "-" if timing is None else f"{timing.microseconds:,.2f}"


def _l2(warm: bool) -> str:
    return "warm" if warm else "cold"


def _labels(names: Iterable[str]) -> list[str]:
    return [ROSTER[name].label for name in names]


def _share_of_ceiling(result: CellResult) -> float | None:
    ours, ceiling = result.cold.get("rowjit"), result.ceiling()
    return None if ours is None or ceiling is None else ours.gb_per_s / ceiling.gb_per_s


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
            rows.append([op, *map(str, counts), *map(_ratio, ratios)])
    header = ["Operation", "Cells", "Compared", "Behind, cold or warm"]
    return _table([*header, "To best peer, geometric mean", "Lowest"], rows)


def _loss_table(found: Iterable[Loss]) -> str:
    rows = (
        [
            str(loss.cell),
            _l2(loss.warm),
            ROSTER[loss.peer].label,
            _time(loss.timings[loss.peer]),
            _time(loss.timings["rowjit"]),
            f"{loss.slowdown - 1:.1%}",
        ]
        for loss in found
    )
    return _table(["Cell", "L2", "Best peer", "Its us", "rowjit's us", "Longer by"], rows, 3)


def _long_rows(run: Run) -> str:
    rows = (
        [
            str(result.cell),
            _speed(result.cold.get("rowjit")),
            _speed(result.cold.get("compile")),
            _ratio(result.speedup("compile")),
        ]
        for result in _in_order(run)
        if result.cell.cols >= LONG_ROW_COLUMNS and result.cell.rows >= MANY_ROWS
    )
    return _table(["Cell", "rowjit, GB/s", "torch.compile, GB/s", "Ratio"], rows)


def _decode(run: Run) -> str:
    return _small_table([result for result in run.results if result.cell in DECODE], name_op=True)


def _in_order(run: Run) -> list[CellResult]:
    def key(result: CellResult) -> tuple[int, str, int, int]:
        op, dtype, rows, cols = result.cell
        return OPERATIONS.index(op), dtype, cols, rows

    return sorted(run.results, key=key)


def _by_operation(run: Run, small: bool) -> str:
    groups: dict[str, list[CellResult]] = defaultdict(list)
    for result in _in_order(run):
        if result.cell.is_small == small:
            groups[result.cell.op].append(result)
    table = _small_table if small else _large_table
    return "\n\n".join(f"### {op}\n\n{table(group)}" for op, group in groups.items()) or "None."


def _shape(cell: Cell) -> str:
    return f"{cell.dtype} ({cell.rows}, {cell.cols})"


def _large_table(results: Iterable[CellResult]) -> str:
    names = ("rowjit", *PEERS)
    rows = (
        [
            _shape(result.cell),
            *(_speed(result.cold.get(name)) for name in names),
            _speed(result.ceiling()),
            _ratio(result.speedup(result.best_peer())),
            _ratio(_share_of_ceiling(result)),
        ]
        for result in results
    )
    return _table(["Shape", *_labels(names), "Ceiling", "To best peer", "To ceiling"], rows)


def _small_table(results: Iterable[CellResult], name_op: bool = False) -> str:
    names = ("rowjit", "dependent", *PEERS)
    rows = (
        [
            str(result.cell) if name_op else _shape(result.cell),
            _l2(warm),
            *(_time(result.timings(warm).get(name)) for name in names),
            _ratio(result.speedup(result.best_peer(warm), warm)),
        ]
        for result in results
        for warm in (False, True)
    )
    return _table(["Cell" if name_op else "Shape", "L2", *_labels(names), "To best peer"], rows, 2)


def _reasons(run: Run) -> dict[tuple[str, str], list[Cell]]:
    """The cells that were not measured, by contender and reason."""
    cells = defaultdict(list)
    for name, contender in ROSTER.items():
        for result in _in_order(run):
            if name in result.not_measured:
                cells[contender.label, result.not_measured[name]].append(result.cell)
    return cells


def _not_measured(run: Run) -> str:
    rows = (
        [
            label,
            reason.replace("|", "\\|"),
            "All" if len(cells) == len(run.results) else "; ".join(map(str, cells)),
        ]
        for (label, reason), cells in _reasons(run).items()
    )
    return _table(["Contender", "Why", "Cells"], rows, 3)
