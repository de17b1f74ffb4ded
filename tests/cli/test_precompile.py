"""precompile, and manifests as people write them."""

import json

import pytest

KERNEL = ("sum", "--cols", 4, "--dtype", "f32")
MANIFEST = """{"kernels": [
  {"op": "rms_norm", "cols": [64, 128], "dtype": ["bf16"], "rows": 9999,
   "alignment": "aligned", "options": {"residual": true}}
]}"""


def test_precompile_takes_lists_and_builds_each_kernel_once(cli):
    lists = ("sum", "--cols", "4,8", "--dtype", "f16", "f32", "--alignment", "aligned", "--jobs", 2)
    first = cli.run("precompile", *lists)
    count = len(list(cli.cache.iterdir()))
    assert count >= 4
    assert f"{count} compiled, 0 already cached" in first.stdout
    assert "[8/8]" in first.stderr
    assert f"0 compiled, {count} already cached" in cli("precompile", *lists)


def test_manifests_as_people_save_them(cli):
    spellings = [
        MANIFEST.encode(),
        MANIFEST.replace("\n", "\r\n").encode("utf-8-sig"),
        f"// für später\n{MANIFEST}".encode("utf-16"),
        MANIFEST.replace("bf16", "BF16").encode(),
        MANIFEST.replace('["bf16"]', '"BFloat16" /* one */').replace("64", '"64"').encode(),
        MANIFEST.replace("128", "128.0").replace("true", 'true, "eps": 1e-5').encode(),
        MANIFEST.replace('{"kernels"', '{"version": 1, "kernels"').encode(),
        MANIFEST.replace("128]", "128,]").replace("true}}\n]", "true,},}, // ,]\n],").encode(),
        MANIFEST.replace("128]", '128 /* " */, /* ] */ ]').encode(),
        json.dumps(json.loads(MANIFEST)["kernels"]).encode(),
        json.dumps(json.loads(MANIFEST)["kernels"][0]).encode(),
        MANIFEST.replace('"rows"', '"arch": "sm_90", "rows"').encode(),
        MANIFEST.replace('"rows"', '"arch": [9.0, 90, "compute_90"], "rows"').encode(),
    ]
    for content in spellings:
        (cli.folder / "kernels.json").write_bytes(content)
        assert cli("precompile", "kernels.json").startswith("2 kernels")
    assert cli("cache", "list").count("residual_out bf16") == 2


def test_any_option_of_a_manifest_takes_a_list(cli):
    kernel = {"cols": 64, "dtype": "f32", "rows": 9999, "alignment": "aligned"}
    entries = [
        {**kernel, "op": "topk", "options": {"k": [1, 5]}},
        {**kernel, "op": "rms_norm", "options": {"weight": ["f16", False], "bias": [True, False]}},
        {**kernel, "op": "sum", "plan": {"threads_per_row": [2, 4]}, "cluster": [1]},
    ]
    assert cli("precompile", cli.write("kernels.json", json.dumps(entries))).startswith("8 kernels")


def test_the_entry_that_a_miss_prints_is_a_manifest(host):
    host.set(ROWJIT_CACHE_ONLY=1)
    entry = host.client("run", status=1).errors.splitlines()[-1]
    host("precompile", host.write("kernels.json", entry))
    assert host.client("run").hits == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "line 1"),
        (MANIFEST.replace("128]", "128,,]"), "line 2"),
        (MANIFEST.replace("64, 128", ","), "line 2"),
        (MANIFEST.replace("bf16", r"\",]"), "unknown dtype '\",]'"),
        (MANIFEST.replace("true", "[]"), "residual is an empty list"),
        (MANIFEST.replace("true", "[[true]]"), "residual must be one value"),
        ('{"version": "1", "kernels": []}', "version must be a number, not a JSON string"),
        ('{"kernel": []}', "did you mean 'kernels'?"),
        ('{"op": "sum", "cols": 4}', "kernels.json: the key 'dtype' is missing"),
        ("[1]", "[0]: a kernel must be an object"),
        (
            MANIFEST.replace("cols", "colls"),
            "kernels[0]: unknown key 'colls'; did you mean 'cols'?",
        ),
        (
            MANIFEST.replace('"rows": 9999', '"op": "sum"'),
            "kernels[0]: the key 'op' is given twice",
        ),
        ('{"kernels": [[1], {}, {"plan": {"a": 1, "a": 2}}]}', "kernels[2].plan: the key 'a' is"),
        (MANIFEST.replace("128", "1.5"), "cols must be a whole number"),
        (MANIFEST.replace("[64, 128]", "[]"), "cols is an empty list"),
        (MANIFEST.replace("residual", "residul"), "did you mean 'residual'?"),
        (MANIFEST.replace('"dtype": ["bf16"],', ""), "'dtype' is missing"),
        (json.dumps({"version": 2, "kernels": []}), "reads version 1"),
        ("1", "must be an object or a list"),
        ("[" * 100000, "nested deeper than 16"),
    ],
    ids=range(20),
)
def test_a_wrong_manifest_is_named_before_any_work(cli, text, cause):
    (cli.folder / "kernels.json").write_text(text)
    message = cli.fails("precompile", "kernels.json")
    assert "kernels.json" in message
    assert cause in message
    assert not cli.cache.exists()


