"""The words sample, filter and uniform, as the manual's formulas use them."""

import re
from pathlib import Path

import torch

import rowjit.torch as rj
from draws import assert_drawn_from
from support import DEVICE, HAS_GPU, assert_near, randn, tensor

MANUAL = (Path(__file__).parents[2] / "docs" / "formulas.md").read_text(encoding="utf-8")


def from_manual(title):
    return rj.formula(re.search(f"```\n(# {title}.*?)```", MANUAL, re.DOTALL)[1])


def test_a_formula_draws_the_token_of_the_built_in_sampler():
    logits, seed = 2 * torch.randn(6, 700, device=DEVICE), torch.arange(6, device=DEVICE)
    p, temperature = tensor([0.9, 0.5, 1, 0.9, 0, 0.99]), tensor([1, 0.7, 2, 0, 1, 1])
    given = {"temperature": temperature, "seed": seed, "offset": seed * 3}
    token = from_manual("A token for each row")(logits=logits, p=p, **given)
    assert torch.equal(token, rj.sample(logits, top_p=p, **given))


def test_dropout_has_the_same_mask_in_its_backward():
    x = randn(40, 501)
    y = from_manual("Dropout")(x=x, seed=2**63 - 5, p=0.25)
    assert_drawn_from((y != 0).flatten().long(), tensor([0.25, 0.75]).double())
    assert len({tuple(row) for row in (y == 0).tolist()}) == 40
    assert_near(torch.autograd.grad(y.sum(), x)[0], (y != 0) / 0.75)


def test_stochastic_rounding_is_unbiased():
    rounded = rj.formula("in x[rows, cols]\nout y: i8 = floor(x + uniform(3, row))")
    y = rounded(x=torch.full((20, 1000), 4.3, device=DEVICE))
    assert_drawn_from(y.flatten().long() - 4, tensor([0.7, 0.3]).double())


def test_a_filter_keeps_its_last_column_however_the_logits_round():
    shifted = rj.formula("""in x[rows, cols], a[rows]
                            c = a * 0.7654321
                            out y = filter(x + c, top_k=2) * c""")
    rows = 4000 if HAS_GPU else 20
    y = shifted(x=torch.randn(rows, 256, device=DEVICE), a=1 + torch.rand(rows, device=DEVICE))
    assert (y.isfinite().sum(-1) == 2).all()
