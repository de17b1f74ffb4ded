"""The most used operations, with the signatures that JAX's users know."""

import operator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rowjit.jax._contract import Arrays, contract_of
from rowjit.jax._operation import apply, as_array


def _call(op: str, **operands: Any) -> Arrays:
    return apply(contract_of(op), operands)


def _as_indices(op: str, name: str, value: Any) -> Array:
    """Kernels take int32 and int64, and tokens are often stored in less, or unsigned."""
    array = as_array(op, name, value)
    if not jnp.issubdtype(array.dtype, jnp.integer):
        return array
    return array.astype(jnp.int64 if array.dtype.itemsize == 8 else jnp.int32)


def _for_each_column(op: str, name: str, value: Array | None, x: Array) -> Array | None:
    """A kernel shares an operand among rows, but not among columns."""
    if value is None:
        return None
    array, row = as_array(op, name, value), as_array(op, "x", x).shape[-1:]
    is_shared = array.shape[-1:] in ((), (1,))
    return jnp.broadcast_to(array, array.shape[:-1] + row) if is_shared else array


def _axis_last(op: str, x: Array, axis: int) -> Array:
    shape = as_array(op, "x", x).shape
    rank = len(shape)
    if not -rank <= operator.index(axis) < rank:
        raise ValueError(f"{op}: axis is {axis}, but x has shape {shape}")
    return x if axis % rank == rank - 1 else jnp.moveaxis(x, axis, -1)


def _softmax(op: str, x: Array, axis: int, scale: float, mask: Array | None) -> Array:
    rows = _axis_last(op, x, axis)
    if mask is not None:
        mask = as_array(op, "mask", mask)
        sizes = zip(reversed(mask.shape), reversed(x.shape), strict=False)
        if mask.ndim > x.ndim or any(own not in (1, size) for own, size in sizes):
            raise ValueError(f"{op}: mask has shape {mask.shape}; it must broadcast to {x.shape}")
        mask = jnp.moveaxis(jnp.expand_dims(mask, range(x.ndim - mask.ndim)), axis, -1)
    y = _call(op, x=rows, scale=scale, mask=_for_each_column(op, "mask", mask, rows))["y"]
    return y if rows is x else jnp.moveaxis(y, -1, axis)


def softmax(x: Array, axis: int = -1, *, scale: float = 1.0, mask: Array | None = None) -> Array:
    """Of `scale * x`. A float mask is added to that, and a boolean one keeps where it is true."""
    return _softmax("softmax", x, axis, scale, mask)


def log_softmax(
    x: Array, axis: int = -1, *, scale: float = 1.0, mask: Array | None = None
) -> Array:
    """The logarithm of `softmax`."""
    return _softmax("log_softmax", x, axis, scale, mask)


def logsumexp(x: Array, axis: int, *, keepdims: bool = False) -> Array:
    """Along one axis. That has no default, because JAX's is all of them."""
    y = _call("logsumexp", x=_axis_last("logsumexp", x, axis))["y"]
    return jnp.expand_dims(y, axis) if keepdims else y


def rms_norm(x: Array, weight: Array | None = None, *, eps: float = 1e-6) -> Array:
    """Of the last axis."""
    weight = _for_each_column("rms_norm", "weight", weight, x)
    return _call("rms_norm", x=x, weight=weight, eps=eps)["y"]


def layer_norm(
    x: Array, weight: Array | None = None, bias: Array | None = None, *, eps: float = 1e-5
) -> Array:
    """Of the last axis."""
    weight = _for_each_column("layer_norm", "weight", weight, x)
    bias = _for_each_column("layer_norm", "bias", bias, x)
    return _call("layer_norm", x=x, weight=weight, bias=bias, eps=eps)["y"]


def cross_entropy(
    logits: Array,
    labels: Array,
    *,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
) -> Array:
    """The float32 loss of each row, for integer labels. It is 0 where the label is ignored."""
    return _call(
        "cross_entropy",
        x=logits,
        target=_as_indices("cross_entropy", "labels", labels),
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
        z_loss=z_loss,
    )["loss"]


def top_k(x: Array, k: int) -> tuple[Array, Array]:
    """The k largest along the last axis, from the largest down, and their int32 indices."""
    winners = _call("topk", x=x, k=k, indices=jnp.int32)
    return winners["values"], winners["indices"]


def sample(
    key: Array,
    logits: Array,
    *,
    temperature: float | Array = 1.0,
    top_k: int | Array = 0,
    top_p: float | Array = 1.0,
    min_p: float | Array = 0.0,
) -> Array:
    """Draws an int32 column of each row, or gives -1 if there is none to draw.

    Each keyword is a number, or an array with no axes or with a value for each row.
    """
    logits = as_array("sample", "logits", logits)
    # A row's draw follows from its seed and its offset alone, so the key gives each 64 bits.
    seed, offset = jax.random.bits(key, (2, *logits.shape[:-1]), jnp.uint32).astype(jnp.int32)
    filters = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
    operands: dict[str, Any] = {}
    for name, value in filters.items():
        if not hasattr(value, "shape"):
            operands[name] = value
        elif name == "top_k":
            operands["row_top_k"] = _as_indices("sample", name, value)
        else:
            operands[f"row_{name}"] = as_array("sample", name, value).astype(jnp.float32)
    return _call(
        "sample", logits=logits, row_seed=seed, row_offset=offset, token=jnp.int32, **operands
    )["token"]
