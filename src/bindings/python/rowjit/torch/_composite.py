"""An operator that is more than one launch, with a backward of its own.

Its definition is a function of a `Launch` and the arguments in its schema. It allocates its
outputs, launches, and returns them as a list.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from rowjit import _native
from rowjit._native import is_plain_call
from rowjit.torch._context import plain_apply, refuse_other_derivatives
from rowjit.torch._operation import BUILT_IN
from rowjit.torch._operator import Call, Gradients, Operator, Outputs
from rowjit.torch._schema import Schema

# Takes the id of an operation and all its operands by name, with a tensor for each output.
Launch = Callable[[str, dict[str, object]], None]

# Takes autograd's context, the arguments and the outputs.
Save = Callable[[Any, Sequence[Any], Outputs], None]

# Takes the context and the gradient of each differentiable output, of which one at least is not
# None. Returns those of the first arguments.
Differentiate = Callable[..., Gradients]


def _launch(op: str, operands: dict[str, object]) -> None:
    if op in BUILT_IN:
        BUILT_IN[op].run(operands)
    else:
        # A formula that is only ever launched from here needs no operator of its own.
        _native.Operation.with_id(op).run(operands, False)


def skip_launch(op: str, operands: dict[str, object]) -> None:
    """Stands in for a launch while the tensors are fake or meta."""


class Composite(Operator):
    def __init__(self, name: str, parameters: str, definition: Call) -> None:
        self.name = name
        self.eager: Call = partial(definition, _launch)
        schema = Schema(name, parameters, lambda arguments: False)
        super().__init__(name, schema, self.eager, partial(definition, skip_launch))

    def __call__(self, *arguments: Any) -> Outputs:
        if not is_compiling() and is_plain_call(arguments):
            return self.eager(*arguments)
        return self.dispatch(*arguments)


def differentiable(
    forward: Composite, save: Save, differentiate: Differentiate, count: int = 1
) -> Call:
    """Returns a function of the arguments of `forward`, with gradients for `count` outputs."""

    def setup_context(ctx: Any, inputs: Sequence[Any], output: Outputs) -> None:
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*output[count:])
        save(ctx, inputs, output)

    def gradients(ctx: Any, upstream: Gradients) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError(
                f"{forward.name}: rowjit does not support double backward (create_graph=True)"
            )
        needs = ctx.needs_input_grad
        if all(each is None for each in upstream[:count]):
            return (None,) * len(needs)
        found = differentiate(ctx, *upstream[:count])
        if any(needs[len(found) :]):
            raise NotImplementedError(f"{forward.name}: an input needs a gradient, and has none")
        return (*found, *[None] * (len(needs) - len(found)))

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *arguments: Any) -> Outputs:
            outputs = tuple(forward.eager(*arguments))
            setup_context(ctx, arguments, outputs)
            return outputs

        @staticmethod
        def backward(ctx: Any, *upstream: Tensor | None) -> Gradients:
            return gradients(ctx, upstream)

    forward.registered.register_autograd(gradients, setup_context=setup_context)
    recorded: Call = plain_apply(Function)

    def call(*arguments: Any) -> Outputs:
        if not is_compiling() and is_plain_call(arguments):
            return recorded(*arguments)
        refuse_other_derivatives(forward.name, arguments)
        return forward.dispatch(*arguments)

    return call
