"""Makes one definition of an operation serve eager calls, autograd and torch.compile.

A definition is a function of a `Launch` and the arguments in its schema. It allocates its outputs,
launches, and returns them as a list. Eager calls run it directly, because the dispatcher would cost
more than the launch. The compiler sees it as the custom operator `torch.ops.rowjit.<name>`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from rowjit.torch._launch import launch_kernel, skip_launch

Outputs = Sequence[Tensor]
Gradients = Sequence[Tensor | None]
Call = Callable[..., Outputs]

# Takes autograd's context, the arguments and the outputs.
Save = Callable[[Any, Sequence[Any], Outputs], None]

# Takes the backward operator, the context, and the gradients of the outputs, of which any but not
# all may be None. Returns those of the first arguments.
Differentiate = Callable[[Call, Any, Gradients], Gradients]


def is_recorded(*tensors: Tensor | None) -> bool:
    """Whether autograd records an operation on these."""
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    return False


def result_dtype(x: Tensor) -> torch.dtype:
    """Of an operation that autocast runs in float32."""
    return torch.float32 if torch.is_autocast_enabled() else x.dtype


class Operator:
    def __init__(self, name: str, parameters: str, definition: Call) -> None:
        self.name = name
        self.eager: Call = partial(definition, launch_kernel)
        self.registered = torch.library.custom_op(
            f"rowjit::{name}", self.eager, mutates_args=(), schema=f"({parameters}) -> Tensor[]"
        )
        self.registered.register_fake(partial(definition, skip_launch))


def differentiable(
    forward: Operator, backward: Operator, save: Save, differentiate: Differentiate
) -> Call:
    """Returns a function of `is_recorded(...)` and then the arguments of `forward`."""

    def setup_context(ctx: Any, inputs: Sequence[Any], output: Outputs) -> None:
        ctx.set_materialize_grads(False)
        ctx.argument_count = len(inputs)
        save(ctx, inputs, output)

    def gradients(run: Call, ctx: Any, upstream: Gradients) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError(
                f"{forward.name}: rowjit does not support double backward (create_graph=True)"
            )
        has_upstream = any(gradient is not None for gradient in upstream)
        found = differentiate(run, ctx, upstream) if has_upstream else ()
        return (*found, *[None] * (ctx.argument_count - len(found)))

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *arguments: Any) -> Outputs:
            outputs = tuple(eager(*arguments))
            setup_context(ctx, arguments, outputs)
            return outputs

        @staticmethod
        def backward(ctx: Any, *upstream: Tensor | None) -> Gradients:
            return gradients(backward.eager, ctx, upstream)

        @staticmethod
        def jvp(ctx: Any, *tangents: Tensor | None) -> None:
            raise NotImplementedError(f"{forward.name}: rowjit does not support forward-mode AD")

    forward.registered.register_autograd(
        partial(gradients, backward.registered), setup_context=setup_context
    )
    eager: Call = forward.eager
    recorded: Call = Function.apply
    compiled: Call = getattr(torch.ops.rowjit, forward.name).default

    def call(is_recorded: bool, *arguments: Any) -> Outputs:
        if is_compiling():
            return compiled(*arguments)
        # A direct call would drop the tangent of a dual tensor without a word.
        if is_recorded or forward_ad._current_level >= 0:
            return recorded(*arguments)
        return eager(*arguments)

    return call


def undifferentiated(operator: Operator) -> Call:
    """Returns a function of the arguments of `operator`, which autograd does not record."""
    eager: Call = operator.eager
    compiled: Call = getattr(torch.ops.rowjit, operator.name).default

    def call(*arguments: Any) -> Outputs:
        if not is_compiling():
            return eager(*arguments)
        return compiled(
            *[each.detach() if isinstance(each, Tensor) else each for each in arguments]
        )

    return call
