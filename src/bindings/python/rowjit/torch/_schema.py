"""What an operator's arguments are, as far as splitting or joining its rows has to know."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

MAX_AXES = 8


class Schema:
    """`parameters` are in PyTorch's schema language, with three more names for `Tensor`.

    A `PerRow` has the leading axes of the first argument, and a `PerColumn` its last ones.
    A `Table` is one that a formula writes to.
    `is_row_wise` takes the arguments, and tells whether each row's results are its own.
    """

    def __init__(
        self, name: str, parameters: str, is_row_wise: Callable[[Sequence[Any]], bool]
    ) -> None:
        self.name = name
        self.parameters = re.sub("PerRow|PerColumn|Table", "Tensor", parameters)
        self.kinds = [each.split()[0].rstrip("?") for each in parameters.split(",")]
        self.is_row_wise = is_row_wise

    def lacks_last_axis(self, position: int, tensor: Tensor, x: Tensor) -> bool:
        """If not, its axes line up with the last ones of x."""
        return self.kinds[position] == "PerRow" and tensor.dim() < x.dim()
