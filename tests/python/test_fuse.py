"""A fused function gives what the function gives, and its gradients."""

import collections
import copy
import dataclasses
import io
import math
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import rowjit.torch as rj
from support import DEVICE, OperatorCalls, assert_near, randn, targets


def rotate_half(x):
    return torch.cat((-x[..., x.shape[-1] // 2 :], x[..., : x.shape[-1] // 2]), dim=-1)


def llama_norm(x, w):
    dtype = x.dtype
    x = x.to(torch.float32)
    return w * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)).to(dtype)


def add_and_norm(x, y, w):
    total = x + y
    return total, llama_norm(total, w)


def adaln(x, modulation):
    shift, scale = modulation.chunk(2, dim=1)
    return F.layer_norm(x, x.shape[-1:], eps=1e-6) * (1 + scale[:, None]) + shift.unsqueeze(1)


def grouped_norm(x, w):
    batch, tokens, cols = x.shape
    groups = x.float().view(batch, tokens, 4, cols // 4)
    groups = groups * torch.rsqrt(groups.square().mean(-1, keepdim=True) + 1e-6)
    return groups.view(batch, tokens, cols).type_as(x) * w


def rotary(q, k, cos, sin):
    q, k, cos, sin = q.transpose(1, 2), k.transpose(1, 2), cos.unsqueeze(1), sin.unsqueeze(1)
    return q * cos + rotate_half(q) * sin, k * cos + rotate_half(k) * sin


def pairs(x, cos, sin):
    a, b = x.reshape(*x.shape[:-1], -1, 2).unbind(-1)
    return torch.stack([a * cos - b * sin, b * cos + a * sin], dim=-1).flatten(-2)


def quantized_by_group(x):
    groups = F.normalize(x, dim=-1).unflatten(-1, (-1, 4))
    scale = groups.abs().amax(-1, keepdim=True)
    return (groups / scale).flatten(-2), scale.squeeze(-1)


def in_place(x):
    y = x * 2
    y += 1
    y /= x.abs().sum(-1, keepdim=True)
    return y.clamp_(min=0)


def hidden_from_autograd(x):
    with torch.no_grad():
        scale = x.abs().mean(-1, keepdim=True)
    return x / scale


def causal_softmax(x, length):
    columns = torch.arange(x.size(-1), device=x.device)
    return x.masked_fill(columns >= length[..., None], float("-inf")).softmax(-1)


def focal(x, target):
    logprob = x.log_softmax(-1).gather(-1, target.clamp(min=0).unsqueeze(-1)).squeeze(-1)
    counts = target != -100
    return (-((1 - logprob.exp()) ** 2) * logprob * counts).sum() / counts.sum()


def router(x):
    weights, experts = torch.topk(x.float().softmax(-1), 3)
    return {"weights": weights / weights.sum(-1, keepdim=True), "experts": experts}


X, W, T, N = (2, 3, 16), (16,), "target", "length"
CASES = {
    "llama norm": (llama_norm, X, W),
    "a lone row": (llama_norm, W, W),
    "weight for each head": (llama_norm, X, (3, 16)),
    "add and norm": (add_and_norm, X, X, W),
    "scaled add and norm": (lambda x, y, w: llama_norm(x - y * 0.25, w), X, X, W),
    "gemma norm": (lambda x, w: (F.rms_norm(x.float(), W) * (1.0 + w.float())).type_as(x), X, W),
    "layer norm of two axes": (lambda x, w: F.layer_norm(x, (3, 16), w, w), X, (3, 16)),
    "norm of channels": (lambda x: (x - x.mean(1, keepdim=True)) / x.std(1, keepdim=True), X),
    "adaln": (adaln, (3, 3, 16), (3, 32)),
    "grouped norm": (grouped_norm, X, W),
    "swiglu": (lambda gate, up: F.silu(gate) * up, X, X),
    "packed geglu": (lambda x: F.gelu(x.chunk(2, -1)[0], approximate="tanh") * x[..., 8:], X),
    "clamped pairs": (lambda x: x[..., ::2].clamp(max=1) * (x[..., 1::2].clamp(-1, 1) + 1), X),
    "uneven parts": (
        lambda x: torch.cat([each.tanh() for each in x.split([5, 11], -1)][::-1], -1),
        X,
    ),
    "differences": (lambda x: x[..., 1:] - x[..., :-1], X),
    "one column": (lambda x: torch.cat([x[..., :1], x * x[..., -1:]], -1), X),
    "halves by a view": (lambda x: x.view(2, 3, 2, 8)[:, :, 1].softmax(-1), X),
    "rotary": (rotary, (2, 3, 4, 8), (2, 3, 2, 8), (1, 3, 8), (1, 3, 8)),
    "rotary of pairs": (pairs, X, (3, 8), (3, 8)),
    "repeated": (lambda x, c: x * c.repeat_interleave(2, dim=-1), X, (3, 8)),
    "by group": (quantized_by_group, X),
    "in place": (in_place, X),
    "no_grad": (hidden_from_autograd, X),
    "causal softmax": (causal_softmax, X, N),
    "focal loss": (focal, X, T),
    "cross entropy": (lambda x, t: F.cross_entropy(x.view(-1, 16).float(), t.view(-1)), X, T),
    "one hot": (lambda x, t: (F.one_hot(t.clamp(min=0), 16) * x).sum(-1), X, T),
    "kl": (lambda x, y: F.kl_div(x.log_softmax(-1), y.softmax(-1), reduction="batchmean"), X, X),
    "entropy": (lambda x: torch.logsumexp(x, -1) - (F.softmax(x, dim=-1) * x).sum(dim=-1), X),
    "router": (router, X),
    "ties": (lambda x: (x.round().amax(-1) + x.detach().argmax(-1), x.min(-1).values), X),
    "shared maximum": (lambda x: (x - x.detach() + x.detach().round()).amax(-1), X),
    "cosine": (lambda x, y: F.cosine_similarity(x, y, dim=-1), X, X),
    "trained scalar": (lambda x, t: torch.softmax(x * t.exp(), -1), X, ()),
    "sum of rows": (lambda x: (x - x.mean(-1, keepdim=True)).square().mean((0, 1)), X),
    "by the width": (lambda x: x / math.sqrt(x.shape[-1]) + x.sum(-1, True) / x.size(-1), X),
    "operators": (lambda x, y: (2 - x) / (1 / (abs(y) + 1)) + 2**x - (-y) ** 3, X, X),
    "conditions": (lambda x, y: torch.where((x > 0.1) & ~(y <= 0), x, 0.5).where(x < 1, y), X, X),
    "activations": (
        lambda x: F.elu(x) + F.softplus(x) + F.mish(x) + F.leaky_relu(x) + F.relu(x),
        X,
    ),
    "moments": (lambda x: torch.var_mean(x, -1, unbiased=False) + (x.var(-1), x.norm(dim=-1)), X),
    "winners of a broadcast": (lambda k, x: (x + k).topk(2).values, (3, 16), (3, 1, 16)),
    "one class": (lambda x: x + torch.arange(1, device=x.device), X),
    "norm of a weight": (lambda x, w: x * w.norm(), X, W),
    "inner steps": (lambda x: x[..., 1:-1:2] * x[..., 3::2], X),
    "padded and rolled": (lambda x: torch.cat([x.roll(3, -1), torch.zeros_like(x)], -1), X),
    "xlogy at zero": (lambda x, y: torch.xlogy(x - x.detach(), y.exp()), X, X),
    "from the end": (lambda x, n: x.take_along_dim(-n[..., None], -1), X, N),
    "more losses": (lambda x, y: F.l1_loss(x, y) + F.binary_cross_entropy_with_logits(x, y), X, X),
    "an input back": (lambda x, w: (x, llama_norm(x, w), None), X, W),
}


def make(shape, dtype):
    if shape == T:
        return targets(16, 2, 3)
    return torch.randint(1, 17, (2, 3), device=DEVICE) if shape == N else randn(*shape, dtype=dtype)


def assert_alike(fused, function, *inputs, tolerance=None):
    got, expected = (tree_leaves(each(*inputs)) for each in (fused, function))
    pairs = [(a, b) for a, b in zip(got, expected, strict=True) if a is not None or b is not None]
    for a, b in pairs:
        assert (a.dtype, a.shape, a.requires_grad) == (b.dtype, b.shape, b.requires_grad)
        assert a.is_contiguous() == b.is_contiguous() or b._is_view()
        assert_near(a, b, tolerance or (None if a.is_floating_point() else 1e-9))
    got, expected = zip(*[pair for pair in pairs if pair[1].requires_grad], strict=True)
    wanted = [each for each in inputs if getattr(each, "requires_grad", False)]
    upstream = [torch.randn_like(each) for each in expected]
    gradients = (torch.autograd.grad(each, wanted, upstream) for each in (got, expected))
    for a, b in zip(*gradients, strict=True):
        assert_near(a, b, tolerance)


@pytest.mark.parametrize("case", CASES)
def test_results_and_gradients(case):
    function, *shapes = CASES[case]
    inputs = [make(each, torch.float32) for each in shapes]
    assert_alike(rj.fuse(function), function, *inputs)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    "case", ["add and norm", "gemma norm", "adaln", "swiglu", "rotary", "conditions", "in place"]
)
def test_it_rounds_as_the_original_does(case, dtype):
    function, *shapes = CASES[case]
    inputs = [
        make((*each[:-1], each[-1] * (1 if "gemma" in case else 8)), dtype) for each in shapes
    ]
    got, expected = (tree_leaves(each(*inputs)) for each in (rj.fuse(function), function))
    for a, b in zip(got, expected, strict=True):
        assert a.dtype == b.dtype
        assert (a != b).float().mean() <= 0.011
    assert_alike(rj.fuse(function), function, *inputs, tolerance=0.05)


def traced_calls(function):
    """The fused function, and a list that grows with each trace."""
    traces = []

    def counted(*args, **kwargs):
        traces.append(None)
        return function(*args, **kwargs)

    return rj.fuse(counted), traces


def test_it_is_one_kernel_each_way():
    fused, inputs = rj.fuse(adaln), (randn(2, 3, 16), randn(2, 32))
    with OperatorCalls() as seen:
        fused(*inputs).sum().backward()
    assert len(seen.calls) == 2


@pytest.mark.parametrize("case", ["add and norm", "adaln", "grouped norm", "focal loss", "kl"])
def test_a_new_batch_size_needs_no_new_trace(case):
    function, *shapes = CASES[case]
    fused, traces = traced_calls(function)
    for batch in (2, 1, 5):
        sized = [(batch, *each[1:]) if len(each) > 1 else each for each in shapes if each != T]
        inputs = [randn(*each) for each in sized] + [targets(16, batch, 3)] * (T in shapes)
        assert_alike(fused, function, *inputs)
    assert len(traces) == 1


def test_a_size_that_is_looked_at_counts():
    def function(x):
        return x.softmax(-1) * (1.0 / x.shape[0] if len(x) > 2 else math.log(x.size(1)))

    fused = rj.fuse(function)
    for shape in ((2, 3, 8), (2, 4, 8), (3, 4, 8), (4, 4, 8)):
        assert_alike(fused, function, randn(*shape))


FACTOR = 2.0


def test_it_follows_dtypes_and_constants(monkeypatch):
    settings, weight = {"eps": 1e-6}, randn(16)

    def function(x, power=2):
        return (
            x * weight * FACTOR * torch.rsqrt(x.abs().pow(power).mean(-1, True) + settings["eps"])
        )

    (fused, traces), x = traced_calls(function), randn(3, 16)
    changes = [
        lambda: None,
        lambda: settings.update(eps=0.5),
        lambda: monkeypatch.setitem(globals(), "FACTOR", 3.0),
    ]
    for count, change in enumerate(changes, 1):
        change()
        assert_alike(fused, function, x)
        weight = randn(16)
        assert_alike(fused, function, x)
        assert len(traces) == count
    assert_near(fused(x, power=1), function(x, power=1))
    assert_near(fused(x.bfloat16()), function(x.bfloat16()), 2**-7)
    assert_near(fused(x), function(x))
    assert len(traces) == 5


@dataclasses.dataclass
class Settings:
    scale: float = 2.0
    cap = None

    def scaled(self, x):
        return x * self.scale


class Stack(nn.Sequential):
    def forward(self, x):
        return x * self.scale


def lazily(x, holder):
    if holder.cap is None:
        holder.cap = 4.0
    return x * holder.cap


@pytest.mark.parametrize(
    ("make", "function", "change"),
    [
        (Settings, lambda x, s: s.scaled(x), lambda s: setattr(s, "scale", 3)),
        (Settings, lambda x, s: x * (s.cap or 1), lambda s: setattr(s, "cap", 3)),
        (Settings, lambda x, s: x * getattr(s, "gain", 1), lambda s: setattr(s, "gain", 3)),
        (Settings, lambda x, s: x * sum(vars(s).values()), lambda s: setattr(s, "scale", 3)),
        (Settings, lazily, lambda s: setattr(s, "cap", 3)),
        (
            lambda: type("Own", (Settings,), {}),
            lambda x, s: x * (s.cap or 1),
            lambda s: setattr(s, "cap", 3),
        ),
        (
            lambda: type("Own", (Stack,), {"scale": 2})(),
            lambda x, s: s(x),
            lambda s: setattr(s, "scale", 3),
        ),
        (lambda: collections.UserDict(a=2), lambda x, s: x * s["a"], lambda s: s.update(a=3)),
        (
            lambda: {"a": 2, "b": 3},
            lambda x, s: x * [*s.values()][0],
            lambda s: s.update(a=s.pop("a")),
        ),
    ],
)
def test_it_follows_a_setting_wherever_that_is(make, function, change):
    fused, settings, x = rj.fuse(function), make(), randn(2, 4)
    assert not torch.allclose(fused(x, settings), x * 3)
    change(settings)
    assert_near(fused(x, settings), x * 3)


def test_autocast_widens_what_a_loss_is_given():
    x = torch.tensor([[300.0, 0]], dtype=torch.float16, device=DEVICE)
    with torch.autocast(DEVICE, torch.float16):
        assert rj.fuse(F.mse_loss)(x, torch.zeros_like(x)).item() == 45000


def test_it_follows_layouts_and_broadcasts():
    def function(x, y):
        return F.silu(x) * y

    fused, x = rj.fuse(function), randn(2, 3, 16)
    for y in (x, randn(1, 3, 16), randn(2, 1, 1), randn(3, 2, 16).transpose(0, 1), randn(2, 3, 16)):
        assert_alike(fused, function, x, y)
        assert fused(y, x).stride() == function(y, x).stride() or y.shape != x.shape
    assert_alike(fused, function, randn(0, 3, 16), randn(16))
    with pytest.raises(RuntimeError, match="broadcast"):
        fused(x, randn(4, 16))


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.drop, self.offset = nn.LayerNorm(16), nn.Dropout(), 1.0
        self.register_buffer("gain", torch.rand(16))

    def forward(self, x):
        return self.drop(self.inner(x)) * (self.offset + self.gain)


def test_a_module_shares_its_state():
    module, x = Norm().to(DEVICE), randn(3, 16)
    fused = rj.fuse(module).eval()
    assert list(fused.state_dict()) == list(module.state_dict())
    for change in (lambda: None, lambda: setattr(module, "offset", 2), fused.bfloat16):
        change()
        x = x.to(module.gain.dtype)
        assert_near(fused(x), module(x))
    fused(x).sum().backward()
    assert_near(module.inner.bias.grad, 3 * (2 + module.gain))
    file = io.BytesIO()
    torch.save(fused, file)
    for twin in (copy.deepcopy(fused), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        twin.inner.weight.data.zero_()
        assert not twin(x).any()
    assert fused(x).any()
    with pytest.raises(NotImplementedError, match="dropout draws random numbers"):
        fused.train()(x)


class Halve(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x / 2


def through_a_view(x):
    y = x * 2
    y[..., :2].mul_(3)
    return y + 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.cumsum(-1), "cumsum has no form"),
        (lambda x: x @ x.T, "matmul is a matrix product"),
        (lambda x: x if x.sum() > 0 else -x, "__bool__ needs a tensor's values"),
        (lambda x: x.double().exp(), "double gives torch.float64"),
        (lambda x: x.mul_(2), "mul_ changes an input in place"),
        (lambda x: x.softmax(-1).softmax(0), "softmax runs along another axis"),
        (lambda x: x[1:].softmax(-1), "getitem runs along another axis"),
        (lambda x: x + torch.randn_like(x), "randn_like has no form"),
        (lambda x: Halve.apply(x), "div is within an autograd.Function"),
        (lambda x: x.data.mul_(2), "mul_ changes an input in place"),
        (lambda x: (x[:, None] - x[None]).abs().sum(1), "sub pairs every position"),
        (lambda x: x.long() * 2**60, "mul is given an integer past"),
        (lambda x: x - x.mean(), "mean runs over all rows"),
        (through_a_view, "add uses a tensor that was changed in place"),
    ],
)
def test_what_it_cannot_express_is_named_with_its_line(function, message):
    with pytest.raises(NotImplementedError, match=rf"test_fuse.py:\d+: {message}"):
        rj.fuse(function)(randn(4, 4))


