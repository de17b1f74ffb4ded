"""The next-token loss of a Hugging Face model, with the conventions of transformers."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rowjit.torch._cross_entropy import cross_entropy
from rowjit.torch._dtensor import is_distributed
from rowjit.torch._originals import is_original
from rowjit.torch._rewrite.source import innermost
from rowjit.torch._saved_by_0_2 import forward_without_logits  # noqa: F401


def next_token_loss(
    loss_of: Callable[..., Tensor],
    device: torch.device,
    labels: Tensor,
    num_items_in_batch: Tensor | int | None = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **_: object,
) -> Tensor:
    if shift_labels is None:
        shift_labels = nn.functional.pad(labels[..., 1:], (0, 1), value=ignore_index)
    target = shift_labels.reshape(-1).to(device)
    if num_items_in_batch is None:
        return loss_of(target, ignore_index=ignore_index)
    if isinstance(num_items_in_batch, Tensor):
        num_items_in_batch = num_items_in_batch.to(device)
    return loss_of(target, ignore_index=ignore_index, reduction="sum") / num_items_in_batch


def causal_lm_loss(
    logits: Tensor, labels: Tensor, vocab_size: int, *args: Any, **kwargs: Any
) -> Tensor:
    if is_distributed(logits):
        # PyTorch's own loss can leave the classes split, where rowjit's would gather them.
        from transformers.loss.loss_utils import ForCausalLMLoss

        loss: Tensor = ForCausalLMLoss(logits, labels, vocab_size, *args, **kwargs)
        return loss
    # transformers takes the loss in float32, whatever the model has.
    logits = logits.float() if logits.dtype is torch.float64 else logits
    loss_of = partial(cross_entropy, logits.reshape(-1, vocab_size), dtype=torch.float32)
    return next_token_loss(loss_of, logits.device, labels, *args, **kwargs)


def has_fused_loss(module: nn.Module) -> bool:
    return vars(module).get("_loss_function") is causal_lm_loss


def is_language_model(module: nn.Module) -> bool:
    """One of transformers, with a head that gives logits."""
    getter = getattr(type(module), "get_output_embeddings", None)
    return getter is not None and getter(module) is not None


def why_loss_stays(model: Any) -> str | None:
    """None if `causal_lm_loss` can take the place of the model's loss function."""
    forwards = [vars(each)["forward"] for each in type(model).__mro__ if "forward" in vars(each)]
    codes = filter(None, (getattr(innermost(each), "__code__", None) for each in forwards))
    if not any("loss_function" in code.co_names for code in codes):
        return "the model's forward does not call it"
    getter = getattr(getattr(type(model), "loss_function", None), "fget", None)
    losses = "transformers.loss.loss_utils"
    is_usual = (
        is_original(getter, "transformers.modeling_utils", "PreTrainedModel.loss_function")
        and is_original(model.loss_function, losses, "ForCausalLMLoss")
        and is_original(sys.modules[losses].fixed_cross_entropy, losses, "fixed_cross_entropy")
    )
    return None if is_usual else "it is not the causal loss of transformers"
