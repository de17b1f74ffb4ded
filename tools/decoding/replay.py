"""Times calls that follow each other in a CUDA graph, with L2 as warm as their data lets it be."""

import gc
import statistics
from typing import Any

import torch

from decoding.case import CALLS, Call

REPLAYS = 9
# A call that is slow needs fewer repeats for the same precision.
GRAPH_MICROSECONDS = 4000

# The streams, events and graphs of torch.cuda have no type annotations.
cuda: Any = torch.cuda


def _median(call: Call, calls: int, replays: int) -> float:
    # An external event is a node of its graph, so the graph's own launch comes before it.
    start, end = (cuda.Event(enable_timing=True, external=True) for _ in range(2))
    graph = cuda.CUDAGraph()
    # A collection could destroy a CUDA object, which is not allowed during a capture.
    gc.disable()
    graph.capture_begin(capture_error_mode="relaxed")
    try:
        start.record()
        for place in range(calls):
            call(place)
        end.record()
    finally:
        gc.enable()
        graph.capture_end()
    times = []
    for _ in range(replays + 1):
        graph.replay()
        cuda.synchronize()
        times.append(start.elapsed_time(end) * 1e3 / calls)
    return float(statistics.median(times[1:]))


def microseconds(call: Call) -> float:
    """The current stream must not be the default one, which cannot be captured."""
    call(0)
    cuda.synchronize()
    estimate = _median(call, 1, 1)
    return _median(call, max(2, min(CALLS, int(GRAPH_MICROSECONDS / estimate))), REPLAYS)


def copy_microseconds(moved_bytes: int) -> float:
    """The driver need not copy the same way in a graph as on a stream, so the quicker counts."""
    source, target = torch.zeros(2, moved_bytes // 512 * 256, dtype=torch.uint8, device="cuda")
    in_graph = microseconds(lambda place: target.copy_(source))
    start, end = (cuda.Event(enable_timing=True) for _ in range(2))
    # This one keeps the GPU busy while the host queues the others.
    target.copy_(source)
    start.record()
    for _ in range(CALLS):
        target.copy_(source)
    end.record()
    cuda.synchronize()
    return min(in_graph, float(start.elapsed_time(end)) * 1e3 / CALLS)
