"""Kernels for a range of widths, and for strided matrices."""

import json

import pytest

# Odd widths, which are all aligned alike, from the range of 81 to 96.
GROWING = [f"run cols={cols}" for cols in range(81, 97, 2)]
SUM = {"op": "sum", "dtype": "f32", "rows": 1, "alignment": "shifted"}


def precompile(host, **entry):
    host.write("kernels.json", json.dumps(SUM | entry))
    host("precompile", "kernels.json")


@pytest.mark.parametrize(("setting", "compiles"), [(None, 5), (1, 1), (0, 8)])
def test_a_growing_width_turns_to_a_range(host, setting, compiles):
    if setting is not None:
        host.set(ROWJIT_WIDTH_RANGES=setting)
    assert host.client(*GROWING).compiles == compiles


def test_the_widths_of_a_model_keep_their_own_kernels(host):
    host.set(ROWJIT_RECORD_TO="kernels.json")
    widths = [64, 128, 896, 1024, 2048, 4096]
    host.client(*(f"run cols={cols}" for cols in widths))
    kernels = json.loads((host.folder / "kernels.json").read_text())["kernels"]
    assert sorted(kernel["cols"] for kernel in kernels) == widths


def test_a_width_that_is_precompiled_or_tuned_keeps_its_own_kernel(host):
    precompile(host, cols=[81, 83, 85, 87, 89])
    assert host.client(*GROWING[:5]).compiles == 0
    report = host.client("tune cols=91 threads=64", *GROWING[:6])
    assert report.steps[-1]["threads"] % 64 == 0
    assert "81 to 96" not in host("cache", "list")


def test_a_range_of_top_k_starts_just_above_k(host):
    entry = {"op": "topk", "cols": "4100..8192", "options": {"k": 4100}}
    host.write("kernels.json", json.dumps(SUM | entry))
    missing = host.run("precompile", "kernels.json", "--check").stdout
    assert "topk f32 4101..5120 for" in missing
    assert len(missing.splitlines()) < 20


def test_a_range_that_no_kernel_serves_is_refused_wherever_it_ends(host):
    host.write("halves.row", "in x[rows, 2 * cols]\nout y = x[:cols] * x[cols:]")
    words = ("halves.row", "--cols", "1..536870913", "--dtype", "f32", "--check")
    assert "serves one width" in host.fails("precompile", *words)


def test_a_recorded_range_serves_widths_that_the_run_never_had(host):
    host.set(ROWJIT_RECORD_TO="kernels.json", ROWJIT_CACHE_DIR=host.folder / "first")
    host.client(*GROWING[:5])
    kernels = json.loads((host.folder / "kernels.json").read_text())["kernels"]
    assert [kernel["cols"] for kernel in kernels] == ["81..96", 87, 85, 83, 81]

    host.write("range.json", json.dumps(kernels[0]))
    host.set(ROWJIT_CACHE_DIR=host.cache)
    host("precompile", "range.json")
    host.serve_from(host.cache)
    report = host.client("run cols=95", "run cols=88 rows=9999", "run cols=96 offset=1")
    assert (report.launches, report.compiles) == (3, 0)
    assert '"cols":97' in host.client("run cols=97", status=1).errors


def test_a_listed_range_covers_each_of_its_widths(host):
    precompile(host, cols="60..100")
    host.serve_from(host.cache)
    assert host.client(*(f"run cols={cols}" for cols in range(61, 101, 2))).launches == 20
    assert "0 missing" in host("precompile", "kernels.json", "--check")


def test_after_a_warm_up_the_first_width_takes_its_range(host):
    precompile(host, cols="81..96")
    report = host.client("warm_up manifest=kernels.json", *GROWING)
    assert report.compiles == 0
    assert report.steps[0]["loads"] == report.steps[-1]["loads"]


def test_a_range_and_strides_are_in_the_source_and_the_cache_list(cli):
    assert "1500 to 3000" in cli("source", "softmax", "--cols", "1500..3000", "--dtype", "f32")
    channels = ["softmax", "--cols", 21, "--dtype", "bf16", "--strided", "x,y"]
    assert "to shared memory as they lie" in cli("explain", *channels)
    listed = cli("cache", "list")
    assert "1500 to 3000" in listed
    assert "strided" in listed


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["softmax", "--cols", "30..20"], "from 30 columns cannot end at 20"),
        (["softmax", "--cols", "30..0"], "ends before it starts"),
        (["softmax", "--cols", "30.."], "cols must be"),
        (["topk", "--cols", "40..48", "--set", "k=44"], "must start at 45 columns"),
        (["halves.row", "--cols", "33..40"], "serves one width, not a range"),
        (["rms_norm", "--cols", 8, "--strided", "weight"], "weight is not a matrix"),
        (["softmax", "--cols", 8, "--strided", "z"], "'z'"),
    ],
)
def test_what_no_kernel_serves_is_named(cli, words, cause):
    cli.write("halves.row", "in x[rows, 2 * cols]\nout y = x[:cols] * x[cols:]")
    assert cause in cli.fails("explain", *words, "--dtype", "f32")
