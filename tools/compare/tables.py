"""The Markdown tables that the reports are made of."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from cells import DEFINITIONS, Cell
from results import CellResult, Run, Timing
from roster import ROSTER

# rowjit is behind where its time is more than this multiple of the best peer's.
BEHIND = 1.02

SUMMARY_REASONS = 12


class Loss(NamedTuple):
    slowdown: float
    cell: Cell
    warm: bool
    peer: str
    timings: dict[str, Timing]


def losses(run: Run, behind: float = BEHIND) -> list[Loss]:
    """Worst first."""
    found = []
    for result in run.results:
        for warm in (False, True):
            peer = result.best_peer(warm)
            speedup = result.speedup(peer, warm)
            if peer is not None and speedup is not None and 1 / speedup > behind:
                found.append(Loss(1 / speedup, result.cell, warm, peer, result.timings(warm)))
    return sorted(found, key=lambda loss: loss.slowdown, reverse=True)


def document(title: str, run: Run, notes: str, sections: Mapping[str, str]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in run.versions.items())
    introduction = f"# {title}\n\n{run.gpu}; {versions}.\n\n{notes}\n"
    return introduction + "".join(f"\n## {name}\n\n{body}\n" for name, body in sections.items())


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    body = list(rows)
    if not body:
        return "None."
    rule = ["---"] * text_columns + ["--:"] * (len(header) - text_columns)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))


def ratio(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def speed(timing: Timing | None) -> str:
    return "-" if timing is None else f"{timing.gb_per_s:,.0f}"


def microseconds(timing: Timing | None) -> str:
    return "-" if timing is None else f"{timing.microseconds:,.2f}"


def _l2(warm: bool) -> str:
    return "warm" if warm else "cold"


def _labels(names: Iterable[str]) -> list[str]:
    return [ROSTER[name].label for name in names]


def share_of_ceiling(result: CellResult) -> float | None:
    ours, ceiling = result.cold.get("rowjit"), result.ceiling()
    return None if ours is None or ceiling is None else ours.gb_per_s / ceiling.gb_per_s


def loss_table(found: Iterable[Loss]) -> str:
    rows = (
        [
            str(loss.cell),
            _l2(loss.warm),
            ROSTER[loss.peer].label,
            microseconds(loss.timings[loss.peer]),
            microseconds(loss.timings["rowjit"]),
            f"{loss.slowdown - 1:.1%}",
        ]
        for loss in found
    )
    return table(["Cell", "L2", "Best peer", "Its us", "rowjit's us", "Longer by"], rows, 3)


def in_order(run: Run) -> list[CellResult]:
    def key(result: CellResult) -> tuple[int, str, int, int, int]:
        op, dtype, rows, cols, middle = result.cell
        return list(DEFINITIONS).index(op), dtype, cols, middle, rows

    return sorted(run.results, key=key)


def _name(cell: Cell, name_op: bool) -> str:
    return str(cell) if name_op else f"{cell.dtype} {cell.sizes}"


def large_table(results: Iterable[CellResult], names: Sequence[str], name_op: bool = False) -> str:
    rows = (
        [
            _name(result.cell, name_op),
            *(speed(result.cold.get(name)) for name in names),
            speed(result.ceiling()),
            ratio(result.speedup(result.best_peer())),
            ratio(share_of_ceiling(result)),
        ]
        for result in results
    )
    header = ["Cell" if name_op else "Shape", *_labels(names)]
    return table([*header, "Ceiling", "To best peer", "To ceiling"], rows)


def small_table(results: Iterable[CellResult], names: Sequence[str], name_op: bool = False) -> str:
    rows = (
        [
            _name(result.cell, name_op),
            _l2(warm),
            *(microseconds(result.timings(warm).get(name)) for name in names),
            ratio(result.speedup(result.best_peer(warm), warm)),
        ]
        for result in results
        for warm in (False, True)
        if result.cell.is_small or not warm
    )
    return table(["Cell" if name_op else "Shape", "L2", *_labels(names), "To best peer"], rows, 2)


def _reasons(run: Run) -> dict[tuple[str, str], list[Cell]]:
    """The cells that were not measured, by contender and reason."""
    cells = defaultdict(list)
    for name, contender in ROSTER.items():
        for result in in_order(run):
            if name in result.not_measured:
                cells[contender.label, result.not_measured[name]].append(result.cell)
    return cells


def not_measured_table(run: Run) -> str:
    rows = (
        [
            label,
            reason.replace("|", "\\|"),
            "All" if len(cells) == len(run.results) else "; ".join(map(str, cells)),
        ]
        for (label, reason), cells in _reasons(run).items()
    )
    return table(["Contender", "Why", "Cells"], rows, 3)


def not_measured_summary(run: Run) -> str:
    reasons = [
        f"{label}, {len(cells)} from {cells[0]}: {reason}"
        for (label, reason), cells in _reasons(run).items()
    ]
    missing = "\n".join(reasons[:SUMMARY_REASONS]) or "None."
    return f"Not measured ({len(reasons)}):\n{missing}"
