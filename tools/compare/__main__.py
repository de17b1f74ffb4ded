"""Measures rowjit beside PyTorch, Liger and QuACK, and writes JSON, plots and a report.

Measuring needs a Hopper GPU. In the default suite, Liger and QuACK take part where they are
installed. The fused suite has the fused operations, the example formulas, argmax and top-k. The
steps suite has the example formulas that are steps of a model, such as adaLN and rotary embeddings.
The cliffs suite has short and huge rows, other axes, slices, changing widths and hard cases of
top-k, each with a target.
Filters pick from a suite's cells; --op, --dtype, --rows and --cols together name any cells.
"""

import argparse
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from cells import DEFINITIONS, DTYPES, select
from cliff_operations import SECTIONS
from plots import draw_plots
from results import Run
from roster import PEERS, ROSTER
from schedule import run_cells
from suites import SUITES, suite_of
from workers import WorkerLost


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python tools/compare", description=__doc__)
    add = parser.add_argument
    add("--suite", default="default", choices=SUITES)
    add("--section", nargs="+", default=[], choices=SECTIONS, help="of the cliffs suite")
    add("--op", nargs="+", default=[], choices=DEFINITIONS, metavar="OP", help="of %(choices)s")
    add("--dtype", nargs="+", default=[], choices=DTYPES)
    add("--rows", nargs="+", default=[], type=positive)
    add("--cols", nargs="+", default=[], type=positive)
    add("--contenders", nargs="+", default=ROSTER, choices=ROSTER, metavar="C", help="%(choices)s")
    add("--no-peers", action="store_true", help="only rowjit and the ceilings")
    add("--quick", action="store_true", help="a few cells that cover every operation")
    add("--list", action="store_true", help="print the cells and measure nothing")
    jobs = max(1, min(16, len(os.sched_getaffinity(0))) - 1)
    add("--jobs", type=positive, default=jobs, help="processes that compile (%(default)s)")
    add("--out", type=Path, default=Path("build/compare"), help="output folder (%(default)s)")
    add("--from", dest="source", type=Path, metavar="FILE", help="report an earlier run's JSON")
    arguments = parser.parse_args()
    if arguments.section and arguments.suite != "cliffs":
        parser.error(f"the {arguments.suite} suite has no sections; pass --suite cliffs")
    for op in arguments.op:
        if (name := suite_of(op)) != arguments.suite:
            parser.error(f"{op} is not in the {arguments.suite} suite; pass --suite {name}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    suite = SUITES[arguments.suite]
    listed = suite.quick if arguments.quick else suite.cells
    cells = select(listed, arguments.op, arguments.dtype, arguments.rows, arguments.cols)
    if arguments.section:
        operations = [each for name in arguments.section for each in SECTIONS[name]]
        cells = [cell for cell in cells if cell.operation in operations]
    if not cells:
        sys.exit("compare: no cell passes the filters; see --list")
    if arguments.list:
        print(*cells, sep="\n")
        return

    folder: Path = arguments.out
    folder.mkdir(parents=True, exist_ok=True)
    if arguments.source:
        try:
            run = Run.load(arguments.source)
            suite = SUITES[suite_of(run.results[0].cell.op)]
        except (OSError, ValueError, LookupError, TypeError) as error:
            sys.exit(f"compare: cannot read a run from {arguments.source}: {error!r}")
    else:
        left_out = PEERS if arguments.no_peers else ()
        names = [name for name in ROSTER if name in arguments.contenders and name not in left_out]
        try:
            # The workers inherit a cache with no tuned plans, so rowjit runs its defaults.
            with TemporaryDirectory(prefix="rowjit-compare-") as cache:
                os.environ["ROWJIT_CACHE_DIR"] = cache
                run = run_cells(cells, names, arguments.jobs, folder / "results.json")
        except WorkerLost as error:
            sys.exit(f"compare: cannot measure: {error}")
    (folder / "report.md").write_text(suite.markdown(run))
    plots = draw_plots(run, folder)
    print(f"\n{suite.summary(run)}\n\nWrote", folder / "report.md", *plots)


if __name__ == "__main__":
    main()
