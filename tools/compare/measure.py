"""The jobs of a worker process. An exception that leaves a job ends the process."""

import gc
import os
import statistics
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module, metadata
from platform import python_version
from tempfile import TemporaryDirectory

import torch

from ceilings import bind_copy, bind_read
from cells import GIB, Cell
from checks import WrongResult, check, expected_outputs, poison
from libraries import LIBRARIES
from operands import Call, Operands, random_operands
from results import CellResult, Timing
from roster import bytes_moved
from timing import GraphTimer, L2Flush, Timer, cuda
from widths import count_compiles, start_range
from workers import Announce, describe

DEVICE = "cuda"

# What L2 still holds at the end of a replay is then under 1% of what was written or read.
REPLAY_BYTES = 4 * GIB
# Even the shortest calls then add up to 0.1 ms, where an event's 0.5 us does not matter.
MAX_CALLS = 128
# A call this long is timed alone. Far from their usual shapes, peers take 100 times a copy's time.
SLOW_CALL_MICROSECONDS = 5000

ROUNDS = 7
SMALL_CELL_ROUNDS = 11

PACKAGES = ("rowjit", "torch", "triton", "liger-kernel", "quack-kernels", "nvidia-cutlass-dsl")


def describe_machine(announce: Announce) -> tuple[str, dict[str, str], int]:
    """The GPU's name, the versions of the software, and the GPU's free bytes."""
    versions = {"Python": python_version(), "CUDA": str(torch.version.cuda)}
    for package in PACKAGES:
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            versions[package] = "not installed"
    return cuda.get_device_name(), versions, cuda.mem_get_info()[0]


def fill_caches(announce: Announce, cell: Cell, names: Sequence[str]) -> None:
    """Calls each contender once, so that it compiles. A refusal is found again when timing."""
    operands = random_operands(cell, DEVICE)
    for name in names:
        announce(name)
        _first_call(name, cell, operands)
    del operands
    _release_memory()


def measure_cell(announce: Announce, cell: Cell, names: Sequence[str]) -> CellResult:
    # Autograd runs a backward on its forward's stream, and the default one cannot be captured.
    with cuda.stream(_stream()):
        result = _Contest(announce, cell).run(names)
    announce(None)
    _release_memory()
    return result


def sweep_widths(announce: Announce, cell: Cell) -> int:
    """This must be a worker's first job, since rowjit reads its settings once."""
    announce("rowjit")
    # A kernel that another worker has left on disk would not count.
    with TemporaryDirectory(prefix="rowjit-sweep-") as cache:
        os.environ["ROWJIT_CACHE_DIR"] = cache
        return count_compiles(cell, DEVICE)


