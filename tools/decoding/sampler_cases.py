"""The sampler and the router, each beside its peers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

import rowjit.torch as rj
from decoding.case import CALLS, FLASHINFER, OURS, PYTORCH, Bound, Call, Case, flashinfer

VOCABULARY = 128_256
TEMPERATURE = 1.0
DRAFT_STEPS = 4
EXPERTS, GROUPS, TOP_GROUPS, TOP_EXPERTS, ROUTER_SCALE = 256, 8, 4, 8, 2.5


def normal(rows: int, device: str) -> Tensor:
    return 2 * torch.randn(rows, VOCABULARY, device=device)


def flat(rows: int, device: str) -> Tensor:
    return torch.zeros(rows, VOCABULARY, device=device)


def peaked(rows: int, device: str) -> Tensor:
    """One token has over 0.999 of the probability."""
    best = torch.randint(VOCABULARY, (rows, 1), device=device)
    return normal(rows, device).scatter_(1, best, 22.0)


def _filters(rows: int, device: str, top_k: int, top_p: float) -> dict[str, Any]:
    """As a server has them: one of each for each row."""
    values = {"temperature": TEMPERATURE, "top_k": top_k, "top_p": top_p}
    is_on = {"temperature": True, "top_k": top_k > 0, "top_p": top_p < 1}
    return {
        name: torch.full((rows,), value, device=device)
        for name, value in values.items()
        if is_on[name]
    }


def _with_noise(function: Callable[..., Any], rows: int, device: str) -> Call:
    """Some draws take more rounds than others, so each call of a graph makes its own."""
    seed = torch.arange(rows, device=device) + 1
    offsets = [torch.full((rows,), call, device=device) for call in range(CALLS)]
    return lambda call: function(seed=seed, offset=offsets[call])


def _sorted_and_filtered(logits: Tensor, filters: dict[str, Any]) -> tuple[Tensor, Tensor]:
    scaled, order = (logits / filters["temperature"][:, None]).sort(descending=True)
    if "top_k" in filters:
        places = torch.arange(logits.shape[1], device=logits.device)
        scaled = scaled.masked_fill(places >= filters["top_k"][:, None], -torch.inf)
    p = scaled.softmax(-1)
    return p.masked_fill(p.cumsum(-1) - p >= filters["top_p"][:, None], 0), order


def _race(weights: Tensor) -> Tensor:
    """torch.multinomial does the same, after checks of its own."""
    return (weights / torch.empty_like(weights).exponential_()).argmax(-1, keepdim=True)


def _pytorch_sample(logits: Tensor, filters: dict[str, Any]) -> Tensor:
    if "top_p" not in filters:
        return _race((logits / filters["temperature"][:, None]).softmax(-1))
    p, order = _sorted_and_filtered(logits, filters)
    return order.gather(1, _race(p))


def _flashinfer_sample(logits: Tensor, top_k: int, top_p: float, call: int) -> Any:
    """It gets plain numbers, which are quicker, and no temperature where that costs a launch."""
    sampling, noise = flashinfer().sampling, {"seed": 1, "offset": 1024 * call}
    if top_k > 0:
        return sampling.top_k_top_p_sampling_from_logits(logits, top_k, top_p, **noise)
    if top_p < 1:
        p = sampling.softmax(logits, TEMPERATURE)
        return sampling.top_p_sampling_from_probs(p, top_p, **noise)
    return sampling.sampling_from_logits(logits, **noise)


def _sample(
    draw: Callable[[int, str], Tensor], top_k: int, top_p: float, rows: int, device: str
) -> Bound:
    logits, filters = draw(rows, device), _filters(rows, device, top_k, top_p)
    calls = {
        OURS: _with_noise(partial(rj.sample, logits, **filters), rows, device),
        PYTORCH: lambda call: _pytorch_sample(logits, filters),
    }
    if logits.dtype == torch.float32:
        calls[FLASHINFER] = partial(_flashinfer_sample, logits, top_k, top_p)
    return Bound(calls)


def _with_penalties(rows: int, device: str) -> Bound:
    logits, filters = normal(rows, device), _filters(rows, device, 50, 0.9)
    words = (rows, (VOCABULARY + 31) // 32)
    mask, prompt = torch.randint(-(2**31), 2**31, (2, *words), device=device).int()
    counts = (torch.rand(rows, VOCABULARY, device=device) < 0.005).int()
    request = torch.randperm(rows, device=device)
    repetition, frequency, presence = (
        torch.full((rows,), each, device=device) for each in (1.1, 0.1, 0.1)
    )
    ours = partial(
        rj.sample,
        logits,
        **filters,
        mask=mask,
        request=request,
        counts=counts,
        prompt_mask=prompt,
        repetition_penalty=repetition,
        frequency_penalty=frequency,
        presence_penalty=presence,
    )
    shifts = torch.arange(32, dtype=torch.int32, device=device)

    def bits(packed: Tensor) -> Tensor:
        return (packed[:, :, None] >> shifts & 1).flatten(1)[:, :VOCABULARY].bool()

    def theirs(call: int) -> Tensor:
        own = counts[request]
        factor = torch.where(bits(prompt[request]) | (own > 0), repetition[:, None], 1)
        z = torch.where(logits > 0, logits / factor, logits * factor)
        z = z - frequency[:, None] * own - presence[:, None] * (own > 0)
        return _pytorch_sample(z.masked_fill(~bits(mask), -torch.inf), filters)

    return Bound({OURS: _with_noise(ours, rows, device), PYTORCH: theirs})


def _with_logprobs(rows: int, device: str) -> Bound:
    logits, filters = normal(rows, device), _filters(rows, device, 50, 0.9)

    def theirs(call: int) -> Any:
        token, logprobs = _pytorch_sample(logits, filters), logits.log_softmax(-1)
        own = logprobs.gather(1, token)
        return token, own, (logprobs >= own).sum(-1), logprobs.topk(5)

    ours = partial(rj.sample, logits, **filters, logprobs=5)
    return Bound({OURS: _with_noise(ours, rows, device), PYTORCH: theirs})


def _probabilities(rows: int, device: str) -> Bound:
    logits, filters = normal(rows, device), _filters(rows, device, 50, 0.9)

    def theirs(call: int) -> Tensor:
        p, order = _sorted_and_filtered(logits, filters)
        return torch.empty_like(p).scatter_(1, order, p / p.sum(-1, keepdim=True))

    def with_flashinfer(call: int) -> Any:
        sampling = flashinfer().sampling
        p = sampling.top_k_renorm_probs(sampling.softmax(logits, TEMPERATURE), 50)
        return sampling.top_p_renorm_probs(p, 0.9)

    return Bound(
        {
            OURS: lambda call: rj.filtered_probabilities(logits, **filters),
            PYTORCH: theirs,
            FLASHINFER: with_flashinfer,
        }
    )


def _verify_draft(rows: int, device: str) -> Bound:
    logits = normal(rows * (DRAFT_STEPS + 1), device).view(rows, DRAFT_STEPS + 1, -1)
    target = logits.softmax(-1)
    # About 0.8 of the tokens of this draft are accepted.
    draft = (logits[:, :-1] + 0.5 * torch.randn_like(logits[:, :-1])).softmax(-1)
    tokens = _race(draft).squeeze(-1).int()
    index, batch = tokens.long()[..., None], torch.arange(rows, device=device)
    places = torch.arange(DRAFT_STEPS + 1, device=device)

    def theirs(call: int) -> Tensor:
        q, p = draft.gather(2, index)[..., 0], target[:, :-1].gather(2, index)[..., 0]
        accepted = (torch.rand_like(q) * q < p).cumprod(1).sum(1)
        taken = draft[batch, accepted.clamp(max=DRAFT_STEPS - 1)]
        rest = target[batch, accepted] - taken * (accepted < DRAFT_STEPS)[:, None]
        kept = torch.nn.functional.pad(tokens, (0, 1)).masked_fill(places > accepted[:, None], -1)
        return kept.long().scatter_(1, accepted[:, None], _race(rest.clamp(min=0)))

    def with_flashinfer(call: int) -> Any:
        verify = flashinfer().sampling.chain_speculative_sampling
        return verify(draft, tokens, target, seed=1, offset=1024 * call)

    ours = _with_noise(partial(rj.verify_draft, target, tokens, draft), rows, device)
    return Bound({OURS: ours, PYTORCH: theirs, FLASHINFER: with_flashinfer})


def _router(rows: int, device: str) -> Bound:
    logits = torch.randn(rows, EXPERTS, device=device)
    bias = 0.1 * torch.randn(EXPERTS, device=device)

    def ours(call: int) -> Any:
        return rj.route(
            logits,
            TOP_EXPERTS,
            score="sigmoid",
            normalize=True,
            scale=ROUTER_SCALE,
            bias=bias,
            groups=GROUPS,
            top_groups=TOP_GROUPS,
        )

    def theirs(call: int) -> Any:
        scores = logits.sigmoid()
        biased = (scores + bias).view(rows, GROUPS, -1)
        best = biased.topk(2).values.sum(-1).topk(TOP_GROUPS, sorted=False).indices
        dropped = torch.ones(rows, GROUPS, dtype=torch.bool, device=device).scatter_(1, best, False)
        experts = biased.masked_fill(dropped[..., None], -torch.inf).flatten(1).topk(TOP_EXPERTS)[1]
        weights = scores.gather(1, experts)
        return weights / weights.sum(-1, keepdim=True) * ROUTER_SCALE, experts

    def with_flashinfer(call: int) -> Any:
        weights = logits.new_empty(rows, TOP_EXPERTS)
        experts = torch.empty_like(weights, dtype=torch.int32)
        numbers = (GROUPS, TOP_GROUPS, TOP_EXPERTS, ROUTER_SCALE)
        route = flashinfer().fused_moe.fused_topk_deepseek
        # Its default would overlap each call with the one before, as rowjit's does not.
        route(logits, bias, *numbers, weights, experts, launch_with_pdl=False)
        return weights, experts

    return Bound({OURS: ours, PYTORCH: theirs, FLASHINFER: with_flashinfer})


_FILTERS = {"top-k 50, top-p 0.9": (50, 0.9), "top-p 0.9": (0, 0.9), "temperature": (0, 1.0)}

SAMPLER_CASES = [
    *(
        Case(f"sample {name}, {draw.__name__}", partial(_sample, draw, *filters))
        for name, filters in _FILTERS.items()
        for draw in (normal, flat, peaked)
    ),
    Case(
        "sample top-k 50, top-p 0.9, bf16",
        partial(_sample, lambda rows, device: normal(rows, device).bfloat16(), 50, 0.9),
    ),
    Case("sample top-k 50, top-p 0.9, penalties, mask", _with_penalties),
    Case("sample top-k 50, top-p 0.9, logprobs 5", _with_logprobs),
    Case("sample top-k 1000, top-p 0.9", partial(_sample, normal, 1000, 0.9)),
    Case("filtered_probabilities top-k 50, top-p 0.9", _probabilities),
    Case(f"verify_draft {DRAFT_STEPS} steps", _verify_draft),
    Case("route DeepSeek-V3", _router),
]
