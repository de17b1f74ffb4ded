"""The distribution that a sampler should draw from, and a test of whether it does."""

import torch

from support import DEVICE

# The draws are seeded, so this is the chance that a change to them fails one comparison by luck.
SIGNIFICANCE = 1e-5
BINS = 16


def per_row(value):
    return torch.as_tensor(value, dtype=torch.float64, device=DEVICE).unsqueeze(-1)


def sorted_masses(logits, temperature=1.0, top_k=0, min_p=0.0, joint=False):
    """Best first: the columns, the shares that top-p adds up, and those that the others leave."""
    values, order = logits.detach().double().sort(descending=True, stable=True)
    p = (values / per_row(temperature)).softmax(-1)
    places = torch.arange(p.shape[-1], device=DEVICE)
    is_kept = (p >= per_row(min_p) * p[..., :1]) & (
        (places < per_row(top_k)) | (per_row(top_k) <= 0)
    )
    left = p * is_kept
    return order, p if joint else left / left.sum(-1, keepdim=True), left


def distribution(logits, top_p=1.0, **filters):
    order, shares, left = sorted_masses(logits, **filters)
    left = left * ((shares.cumsum(-1) - shares < per_row(top_p)) | (per_row(top_p) >= 1))
    return torch.zeros_like(left).scatter(-1, order, left / left.sum(-1, keepdim=True))


def clear_top_p(logits, near, **filters):
    """For each row, a top-p halfway through a column, where no rounding can move the edge."""
    _, shares, _ = sorted_masses(logits, **filters)
    total = shares.cumsum(-1)
    edge = (total < per_row(near)).sum(-1, keepdim=True)
    return (total - shares / 2).gather(-1, edge).squeeze(-1).float()


def _binnings(p):
    """Columns are pooled by their place in the row, their place in a vector, and their rank."""
    columns = torch.arange(len(p), device=DEVICE)
    ranked, order = p.sort(descending=True, stable=True)
    quantile = ((ranked.cumsum(0) - ranked) * BINS).long().clamp(max=BINS - 1)
    return columns * BINS // len(p), columns % BINS, columns.scatter(0, order, quantile)


def _chi_square_p_value(observed, expected):
    # The statistic follows its distribution only where several draws are expected.
    is_used = expected >= 5
    observed, expected = observed[is_used], expected[is_used]
    statistic = ((observed - expected) ** 2 / expected).sum()
    freedom = statistic.new_tensor(max(len(expected) - int(is_used.all()), 1))
    return torch.special.gammaincc(freedom / 2, statistic / 2).item()


def fits(tokens, p):
    counts = tokens.bincount(minlength=len(p)).double()
    if counts[p == 0].any():
        return False
    for bins in _binnings(p):
        observed, expected = (
            p.new_zeros(BINS).index_add(0, bins, each) for each in (counts, p * len(tokens))
        )
        if _chi_square_p_value(observed, expected) < SIGNIFICANCE:
            return False
    return True


def assert_drawn_from(tokens, p):
    """Also shows that as many draws from a slightly biased distribution would not pass."""
    assert fits(tokens, p)
    # This is 1.4% for a million draws.
    tilt = 14 / len(tokens) ** 0.5
    is_likely = _binnings(p)[2] < BINS // 2
    biased = p * torch.where(is_likely, 1 + tilt, 1 - tilt)
    assert not fits(torch.multinomial(biased, len(tokens), replacement=True), p)
