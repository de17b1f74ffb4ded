"""Other axes, very short and huge rows, and widths that change."""

import pytest
import torch
import torch.nn.functional as F

import rowjit
import rowjit.torch as rj
from support import DEVICE, assert_matches, assert_near, profiled_names, randn, targets

COPIES = {"aten::copy_", "aten::clone"}


def channels_last(x):
    return x.permute(0, 2, 3, 1)


CHANNEL_CALLS = {
    "softmax": lambda on, x: on.softmax(x, 1),
    "log_softmax": lambda on, x: on.log_softmax(x, 1),
    "normalize": lambda on, x: on.normalize(x, dim=1),
    "layer_norm": lambda on, x: on.layer_norm(channels_last(x), x.shape[1:2]),
}
each_channel_call = pytest.mark.parametrize("call", CHANNEL_CALLS.values(), ids=CHANNEL_CALLS)


@each_channel_call
@pytest.mark.parametrize("shape", [(3, 21, 8, 8), (2, 96, 7, 7)])
def test_the_channels_of_images(call, shape):
    x = randn(*shape)
    assert_matches(lambda x: call(rj, x), lambda x: call(F, x), x, roundings=4)
    assert call(rj, x).is_contiguous()


@each_channel_call
def test_channels_are_read_and_written_where_they_lie(call):
    x = randn(2, 24, 8, 8)
    upstream = torch.randn(call(F, x).shape, device=DEVICE)
    assert not COPIES & profiled_names(lambda: torch.autograd.grad(call(rj, x), x, upstream))


@each_channel_call
def test_channels_in_a_compiled_function(call):
    compiled = torch.compile(lambda x: call(rj, x), fullgraph=True, backend="aot_eager")
    assert_matches(compiled, lambda x: call(F, x), randn(2, 24, 8, 8), roundings=4)


def test_another_axis_beside_one_whose_size_depends_on_data():
    x, kept = randn(24, 40), torch.arange(40, device=DEVICE) % 3 != 0
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled = torch.compile(
            lambda x: rj.softmax(x[:, kept], 0), fullgraph=True, backend="aot_eager"
        )
        assert_matches(compiled, lambda x: x[:, kept].softmax(0), x, roundings=4)


def test_a_permuted_input_whose_axes_merge_only_in_a_copy():
    assert_matches(
        lambda x, weight: rj.rms_norm(x.permute(3, 2, 1, 0), (8,), weight, 1e-6),
        lambda x, weight: F.rms_norm(x.permute(3, 2, 1, 0), (8,), eps=1e-6) * weight,
        randn(8, 3, 4, 5),
        randn(5, 4, 3, 8),
    )


def test_a_result_made_without_gradients_can_be_changed_with_them():
    x, weight = randn(2, 24, 32), randn(32)
    with torch.no_grad():
        y = rj.softmax(x, 1)
    y.mul_(weight).sum().backward()
    assert_near(weight.grad, torch.full((32,), 2.0))


def test_the_loss_of_each_pixel():
    target = targets(19, 2, 8, 8)
    assert_matches(
        lambda x: rj.cross_entropy(x, target),
        lambda x: F.cross_entropy(x, target),
        randn(2, 19, 8, 8),
    )


@pytest.mark.gpu
@pytest.mark.parametrize("cols", [2, 7, 49])
def test_millions_of_very_short_rows(cols):
    x, target = randn(3_000_001, cols), targets(cols, 3_000_001)
    assert_matches(lambda x: rj.softmax(x, -1), lambda x: x.softmax(-1), x, roundings=4)
    assert_near(rj.cross_entropy(x, target), F.cross_entropy(x.double(), target))


@pytest.mark.gpu
@pytest.mark.parametrize(("shape", "dim"), [((2, 5_000_003), 1), ((100_003, 40), 0)])
def test_a_few_huge_rows(shape, dim):
    x = randn(*shape)
    assert_matches(lambda x: rj.softmax(x, dim), lambda x: x.softmax(dim), x, roundings=4)
    assert torch.equal(rj.softmax(x, dim), rj.softmax(x, dim))
    assert_near(rj.logsumexp(x, dim), x.double().logsumexp(dim))
    assert torch.equal(rj.argmax(x, dim), x.argmax(dim))
    assert torch.equal(rj.topk(x, 50, dim).values, x.topk(50, dim).values)


@pytest.mark.gpu
@pytest.mark.parametrize(("enabled", "kernels"), [(True, 1), (None, 5), (False, 8)])
def test_widths_that_change_share_a_kernel(enabled, kernels):
    before = rowjit.counters()
    rj.use_width_ranges(enabled)
    try:
        for cols in range(5201, 5217, 2):
            x = randn(3, cols, dtype=torch.float16)
            assert_near(rj.log_softmax(x, -1, scale=0.5), (x.double() / 2).log_softmax(-1))
    finally:
        rj.use_width_ranges(None)
    after = rowjit.counters()
    assert after.hits + after.misses - before.hits - before.misses == kernels
