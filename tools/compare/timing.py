"""Times a sequence of calls on the GPU, without the host's share."""

import ctypes
import gc
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ceilings import bind_read
from operands import Call, Operands

FLUSH_L2_MULTIPLE = 4

# The GPU spins for about 0.2 ms, while the host queues what is timed.
HEAD_START_CYCLES = 400_000

# The streams, events and graphs of torch.cuda have no type annotations.
cuda: Any = torch.cuda


class L2Flush:
    """Evicts by reading. Writing would leave dirty lines for the timed calls to write back."""

    def __init__(self) -> None:
        size = FLUSH_L2_MULTIPLE * cuda.get_device_properties().L2_cache_size
        filler = torch.zeros(size, dtype=torch.uint8, device="cuda")
        self.run = bind_read(Operands((filler,)))


class Timer:
    """Makes the calls on the current stream."""

    def __init__(self, calls: Sequence[Call], in_graph: bool = False) -> None:
        # This also keeps alive what a captured call reads.
        self.calls = calls
        # An external event is a node of its graph, so the graph's own launch comes before it.
        self.start = cuda.Event(enable_timing=True, external=in_graph)
        self.end = cuda.Event(enable_timing=True, external=in_graph)

    def make_calls(self, rotates_outputs: bool) -> Sequence[Tensor]:
        """Returns the last call's outputs."""
        kept: list[Sequence[Tensor]] = []
        self.start.record()
        for call in self.calls:
            if not rotates_outputs:
                kept.clear()
            kept.append(call())
        self.end.record()
        return kept[-1]

    def launch(self) -> None:
        self.make_calls(rotates_outputs=True)

    def launches_per_call(self) -> int | None:
        """Kernels, memsets and copies. Only a graph knows them."""
        return None

    def microseconds_per_call(self) -> float:
        cuda._sleep(HEAD_START_CYCLES)
        self.launch()
        cuda.synchronize()
        return float(self.start.elapsed_time(self.end)) * 1e3 / len(self.calls)


class GraphTimer(Timer):
    """Replays the calls as a CUDA graph."""

    def __init__(self, calls: Sequence[Call]) -> None:
        super().__init__(calls, in_graph=True)
        self.graph = cuda.CUDAGraph(keep_graph=True)

    def capture(self, pool: object, rotates_outputs: bool) -> Sequence[Tensor]:
        """Returns the last call's outputs. After an exception the stream is still capturing."""
        # A collection could destroy a CUDA object, which is not allowed during a capture.
        gc.disable()
        self.graph.capture_begin(pool=pool, capture_error_mode="relaxed")
        outputs = self.make_calls(rotates_outputs)
        self.graph.capture_end()
        gc.enable()
        return outputs

    def launch(self) -> None:
        self.graph.replay()

    def launches_per_call(self) -> int | None:
        graph, nodes = ctypes.c_void_p(self.graph.raw_cuda_graph()), ctypes.c_size_t()
        if ctypes.CDLL("libcuda.so.1").cuGraphGetNodes(graph, None, ctypes.byref(nodes)) != 0:
            return None
        # Two of the nodes are the events.
        return (nodes.value - 2) // len(self.calls)
