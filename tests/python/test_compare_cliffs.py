"""The cliffs suite of tools/compare, at tiny sizes."""

from itertools import count
from types import SimpleNamespace

import pytest
import torch

import rowjit
import test_compare
import widths
from cells import MIB, Cell
from checks import WrongResult, check, expected_outputs, poison
from cliff_cells import CLIFF_CELLS, CLIFF_QUICK
from cliff_operations import CLIFFS
from libraries import LIBRARIES, Rowjit
from operands import random_operands
from results import CellResult, Run, Timing
from roster import takes_part
from schedule import finish_sweep
from support import DEVICE
from workers import WorkerLost

compare = test_compare.compare


def tiny(cell):
    cols = 2100 if cell.operation.selects else min(cell.cols, 21)
    return cell._replace(rows=3, cols=cols, middle=min(cell.middle, 4))


TINY_CELLS = list({cell.op: tiny(cell) for cell in CLIFF_CELLS}.values())


def test_every_operation_has_cells_with_256_mb_of_x_or_few_rows():
    for listed in (CLIFF_CELLS, CLIFF_QUICK):
        assert {cell.operation for cell in listed} == set(CLIFFS)
    for cell in CLIFF_CELLS:
        assert cell.is_small or 256e6 <= cell.matrix_bytes <= 256 * MIB


@pytest.mark.parametrize("cell", TINY_CELLS, ids=str)
def test_right_results_pass_and_wrong_ones_are_found(cell):
    operands = random_operands(cell, DEVICE)
    expected = expected_outputs(cell, operands)
    # The checks of any k are alike, and that of 1,024 has rowjit's results too.
    names = ["eager"] if "2048" in cell.op else ["eager", "invariant", "rowjit"]
    for name in (name for name in names if takes_part(name, cell)):
        outputs = list(LIBRARIES[name](cell).bind(operands)())
        check(outputs, expected)

    for index, (output, kind) in enumerate(zip(outputs, cell.results, strict=True)):
        assert (output.shape, output.dtype) == (cell.shape_of(kind), cell.dtype_of(kind))
        unwritten = output.clone()
        poison([unwritten[(-1,) * output.ndim]])
        for wrong in (unwritten, *([output * 1.5] if output.is_floating_point() else [])):
            with pytest.raises(WrongResult, match=kind.name):
                check([*outputs[:index], wrong, *outputs[index + 1 :]], expected)


def test_unsorted_winners_may_have_any_order_but_stay_with_their_columns():
    cell = Cell("top_1024_unsorted", "f32", 2, 1100)
    operands = random_operands(cell, DEVICE)
    expected = expected_outputs(cell, operands)
    values, indices = torch.topk(operands.x, 1024)
    check([values.flip(-1), indices.flip(-1)], expected)
    with pytest.raises(WrongResult, match="indices"):
        check([values.flip(-1), indices], expected)


def test_a_sweep_checks_each_width(monkeypatch):
    cell = Cell("softmax_swept", "bf16", 2, 8)
    assert widths.count_compiles(cell, DEVICE) <= 5
    monkeypatch.setattr(Rowjit, "bind", lambda self, operands: lambda: [operands.x])
    with pytest.raises(WrongResult, match="at 4 columns"):
        widths.count_compiles(cell, DEVICE)


def test_a_kernel_for_each_width_stops_a_sweep_and_is_no_range(monkeypatch):
    compiles = count(step=widths.MAX_COMPILES)
    monkeypatch.setattr(rowjit, "counters", lambda: rowjit.Counters(0, 0, next(compiles), 0))
    with pytest.raises(RuntimeError, match="compiles by 5 columns"):
        widths.count_compiles(Cell("softmax_swept", "bf16", 2, 8), DEVICE)
    with pytest.raises(RuntimeError, match="no range"):
        widths.start_range(Cell("softmax_ranged", "bf16", 2, 20), DEVICE)


def test_a_lost_sweep_is_a_result():
    def finish():
        raise WorkerLost("illegal memory access", "rowjit")

    result = finish_sweep(TINY_CELLS[0], SimpleNamespace(finish=finish, stop=lambda: None))
    assert result.not_measured == {"rowjit": "illegal memory access"}


def test_a_section_is_listed_alone(compare, capsys):
    compare("--suite", "cliffs", "--section", "huge", "--list")
    lines = capsys.readouterr().out.splitlines()
    assert "argmax_huge f32 (1, 67108864)" in lines
    assert all("_huge" in line for line in lines)


def test_the_report_judges_each_cell(compare, tmp_path):
    times = {"rowjit": 20, "invariant": 22, "eager": 60, "compile": 19.6, "copy": 17.2, "read": 10}
    unusual = {
        "softmax_ranged": {"rowjit": 20.8},
        "top_50_masked": {"rowjit": 40},
        "top_2048_unsorted": {"rowjit": 19},
    }
    results = []
    for cell in CLIFF_CELLS:
        taken = (times | unusual.get(cell.op, {})).items()
        cold = {name: Timing(us, 1000 / us, 0) for name, us in taken if takes_part(name, cell)}
        if cell.op == "softmax_swept":
            results.append(CellResult(cell, compiles=13))
        elif cell.op == "argmax_huge":
            results.append(CellResult(cell, not_measured={"rowjit": "wrong result"}))
        else:
            results.append(CellResult(cell, cold))
    Run("H100", {}, results).save(tmp_path / "run.json")

    compare("--from", tmp_path / "run.json", "--out", tmp_path)
    report = (tmp_path / "report.md").read_text()
    for line in (
        "(67108864, 2) | >= 0.85 of copy | 20.00 | 0.86 | 3.00 | 0.98 | 0.86 | yes | yes |",
        "(64, 2097152) | >= 0.88 of copy | 20.00 | 0.86 | 3.00 | 0.98 | 0.86 | **no** | yes |",
        "(3566, 768, 7, 7) | >= 0.8 of copy | 20.00 | 0.86 | 3.00 | 0.98 | 0.86 | yes | yes |",
        "| >= 0.9 of read | - | - | - | - | - | **failed** | - |",
        "when invariant | 20.00 | 0.86 | 3.00 | 0.98 | 1.1 | **no** | yes |",
        "| <= 12 compiles | - | - | - | - | 13 | **no** | - |",
        "as exact | 20.80 | 0.83 | 2.88 | 0.94 | 1.04 | yes | **no** |",
        "| <= 30 us | 19.00 | 0.53 | 3.16 | 1.03 | 19 | yes | yes |",
        "as on random | 40.00 | 0.25 | 1.50 | 0.49 | 2 | **no** | **no** |",
        "| rowjit | wrong result | argmax_huge f32 (1, 67108864) |",
    ):
        assert line in report
