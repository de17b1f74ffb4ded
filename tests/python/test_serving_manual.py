"""The examples of docs/serving.md run."""

import re
from pathlib import Path

import pytest
import torch

import rowjit.torch
from support import DEVICE

MANUAL = (Path(__file__).parents[2] / "docs" / "serving.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
SHAPES = {
    "logits": (2, 500),
    "router_logits": (2, 256),
    "expert_bias": (256,),
    "x": (2, 512),
    "cos": (8, 64),
    "sin": (8, 64),
}


@pytest.mark.parametrize(
    "code", EXAMPLES, ids=lambda code: re.findall(r"jit.torch.(\w+)", code)[-1]
)
def test_example(code):
    given = {name: torch.randn(shape, device=DEVICE) for name, shape in SHAPES.items()}
    exec(code, names := given | {"torch": torch, "rowjit": rowjit})
    results = [value for name, value in names.items() if name not in given]
    tensors = [each for each in results if isinstance(each, torch.Tensor)]
    assert tensors
    assert all(each.float().isfinite().all() for each in tensors)
