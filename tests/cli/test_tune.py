"""tune."""

import json

import numpy as np
import pytest

KERNEL = ["rms_norm", "--cols", 1000, "--dtype", "bf16"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "name an operation"),
        ([*KERNEL, "--cluster", 2], "takes no pins"),
        ([*KERNEL, "--strided", "x"], "nothing strided"),
        (["softmax", "--cols", "81..96", "--dtype", "f32"], "no range"),
        ([*KERNEL, "--rows", 0], "at least one row"),
        ([*KERNEL, "--jobs", 0], "--jobs must be"),
        (["cross_entropy", "--cols", 8, "--dtype", "f32", "--set", "z_loss=true"], "needs a value"),
        (["missing.json", "--rows", 8], "describes its kernels in full"),
    ],
)
def test_bad_input_is_named_before_a_gpu_is_needed(cli, words, cause):
    assert cause in cli.fails("tune", *words)


def test_without_a_gpu_nothing_is_stored(cli, has_gpu):
    if has_gpu:
        pytest.skip("needs a machine without a GPU")
    cli.fails("tune", *KERNEL, status=1)
    assert not (cli.cache / "tuned").exists()


@pytest.mark.usefixtures("gpu")
def test_a_manifest_is_tuned_and_still_runs_right(cli):
    kernel = {"op": "layer_norm", "cols": 1000, "dtype": "f32", "rows": 3}
    manifest = {"kernels": [kernel, {**kernel, "cluster": 2}, {**kernel, "rows": 4}]}
    (cli.folder / "kernels.json").write_text(json.dumps(manifest))
    cli("tune", "kernels.json", "--json", "tuned.json")

    (result,) = json.loads((cli.folder / "tuned.json").read_text())["results"]
    assert len({trial["plan"] for trial in result["trials"]}) == len(result["trials"]) > 10
    assert len(list(cli.cache.glob("tuned/*/*.json"))) == result["stored"]

    random = np.random.default_rng(0)
    x, weight = random.normal(size=(3, 1000)), random.normal(size=1000)
    inputs = cli.save(x=x.astype(np.float32), weight=weight.astype(np.float32))
    outcome = cli.run("run", "layer_norm", *inputs, "-o", "out", "--check")
    assert outcome.returncode == 0
    assert "warning" not in outcome.stderr
