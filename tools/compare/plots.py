"""The plots: bandwidth against columns, forward and backward, and time against rows."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from cells import BACKWARD, FORWARD, GRID, Cell
from results import CellResult, Run, Timing
from roster import ROSTER

# Okabe and Ito's colours, which colour-blind readers can tell apart.
STYLES = {
    "rowjit": ("#D55E00", "o-"),
    "dependent": ("#D55E00", "o:"),
    "quack": ("#0072B2", "s-"),
    "liger": ("#009E73", "^-"),
    "compile": ("#CC79A7", "D-"),
    "eager": ("#999999", "v-"),
}

# The operation, dtype and columns of each panel.
SMALL_BATCHES = (
    ("rms_norm", "bf16", 4096),
    ("layer_norm", "bf16", 4096),
    ("softmax", "f32", 128256),
    ("cross_entropy", "bf16", 128256),
)


def draw_plots(run: Run, folder: Path) -> list[Path]:
    """Returns the files. A plot is left out if the run has none of its cells."""
    figures = {
        "forward.png": _bandwidth(run, FORWARD, "Forward"),
        "backward.png": _bandwidth(run, BACKWARD, "Backward"),
        "small_batches.png": _small_batches(run),
    }
    paths = []
    for name, figure in figures.items():
        # The report beside it would otherwise seem to go with an earlier run's plot.
        (folder / name).unlink(missing_ok=True)
        if figure is not None:
            paths.append(folder / name)
            figure.savefig(paths[-1], dpi=130)
    return paths


def _bandwidth(run: Run, ops: Sequence[str], title: str) -> Figure | None:
    figure = Figure(figsize=(10, 6.6), layout="constrained")
    for axes, op in zip(figure.subplots(2, 2, sharey=True).flat, ops, strict=True):
        results = _measured(run, [Cell(op, "bf16", *shape) for shape in GRID])
        cols = [result.cell.cols for result in results]
        # Dependent launch is measured on too few of these cells to make a line.
        timings = [
            {name: timing for name, timing in each.cold.items() if name != "dependent"}
            for each in results
        ]
        _draw_contenders(axes, cols, timings, lambda timing: timing.gb_per_s)
        ceilings = [each.ceiling() for each in results]
        if any(ceilings):
            speeds = [math.nan if ceiling is None else ceiling.gb_per_s for ceiling in ceilings]
            axes.plot(cols, speeds, "k--", linewidth=1, label="copy or read ceiling", zorder=1)
        _label(axes, op, "Columns", "GB/s", cols)
    figure.axes[0].set_ylim(bottom=0)
    return _finish(figure, f"{title}, bf16, 8,192 to 32,768 rows, on an {run.gpu}")


def _small_batches(run: Run) -> Figure | None:
    figure = Figure(figsize=(13, 6.6), layout="constrained")
    panels = figure.subplots(2, len(SMALL_BATCHES))
    for column, (op, dtype, cols) in enumerate(SMALL_BATCHES):
        cells = [Cell(op, dtype, 1 << power, cols) for power in range(10)]
        for warm in (False, True):
            axes = panels[int(warm), column]
            results = [result for result in _measured(run, cells) if result.timings(warm)]
            rows = [result.cell.rows for result in results]
            timings = [result.timings(warm) for result in results]
            _draw_contenders(axes, rows, timings, lambda timing: timing.microseconds)
            title = f"{op} {dtype}\n{cols:,} columns, {'warm' if warm else 'cold'} L2"
            _label(axes, title, "Rows", "Microseconds a call", rows)
            if axes.lines:
                axes.set_yscale("log")
                axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
                axes.yaxis.set_major_formatter("{x:g}")
                axes.yaxis.set_minor_formatter(NullFormatter())
    return _finish(figure, f"Small batches in a CUDA graph, on an {run.gpu}; lower is better")


def _measured(run: Run, cells: Sequence[Cell]) -> list[CellResult]:
    by_cell = {result.cell: result for result in run.results if result.cold}
    return [by_cell[cell] for cell in cells if cell in by_cell]


def _draw_contenders(
    axes: Axes,
    positions: Sequence[int],
    timings: Sequence[dict[str, Timing]],
    value: Callable[[Timing], float],
) -> None:
    for name, (color, line) in STYLES.items():
        if any(name in timing for timing in timings):
            is_subject = name == "rowjit"
            axes.plot(
                positions,
                [value(timing[name]) if name in timing else math.nan for timing in timings],
                line,
                color=color,
                label=ROSTER[name].label,
                linewidth=2.2 if is_subject else 1.3,
                markersize=4.5 if is_subject else 3.5,
                zorder=3 if is_subject else 2,
            )


def _label(axes: Axes, title: str, x_label: str, y_label: str, ticks: Sequence[int]) -> None:
    axes.set(title=title, xlabel=x_label, ylabel=y_label)
    if ticks:
        axes.set_xscale("log", base=2)
    axes.set_xticks(ticks, [f"{tick // 1024}K" if tick >= 1024 else str(tick) for tick in ticks])
    axes.tick_params(labelsize=9)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def _finish(figure: Figure, title: str) -> Figure | None:
    lines = {str(line.get_label()): line for axes in figure.axes for line in axes.lines}
    if not lines:
        return None
    figure.suptitle(title)
    figure.legend(handles=list(lines.values()), loc="outside lower center", ncols=6, frameon=False)
    return figure
