"""Each suite's cells and report."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cliff_report
import fused_report
import report
import step_report
from cells import FUSED_QUICK, QUICK, Cell, default_cells, fused_cells, step_cells
from cliff_cells import CLIFF_CELLS, CLIFF_QUICK
from results import Run


class Suite(NamedTuple):
    cells: Sequence[Cell]
    quick: Sequence[Cell]
    markdown: Callable[[Run], str]
    summary: Callable[[Run], str]


SUITES = {
    "default": Suite(default_cells(), QUICK, report.markdown, report.summary),
    "fused": Suite(fused_cells(), FUSED_QUICK, fused_report.markdown, fused_report.summary),
    "steps": Suite(step_cells(), step_cells(1), step_report.markdown, step_report.summary),
    "cliffs": Suite(CLIFF_CELLS, CLIFF_QUICK, cliff_report.markdown, cliff_report.summary),
}


def suite_of(op: str) -> str:
    """An operation is in one suite only, so a file of results need not name its own."""
    return {cell.op: name for name, suite in SUITES.items() for cell in suite.cells}[op]
