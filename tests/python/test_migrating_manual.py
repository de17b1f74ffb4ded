"""Each rowjit call of docs/migrating.md computes what the peer's call beside it does.

Both are read from the page. The peer's runs on a stand-in of peer_calls.py, in plain PyTorch.
"""

import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import rowjit.torch as rj
from peer_calls import PEERS, rotated
from support import DEVICE, as_tuple, assert_near, assert_rounded, targets, tensor

MANUAL = (Path(__file__).parents[2] / "docs" / "migrating.md").read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"^## (\w+)\n(.*?)(?=^## |\Z)", MANUAL, re.S | re.M))
CALLS = [
    (peer, theirs, ours)
    for peer, text in SECTIONS.items()
    for theirs, ours in re.findall(r"^\| `([^`]+)` \| `([^`]*rj\.[^`]+)` \|$", text, re.M)
]
DRAWS = [call for call in CALLS if "rj.sample(" in call[2]]
NORMS = [call for call in CALLS if "rj.rms_norm(" in call[2]]


def each_of(calls):
    names = [f"{peer}-{theirs.partition('(')[0]}" for peer, theirs, _ in calls]
    return pytest.mark.parametrize("call", calls, ids=names)


def normal(*shape):
    return torch.randn(shape, device=DEVICE)


def norm_arguments(dtype):
    # The rows are so small that a wrong eps shows.
    rows = {"x": normal(4, 64) * 2e-3, "residual": normal(4, 64) * 2e-3}
    tensors = rows | {"weight": normal(64), "bias": normal(64)}
    return {name: each.to(dtype) for name, each in tensors.items()} | {"cols": 64, "eps": 3e-6}


def arguments(theirs):
    angles, full_angles = normal(7, 8), normal(2, 5, 8).repeat(1, 1, 2)
    # Nothing is left to chance: the drafts fail at their first step, their last, and not at all.
    draft_tokens = tensor([[1, 2], [1, 2], [1, 2]])
    target_tokens = tensor([[5, 2, 3], [1, 6, 3], [1, 2, 3]])
    given = norm_arguments(torch.float32)
    if "norm" not in theirs:
        given["x"] = normal(4, 64)
    return given | {
        "gate": normal(4, 64),
        "up": normal(4, 64),
        "out": torch.empty(4, 64, dtype=torch.float8_e4m3fn, device=DEVICE),
        "scale": tensor([0.05]),
        "query": normal(2, 4, 5, 16),
        "key": normal(2, 2, 5, 16),
        "heads": normal(2, 5, 3, 16),
        "tokens": 5,
        "pairs": 8,
        "cos": angles.cos(),
        "sin": angles.sin(),
        "full_cos": full_angles.cos(),
        "full_sin": full_angles.sin(),
        "logits": normal(6, 32) * 2,
        "teacher": normal(6, 32),
        "probs": normal(6, 32).softmax(-1),
        "k": 5,
        "p": 0.7,
        "target": targets(32, 6),
        "class_weight": normal(32).exp(),
        "hidden": normal(6, 16),
        "head": normal(32, 16),
        "head_bias": normal(32),
        "teacher_hidden": normal(6, 8),
        "teacher_head": normal(32, 8),
        "draft_tokens": draft_tokens,
        "draft_probs": F.one_hot(draft_tokens, 8).float(),
        "target_probs": F.one_hot(target_tokens, 8).float(),
        "scores": normal(3, 64),
        "expert_bias": normal(64) / 4,
        "values": None,
        "indices": None,
        "v_a": normal(3, 2, 16),
        "v_b": normal(3, 2, 16),
        "s_a": normal(3, 2),
        "s_b": normal(3, 2),
    }


def results_of(call, given):
    """Ours and theirs, in pairs. Theirs goes first, since only ours may work in place."""
    peer, theirs, ours = call
    expected = eval(theirs, {**vars(PEERS[peer]), **given})
    got = eval(ours, {"torch": torch, "rj": rj, **given})
    return list(zip(as_tuple(got), as_tuple(expected), strict=True))


def test_every_row_of_calls_is_read():
    assert list(SECTIONS) == list(PEERS)
    assert len(CALLS) == len(re.findall(r"^\|.*rj\.\w+\(", MANUAL, re.M))


@each_of([call for call in CALLS if call not in DRAWS])
def test_results(call):
    for got, expected in results_of(call, arguments(call[1])):
        if not got.is_floating_point():
            assert got.tolist() == expected.tolist()
        elif got.element_size() == 1:
            assert_rounded(got, expected.double())
        else:
            assert_near(got, expected, 1e-4)


@each_of(NORMS)
def test_a_norm_rounds_where_the_peers_does(call):
    """One rounding more or less changes about a quarter of the elements."""
    for got, expected in results_of(call, norm_arguments(torch.bfloat16)):
        assert (got == expected.to(got.dtype)).float().mean() > 0.97


@each_of(DRAWS)
def test_equal_rows_draw_from_the_peers_distribution(call):
    # The filters keep 4, 3 and 5 tokens, and top-k and top-p together 2, or 3 if they are joint.
    probs = tensor([0.1, 0.35, 0.05, 0.25, 0.02, 0.15, 0.08, 0]).repeat(1000, 1)
    filters = {"k": 4, "p": 0.68, "min_p": 0.2, "seed": 7, "offset": 3}
    ((tokens, expected),) = results_of(call, {"probs": probs, "logits": probs.log(), **filters})
    shares = tokens.bincount(minlength=8) / len(tokens)
    assert (shares > 0).tolist() == (expected[0] > 0).tolist()
    assert (shares - expected[0]).abs().max() < 0.07


@pytest.mark.parametrize("is_neox", [True, False])
def test_rotation_and_the_paged_cache(is_neox):
    (code,) = re.findall(r"```python\n(.*?)```", SECTIONS["FlashInfer"], re.S)
    qkv, angles = normal(3, 4 + 2 * 2, 16), normal(8, 8)
    k_cache, v_cache = caches = torch.zeros(2, 5, 4, 2, 16, device=DEVICE)
    positions = tensor([5, 2, 3]).int()
    turn = angles[positions, None]
    expected = qkv.clone()
    expected[:, :6] = rotated(qkv[:, :6], turn.cos(), turn.sin(), interleaved=not is_neox)
    # The first request has the pages 3 and 1, and the second the page 4.
    expected_caches = torch.zeros_like(caches)
    expected_caches[:, [1, 4, 4], [1, 2, 3]] = torch.stack([expected[:, 4:6], expected[:, 6:]])

    given = {
        "qkv": qkv.flatten(1),
        "q_heads": 4,
        "kv_heads": 2,
        "positions": positions,
        "cos_sin_cache": torch.cat([angles.cos(), angles.sin()], -1),
        "is_neox": is_neox,
        "k_cache": k_cache,
        "v_cache": v_cache,
        "page_size": 4,
        "kv_indices": tensor([3, 1, 4]).int(),
        "kv_indptr": tensor([0, 2, 3]).int(),
        "batch_indices": tensor([0, 1, 1]).int(),
    }
    exec(code, {"rj": rj, **given})
    assert_near(qkv, expected)
    assert_near(caches, expected_caches)
