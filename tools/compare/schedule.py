"""A run: many processes compile, and then one times, with the GPU otherwise idle."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from cells import GIB, Cell
from results import CellResult, Run
from roster import ROSTER, takes_part
from workers import Worker, WorkerLost

NOT_REACHED = "the run ended before this cell"
COMPILING_CONTENDERS = ("rowjit", "dependent", "invariant", "compile", "liger", "quack")

# The timing process loads every library and compiler on this cell, while the others compile.
REHEARSAL = Cell("rms_norm", "bf16", 3, 96)

# A worker's CUDA context, with the kernels that it has loaded.
CONTEXT_BYTES = GIB

# A restart takes seconds, so a contender that keeps ending the process sits the operation out.
MAX_FAULTS = 3

# Why a contender is left out of a cell.
Exclusions = dict[Cell, dict[str, str]]


def run_cells(cells: Sequence[Cell], names: Sequence[str], jobs: int, path: Path) -> Run:
    """Saves the run to `path` after every cell."""
    started = time.monotonic()
    entrants = {cell: [name for name in names if takes_part(name, cell)] for cell in cells}
    sweeps = {
        cell: Worker() for cell in cells if cell.operation.widths == "swept" and entrants[cell]
    }
    timed = {cell: entrants[cell] for cell in cells if cell not in sweeps}
    compilers = [Worker() for _ in range(min(jobs, len(timed)))]
    timer = CellTimer(Worker)
    gpu, versions, free_bytes = timer.worker.run("describe_machine")
    print(gpu, *(f"{name} {version}" for name, version in versions.items()), sep=", ", flush=True)
    unreached = [
        CellResult(cell, not_measured=dict.fromkeys(entrants[cell], NOT_REACHED)) for cell in cells
    ]
    run = Run(gpu, versions, unreached)
    run.save(path)

    needed = [name for name in names if any(name in each for each in entrants.values())]
    timer.worker.start("fill_caches", REHEARSAL, needed)
    for cell, worker in sweeps.items():
        worker.start("sweep_widths", cell)
    exclusions = _fill_caches(timed, compilers, free_bytes - len(compilers) * CONTEXT_BYTES)
    swept = {cell: finish_sweep(cell, worker) for cell, worker in sweeps.items()}
    timer.finish_rehearsal()
    for index, cell in enumerate(cells):
        result = swept.get(cell) or timer.measure(cell, timed[cell], exclusions[cell])
        run.results[index] = result
        run.save(path)
        print(f"{time.monotonic() - started:4.0f} s  {_progress(result)}", flush=True)
    timer.stop()
    return run


def _fill_caches(entrants: dict[Cell, list[str]], idle: list[Worker], memory: int) -> Exclusions:
    started = time.monotonic()
    exclusions: Exclusions = {cell: {} for cell in entrants}
    # Large cells wait for memory and compile longest, so they go first, with small ones between.
    waiting = sorted(entrants, key=_footprint, reverse=True)
    busy: dict[Worker, Cell] = {}
    while busy or (waiting and idle):
        for cell in list(waiting):
            fits = _footprint(cell) + sum(map(_footprint, busy.values())) <= memory
            if idle and (fits or not busy):
                waiting.remove(cell)
                worker = idle.pop()
                names = [name for name in entrants[cell] if name in COMPILING_CONTENDERS]
                worker.start("fill_caches", cell, names)
                busy[worker] = cell
        time.sleep(0.02)
        for worker, cell in list(busy.items()):
            try:
                if not worker.is_done():
                    continue
                idle.append(worker)
            except WorkerLost as lost:
                print(f"While compiling {cell} for {lost.contender}: {lost}", flush=True)
                # Any other fault may be due to the crowd, so the contender gets another try.
                if lost.timed_out and lost.contender is not None:
                    exclusions[cell][lost.contender] = f"its first call gave {lost}"
                idle.append(Worker())
            del busy[worker]
    for worker in idle:
        worker.stop()
    print(f"Compiled {len(entrants)} cells in {time.monotonic() - started:.0f} s", flush=True)
    return exclusions


def finish_sweep(cell: Cell, worker: Worker) -> CellResult:
    try:
        return CellResult(cell, compiles=worker.finish())
    except WorkerLost as lost:
        return CellResult(cell, not_measured={"rowjit": str(lost)})
    finally:
        worker.stop()


def _footprint(cell: Cell) -> int:
    """Of one call, with a matrix to spare: a backward also holds its forward's result."""
    float32_bytes = 4 * cell.matrix_elements
    return cell.bytes_moved + cell.matrix_bytes + cell.operation.temporaries * float32_bytes


class CellTimer:
    """Measures cells in one worker, and replaces the worker when it is lost."""

    def __init__(self, new_worker: Callable[[], Worker]) -> None:
        self.new_worker = new_worker
        self.worker = new_worker()
        # It has imported PyTorch by the time it is needed, and leaves the GPU alone until then.
        self.spare = new_worker()
        self.faults: Counter[tuple[str, str]] = Counter()

    def finish_rehearsal(self) -> None:
        try:
            self.worker.finish()
        except WorkerLost as lost:
            print(f"While rehearsing {lost.contender}: {lost}", flush=True)
            self._replace_worker()

    def measure(self, cell: Cell, names: Sequence[str], exclusions: dict[str, str]) -> CellResult:
        excluded = dict(exclusions)
        for name in names:
            if self.faults[name, cell.op] >= MAX_FAULTS:
                excluded[name] = f"not tried, after {MAX_FAULTS} faults in this operation"
        while remaining := [name for name in names if name not in excluded]:
            try:
                result: CellResult = self.worker.run("measure_cell", cell, remaining)
            except WorkerLost as lost:
                self._replace_worker()
                if lost.contender is None:
                    excluded.update(dict.fromkeys(remaining, f"the benchmark failed: {lost}"))
                else:
                    excluded[lost.contender] = f"fault: {lost}"
                    self.faults[lost.contender, cell.op] += 1
            else:
                result.not_measured.update(excluded)
                return result
        return CellResult(cell, not_measured=excluded)

    def stop(self) -> None:
        self.worker.stop()
        self.spare.stop()

    def _replace_worker(self) -> None:
        self.worker, self.spare = self.spare, self.new_worker()


def _progress(result: CellResult) -> str:
    if result.compiles is not None:
        return f"{result.cell}: {result.compiles} compiles"
    times = [f"{name} {timing.microseconds:.2f}" for name, timing in result.cold.items()]
    missing = [f"{name} -" for name in ROSTER if name in result.not_measured]
    return f"{result.cell}, us: {', '.join(times + missing)}"
