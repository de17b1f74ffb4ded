import math

import pytest
import torch

import rowjit.torch as rj
from support import DEVICE, FLOATS, assert_matches, assert_near, full, randn, tensor

NAN, INF = math.nan, math.inf


def stable_topk(x, k, dim=-1, largest=True):
    """`torch.topk` leaves the order of ties open."""
    values, indices = x.sort(dim=dim, descending=largest, stable=True)
    return values.narrow(dim, 0, k), indices.narrow(dim, 0, k)


@pytest.mark.parametrize("keepdim", [False, True])
@pytest.mark.parametrize(
    ("shape", "dim"),
    [
        ((3, 4, 50), None),
        ((3, 4, 50), -1),
        ((3, 4, 50), 0),
        ((3, 4, 50), -2),
        ((0, 5), 1),
        ((), None),
        ((), 0),
        ((2, *[1] * 7, 3, 4), 8),
    ],
)
def test_argmax(shape, dim, keepdim):
    x = randn(*shape)
    torch.testing.assert_close(rj.argmax(x, dim, keepdim), torch.argmax(x, dim, keepdim))


def test_argmax_of_ties_and_nan():
    x = tensor([[1, 7, 7, 0], [INF, NAN, 2, NAN], [-INF] * 4])
    assert rj.argmax(x, 1).tolist() == [1, 1, 0]


@pytest.mark.parametrize(("shape", "dim"), [((3, 0), 1), ((3, 0), None), ((3, 4), 2)])
def test_argmax_needs_an_axis_with_elements(shape, dim):
    with pytest.raises(IndexError):
        rj.argmax(randn(*shape), dim)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("shape", "k", "dim", "largest"),
    [
        ((5, 64), 8, -1, True),
        ((2, 5003), 1024, 1, False),
        ((1, 20000), 8192, 1, True),
        ((3, 20, 4), 20, 1, True),
        ((2, *[1] * 7, 9, 4), 3, -2, True),
        ((0, 9), 3, -1, True),
        ((3, 9), 0, -1, True),
        ((3, 0), 0, -1, True),
        ((3, 0), 2, 0, True),
    ],
)
def test_topk(shape, k, dim, largest, dtype):
    x = randn(*shape, dtype=dtype)
    result = rj.topk(x, k, dim, largest)
    assert isinstance(result, torch.return_types.topk)
    assert result.values.is_contiguous()
    torch.testing.assert_close(tuple(result), stable_topk(x, k, dim, largest), rtol=0, atol=0)
    assert_matches(
        lambda x: rj.topk(x, k, dim, largest).values,
        lambda x: stable_topk(x, k, dim, largest)[0],
        x,
    )
    values, indices = rj.topk(x, k, dim, largest, sorted=False)
    assert torch.equal(indices.sort(dim).values, result.indices.sort(dim).values)
    assert torch.equal(values, x.gather(dim, indices))


def test_topk_of_a_scalar():
    x = randn()
    torch.testing.assert_close(tuple(rj.topk(x, 1)), tuple(torch.topk(x, 1)))


def test_softmax_of_the_winners():
    assert_matches(
        lambda x: rj.topk(x, 6, softmax=True).values,
        lambda x: x.topk(6).values.softmax(-1),
        randn(4, 3, 160),
    )


def test_topk_of_nan_infinities_and_ties():
    assert rj.topk(full((1, 64), NAN), 8).indices.tolist() == [list(range(8))]
    x = torch.full((100,), -INF, device=DEVICE)
    x[[70, 20, 50, 90]] = tensor([1, 1, 3, NAN])
    assert rj.topk(x, 8).indices.tolist() == [90, 50, 20, 70, 0, 1, 2, 3]


def test_gradient_of_a_sum():
    x = randn(3, 40)
    rj.topk(x, 5).values.sum().backward()
    assert_near(x.grad, x >= x.topk(5).values[:, -1:])


@pytest.mark.parametrize(
    ("k", "message"),
    [(8193, "at most 8192"), (9001, "from 0 to the length of the axis, 9000"), (-1, "k is -1")],
)
def test_bad_k(k, message):
    with pytest.raises(ValueError, match=message):
        rj.topk(randn(2, 9000), k)
