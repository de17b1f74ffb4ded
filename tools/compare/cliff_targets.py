"""What each cell of the cliffs suite must reach, apart from keeping up with its peers."""

from collections.abc import Mapping
from typing import NamedTuple

from cells import Cell
from cliff_cells import EXACT_OF_RANGED
from results import CellResult
from roster import ceilings
from tables import share_of_ceiling

SHORT_AXIS = 256


class Target(NamedTuple):
    # What is counted, as it reads after a number.
    unit: str
    reached: float | None
    bound: float
    is_upper_bound: bool = True

    @property
    def is_met(self) -> bool | None:
        if self.reached is None:
            return None
        return self.reached <= self.bound if self.is_upper_bound else self.reached >= self.bound


def target_of(section: str, cell: Cell, results: Mapping[Cell, CellResult]) -> Target | None:
    result = results[cell]
    case = cell.operation.name.rpartition("_")[2]

    def share(least: float) -> Target:
        unit = f"of {ceilings(cell)[0]}"
        return Target(unit, share_of_ceiling(result), least, is_upper_bound=False)

    def slowdown(name: str, other: Cell | None) -> float | None:
        """By speed, since the other cell may be a little narrower."""
        theirs = results[other].cold.get("rowjit") if other and other in results else None
        ours = result.cold.get(name)
        return None if ours is None or theirs is None else theirs.gb_per_s / ours.gb_per_s

    match section, case:
        case "short", _:
            return share(0.85)
        case "axis", _:
            return share(0.88 if cell.cols <= SHORT_AXIS else 0.80)
        # A backward that reads two inputs twice cannot pass 0.60, so it has no target.
        case "huge", _ if cell.is_forward:
            return share(0.90 if ceilings(cell) == ("read",) else 0.62)
        case "misaligned", "odd":
            return Target("times as long when invariant", slowdown("invariant", cell), 1.08)
        case "misaligned", _ if case != "length":
            return share(0.93)
        case "widths", "swept":
            return Target("compiles", result.compiles, 12)
        case "widths", "ranged":
            return Target(
                "times as long as exact", slowdown("rowjit", EXACT_OF_RANGED.get(cell)), 1.05
            )
        case "topk", "unsorted" | "random" if not cell.is_small:
            return share(0.45)
        case "topk", "unsorted":
            timing = result.cold.get("rowjit")
            return Target("us", None if timing is None else timing.microseconds, 30)
        case "topk", _ if case != "random":
            on_random = cell._replace(op=cell.op.replace(case, "random"))
            return Target("times as long as on random", slowdown("rowjit", on_random), 1.5)
    return None
