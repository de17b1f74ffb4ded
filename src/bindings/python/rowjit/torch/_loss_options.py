"""The numbers that every form of the cross entropy takes."""

from typing import Any, NamedTuple

from rowjit.torch._operand import as_number


class LossOptions(NamedTuple):
    """Named as the kernel's operands are. Zero turns off the cap and the valid columns."""

    ignore_index: int
    label_smoothing: float
    z_loss: float
    softcap: float
    logit_scale: float
    valid_cols: int

    @classmethod
    def of(cls, op: str, numbers: dict[str, Any]) -> "LossOptions":
        return cls(*[as_number(op, name, numbers[name]) for name in cls._fields])


# Custom operators take no tuples, so there these are the last arguments.
LOSS_PARAMETERS = (
    "int ignore_index, float label_smoothing, float z_loss, float softcap, float logit_scale, "
    "SymInt valid_cols"
)


def loss_numbers(
    op: str,
    reduction: str,
    ignore_index: int | None,
    label_smoothing: float,
    z_loss: float,
    softcap: float | None,
    logit_scale: float,
    valid_classes: int | None,
) -> dict[str, Any]:
    """The members of `LossOptions`, to which a call can add its other operands."""
    check_reduction(op, reduction)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"{op}: label_smoothing is {label_smoothing}; it must be from 0 to 1")
    return {
        "ignore_index": -100 if ignore_index is None else ignore_index,
        "label_smoothing": label_smoothing,
        "z_loss": z_loss,
        "softcap": cap_operand(op, "softcap", softcap),
        "logit_scale": logit_scale,
        "valid_cols": 0 if valid_classes is None else _positive(op, "valid_classes", valid_classes),
    }


def check_reduction(op: str, reduction: str) -> None:
    if reduction not in ("none", "sum", "mean"):
        raise ValueError(f"{op}: reduction is {reduction!r}; it must be 'none', 'sum' or 'mean'")


def cap_operand(op: str, name: str, softcap: float | None) -> float:
    return 0.0 if softcap is None else _positive(op, name, softcap)


def _positive(op: str, name: str, value: float) -> float:
    if value <= 0:
        raise ValueError(f"{op}: {name} is {value}; it must be positive, or None")
    return value
