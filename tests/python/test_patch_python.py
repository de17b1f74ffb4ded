"""A forward that `patch` has rewritten does what it did, however its Python is written."""

import collections
import copy
import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrize
from transformers.models.llama.modeling_llama import LlamaForCausalLM, LlamaRMSNorm

import rowjit.torch as rj
from models import batch, tiny_model
from support import DEVICE, assert_matches_module, assert_near, randn


class Parts(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.norm = nn.Linear(16, 16), nn.Linear(16, 16), LlamaRMSNorm(16)


class Breaks(Parts):
    def forward(self, x):
        for turn in range(3):
            x = x + self.a(x)
            y = self.norm(x)
            if turn == 1:
                break
            x = self.b(y)
        return x + y


class WritesThroughView(Parts):
    def forward(self, x):
        gated = F.silu(self.a(x)) * self.b(x)
        first = gated[..., :4]
        first.zero_()
        return gated


class Chooses(Parts):
    def forward(self, x):
        results = {"y": F.silu(self.a(x)) * self.b(x) if self.training else x}
        return results["y"]


class Private(Parts):
    __gain = 3

    def forward(self, x):
        return F.gelu(self.a(x)) * self.b(x) * self.__gain


class BiasIsBuffer(Private):
    def __init__(self):
        super().__init__()
        del self.a.bias
        self.a.register_buffer("bias", torch.ones(16))


class Rectifying(nn.Linear):
    def forward(self, x):
        return super().forward(x.relu_())


class LooksLikeProjection(Parts):
    def __init__(self):
        super().__init__()
        self.b = Rectifying(16, 16)

    def forward(self, x):
        hidden = self.a(x)
        half = hidden * 0.5
        return self.norm(half + self.b(hidden))


@pytest.mark.parametrize(
    "kind", [Breaks, Chooses, WritesThroughView, Private, BiasIsBuffer, LooksLikeProjection]
)
def test_it_is_fused_and_gives_the_same(kind):
    original = kind().to(DEVICE)
    patched = copy.deepcopy(original)
    assert "" in rj.patch(patched)
    assert_matches_module(patched, original, randn(2, 3, 16))


class AddsInPlace(Parts):
    def forward(self, x):
        x = self.a(x)
        x += self.b(self.norm(x))
        return x


def test_a_norm_whose_input_is_overwritten_later():
    original = AddsInPlace().to(DEVICE, torch.bfloat16)
    patched = copy.deepcopy(original)
    rj.patch(patched)
    assert_matches_module(patched, original, randn(2, 16, dtype=torch.bfloat16), tolerance=0.05)


class Remembers(LlamaRMSNorm):
    def forward(self, x):
        self.recent.append(x)
        return super().forward(x)


def test_probing_leaves_no_trace_of_itself():
    module = Remembers(16).to(DEVICE)
    module.recent = collections.deque()
    rj.patch(module)
    x = randn(2, 16)
    module(x)
    assert [each is x for each in module.recent] == [True]


def test_code_that_is_replaced_after_the_patch_runs(monkeypatch):
    model, x = Private().to(DEVICE), randn(2, 16)
    rj.patch(model)
    model(x)
    monkeypatch.setattr(F, "gelu", torch.tanh)
    assert_near(model(x), model.a(x).tanh() * model.b(x) * 3)
    monkeypatch.setattr(Private, "forward", lambda self, x: x)
    assert model(x) is x
    rj.unpatch(model)
    assert type(model) is Private


def test_a_registry_of_subclasses_is_not_told():
    registry = []

    class Registered(nn.LayerNorm):
        def __init_subclass__(cls, *, key):
            registry.append(key)

    class Member(Registered, key="member"):
        pass

    assert rj.patch(Member(16)) == {"": "norm"}
    assert registry == ["member"]


def test_scripted_lazy_and_parametrized_modules():
    model = nn.Sequential(torch.jit.script(nn.GELU()), nn.LazyLinear(16), LlamaRMSNorm(16))
    parametrize.register_parametrization(model[2], "weight", nn.Tanh())
    report = rj.patch(model)
    assert {"0", "1"} <= set(report.left)
    parametrize.remove_parametrizations(model[2], "weight")
    rj.unpatch(model)
    assert type(model[2]) is LlamaRMSNorm


def test_a_model_is_freed():
    model = tiny_model("llama")
    rj.patch(model, keep_logits=False)
    model(**batch()).loss.backward()
    weights = [weakref.ref(each) for each in model.parameters()]
    del model
    gc.collect()
    assert not any(each() is not None for each in weights)


class SelfTaught(LlamaForCausalLM):
    def forward(self, input_ids, labels):
        hidden = self.model(input_ids).last_hidden_state
        with torch.no_grad():
            teacher = self.lm_head(hidden * 2)
        loss = self.loss_function(self.lm_head(hidden), labels, self.config.vocab_size)
        return {"loss": loss * teacher.square().mean()}


def test_logits_are_formed_as_where_they_were_asked_for():
    original, inputs = SelfTaught(tiny_model("llama").config).to(DEVICE), batch()
    patched = copy.deepcopy(original)
    rj.patch(patched, keep_logits=False)
    original(**inputs)["loss"].backward()
    with pytest.warns(UserWarning, match="has to form the logits"):
        patched(**inputs)["loss"].backward()
    assert_near(patched.lm_head.weight.grad, original.lm_head.weight.grad, 1e-4)
