"""The tests run on a GPU if JAX has one, and else on the interpreter. Meshes are always of CPUs."""

import os

import pytest

# XLA reads these when it starts.
os.environ["XLA_FLAGS"] = " ".join(
    [os.environ.get("XLA_FLAGS", ""), "--xla_force_host_platform_device_count=4"]
)
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# The arrays are tiny, so optimizing the references takes longer than running them.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "true")


@pytest.fixture(autouse=True)
def interpreter_for_cpus():
    import rowjit.jax

    rowjit.jax.use_reference(True)
