"""The operations that PyTorch, Liger and QuACK each have a function for."""

from functools import partial

import torch
import torch.nn.functional as F

from operation import EPS, PER_COLUMN, PER_ROW, TARGET, WEIGHT, Operand, Operation, X, Y, wide

BIAS = Operand("bias", PER_COLUMN)

_plain = partial(
    Operation, rivals=("dependent", "eager", "compile", "liger", "quack"), temporaries=0
)

PLAIN = (
    _plain(
        "softmax",
        (X,),
        (Y,),
        pytorch=lambda x: F.softmax(x, -1),
        rowjit=lambda api, x: api.softmax(x, -1),
    ),
    _plain(
        "rms_norm",
        (X, WEIGHT),
        (Y,),
        pytorch=lambda x, weight: F.rms_norm(x, list(weight.shape), weight, EPS),
        rowjit=lambda api, x, weight: api.rms_norm(x, weight.shape, weight, EPS),
    ),
    _plain(
        "layer_norm",
        (X, WEIGHT, BIAS),
        (Y,),
        pytorch=lambda x, weight, bias: F.layer_norm(x, weight.shape, weight, bias, EPS),
        rowjit=lambda api, x, weight, bias: api.layer_norm(x, weight.shape, weight, bias, EPS),
        unread_by_backward=(BIAS,),
    ),
    _plain(
        "cross_entropy",
        (X, TARGET),
        (Operand("loss", PER_ROW, torch.float32),),
        pytorch=lambda x, target: F.cross_entropy(wide(x), target, reduction="none"),
        rowjit=lambda api, x, target: api.cross_entropy(
            x, target, reduction="none", dtype=torch.float32
        ),
        gradient_pass="with_gradient",
    ),
)
