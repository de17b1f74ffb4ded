"""What a run found, and its JSON file."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from cells import Cell
from roster import PEERS, ceilings


@dataclass
class Timing:
    """Of one call: the median round, and the range of the rounds as a share of it."""

    microseconds: float
    gb_per_s: float
    spread: float
    launches: int | None = None


@dataclass
class CellResult:
    """Each mapping is by contender. Only small cells have figures with a warm L2."""

    cell: Cell
    cold: dict[str, Timing] = field(default_factory=dict)
    warm: dict[str, Timing] = field(default_factory=dict)
    not_measured: dict[str, str] = field(default_factory=dict)
    # Of a sweep over widths, which has no timings.
    compiles: int | None = None

    def timings(self, warm: bool) -> dict[str, Timing]:
        return self.warm if warm else self.cold

    def best_peer(self, warm: bool = False) -> str | None:
        return _fastest(self.timings(warm), PEERS)

    def ceiling(self, warm: bool = False) -> Timing | None:
        name = _fastest(self.timings(warm), ceilings(self.cell))
        return None if name is None else self.timings(warm)[name]

    def speedup(self, peer: str | None, warm: bool = False) -> float | None:
        """The peer's time over rowjit's, if both were measured."""
        timings = self.timings(warm)
        if peer is None or peer not in timings or "rowjit" not in timings:
            return None
        return timings[peer].microseconds / timings["rowjit"].microseconds


def _fastest(timings: dict[str, Timing], names: Iterable[str]) -> str | None:
    measured = (name for name in names if name in timings)
    return min(measured, key=lambda name: timings[name].microseconds, default=None)


@dataclass
class Run:
    gpu: str
    versions: dict[str, str]
    results: list[CellResult]

    def save(self, path: Path) -> None:
        document = asdict(self)
        for result in document["results"]:
            result["cell"] = result["cell"]._asdict()
        # A run that is killed while it writes keeps the last whole file.
        unfinished = path.with_suffix(".tmp")
        unfinished.write_text(json.dumps(document) + "\n")
        unfinished.replace(path)

    @staticmethod
    def load(path: Path) -> "Run":
        document = json.loads(path.read_text())
        results = [
            CellResult(
                Cell(**result["cell"]),
                {name: Timing(**timing) for name, timing in result["cold"].items()},
                {name: Timing(**timing) for name, timing in result["warm"].items()},
                result["not_measured"],
                result.get("compiles"),
            )
            for result in document["results"]
        ]
        return Run(document["gpu"], document["versions"], results)
