"""What all the losses from hidden states share: chunks, ignored rows, autocast and graphs."""

import math

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import rowjit.torch as rj
from rowjit.torch import _chunks
from support import DEVICE, HAS_GPU, assert_near, autocast, randn, targets

CLASSES, FEATURES = 24, 16


def cross_entropy(x, w, b, target, reduction):
    return rj.linear_cross_entropy(x, w, target, linear_bias=b, reduction=reduction, chunk_rows=4)


def token_logprob(x, w, b, target):
    result = rj.linear_token_logprob(x, w, target, linear_bias=b, softcap=5.0, chunk_rows=4)
    return result.logprob + result.entropy + result.top_token + (target < 0)


def divergence(x, w, b, target, reduction):
    options = {"linear_bias": b, "mask": target >= 0, "reduction": reduction, "chunk_rows": 4}
    return rj.linear_js_divergence(x, w, x.detach(), w.detach().flip(0), **options)


LOSSES = {
    "summed cross entropy": lambda *inputs: cross_entropy(*inputs, "sum"),
    "cross entropy of each row": lambda *inputs: cross_entropy(*inputs, "none"),
    "token_logprob": token_logprob,
    "summed divergence": lambda *inputs: divergence(*inputs, "sum"),
    "divergence of each row": lambda *inputs: divergence(*inputs, "none"),
}
each_loss = pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)


def inputs(rows=11, dtype=torch.float32):
    shapes = (rows, FEATURES), (CLASSES, FEATURES), (CLASSES,)
    return *(randn(*shape, dtype=dtype) for shape in shapes), targets(CLASSES, rows)


def with_gradients(loss, given):
    y = loss(*given)
    return y.detach(), *torch.autograd.grad(y.sum(), given[:3])


def assert_all_near(results, expected):
    for got, wanted in zip(results, expected, strict=True):
        assert_near(got, wanted, 1e-4)


@pytest.mark.parametrize(
    ("rows", "chunk_rows", "sizes"),
    [
        (0, 2048, [0]),
        (4096, 2048, [2048, 2048]),
        (2049, 2048, [1024, 1025]),
        (5000, 2048, [1536, 1792, 1672]),
        (1700, 1000, [896, 804]),
        (2000, 1000, [1000, 1000]),
        (257, 256, [128, 129]),
        (9, 4, [3, 3, 3]),
    ],
)
def test_rows_are_divided_evenly(rows, chunk_rows, sizes):
    assert [len(range(rows)[chunk]) for chunk in _chunks.even_chunks(rows, chunk_rows)] == sizes


@each_loss
def test_ignored_rows_reach_no_product(loss):
    def multiplications(given):
        activities = [torch.profiler.ProfilerActivity.CPU]
        with torch.profiler.profile(activities=activities, record_shapes=True) as profile:
            with_gradients(loss, given)
        products = (each for each in profile.events() if each.name.startswith("aten::addmm"))
        factors = (each.input_shapes[1:3] for each in products)
        return sum(math.prod(left) * right[1] for left, right in factors)

    *head, target = inputs(12)
    of_all = multiplications((*head, target.clamp(min=0)))
    assert of_all >= 3 * 12 * FEATURES * CLASSES
    assert multiplications((*head, target)) == of_all * 8 / 12


@each_loss
@pytest.mark.parametrize("is_capturing", [False, True])
def test_ignored_rows_count_for_nothing(loss, is_capturing, monkeypatch):
    x, w, b, target = inputs()
    counts = target >= 0
    y, dx, *sums = with_gradients(loss, (x[counts], w, b, target[counts]))
    if y.dim():
        y = y.new_zeros(counts.shape).masked_scatter(counts, y)
    dx = torch.zeros_like(x).masked_scatter(counts[:, None], dx)
    spoilt = x.detach().masked_fill(~counts[:, None], math.nan).requires_grad_()
    monkeypatch.setattr(_chunks, "_is_capturing", lambda tensor: is_capturing)
    assert_all_near(with_gradients(loss, (spoilt, w, b, target)), (y, dx, *sums))


@each_loss
@pytest.mark.parametrize("rows", [0, 5])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_no_row_counts(loss, rows, dtype):
    given = (*inputs(rows, dtype)[:3], torch.full((rows,), -100, device=DEVICE))
    assert not any(each.any() for each in with_gradients(loss, given))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("rows", [0, 5])
def test_mean_divergence_of_no_rows(rows, dtype):
    x, w, _, target = inputs(rows, dtype)
    mask = target > CLASSES if rows else None
    y = rj.linear_kl_divergence(x, w, x, w * 2, mask=mask, reduction="mean")
    assert y.isnan()
    assert not any(each.any() for each in torch.autograd.grad(y, (x, w)))


@each_loss
def test_autocast_projects_in_16_bits(loss):
    *head, target = inputs()
    with autocast():
        y, *gradients = with_gradients(loss, (*head, target))
    rounded = with_gradients(loss, (*(each.bfloat16() for each in head), target))
    for got, wanted in zip((y, *gradients), rounded, strict=True):
        assert got.dtype == torch.float32
        assert torch.equal(got, wanted.float())


@each_loss
def test_reentrant_checkpoint(loss):
    given = inputs()
    y = checkpoint(loss, *given, use_reentrant=True)
    y.sum().backward()
    assert_all_near((y, *(each.grad for each in given[:3])), with_gradients(loss, given))


def every_loss(*given):
    x, w, _, _ = given
    unmasked = rj.linear_kl_divergence(x, w, x / 2, w, reduction="mean")
    return unmasked + sum(loss(*given).sum() for loss in LOSSES.values())


def test_one_compiled_graph_serves_every_row_count():
    backend = "inductor" if HAS_GPU else "aot_eager"
    compiled = torch.compile(every_loss, fullgraph=True, dynamic=True, backend=backend)
    for rows, stance in ((5, "default"), (9, "fail_on_recompile")):
        given = inputs(rows)
        with torch.compiler.set_stance(stance):
            results = with_gradients(compiled, given)
        assert_all_near(results, with_gradients(every_loss, given))


@pytest.mark.gpu
def test_graph_replay_with_other_rows_ignored():
    with torch.cuda.stream(torch.cuda.Stream()):
        with_gradients(every_loss, inputs())
    torch.cuda.synchronize()

    given, graph = inputs(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = with_gradients(every_loss, given)
    target = given[3]
    for other in (target.roll(1), target.clamp(min=0), torch.full_like(target, -100)):
        target.copy_(other)
        graph.replay()
        assert_all_near(results, with_gradients(every_loss, given))
