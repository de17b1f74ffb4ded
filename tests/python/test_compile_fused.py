"""Formulas and the fused operations under torch.compile and in CUDA graphs."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import rowjit.torch as rj
from support import DEVICE, HAS_GPU, assert_near, randn, targets

# Inductor's CPU back end would spend minutes in the C++ compiler.
BACKEND = "inductor" if HAS_GPU else "aot_eager"

awkward = rj.formula("""
    in self[rows, cols], lambda[cols], shift[rows], power: i64, gain = 2
    out class = self * lambda * gain + shift
    out best = argmax(self)
    out small: e4m3 = self
    out total = sqrt(sum_rows(sum(self * self)) * power)
""")


def every_function(x, weight, temperature, target):
    """Returns a loss, and then results that have no gradient."""
    result = awkward(self=x, shift=temperature, power=3, **{"lambda": weight})
    y = rj.gated_rms_norm(result.class_, x, weight)
    y = y + rj.softmax(y, -1, temperature=temperature, mask=weight, length=target.abs() + 1)
    y = y + rj.log_softmax(y, 0, temperature=2.0, mask=weight)
    top = rj.topk(y, 4, softmax=True)
    token = rj.token_logprob(y, target, temperature=0.5)
    per_row = token.logprob + token.entropy + rj.kl_divergence(y, x) + rj.js_divergence(x, y)
    loss = per_row.mean() + top.values.square().sum() + result.total
    quantized = rj.quantized_rms_norm(x, weight, scale="group", residual=x)
    static = rj.quantized_layer_norm(x, dtype=torch.int8, scale=temperature)
    plain = (result.best, result.small.detach(), top.indices, rj.argmax(x, -1), rj.argmax(x))
    return loss, *plain, *quantized, static.values


def inputs(rows):
    temperature = (torch.rand((), device=DEVICE) + 0.5).requires_grad_()
    return randn(rows, 64), randn(64), temperature, targets(64, rows)


def results_and_gradients(function, arguments):
    loss, *others = function(*arguments)
    assert not any(other.requires_grad for other in others)
    return loss.detach(), *others, *torch.autograd.grad(loss, arguments[:3])


def assert_all_near(results, expected):
    for got, wanted in zip(results, expected, strict=True):
        assert got.dtype == wanted.dtype
        assert_near(got, wanted, 1e-4)


def test_one_graph_serves_every_row_count():
    counter = CompileCounterWithBackend(BACKEND)
    compiled = torch.compile(every_function, fullgraph=True, backend=counter)
    for rows in (5, 70):
        arguments = inputs(rows)
        torch._dynamo.mark_dynamic(arguments[0], 0)
        torch._dynamo.mark_dynamic(arguments[3], 0)
        expected = results_and_gradients(every_function, arguments)
        assert_all_near(results_and_gradients(compiled, arguments), expected)
    assert counter.frame_count == 1


def test_inference_with_every_size_dynamic():
    compiled = torch.compile(every_function, fullgraph=True, dynamic=True, backend=BACKEND)
    arguments = inputs(5)
    with torch.no_grad():
        assert_all_near(compiled(*arguments), every_function(*arguments))


def test_compiled_formulas_are_told_apart():
    x = randn(3, 8).detach()
    for power in (2, 3):
        function = rj.formula(f"in x[rows, cols], gain\nout y = gain * x ** {power}\nout z = x")
        compiled = torch.compile(function, fullgraph=True, backend=BACKEND)
        for gain in (0.5, 4.0):
            assert_near(compiled(x=x, gain=gain).y, gain * x.double() ** power)


@pytest.mark.gpu
def test_graph_replay_sees_new_inputs():
    with torch.cuda.stream(torch.cuda.Stream()):
        results_and_gradients(every_function, inputs(5))
    torch.cuda.synchronize()

    captured, fresh = inputs(5), inputs(5)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = results_and_gradients(every_function, captured)
    with torch.no_grad():
        for old, new in zip(captured, fresh, strict=True):
            old.copy_(new)
    graph.replay()
    assert_all_near(results, results_and_gradients(every_function, fresh))
