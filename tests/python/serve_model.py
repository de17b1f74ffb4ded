"""Trains and samples a patched Llama at the given batch sizes, and prints rowjit's counters."""

import json
import sys

import torch
import transformers

import rowjit
import rowjit.torch


def main(batch_sizes):
    config = transformers.LlamaConfig(
        vocab_size=128256,
        hidden_size=1024,
        intermediate_size=1024,
        num_hidden_layers=2,
        num_attention_heads=8,
    )
    with torch.device("cuda"):
        model = transformers.LlamaForCausalLM(config).bfloat16()
    rowjit.torch.patch(model)
    for size in batch_sizes:
        tokens = torch.randint(config.vocab_size, (size, 24), device="cuda")
        with torch.no_grad():
            output = model(input_ids=tokens, labels=tokens)
            model.generate(tokens, min_new_tokens=2, max_new_tokens=2)
        logits, targets = output.logits[:, :-1].flatten(0, 1), tokens[:, 1:].flatten()
        expected = torch.nn.functional.cross_entropy(logits.float(), targets)
        torch.testing.assert_close(output.loss, expected, rtol=1e-4, atol=0)
        model(input_ids=tokens, labels=tokens).loss.backward()
        assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    print(json.dumps(rowjit.counters()._asdict()))


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]])
