#!/usr/bin/env python3
"""Times rowjit from JAX, beside XLA's own code and rowjit from PyTorch, on 1 GiB of bf16.

A time is the best of several rounds of calls that are queued together, so the host's share hides
behind the GPU's. Each framework has a process of its own, and so the GPU's memory to itself.
"""

import argparse
import functools
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

GATED_NORM = """
in x[rows, cols], gate[rows, cols], weight[cols]
out y = x * rsqrt(mean(x * x) + 1e-6) * weight * silu(gate)
"""

# A row's length, and the arguments.
CASES = {
    "softmax": (8192, ("x",)),
    "rms_norm": (8192, ("x", "weight")),
    "layer_norm": (8192, ("x", "weight", "bias")),
    "cross_entropy": (131072, ("x", "labels")),
    "formula": (8192, ("x", "gate", "weight")),
}
ELEMENTS = 1 << 29
# So many calls that the wait for the first to start, and for word of the last, hardly counts.
ROUNDS, CALLS = 3, 400

Function = Callable[..., Any]


class Jax:
    def __init__(self, dry_run: bool) -> None:
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        import jax
        import jax.numpy as jnp

        import rowjit.jax as rj

        rj.use_reference(dry_run)
        print(f"# JAX {jax.__version__} on {jax.devices()[0].device_kind}", flush=True)
        gated = rj.formula(GATED_NORM)

        def in_float32(function: Function) -> Function:
            return lambda *values: function(*map(jnp.float32, values)).astype(jnp.bfloat16)

        def rms_norm(x: Any, weight: Any) -> Any:
            return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6) * weight

        def cross_entropy(x: Any, labels: Any) -> Any:
            picked = jnp.take_along_axis(x, labels[:, None], -1)[:, 0]
            return jax.nn.logsumexp(jnp.float32(x), -1) - picked

        self.functions: dict[str, dict[str, Function]] = {
            "jax": {
                "softmax": rj.softmax,
                "rms_norm": rj.rms_norm,
                "layer_norm": rj.layer_norm,
                "cross_entropy": rj.cross_entropy,
                "formula": lambda x, gate, weight: gated(x=x, gate=gate, weight=weight),
            },
            "xla": {
                "softmax": in_float32(jax.nn.softmax),
                "rms_norm": in_float32(rms_norm),
                "layer_norm": in_float32(lambda x, w, b: jax.nn.standardize(x) * w + b),
                "cross_entropy": cross_entropy,
                "formula": in_float32(lambda x, gate, w: rms_norm(x, w) * jax.nn.silu(gate)),
            },
        }
        self._jax = jax

    def array(self, name: str, shape: tuple[int, ...], cols: int) -> Any:
        jax = self._jax
        key = jax.random.key(sum(name.encode()))
        if name == "labels":
            return jax.random.randint(key, shape, 0, cols)
        return jax.random.normal(key, shape, "bfloat16")

    def call(self, function: Function, arguments: list[Any], backward: bool) -> Function:
        jax = self._jax
        if not backward:
            return functools.partial(jax.jit(function), *arguments)

        def both(upstream: Any, *values: Any) -> Any:
            y, pull_back = jax.vjp(function, *values)
            return y, [each for each in pull_back(upstream) if each.dtype == "bfloat16"]

        return functools.partial(jax.jit(both), jax.jit(function)(*arguments), *arguments)

    def wait(self, result: Any) -> None:
        self._jax.block_until_ready(result)


class Torch:
    def __init__(self, dry_run: bool) -> None:
        import torch

        import rowjit.torch as rj

        rj.use_reference(dry_run)
        gated = rj.formula(GATED_NORM)
        self.functions: dict[str, dict[str, Function]] = {
            "torch": {
                "softmax": lambda x: rj.softmax(x, -1),
                "rms_norm": lambda x, weight: rj.rms_norm(x, weight.shape, weight, 1e-6),
                "layer_norm": lambda x, weight, bias: rj.layer_norm(x, weight.shape, weight, bias),
                "cross_entropy": functools.partial(
                    rj.cross_entropy, reduction="none", dtype=torch.float32
                ),
                "formula": lambda x, gate, weight: gated(x=x, gate=gate, weight=weight),
            }
        }
        self._torch, self._device = torch, "cpu" if dry_run else "cuda"

    def array(self, name: str, shape: tuple[int, ...], cols: int) -> Any:
        if name == "labels":
            return self._torch.randint(cols, shape, device=self._device)
        return self._torch.randn(shape, dtype=self._torch.bfloat16, device=self._device)

    def call(self, function: Function, arguments: list[Any], backward: bool) -> Function:
        if not backward:
            return functools.partial(function, *arguments)
        leaves = [each.requires_grad_() for each in arguments if each.is_floating_point()]
        upstream = function(*arguments).detach()
        return lambda: self._torch.autograd.grad(function(*arguments), leaves, upstream)

    def wait(self, result: Any) -> None:
        if self._device == "cuda":
            self._torch.cuda.synchronize()


def microseconds(framework: Jax | Torch, call: Function, calls: int) -> float:
    framework.wait(call())
    best = math.inf
    for _ in range(ROUNDS):
        start = time.perf_counter()
        for _ in range(calls - 1):
            call()
        framework.wait(call())
        best = min(best, time.perf_counter() - start)
    return best / calls * 1e6


def measure(framework: Jax | Torch, options: argparse.Namespace) -> None:
    array = functools.cache(framework.array)
    for case, (cols, names) in CASES.items():
        rows, cols = (2, 64) if options.dry_run else (ELEMENTS // cols, cols)
        shapes = {"x": (rows, cols), "gate": (rows, cols), "labels": (rows,)}
        for caller, functions in framework.functions.items():
            try:
                arguments = [array(name, shapes.get(name, (cols,)), cols) for name in names]
                call = framework.call(functions[case], arguments, options.backward)
                result = f"{microseconds(framework, call, 2 if options.dry_run else CALLS):.1f} us"
            except Exception as error:
                result = f"failed: {error!r}"
            print(f"{case:14} {caller:6} {result}", flush=True)


def compare() -> int:
    times = {}
    for framework in ("jax", "torch"):
        words = [sys.executable, *sys.argv, "--only", framework]
        with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as child:
            for line in child.stdout or ():
                print(line, end="", flush=True)
                if line.endswith(" us\n"):
                    case, caller, value, _ = line.split()
                    times[case, caller] = float(value)
    print("\n| Case | From JAX, us | From PyTorch, us | XLA, us | JAX / PyTorch | XLA / JAX |")
    print("|---|--:|--:|--:|--:|--:|")
    for case in CASES:
        jax, torch, xla = (times.get((case, each), math.nan) for each in ("jax", "torch", "xla"))
        print(f"| {case} | {jax} | {torch} | {xla} | {jax / torch:.3f} | {xla / jax:.2f} |")
    return 0 if len(times) == 3 * len(CASES) else 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backward", action="store_true", help="time forward and backward")
    parser.add_argument("--only", choices=("jax", "torch"), help="time one framework")
    parser.add_argument("--dry-run", action="store_true", help="tiny inputs, with no need of a GPU")
    options = parser.parse_args()
    if options.only is None:
        return compare()
    measure((Jax if options.only == "jax" else Torch)(options.dry_run), options)
    return 0


if __name__ == "__main__":
    sys.exit(main())
