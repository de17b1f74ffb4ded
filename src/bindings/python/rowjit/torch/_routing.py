"""route and combine_experts: the two ends of a mixture of experts."""

from typing import Literal

import torch
from torch import Tensor

from rowjit.torch._operand import columns_of
from rowjit.torch._operation import BUILT_IN


def route(
    logits: Tensor,
    k: int,
    *,
    score: Literal["softmax", "sigmoid"] = "softmax",
    score_after: bool = False,
    normalize: bool = False,
    scale: float = 1.0,
    bias: Tensor | None = None,
    groups: int | None = None,
    top_groups: int | None = None,
    group_max: bool = False,
    valid: Tensor | None = None,
    index_dtype: torch.dtype = torch.int64,
) -> torch.return_types.topk:
    """Each row's `k` best experts as `indices`, and their float32 weights as `values`.

    `bias` and the groups bear on which experts are chosen, and not on their weights.
    """
    if score not in ("softmax", "sigmoid"):
        raise ValueError(f"route: score is {score!r}; it must be 'softmax' or 'sigmoid'")
    weights, experts = BUILT_IN["route"].call(
        {
            "logits": logits,
            "k": k,
            # It only chooses, so it has no gradient even where a model holds it as a parameter.
            "bias": bias.detach() if isinstance(bias, Tensor) and bias.requires_grad else bias,
            "sigmoid": score == "sigmoid",
            "score_after": score_after,
            "normalize": normalize,
            "scale": scale,
            "groups": groups,
            "top_groups": top_groups,
            "group_max": group_max,
            "valid": valid,
            "weights": torch.float32,
            "experts": index_dtype,
        }
    )
    return torch.return_types.topk((weights, experts))


def combine_experts(input: Tensor, slot: Tensor, weight: Tensor) -> Tensor:
    """`(weight[..., None] * input[slot]).sum(-2)`, to which a negative slot adds nothing."""
    k = columns_of("combine_experts", "slot", slot)
    return BUILT_IN["combine_experts"].call({"x": input, "k": k, "slot": slot, "weight": weight})[0]
