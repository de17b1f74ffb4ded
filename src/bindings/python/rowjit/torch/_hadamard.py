"""hadamard."""

from torch import Tensor

from rowjit.torch._operation import BUILT_IN


def hadamard(input: Tensor, group: int | None = None, *, scale: float = 1.0) -> Tensor:
    """The orthonormal Walsh-Hadamard transform of the last axis, times `scale`.

    With `group`, each run of so many columns is transformed by itself.
    """
    return BUILT_IN["hadamard"].call({"x": input, "group": group, "scale": scale})[0]
