"""Swaps the norms and the loss of a Hugging Face model."""

from functools import partial, update_wrapper
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from rowjit import _native
from rowjit.torch._causal_lm import causal_lm_loss, forward_without_logits
from rowjit.torch._modules import LayerNorm
from rowjit.torch._norm import normalize


def _rms_norm(
    x: Tensor,
    weight: Tensor,
    eps: float,
    dtype: torch.dtype,
    weight_offset: float = 0.0,
    round_before_weight: bool = False,
) -> Tensor:
    """Gives `dtype` whatever autocast says, as the models' own norms do."""
    shape = weight.shape
    if not is_compiling() and dtype is x.dtype:
        y = _native.try_norm(
            "rms_norm", x, shape, weight, None, None, eps, weight_offset, round_before_weight, False
        )
        if isinstance(y, Tensor):
            return y
    return normalize(
        "rms_norm",
        x,
        shape,
        weight,
        bias=None,
        residual=None,
        eps=eps,
        dtype=dtype,
        weight_offset=weight_offset,
        round_before_weight=round_before_weight,
    )[0]


class LlamaStyleRMSNorm(nn.Module):
    """Rounds to the input's dtype, and then multiplies by the weight."""

    weight: Tensor
    variance_epsilon: float

    def forward(self, hidden_states: Tensor) -> Tensor:
        x, weight = hidden_states, self.weight
        dtype = torch.promote_types(x.dtype, weight.dtype)
        return _rms_norm(x, weight, self.variance_epsilon, dtype, round_before_weight=True)


class GemmaStyleRMSNorm(nn.Module):
    """Multiplies by 1 + weight in float32, and rounds once."""

    weight: Tensor
    eps: float

    def forward(self, x: Tensor) -> Tensor:
        return _rms_norm(x, self.weight, self.eps, x.dtype, weight_offset=1.0)


# For each model type: the name of its norm's class, and the class that rounds in the same way.
_NORMS: dict[str, tuple[str, type[nn.Module]]] = {
    "llama": ("LlamaRMSNorm", LlamaStyleRMSNorm),
    "qwen2": ("Qwen2RMSNorm", LlamaStyleRMSNorm),
    "qwen3": ("Qwen3RMSNorm", LlamaStyleRMSNorm),
    "gemma": ("GemmaRMSNorm", GemmaStyleRMSNorm),
    "gemma2": ("Gemma2RMSNorm", GemmaStyleRMSNorm),
    "gemma3_text": ("Gemma3RMSNorm", GemmaStyleRMSNorm),
    "gpt2": ("LayerNorm", LayerNorm),
}


def patch(model: nn.Module, *, keep_logits: bool = True) -> dict[str, str]:
    """Makes a Llama, Qwen, Gemma or GPT-2 model from transformers use rowjit, in place.

    Without `keep_logits`, a call with labels in training mode computes its loss in chunks and
    returns no logits. Returns the name of each part that changed, with what now computes it.
    """
    model_type = getattr(getattr(model, "config", None), "model_type", None)
    if model_type not in _NORMS:
        raise ValueError(
            f"patch: {type(model).__name__} has the model type {model_type!r}; "
            f"it must be one of {', '.join(_NORMS)}"
        )
    class_name, replacement = _NORMS[model_type]
    norms = {
        name: module
        for name, module in model.named_modules()
        if type(module).__name__ == class_name and type(module) is not replacement
    }
    for name, module in norms.items():
        if "forward" in vars(module):
            raise ValueError(f"patch: {name} has a wrapped forward; patch before wrapping it")

    changes = _patch_loss(model, keep_logits)
    for name, module in norms.items():
        # The module stays the same object, with its parameters and hooks.
        module.__class__ = replacement
        changes[name] = replacement.__name__
    return changes


def _patch_loss(model: Any, keep_logits: bool) -> dict[str, str]:
    is_language_model = any(
        base.__name__.endswith(("ForCausalLM", "LMHeadModel"))
        and "transformers." in base.__module__
        for base in type(model).__mro__
    )
    if not is_language_model:
        if not keep_logits:
            raise ValueError(
                f"patch: keep_logits=False needs a language model, not {type(model).__name__}"
            )
        return {}

    changes = {}
    if model.loss_function is not causal_lm_loss:
        model.loss_function = causal_lm_loss
        changes["loss_function"] = "cross_entropy"
    if not keep_logits and getattr(model.forward, "func", None) is not forward_without_logits:
        # Trainer and generate read the signature of forward, which update_wrapper keeps.
        forward = partial(forward_without_logits, model, model.forward)
        model.forward = update_wrapper(forward, model.forward)
        changes["forward"] = "linear_cross_entropy"
    return changes
