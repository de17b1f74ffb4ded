"""The experts of a mixture, for modules that follow the experts interface of transformers.

The matrix products are PyTorch's grouped ones. Around them, one kernel each gathers the rows, gates
and weights them, and adds up each token's.
"""

import functools
import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from rowjit.torch._context import is_transformed
from rowjit.torch._formula import Formula, formula
from rowjit.torch._fuse.function import is_being_traced
from rowjit.torch._recompute import offer_recipe, recomputed
from rowjit.torch._rewrite.probe import probe
from rowjit.torch._rewrite.site import Site

_INTERFACE = "transformers.integrations.moe"
_ARGUMENTS = ("hidden_states", "top_k_index", "top_k_weights")
_ORDINARY = (Tensor, nn.Parameter, type(None))
_MOST_EXPERTS_OF_TOKEN = 32


@functools.cache
def _gathering() -> Formula:
    return formula("in x[tokens, cols], token[slots]: i64\nout y = x[token]", "dispatch")


@functools.cache
def _summing(count: int) -> Formula:
    text = f"in x[slots, cols], slot[tokens, {count}]: i64\n"
    return formula(text + "out y = sum_entries(where(slot >= 0, x[slot], 0))", "combine")


class Routing(torch.autograd.Function):
    """From tokens to their slots, or back. Each is the other's backward."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, token: Tensor, slot: Tensor, is_outward: bool) -> Tensor:
        ctx.save_for_backward(token, slot)
        ctx.is_outward = is_outward
        if is_outward:
            return _gathered(x.detach(), token)
        total: Tensor = _summing(slot.shape[1])(x=x.detach(), slot=slot)
        return total

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        return _route(upstream, *ctx.saved_tensors, not ctx.is_outward), None, None, None


def _gathered(x: Tensor, token: Tensor) -> Tensor:
    rows: Tensor = _gathering()(x=x, token=token)
    return rows


_route: Callable[..., Tensor] = Routing.apply


def _gate(self: Any, projected: Tensor) -> Tensor:
    gated: Tensor = self._apply_gate(projected) if self.has_gate else self.act_fn(projected)
    return gated


def _weighted_gate(self: Any, projected: Tensor, weight: Tensor) -> Tensor:
    """Weighting before the second product leaves the backward no need of that one's result."""
    return (_gate(self, projected).float() * weight.float().unsqueeze(-1)).to(projected.dtype)


def follows_interface(forward: Any) -> bool:
    return getattr(forward, "__globals__", {}).get("__name__") == _INTERFACE


def prove_gate(module: nn.Module) -> None:
    """Raises a Refusal unless the module's gate can be traced."""
    probe(_gate, 1, [module])


def _is_grouped(module: Any) -> bool:
    interface = sys.modules[_INTERFACE]
    chosen = interface.ALL_EXPERTS_FUNCTIONS.get(module.config._experts_implementation)
    return chosen is interface.grouped_mm_experts_forward


def _product(module: Any, rows: Tensor, name: str, ends: Tensor, saves_memory: bool) -> Tensor:
    weights = getattr(module, name)
    with recomputed(rows) if saves_memory else nullcontext():
        matrices = weights if module.is_transposed else weights.mT
        return nn.functional.grouped_mm(rows.to(weights.dtype), matrices, offs=ends)


def _experts(
    module: Any, gate: Site, saves_memory: bool, x: Tensor, chosen: Tensor, weights: Tensor
) -> Tensor:
    # An expert that another rank has is named by their count. Its slots come last, and are skipped.
    count, is_local = module.num_experts, chosen < module.num_experts
    experts, order = chosen.flatten().sort(stable=True)
    ends = torch.searchsorted(experts, torch.arange(1, count + 1, device=x.device), out_int32=True)
    places = torch.arange(len(order), device=x.device)
    slot = torch.empty_like(order).scatter_(0, order, places).view_as(chosen).where(is_local, -1)
    token, weights = order // chosen.shape[1], weights.where(is_local, 0)

    rows = _route(x, token, slot, True)
    if saves_memory:
        offer_recipe(rows, lambda sources, _: _gathered(*sources), (x, token))
    first = "gate_up_proj" if module.has_gate else "up_proj"
    projected = _product(module, rows, first, ends, saves_memory)
    del rows
    if module.has_bias:
        bias = nn.functional.embedding(
            experts.clamp(max=count - 1), getattr(module, first + "_bias")
        )
        projected = projected + bias.where((experts < count).unsqueeze(-1), 0).to(projected.dtype)
    gated = gate(module, projected, weights.flatten().gather(0, order))
    total = _route(_product(module, gated, "down_proj", ends, saves_memory), token, slot, False)
    if module.has_bias:
        shares = weights.new_zeros(len(x), count).scatter_add(
            1, chosen.clamp(max=count - 1), weights
        )
        total = total + shares.to(module.down_proj_bias.dtype) @ module.down_proj_bias
    return total.to(x.dtype)


@functools.cache
def experts_forward(otherwise: Callable[..., Tensor], saves_memory: bool) -> Callable[..., Tensor]:
    """It runs `otherwise` unless the model has chosen grouped products."""
    gate = Site(_weighted_gate, "expert_gate", saves_memory)

    def forward(self: Any, /, *args: Any, **kwargs: Any) -> Tensor:
        given = (*args, *(kwargs[name] for name in _ARGUMENTS[len(args) :] if name in kwargs))
        if (
            is_being_traced()
            or not len(given) == len(args) + len(kwargs) == 3
            or not _is_grouped(self)
            or any(type(e) not in _ORDINARY for e in (*given, *self._parameters.values()))
            or is_transformed()
            or not 1 <= given[1].shape[-1] <= _MOST_EXPERTS_OF_TOKEN
        ):
            return otherwise(self, *args, **kwargs)
        return _experts(self, gate, saves_memory and torch.is_grad_enabled(), *given)

    return forward
