"""The parts of tools/compare that need no GPU."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import cells
from cells import DECODE, FORWARD, GRID, OPERATIONS, QUICK, Cell, default_cells, select
from checks import WrongResult, check, expected_outputs
from libraries import Eager, Rowjit
from operands import random_operands
from report import losses
from results import CellResult, Run, Timing
from schedule import MAX_FAULTS, CellTimer
from support import DEVICE
from workers import Worker


def compare(*arguments):
    command = [sys.executable, Path(cells.__file__).parent, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_lists_cover_every_operation_and_the_plots():
    assert {cell.op for cell in QUICK} == set(OPERATIONS)
    grid = {Cell(op, "bf16", *shape) for op in FORWARD for shape in GRID}
    assert grid | set(DECODE) <= set(default_cells())


def test_filters_pick_cells_and_all_four_name_them():
    assert select(QUICK, ops=["rms_norm"], rows=[1]) == [Cell("rms_norm", "bf16", 1, 4096)]
    assert select(QUICK, cols=[77]) == []
    assert select(QUICK, ["softmax"], ["f32"], [3], [77]) == [Cell("softmax", "f32", 3, 77)]


@pytest.mark.parametrize("op", OPERATIONS)
def test_bytes_are_those_of_the_inputs_and_outputs(op):
    cell = Cell(op, "bf16", 5, 24)
    operands = random_operands(cell, "cpu")
    tensors = [*operands.inputs, *Eager(cell).bind(operands)()]
    if op.endswith("backward"):
        tensors += operands.upstream
    if op == "layer_norm_backward":
        del tensors[2]  # No gradient depends on the bias.
    assert cell.bytes_moved == sum(tensor.nbytes for tensor in tensors)


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
@pytest.mark.parametrize("op", OPERATIONS)
def test_checks_pass_a_right_result_and_fail_each_wrong_output(op, dtype):
    cell = Cell(op, dtype, 9, 3000)
    operands = random_operands(cell, DEVICE)
    expected = expected_outputs(cell, operands)
    outputs = list(Rowjit(cell).bind(operands)())
    check(outputs, expected)

    for index, output in enumerate(outputs):
        unwritten_end = output.clone()
        unwritten_end.view(-1)[-1] = torch.nan
        # The gradient of a loss is tiny but for its one negative element in each row.
        for wrong in (output * 1.1, output.clamp(max=0), unwritten_end):
            with pytest.raises(WrongResult, match=expected[index].name):
                check([*outputs[:index], wrong, *outputs[index + 1 :]], expected)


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


def test_report_and_plots_are_made_from_a_file(tmp_path):
    measured = timings(rowjit=2, compile=3, quack=1.6, copy=2, read=2)
    results = [
        CellResult(cell, measured, measured if cell.is_small else {}, {"liger": "too | wide"})
        for cell in default_cells()
    ]
    results[-1] = CellResult(results[-1].cell, not_measured={"rowjit": "never reached"})
    run = Run("H100", {"torch": "2.11"}, results)
    run.save(tmp_path / "run.json")
    assert Run.load(tmp_path / "run.json") == run

    assert compare("--from", tmp_path / "run.json", "--out", tmp_path / "out").returncode == 0
    plots = {"forward.png", "backward.png", "small_batches.png"}
    assert set(os.listdir(tmp_path / "out")) == {"report.md", *plots}
    report = (tmp_path / "out" / "report.md").read_text()
    assert "| rms_norm bf16 (1, 4096) | warm | QuACK | 1.60 | 2.00 | 25.0% |" in report
    assert "| softmax bf16 (4096, 128256) | 500 | 333 | 1.50 |" in report
    assert "| Liger | too \\| wide |" in report
    assert f"| rowjit | never reached | {results[-1].cell} |" in report
