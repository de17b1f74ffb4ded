"""The parts of tools/compare that need no GPU."""

import os
import runpy
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import cells
import checks
from cells import (
    DECODE,
    DEFINITIONS,
    FORWARD,
    GRID,
    MIB,
    OPERATIONS,
    QUICK,
    Cell,
    default_cells,
    select,
)
from checks import Values, WrongResult, check, expected_outputs, poison
from cliff_operations import CLIFFS
from libraries import Compiled, Eager, Rowjit
from operands import random_operands
from results import CellResult, Run, Timing
from roster import ROSTER, takes_part
from schedule import MAX_FAULTS, CellTimer
from step_operations import POSITIONS
from suites import SUITES
from support import DEVICE
from tables import losses
from workers import Worker

SMALL_STEPS = [
    cell._replace(rows=3, cols=256, middle=min(cell.middle, 2)) for cell in SUITES["steps"].quick
]
STEP_OPS = [cell.op for cell in SMALL_STEPS]
CLIFF_OPS = [op for op, operation in DEFINITIONS.items() if operation in CLIFFS]
FUSED_OPS = [op for op in DEFINITIONS if op not in (*OPERATIONS, *STEP_OPS, *CLIFF_OPS)]
SELECTIONS = [op for op in FUSED_OPS if DEFINITIONS[op].selects]


@pytest.fixture
def compare(monkeypatch):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["compare", *map(str, arguments)])
        runpy.run_path(str(Path(cells.__file__).parent), run_name="__main__")

    return run


def test_the_lists_cover_every_operation_and_the_plots():
    for name, ops in (("default", OPERATIONS), ("fused", FUSED_OPS), ("steps", STEP_OPS)):
        assert {cell.op for cell in SUITES[name].cells} == set(ops)
        assert {cell.op for cell in SUITES[name].quick} == set(ops)
    grid = {Cell(op, "bf16", *shape) for op in FORWARD for shape in GRID}
    assert grid | set(DECODE) <= set(default_cells())


@pytest.mark.parametrize(
    ("op", "rivals_and_ceilings"),
    [
        ("cross_entropy", ["dependent", "eager", "compile", "liger", "quack", "read"]),
        ("kl_divergence", ["eager", "compile", "read"]),
        ("kl_divergence_backward", ["eager", "compile", "copy"]),
        ("router_top_8", ["eager", "read"]),
        ("router", ["compile", "copy"]),
    ],
)
def test_who_takes_part(op, rivals_and_ceilings):
    entrants = [name for name in ROSTER if takes_part(name, Cell(op, "f32", 8, 128))]
    assert entrants == ["rowjit", *rivals_and_ceilings]


def test_an_operation_of_the_other_suite_is_refused(compare, capsys):
    with pytest.raises(SystemExit):
        compare("--op", "argmax", "--list")
    assert "pass --suite fused" in capsys.readouterr().err


def test_filters_pick_cells_and_all_four_name_them():
    assert select(QUICK, ops=["rms_norm"], rows=[1]) == [Cell("rms_norm", "bf16", 1, 4096)]
    assert select(QUICK, cols=[77]) == []
    assert select(QUICK, ["softmax"], ["f32"], [3], [77]) == [Cell("softmax", "f32", 3, 77)]


def test_a_named_step_keeps_its_middle_axes():
    named = select(SUITES["steps"].cells, ["partial_rotary"], ["f32"], [3], [64])
    assert [cell.sizes for cell in named] == [(3, 8, 64), (3, 32, 64)]


def test_each_step_moves_256_mib_and_reads_all_of_its_tables():
    for cell in SUITES["steps"].cells:
        assert cell.bytes_moved >= 256 * MIB
        assert "rotary" not in cell.op or cell.rows >= POSITIONS


@pytest.mark.parametrize("library", [Eager, Rowjit])
@pytest.mark.parametrize("op", [*OPERATIONS, *FUSED_OPS])
def test_bytes_are_those_of_the_inputs_and_outputs(op, library):
    cell = Cell(op, "bf16", 5, 136)
    operands = random_operands(cell, DEVICE)
    tensors = [*operands.inputs, *library(cell).bind(operands)()]
    if op.endswith("backward"):
        tensors += operands.upstream
    if op in ("layer_norm_backward", "masked_softmax_backward"):
        del tensors[2]  # The backward needs neither the bias nor the mask.
    assert cell.bytes_moved == sum(tensor.nbytes for tensor in tensors)


