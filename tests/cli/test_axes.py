"""Formulas with named axes, other widths, tables and integer matrices."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from references import close, gradient_of, nearest, rms_norm, silu

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples" / "formulas"
ADALN, CACHE, COMBINE, SWIGLU = (
    EXAMPLES / f"{name}.row"
    for name in ("adaln", "norm_rotary_cache", "combine_experts", "swiglu_fp8")
)
RANDOM = np.random.default_rng(0)
X, DY = RANDOM.normal(size=(2, 3, 2, 8))
ON_CPU = ("-o", "out", "--device", "cpu")

NIBBLES = "in packed[rows, cols / 2]: u8\nout y: u8 = interleave(packed & 15, packed >> 4) * 16\n"

TO_CACHE = {
    "k": X,
    "weight": DY[0, 0],
    "position": np.array([4, 0, 2]),
    "slot": np.array([3, -1, 1]),
    "cosine": RANDOM.normal(size=(5, 4)),
    "sine": RANDOM.normal(size=(5, 4)),
}


def cached(before, k=X):
    a, b = np.split(rms_norm(k) * TO_CACHE["weight"], 2, -1)
    c, s = (TO_CACHE[name][TO_CACHE["position"], None] for name in ("cosine", "sine"))
    after = before.copy()
    after[[3, 1]] = np.concatenate([a * c - b * s, b * c + a * s], -1)[[0, 2]]
    return after


def test_ops_shows_the_declared_shapes(cli):
    listing = cli("ops", CACHE)
    assert re.search(r"in +cosine +\[positions by index, cols / 2\]", listing)
    assert re.search(r"in +slot +\[tokens\] or \[\]", listing)
    assert re.search(r"out cache +\[slots by index, heads, cols\]", listing)
    assert re.search(r"out dshift +\[batch, cols\]", cli("ops", ADALN, "--backward"))


def test_gradients_are_summed_over_the_axes_that_an_input_lacks(run):
    def forward(scale=X[:, 0]):
        return rms_norm(X - X.mean(-1, keepdims=True)) * (1 + scale[:, None]) + X[:, 1:]

    inputs = {"x": X, "scale": X[:, 0], "shift": X[:, 1]}
    close(run(ADALN, **inputs)["y"], forward())
    gradients = run(ADALN, "--backward", dy=DY, **inputs)
    close(gradients["dshift"], DY.sum(1))
    close(gradients["dscale"], gradient_of(lambda scale: (forward(scale) * DY).sum(), X[:, 0]))


def test_outputs_have_their_own_widths(run):
    x = RANDOM.normal(size=(2, 3, 512)).astype("f4")
    h = (silu(x[..., :256]) * x[..., 256:]).reshape(2, 3, 2, 128)
    scale = abs(h).max(-1) / 448
    outputs = run(SWIGLU, x=x)
    close(outputs["scale"], scale)
    close(outputs["y"], nearest("e4m3", h / scale[..., None]).reshape(2, 3, 256))
    assert run(SWIGLU, "--backward", x=x, dy=outputs["y"])["dx"].shape == x.shape


def test_a_table_that_is_written_keeps_its_other_rows(run):
    before = RANDOM.normal(size=(4, 2, 8))
    close(run(CACHE, cache=before, **TO_CACHE)["cache"], cached(before))
    dk = run(CACHE, "--backward", dcache=before, **TO_CACHE)["dk"]
    close(dk, gradient_of(lambda k: (cached(before, k) * before).sum(), X))


def test_a_table_that_is_written_is_given_and_never_replaced(cli):
    words = ("run", CACHE, *cli.save(**TO_CACHE), *ON_CPU)
    assert "cache=FILE.npy" in cli.fails(*words)
    narrow = cli.save(cache=np.zeros((4, 1, 8)))
    assert "heads is 1 in cache, but 2 in k" in cli.fails(*words, *narrow)
    cli(*words, *cli.save(cache=np.zeros((4, 2, 8), "f2")))
    assert cli.load("cache").dtype == "f2"
    assert "would replace the input cache" in cli.fails(*words, "cache=out/cache.npy")


def test_a_table_as_the_first_operand(run):
    x, slot, weight = X.reshape(6, 8), RANDOM.integers(-1, 6, (3, 8)), DY[:, 0]
    expected = (x[slot] * (weight * (slot >= 0))[..., None]).sum(1)
    close(run(COMBINE, x=x, slot=slot, weight=weight)["y"], expected)


def test_integer_matrices(cli, run):
    file = cli.write("nibbles.row", NIBBLES)
    y = run(file, packed=np.array([[0xF1, 0x2E]], "u1"))["y"]
    assert y.dtype == "u1"
    assert y.tolist() == [[0x10, 0xF0, 0xE0, 0x20]]
    too_large = cli.save(packed=np.array([[256]]))
    assert "a u8 is from 0 to 255" in cli.fails("run", file, *too_large, *ON_CPU)

    for dtype in ("i4", "u4"):
        mask = np.array([[1 << 31 | 1, 2]], "u4").view(dtype)
        y = run(EXAMPLES / "grammar_bitmask.row", logits=np.ones((1, 40)), mask=mask)["y"]
        assert np.flatnonzero(y == 1).tolist() == [0, 31, 33]

    experts = run(EXAMPLES / "router.row", logits=X)["experts"]
    np.testing.assert_array_equal(experts, np.argsort(-X, -1), strict=True)


def test_a_norm_takes_a_weight_for_each_batch(run):
    weight = DY[:, :1]
    outputs = run("rms_norm", "--set", "rstd=true", x=X, weight=weight)
    close(outputs["y"], rms_norm(X) * weight)
    dweight = run("rms_norm_backward", x=X, weight=weight, rstd=outputs["rstd"], dy=DY)["dweight"]
    close(dweight, (rms_norm(X) * DY).sum(1, keepdims=True))


def test_cols_is_the_formulas_own(cli):
    file = cli.write("nibbles.row", NIBBLES)
    kernel = (file, "--cols", 64, "--dtype", "u8")
    assert cli("source", *kernel).startswith("// nibbles of 64 columns")
    assert json.loads(cli("explain", *kernel, "--json"))["dtype"] == "u8"
    assert "but cols is 63" in cli.fails("explain", file, "--cols", 63, "--dtype", "u8")


@pytest.mark.parametrize(
    ("text", "dtype"), [(NIBBLES, "u8"), (COMBINE.read_text(), "bf16")], ids=["u8", "table"]
)
def test_a_recorded_kernel_is_precompiled_and_warmed_up(host, text, dtype):
    step = f"kernel op={host.write('step.row', text)} cols=64 dtype={dtype}"
    host.set(ROWJIT_RECORD_TO="kernels.json")
    host.client(step)
    (entry,) = json.loads((host.folder / "kernels.json").read_text())["kernels"]
    assert (entry["formula"], entry["cols"], entry["dtype"]) == (text, 64, dtype)
    host("precompile", "kernels.json")
    host.serve_from(host.cache)
    host("precompile", "kernels.json", "--check")
    assert host.client("warm_up manifest=kernels.json", step).compiles == 0


@pytest.mark.parametrize("command", ["bench", "tune"])
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([ADALN, "--axis", "token=4"], "did you mean 'tokens'?"),
        ([ADALN, "--axis", "tokens=0"], "at least 1, not 0"),
        ([ADALN, "--axis", "tokens=4,tokens=8"], "tokens is given twice"),
        ([ADALN, "--axis", "tokens=4", "--rows", 6], "must be a multiple of 4"),
        ([ADALN, "--axis", "tokens=4,batch=2", "--rows", 16], "must be 8"),
        (["softmax", "--axis", "rows=4"], "names no axes"),
    ],
)
def test_a_wrong_axis_is_named(cli, command, words, cause):
    assert cause in cli.fails(command, *words, "--cols", 64, "--dtype", "bf16")


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("direction", [[], ["--backward"]])
def test_bench_sizes_the_axes(cli, direction):
    kernel = (CACHE, "--cols", 128, "--dtype", "bf16", "--rows", 8000, "--axis", "heads=8")
    sizes = "[heads=8,positions=1000,slots=1000,tokens=1000]"
    assert sizes in cli("bench", *kernel, *direction)