class _Contest:
    def __init__(self, announce: Announce, cell: Cell) -> None:
        self.announce = announce
        self.cell = cell
        torch.manual_seed(0)
        count = min(MAX_CALLS, -(-REPLAY_BYTES // cell.bytes_moved))
        self.rotation = [random_operands(cell, DEVICE) for _ in range(count)]
        self.originals = [each.x.clone() for each in self.rotation if cell.is_loss_with_gradient]
        self.expected = expected_outputs(cell, self.rotation[-1])
        # The graphs never run at once, so they can share the memory of their outputs.
        self.pool = cuda.graph_pool_handle()
        # A pool cannot be used again once its last graph is gone, so rejected graphs stay too.
        self.graphs: list[GraphTimer] = []

    def run(self, names: Sequence[str]) -> CellResult:
        result = CellResult(self.cell)
        cold: dict[str, Timer] = {}
        warm: dict[str, Timer] = {}
        for name in names:
            self.announce(name)
            bind = _first_call(name, self.cell, self.rotation[0])
            if isinstance(bind, str):
                result.not_measured[name] = bind
                continue
            calls = self._calls(bind)
            try:
                cold[name] = self._checked_timer(name, calls)
            except WrongResult as error:
                result.not_measured[name] = f"wrong result: {error}"
                continue
            if self.cell.is_small:
                warm[name] = timer = self._graph([calls[0]] * len(calls))
                timer.capture(self.pool, rotates_outputs=False)

        result.cold = self._take_turns(cold, before=lambda timer: _l2_flush().run())
        result.warm = self._take_turns(warm, before=lambda timer: timer.launch())
        return result

    def _calls(self, bind: Callable[[Operands], Call]) -> list[Call]:
        *others, checked = self.rotation
        last = bind(checked)
        if others and not self.cell.is_small and _is_slow(last):
            return [last]
        return [*map(bind, others), last]

    def _graph(self, calls: Sequence[Call]) -> GraphTimer:
        self.graphs.append(GraphTimer(calls))
        return self.graphs[-1]

    def _checked_timer(self, name: str, calls: Sequence[Call]) -> Timer:
        if name == "stream_copy":
            return Timer(calls)
        if self.cell.matrix_bytes >= GIB:
            # A capture cannot reclaim what the first call left in PyTorch's cache.
            cuda.empty_cache()
        timer = self._graph(calls)
        outputs = timer.capture(self.pool, rotates_outputs=True)
        # It is the replay that is checked, so a launch that escaped the capture is found too.
        if name in LIBRARIES:
            poison(outputs)
        self._restore_inputs()
        timer.launch()
        cuda.synchronize()
        if name in LIBRARIES:
            check(outputs, self.expected)
        return timer

    def _restore_inputs(self) -> None:
        if self.originals:
            torch._foreach_copy_([each.x for each in self.rotation], self.originals)

    def _take_turns(
        self, timers: dict[str, Timer], before: Callable[[Timer], object]
    ) -> dict[str, Timing]:
        names = list(timers)
        samples: dict[str, list[float]] = {name: [] for name in names}
        for _ in range(SMALL_CELL_ROUNDS if self.cell.is_small else ROUNDS):
            for name in names:
                self.announce(name)
                self._restore_inputs()
                before(timers[name])
                samples[name].append(timers[name].microseconds_per_call())
            # No contender always follows the same other, whose heat it would inherit.
            names = [names[index] for index in torch.randperm(len(names))]
        return {
            name: _timing(times, bytes_moved(name, self.cell), timers[name].launches_per_call())
            for name, times in samples.items()
        }


def _is_slow(call: Call) -> bool:
    # One try could be a pause of the host.
    return all(Timer([call]).microseconds_per_call() > SLOW_CALL_MICROSECONDS for _ in range(2))


def _timing(samples: Sequence[float], size: int, launches: int | None) -> Timing:
    median = statistics.median(samples)
    spread = (max(samples) - min(samples)) / median
    return Timing(round(median, 4), round(size / median / 1e3, 3), round(spread, 4), launches)


def _first_call(name: str, cell: Cell, operands: Operands) -> Callable[[Operands], Call] | str:
    """Returns what binds the contender to operands, or why it cannot compute this cell."""
    if failure := _import_failure(name):
        return failure
    try:
        if name == "rowjit" and cell.operation.widths == "ranged":
            start_range(cell, DEVICE)
        if name in LIBRARIES:
            bind: Callable[[Operands], Call] = LIBRARIES[name](cell).bind
        else:
            bind = bind_read if name == "read" else bind_copy
        bind(operands)()
        return bind
    except Exception as error:
        return describe(error)
    finally:
        # Raises if the contender broke the CUDA context.
        cuda.synchronize()


@cache
def _import_failure(name: str) -> str | None:
    try:
        for module in LIBRARIES[name].modules if name in LIBRARIES else ():
            import_module(module)
    except Exception as error:
        return f"cannot be imported: {describe(error)}"
    return None


@cache
def _stream() -> object:
    return cuda.Stream()


@cache
def _l2_flush() -> L2Flush:
    return L2Flush()


def _release_memory() -> None:
    torch.compiler.reset()
    gc.collect()
    # Scanning the survivors again, which are mostly modules, would take longer than a small cell.
    gc.freeze()
    cuda.empty_cache()
