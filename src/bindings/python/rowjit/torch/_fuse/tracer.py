"""Runs a function on fake tensors, and records what it does to them."""

import contextlib
import inspect
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._subclasses import FakeTensor, FakeTensorMode
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException
from torch.autograd.forward_ad import _set_fwd_grad_enabled
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

from rowjit.torch._context import autocast_state
from rowjit.torch._fuse.axes import Axis, Dim, Length, fix, merged, size_of
from rowjit.torch._fuse.graph import DTYPE_NAMES, Node, Value, detached, in_order, rounded
from rowjit.torch._fuse.refusal import Place, Refusal
from rowjit.torch._fuse.rules import COMPOSITES, RULES, is_spelled, name_of, views

# What a trace depends on anyway.
_FACTS = {
    *("dtype", "device", "ndim", "dim", "ndimension", "element_size", "result_type"),
    *("is_floating_point", "is_complex", "is_cuda", "is_cpu", "is_meta", "is_nested", "layout"),
}
_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}


class _Activity(threading.local):
    is_tracing = False


# Fused code within traced code runs as it was written.
activity = _Activity()

# PyTorch logs a fake operation's error as well as raising it, and a probe expects some to fail.
logging.getLogger(FakeTensor.__module__).addFilter(lambda _: not activity.is_tracing)


class Traced(NamedTuple):
    value: Value
    example: Tensor  # a fake, with the dtype and strides that PyTorch gives it
    version: int


