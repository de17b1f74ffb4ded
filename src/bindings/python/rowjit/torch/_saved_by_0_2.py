"""What a patched model names if rowjit 0.2 pickled it. The modules of that release import these."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from rowjit.torch._norm import RMS_NORM, norm
from rowjit.torch._unformed_logits import warn_of_logits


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
    model: Any, _original: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """The model holds this as its `forward`, until its first call puts today's patch there."""
    from rowjit.torch._patch import patch

    if getattr(vars(model).get("forward"), "func", None) is forward_without_logits:
        del model.forward
        patch(model, keep_logits=False)
        return model.forward(*args, **kwargs)
    if "forward" in vars(model):
        warn_of_logits("the model's forward has been wrapped or overridden")
    return type(model).forward(model, *args, **kwargs)
