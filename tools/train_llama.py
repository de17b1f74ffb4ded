#!/usr/bin/env python3
"""Trains a randomly initialized Llama with and without rowjit.torch.patch, and compares the runs.

Needs a GPU and transformers. Fails if a patched run does not follow the unpatched loss.
"""

import argparse
import gc
import statistics
import sys
import time
from dataclasses import dataclass

import torch
from transformers import AutoConfig, AutoModelForCausalLM

import rowjit.torch

# The argument keep_logits of each run, or None for no patch.
VARIANTS = {"unpatched": None, "patched": True, "no logits": False}
WARM_UP_PASSES = 2
TIMED_PASSES = 5


@dataclass
class Run:
    losses: list[float]
    milliseconds: float
    peak_gib: float


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    for flag, default, meaning in (
        ("--hidden", 2048, "hidden size"),
        ("--mlp", 8192, "width of the MLP"),
        ("--layers", 16, "decoder layers"),
        ("--heads", 32, "attention heads"),
        ("--kv-heads", 8, "key and value heads"),
        ("--vocabulary", 128256, "classes of the loss"),
        ("--batch", 4, "sequences in a step"),
        ("--tokens", 2048, "tokens in a sequence"),
        ("--steps", 20, "optimizer steps"),
        ("--learning-rate", 1e-4, "of AdamW"),
        ("--tolerance", 0.01, "largest relative difference between two losses"),
    ):
        parser.add_argument(flag, type=type(default), default=default, help=meaning)
    return parser.parse_args()


def make_model(options: argparse.Namespace) -> torch.nn.Module:
    config = AutoConfig.for_model(
        "llama",
        hidden_size=options.hidden,
        intermediate_size=options.mlp,
        num_hidden_layers=options.layers,
        num_attention_heads=options.heads,
        num_key_value_heads=options.kv_heads,
        vocab_size=options.vocabulary,
        max_position_embeddings=options.tokens,
        tie_word_embeddings=True,
        use_cache=False,
    )
    torch.manual_seed(0)
    with torch.device("cuda"):
        model: torch.nn.Module = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    return model.train()


def make_batches(options: argparse.Namespace) -> torch.Tensor:
    """Tokens follow Zipf's law, as words do, so that there is something to learn."""
    torch.manual_seed(1)
    frequencies = 1 / torch.arange(1, options.vocabulary + 1)
    count = options.steps * options.batch * options.tokens
    tokens = torch.multinomial(frequencies, count, replacement=True)
    return tokens.view(options.steps, options.batch, options.tokens).cuda()


def forward_and_backward(model: torch.nn.Module, tokens: torch.Tensor) -> float:
    """Returns the loss, for which it waits until the GPU has finished the backward."""
    model.zero_grad()
    loss = model(input_ids=tokens, labels=tokens).loss
    loss.backward()
    return float(loss.item())


def train(options: argparse.Namespace, batches: torch.Tensor, keep_logits: bool | None) -> Run:
    # Frees the model of the run before.
    gc.collect()
    model = make_model(options)
    if keep_logits is not None:
        rowjit.torch.patch(model, keep_logits=keep_logits)

    # Time and memory are those of forward and backward, before the optimizer has any state.
    torch.cuda.reset_peak_memory_stats()
    seconds = []
    for _ in range(WARM_UP_PASSES + TIMED_PASSES):
        start = time.perf_counter()
        forward_and_backward(model, batches[0])
        seconds.append(time.perf_counter() - start)
    peak_gib = torch.cuda.max_memory_allocated() / 2**30

    optimizer = torch.optim.AdamW(model.parameters(), lr=options.learning_rate, fused=True)
    losses = []
    for tokens in batches:
        losses.append(forward_and_backward(model, tokens))
        optimizer.step()
    return Run(losses, statistics.median(seconds[WARM_UP_PASSES:]) * 1e3, peak_gib)


def print_row(label: str, cells: list[str]) -> None:
    print(f"{label:<24}" + "".join(f"{cell:>12}" for cell in cells))


def main() -> None:
    options = parse_arguments()
    batches = make_batches(options)
    runs = [train(options, batches, keep_logits) for keep_logits in VARIANTS.values()]
    base = runs[0]
    differences = [
        (torch.tensor(r.losses) / torch.tensor(base.losses) - 1).abs().max() for r in runs
    ]

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print_row("", list(VARIANTS))
    for step in range(options.steps):
        print_row(f"loss at step {step + 1}", [f"{run.losses[step]:.4f}" for run in runs])
    print_row("  largest difference", [f"{difference:.3%}" for difference in differences])
    print_row("forward + backward, ms", [f"{run.milliseconds:.1f}" for run in runs])
    print_row("  change", [f"{run.milliseconds / base.milliseconds - 1:+.1%}" for run in runs])
    print_row("peak memory, GiB", [f"{run.peak_gib:.2f}" for run in runs])
    print_row("  change", [f"{run.peak_gib / base.peak_gib - 1:+.1%}" for run in runs])
    if not all(difference <= options.tolerance for difference in differences):
        sys.exit(f"a patched loss is not within {options.tolerance:.1%} of the unpatched one")


if __name__ == "__main__":
    main()
