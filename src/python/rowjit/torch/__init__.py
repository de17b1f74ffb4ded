"""PyTorch's row-wise functions and modules, computed by rowjit's kernels."""

from rowjit import _nvrtc
from rowjit.torch._cross_entropy import cross_entropy
from rowjit.torch._launch import use_dependent_launch
from rowjit.torch._linear_cross_entropy import linear_cross_entropy
from rowjit.torch._loss_and_gradient import cross_entropy_with_gradient
from rowjit.torch._modules import CrossEntropyLoss, LayerNorm, RMSNorm
from rowjit.torch._norm import layer_norm, rms_norm
from rowjit.torch._patch import patch
from rowjit.torch._softmax import log_softmax, logsumexp, softmax

__all__ = [
    "CrossEntropyLoss",
    "LayerNorm",
    "RMSNorm",
    "cross_entropy",
    "cross_entropy_with_gradient",
    "layer_norm",
    "linear_cross_entropy",
    "log_softmax",
    "logsumexp",
    "patch",
    "rms_norm",
    "softmax",
    "use_dependent_launch",
]

_nvrtc.preload()