@pytest.mark.parametrize("cell", SMALL_STEPS, ids=str)
def test_a_step_counts_the_bytes_that_its_results_depend_on(cell):
    operands = random_operands(cell, DEVICE)
    results = [result.clone() for result in Eager(cell).bind(operands)()]
    needed = [*results, *operands.upstream]
    for index, tensor in enumerate(operands.inputs):
        inputs = (*operands.inputs[:index], torch.zeros_like(tensor), *operands.inputs[index + 1 :])
        without = Eager(cell).bind(operands._replace(inputs=inputs))()
        if not all(map(torch.equal, without, results)):
            needed.append(tensor)
    assert cell.bytes_moved == sum(tensor.nbytes for tensor in needed)


@pytest.mark.parametrize("cell", SMALL_STEPS, ids=str)
def test_a_step_is_right_in_rowjit_and_a_wrong_one_is_found(cell, monkeypatch):
    monkeypatch.setattr(checks, "FLOAT64_CHUNK_ELEMENTS", 4 * cell.cols)
    operands = random_operands(cell, DEVICE)
    expected = expected_outputs(cell, operands)
    outputs = list(Rowjit(cell).bind(operands)())
    check(outputs, expected)

    for index, (output, kind) in enumerate(zip(outputs, cell.results, strict=True)):
        assert (output.shape, output.dtype) == (cell.shape_of(kind), cell.dtype_of(kind))
        unwritten = output.clone()
        poison([unwritten[..., -1]])
        for wrong in (output.float() * 1.2, output.float().roll(1, 0), unwritten):
            with pytest.raises(WrongResult, match=kind.name):
                check([*outputs[:index], wrong, *outputs[index + 1 :]], expected)


@pytest.mark.parametrize("cell", SMALL_STEPS, ids=str)
def test_a_step_compiles_to_one_right_graph(cell, monkeypatch):
    # A write in place is the one thing whose gradient depends on how it is traced.
    backend = "aot_eager" if "cache" in cell.op else "eager"
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    first, second = (random_operands(cell, DEVICE) for _ in range(2))
    compiled = Compiled(cell)
    compiled.bind(first)()
    with torch.compiler.set_stance("fail_on_recompile"):
        call = compiled.bind(second)
        poison(call())
        check(call(), expected_outputs(cell, second))


def test_an_infinity_is_checked_exactly_and_hides_nothing():
    exact = torch.tensor([[1, -torch.inf]])
    expected = [Values("y", torch.tensor([0]), exact.double(), tolerance=0.03)]
    check([exact], expected)
    for wrong in ([2, -torch.inf], [1, torch.inf], [1, -1e30], [-torch.inf, -torch.inf]):
        with pytest.raises(WrongResult):
            check([torch.tensor([wrong])], expected)


CHECKED_CELLS = [
    *(Cell(op, dtype, 9, 3000) for op in OPERATIONS for dtype in ("bf16", "f32")),
    *(Cell(op, "bf16", 9, 777) for op in FUSED_OPS if op not in SELECTIONS),
]


@pytest.mark.parametrize("cell", CHECKED_CELLS, ids=str)
def test_checks_pass_a_right_result_and_fail_each_wrong_output(cell, monkeypatch):
    monkeypatch.setattr(checks, "FLOAT64_CHUNK_ELEMENTS", 4 * cell.cols)
    operands = random_operands(cell, DEVICE)
    expected = expected_outputs(cell, operands)
    outputs = list(Rowjit(cell).bind(operands)())
    check(outputs, expected)

    for index, output in enumerate(outputs):
        unwritten_end = output.clone()
        poison([unwritten_end.view(-1)[-1]])
        wide = output.float()
        # The gradient of a loss is tiny but for its one negative element in each row.
        one_sign_lost = wide.clamp(max=0) if wide.max() > 0 else wide.clamp(min=0)
        for wrong in (wide * 1.1, one_sign_lost, unwritten_end):
            with pytest.raises(WrongResult, match=expected[index].name):
                check([*outputs[:index], wrong, *outputs[index + 1 :]], expected)


