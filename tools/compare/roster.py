"""Who takes part, and in which role."""

from typing import Literal, NamedTuple

from cells import Cell


class Contender(NamedTuple):
    label: str
    role: Literal["subject", "variant", "peer", "ceiling"]


ROSTER = {
    "rowjit": Contender("rowjit", "subject"),
    "dependent": Contender("rowjit, dependent launch", "variant"),
    "invariant": Contender("rowjit, batch invariant", "variant"),
    "eager": Contender("PyTorch eager", "peer"),
    "compile": Contender("torch.compile", "peer"),
    "liger": Contender("Liger", "peer"),
    "quack": Contender("QuACK", "peer"),
    "copy": Contender("copy", "ceiling"),
    "stream_copy": Contender("copy, outside a graph", "ceiling"),
    "read": Contender("read", "ceiling"),
}
PEERS = tuple(name for name, contender in ROSTER.items() if contender.role == "peer")


def ceilings(cell: Cell) -> tuple[str, ...]:
    """The fastest of these is the cell's ceiling."""
    if cell.operation.widths == "swept":
        return ()
    writes_matrix = any(result.is_matrix for result in cell.results)
    if not writes_matrix and not cell.operation.always_beside_copy:
        return ("read",)
    # The driver need not copy the same way in a graph as on a stream.
    return ("copy",) if cell.is_small else ("copy", "stream_copy")


def takes_part(name: str, cell: Cell) -> bool:
    if ROSTER[name].role == "ceiling":
        return name in ceilings(cell)
    if name == "dependent" and not cell.is_small:
        return False
    return name == "rowjit" or name in cell.operation.rivals


def bytes_moved(name: str, cell: Cell) -> int:
    if ROSTER[name].role != "ceiling":
        return cell.bytes_moved
    return cell.matrix_bytes * (1 if name == "read" else 2)
