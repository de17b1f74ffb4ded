import pytest
import torch
import torch.nn.functional as F

import rowjit.torch as rj
from support import DEVICE, FLOATS, assert_matches, assert_near, autocast, randn

each_norm = pytest.mark.parametrize("name", ["rms_norm", "layer_norm"])
BF16 = torch.bfloat16


def ours(name, x, weight=None, **options):
    return getattr(rj, name)(x, x.shape[-1:], weight, eps=1e-5, **options)


def plain(name, x):
    return getattr(F, name)(x, x.shape[-1:], eps=1e-5)


@each_norm
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("cols", [128, 769])
def test_weight_and_bias(name, dtype, cols):
    assert_matches(
        lambda x, w, b: ours(name, x, w, bias=b),
        lambda x, w, b: plain(name, x) * w + b,
        *(randn(*shape, dtype=dtype) for shape in [(3, 30, cols), (cols,), (cols,)]),
    )


@each_norm
def test_any_subset_of_inputs_may_need_gradients(name):
    x, w, b = randn(5, 128), randn(128), randn(128)
    fixed_x, fixed_w = x.detach(), w.detach()
    assert_matches(lambda x: ours(name, x), lambda x: plain(name, x), x)
    assert_matches(lambda x: ours(name, x, fixed_w), lambda x: plain(name, x) * fixed_w, x)
    assert_matches(lambda w: ours(name, fixed_x, w), lambda w: plain(name, fixed_x) * w, w)
    assert_matches(lambda x, b: ours(name, x, bias=b), lambda x, b: plain(name, x) + b, x, b)


@each_norm
@pytest.mark.parametrize(
    ("shape", "axes"), [((128,), 1), ((3, 8, 16), 2), ((8, 16), 2), ((2, *[1] * 7, 3, 128), 1)]
)
def test_any_rank_and_normalized_shape(name, shape, axes):
    tail = shape[-axes:]
    assert_matches(
        lambda x, w: getattr(rj, name)(x, tail, w, eps=1e-5),
        lambda x, w: getattr(F, name)(x, tail, w, eps=1e-5),
        randn(*shape),
        randn(*tail),
    )


@each_norm
def test_inference_equals_training(name):
    for x, w in [(randn(5, 128), randn(128)), (randn(128, 5).T, randn(256)[::2])]:
        assert_near(ours(name, x.detach(), w.detach()), ours(name, x, w))
        with torch.inference_mode():
            assert_near(ours(name, x, w, weight_offset=1.0), plain(name, x.double()) * (1 + w))


@each_norm
def test_any_strides(name):
    assert_matches(
        lambda x, w: ours(name, x, w),
        lambda x, w: plain(name, x) * w,
        randn(128, 5).T,
        randn(256)[::2],
    )


@each_norm
@pytest.mark.parametrize("weight_shape", [(64,), (4, 64)])
def test_heads_of_a_packed_tensor(name, weight_shape):
    assert_matches(
        lambda qkv, w: ours(name, qkv[:, :, 1], w),
        lambda qkv, w: plain(name, qkv[:, :, 1]) * w,
        randn(2, 5, 3, 4, 64),
        randn(*weight_shape),
    )


@each_norm
@pytest.mark.parametrize(
    ("shape", "weight", "bias", "axes"),
    [
        ((3, 3, 16), (3, 1, 16), (3, 1, 16), 1),
        ((3, 3, 16), (3, 1, 16), (3, 16), 1),
        ((2, 3, 16), (16,), (2, 1, 16), 1),
        ((2, 3, 16), (1, 1, 16), (16,), 1),
        ((2, 3, 16), (2, 3, 16), (1, 16), 1),
        ((2, 3, 4, 16), (2, 1, 4, 16), (4, 16), 1),
        ((2, 0, 16), (2, 1, 16), (0, 16), 1),
        ((2, 3, 4, 8), (2, 1, 4, 8), (4, 8), 2),
        ((2, *[1] * 6, 2, 3, 16), (2, 1, 16), (3, 16), 1),
    ],
)
def test_weight_and_bias_broadcast(name, shape, weight, bias, axes):
    assert_matches(
        lambda x, w, b: getattr(rj, name)(x, shape[-axes:], w, eps=1e-5, bias=b),
        lambda x, w, b: getattr(F, name)(x, shape[-axes:], eps=1e-5) * w + b,
        randn(*shape),
        randn(*weight),
        randn(*bias),
    )