@pytest.mark.parametrize("op", [op for op in FUSED_OPS if op == DEFINITIONS[op].name])
def test_pytorch_versions_compile_to_one_right_graph(op, monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager"))
    cell = Cell(op, "bf16", 3, 136)
    operands = random_operands(cell, DEVICE)
    graphs = torch._dynamo.utils.counters["stats"]
    before = graphs["unique_graphs"]
    check(Compiled(cell).bind(operands)(), expected_outputs(cell, operands))
    assert graphs["unique_graphs"] == before + 1


@pytest.mark.parametrize("op", SELECTIONS)
def test_selections_are_checked_in_every_row(op):
    cell = Cell(op, "f32", 40, 136)
    operands = random_operands(cell, DEVICE)
    expected = expected_outputs(cell, operands)
    outputs = Rowjit(cell).bind(operands)()
    check(outputs, expected)
    outputs[-1][17] = outputs[-1][18]
    with pytest.raises(WrongResult, match="indices"):
        check(outputs, expected)


def test_top_k_is_exact_but_for_the_order_of_ties():
    cell = Cell("router_top_4", "f32", 1, 6)
    operands = random_operands(cell, "cpu")
    operands.x.copy_(torch.tensor([3, 9, 3, 9, 3, 1]))
    expected = expected_outputs(cell, operands)

    def check_winners(values, indices):
        check([torch.tensor([values], dtype=torch.float32), torch.tensor([indices])], expected)

    check_winners([9, 9, 3, 3], [1, 3, 0, 2])
    check_winners([9, 9, 3, 3], [3, 1, 4, 0])
    for values, indices, reason in [
        ([9, 9, 3, 3.0000003], [1, 3, 0, 2], "values"),
        ([9, 9, 3, 3], [1, 1, 0, 2], "twice"),
        ([9, 9, 3, 3], [1, 0, 3, 2], "in order"),
        ([9, 9, 3, 3], [1, 3, 0, 6], "out of range"),
        ([9, 9, 3, 3], [1, 3, 0, -1], "out of range"),
    ]:
        with pytest.raises(WrongResult, match=reason):
            check_winners(values, indices)


# Real cells and results would have each of the many workers import PyTorch.
FAULTY_JOBS = """
import os
from types import SimpleNamespace

def measure_cell(announce, cell, names):
    for name in names:
        announce(name)
        if name == "liger":
            os._exit(7)
        if name == "quack":
            raise RuntimeError("illegal memory access")
    return SimpleNamespace(cold=names, not_measured={})
"""


def test_a_fault_costs_only_its_own_contender(tmp_path, monkeypatch):
    (tmp_path / "faulty_jobs.py").write_text(FAULTY_JOBS)
    monkeypatch.syspath_prepend(tmp_path)
    timer = CellTimer(lambda: Worker("faulty_jobs"))
    names = ["rowjit", "liger", "quack", "copy"]
    cell = SimpleNamespace(op="softmax")
    results = [timer.measure(cell, names, {}) for _ in range(MAX_FAULTS + 1)]
    timer.stop()
    assert all(result.cold == ["rowjit", "copy"] for result in results)
    assert "status 7" in results[0].not_measured["liger"]
    assert "illegal memory access" in results[0].not_measured["quack"]
    assert "not tried" in results[-1].not_measured["quack"]


def timings(**microseconds):
    return {name: Timing(time, 1000 / time, 0) for name, time in microseconds.items()}


def test_only_peers_more_than_two_percent_ahead_are_losses():
    cold = timings(rowjit=1.0, eager=0.99, dependent=0.5, copy=0.5)
    warm = timings(rowjit=1.0, eager=0.97, quack=0.96)
    (loss,) = losses(Run("H100", {}, [CellResult(DECODE[2], cold, warm)]))
    assert (loss.warm, loss.peer) == (True, "quack")


def test_report_and_plots_are_made_from_a_file(compare, tmp_path):
    measured = timings(rowjit=2, compile=3, quack=1.6, copy=2, read=2)
    results = [
        CellResult(cell, measured, measured if cell.is_small else {}, {"liger": "too | wide"})
        for cell in default_cells()
    ]
    results[-1] = CellResult(results[-1].cell, not_measured={"rowjit": "never reached"})
    run = Run("H100", {"torch": "2.11"}, results)
    run.save(tmp_path / "run.json")
    assert Run.load(tmp_path / "run.json") == run

    compare("--from", tmp_path / "run.json", "--out", tmp_path / "out")
    plots = {"forward.png", "backward.png", "small_batches.png"}
    assert set(os.listdir(tmp_path / "out")) == {"report.md", *plots}
    report = (tmp_path / "out" / "report.md").read_text()
    assert "| rms_norm bf16 (1, 4096) | warm | QuACK | 1.60 | 2.00 | 25.0% |" in report
    assert "| softmax bf16 (4096, 128256) | 500 | 333 | 1.50 |" in report
    assert "| Liger | too \\| wide |" in report
    assert f"| rowjit | never reached | {results[-1].cell} |" in report


def test_a_file_of_the_fused_suite_gets_its_own_report(compare, tmp_path, capsys):
    measured = timings(rowjit=2, eager=8, compile=3, copy=1.8, read=1.6)
    results = {}
    for cell in SUITES["fused"].cells:
        cold = {name: timing for name, timing in measured.items() if takes_part(name, cell)}
        results[cell] = CellResult(cell, cold, cold if cell.is_small else {})
    results[Cell("z_score", "bf16", 131072, 4096)].cold |= timings(compile=1.99)
    failed = Cell("z_score", "bf16", 4096, 131072)
    results[failed] = CellResult(failed, timings(eager=8), {}, {"rowjit": "wrong result"})
    Run("H100", {}, list(results.values())).save(tmp_path / "run.json")

    compare("--from", tmp_path / "run.json", "--out", tmp_path / "out")
    assert os.listdir(tmp_path / "out") == ["report.md"]
    report = (tmp_path / "out" / "report.md").read_text()
    summary = capsys.readouterr().out
    for line in (
        "| z_score bf16 | 0.90 / 0.99 / 4.00 | 0.90 / 1.50 / 4.00 | - / - / - |",
        "| kl_divergence bf16 | 0.80 / 1.50 / 4.00 |",
        "| top_50 f32 (32, 128256) | warm | 2.00 | 8.00 | 3.00 | 1.60 | 1.50 |",
        "| router_top_6 f32 (512, 160) | cold | 2.00 | 8.00 | - | 1.60 | 4.00 |",
        "| z_score bf16 (131072, 4096) | cold | torch.compile | 1.99 | 2.00 | 0.5% |",
    ):
        assert line in report
        assert line in summary
    assert f"| rowjit | wrong result | {failed} |" in report


def test_a_file_of_the_steps_suite_gets_its_own_report(compare, tmp_path, capsys):
    results = []
    for cell in SUITES["steps"].cells:
        at_copy = cell.bytes_moved / 3e6
        share, launches = (1, 1) if cell.is_forward else (0.5, 2)
        ours = Timing(at_copy / share, 3000 * share, 0, launches)
        compiled = Timing(3 * at_copy, 1000, 0, 4)
        cold = {"rowjit": ours, "compile": compiled, "copy": Timing(1, 3000, 0)}
        results.append(CellResult(cell, cold))
    results[-1] = CellResult(results[-1].cell, not_measured={"rowjit": "wrong result"})
    del results[0]
    Run("H100", {}, results).save(tmp_path / "run.json")

    compare("--from", tmp_path / "run.json", "--out", tmp_path / "out")
    report = (tmp_path / "out" / "report.md").read_text()
    summary = capsys.readouterr().out
    for line in (
        "| `adaln.row` | bf16 (16, 4096, 3072) | 1.00 / 3.00 | 0.50 / 1.50 | 0.63 / 1.88 | 1 + 2 |",
        "| `adaln.row` | bf16 (1024, 256, 1152) | - / - | 0.50 / 1.50 | - / - | - + 2 |",
        "| `grouped_router.row` | bf16 (524288, 256) | 1.00 / 3.00 | - / - | - / - | 1 + - |",
        "| router bf16 (524288, 256) | 319 | 106.3 | 318.8 | 3,000 | 1.00 | 3.00 | 1 | 4 |",
    ):
        assert line in report
        assert line in summary
    assert f"| rowjit | wrong result | {results[-1].cell} |" in report
