#!/usr/bin/env python3
"""Times torch.compile with the back end "rowjit" beside Inductor alone, forward and backward."""

import argparse
import multiprocessing
import os
import statistics
import sys
import time
from multiprocessing.connection import Connection
from typing import Any

from compiling.cases import FUNCTIONS, MODELS, Sizes
from compiling.worker import Compiled, Times, serve

# Of a result's or a gradient's norm. A rounding to bfloat16 alone is up to 0.004.
TOLERANCE = 0.02


def parse_arguments() -> argparse.Namespace:
    names = [*FUNCTIONS, *MODELS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=names, default=names, metavar="NAME")
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--mode", help="of torch.compile, such as reduce-overhead")
    parser.add_argument(
        "--limit", type=float, default=900, help="seconds until a case that still compiles fails"
    )
    parser.add_argument("--log", action="store_true", help="also print what was left to Inductor")
    parser.add_argument(
        "--tiny", action="store_true", help="try the script on the CPU; its times mean nothing"
    )
    return parser.parse_args()


def answer(worker: Connection, seconds: float) -> Any:
    try:
        return worker.recv() if worker.poll(max(seconds, 0)) else "it ran out of time"
    except (EOFError, ConnectionError):
        return "its process died"


def main() -> int:
    arguments, start = parse_arguments(), time.monotonic()
    sizes, device = Sizes(arguments.layers), "cuda"
    if arguments.tiny:
        sizes, device = Sizes(arguments.layers, rows=8, classes=1024, width=16, tokens=8), "cpu"
    # The cases fill the cores already, and each pool of compilers would import PyTorch again.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    # Inductor would spend half a minute finding out which vectors the CPU has.
    os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "0")
    context = multiprocessing.get_context("spawn")
    lock, workers, processes = context.Lock(), {}, {}
    for name in arguments.cases:
        workers[name], end = context.Pipe()
        given = (name, sizes, device, arguments.mode, lock, end)
        processes[name] = context.Process(target=serve, args=given, daemon=True)
        processes[name].start()
        end.close()

    compiled: dict[str, Compiled] = {}
    for name, worker in workers.items():
        found = answer(worker, start + arguments.limit - time.monotonic())
        if not isinstance(found, Compiled):
            print(f"{name} FAILED: {found}", flush=True)
            continue
        compiled[name] = found
        print(f"{name} is compiled after {time.monotonic() - start:.0f} s", flush=True)
        for line in found.log:
            if arguments.log or line.startswith("took"):
                print(f"    {line}", flush=True)
    for name in workers.keys() - compiled.keys():
        processes[name].kill()

    print(f"\n{'':26} {'Inductor, ms':>12} {'rowjit, ms':>11} {'Speed':>6} {'Difference':>11}")
    speeds = {}
    for name, (difference, _) in compiled.items():
        workers[name].send("time it")
        times = answer(workers[name], arguments.limit)
        if not isinstance(times, Times):
            print(f"{name} FAILED: {times}", flush=True)
            continue
        speed, agrees = times.inductor / times.rowjit, difference <= TOLERANCE
        figures = f"{times.inductor * 1e3:12.3f} {times.rowjit * 1e3:11.3f} {speed:6.2f}"
        print(f"{name:26} {figures} {difference:11.1e}{'' if agrees else ' WRONG'}", flush=True)
        if agrees:
            speeds[name] = speed
    if of_functions := [speeds[each] for each in FUNCTIONS if each in speeds]:
        mean = statistics.geometric_mean(of_functions)
        print(f"Geometric mean of {len(of_functions)} functions: {mean:.2f}", flush=True)
    return 0 if len(speeds) == len(workers) else 1


if __name__ == "__main__":
    sys.exit(main())
