"""norm_rotary_cache: all that lies between the QKV projection and attention."""

from typing import Any

from torch import Tensor

from rowjit.torch._filling_operator import refuse_recording
from rowjit.torch._operand import columns_of
from rowjit.torch._operation import BUILT_IN

_NAME = "norm_rotary_cache"


def _by_head(qkv: Tensor, heads: int) -> Tensor:
    cols = columns_of(_NAME, "qkv", qkv)
    if qkv.ndim == 3 and qkv.shape[1] == heads:
        return qkv
    if qkv.ndim == 2 and heads > 0 and cols % heads == 0:
        return qkv.view(qkv.shape[0], heads, cols // heads)
    raise ValueError(
        f"{_NAME}: qkv has shape {tuple(qkv.shape)}; for q_heads + 2 * kv_heads = {heads} it must "
        f"be (tokens, {heads} * head) or (tokens, {heads}, head)"
    )


def _as_table(name: str, cache: Tensor, kv_heads: int, head: int) -> Tensor:
    """A view with a row for each slot and head."""
    columns_of(_NAME, name, cache)
    if tuple(cache.shape[-2:]) != (kv_heads, head):
        raise ValueError(
            f"{_NAME}: {name} has shape {tuple(cache.shape)}; it must end in kv_heads and the "
            f"columns of a head, {(kv_heads, head)}"
        )
    axes = [axis for axis in range(cache.ndim - 1) if cache.shape[axis] != 1]
    for outer, inner in zip(axes, axes[1:], strict=False):
        if cache.stride(outer) != cache.stride(inner) * cache.shape[inner]:
            raise ValueError(
                f"{_NAME}: {name} has strides {cache.stride()}; its heads must be evenly spaced "
                "throughout, as those of a contiguous tensor are"
            )
    return cache.view(-1, head)


def _shared_if_single(scale: Tensor | None) -> Tensor | None:
    """Checkpoints hold a cache's scale with one axis as often as with none."""
    return scale[0] if isinstance(scale, Tensor) and scale.shape == (1,) else scale


def norm_rotary_cache(
    qkv: Tensor,
    position: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    q_heads: int,
    kv_heads: int,
    interleaved: bool = False,
    q_weight: Tensor | None = None,
    k_weight: Tensor | None = None,
    eps: float = 1e-6,
    weight_offset: float = 0.0,
    slot: Tensor | None = None,
    k_cache: Tensor | None = None,
    v_cache: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    inplace: bool = False,
) -> Tensor:
    """`qkv` with its query and key heads normalized and rotated. No gradient.

    They are normalized only if the weights are given. `cos` and `sin` have a row for each
    position. A token's keys and values also go to its `slot` of the caches, divided by any scale.
    """
    heads = _by_head(qkv, q_heads + 2 * kv_heads)
    head, pairs = heads.shape[-1], columns_of(_NAME, "cos", cos)
    if pairs < 1 or 2 * pairs > head:
        raise ValueError(
            f"{_NAME}: cos has {pairs} columns, a head has {head}; it must have one for each "
            "rotated pair"
        )
    refuse_recording(_NAME, qkv if inplace else None, k_cache, v_cache)
    operands: dict[str, Any] = {
        "qkv": heads,
        "unrotated": head - 2 * pairs,
        "q_heads": q_heads,
        "kv_heads": kv_heads,
        "position": position,
        "cos": cos,
        "sin": sin,
        "interleaved": interleaved,
        "q_weight": q_weight,
        "k_weight": k_weight,
        "eps": eps,
        "weight_offset": weight_offset,
        "slot": slot,
        "k_scale": _shared_if_single(k_scale),
        "v_scale": _shared_if_single(v_scale),
        "y": heads if inplace else True,
    }
    for name, cache in (("k_cache", k_cache), ("v_cache", v_cache)):
        if cache is not None:
            operands[name] = _as_table(name, cache, kv_heads, head)
    y = BUILT_IN[_NAME].call_unrecorded(operands)[0]
    return qkv if inplace else y.view(qkv.shape)
