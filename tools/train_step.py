"""Times a training step with rowjit.torch.patch, beside torch.compile and Liger.

Needs a GPU with 80 GB, transformers and liger-kernel. A peer that fails is shown as not measured.
"""

import argparse
import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

import torch

from training import measure
from training.models import WORKLOADS
from training.variants import OURS, VARIANTS

# The other set-ups of Liger find this one's kernels, and its choices among them, on disk.
_COMPILED_AHEAD = ("Liger", "torch.compile", *OURS)
_COMPILING_AT_ONCE = 7
_CURVE_VARIANTS = ("unpatched", *OURS)
_CURVE_TOLERANCE = 0.01
_CURVE_WINDOW = 10


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--models", nargs="*", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--steps", type=int, default=200, help="of the Llama's loss curves")
    parser.add_argument("--profile", action="store_true", help="lists each step's kernels")
    return parser.parse_args()


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    finally:
        measure.release_memory()
        sys.stdout.flush()


class Process:
    """Forked before CUDA starts, so that it need not import PyTorch again."""

    def __init__(self) -> None:
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        self._pool.submit(int).result()

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._pool.submit(_call, function, *arguments).result()

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()


def time_steps(options: argparse.Namespace) -> None:
    cells = {(m, v): Process() for m in options.models for v in options.variants}
    with ThreadPoolExecutor(_COMPILING_AT_ONCE) as threads:
        # Any failure comes again where it is reported.
        for variant in _COMPILED_AHEAD:
            for model in (
                sorted(options.models, key="moe".__ne__) if variant in options.variants else ()
            ):
                threads.submit(
                    cells[model, variant].run, measure.compile_kernels, WORKLOADS[model], variant
                )

    print(f"{'':40}{'ms':>8}{'GiB':>8}{'loss':>9}{'of fastest peer':>17}{'of leanest':>12}")
    for model in options.models:
        peers: list[measure.Step] = []
        for variant in options.variants:
            label = f"{model:8}{variant:32}"
            try:
                with cells[model, variant] as process:
                    step = process.run(measure.step, WORKLOADS[model], variant, options.profile)
            except Exception as error:
                if variant in OURS:
                    raise
                print(f"{label}not measured: {error!r:.200}", flush=True)
                continue
            label += f"{step.milliseconds:8.1f}{step.peak_gib:8.2f}{step.loss:9.4f}"
            if variant not in OURS:
                peers.append(step)
            elif peers:
                label += f"{step.milliseconds / min(each.milliseconds for each in peers):17.3f}"
                label += f"{step.peak_gib / min(each.peak_gib for each in peers):12.3f}"
            print(label, flush=True)


def time_linear_loss() -> None:
    with Process() as process:
        print(f"\n{process.run(torch.cuda.get_device_name)}, PyTorch {torch.__version__}")
        times = process.run(measure.linear_loss, WORKLOADS["llama"])
    for share, milliseconds in times.items():
        ratio = milliseconds / times[0]
        print(f"linear_cross_entropy, {share:3.0%} ignored: {milliseconds:5.1f} ms, {ratio:.2f}")


def compare_curves(steps: int) -> None:
    curves = {}
    for variant in _CURVE_VARIANTS:
        with Process() as process:
            curves[variant] = torch.tensor(
                process.run(measure.loss_curve, WORKLOADS["llama"], variant, steps)
            )
    windows = {
        name: torch.stack([e.mean() for e in torch.split(curve, _CURVE_WINDOW)])
        for name, curve in curves.items()
    }
    print(f"\n{'mean loss from step':20}" + "".join(f"{name:>18}" for name in curves))
    for index, means in enumerate(zip(*windows.values(), strict=True)):
        print(f"{index * _CURVE_WINDOW + 1:<20}" + "".join(f"{each:18.4f}" for each in means))
    for title, losses in (("of a step", curves), ("of a mean", windows)):
        gaps = [(each / losses["unpatched"] - 1).abs().max() for each in losses.values()]
        print(f"{'largest gap ' + title:20}" + "".join(f"{each:18.2%}" for each in gaps))
    if not max(gaps) <= _CURVE_TOLERANCE:
        sys.exit(f"a patched loss is not within {_CURVE_TOLERANCE:.0%} of the unpatched one")


def main() -> None:
    options = parse_arguments()
    os.environ["TRITON_CACHE_AUTOTUNING"] = "1"
    time_steps(options)
    time_linear_loss()
    if options.steps:
        compare_curves(options.steps)


if __name__ == "__main__":
    main()
