"""rotary."""

from torch import Tensor

from rowjit.torch._context import is_recorded
from rowjit.torch._operand import columns_of
from rowjit.torch._operation import BUILT_IN

_rotary = BUILT_IN["rotary"].call


def rotary(x: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool = False) -> Tensor:
    """Turns each pair (a, b) along the last axis into `(a * cos - b * sin, b * cos + a * sin)`.

    `cos` and `sin` have a column for each pair, and their other axes broadcast to those of `x`.
    The pairs are the two halves of the rotated columns, or neighbours if `interleaved`. Any later
    columns pass unchanged.
    """
    cols, pairs = columns_of("rotary", "x", x), columns_of("rotary", "cos", cos)
    columns_of("rotary", "sin", sin)
    if pairs < 1 or 2 * pairs > cols:
        raise ValueError(
            f"rotary: cos has {pairs} columns, x has {cols}; it must have one for each rotated pair"
        )
    if is_recorded(cos, sin):
        raise NotImplementedError(
            "rotary: cos or sin requires a gradient, but only x gets one; detach them, or write "
            "the rotation as a formula"
        )
    unrotated = cols - 2 * pairs
    return _rotary(
        {"x": x, "unrotated": unrotated, "cos": cos, "sin": sin, "interleaved": interleaved}
    )[0]