def test_precompile_fails_if_it_cannot_store(cli):
    cli.cache.write_text("a file")
    assert "cannot store kernels" in cli.fails("precompile", *KERNEL, status=1)


def test_precompile_fails_if_the_limit_is_too_small(host):
    host("precompile", *KERNEL)
    sizes = [entry.stat().st_size for entry in host.entries()]
    for limit in (sum(sizes) - 1, min(sizes) - 1):
        host("cache", "clear")
        host.set(ROWJIT_MAX_CACHE_BYTES=limit)
        assert "ROWJIT_MAX_CACHE_BYTES" in host.fails("precompile", *KERNEL, status=1)


def test_precompile_fills_its_own_folder_whatever_stands_before_it(host, small_cache):
    host.set(ROWJIT_READ_ONLY_DIRS=small_cache, ROWJIT_CACHE_ONLY=1)
    assert "1 compiled" in host("precompile", *KERNEL, "--alignment", "aligned", "--rows", 1)
    assert len(host.entries()) == 1


def test_pins_that_no_variant_can_take_are_an_error(host):
    host.set(ROWJIT_BATCH_INVARIANT=1)
    host.write("halves.row", "in x[rows, 2 * cols]\nout y = x[:cols] * x[cols:]")
    odd = ("halves.row", "--cols", 5, "--dtype", "f32", "--plan", "vector_width=4")
    assert "vector_width" in host.fails("precompile", *odd)


def test_special_cases_come_with_their_operation(cli):
    cli(
        "precompile",
        "js_divergence",
        "--cols",
        4,
        "--dtype",
        "f32",
        "--rows",
        1,
        "--alignment",
        "aligned",
    )
    listed = cli("cache", "list")
    assert "beta 0" in listed
    assert "beta 1" in listed


def test_a_check_notices_the_loss_of_any_entry(host):
    split = {"op": "sum", "cols": 16384, "dtype": "f32", "rows": 1, "alignment": "aligned"}
    tuned = {**split, "cols": 8}
    host.write("kernels.json", json.dumps({"kernels": [split, tuned]}))
    host.client("tune cols=8 threads=64")
    host("precompile", "kernels.json")
    host.set(ROWJIT_NVRTC=host.folder / "nowhere")
    assert "3 found, 0 missing" in host("precompile", "kernels.json", "--check")

    missing = set()
    for entry in host.entries():
        whole = entry.read_bytes()
        entry.write_bytes(whole[:-1])
        result = host.run("precompile", "kernels.json", "--check")
        entry.write_bytes(whole)
        assert result.returncode == 1
        assert entry.name in result.stderr
        line, summary = result.stdout.splitlines()
        assert summary.endswith("2 found, 1 missing")
        missing.add(line.removeprefix("missing: kernels.json: "))
    assert len(missing) == len(host.entries())
    assert missing >= {
        "kernels[0]: sum f32 16384 for sm_90a, few rows, aligned",
        "kernels[0]: sum f32 16384 for sm_90a, few rows, aligned, with clusters of at most 1",
        "kernels[1]: sum f32 8 for sm_90a, few rows, aligned, pinned",
    }


def test_a_check_takes_flags_too_and_makes_no_folder(cli):
    result = cli.run("precompile", *KERNEL, "--check")
    assert result.returncode == 1
    assert result.stdout.count("missing: sum f32 4 for sm_90a") == 6
    assert "no usable folder" in result.stdout
    assert not cli.cache.exists()


def test_flags_take_the_place_of_what_a_manifest_says(host):
    entry = {"op": "sum", "cols": 64, "dtype": "f32", "arch": [90, 100], "alignment": "shifted"}
    host.write("kernels.json", json.dumps(entry))
    flags = ("--arch", "sm_86", "--alignment", "aligned", "--batch-invariant")
    assert "[1/1] sum f32 64 for sm_86" in host.run("precompile", "kernels.json", *flags).stderr
    host("precompile", "kernels.json", "--check", *flags)
    host.fails("precompile", "kernels.json", "--check", status=1)
    host.set(ROWJIT_CACHE_ONLY=1, ROWJIT_BATCH_INVARIANT=1, MOCK_COMPUTE_CAPABILITY=86)
    assert host.client("run cols=64").hits == 1


@pytest.mark.parametrize(
    ("flags", "cause", "blames_entry"),
    [
        (("--cols", 8), "only --arch, --alignment and --batch-invariant", False),
        (("--arch", "sm_1"), "sm_1", False),
        (("--alignment", "alined"), "did you mean 'aligned'?", False),
        (("--arch", "sm_80"), "cluster", True),
    ],
)
def test_a_flag_that_does_not_suit_a_manifest_is_named(cli, flags, cause, blames_entry):
    cli.write("kernels.json", '[{"op": "sum", "cols": 4096, "dtype": "f32", "cluster": 2}]')
    message = cli.fails("precompile", "kernels.json", *flags)
    assert cause in message
    assert ("kernels.json: [0]" in message) == blames_entry
