"""Several linear layers of one input, as one node of autograd's graph.

Each product of the backward then adds to the input's gradient as it is formed, which saves a pass
over that for every layer but the first.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from rowjit.torch._context import autocast_dtype, has_function_mode, is_transformed, plain_apply
from rowjit.torch._fuse.checks import has_hooks
from rowjit.torch._fuse.function import is_being_traced
from rowjit.torch._originals import is_original
from rowjit.torch._recompute import Recipe, recipe_of, recomputed

_linear = nn.functional.linear
_FORWARD = (
    nn.Linear.forward
    if is_original(nn.Linear.forward, nn.Linear.__module__, "Linear.forward")
    else None
)


class Projections(torch.autograd.Function):
    """With a recipe, it keeps that in place of x."""

    @staticmethod
    def forward(ctx: Any, recipe: Recipe | None, x: Tensor, *parameters: Any) -> tuple[Tensor, ...]:
        weights, biases = parameters[::2], parameters[1::2]
        kept = [] if not any(ctx.needs_input_grad[2::2]) else recipe.sources if recipe else [x]
        ctx.set_materialize_grads(False)
        ctx.shape, ctx.work_out = x.shape, recipe and recipe.work_out
        ctx.save_for_backward(*weights, *kept)
        # With a bias the result is a view, which autograd would not let anyone change in place.
        return tuple(
            [
                _linear(x, weight) if bias is None else _linear(x, weight, bias).detach()
                for weight, bias in zip(weights, biases, strict=True)
            ]
        )

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> Any:
        saved, needs = ctx.saved_tensors, ctx.needs_input_grad
        given = [(i, dy.flatten(0, -2)) for i, dy in enumerate(upstream) if dy is not None]
        gradients: list[Tensor | None] = [None] * len(needs)
        if needs[1] and given:
            (first, dy), *others = given
            dx = dy.mm(saved[first])
            for index, dy in others:
                dx.addmm_(dy, saved[index])
            gradients[1] = dx.view(ctx.shape)
        if given and (kept := saved[len(upstream) :]):
            x = ctx.work_out(kept, gradients[1]) if ctx.work_out else kept[0]
            rows = x.flatten(0, -2)
        for index, dy in given:
            if needs[2 + 2 * index]:
                gradients[2 + 2 * index] = dy.t().mm(rows)
            if needs[3 + 2 * index]:
                gradients[3 + 2 * index] = dy.sum(0)
        return tuple(gradients)


_apply: Callable[..., Sequence[Tensor]] = plain_apply(Projections)


def _parameters_of(layers: Sequence[Any], dtype: torch.dtype) -> list[Tensor | None]:
    """Empty unless calling the layers would do nothing but multiply by these."""
    found: list[Tensor | None] = []
    for layer in layers:
        if type(layer) is not nn.Linear or "forward" in layer.__dict__ or has_hooks(layer):
            return []
        own = layer._parameters
        weight, bias = own.get("weight"), own.get("bias", False)
        if (
            type(weight) is not nn.Parameter
            or weight.dtype is not dtype
            or layer._compiled_call_impl
        ):
            return []
        if bias is not None and (type(bias) is not nn.Parameter or bias.dtype is not dtype):
            return []
        found += weight, bias
    return found if nn.Linear.forward is _FORWARD and nn.functional.linear is _linear else []


def project(saves_memory: bool, x: Any, *layers: Any) -> Sequence[Tensor]:
    """What each layer gives for x. If it `saves_memory`, they keep the recipe of x, and not x."""
    if (
        is_being_traced()
        or type(x) is not Tensor
        or not (x.requires_grad and torch.is_grad_enabled())
    ):
        return [layer(x) for layer in layers]
    recipe = recipe_of(x) if saves_memory else None
    if (recipe or len(layers) > 1) and x.dim() > 1 and autocast_dtype(x) in (None, x.dtype):
        parameters = _parameters_of(layers, x.dtype)
        if (
            parameters
            and x.is_floating_point()
            and not is_transformed()
            and not has_function_mode()
        ):
            return _apply(recipe, x, *parameters)
    with recomputed(x) if recipe else nullcontext():
        return [layer(x) for layer in layers]
