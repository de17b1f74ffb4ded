"""In tools/decode_step.py, rowjit and PyTorch are given the same work."""

from pathlib import Path

import pytest
import torch

from support import DEVICE, as_tuple


@pytest.fixture
def cases(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "tools")
    from decoding import layer_cases, sampler_cases

    monkeypatch.setattr(sampler_cases, "VOCABULARY", 1200)
    return sampler_cases.SAMPLER_CASES + layer_cases.LAYER_CASES


def first_result(case, library):
    """Some cases change their tensors, so each library gets its own."""
    torch.manual_seed(0)
    first, *others = as_tuple(case.bind(2, DEVICE).calls[library](0))
    if first.dtype != torch.float8_e4m3fn:
        return first.float().squeeze(-1)
    scale = others[0].reshape(2, -1, 1)
    return first.float().view(2, scale.shape[1], -1) * scale


def test_the_peer_computes_the_same(cases):
    # The wider cases are these with other sizes.
    for case in (each for each in cases if "7168" not in each.name and "32768" not in each.name):
        ours, theirs = (first_result(case, library) for library in ("rowjit", "PyTorch"))
        if case.name.startswith("norm_rotary_cache"):
            ours = ours[:, : theirs.shape[1]]
        assert ours.shape == theirs.shape, case.name
        # Their random numbers differ, and PyTorch rounds to bfloat16 at each step.
        if not case.name.startswith(("sample", "verify")) or "peaked" in case.name:
            assert (ours - theirs).norm() <= 0.05 * theirs.norm(), case.name
