"""Calls that the native module serves whole must act as those that go through Python."""

import pytest
import torch
from torch.autograd import forward_ad

import rowjit.torch as rj
from rowjit import _native
from support import DEVICE, assert_near, autocast, randn

BF16 = torch.bfloat16


def rows(dtype=BF16):
    return randn(3, 5, 64, dtype=dtype).detach()


def weight():
    return torch.nn.Parameter(randn(64, dtype=BF16).detach())


@pytest.fixture
def taken(monkeypatch):
    """Whether each call of a shortcut gave a result."""
    answers = []

    def watch(shortcut):
        def watched(*arguments):
            result = shortcut(*arguments)
            answers.append(result is not None)
            return result

        return watched

    for name in ("try_norm", "try_softmax"):
        monkeypatch.setattr(_native, name, watch(getattr(_native, name)))
    return answers


def results(call, x):
    torch.manual_seed(1)
    outputs = call(x)
    return outputs if isinstance(outputs, tuple) else (outputs,)


@pytest.mark.parametrize(
    ("call", "is_plain"),
    [
        (lambda x: rj.rms_norm(x, [64]), True),
        (lambda x: rj.rms_norm(x, x.shape[-1:], weight(), 0.1), True),
        (lambda x: rj.rms_norm(x, (64,), weight(), weight_offset=1.0), True),
        (lambda x: rj.rms_norm(x, (64,), weight(), round_before_weight=True), True),
        (lambda x: rj.rms_norm(x, (64,), residual=rows(), normalize_unrounded=True), True),
        (lambda x: rj.rms_norm(x, (64,), residual=rows(torch.float32)), True),
        (lambda x: rj.rms_norm(x.transpose(0, 1), (64,), residual=rows().transpose(0, 1)), True),
        (lambda x: rj.rms_norm(x[:0], (64,)), True),
        (lambda x: rj.layer_norm(x, (64,), weight(), weight()), True),
        (lambda x: rj.softmax(x, -1, scale=0.5), True),
        (lambda x: rj.log_softmax(x[:, 1], 1), True),
        (lambda x: rj.rms_norm(x, (64,), residual=rows(torch.float16)), False),
        (lambda x: rj.rms_norm(x, (5, 64)), False),
        (lambda x: rj.rms_norm(x[..., ::2], (32,)), False),
        (lambda x: rj.rms_norm(x[..., :32], (32,), weight()[::2]), False),
        (lambda x: rj.rms_norm(x.view(*[1] * 6, 3, 5, 64), (64,)), False),
        (lambda x: rj.softmax(x, 1), False),
        (lambda x: rj.softmax(x[..., :0], -1), False),
    ],
)
def test_inference_gives_what_training_does(taken, call, is_plain):
    x = rows()
    with torch.no_grad():
        inferred = results(call, x)
    trained = results(call, x.requires_grad_())
    assert taken == [is_plain, False]
    for got, expected in zip(inferred, trained, strict=True):
        assert (type(got), got.dtype, got.shape) == (torch.Tensor, expected.dtype, expected.shape)
        assert got.is_contiguous()
        assert expected.requires_grad
        assert_near(got, expected)


def test_any_tensor_that_needs_a_gradient_is_recorded():
    assert rj.rms_norm(rows(), (64,), weight()).requires_grad
    assert rj.layer_norm(rows(), (64,), bias=weight()).requires_grad
    assert rj.rms_norm(rows(), (64,), residual=randn(3, 5, 64))[0].requires_grad


def test_result_is_an_ordinary_tensor():
    assert rj.rms_norm(rows(), (64,)).resize_(100, 64).shape == (100, 64)


def test_subclass_is_kept():
    class Marked(torch.Tensor):
        pass

    assert type(rj.rms_norm(rows().as_subclass(Marked), (64,))) is Marked


def test_tangent_of_a_weight_is_refused():
    w = weight().detach()
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        rj.rms_norm(rows(), (64,), forward_ad.make_dual(w, w))


def test_autocast_widens():
    with autocast():
        assert rj.layer_norm(rows(), (64,)).dtype == torch.float32
        assert rj.softmax(rows(), -1).dtype == torch.float32


@pytest.mark.parametrize(
    "call",
    [
        lambda x: rj.rms_norm(x, (63,)),
        lambda x: rj.rms_norm(x.double(), (64,)),
        lambda x: rj.rms_norm(x, (64,), torch.ones(63, device=DEVICE)),
        lambda x: rj.rms_norm(x, (64,), eps="small"),
        lambda x: rj.rms_norm(x, (64,), weight_offset=1.0),
        lambda x: rj.layer_norm(x, (64,), residual=rows()[1:]),
        lambda x: rj.softmax(x, -1, scale=float("inf")),
    ],
)
def test_errors_are_the_same(call):
    def error_of(x):
        with pytest.raises((TypeError, ValueError)) as caught:
            call(x)
        return caught.type, str(caught.value)

    assert error_of(rows()) == error_of(rows().requires_grad_())


def test_dependent_launch_changes_no_result():
    x, w = rows(), weight().detach()
    expected = rj.softmax(rj.rms_norm(x * 2, (64,), w), -1)
    rj.use_dependent_launch(True)
    try:
        assert torch.equal(rj.softmax(rj.rms_norm(x * 2, (64,), w), -1), expected)
    finally:
        rj.use_dependent_launch(False)
