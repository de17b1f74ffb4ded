"""From a recorded run to a fleet that never compiles, and bits that do not depend on the batch."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import rowjit
import rowjit.torch as rj
from support import randn

SERVE = Path(__file__).with_name("serve_model.py")


def python(*words, **variables):
    environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    command = [sys.executable, *map(str, words)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.gpu
def test_a_recorded_model_is_served_with_no_compiler(tmp_path):
    manifest, built, image = tmp_path / "kernels.json", tmp_path / "built", tmp_path / "image"
    first = python(SERVE, 2, ROWJIT_RECORD_TO=manifest, ROWJIT_CACHE_DIR=tmp_path / "first")
    assert json.loads(first)["compiles"] > 0

    python("-m", "rowjit", "precompile", manifest, ROWJIT_CACHE_DIR=built, CUDA_VISIBLE_DEVICES="")
    built.rename(image)
    for path in [*image.iterdir(), image]:
        path.chmod(0o555 if path.is_dir() else 0o444)
    before = {path: path.stat().st_mtime_ns for path in image.iterdir()}

    served = python(
        SERVE,
        *(1, 7, 100),
        ROWJIT_READ_ONLY_DIRS=image,
        ROWJIT_CACHE_DIR=tmp_path / "unused",
        ROWJIT_CACHE_ONLY=1,
        ROWJIT_NVRTC=tmp_path / "nowhere",
    )
    counters = json.loads(served)
    assert counters["compiles"] == counters["misses"] == 0
    assert counters["hits"] > json.loads(first)["compiles"]
    assert not (tmp_path / "unused").exists()
    assert {path: path.stat().st_mtime_ns for path in image.iterdir()} == before
    image.chmod(0o755)


@pytest.mark.gpu
def test_a_manifest_with_no_strided_or_unsorted_kernel_still_serves(tmp_path):
    softmax = {"op": "softmax", "cols": 24, "dtype": "f32", "alignment": "aligned"}
    manifest = tmp_path / "kernels.json"
    manifest.write_text(json.dumps([softmax, {**softmax, "op": "topk", "options": {"k": 4}}]))
    python("-m", "rowjit", "precompile", manifest, ROWJIT_CACHE_DIR=tmp_path / "built")
    program = """
import os, torch, rowjit.torch as rj
os.dup2(1, 2)
x = torch.randn(5, 24, 64, device="cuda")
rows = x.mT.contiguous()
for _ in range(2):
    torch.testing.assert_close(rj.softmax(x, 1), x.softmax(1))
    assert torch.equal(rj.topk(rows, 4, sorted=False).values, rows.topk(4).values)
"""
    output = python("-c", program, ROWJIT_CACHE_DIR=tmp_path / "built", ROWJIT_CACHE_ONLY=1)
    warnings = [line for line in output.splitlines() if "a slower way" in line]
    assert len(warnings) == 2
    assert '"strided":["x","y"]' in warnings[0]
    assert '"unsorted"' in warnings[1]


def test_counters_start_at_zero():
    assert "hits=0, misses=0, compiles=0" in python("-c", "import rowjit; print(rowjit.counters())")


@pytest.fixture
def batch_invariant():
    rj.use_batch_invariant(True)
    yield
    rj.use_batch_invariant(False)


@pytest.mark.gpu
@pytest.mark.usefixtures("batch_invariant")
@pytest.mark.parametrize("cols", [4096, 50257])
def test_a_row_has_the_same_bits_in_any_batch(cols):
    x, weight = randn(1100, cols), randn(cols)

    def results(rows):
        y = rj.log_softmax(rj.rms_norm(rows, (cols,), weight), -1)
        return y, *torch.autograd.grad(y, rows, rows.detach())

    whole = results(x)
    for chunk in (slice(7, 8), slice(501, 756)):
        for got, expected in zip(results(x[chunk]), whole, strict=True):
            assert torch.equal(got, expected[chunk])
    assert sum(rowjit.counters()[:2]) > 0


@pytest.mark.gpu
def test_after_a_warm_up_a_call_needs_no_new_kernel(tmp_path):
    manifest = tmp_path / "kernels.json"
    entry = {"op": "softmax", "cols": 1234, "dtype": "f32", "alignment": "shifted"}
    manifest.write_text(json.dumps({"version": 1, "kernels": [entry]}))
    before = rowjit.counters()
    rowjit.warm_up(manifest)
    warm = rowjit.counters()
    rj.softmax(randn(3, 1234), -1)
    assert before != warm == rowjit.counters()


def test_warm_up_names_a_bad_manifest(tmp_path):
    manifest = tmp_path / "kernels.json"
    manifest.write_text('{"version": 1, "kernels": [{"op": "softmin", "cols": 8, "dtype": "f32"}]}')
    with pytest.raises(ValueError, match=r"kernels.json: kernels\[0\].*softmin"):
        rowjit.warm_up(manifest)


@pytest.mark.gpu
def test_a_manifest_of_release_0_2_still_trains_a_patched_model(tmp_path):
    """It has the norms and the loss alone, and the rest runs unfused with a warning."""
    manifest = tmp_path / "kernels.json"
    program = """
import sys, torch, rowjit.torch as rj
from models import batch, tiny_model
torch.manual_seed(0)
model, inputs = tiny_model("llama"), batch()
expected = model(**inputs).loss
rj.patch(model, keep_logits=False)
loss = model(**inputs).loss
loss.backward()
torch.testing.assert_close(loss, expected)
"""
    path = os.pathsep.join([str(SERVE.parent), *sys.path])
    python("-c", program, PYTHONPATH=path, ROWJIT_RECORD_TO=manifest)
    recorded = json.loads(manifest.read_text())
    recorded["kernels"] = [
        each for each in recorded["kernels"] if each.get("op") == "cross_entropy"
    ]
    manifest.write_text(json.dumps(recorded))
    python("-m", "rowjit", "precompile", manifest, ROWJIT_CACHE_DIR=tmp_path / "built")
    settings = {"ROWJIT_CACHE_DIR": tmp_path / "built", "ROWJIT_CACHE_ONLY": 1}
    output = python("-c", "import os; os.dup2(1, 2)" + program, PYTHONPATH=path, **settings)
    assert "a part of LlamaMLP unfused" in output
    assert "scales a gradient a slower way" in output
