"""swiglu and geglu."""

from typing import Literal

from torch import Tensor

from rowjit.torch._formula import formula
from rowjit.torch._operation import BUILT_IN

_swiglu = BUILT_IN["swiglu"].call
_geglu = BUILT_IN["geglu"].call

# Given two views, autograd would join their gradients in one more pass over memory.
_packed_swiglu = formula(
    "in packed[rows, 2 * cols]\nout y = silu(packed[:cols]) * packed[cols:]", "swiglu"
)


def swiglu(gate: Tensor, up: Tensor | None = None) -> Tensor:
    """`silu(gate) * up`, in the dtype of `gate`.

    Without `up`, the first argument is a packed projection: each row has the gate, and then `up`.
    """
    if up is not None:
        return _swiglu({"gate": gate, "up": up})[0]
    y: Tensor = _packed_swiglu(packed=gate)
    return y


def geglu(gate: Tensor, up: Tensor, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    """`F.gelu(gate, approximate=approximate) * up`, in the dtype of `gate`."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"geglu: approximate is {approximate!r}; it must be 'none' or 'tanh'")
    return _geglu({"gate": gate, "up": up, "approximate": approximate == "tanh"})[0]
