"""Where a formula's ways differ from PyTorch's, a fused function has PyTorch's."""

import math

import pytest
import torch

import rowjit.torch as rj
from support import tensor

BYTES = [[0, 5, 200, 255]]
LARGE = [[0, 5, 2**24 + 1, 2**24 + 3, -(2**25) - 2, 2**40 + 2**16 + 1]]
CASES = {
    "a byte above -1": (lambda x: x > -1, BYTES, torch.uint8),
    "a byte equal to 261": (lambda x: x == 261, BYTES, torch.uint8),
    "a signed byte below 200": (lambda x: x.to(torch.int8) < 200, BYTES, torch.uint8),
    "an int below 2**32 + 1": (lambda x: x < 2**32 + 1, BYTES, torch.int32),
    "any of no axes": (lambda x: x.any(dim=()), [[0, 1], [0, 0]], torch.float32),
    "all of no axes": (lambda x: x.all(dim=[], keepdim=True), [[0, 1], [1, 1]], torch.float32),
    "the sign of NaN": (torch.sign, [[math.nan, -2, 0, 3]], torch.float32),
    "an integer through float32": (lambda x: x.float().long(), LARGE, torch.int64),
    "an integer beside a float": (lambda x: x == 2.0**24, LARGE, torch.int64),
}


@pytest.mark.parametrize("case", CASES)
def test_it_gives_exactly_what_pytorch_does(case):
    function, values, dtype = CASES[case]
    x = tensor(values).to(dtype)
    torch.testing.assert_close(rj.fuse(function)(x), function(x), rtol=0, atol=0)


def test_only_a_cast_on_its_way_back_to_an_integer_is_rounded():
    def winners_as_floats(x):
        indices = x.topk(2).indices
        return indices, indices.float()

    # Tensors on the CPU get a formula of their own for such casts.
    floats = torch.empty(4, 8, device="meta")
    assert "round(" in rj.fuse(lambda x: x.float().long()).formula_for(floats.long())
    assert "round(" not in rj.fuse(winners_as_floats).formula_for(floats)


def test_rows_with_no_columns_are_refused():
    with pytest.raises(NotImplementedError, match="rows with no columns"):
        rj.fuse(lambda x: x.sum(-1))(tensor([[], []]))