@pytest.mark.parametrize(
    "wrapper", ["compile", "checkpoint", "vmap", "default device", "within another"]
)
def test_with_the_rest_of_pytorch(wrapper):
    fused = rj.fuse(add_and_norm)

    def with_default_device(*inputs):
        with torch.device(DEVICE):
            return checkpoint(fused, *inputs, use_reentrant=False)

    wrapped = {
        "compile": torch.compile(fused, fullgraph=True, backend="aot_eager"),
        "checkpoint": lambda *inputs: checkpoint(fused, *inputs, use_reentrant=False),
        "vmap": torch.vmap(fused, (0, 0, None)),
        "default device": with_default_device,
        "within another": rj.fuse(lambda *inputs: fused(*inputs)),
    }[wrapper]
    assert_alike(wrapped, add_and_norm, randn(*X), randn(*X), randn(*W))


def test_the_backward_keeps_a_sum_and_not_its_terms():
    kept, inputs = [], (randn(*X), randn(*X), randn(*W))
    with torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: None):
        total, _ = rj.fuse(add_and_norm)(*inputs)
    assert [each.data_ptr() for each in kept] == [total.data_ptr(), inputs[2].data_ptr()]


def test_its_formula_runs_from_the_command_line(tmp_path):
    x, w = randn(3, 16), randn(16)
    text = rj.fuse(llama_norm).formula_for(x, w)
    assert text.startswith("in x[rows, cols], w[cols]\n")
    (tmp_path / "norm.row").write_text(text)
    for name, each in (("x", x), ("w", w)):
        np.save(tmp_path / f"{name}.npy", each.detach().cpu().numpy())
    command = [
        "-m",
        "rowjit",
        "run",
        "norm.row",
        "x=x.npy",
        "w=w.npy",
        "-o",
        ".",
        "--device",
        "cpu",
    ]
    subprocess.run([sys.executable, *command], cwd=tmp_path, check=True)
    assert_near(torch.from_numpy(np.load(tmp_path / "y.npy")), llama_norm(x, w).cpu())
    with pytest.raises(NotImplementedError, match="take 2 kernels"):
        rj.fuse(rotary).formula_for(*(randn(*each) for each in CASES["rotary"][1:]))
