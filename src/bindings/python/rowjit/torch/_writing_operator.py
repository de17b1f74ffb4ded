"""The custom operator of a formula that writes to tables.

PyTorch differentiates only operators that change nothing. So where autograd, vmap or DTensor has to
follow a call, the formula's other operator writes to copies, and those are copied back.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rowjit.torch._context import is_recorded
from rowjit.torch._dtensor import is_distributed
from rowjit.torch._operand import Operand
from rowjit.torch._operator import Call, Outputs, if_on_one_device, if_readable
from rowjit.torch._schema import Schema
from rowjit.torch._vmap import call_on_batch

_LIBRARY = torch.library.Library("rowjit", "FRAGMENT")  # type: ignore[no-untyped-call]


class WritingOperator:
    """The calls take `inputs`, which end with the tables, and give what `results` names.

    The operator itself returns no table, because it may not return what it changes.
    """

    def __init__(
        self,
        name: str,
        formula: str,
        inputs: Sequence[Operand],
        results: Sequence[str],
        *,
        in_place: Call,
        without_data: Call,
        on_copies: Call,
    ) -> None:
        self._formula, self._on_copies = formula, on_copies
        self._tables = {i: each.name for i, each in enumerate(inputs) if each.kind == "Table"}
        positions = {table: i for i, table in self._tables.items()}
        # For each result, the argument that it is, if any.
        self._sources = tuple(positions.get(result) for result in results)

        parameters = ", ".join(
            f"Tensor(a{i}!) table{i}" if each.kind == "Table" else f"{each.kind}? input{i}"
            for i, each in enumerate(inputs)
        )
        self._schema = Schema(formula, parameters, lambda arguments: False)
        returns = ", ".join(["Tensor"] * self._sources.count(None))
        torch.library.define(
            f"rowjit::{name}",
            f"({self._schema.parameters}) -> ({returns})",
            lib=_LIBRARY,
            tags=[torch.Tag.pt2_compliant_tag],
        )
        self._overload = overload = getattr(torch.ops.rowjit, name).default
        with_data = partial(self._returning, partial(if_readable, formula, in_place))
        fake = partial(self._returning, partial(if_on_one_device, formula, without_data))
        torch.library.impl(f"rowjit::{name}", "default", with_data, lib=_LIBRARY)
        torch.library.impl(f"rowjit::{name}", "Autograd", self._differentiably, lib=_LIBRARY)
        torch.library.register_fake(overload, fake, lib=_LIBRARY)
        torch.library.register_vmap(overload, self._on_batch, lib=_LIBRARY)

    def dispatch(self, *arguments: Any) -> Outputs:
        if any(is_distributed(each) for each in arguments):
            return self._through_copies(*arguments)
        returned = self._overload(*arguments)
        made = iter([returned] if isinstance(returned, Tensor) else returned or ())
        return [next(made) if source is None else arguments[source] for source in self._sources]

    def _returned(self, results: Outputs) -> Any:
        """As the dispatcher wants none, one or several."""
        made = [each for each, source in zip(results, self._sources, strict=True) if source is None]
        return tuple(made) if len(made) > 1 else made[0] if made else None

    def _returning(self, call: Call, *arguments: Any) -> Any:
        return self._returned(call(*arguments))

    def _copied_back(self, results: Outputs, arguments: Sequence[Any]) -> Outputs:
        pairs = zip(results, self._sources, strict=True)
        return [
            each if source is None else _fill(arguments[source], each) for each, source in pairs
        ]

    def _through_copies(self, *arguments: Any) -> Outputs:
        return self._copied_back(self._on_copies(*arguments), arguments)

    def _differentiably(self, *arguments: Any) -> Any:
        if is_recorded(*[each for each in arguments if isinstance(each, Tensor)]):
            return self._returned(self._through_copies(*arguments))
        with torch._C._AutoDispatchBelowAutograd():
            return self._overload(*arguments)

    def _on_batch(self, info: Any, axes: Sequence[Any], *arguments: Any) -> tuple[Any, int | None]:
        batch_first = list(arguments)
        for position, table in self._tables.items():
            if axes[position] is None:
                raise ValueError(
                    f"{self._formula}: every member of the batch would write to the same {table}; "
                    "vmap must map over it too"
                )
            batch_first[position] = arguments[position].movedim(axes[position], 0)
        results, axis = call_on_batch(self._on_copies, self._schema, info, axes, *arguments)
        returned = self._returned(self._copied_back(results, batch_first))
        return returned, None if returned is None else axis


def _fill(table: Tensor, values: Tensor) -> Tensor:
    # Until it is asked for this, a view passes for a leaf though its base has just got a history.
    _ = table.grad_fn
    return table.copy_(values)
