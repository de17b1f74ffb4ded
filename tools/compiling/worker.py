"""The process of one case. It compiles beside the others, and is timed when it is told to."""

import dataclasses
import logging
import logging.handlers
import statistics
import time
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._dynamo.callback import CallbackArgs, CallbackTrigger, callback_handler
from torch.utils._pytree import tree_leaves

import rowjit.torch
from compiling.cases import Case, Sizes, make_case
from rowjit.torch._compile import gain
from rowjit.torch._compile.backend import backend

# Over only a few rounds, two compilations of one graph can differ by 2%.
_ROUNDS = 40
_SECONDS_A_ROUND = 0.03

Step = Callable[[], list[Tensor]]


class Compiled(NamedTuple):
    difference: float
    log: list[str]


class Times(NamedTuple):
    inductor: float
    rowjit: float


class Turns:
    """Holds the GPU except while compiling, since Inductor tunes its kernels by timing them."""

    def __init__(self, lock: Any) -> None:
        self._lock, self._is_held = lock, False
        callback_handler.register_start_callback(self._unless_on_gpu(self.give))
        callback_handler.register_end_callback(self._unless_on_gpu(self.take))

    @staticmethod
    def _unless_on_gpu(action: Callable[[], None]) -> Callable[[CallbackArgs], None]:
        compiles = (CallbackTrigger.DYNAMO, CallbackTrigger.LAZY_BACKWARD)
        return lambda event: action() if event.callback_trigger in compiles else None

    def take(self) -> None:
        if not self._is_held:
            self._is_held = self._lock.acquire()

    def give(self) -> None:
        if self._is_held:
            try:
                _wait_for_gpu()
            finally:
                self._is_held = False
                self._lock.release()


def _wait_for_gpu() -> None:
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()


def _step_of(case: Case, compiler: Any, mode: str | None, upstream: list[Tensor]) -> Step:
    """A forward and a backward. The first call of any step draws the `upstream` gradients."""
    compiled = torch.compile(
        case.function, backend=compiler, mode=mode, fullgraph=True, dynamic=False
    )

    def step() -> list[Tensor]:
        torch.compiler.cudagraph_mark_step_begin()  # type: ignore[no-untyped-call]
        results = tree_leaves(compiled(*case.arguments))
        if not upstream:
            upstream.extend(torch.rand_like(each) + 0.5 for each in results)
        gradients = torch.autograd.grad(results, case.trained, upstream)
        return [*(each.detach() for each in results), *gradients]

    return step


def _difference(got: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """The largest of any result or gradient, as a share of its norm. A NaN stays one."""

    def norm(x: Tensor) -> Any:
        return torch.linalg.vector_norm(x, dtype=torch.float32)

    shares = [norm(a - b) / norm(b).clamp(min=1e-30) for a, b in zip(got, expected, strict=True)]
    return torch.stack(shares).max().item()


def _seconds(step: Step, count: int) -> float:
    _wait_for_gpu()
    start = time.perf_counter()
    for _ in range(count):
        step()
    _wait_for_gpu()
    return (time.perf_counter() - start) / count


def _times(steps: Sequence[Step]) -> Times:
    """They take turns, and the first to go changes, so that a drifting clock favours neither."""
    for step in steps:
        _seconds(step, 3)
    count = max(round(_SECONDS_A_ROUND / max(_seconds(each, 2) for each in steps)), 3)
    found: dict[Step, list[float]] = {each: [] for each in steps}
    for index in range(_ROUNDS):
        for step in steps[:: -1 if index % 2 else 1]:
            found[step].append(_seconds(step, count))
    return Times(*(statistics.median(found[each]) for each in steps))


def _use_interpreter(sizes: Sizes) -> None:
    rowjit.torch.use_reference(True)
    gain.RULE = dataclasses.replace(
        gain.RULE,
        devices=("cpu",),
        fewest_columns=sizes.classes,
        fewest_columns_of_loss=sizes.classes,
        fewest_elements=0,
    )


def serve(
    name: str, sizes: Sizes, device: str, mode: str | None, lock: Any, parent: Connection
) -> None:
    """Sends `Compiled`, waits for a word, and sends `Times`. A failure is sent as its text."""
    turns = Turns(lock)
    try:
        log = logging.handlers.BufferingHandler(capacity=10000)
        logging.getLogger("rowjit.compile").addHandler(log)
        logging.getLogger("rowjit.compile").setLevel(logging.INFO)
        if device == "cpu":
            _use_interpreter(sizes)
        torch.manual_seed(0)
        with torch.device(device):
            case = make_case(name, sizes)
        upstream: list[Tensor] = []
        steps = [_step_of(case, each, mode, upstream) for each in ("inductor", backend)]
        turns.take()
        # The next run of a CUDA graph overwrites its results.
        expected = [each.clone() for each in steps[0]()]
        torch.cuda.empty_cache()
        difference = _difference(steps[1](), expected)
        del expected
        torch.cuda.empty_cache()
        turns.give()
        parent.send(Compiled(difference, [each.getMessage() for each in log.buffer]))
        parent.recv()
        times = _times(steps)
        torch.cuda.empty_cache()
        parent.send(times)
    except Exception:
        parent.send(traceback.format_exc())
    finally:
        turns.give()
