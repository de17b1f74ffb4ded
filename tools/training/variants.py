"""The ways to train a model. Some change transformers itself, so each needs its own process."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

import rowjit.torch
from training.models import Workload, make_model

# Makes the model, as a function from tokens to their loss, and gives the module too.
Variant = Callable[[Workload], tuple[Any, Callable[[Tensor], Tensor]]]


def _with_loss(model: Any, **options: Any) -> tuple[Any, Callable[[Tensor], Tensor]]:
    return model, lambda tokens: model(input_ids=tokens, labels=tokens, **options).loss


def _unpatched(workload: Workload) -> Any:
    return _with_loss(make_model(workload))


def _patched(workload: Workload, keep_logits: bool) -> Any:
    model = make_model(workload)
    rowjit.torch.patch(model, keep_logits=keep_logits)
    return _with_loss(model)


def _compiled(workload: Workload) -> Any:
    model = make_model(workload)
    for layer in model.model.layers:
        layer.compile(dynamic=False)
    model.model.norm.compile(dynamic=False)
    model.loss_function = torch.compile(model.loss_function, dynamic=False)
    return _with_loss(model)


def _apply_liger(workload: Workload, fuses_head: bool) -> None:
    liger = importlib.import_module("liger_kernel.transformers")
    apply = getattr(liger, "apply_liger_kernel_to_" + workload.model_type)
    apply(fused_linear_cross_entropy=fuses_head)


def _liger_with_logits(workload: Workload) -> Any:
    """With its own switch for this loss, transformers would first widen the logits."""
    _apply_liger(workload, fuses_head=False)
    loss = importlib.import_module("liger_kernel.transformers").LigerCrossEntropyLoss()

    def of_logits(logits: Tensor, labels: Tensor, *_: Any, **__: Any) -> Any:
        following = torch.nn.functional.pad(labels[:, 1:], (0, 1), value=-100)
        return loss(logits.flatten(0, 1), following.flatten())

    model = make_model(workload)
    model.loss_function = of_logits
    return _with_loss(model)


def _liger_without_logits(workload: Workload, chunk_rows: int | None) -> Any:
    _apply_liger(workload, fuses_head=True)
    if chunk_rows is None:
        return _with_loss(make_model(workload))
    # It gives a chunk this many times the elements of the hidden states, and rounds that up.
    rows, sizes = workload.batch * workload.tokens, workload.sizes
    budget = -(-chunk_rows * sizes["vocab_size"] // (rows * sizes["hidden_size"]))
    return _with_loss(make_model(workload), chunk_mem_const=budget)


OURS: dict[str, Variant] = {
    "patch": partial(_patched, keep_logits=True),
    "patch, no logits": partial(_patched, keep_logits=False),
}
PEERS: dict[str, Variant] = {
    "unpatched": _unpatched,
    "torch.compile": _compiled,
    "Liger": _liger_with_logits,
    "Liger, no logits": partial(_liger_without_logits, chunk_rows=None),
    "Liger, no logits, large chunks": partial(_liger_without_logits, chunk_rows=2048),
}
VARIANTS = PEERS | OURS
