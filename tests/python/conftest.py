"""Without a GPU, the same tests run on CPU tensors, with launches sent to the interpreter."""

import pytest
import torch

import rowjit.torch
from support import HAS_GPU


def pytest_sessionstart():
    if HAS_GPU:
        return
    # The tensors are tiny, and threads that wait for work spin on cores that other tests need.
    torch.set_num_threads(1)
    # Once fake tensors have been used, the first backward would start threads, and forbid a fork.
    torch.ones((), requires_grad=True).backward()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture(autouse=True)
def interpreted_launches(request):
    rowjit.torch.use_reference(not HAS_GPU and not request.node.get_closest_marker("real_launch"))
