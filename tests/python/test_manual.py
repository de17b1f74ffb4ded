"""The examples of docs/python.md run. test_patch.py covers the one that needs a model."""

import re
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import rowjit.torch
from support import DEVICE, randn, targets

MANUAL = (Path(__file__).parents[2] / "docs" / "python.md").read_text(encoding="utf-8")
EXAMPLES = [
    code for code in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL) if "patch(" not in code
]


@pytest.fixture
def group(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield dist.group.WORLD
    dist.destroy_process_group()


@pytest.mark.parametrize("code", EXAMPLES, ids=lambda code: re.search(r"jit.torch.(\w+)", code)[1])
def test_example(code, request):
    given = {
        "torch": torch,
        "rowjit": rowjit,
        "x": randn(2, 4096),
        "gate": randn(2, 4096),
        "stream": randn(2, 4096),
        "weight": randn(4096),
        "scores": randn(2, 6, 6),
        # As a model's are, they are no leaf, so they may be overwritten.
        "logits": randn(4, 50) * 2,
        "reference_logits": randn(4, 50),
        "target": targets(50, 4),
        "hidden": randn(4, 16),
        "lm_head": torch.nn.Linear(16, 50, device=DEVICE),
        "group": request.getfixturevalue("group") if "group" in code else None,
    }
    names = dict(given)
    exec(code, names)
    made = [value for name, value in names.items() if value is not given.get(name)]
    made += [given["x"].grad]
    results = [value for value in made if isinstance(value, torch.Tensor)]
    assert results
    assert all(result.float().isfinite().all() for result in results)