class Tracer(TorchFunctionMode):
    def __init__(self, device: torch.device | None = None) -> None:
        """All fakes are on `device`, if there is one."""
        super().__init__()
        self.equalities: list[tuple[Dim, Dim]] = []
        self.permutes = False
        self.reachable: set[int] = set()  # the ids of the tensors that may be inputs
        self.inputs: dict[int, Traced] = {}  # and of those that are
        self._device = device
        self._fakes = FakeTensorMode(allow_fallback_kernels=False)
        self._traced: dict[int, tuple[Tensor, Traced]] = {}
        self.values: list[Value] = []
        self._refusal: Refusal | None = None

    def fake(self, tensor: Tensor) -> Tensor:
        shape, strides = tensor.shape, tensor.stride()
        device = self._device or tensor.device
        with _disable_current_modes(), torch.inference_mode(False), self._fakes:
            return torch.empty_strided(shape, strides, dtype=tensor.dtype, device=device)

    def _add_input(self, tensor: Tensor) -> None:
        with torch._C.DisableTorchFunction():
            if tensor.layout is not torch.strided or tensor.is_nested:
                raise Refusal("is given a sparse or nested tensor")
            # Only an argument can be expected to grow along an axis of size 1.
            may_grow = isinstance(tensor, FakeTensor) and tensor.fake_mode is self._fakes
            example = tensor if may_grow else self.fake(tensor)
            dims = tuple((Axis(size),) if may_grow or size != 1 else () for size in example.shape)
            self.permutes |= not example.is_contiguous()
        traced = Traced(Value(Node("input", dtype=example.dtype, dims=dims), dims), example, 0)
        self.inputs[id(tensor)] = traced
        self.values.append(traced.value)
        self._traced[id(tensor)] = tensor, traced

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.callback(setattr, activity, "is_tracing", activity.is_tracing)
            activity.is_tracing = True
            for context in (_disable_current_modes, lambda: torch.inference_mode(False)):
                stack.enter_context(context())
            stack.enter_context(torch.enable_grad())
            stack.enter_context(_set_fwd_grad_enabled(True))
            with self._fakes, self:
                yield
        # The code may have caught it, and gone another way than it does with real tensors.
        if self._refusal is not None:
            raise self._refusal

    def has_made(self, tensor: Tensor) -> bool:
        return id(tensor) in self._traced and id(tensor) not in self.inputs

    def traced(self, tensor: Tensor) -> Traced:
        if id(tensor) not in self._traced:
            if id(tensor) not in self.reachable:
                raise Refusal("uses a tensor of unknown origin; pass that as an argument")
            self._add_input(tensor)
        _, traced = self._traced[id(tensor)]
        if traced.example._version != traced.version:
            raise Refusal("uses a tensor that was changed in place through another view")
        return traced

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        place = Place.of_caller(name_of(func))
        try:
            return self._call(func, place, args, kwargs or {})
        except Refusal as refusal:
            refusal.place = place
            self._refusal = refusal
            raise refusal.with_traceback(None) from None

    def _call(self, func: Any, place: Place, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = place.operation
        if name in _FACTS:
            with torch._C.DisableTorchFunction():
                return func(*_map(self._example, args), **kwargs)
        if name in ("shape", "size", "numel", "nelement", "len"):
            return self._sizes(name, *args, **kwargs)
        is_in_place = bool(kwargs.get("inplace")) or (name[-1] == "_" and name[0] != "_")
        name = name.removesuffix("_") if is_in_place else name
        has_tensors = any(isinstance(each, Tensor) for each in tree_leaves((args, kwargs)))
        if has_tensors and not is_spelled(name):
            raise Refusal(_why_not(name))
        if has_tensors and not torch._C._is_fwd_grad_enabled():
            is_inference = torch.is_inference_mode_enabled()
            within = "inference_mode; use no_grad" if is_inference else "an autograd.Function"
            raise Refusal(f"is within {within}")

        with torch._C.DisableTorchFunction():
            examples, example_options = _map(self._example, (args, kwargs))
            values, options = _map(self._value, (args, kwargs))
            try:
                # Unlike `data`, it shares the count of changes in place.
                result = (Tensor.detach if name == "data" else func)(*examples, **example_options)
            except (DataDependentOutputException, DynamicOutputShapeException):
                raise Refusal("gives a shape that depends on a tensor's values") from None
        tensors = [each for each in tree_leaves(result) if isinstance(each, Tensor)]
        if not tensors:
            return result
        if not is_spelled(name):
            raise Refusal(_why_not(name))
        if name == "to" and tensors[0].device != examples[0].device:
            raise Refusal("moves a tensor to another device")
        if examples and result is examples[0] and not is_in_place:
            return args[0]

        if func is Tensor.where:
            names = ("input", "condition", "other")
            values, options = (), options | dict(zip(names, values, strict=False))
        # Autocast widens the operands of some functions, and not only their result.
        widens = tensors[0].dtype is torch.float32 and autocast_state() is not None
        if name in COMPOSITES:
            with self:
                args, kwargs = _map(_widened, (args, kwargs)) if widens else (args, kwargs)
                composed = _invoke(COMPOSITES[name], args, kwargs)
            found = self.traced(composed).value
        else:
            values, options = _map(_widened, (values, options)) if widens else (values, options)
            found = _invoke(RULES[name], values, options)
        if not tensors[0].is_floating_point() and any(map(_is_huge, tree_leaves(examples))):
            raise Refusal("is given an integer past 2**53")
        self.permutes |= name in views.PERMUTING
        for value, example in zip(
            found if isinstance(found, list) else [found], tensors, strict=True
        ):
            self._define(value, example, place, is_in_place)
        return result

    def _define(self, value: Value, example: Tensor, place: Place, is_in_place: bool) -> None:
        if tuple(map(size_of, value.dims)) != example.shape:
            raise Refusal("cannot be fused for tensors of these shapes")
        value = rounded(value, example.dtype)
        if not torch.is_grad_enabled() and example.is_floating_point():
            if is_in_place:
                raise Refusal("changes a tensor in place and hides that from autograd")
            value = detached(value)
        for node in in_order([value.node]):
            node.place = node.place or place
        if is_in_place and any(each.example._version != 0 for each in self.inputs.values()):
            raise Refusal("changes an input in place")
        self.values.append(value)
        self._traced[id(example)] = example, Traced(value, example, example._version)

    def _sizes(self, name: str, input: Tensor, dim: int | None = None) -> Any:
        dims = self.traced(input).value.dims
        if name == "len":
            return fix(dims[0])
        if name in ("numel", "nelement"):
            return Length(merged(dims), self.equalities)
        lengths = torch.Size([Length(each, self.equalities) for each in dims])  # type: ignore[misc]
        return lengths if dim is None else lengths[dim]

    def _example(self, argument: Any) -> Any:
        if isinstance(argument, Length):
            return size_of(argument.dim)
        return self.traced(argument).example if isinstance(argument, Tensor) else argument

    def _value(self, argument: Any) -> Any:
        if not isinstance(argument, Tensor):
            return argument
        value = self.traced(argument).value
        if value.dtype not in DTYPE_NAMES:
            raise Refusal(f"is given {value.dtype}, which rowjit does not have")
        return value


def _map(function: Callable[[Any], Any], tree: Any) -> Any:
    """As `tree_map`, which does not look into a torch.Size or a slice."""

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, slice):
            return slice(*map(function, (leaf.start, leaf.stop, leaf.step)))
        return tuple(map(function, leaf)) if isinstance(leaf, torch.Size) else function(leaf)

    return tree_map(convert, tree, is_leaf=lambda each: isinstance(each, torch.Size))


def _widened(operand: Any) -> Any:
    if isinstance(operand, Value) and operand.dtype.is_floating_point:
        return rounded(operand, torch.float32)
    return (
        operand.float() if isinstance(operand, Tensor) and operand.is_floating_point() else operand
    )


def _is_huge(number: object) -> bool:
    return isinstance(number, int) and abs(number) >= 2**53


def _invoke(rule: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    options = {
        _KEYWORDS.get(name, name): each
        for name, each in kwargs.items()
        if each is not None and name != "inplace"
    }
    try:
        if "out" in options:
            raise TypeError("it has out=")
        inspect.signature(rule).bind(*args, **options)
        return rule(*args, **options)
    except (TypeError, IndexError, ZeroDivisionError) as error:
        raise Refusal(f"cannot be fused with these arguments: {error}") from None


def _why_not(name: str) -> str:
    if name in (
        "__bool__",
        "__int__",
        "__float__",
        "item",
        "tolist",
        "numpy",
        "index",
        "equal",
        "is_nonzero",
    ):
        return "needs a tensor's values on the host; `torch.where` chooses within a kernel"
    if name in ("matmul", "rmatmul", "linear", "mm", "bmm", "addmm", "einsum"):
        return "is a matrix product; fuse the work before or after it"
    return "has no form in a formula"
