"""The examples of docs/python.md and docs/fuse.md run, but for the one that needs a model."""

import re
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import rowjit.torch
from support import randn, targets

PAGES = (Path(__file__).parents[2] / "docs" / name for name in ("python.md", "fuse.md"))
MANUAL = "".join(each.read_text(encoding="utf-8") for each in PAGES)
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
        "residual": randn(2, 4096),
        "stream": randn(2, 4096),
        "weight": randn(4096),
        "scores": randn(2, 6, 6),
        # As a model's are, they are no leaf, so they may be overwritten.
        "logits": randn(4, 50) * 2,
        "reference_logits": randn(4, 50),
        "target": targets(50, 4),
        "group": request.getfixturevalue("group") if "group" in code else None,
    }
    names = dict(given)
    exec(code, names)
    made = [value for name, value in names.items() if value is not given.get(name)]
    made += [given["x"].grad]
    results = [value for value in made if isinstance(value, torch.Tensor)]
    assert results
    assert all(result.float().isfinite().all() for result in results)


def test_the_formula_that_is_shown_is_what_fuse_writes():
    (code,) = (each for each in EXAMPLES if "formula_for" in each)
    shapes = {"x": (2, 8), "residual": (2, 8), "weight": (8,)}
    names = {name: randn(*shape, dtype=torch.bfloat16) for name, shape in shapes.items()}
    exec(code, names := names | {"torch": torch, "rowjit": rowjit})
    assert f"```\n{names['text']}```" in MANUAL