@pytest.mark.parametrize("bias", [(2, 1, 16), (16,)])
def test_gradients_of_a_weight_for_each_sample_are_rounded_once(bias):
    assert_matches(
        lambda x, w, b: ours("layer_norm", x, w, bias=b),
        lambda x, w, b: plain("layer_norm", x) * w + b,
        *(randn(*shape, dtype=BF16) for shape in [(2, 30, 16), (2, 1, 16), bias]),
    )


def test_other_norms_take_a_weight_for_each_sample():
    x, gate, weight = randn(3, 3, 16), randn(3, 3, 16), randn(3, 1, 16)
    assert_matches(
        lambda x, gate, w: rj.gated_rms_norm(x, gate, w, 1e-5),
        lambda x, gate, w: plain("rms_norm", x) * w * F.silu(gate),
        x,
        gate,
        weight,
    )
    expected = plain("rms_norm", x) * weight
    assert_near(rj.quantized_rms_norm(x, weight, 1e-5).scale, expected.abs().amax(-1) / 448)
    module = rj.RMSNorm(16, 1e-5)
    module.weight = torch.nn.Parameter(weight)
    assert_near(module(x), expected)


def test_a_compiled_norm_takes_a_weight_for_each_sample():
    def function(x, w, b):
        return rj.layer_norm(x, (16,), w, b)

    assert_matches(
        torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager"),
        lambda x, w, b: plain("layer_norm", x) * w + b,
        *(randn(*shape) for shape in [(2, 3, 16), (2, 1, 16), (3, 16)]),
    )


@each_norm
@pytest.mark.parametrize(
    ("dtype", "residual_dtype"), [(torch.float32,) * 2, (BF16, BF16), (BF16, torch.float32)]
)
def test_residual(name, dtype, residual_dtype):
    x, residual, w = randn(5, 128, dtype=dtype), randn(5, 128, dtype=residual_dtype), randn(128)
    assert_matches(
        lambda x, r, w: ours(name, x, w, residual=r),
        lambda x, r, w: (plain(name, x + r) * w, x + r),
        *(x, residual, w),
        roundings=2,
    )
    y, total = ours(name, x, w, residual=residual)
    assert (y.dtype, total.dtype) == (dtype, residual_dtype)


def assert_rounds_like(got, expected, other):
    """float32 arithmetic may tip a rare rounding; the other convention changes many."""
    assert (got != expected.to(BF16)).float().mean() < 0.01
    assert (got != other.to(BF16)).float().mean() > 0.1


@each_norm
def test_both_weight_roundings(name):
    x, w = randn(16, 128, dtype=BF16), randn(128, dtype=BF16)
    normalized = plain(name, x.double())
    once, twice = normalized * w, normalized.to(BF16) * w
    assert_rounds_like(ours(name, x, w), once, twice)
    assert_rounds_like(ours(name, x, w, round_before_weight=True), twice, once)


@each_norm
def test_both_residual_roundings(name):
    x, r = randn(16, 128, dtype=BF16), randn(16, 128, dtype=BF16)
    rounded, unrounded = plain(name, (x + r).double()), plain(name, x.double() + r)
    assert_rounds_like(ours(name, x, residual=r)[0], rounded, unrounded)
    assert_rounds_like(ours(name, x, residual=r, normalize_unrounded=True)[0], unrounded, rounded)


@pytest.mark.parametrize("dtype", [torch.float32, BF16])
def test_default_eps_is_pytorchs(dtype):
    x = randn(3, 128, dtype=dtype) * 1e-4
    assert_near(rj.rms_norm(x, (128,)), F.rms_norm(x, (128,)))


@pytest.mark.gpu
@each_norm
def test_autocast_gives_pytorchs_dtype(name):
    x, w = randn(3, 128, dtype=BF16), randn(128, dtype=BF16)
    with autocast():
        assert ours(name, x, w).dtype == getattr(F, name)(x, (128,), w).dtype


@pytest.mark.parametrize("name", ["RMSNorm", "LayerNorm"])
def test_module_loads_pytorchs_state(name):
    theirs = getattr(torch.nn, name)(128, eps=0.1, device=DEVICE)
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    module = getattr(rj, name)(128, eps=0.1, device=DEVICE)
    module.load_state_dict(theirs.state_dict())
    assert_matches(module, theirs.double(), randn(5, 128))
