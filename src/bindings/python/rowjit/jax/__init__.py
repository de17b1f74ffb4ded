"""rowjit's operations and formulas for JAX, with gradients, under jit and vmap, and sharded."""

import jax

from rowjit import _nvrtc
from rowjit.jax._custom_call import use_reference
from rowjit.jax._formula import formula
from rowjit.jax._functions import (
    cross_entropy,
    layer_norm,
    log_softmax,
    logsumexp,
    rms_norm,
    sample,
    softmax,
    top_k,
)
from rowjit.jax._operation import operation

__all__ = [
    "cross_entropy",
    "formula",
    "layer_norm",
    "log_softmax",
    "logsumexp",
    "operation",
    "rms_norm",
    "sample",
    "softmax",
    "top_k",
    "use_reference",
]

if jax.__version_info__ < (0, 10, 2):
    raise ImportError(f"rowjit.jax needs JAX 0.10.2 or later, and this is {jax.__version__}")

_nvrtc.preload()
