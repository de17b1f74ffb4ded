"""Finds the axes that a call's rows lie along in the shapes of its arrays."""

from rowjit.jax._contract import Call, Operand, Shape

# In a declared shape, this stands for any number of axes.
ANY_AXES = "rows"

Labels = tuple[str | None, ...]


def row_labels(call: Call) -> dict[str, Labels]:
    """For each array, a label for each axis. Axes with one label step through the rows together.

    Columns, the indexed axis of a table, and an axis of size 1 have none.
    """
    contract, types = call.contract, call.types()
    rank = len(types[contract.first].shape)
    found = {}
    for name, (_, shape) in types.items():
        operand = contract.operands[name]
        labels = (
            _by_name(operand, shape)
            if contract.native.names_axes
            else _from_last(operand, shape, rank)
        )
        padded = labels + [None] * (len(shape) - len(labels))
        found[name] = tuple(
            None if size == 1 else label for label, size in zip(padded, shape, strict=True)
        )
    return found


def _by_name(operand: Operand, shape: Shape) -> list[str | None]:
    if not shape:
        return []
    open_axes = len(shape) - operand.has_columns - len(operand.axes) + 1
    labels: list[str | None] = []
    for i, axis in enumerate(operand.axes):
        if axis == ANY_AXES:
            labels += [f"row{each}" for each in range(open_axes)]
        else:
            labels.append(None if i == operand.indexed else f"axis_{axis}")
    return labels


def _from_last(operand: Operand, shape: Shape, rank: int) -> list[str | None]:
    count = max(len(shape) - (not lacks_last_axis(operand, shape, rank)), 0)
    return [f"row{each}" for each in range(rank - 1 - count, rank - 1)]


def lacks_last_axis(operand: Operand, shape: Shape, rank: int) -> bool:
    """Where the matrices have this rank. A per-row array may have a last axis of size 1, or not."""
    return not operand.has_columns and len(shape) < rank
