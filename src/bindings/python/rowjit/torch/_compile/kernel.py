"""The kernel that the tracer of `fuse` makes of a region, and the function that launches it."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.node import map_arg

from rowjit.torch._compile.nodes import (
    described,
    example_of,
    hint,
    is_plain,
    operation_of,
    tensors_of,
)
from rowjit.torch._compile.region import Region
from rowjit.torch._compile.shared_memory import require_room
from rowjit.torch._fuse.axes import Dim, atoms
from rowjit.torch._fuse.launch import Call
from rowjit.torch._fuse.plan import Plan
from rowjit.torch._fuse.refusal import Refusal
from rowjit.torch._fuse.trace import Trace, TracedSizes
from rowjit.torch._schema import MAX_AXES


class RegionKernel:
    """Raises a `Refusal` unless the region is one kernel, for all sizes that its graph is for."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self._examples: list[Tensor] = [example_of(each) for each in region.inputs]
        if not all(isinstance(each, Tensor) and is_plain(each) for each in self._examples):
            raise Refusal("it is given a tensor subclass, a sparse tensor or a transform's wrapper")
        # Within `torch.func.grad`, even the results of plain tensors are wrapped.
        if not all(is_plain(e) for each in region.members for e in tensors_of(each)):
            raise Refusal("it is within a transform")
        if len({each.device for each in self._examples}) != 1:
            raise Refusal("its tensors are not all on one device")
        self.device = self._examples[0].device
        # While the tracer runs, it takes any look at a tensor for the traced code's.
        self._shapes = [each.shape for each in self._examples]
        self._dtypes = {e: getattr(example_of(e), "dtype", None) for e in region.members}

        # Being rowjit's own, this function is not searched for state that a call has to check.
        def replay(*tensors: Tensor) -> list[Tensor]:
            return self._replay(tensors)

        stand_ins = tuple(map(_with_hinted_sizes, self._examples))
        if any(each.numel() == 0 for each in stand_ins):
            raise Refusal("it is given an empty tensor")
        trace = Trace(replay, stand_ins, {}, is_strict=False, name="region", device=self.device)
        if trace.refusal is not None:
            raise trace.refusal
        if len(trace.kernels) != 1:
            raise Refusal(f"its results take {len(trace.kernels)} kernels")
        (self.kernel,) = trace.kernels
        if len(self.kernel.results) != len(region.outputs):
            raise Refusal("two of its results are the same tensor")
        if len(self.kernel.leading) >= MAX_AXES:
            raise Refusal(f"its tensors have more than {MAX_AXES} axes")
        require_room(self.kernel)
        positions = {id(each): index for index, each in enumerate(stand_ins)}
        self._order = [positions[id(each)] for each in trace.read(stand_ins, {}) or ()]
        self._ports = trace.inputs
        self._require_any_size(trace.equalities)

    def _replay(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        values: dict[Node, Any] = dict(zip(self.region.inputs, tensors, strict=True))

        def value_of(node: Node) -> Any:
            return values[node] if node in values else self._size_for(node, tensors, value_of)

        for node in self.region.members:
            args, kwargs = map_arg((node.args, node.kwargs), value_of)
            with self.region.timeline.modes_of(node):
                values[node] = _called(node, args, kwargs)
            if getattr(values[node], "dtype", None) is not self._dtypes[node]:
                raise Refusal(f"{described(node)} gives another dtype than it did for Dynamo")
        return [values[each] for each in self.region.outputs]

    def _size_for(
        self, node: Node, tensors: Sequence[Tensor], value_of: Callable[[Node], Any]
    ) -> Any:
        """A symbolic size as that of an input's axis, which the tracer can follow."""

        def length(size: Any) -> Any:
            if isinstance(size, torch.SymInt) and not size.node.expr.is_number:
                for shape, tensor in zip(self._shapes, tensors, strict=True):
                    for dim, own in enumerate(shape):
                        if _is_same(own, size):
                            return tensor.shape[dim]
                if node.target is operator.mul:
                    return math.prod(map_arg(node.args, value_of))
                raise Refusal(f"it uses the size {size}, which no axis of its inputs has")
            if not isinstance(size, (int, torch.SymInt)):
                raise Refusal(f"it uses the number {node.name}, which may differ between calls")
            return hint(size)

        example = example_of(node)
        return tuple(map(length, example)) if isinstance(example, tuple) else length(example)

    def _sizes_in(self, tensors: Sequence[Tensor]) -> TracedSizes:
        """An axis that the trace depends on, or that no input has alone, keeps its traced size."""
        sizes = TracedSizes()
        for port, tensor in zip(self._ports, tensors, strict=True):
            for dim, size in zip(map(atoms, port.value.dims), tensor.shape, strict=True):
                if len(dim) == 1 and not dim[0].is_fixed:
                    sizes[dim[0]] = size
        return sizes

    def _require_any_size(self, equalities: Sequence[tuple[Dim, Dim]]) -> None:
        examples = [self._examples[each] for each in self._order]
        sizes = self._sizes_in(examples)
        results = [example_of(self.region.outputs[each.position]) for each in self.kernel.results]
        pairs = [(sizes.of(left), sizes.of(right)) for left, right in equalities]
        for port, example in zip(
            (*self._ports, *self.kernel.results), (*examples, *results), strict=True
        ):
            if len(port.value.dims) != example.dim():
                raise Refusal("a result of it is later reshaped in place")
            pairs += zip(map(sizes.of, port.value.dims), example.shape, strict=True)
        if not all(_is_same(*each) for each in pairs):
            raise Refusal("its formula would hold for only one value of a dynamic size")
        if not all(_with_hinted_sizes(each).is_contiguous() for each in results):
            raise Refusal("PyTorch lays a result of it out in another order than by rows")

    @property
    def arguments(self) -> list[Node]:
        return [self.region.inputs[each] for each in self._order]

    def launcher(self) -> Callable[..., list[Tensor]]:
        """A function of the `arguments`. It comes down to views and the formula's operator."""
        pairs = zip(self._ports, self.arguments, strict=True)
        plan = Plan(self.kernel, [port for port, node in pairs if example_of(node).requires_grad])
        operation = plan.operation
        are_wanted = [each in plan.wanted for each in self._ports]
        positions = [each.position for each in self.kernel.results]
        are_recorded = [example_of(each).requires_grad for each in self.region.outputs]

        def rowjit_region(*tensors: Tensor) -> list[Tensor]:
            call = Call(operation.call, plan.whole, self._ports, self._sizes_in(tensors))
            # Zeros are not the same as no gradient: they would run the backward of whatever made
            # the input, and an optimizer would decay its weights.
            given = [
                each if is_wanted else each.detach()
                for each, is_wanted in zip(tensors, are_wanted, strict=True)
            ]
            results = dict(zip(positions, call(given), strict=True))
            return [
                (results[index] if is_recorded else results[index].detach()).contiguous()
                for index, is_recorded in enumerate(are_recorded)
            ]

        return rowjit_region


def _called(node: Node, args: Any, kwargs: Any) -> Any:
    try:
        if isinstance(node.target, str):
            return getattr(args[0], node.target)(*args[1:], **kwargs)
        return node.target(*args, **kwargs)
    except Refusal:
        raise
    except (RuntimeError, TypeError, ValueError, AssertionError) as error:
        # Dynamo has run this call already, so the fault is not the user's.
        raise Refusal(f"{operation_of(node)} could not be traced: {error}") from None


def _is_same(left: Any, right: Any) -> bool:
    return statically_known_true(left == right)


def _with_hinted_sizes(example: Tensor) -> Tensor:
    shape, strides = ([hint(e) for e in each] for each in (example.shape, example.stride()))
    return torch.empty_strided(shape, strides, dtype=example.dtype, device="meta")
