"""hadamard."""

import pytest
import torch

import rowjit.torch as rj
from support import DEVICE, HAS_GPU, assert_matches, assert_near, hadamard, randn

WIDTHS = [(1, None), (2, None), (128, None), (2048, None), (96, 32)]
if HAS_GPU:
    WIDTHS += [(4096, None), (32768, None), (7168, 128), (7168, 1024)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("cols", "group"), WIDTHS)
def test_values_and_gradient(cols, group, dtype):
    assert_matches(
        lambda x: rj.hadamard(x, group, scale=1.5),
        lambda x: 1.5 * hadamard(x, group or cols),
        randn(3, cols, dtype=dtype),
    )


def test_it_is_sylvesters_matrix_and_its_own_inverse():
    identity = torch.eye(4, device=DEVICE)
    signs = [[1, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]]
    assert (2 * rj.hadamard(identity)).tolist() == signs
    assert_near(rj.hadamard(rj.hadamard(identity)), identity)


@pytest.mark.parametrize(("cols", "group"), [(96, None), (96, 24), (96, 64), (65536, None)])
def test_other_widths_are_refused(cols, group):
    with pytest.raises(ValueError, match=f"hadamard.*{group or cols}"):
        rj.hadamard(randn(1, cols), group)
