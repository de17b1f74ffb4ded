"""What a patched model names if rowjit 0.2 pickled it. The modules of that release import these."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from rowjit.torch._norm import RMS_NORM, norm
from rowjit.torch._subclass import own_forward


def _rms_norm(x: Tensor, weight: Tensor, **operands: Any) -> Tensor:
    y: Tensor = norm(RMS_NORM, {"x": x, "weight": weight, **operands}, weight.shape)
    return y


class LlamaStyleRMSNorm(nn.Module):
    weight: Tensor
    variance_epsilon: float

    def forward(self, hidden_states: Tensor) -> Tensor:
        x, weight, eps = hidden_states, self.weight, self.variance_epsilon
        dtype = torch.promote_types(x.dtype, weight.dtype)
        return _rms_norm(x, weight, eps=eps, round_before_weight=True, y=dtype)


class GemmaStyleRMSNorm(nn.Module):
    weight: Tensor
    eps: float

    def forward(self, x: Tensor) -> Tensor:
        return _rms_norm(x, self.weight, eps=self.eps, weight_offset=1.0)


def forward_without_logits(
    model: Any, original: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """The model's `forward` is an attribute that binds this to it."""
    # That module imports the one that has to import this.
    from rowjit.torch._without_logits import run_on_stand_in, wants_only_loss

    if not model.training or not wants_only_loss(kwargs):
        return original(*args, **kwargs)
    return run_on_stand_in(own_forward(model), model, "lm_head", *args, **kwargs)


def drop_saved_forward(module: nn.Module) -> None:
    if getattr(vars(module).get("forward"), "func", None) is forward_without_logits:
        del module.forward
