"""ops, source, explain, bench, doctor and the command line itself."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

KERNEL = ("softmax", "--cols", "131072", "--dtype", "bf16")
COMMANDS = ["ops", "source", "explain", "precompile", "run", "bench", "tune", "cache", "doctor"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help(cli, command):
    assert command in cli("--help")
    assert f"Example:\n  rowjit {command}" in cli(command, "--help")


@pytest.mark.skipif(shutil.which("nvcc") is None, reason="needs nvcc")
@pytest.mark.parametrize(
    "kernel",
    [
        "softmax --cols 131072",
        "rms_norm_backward --cols 96 --strided x,dx",
        "rms_norm_backward --cols 4000001 --rows 1",
        "layer_norm --cols 1500..3000 --alignment unaligned",
        "topk --cols 4000000 --rows 1 --set k=50",
    ],
)
def test_nvcc_compiles_the_source(cli, kernel):
    cli("source", *kernel.split(), "--dtype", "bf16", "-o", "kernel.cu")
    templates = Path(__file__).parents[2] / "templates"
    command = ["nvcc", "-std=c++20", "-arch=sm_90a", "-I", templates, "-cubin", "kernel.cu"]
    subprocess.run(command, cwd=cli.folder, check=True)
    assert f"rowjit_{kernel.split()[0]}".encode() in (cli.folder / "kernel.cubin").read_bytes()


@pytest.mark.parametrize("is_invariant", [False, True])
def test_explain_reports_invariance_from_the_environment(cli, is_invariant):
    cli.env["ROWJIT_BATCH_INVARIANT"] = str(is_invariant)
    facts = json.loads(cli("explain", "sum", "--cols", 64, "--dtype", "f32", "--json"))
    assert facts["batch_invariant"] == is_invariant
    assert any("batch invariant" in reason for reason in facts["reasons"]) == is_invariant


def test_ops(cli):
    names = re.findall(r"^(\w+):", cli("ops"), re.MULTILINE)
    assert len(names) == len(set(names)) == 52
    assert {"softmax", "layer_norm", "cross_entropy"} < set(names)
    assert "(default -100)" in cli("ops", "cross_entropy")


@pytest.mark.parametrize(
    ("op", "line"),
    [
        ("topk", r"in +k +number .*\(default 1; compiled in\)"),
        ("topk", r"out indices +\[rows, k\] "),
        ("softmax", r"in +temperature +\[rows\] or \[\] "),
        ("cross_entropy_shard", r"in +classes +number .*\(no default\)"),
        ("quantized_rms_norm", r"out y .*\(e4m3 by default, or e5m2 or i8\)"),
        ("quantized_rms_norm", r"out group_scale +\[rows, cols/128\] "),
        ("quantized_rms_norm", "exactly one of scale, group_scale or static_scale"),
    ],
)
def test_ops_describes_each_kind_of_operand(cli, op, line):
    assert re.search(line, cli("ops", op))


def test_backward_of_a_built_in(cli):
    assert cli("ops", "softmax", "--backward") == cli("ops", "softmax_backward")
    assert "argmax has no backward" in cli.fails("source", "argmax", *KERNEL[1:], "--backward")


def test_k_is_compiled_in(cli):
    kernel = ("topk", "--cols", 64, "--dtype", "f32")
    first, second = (cli.run("source", *kernel, "--set", f"k={k}") for k in (2, 3))
    assert first.stdout != second.stdout
    assert first.stderr == second.stderr == ""


def test_source(cli):
    assert cli("source", *KERNEL).startswith("// softmax of 131072 columns")
    assert ".target sm_90a" in cli("source", *KERNEL, "--emit", "ptx")
    cli("source", *KERNEL, "--emit", "cubin", "-o", "k.cubin")
    assert (cli.folder / "k.cubin").read_bytes().startswith(b"\x7fELF")


def test_source_is_that_of_the_kernel_that_runs(cli):
    options = "residual=bf16,bias=true,rstd=true"
    kernel = ("layer_norm", "--cols", 197958, "--dtype", "f16", "--set", options)
    threads = json.loads(cli("explain", *kernel, "--json"))["threads_per_row"]
    assert f"threads_per_row = {threads};" in cli("source", *kernel)


def test_explain(cli):
    pins = ("--cluster", 4, "--plan", "threads_per_row=512")
    facts = json.loads(cli("explain", *KERNEL, *pins, "--set", "y=f32,scale=2", "--json"))
    assert (facts["cluster"], facts["threads_per_row"], facts["spill_bytes"]) == (4, 512, 0)
    assert facts["tensors"] == {"x": "bf16", "y": "f32"}
    assert facts["registers"] > 0
    assert "so it is read once" in cli("explain", *KERNEL)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["explian"], "did you mean 'explain'?"),
        (["explain"], "name an operation"),
        (["explain", "sofmax", *KERNEL[1:]], "did you mean 'softmax'?"),
        (["explain", "softmax", "--colls", "8"], "did you mean '--cols'?"),
        (["explain", "softmax", "--dtype", "f32"], "needs --cols"),
        (["explain", "softmax", "--cols", "8"], "needs --dtype"),
        (["explain", "softmax", "--cols", "0", "--dtype", "f32"], "1 to 2147483647 columns"),
        (["explain", "softmax", "--cols", "4k", "--dtype", "f32"], "whole number"),
        (["explain", "softmax", "--cols", "8,9", "--dtype", "f32"], "takes one --cols"),
        (["explain", "softmax", "--cols", "8", "--dtype", "bf61"], "did you mean 'bf16'?"),
        (["explain", *KERNEL, "--cluster", "32"], "from 1 to 16, not 32"),
        (["explain", *KERNEL, "--cluster", "4294967298"], "out of range"),
        (["explain", *KERNEL, "--plan", "storage=streemed"], "did you mean 'streamed'?"),
        (["explain", *KERNEL, "--set", "scale"], "NAME=VALUE"),
        (["explain", *KERNEL, "--arch", "sm_70"], "choose from sm_80, "),
        (["explain", *KERNEL, "extra"], "unexpected argument 'extra'"),
        (["source", *KERNEL, "--emit", "pxt"], "did you mean 'ptx'?"),
        (["bench", "--suite", "froward"], "did you mean 'forward'?"),
        (["cache", "purne"], "did you mean 'prune'?"),
    ],
)
def test_a_mistake_is_named(cli, words, cause):
    assert cause in cli.fails(*words)


def test_a_failed_write_is_an_error(cli):
    assert "cannot write" in cli.fails("source", *KERNEL, "-o", "none/k.cu", status=1)
    with open("/dev/full", "w") as full:
        assert cli.run("source", *KERNEL, stdout=full).returncode == 1


def test_output_keeps_what_was_there(cli):
    log = cli.folder / "log"
    log.write_text("before\n")
    with log.open("a") as stream:
        assert cli.run("source", *KERNEL, "-o", "/dev/stdout", stdout=stream).returncode == 0
    assert log.read_text().startswith("before\n// softmax")

    log.chmod(0o600)
    (cli.folder / "link").symlink_to(log)
    cli("source", *KERNEL, "-o", "link")
    assert log.read_text().startswith("// softmax")
    assert log.stat().st_mode & 0o777 == 0o600


@pytest.mark.usefixtures("gpu")
def test_bench(cli):
    kernel = ("rms_norm", "--cols", "1000,4099", "--dtype", "f16", "--rows", "300")
    assert "of copy" in cli("bench", *kernel, "--alignment", "unaligned", "--json", "b.json")
    results = json.loads((cli.folder / "b.json").read_text())["results"]
    assert [(result["cols"], result["fits_l2"]) for result in results] == [
        (1000, True),
        (4099, True),
    ]


def test_the_fused_suite_is_valid(cli):
    # Its kernels are planned before a GPU is looked for, and a wrong one would give status 2.
    cli.env["CUDA_VISIBLE_DEVICES"] = ""
    cli.fails("bench", "--suite", "fused", status=1)


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize(
    ("op", "variant"),
    [
        ("topk_backward", "k=50"),
        ("quantized_rms_norm", "group_scale=true,y=i8"),
        ("cross_entropy_shard_backward", "z_loss=0.5"),
    ],
)
def test_bench_names_the_variant(cli, op, variant):
    kernel = (op, "--cols", 1000, "--dtype", "bf16", "--rows", 300, "--set", variant)
    assert f"[{variant}]" in cli("bench", *kernel, "--json", "b.json")
    assert json.loads((cli.folder / "b.json").read_text())["results"][0]["variant"] == variant
