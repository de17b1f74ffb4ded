"""What `torch.compile(backend="rowjit")` calls."""

import logging
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from rowjit.torch._compile import gain, search
from rowjit.torch._compile.kernel import RegionKernel
from rowjit.torch._compile.nodes import described, example_of, is_traceable, operation_of
from rowjit.torch._compile.timeline import Timeline
from rowjit.torch._fuse.refusal import Refusal
from rowjit.torch._fuse.rules import may_reduce

_log = logging.getLogger("rowjit.compile")


class _Backend:
    __name__ = "rowjit"

    def __init__(self) -> None:
        self._with_cuda_graphs: Any = None

    def __call__(
        self,
        module: GraphModule,
        inputs: Sequence[Any],
        *,
        mode: str | None = None,
        options: dict[str, Any] | None = None,
    ) -> Any:
        # This is what the back end "inductor" is, so modes and options mean just the same.
        inductor: Any = torch._TorchCompileInductorWrapper(mode, options, None)  # type: ignore[no-untyped-call]
        in_cuda_graph = inductor.get_compiler_config()["triton.cudagraphs"]
        if in_cuda_graph:
            self._with_cuda_graphs = inductor
        replace_regions(module, in_cuda_graph)
        return inductor(module, inputs)

    def reset(self) -> None:
        """`torch.compiler.reset` calls this, to free the CUDA graphs."""
        if self._with_cuda_graphs is not None:
            self._with_cuda_graphs.reset()


backend = _Backend()


def replace_regions(module: GraphModule, in_cuda_graph: bool) -> None:
    """A graph in which nothing is taken stays just as it was."""
    graph = module.graph
    if obstacle := next(filter(None, map(_obstacle_in, graph.nodes)), None):
        _log.info("left a graph to Inductor: %s", obstacle)
        return
    timeline = Timeline(graph)
    # The layers of a model come from the same lines, and would each say the same.
    messages: dict[str, None] = {}
    judged: set[Node] = set()
    for seed in timeline.nodes:
        if isinstance(seed.target, torch._ops.HigherOrderOperator):
            messages[f"left {described(seed)} to Inductor: its body is not searched"] = None
        if seed in judged or not (may_reduce(operation_of(seed)) and is_traceable(seed)):
            continue
        try:
            found = search.alone(timeline, seed)
            columns = gain.require_long_rows(found, in_cuda_graph)
            found = search.grown(found)
            judged.update(found.region.removed)
            gain.require_less_traffic(found)
            launcher = found.launcher()
        except Exception as error:
            # The graph is still whole, so a fault of the tracer's need not stop the program.
            reason = error.reason if isinstance(error, Refusal) else f"tracing it raised {error!r}"
            messages[f"left {described(seed)} to Inductor: {reason}"] = None
            continue
        steps = ", ".join(map(operation_of, found.region.removed))
        why = f"Inductor would read its rows of {columns} columns twice"
        messages[f"took {described(seed)}, as one kernel of {steps}: {why}"] = None
        _replace(graph, found, launcher)
        module.recompile()
        timeline = Timeline(graph)
    for message in messages:
        _log.info("%s", message)


def _obstacle_in(node: Node) -> str | None:
    """Why no region of its graph can be taken."""
    if operation_of(node) == "_enter_dual_level":
        return "it uses forward-mode AD"
    # That may ask for a second derivative, or for the gradient of one result by another.
    if node.target is torch.autograd.grad:
        return "it calls autograd itself"
    return None


def _replace(graph: Graph, found: RegionKernel, launcher: Callable[..., Any]) -> None:
    region = found.region
    with graph.inserting_before(region.place):
        call = graph.call_function(launcher, tuple(found.arguments))
        call.meta["example_value"] = [example_of(each) for each in region.outputs]
        call.meta["stack_trace"] = region.seed.meta.get("stack_trace")
        for index, output in enumerate(region.outputs):
            result = graph.call_function(operator.getitem, (call, index))
            output.replace_all_uses_with(result, propagate_meta=True)
    for node in reversed(region.removed):
        graph.erase_node(node)
