"""The plain operations and selections, away from long, static, contiguous rows of random data.

Each is named for the plain one and for what is unusual, as in softmax_first_axis.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fused_operations import LENGTH
from operation import MATRIX, PER_ROW, Axis, Fill, Operand, Operation, X, normal
from plain_operations import PLAIN
from selection_operations import ARGMAX, top

RIVALS = ("eager", "compile")

COLUMNS_FIRST: tuple[Axis, ...] = ("cols", "rows")
CHANNELS_FIRST: tuple[Axis, ...] = ("rows", "cols", "side", "side")
CHANNELS_LAST: tuple[Axis, ...] = ("rows", "side", "side", "cols")
PER_PIXEL: tuple[Axis, ...] = ("rows", "side", "side")
TOKENS: tuple[Axis, ...] = ("rows", "middle", "cols")

# A backward starts from the rounded result. That costs up to 10% in bf16 where a probability is
# near 1, as in a short row, or where a logarithm is large.
ROUNDED_RESULT_SLACK = 4

# Of 131,072 columns this leaves more than 50, and fewer than 1,024.
UNMASKED_SHARE = 0.001

# PyTorch's sort keeps values and int64 indices, twice over.
SORT_TEMPORARIES = 8

_SOFTMAX, _RMS_NORM, _LAYER_NORM, _CROSS_ENTROPY = (
    replace(each, rivals=RIVALS, gradient_pass="backward", always_beside_copy=True, temporaries=2)
    for each in PLAIN
)


def _case(operation: Operation, case: str, **changes: Any) -> Operation:
    return replace(operation, name=f"{operation.name}_{case}", **changes)


def _with_x(operation: Operation, x: Operand) -> Operation:
    return replace(operation, inputs=(x, *operation.inputs[1:]))


def _softmax(axes: tuple[Axis, ...] = MATRIX) -> Operation:
    dim = axes.index("cols")
    return replace(
        _SOFTMAX,
        inputs=(Operand("x", axes),),
        outputs=(Operand("y", axes),),
        pytorch=lambda x: F.softmax(x, dim),
        rowjit=lambda api, x: api.softmax(x, dim),
        gradient_slack=ROUNDED_RESULT_SLACK,
    )


def _logsumexp(axes: tuple[Axis, ...] = MATRIX) -> Operation:
    dim = axes.index("cols")
    return Operation(
        "logsumexp",
        (Operand("x", axes),),
        (Operand("y", PER_ROW),),
        pytorch=lambda x: torch.logsumexp(x, dim),
        rowjit=lambda api, x: api.logsumexp(x, dim),
        gradient_slack=ROUNDED_RESULT_SLACK,
    )


def _cross_entropy_of_pixels() -> Operation:
    (_, target), (loss,) = _CROSS_ENTROPY.inputs, _CROSS_ENTROPY.outputs
    inputs = (Operand("x", CHANNELS_FIRST), replace(target, axes=PER_PIXEL))
    return replace(_CROSS_ENTROPY, inputs=inputs, outputs=(replace(loss, axes=PER_PIXEL),))


def _of_view(
    operation: Operation,
    stored: tuple[Axis, ...],
    view: Callable[[Tensor], Tensor],
    viewed: tuple[Axis, ...],
) -> Operation:
    return replace(
        _with_x(operation, Operand("x", stored)),
        outputs=(Operand("y", viewed),),
        pytorch=lambda x, *others: operation.pytorch(view(x), *others),
        rowjit=lambda api, x, *others: operation.rowjit(api, view(x), *others),
    )


def _transposed(operation: Operation) -> Operation:
    return _case(_of_view(operation, COLUMNS_FIRST, torch.t, MATRIX), "transposed")


def _permuted(operation: Operation) -> Operation:
    viewed = _of_view(operation, CHANNELS_FIRST, lambda x: x.permute(0, 2, 3, 1), CHANNELS_LAST)
    return _case(viewed, "permuted")


def _sliced(operation: Operation, case: str, part: slice) -> Operation:
    """x is `longer[:, part]`. A slice taken within the call would add its own backward."""

    def fill(empty: Tensor, cols: int) -> Tensor:
        rows, length, *others = empty.shape
        return empty.new_empty(rows, length + 1, *others).normal_()[:, part]

    return _case(_with_x(operation, replace(operation.inputs[0], fill=fill)), case)


def _softmax_up_to(x: Tensor, length: Tensor) -> Tensor:
    columns = torch.arange(x.shape[-1], device=x.device)
    return torch.where(columns < length[:, None], x, -torch.inf).softmax(-1)


def _at_most_an_eighth(empty: Tensor, cols: int) -> Tensor:
    return empty.random_(cols // 16 + 1, cols // 8 + 2)


def _masked(empty: Tensor, cols: int) -> Tensor:
    return empty.bernoulli_(UNMASKED_SHARE).log_().add_(torch.randn_like(empty))


ROW_DATA: dict[str, Fill] = {
    "random": normal,
    "masked": _masked,
    "constant": lambda empty, cols: empty.fill_(1),
    "ascending": lambda empty, cols: empty.normal_().sort().values,
    "descending": lambda empty, cols: empty.normal_().sort(descending=True).values,
}

_PLAIN = (_softmax(), _RMS_NORM, _LAYER_NORM, _CROSS_ENTROPY)

SECTIONS: dict[str, tuple[Operation, ...]] = {
    "short": tuple(_case(each, "short") for each in _PLAIN),
    "axis": (
        _case(_softmax(CHANNELS_FIRST), "channels"),
        _case(_cross_entropy_of_pixels(), "channels"),
        _permuted(_LAYER_NORM),
        _case(_softmax(COLUMNS_FIRST), "first_axis"),
        _case(_logsumexp(COLUMNS_FIRST), "first_axis", always_beside_copy=True),
        _transposed(_softmax()),
        _transposed(_LAYER_NORM),
    ),
    "huge": tuple(
        _case(each, "huge") for each in (_softmax(), _RMS_NORM, _logsumexp(), ARGMAX, top(50))
    ),
    "misaligned": (
        *(_sliced(each, "but_first", slice(1, None)) for each in (_softmax(), _LAYER_NORM)),
        *(_sliced(each, "but_last", slice(-1)) for each in (_softmax(), _CROSS_ENTROPY)),
        _sliced(_softmax(TOKENS), "but_last_token", slice(-1)),
        *(_case(each, "odd", rivals=("invariant", *RIVALS)) for each in _PLAIN),
        _case(
            _softmax(),
            "length",
            inputs=(X, replace(LENGTH, fill=_at_most_an_eighth)),
            pytorch=_softmax_up_to,
            rowjit=lambda api, x, length: api.softmax(x, -1, length=length),
        ),
    ),
    "topk": (
        *(_case(top(k, sorts=False), "unsorted") for k in (1024, 2048)),
        *(
            _case(top(k), data, inputs=(replace(X, fill=fill),), temporaries=SORT_TEMPORARIES)
            for k in (50, 1024)
            for data, fill in ROW_DATA.items()
        ),
    ),
    "widths": (
        _case(_softmax(), "exact"),
        _case(_softmax(), "ranged", widths="ranged"),
        _case(_softmax(), "swept", widths="swept", rivals=(), gradient_pass=None),
    ),
}

CLIFFS = tuple(operation for operations in SECTIONS.values() for operation in operations)
