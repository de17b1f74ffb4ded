"""The models of the benchmark, with random weights, and text for them to learn."""

import re
import sysconfig
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import AutoConfig, AutoModelForCausalLM


class Workload(NamedTuple):
    model_type: str
    layers: int
    sizes: dict[str, Any]
    batch: int = 4
    tokens: int = 2048


def _sizes(
    hidden: int, mlp: int, heads: int, kv_heads: int, head: int, classes: int
) -> dict[str, Any]:
    return {
        "hidden_size": hidden,
        "intermediate_size": mlp,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head,
        "vocab_size": classes,
        "tie_word_embeddings": True,
    }


_EXPERTS = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
WORKLOADS = {
    "llama": Workload("llama", 16, _sizes(2048, 8192, 32, 8, 64, 128256)),
    "qwen3": Workload("qwen3", 28, _sizes(2048, 6144, 16, 8, 128, 151936)),
    "small": Workload("qwen3", 28, _sizes(1024, 3072, 16, 8, 128, 151936), batch=1, tokens=512),
    "moe": Workload(
        "qwen3_moe",
        6,
        _sizes(2048, 6144, 32, 4, 128, 151936)
        | _EXPERTS
        | {"norm_topk_prob": True, "tie_word_embeddings": False},
    ),
    "gemma3": Workload(
        "gemma3_text", 26, _sizes(1152, 6912, 4, 1, 256, 262144) | {"sliding_window": 512}
    ),
}


def make_model(workload: Workload) -> Any:
    config = AutoConfig.for_model(
        workload.model_type, num_hidden_layers=workload.layers, use_cache=False, **workload.sizes
    )
    torch.manual_seed(0)
    with torch.device("cuda"):
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).train()


def random_tokens(workload: Workload) -> torch.Tensor:
    torch.manual_seed(1)
    shape = workload.batch, workload.tokens
    return torch.randint(workload.sizes["vocab_size"], shape, device="cuda")


def text_batches(workload: Workload, steps: int) -> torch.Tensor:
    """The source of Python's standard library, a word or a mark to a token, in shuffled pieces."""
    count = steps * workload.batch * workload.tokens
    words: list[bytes] = []
    for file in sorted(Path(sysconfig.get_path("stdlib")).rglob("*.py")):
        words += re.findall(rb"\w+|\s+|.", file.read_bytes())
        if len(words) >= count:
            break
    else:
        raise ValueError(f"{steps} steps need {count} tokens, and there are {len(words)}")
    common = Counter(words).most_common(workload.sizes["vocab_size"] - 1)
    ids = {word: rank + 1 for rank, (word, _) in enumerate(common)}
    pieces = torch.tensor([ids.get(each, 0) for each in words[:count]]).view(-1, workload.tokens)
    order = torch.randperm(len(pieces), generator=torch.Generator().manual_seed(2))
    return pieces[order].view(steps, workload.batch, workload.tokens).cuda()
