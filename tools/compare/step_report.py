"""The steps suite's Markdown report, and the summary that ends its run."""

from collections import defaultdict
from collections.abc import Sequence

from cells import Cell
from results import CellResult, Run
from tables import (
    document,
    in_order,
    loss_table,
    losses,
    not_measured_summary,
    not_measured_table,
    ratio,
    speed,
    table,
)

COLUMNS = ("rowjit", "compile")


def markdown(run: Run) -> str:
    sections = {
        "Share of copy / speed over torch.compile": _overview(run),
        "Every cell": _every_cell(run),
        "Behind torch.compile, by any amount": loss_table(losses(run, behind=1)),
        "Not measured": not_measured_table(run),
    }
    notes = (
        "L2 is cold. A shape has the rows, any tokens of a sample or heads of a token, and `cols`. "
        "A backward is timed alone, and Both adds up the bytes and the times of the two passes. "
        "That leaves out what torch.compile's forward would save for its backward. Launches are "
        "kernels, memsets and copies. A dash is a contender that was not measured."
    )
    return document("Steps of a model, as formulas", run, notes, sections)


def summary(run: Run) -> str:
    return (
        f"{_every_cell(run)}\n\nOf copy / over torch.compile:\n{_overview(run)}\n\n"
        f"{not_measured_summary(run)}"
    )


def _overview(run: Run) -> str:
    # By the forward's cell, and then by whether it is the forward.
    steps: dict[Cell, dict[bool, CellResult]] = defaultdict(dict)
    for result in in_order(run):
        cell = result.cell
        steps[cell._replace(op=cell.operation.name)][cell.is_forward] = result
    rows = []
    for cell, found in steps.items():
        passes = [found.get(is_forward, CellResult(cell)) for is_forward in (True, False)]
        rows.append(
            [
                f"`{cell.op}.row`",
                f"{cell.dtype} {cell.sizes}",
                *(" / ".join(_ratios(each)) for each in (passes[:1], passes[1:], passes)),
                " + ".join(_launches(result, "rowjit") for result in passes),
            ]
        )
    return table(["Formula", "Shape", "Forward", "Backward", "Both", "Launches"], rows, 2)


def _every_cell(run: Run) -> str:
    rows = (
        [
            str(result.cell),
            f"{result.cell.bytes_moved / 1e6:,.0f}",
            *(_time(result, name) for name in COLUMNS),
            speed(result.ceiling()),
            *_ratios([result]),
            *(_launches(result, name) for name in COLUMNS),
        ]
        for result in in_order(run)
    )
    header = ["Cell", "MB", "rowjit, us", "torch.compile, us", "Copy, GB/s", "Of copy"]
    return table([*header, "Over torch.compile", "Launches", "torch.compile's"], rows)


def _ratios(results: Sequence[CellResult]) -> tuple[str, str]:
    """The share of copy and the speed over torch.compile, of these calls one after the other."""
    ours = _total([_microseconds(result, "rowjit") for result in results])
    copy = _total([_microseconds_at_ceiling(result) for result in results])
    compiled = _total([_microseconds(result, "compile") for result in results])
    return _quotient(copy, ours), _quotient(compiled, ours)


def _microseconds(result: CellResult, name: str) -> float | None:
    return result.cold[name].microseconds if name in result.cold else None


def _microseconds_at_ceiling(result: CellResult) -> float | None:
    ceiling = result.ceiling()
    return None if ceiling is None else result.cell.bytes_moved / ceiling.gb_per_s / 1e3


def _total(times: Sequence[float | None]) -> float | None:
    return None if None in times else sum(filter(None, times))


def _quotient(dividend: float | None, divisor: float | None) -> str:
    return ratio(None if dividend is None or divisor is None else dividend / divisor)


def _time(result: CellResult, name: str) -> str:
    time = _microseconds(result, name)
    return "-" if time is None else f"{time:,.1f}"


def _launches(result: CellResult, name: str) -> str:
    count = result.cold[name].launches if name in result.cold else None
    return "-" if count is None else str(count)
