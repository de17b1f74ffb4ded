"""What holds when each node of Dynamo's graph runs. That graph has modes and work in place."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.amp.autocast_mode import _enter_autocast, _exit_autocast
from torch.fx import Graph, Node

from rowjit.torch._compile.nodes import (
    OPERATORS,
    base_of,
    example_of,
    is_foreign,
    is_plain,
    is_traceable,
    memory_of,
    operation_of,
    tensors_of,
)

# These have no result, and no effect on the nodes around them either.
_CHECKS = ("_check", "_assert", "sym_constrain_range", "_log_api_usage_once")


class Timeline:
    def __init__(self, graph: Graph) -> None:
        self.nodes: list[Node] = list(graph.nodes)
        self.index = {node: index for index, node in enumerate(self.nodes)}
        self.has_gradients: dict[Node, bool] = {}
        self._autocasts: dict[Node, tuple[Node, ...]] = {}
        self.barriers: list[Node] = []  # whose effects are unknown, such as a change of stream
        has_gradients = torch.is_grad_enabled()
        autocasts: tuple[Node, ...] = ()
        for node in self.nodes:
            if node.target is torch._C._set_grad_enabled:
                has_gradients = bool(node.args[0])
            elif node.target is _enter_autocast:
                autocasts = (*autocasts, node)
            elif node.target is _exit_autocast:
                autocasts = autocasts[:-1]
            elif _is_call(node) and example_of(node) is None:
                self.barriers += [] if operation_of(node).startswith(_CHECKS) else [node]
            self.has_gradients[node], self._autocasts[node] = has_gradients, autocasts

        changed = {
            memory
            for node in self.nodes
            if any(is_plain(e) and (e.is_inference() or e._version) for e in tensors_of(node))
            for memory in memory_of(node)
        }
        self._writes = {
            node: memory if _hides_writes(node) else memory & changed
            for node in self.nodes
            if _is_call(node) and not is_traceable(node) and not _reads_a_size(node)
            for memory in [{e for argument in node.all_input_nodes for e in memory_of(argument)}]
        }

    def writers(self, node: Node) -> list[Node]:
        """Those that may change its tensor in place, through any view."""
        memory = memory_of(node)
        return [each for each, written in self._writes.items() if written & memory]

    @contextlib.contextmanager
    def modes_of(self, node: Node) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for each in self._autocasts[node]:
                arguments: Any = each.args
                stack.enter_context(torch.autocast(*arguments))
            stack.enter_context(torch.set_grad_enabled(self.has_gradients[node]))
            yield


def _is_call(node: Node) -> bool:
    return node.op.startswith("call_")


def _reads_a_size(node: Node) -> bool:
    return isinstance(example_of(node), (torch.Size, torch.SymInt))


def _hides_writes(node: Node) -> bool:
    """Whether it may write to an argument without counting that in the fake's version."""
    if isinstance(node.target, torch._ops.OpOverloadPacket):
        return any(each.is_mutable for each in node.target._schemas.values())
    if isinstance(node.target, torch._ops.OpOverload):
        return bool(node.target._schema.is_mutable)
    if isinstance(node.target, OPERATORS):
        return True
    if is_foreign(node):
        # One that only makes a view, as `einops.rearrange` does, often comes before a loss.
        return base_of(node) is None
    name = operation_of(node)
    # These are the likes of `_foreach_mul_` and `_fused_adam_`.
    changes_a_list = name.startswith("_") and name.endswith("_")
    return changes_a_list or name.endswith("_norm") or name == "detach_"
