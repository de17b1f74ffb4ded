"""`patch` goes by what a module computes, whoever wrote it and whatever it is called."""

import copy
import io
import linecache
import random
import warnings

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn

import rowjit.torch as rj
from models import tiny_model
from support import DEVICE, assert_matches_module, assert_near, profiled_names, randn


def patched_pair(model):
    original = model.to(DEVICE)
    patched = copy.deepcopy(original)
    return patched, original, rj.patch(patched)


class Mixer(nn.Module):
    def __init__(self, limit=None, dropout=0.0):
        super().__init__()
        self.left, self.right, self.back = nn.Linear(16, 24), nn.Linear(16, 24), nn.Linear(24, 16)
        self.limit, self.drop = limit, nn.Dropout(dropout)

    def forward(self, x):
        if self.limit is None:
            return self.back(self.drop(F.gelu(self.left(x))) * self.right(x))
        return self.back(F.silu(self.left(x).clamp(max=self.limit)) * self.right(x))


def modulate(x, shift, scale):
    return x * (1 + scale.unsqueeze(1)) + shift.unsqueeze(1)


class DiffusionBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = (nn.LayerNorm(16, elementwise_affine=False) for _ in range(2))
        self.attention, self.mlp = nn.Linear(16, 16), Mixer(limit=1)
        self.conditioning = nn.Sequential(nn.SiLU(), nn.Linear(16, 96))

    def forward(self, x, c):
        shift, scale, gate, shift_2, scale_2, gate_2 = self.conditioning(c).chunk(6, dim=1)
        x = x + gate.unsqueeze(1) * self.attention(modulate(self.first(x), shift, scale))
        x = x + gate_2[:, None] * self.mlp(
            self.second(x) * (1 + scale_2[:, None]) + shift_2[:, None]
        )
        return x


def test_a_gate_that_clamps_still_does():
    patched, original, report = patched_pair(Mixer(limit=30))
    assert report == {"": "gate"}
    x = randn(2, 3, 16) * 100
    assert_matches_module(patched, original, x)
    assert "aten::silu" not in profiled_names(lambda: patched(x))
    patched.limit = original.limit = 2
    assert_matches_module(patched, original, x)


def test_dropout_within_a_gate_draws_as_it_did():
    patched, original, _ = patched_pair(Mixer(dropout=0.5))
    assert_matches_module(patched, original, randn(2, 3, 16))


def test_adaln_is_scaled_by_sample():
    patched, original, report = patched_pair(DiffusionBlock())
    assert "norm" in report[""]
    for batch in (3, 1, 2):
        inputs = randn(batch, 3, 16), randn(batch, 16)
        assert_matches_module(patched, original, *inputs)
    assert "aten::layer_norm" not in profiled_names(lambda: patched(*inputs))


class Counting(nn.LayerNorm):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return F.layer_norm(x, self.normalized_shape, self.weight, self.bias)


class Logging(nn.LayerNorm):
    def forward(self, x):
        self.log.append(x)
        return F.layer_norm(x, self.normalized_shape, self.weight, self.bias)


class Noisy(nn.LayerNorm):
    def forward(self, x):
        return F.layer_norm(x, self.normalized_shape, self.weight, self.bias, random.random())


class Branching(nn.LayerNorm):
    def forward(self, x):
        return x * torch.rsqrt(x.square().mean(-1, True)) if x.max() > 1 else x


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        (Counting, "does more than"),
        (Logging, "may change a list"),
        (Noisy, "random"),
        (Branching, "on the host"),
    ],
)
def test_what_no_trace_can_stand_for_is_not_taken_whole(kind, reason):
    module = kind(16).to(DEVICE)
    module.log = []
    report = rj.patch(module)
    assert "" in report or reason in report.left[""]
    assert (getattr(module, "calls", 0), module.log) == (0, [])
    x = randn(2, 16) * 3
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        random.seed(0)
        got = [module(x) for _ in range(2)]
    assert getattr(module, "calls", 2) == 2
    assert len(module.log) == 2 * (kind is Logging)
    random.seed(0)
    for each in got:
        assert_near(each, kind.forward(module, x))


class Overwriting(nn.Module):
    """The second layer changes what the first has given, before that is gated."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(16, 16), nn.ReLU(inplace=True)

    def forward(self, x):
        hidden = self.first(x)
        scaled = torch.sigmoid(hidden) * x.detach()
        return scaled * self.second(hidden)


def test_no_step_waits_past_one_that_may_change_its_input():
    patched, original, _ = patched_pair(Overwriting())
    x = randn(2, 16)
    with torch.no_grad():
        assert_near(patched(x), original(x))


SOURCE = """
class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(16, 16), nn.Linear(16, 16)

    def forward(self, x):
        return F.silu(self.a(x)) * self.b(x) * 2
