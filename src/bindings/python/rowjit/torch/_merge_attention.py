"""merge_attention."""

from torch import Tensor

from rowjit.torch._operation import BUILT_IN


def merge_attention(
    a: Tensor, a_lse: Tensor, b: Tensor, b_lse: Tensor, *, base2: bool = False
) -> tuple[Tensor, Tensor]:
    """The attention over two sets of keys, and its logsumexp, from those over each of them."""
    y, lse = BUILT_IN["merge_attention"].call(
        {"a": a, "a_lse": a_lse, "b": b, "b_lse": b_lse, "base2": base2, "lse": True}
    )
    return y, lse
