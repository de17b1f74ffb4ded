"""Calls of rowjit at widths that change."""

from importlib import import_module

from cells import Cell
from checks import WrongResult, check, expected_outputs
from cliff_cells import NEIGHBOUR_STEP
from libraries import Rowjit
from operands import random_operands

# A compile for each width would take minutes.
MAX_COMPILES = 36

# On each side, since a range may end on the other. It is more than it takes to start one.
NEIGHBOURS = 6


def count_compiles(cell: Cell, device: str) -> int:
    """Calls and checks every width from half of the cell's to all of it."""
    counters = import_module("rowjit").counters
    before = counters().compiles
    for cols in range(cell.cols // 2, cell.cols + 1):
        each = cell._replace(cols=cols)
        operands = random_operands(each, device)
        try:
            check(Rowjit(each).bind(operands)(), expected_outputs(each, operands))
        except WrongResult as error:
            raise WrongResult(f"at {cols} columns, {error}") from None
        if counters().compiles - before > MAX_COMPILES:
            raise RuntimeError(f"more than {MAX_COMPILES} compiles by {cols} columns")
    return int(counters().compiles - before)


def start_range(cell: Cell, device: str) -> None:
    """Calls the widths around the cell's, and raises unless one of their kernels serves it too."""

    def call(cols: int) -> None:
        each = cell._replace(cols=cols)
        Rowjit(each).bind(random_operands(each, device))()

    for distance in range(NEIGHBOURS * NEIGHBOUR_STEP, 0, -NEIGHBOUR_STEP):
        call(cell.cols + distance)
        if distance < cell.cols:
            call(cell.cols - distance)
    counters = import_module("rowjit").counters
    before = counters()
    call(cell.cols)
    if counters() != before:
        raise RuntimeError("no range serves this width; it took a kernel of its own")
