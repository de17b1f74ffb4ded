"""An output projection with its input, as the functions that form no whole logits take it."""

from typing import NamedTuple

import torch
from torch import Tensor

from rowjit.torch._context import autocast_dtype
from rowjit.torch._operand import as_number

_NAMES = ("input", "linear_weight", "linear_bias")


class Head(NamedTuple):
    """Its logits are `F.linear(x, weight, bias)`."""

    x: Tensor
    weight: Tensor
    bias: Tensor | None


def checked_head(
    op: str, head: Head, names: tuple[str, str, str] = _NAMES, is_float32: bool = False
) -> Head:
    """In the dtypes that it is projected in. `is_float32` says that the logits will be."""
    x, weight, bias = head
    if weight.dim() != 2 or weight.shape[1:] != x.shape[-1:]:
        raise ValueError(
            f"{op}: {names[1]} has shape {tuple(weight.shape)}; for {names[0]} of shape "
            f"{tuple(x.shape)} it must have (classes, features)"
        )
    if bias is not None and bias.dim() <= 2 and bias.shape[:-1] in ((), (1,)):
        bias = bias.reshape(-1).expand(len(weight)) if bias.numel() == 1 else bias.reshape(-1)
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(
            f"{op}: {names[2]} has shape {tuple(bias.shape)}; it must have ({weight.shape[0]},)"
        )

    autocast = autocast_dtype(x)
    if is_float32:
        # The weight decides, so that it is neither rounded nor copied.
        if autocast is not None or (weight.dtype is torch.float32 and x.element_size() == 2):
            x = x.to(weight.dtype)
        bias = None if bias is None else bias.float()
    elif autocast is not None:
        x, weight = x.to(autocast), weight.to(autocast)
        bias = None if bias is None else bias.to(autocast)

    for name, each in ((names[1], weight), (names[2], None if is_float32 else bias)):
        if each is not None and each.dtype != x.dtype:
            raise TypeError(
                f"{op}: {name} is {each.dtype} and {names[0]} is {x.dtype}; "
                "cast one to the other's dtype, or use autocast"
            )
    return Head(x, weight, bias)


def check_one_device(op: str, first: Tensor, *others: Tensor | None) -> None:
    for each in others:
        if each is not None and each.device != first.device:
            raise ValueError(f"{op}: its tensors are on {first.device} and {each.device}")


def check_chunk_rows(op: str, chunk_rows: int) -> None:
    if chunk_rows < 1:
        raise ValueError(f"{op}: chunk_rows is {chunk_rows}; it must be positive")


def checked_temperature(op: str, temperature: float) -> float:
    temperature = as_number(op, "temperature", temperature)
    if not temperature > 0:
        raise ValueError(f"{op}: temperature is {temperature}; it must be positive")
    return temperature
