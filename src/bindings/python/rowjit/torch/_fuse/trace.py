"""One trace of a function: which calls it holds for, and how to run it."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import (
    keystr,
    tree_flatten_with_path,
    tree_map_only,
    tree_structure,
    tree_unflatten,
)

from rowjit.torch._context import autocast_state, is_transformed
from rowjit.torch._fuse.axes import Axis, Dim, Length, atoms, fix
from rowjit.torch._fuse.launch import Sizes, plain_launch
from rowjit.torch._fuse.layout import Kernel, Port, kernels_for, require_distinct_axes
from rowjit.torch._fuse.plan import Plan, checked_formula
from rowjit.torch._fuse.refusal import Refusal, Watched
from rowjit.torch._fuse.saving import can_pass_on
from rowjit.torch._fuse.state import State
from rowjit.torch._fuse.tracer import Tracer
from rowjit.torch._fuse.training import TrainingLaunch

Run = Callable[[Sequence[Tensor]], Any]

_ORDINARY = (Tensor, nn.Parameter)


class Trace:
    """What a function does for arguments like these, or else its `refusal`.

    It `is_strict` if the function has no say in being traced: then a side effect is refused.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        is_strict: bool,
        name: str = "fused",
        device: torch.device | None = None,
    ) -> None:
        self._is_strict = is_strict
        self.autocast = autocast_state()
        self.refusal: Refusal | None = None
        self.kernels: list[Kernel] = []
        self.runs: dict[object, Any] = {}
        self._plans: dict[object, Plan] = {}
        tracer = Tracer(device)
        # One tensor that is given twice becomes two.
        args, kwargs = tree_map_only(Tensor, tracer.fake, (args, kwargs))
        state = State(function, args, kwargs, is_strict)
        tracer.reachable = {id(each.tensor) for each in state.tensors}
        try:
            if cause := state.obstacle:
                raise (Watched if state.is_hooked else Refusal)(cause)
            with tracer.recording():
                result = function(*args, **kwargs)
            self._take_results(result, tracer)
        except Refusal as refusal:
            self._refuse(refusal)

        names = {id(each): name for name, each in zip(_parameters(function), args, strict=False)}
        found = [each for each in state.tensors if id(each.tensor) in tracer.inputs]
        found.sort(key=lambda each: id(each.tensor) not in names)
        self.inputs = [
            Port(traced.value, traced.example, position, names.get(id(tensor), name))
            for position, (tensor, name, _) in enumerate(found)
            for traced in [tracer.inputs[id(tensor)]]
        ]
        later = state if is_strict else State(function, args, kwargs, is_strict)
        self.read = state.reader(found, later)
        self.has_initialized = state.was_initialized_in(later)
        self.equalities, self._permutes = tracer.equalities, tracer.permutes
        try:
            if kept := [each.name for each in later.tensors if tracer.has_made(each.tensor)]:
                raise Refusal(f"it stores a tensor in {kept[0]}; return that instead")
            if self.refusal is None:
                self._lay_out(name, tracer)
        except Refusal as refusal:
            self._refuse(refusal)

    def _refuse(self, refusal: Refusal) -> None:
        # The frames of its traceback would keep a model alive.
        self.refusal = self.refusal or type(refusal)(refusal.cause, refusal.place)

    def _take_results(self, result: Any, tracer: Tracer) -> None:
        leaves, self._structure = tree_flatten_with_path(result, _is_size)
        self._leaves: list[Any] = []
        self._results: dict[int, Port] = {}
        for path, leaf in leaves:
            if isinstance(leaf, Tensor):
                value, example, _ = tracer.traced(leaf)
                name = keystr(path) if any(map(str.isalpha, keystr(path))) else "y"
                port = Port(value, example, len(self._leaves), name)
                leaf = self._results.setdefault(id(example), port)
            elif isinstance(leaf, (Length, torch.Size)):
                leaf = torch.Size(map(int, leaf)) if isinstance(leaf, torch.Size) else int(leaf)
            elif not isinstance(leaf, (type(None), int, float, str, torch.dtype, torch.device)):
                raise Refusal(f"it returns a {type(leaf).__name__}, which cannot be looked into")
            self._leaves.append(leaf)

    def _lay_out(self, name: str, tracer: Tracer) -> None:
        if len({each.example.device for each in self.inputs}) > 1:
            raise Refusal("its tensors are on several devices")
        results = list(self._results.values())
        self._unchanged = {a: b for a in results for b in self.inputs if a.example is b.example}
        made = [each for each in results if each not in self._unchanged]
        memory = [each.example.untyped_storage()._cdata for each in (*self.inputs, *made)]
        if self._is_strict and len(set(memory)) < len(memory):
            raise Refusal("a result of it shares its memory with another tensor")
        require_distinct_axes(tracer.values, made)
        self.kernels = kernels_for(name, self.inputs, made, not self._is_strict)
        for result, input in list(self._unchanged.items()):
            if kernel := next((each for each in self.kernels if can_pass_on(each, input)), None):
                kernel.passed_on[result] = self._unchanged.pop(result)
        for port in self.inputs if self._permutes else ():
            fix(each for each in port.axes if each.size == 1)
        self.formulas = [checked_formula(each) for each in self.kernels]

    def _plan(self, kernel: Kernel, wanted: Sequence[Port]) -> Plan:
        key = id(kernel), *wanted
        if key not in self._plans:
            self._plans[key] = Plan(kernel, wanted)
        return self._plans[key]

    def sizes_in(self, tensors: Sequence[Tensor]) -> Sizes | None:
        """The size of each axis in this call, or None if the trace does not hold for it."""
        pairs = list(zip(self.inputs, tensors, strict=True))
        if not all(_is_alike(port.example, tensor) for port, tensor in pairs):
            return None
        sizes = TracedSizes()
        if self.refusal is not None:
            return (
                sizes
                if all(_broadcasts_alike(port.example, tensor) for port, tensor in pairs)
                else None
            )
        dims = [
            (atoms(dim), size)
            for port, tensor in pairs
            for dim, size in zip(port.value.dims, tensor.shape, strict=True)
        ]
        sizes.update((dim[0], size) for dim, size in dims if len(dim) == 1 and not dim[0].is_fixed)
        holds = all(sizes.of(dim) == size for dim, size in dims)
        holds &= all(sizes.of(a) == sizes.of(b) for a, b in self.equalities)
        return sizes if holds else None

    def run_for(self, tensors: Sequence[Tensor], offers_recipes: bool) -> Run | Refusal | None:
        sizes = self.sizes_in(tensors)
        if sizes is None or self.refusal is not None:
            return None if sizes is None else self.refusal
        is_recorded = torch.is_grad_enabled()
        wanted = [e for e in self.inputs if is_recorded and tensors[e.position].requires_grad]
        is_ordinary = all(type(each) in _ORDINARY for each in tensors)
        if self._is_strict and not is_ordinary:
            return Watched("it is given a tensor subclass")
        plans = [self._plan(each, wanted) for each in self.kernels]
        is_own = is_ordinary and not is_transformed() and all(each.can_train for each in plans)
        # The native module's own node is quicker, where it would do the same.
        if is_own and any(
            offers_recipes or self._permutes or not e.training.is_as_formula for e in plans
        ):
            return self._joined([TrainingLaunch(plans, self.inputs, sizes, offers_recipes)])
        return self._joined([plain_launch(each, self.inputs, sizes) for each in plans])

    def _joined(self, launches: Sequence[Run]) -> Run:
        """Puts the kernels' results where the function returns them."""
        made = [each for kernel in self.kernels for each in (*kernel.results, *kernel.passed_on)]
        count, structure = len(self.inputs), self._structure
        others = [each for each in self._leaves if not isinstance(each, Port)]
        spare = iter(range(count + len(made), count + len(made) + len(others)))
        places = [
            next(spare)
            if not isinstance(leaf, Port)
            else self._unchanged[leaf].position
            if leaf in self._unchanged
            else count + made.index(leaf)
            for leaf in self._leaves
        ]
        is_single, is_flat = structure.is_leaf(), structure == tree_structure((0,) * len(places))

        if is_flat and len(launches) == 1 and places == list(range(count, count + len(made))):
            (only,) = launches
            return lambda tensors: tuple(only(tensors))

        def run(tensors: Sequence[Tensor]) -> Any:
            found = [*tensors]
            for launch in launches:
                found += launch(tensors)
            found += others
            if is_single:
                return found[places[0]]
            leaves = tuple([found[each] for each in places])
            return leaves if is_flat else tree_unflatten(leaves, structure)

        return run


