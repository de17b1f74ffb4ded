"""merge_attention."""

import math

import pytest
import torch

import rowjit.torch as rj
from support import DEVICE, assert_near, tensor


def attention(scores, values):
    return scores.softmax(-1) @ values, scores.logsumexp(-1)


@pytest.mark.parametrize("base2", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_two_parts_give_the_whole(dtype, base2):
    scores = 3 * torch.randn(5, 4, 20, dtype=torch.float64, device=DEVICE)
    values = torch.randn(20, 72, dtype=torch.float64, device=DEVICE)
    unit = math.log(2) if base2 else 1
    parts = []
    for keys in (slice(0, 7), slice(7, 20)):
        y, lse = attention(scores[..., keys], values[keys])
        parts += [y.to(dtype), (lse / unit).float()]
    y, lse = rj.merge_attention(*parts, base2=base2)
    expected = attention(scores, values)
    assert (y.dtype, lse.dtype) == (dtype, torch.float32)
    assert_near(y, expected[0])
    assert_near(lse, expected[1] / unit)


def test_empty_parts_and_large_scores():
    # A kernel need not write the output of a part that has no keys.
    a = tensor([math.nan, math.nan, 1.0, 1.0])[:, None].repeat(1, 8)
    b = tensor([math.nan, 3.0, math.nan, 3.0])[:, None].repeat(1, 8)
    a_lse = tensor([-math.inf, -math.inf, -5000.0, 5000.0])
    b_lse = tensor([-math.inf, 2.0, -math.inf, 5000.0])
    y, lse = rj.merge_attention(a, a_lse, b, b_lse)
    assert_near(y, tensor([0.0, 3.0, 1.0, 2.0])[:, None].expand(4, 8))
    assert_near(lse, [-math.inf, 2.0, -5000.0, 5000 + math.log(2)], 1e-6)


def test_a_logsumexp_by_head_and_token_is_read_as_it_lies():
    a, b = torch.randn(2, 5, 3, 16, device=DEVICE)
    a_lse, b_lse = torch.randn(2, 3, 5, device=DEVICE).mT
    y, _ = rj.merge_attention(a, a_lse, b, b_lse)
    assert_near(y, a.double().lerp(b.double(), (b_lse - a_lse).double().sigmoid()[..., None]))