"""


@pytest.mark.parametrize(
    ("on_disk", "reason"), [(None, "cannot be read"), ("* 3", "not what was loaded")]
)
def test_source_that_is_missing_or_has_changed(on_disk, reason, tmp_path):
    file, names = tmp_path / "gate.py", {"nn": nn, "F": F, "__name__": "gate"}
    exec(compile(SOURCE, str(file), "exec"), names)
    if on_disk:
        file.write_text(SOURCE.replace("* 2", on_disk))
    linecache.checkcache()
    patched, original, report = patched_pair(names["Gate"]())
    assert reason in report.left[""]
    assert_matches_module(patched, original, randn(2, 16))


def test_a_dtype_that_has_no_kernel_runs_with_a_warning():
    patched, original, _ = patched_pair(Mixer(limit=1))
    with pytest.warns(UserWarning, match="a part of Mixer unfused: .*float64"):
        assert_matches_module(patched.double(), original.double(), randn(2, 16).double())


def test_a_saved_module_is_patched_when_it_is_loaded():
    patched, original, _ = patched_pair(DiffusionBlock())
    file = io.BytesIO()
    torch.save(patched, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert type(loaded) is type(patched)
    assert type(original) is DiffusionBlock
    assert_matches_module(loaded, original, randn(2, 3, 16), randn(2, 16))


@pytest.mark.parametrize("implementation", ["grouped_mm", "eager", "batched_mm"])
@pytest.mark.parametrize("model_type", ["mixtral", "gpt_oss"])
def test_experts_skip_those_of_another_rank(model_type, implementation):
    model = tiny_model(model_type, num_local_experts=4, num_experts_per_tok=2)
    model.config._experts_implementation = implementation
    original = model.model.layers[0].mlp.experts
    patched = copy.deepcopy(original)
    assert "experts" in rj.patch(patched)[""]
    # Only the grouped products are sure to take the count of experts as a choice.
    chosen = torch.tensor(
        [[0, 3], [4 if implementation == "grouped_mm" else 1, 0], [3, 1]], device=DEVICE
    )
    weights = (torch.rand(3, 2, device=DEVICE) * (chosen < 4)).requires_grad_()
    assert_matches_module(patched, original, randn(3, 64), chosen, weights)


def test_a_vision_language_model():
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    config = transformers.LlavaConfig(
        text_config={"model_type": "qwen2", "vocab_size": 96, "num_key_value_heads": 1, **sizes},
        vision_config={
            "model_type": "clip_vision_model",
            "image_size": 8,
            "patch_size": 4,
            **sizes,
        },
        image_token_index=5,
        vision_feature_layer=-1,
    )
    original = transformers.LlavaForConditionalGeneration(config).to(DEVICE).train()
    patched = copy.deepcopy(original)
    report = rj.patch(patched, keep_logits=False)
    assert report["forward"] == "linear_cross_entropy"
    assert "residual add + norm" in report["model.vision_tower.encoder.layers.0"]
    tokens = torch.tensor([[5, 5, 5, 5, 9, 7, 8]], device=DEVICE)
    inputs = {"input_ids": tokens, "labels": tokens, "pixel_values": randn(1, 3, 8, 8)}
    got, expected = (model(**inputs).loss for model in (patched, original))
    assert_near(got, expected)
    assert_near(
        *(torch.autograd.grad(each, inputs["pixel_values"])[0] for each in (got, expected)), 1e-3
    )


TEXT = "It is a truth that the quick brown fox jumps over the lazy dog, and that the dog sleeps on."


@pytest.mark.parametrize("keep_logits", [True, False])
def test_pretrained_gpt2_keeps_its_loss(keep_logits, gpt2):
    model, tokens, expected = gpt2
    patched = copy.deepcopy(model)
    rj.patch(patched, keep_logits=keep_logits, keep_eval_logits=keep_logits)
    with torch.no_grad():
        assert_near(patched(input_ids=tokens, labels=tokens).loss, expected)


@pytest.fixture(scope="module")
def gpt2():
    name = "openai-community/gpt2"
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(name).to(DEVICE)
        tokens = transformers.AutoTokenizer.from_pretrained(name)(
            TEXT, return_tensors="pt"
        ).input_ids
    except OSError as error:
        pytest.skip(f"{name} cannot be fetched: {error!r:.80}")
    with torch.no_grad():
        loss = model(input_ids=tokens.to(DEVICE), labels=tokens.to(DEVICE)).loss
    # Random weights would give 10.8.
    assert loss < 5
    return model, tokens.to(DEVICE), loss
