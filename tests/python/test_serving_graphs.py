"""The serving functions under torch.compile, as operators, and in CUDA graphs."""

from types import SimpleNamespace

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import rowjit.torch as rj
from support import DEVICE, HAS_GPU, OperatorCalls, assert_near, randn

# Inductor's CPU back end would spend minutes in the C++ compiler.
BACKEND = "inductor" if HAS_GPU else "aot_eager"
COLS, HEAD = 256, 32
DEEPGEMM = {"scale": "group", "floor": 1e-4, "power_of_two": True, "column_major": True}


def inputs(rows, seed=0):
    torch.manual_seed(seed)

    def normal(*shape):
        return torch.randn(shape, device=DEVICE)

    return SimpleNamespace(
        x=normal(rows, COLS),
        stream=normal(rows, COLS),
        qkv=normal(rows, COLS),
        weight=normal(COLS),
        lse=normal(rows),
        index=torch.randperm(rows, device=DEVICE),
        slots=torch.randint(-1, rows, (rows, 2), device=DEVICE),
        angles=normal(20, HEAD // 2),
        caches=normal(2, 5, 4, 2, HEAD),
        p=torch.rand(rows, device=DEVICE),
        target=normal(rows, 3, 30).softmax(-1),
    )


def rotary(a, inplace):
    heads = {"q_heads": 4, "kv_heads": 2, "inplace": inplace}
    heads |= {"q_weight": a.weight[:HEAD], "k_weight": a.weight[-HEAD:]}
    caches = {"slot": a.index, "k_cache": a.caches[0], "v_cache": a.caches[1]}
    return [rj.norm_rotary_cache(a.qkv, a.index, a.angles, a.angles, **heads, **caches)]


CALLS = {
    "sample": lambda a: rj.sample(
        a.x, top_k=20, top_p=a.p, bias=a.weight, seed=3, offset=a.index, logprobs=2
    ),
    "filtered_probabilities": lambda a: [rj.filtered_probabilities(a.x, min_p=a.p)],
    "verify_draft": lambda a: rj.verify_draft(a.target, a.slots, seed=a.index),
    "route": lambda a: rj.route(a.x, 4, score="sigmoid", bias=a.weight, groups=8, top_groups=2),
    "combine_experts": lambda a: [rj.combine_experts(a.x, a.slots, a.x[:, :2])],
    "quantize": lambda a: rj.quantize(a.x)[:2],
    "quantized_swiglu": lambda a: rj.quantized_swiglu(a.x, **DEEPGEMM)[:2],
    "quantized_hadamard": lambda a: rj.quantized_hadamard(a.x, 32, **DEEPGEMM)[:2],
    "hadamard": lambda a: [rj.hadamard(a.x)],
    "merge_attention": lambda a: rj.merge_attention(a.x, a.lse, a.x * 2, a.p),
    "norm_rotary_cache": lambda a: rotary(a, False),
    "norm_rotary_cache in place": lambda a: rotary(a, True),
    "rms_norm": lambda a: rj.rms_norm(a.x, (COLS,), residual=a.stream, inplace_residual=True)[:1],
    "quantized_rms_norm": lambda a: rj.quantized_rms_norm(
        a.x, a.weight, residual=a.stream, inplace_residual=True, **DEEPGEMM
    )[:2],
}


def step(a):
    return [result for call in CALLS.values() for result in call(a)]


def assert_same(results, given, expected, expected_given):
    """The tensors that were given count too, because some are written."""
    pairs = zip(
        [*results, *vars(given).values()], [*expected, *vars(expected_given).values()], strict=True
    )
    for got, wanted in pairs:
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        assert_near(got.double(), wanted.double(), 1e-5)
        assert got.shape[-1] == 1 or got.stride() == wanted.stride()


def test_one_compiled_graph_serves_every_row_count():
    counter = CompileCounterWithBackend(BACKEND)
    compiled = torch.compile(step, fullgraph=True, backend=counter)
    # Inductor compiles once more for a multiple of 4, where column-major scales have no padding.
    for rows in (5, 10):
        given, other = inputs(rows), inputs(rows)
        for name, each in vars(given).items():
            if name not in ("weight", "angles", "caches"):
                torch._dynamo.mark_dynamic(each, 0)
        assert_same(compiled(given), given, step(other), other)
    assert counter.frame_count == 1


def test_compiled_sampling_without_a_seed_or_with_a_changing_offset():
    def draw(logits, offset):
        return rj.sample(logits), rj.sample(logits, seed=1, offset=offset)

    counter = CompileCounterWithBackend(BACKEND)
    compiled = torch.compile(draw, fullgraph=True, backend=counter)
    logits = torch.zeros(8, 50, device=DEVICE)
    unseeded, seeded = zip(*(compiled(logits, offset) for offset in (2, 3, 4)), strict=True)
    assert not torch.equal(unseeded[1], unseeded[2])
    assert torch.equal(seeded[2], rj.sample(logits, seed=1, offset=4))
    assert counter.frame_count <= 2


def test_compiled_gradients():
    def loss(x):
        return rj.route(rj.hadamard(x), 3, normalize=True).values[:, 0].sum()

    x, compiled = randn(4, 16), torch.compile(loss, fullgraph=True, backend=BACKEND)
    assert_near(*torch.autograd.grad(compiled(x), x), *torch.autograd.grad(loss(x), x))


@pytest.mark.parametrize("name", CALLS)
def test_each_is_one_valid_operator(name):
    with OperatorCalls() as seen:
        CALLS[name](inputs(3))
    (call,) = seen.calls
    checks = ("test_schema", "test_faketensor")
    results = torch.library.opcheck(call.operator, call.arguments, test_utils=checks)
    assert set(results.values()) == {"SUCCESS"}


def captured(call):
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        return graph, call()


@pytest.mark.gpu
def test_graph_replay_sees_new_inputs():
    given, fresh = inputs(5), inputs(5, seed=1)
    graph, results = captured(lambda: step(given))
    for name, each in vars(given).items():
        each.copy_(getattr(fresh, name))
    graph.replay()
    assert_same(results, given, step(fresh), fresh)


@pytest.mark.gpu
def test_each_replay_draws_anew():
    logits = torch.randn(8, 128256, device=DEVICE)
    seed, offset = torch.arange(8, device=DEVICE), torch.zeros((), device=DEVICE).long()

    def draw():
        return rj.sample(logits, top_p=0.9, seed=seed, offset=offset.add_(1)), rj.sample(logits)

    graph, (seeded, unseeded) = captured(draw)
    seen = set()
    for count in range(2, 6):
        graph.replay()
        assert torch.equal(seeded, rj.sample(logits, top_p=0.9, seed=seed, offset=count))
        seen |= {tuple(seeded.tolist()), tuple(unseeded.tolist())}
    assert len(seen) == 8