class TracedSizes(dict[Axis, int]):
    """An axis that no input gives has the size that it was traced with."""

    def __missing__(self, axis: Axis) -> int:
        return axis.size

    def of(self, dim: Dim) -> int:
        return math.prod(self[each] for each in atoms(dim))


def _is_size(leaf: object) -> bool:
    return isinstance(leaf, torch.Size)


def _parameters(function: Any) -> list[str]:
    try:
        signature = inspect.signature(getattr(function, "forward", function))
    except ValueError:  # one of PyTorch's own
        return []
    return [
        name
        for name, each in signature.parameters.items()
        if each.kind <= each.POSITIONAL_OR_KEYWORD
    ]


def _is_alike(example: Tensor, tensor: Tensor) -> bool:
    """PyTorch lays a result out as the inputs are, so the order of their strides counts."""
    if (tensor.dtype, tensor.dim(), tensor.device.type) != (
        example.dtype,
        example.dim(),
        example.device.type,
    ):
        return False
    if tensor.layout is not torch.strided or tensor.is_nested:
        return False
    order = sorted(range(example.dim()), key=lambda i: -example.stride()[i])
    strides = [tensor.stride(i) for i in order if tensor.shape[i] > 1 and tensor.stride(i) != 0]
    return strides == sorted(strides, reverse=True) or tensor.numel() == 0


def _broadcasts_alike(example: Tensor, tensor: Tensor) -> bool:
    """A refusal is taken to hold for any other batch, unless that is or was of size 1."""
    ones = [[size == 1 for size in each.shape] for each in (example, tensor)]
    return example.shape[-1:] == tensor.shape[-1:] and ones[0] == ones[1]
