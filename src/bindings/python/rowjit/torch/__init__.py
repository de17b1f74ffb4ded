"""PyTorch's row-wise functions and modules, computed by rowjit's kernels."""

import torch

from rowjit import _nvrtc
from rowjit.torch._cross_entropy import cross_entropy
from rowjit.torch._divergence import js_divergence, kl_divergence
from rowjit.torch._formula import Formula, formula, formula_result
from rowjit.torch._fuse.module import fuse
from rowjit.torch._gated_activation import geglu, swiglu
from rowjit.torch._gated_norm import gated_rms_norm
from rowjit.torch._hadamard import hadamard
from rowjit.torch._linear_cross_entropy import linear_cross_entropy
from rowjit.torch._linear_divergence import linear_js_divergence, linear_kl_divergence
from rowjit.torch._linear_token_logprob import LinearTokenLogprob, linear_token_logprob
from rowjit.torch._loss_and_gradient import cross_entropy_with_gradient
from rowjit.torch._merge_attention import merge_attention
from rowjit.torch._modules import CrossEntropyLoss, LayerNorm, RMSNorm
from rowjit.torch._norm import layer_norm, rms_norm
from rowjit.torch._norm_rotary_cache import norm_rotary_cache
from rowjit.torch._normalize import normalize
from rowjit.torch._operation import operation
from rowjit.torch._patch import PatchReport, patch, unpatch
from rowjit.torch._quantize import quantize, quantized_hadamard, quantized_swiglu
from rowjit.torch._quantized_norm import Quantized, quantized_layer_norm, quantized_rms_norm
from rowjit.torch._rotary import rotary
from rowjit.torch._routing import combine_experts, route
from rowjit.torch._sampling import Sampled, Verified, filtered_probabilities, sample, verify_draft
from rowjit.torch._settings import (
    use_batch_invariant,
    use_dependent_launch,
    use_reference,
    use_width_ranges,
)
from rowjit.torch._softmax import log_softmax, logsumexp, softmax
from rowjit.torch._token_logprob import TokenLogprob, token_logprob
from rowjit.torch._topk import argmax, topk
from rowjit.torch._vocab_parallel import vocab_parallel_cross_entropy

__all__ = [
    "CrossEntropyLoss",
    "Formula",
    "LayerNorm",
    "LinearTokenLogprob",
    "PatchReport",
    "Quantized",
    "RMSNorm",
    "Sampled",
    "TokenLogprob",
    "Verified",
    "argmax",
    "combine_experts",
    "cross_entropy",
    "cross_entropy_with_gradient",
    "filtered_probabilities",
    "formula",
    "fuse",
    "gated_rms_norm",
    "geglu",
    "hadamard",
    "js_divergence",
    "kl_divergence",
    "layer_norm",
    "linear_cross_entropy",
    "linear_js_divergence",
    "linear_kl_divergence",
    "linear_token_logprob",
    "log_softmax",
    "logsumexp",
    "merge_attention",
    "norm_rotary_cache",
    "normalize",
    "operation",
    "patch",
    "quantize",
    "quantized_hadamard",
    "quantized_layer_norm",
    "quantized_rms_norm",
    "quantized_swiglu",
    "rms_norm",
    "rotary",
    "route",
    "sample",
    "softmax",
    "swiglu",
    "token_logprob",
    "topk",
    "unpatch",
    "use_batch_invariant",
    "use_dependent_launch",
    "use_reference",
    "use_width_ranges",
    "verify_draft",
    "vocab_parallel_cross_entropy",
]

_nvrtc.preload()
# By default, torch.load refuses any class that it does not know.
torch.serialization.add_safe_globals(
    [LinearTokenLogprob, Quantized, Sampled, TokenLogprob, Verified, formula_result]
)
