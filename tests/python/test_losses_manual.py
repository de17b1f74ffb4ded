"""The examples of docs/losses.md give the results and gradients of PyTorch on whole logits."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

import rowjit.torch
from support import DEVICE, assert_near, randn, targets

MANUAL = (Path(__file__).parents[2] / "docs" / "losses.md").read_text(encoding="utf-8")
EXAMPLES = dict(re.findall(r"^#+ ([^\n]+)\n[^#]*?```python\n(.*?)```", MANUAL, re.S | re.M))
WITHOUT_TARGETS = 2


def logprob_of(logits, target):
    return -F.cross_entropy(logits.mT, target, reduction="none")


def entropy_of(logits):
    return torch.distributions.Categorical(logits=logits).entropy()


def kl_of(logits, other):
    terms = F.kl_div(other.log_softmax(-1), logits.softmax(-1), reduction="none")
    return terms.sum(-1)


def cross_entropy(given, logits):
    return {"loss": F.cross_entropy(logits.mT, given.target)}


def log_probabilities(given, logits):
    counts = given.target != -100
    return {
        "logprob": logprob_of(logits / 0.7, given.target),
        "entropy": entropy_of(logits / 0.7) * counts,
        "accuracy": (logits.argmax(-1) == given.target)[counts].float().mean(),
    }


def divergences(given, logits):
    return {"kl": kl_of(logits, given.teacher_head(given.teacher_hidden)) * (given.target != -100)}


def dpo(given, logits):
    policy = logprob_of(logits, given.target).sum(-1)
    reference = logprob_of(given.reference_head(given.reference_hidden), given.target).sum(-1)
    margin = (policy[:2] - policy[2:]) - (reference[:2] - reference[2:])
    return {"loss": F.softplus(-0.1 * margin).mean(), "reference": reference.detach()}


def grpo(given, logits):
    advantage = (given.reward - given.reward.mean())[:, None] / (given.reward.std() + 1e-4)
    ratio = (logprob_of(logits / 0.7, given.target) - given.old_logprob).exp()
    clipped = torch.where(advantage > 0, ratio.clamp(max=1.2), ratio.clamp(min=0.8))
    losses = -clipped * advantage - 0.01 * entropy_of(logits / 0.7)
    return {"loss": losses[given.target != -100].mean()}


def distillation(given, logits):
    teacher = given.teacher_head(given.teacher_hidden)
    return {"loss": 4 * kl_of(teacher / 2, logits / 2)[given.target != -100].mean()}


REFERENCES = {
    "Cross entropy": cross_entropy,
    "Log-probabilities": log_probabilities,
    "Divergences": divergences,
    "DPO": dpo,
    "GRPO": grpo,
    "Distillation": distillation,
}


def test_every_example_is_compared():
    assert list(EXAMPLES) == list(REFERENCES)
    assert MANUAL.count("```python") == len(EXAMPLES)


@pytest.mark.parametrize("title", REFERENCES)
def test_example(title):
    def head(features):
        return torch.nn.Linear(features, 10, bias=False, device=DEVICE)

    given = SimpleNamespace(
        hidden=randn(4, 6, 16),
        lm_head=head(16),
        reference_hidden=randn(4, 6, 16),
        reference_head=head(16),
        teacher_hidden=randn(4, 6, 24),
        teacher_head=head(24),
        target=targets(10, 4, 6),
        reward=randn(4).detach(),
        old_logprob=randn(4, 6).detach() / 2 - 2.5,
    )
    given.target[WITHOUT_TARGETS] = -100
    names = {"torch": torch, "F": F, "rowjit": rowjit, **vars(given)}
    exec(EXAMPLES[title], names)

    expected = REFERENCES[title](given, given.lm_head(given.hidden))
    for name, value in expected.items():
        assert_near(names[name], value, 1e-4)
    first, leaves = next(iter(expected)), (given.hidden, given.lm_head.weight)
    gradients = torch.autograd.grad(names[first].sum(), leaves)
    exact = torch.autograd.grad(expected[first].sum(), leaves)
    for got, wanted in zip(gradients, exact, strict=True):
        assert_near(got, wanted, 1e-4)
    assert not gradients[0][WITHOUT_TARGETS].any()
    if title == "DPO":
        assert names["sequence_logprob"](given.hidden, given.lm_head)[WITHOUT_TARGETS] == 0
