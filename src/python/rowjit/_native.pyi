from collections.abc import Callable, Sequence

from torch import Tensor

# An operand is a tensor, a number, or None to leave it out.

def run(op: str, operands: dict[str, object], /) -> None:
    """Queues the operation on the current stream of its tensors' GPU."""

def interpret(op: str, operands: dict[str, object], /) -> None:
    """Computes the operation on CPU tensors, slowly and in float64."""

def scratch_bytes(op: str, operands: dict[str, object], /) -> int:
    """How many bytes the call needs as its operand `scratch`."""

def use_dependent_launch(enabled: bool, /) -> None: ...

# A shortcut is a whole eager call. It returns None, having done nothing, if the call needs a copy,
# reduces another axis than the last, has a tensor subclass, or is followed by autograd.

def prepare_shortcuts(launch_kernel: Callable[[str, Tensor, dict[str, object]], None], /) -> None:
    """`launch_kernel` gets the calls whose tensors are not on the current GPU."""

def try_norm(
    op: str,
    x: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    eps: float,
    weight_offset: float,
    round_before_weight: bool,
    normalize_unrounded: bool,
    /,
) -> Tensor | tuple[Tensor, Tensor] | None:
    """Returns y in the dtype of x, or with a residual y and the sum."""

def try_softmax(op: str, x: Tensor, dim: int | None, scale: float, /) -> Tensor | None: ...
def version() -> str: ...
