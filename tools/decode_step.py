#!/usr/bin/env python3
"""Times the operations of a decode step in CUDA graphs, with L2 warm. Needs a GPU.

A time is in microseconds: the median over replays of up to 20 calls, one after another. The last
column of the second table is the speed of a call as a share of that of a copy of as many bytes.
"""

import argparse
import os
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

import rowjit
from decoding.case import FLASHINFER, OURS, PYTORCH, Bound, Case, flashinfer
from decoding.layer_cases import LAYER_CASES
from decoding.replay import copy_microseconds, cuda, microseconds
from decoding.sampler_cases import SAMPLER_CASES

SAMPLER_ROWS = (1, 8, 32, 256)
LAYER_ROWS = (1, 32, 16384)
# Each holds its tensors meanwhile, which may take 3 GB.
COMPILING_AT_ONCE = 14


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        default=[""],
        metavar="TEXT",
        help="the lines that contain any of these",
    )
    parser.add_argument("--peers", action="store_true", help="also PyTorch, and any FlashInfer")
    return parser.parse_args()


def peers() -> list[str]:
    try:
        print(f"{FLASHINFER} {flashinfer().__version__}", flush=True)
    except Exception as error:
        print(f"{FLASHINFER} is left out: {error!r}", flush=True)
        return [PYTORCH]
    return [FLASHINFER, PYTORCH]


def compile_ahead(cells: Sequence[tuple[Case, int]]) -> None:
    def first_call(cell: tuple[Case, int]) -> None:
        # The cell fails again when it is timed, and is reported then.
        with suppress(Exception):
            cell[0].bind(cell[1], "cuda").calls[OURS](0)

    start = time.perf_counter()
    with ThreadPoolExecutor(min(COMPILING_AT_ONCE, os.cpu_count() or 1)) as threads:
        list(threads.map(first_call, cells))
    cuda.synchronize()
    cuda.empty_cache()
    seconds = time.perf_counter() - start
    print(f"{rowjit.counters().compiles} kernels compiled in {seconds:.0f} s", flush=True)


def moved_bytes(bound: Bound) -> int:
    result = bound.calls[OURS](0)
    outputs = [result] if isinstance(result, Tensor) else result
    tensors: list[Tensor] = [each for each in (*bound.reads, *outputs) if each is not None]
    return sum(each.numel() * each.element_size() for each in tensors) + bound.written_bytes


def time_case(case: Case, sizes: Sequence[int], libraries: Sequence[str]) -> list[str]:
    """Prints a line for each library that has the case, and returns the failures."""
    lines: dict[str, str] = {}
    failures = []
    for rows in sizes:
        # The same data in every run, whichever lines are asked for.
        torch.manual_seed(rows)
        try:
            bound = case.bind(rows, "cuda")
        except Exception as error:
            return [f"{case.name}, {rows} rows: {error!r}"]
        for library in filter(bound.calls.__contains__, libraries):
            try:
                taken = microseconds(bound.calls[library])
                cell = f"{taken:9.2f}"
                if bound.reads and rows == sizes[-1]:
                    cell += f"{copy_microseconds(moved_bytes(bound)) / taken:9.2f}"
            except Exception as error:
                cell = f"{'failed':>9}"
                failures.append(f"{case.name}, {rows} rows, {library}: {error!r:.600}")
            lines[library] = lines.get(library, "") + cell
    for library, line in lines.items():
        print(f"{case.name if library == OURS else '':46}{library:11}{line}", flush=True)
    return failures


def print_table(
    cases: Sequence[Case], sizes: Sequence[int], libraries: Sequence[str], *more_columns: str
) -> int:
    """Returns how many cells failed."""
    failed = 0
    if cases:
        columns: list[Any] = [*sizes, *more_columns]
        print(f"\n{'us, by rows':57}" + "".join(f"{each:>9}" for each in columns), flush=True)
    for case in cases:
        for failure in time_case(case, sizes, libraries):
            print(f"  FAILED {failure}", flush=True)
            failed += 1
        # The memory of a graph that is gone is not used again until it is released.
        cuda.empty_cache()
    return failed


def main() -> int:
    arguments = parse_arguments()
    samplers, layers = (
        [case for case in cases if any(text in case.name for text in arguments.only)]
        for cases in (SAMPLER_CASES, LAYER_CASES)
    )
    if not samplers and not layers:
        names = "\n".join(case.name for case in SAMPLER_CASES + LAYER_CASES)
        sys.exit(f"--only matches none of these lines:\n{names}")
    if not cuda.is_available():
        sys.exit("decode_step.py needs a GPU")

    print(f"{cuda.get_device_name()}, PyTorch {torch.__version__}", flush=True)
    libraries = [OURS, *(peers() if arguments.peers else [])]
    cells = [(case, rows) for rows in SAMPLER_ROWS for case in samplers]
    compile_ahead(cells + [(case, rows) for rows in LAYER_ROWS for case in layers])
    with cuda.stream(cuda.Stream()):
        failed = print_table(samplers, SAMPLER_ROWS, libraries)
        failed += print_table(layers, LAYER_ROWS, libraries, "of copy")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
