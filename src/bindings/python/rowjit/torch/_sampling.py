"""sample, filtered_probabilities and verify_draft."""

from numbers import Integral
from typing import Any, NamedTuple, TypedDict, overload

import torch
from torch import Tensor
from typing_extensions import Unpack

from rowjit.torch._broadcast import expanded
from rowjit.torch._operand import columns_of
from rowjit.torch._operation import BUILT_IN
from rowjit.torch._topk import MAX_K


class Sampled(NamedTuple):
    """All but `token` are of the raw logits. `rank` counts those at least as large as its own."""

    token: Tensor
    logprob: Tensor
    rank: Tensor
    top_tokens: Tensor
    top_logprobs: Tensor


class Verified(NamedTuple):
    """`tokens` has the `accepted` ones of the draft, then one that was drawn, and then -1."""

    tokens: Tensor
    accepted: Tensor


class Adjustments(TypedDict, total=False):
    """The keywords that change the logits before the temperature does."""

    bias: Tensor | None
    mask: Tensor | None
    request: Tensor | None
    counts: Tensor | None
    prompt_mask: Tensor | None
    repetition_penalty: float | Tensor
    frequency_penalty: float | Tensor
    presence_penalty: float | Tensor


_ADJUSTMENTS = tuple(Adjustments.__annotations__)


def _numbers_or_rows(**parameters: Any) -> dict[str, Any]:
    return {
        f"row_{name}" if isinstance(value, Tensor) else name: value
        for name, value in parameters.items()
    }


def _signed(op: str, name: str, bits: int | Tensor) -> int | Tensor:
    if not isinstance(bits, Integral) or -(2**63) <= int(bits) < 2**63:
        return bits
    if not 0 <= int(bits) < 2**64:
        raise ValueError(f"{op}: {name} is {bits}; it must fit in 64 bits")
    return int(bits) - 2**64


def _noise(
    op: str, seed: int | Tensor | None, offset: int | Tensor, like: Tensor
) -> dict[str, Any]:
    if seed is None:
        seed = torch.randint(2**62, like.shape[:-1], device=like.device)
    return _numbers_or_rows(seed=_signed(op, "seed", seed), offset=_signed(op, "offset", offset))


def _adjusted(op: str, logits: Tensor, adjustments: Adjustments) -> dict[str, Any]:
    columns_of(op, "logits", logits)
    operands: dict[str, Any] = {"logits": logits}
    for name, value in adjustments.items():
        if name not in _ADJUSTMENTS:
            raise TypeError(f"{op}() got an unexpected keyword argument {name!r}")
        if name == "bias" and isinstance(value, Tensor):
            value = expanded(op, name, value, logits.shape)
        is_per_row = name.endswith("_penalty") and isinstance(value, Tensor)
        operands[f"row_{name}" if is_per_row else name] = value
    return operands


@overload
def sample(
    logits: Tensor,
    *,
    temperature: float | Tensor = 1.0,
    top_k: int | Tensor = 0,
    top_p: float | Tensor = 1.0,
    min_p: float | Tensor = 0.0,
    seed: int | Tensor | None = None,
    offset: int | Tensor = 0,
    joint: bool = False,
    logprobs: None = None,
    **adjustments: Unpack[Adjustments],
) -> Tensor: ...
@overload
def sample(
    logits: Tensor,
    *,
    temperature: float | Tensor = 1.0,
    top_k: int | Tensor = 0,
    top_p: float | Tensor = 1.0,
    min_p: float | Tensor = 0.0,
    seed: int | Tensor | None = None,
    offset: int | Tensor = 0,
    joint: bool = False,
    logprobs: int,
    **adjustments: Unpack[Adjustments],
) -> Sampled: ...
def sample(
    logits: Tensor,
    *,
    temperature: float | Tensor = 1.0,
    top_k: int | Tensor = 0,
    top_p: float | Tensor = 1.0,
    min_p: float | Tensor = 0.0,
    seed: int | Tensor | None = None,
    offset: int | Tensor = 0,
    joint: bool = False,
    logprobs: int | None = None,
    **adjustments: Unpack[Adjustments],
) -> Tensor | Sampled:
    """Draws a column of each row, or gives -1 if there is none to draw.

    A token depends only on its row, its seed and its offset. Without a seed, PyTorch's generator
    gives each row one. With `logprobs`, the result is a `Sampled` that has so many of the best.
    """
    operands = _adjusted("sample", logits, adjustments)
    operands.update(
        _numbers_or_rows(temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p)
    )
    operands.update(_noise("sample", seed, offset, logits))
    operands["joint"], operands["token"] = joint, torch.int64
    call = BUILT_IN["sample"].call_unrecorded
    if logprobs is None:
        return call(operands)[0]

    if not 0 <= logprobs <= (most := min(logits.shape[-1], MAX_K)):
        raise ValueError(f"sample: logprobs is {logprobs}; it must be from 0 to {most}")
    operands["logprob"], operands["rank"] = torch.float32, torch.int64
    if logprobs > 0:
        operands.update(top_n=logprobs, top_tokens=torch.int64, top_logprobs=torch.float32)
        return Sampled(*call(operands))
    token, logprob, rank = call(operands)
    none = (*token.shape, 0)
    return Sampled(token, logprob, rank, token.new_empty(none), logprob.new_empty(none))


def filtered_probabilities(
    logits: Tensor,
    *,
    temperature: float | Tensor = 1.0,
    top_k: int | Tensor = 0,
    top_p: float | Tensor = 1.0,
    min_p: float | Tensor = 0.0,
    joint: bool = False,
    **adjustments: Unpack[Adjustments],
) -> Tensor:
    """The distribution that `sample` draws from, in float32. No gradient."""
    operands = _adjusted("filtered_probabilities", logits, adjustments)
    operands.update(
        _numbers_or_rows(temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p)
    )
    operands["joint"], operands["probabilities"] = joint, torch.float32
    return BUILT_IN["sample"].call_unrecorded(operands)[0]


def verify_draft(
    target: Tensor,
    draft_tokens: Tensor,
    draft: Tensor | None = None,
    *,
    seed: int | Tensor | None = None,
    offset: int | Tensor = 0,
) -> Verified:
    """Accepts or replaces speculative tokens, so that they follow the `target` probabilities.

    `draft` has the probabilities that they were drawn from. Without it, they were certain.
    """
    steps = columns_of("verify_draft", "draft_tokens", draft_tokens)
    operands = _noise("verify_draft", seed, offset, draft_tokens)
    operands.update(target=target, steps=steps, draft_tokens=draft_tokens, draft=draft)
    operands.update(tokens=torch.int64, accepted=torch.int64)
    return Verified(*BUILT_IN["verify_draft"].call_unrecorded(operands))
