"""Finds which of a trace's axes make up the row, and divides its results among kernels."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from torch import Tensor

from rowjit.torch._fuse.axes import Axis, Dim, atoms, drop, fix, merged, unify
from rowjit.torch._fuse.graph import Node, Value, in_order
from rowjit.torch._fuse.refusal import Refusal

# These can run over all rows too. Whatever else uses up an axis makes it part of the row.
SUMS = ("sum", "mean", "norm")
_OF_PARTS = ("slice", "concat", "interleave", "repeat", "pick", "top")


@dataclass(frozen=True, eq=False)
class Port:
    """An input or a result of the traced function."""

    value: Value
    example: Tensor
    position: int
    name: str

    @property
    def node(self) -> Node:
        return self.value.node

    @property
    def axes(self) -> Dim:
        return merged(self.value.dims)

    def in_memory_order(self) -> Dim:
        strides = self.example.stride()
        order = range(len(strides))
        if 0 not in strides:
            return merged(self.value.dims[i] for i in sorted(order, key=lambda i: -strides[i]))
        return self.axes


class Rows:
    """Tells the axes of the row from those along which the rows lie."""

    def __init__(self, inputs: Sequence[Port], results: Sequence[Port]) -> None:
        nodes = in_order(each.node for each in results)
        self._columns: set[Axis] = set()
        self._kept: set[Axis] = set()
        for node in nodes:
            if node.along and node.op not in SUMS:
                self._note(
                    node, merged(dim for used in node.along for dim in used) + merged(node.dims)
                )
        for node in nodes:
            for dim in map(atoms, node.along[0]) if node.op in SUMS and merged(node.others) else ():
                if self._columns.intersection(dim) or not self._kept.intersection(dim):
                    self._note(node, dim)
        for result in results:
            self._take_last_axis(inputs_of([result], inputs))
        # A sum of all of a weight runs along a row too.
        of_matrices = merged(d for each in inputs if len(each.axes) > 1 for d in each.value.dims)
        for node in nodes:
            used = merged(node.along[0]) if node.op in SUMS else ()
            if len(used) == 1 and used[0] not in (*of_matrices, *self._kept):
                self._columns.update(used)
        self._rows: dict[Node, Dim] = {}
        for node in nodes:
            self._rows[node] = self._row_of(node)

    def _note(self, node: Node, columns: Dim) -> None:
        self._columns.update(columns)
        self._kept.update(merged(node.others))

    def _take_last_axis(self, inputs: Sequence[Port]) -> None:
        if inputs and not any(self.columns(each.axes) for each in inputs):
            axes = max(inputs, key=lambda each: len(each.axes)).axes
            self._columns.update(each for each in axes[-1:] if each not in self._kept)

    def columns(self, axes: Iterable[Axis]) -> Dim:
        return tuple(each for each in atoms(axes) if each in self._columns)

    def leading(self, axes: Iterable[Axis]) -> Dim:
        return tuple(each for each in atoms(axes) if each not in self._columns)

    def of(self, node: Node) -> Dim:
        """The axes of a node's columns, from the outermost."""
        return self._rows[node]

    def _row_of(self, node: Node) -> Dim:
        if node.op == "nothing":
            raise Refusal("takes no columns, and only `cat` can be given that", node.place)
        if node.op == "col" and self.leading(node.dims[0]):
            raise Refusal("counts along an axis that is not the row's", node.place)
        if node.op in ("input", "col"):
            return self.columns(merged(node.dims))
        rows = [self._rows[each] for each in node.args]
        if not node.along:
            longest = max(rows, key=len, default=())
            if any(row != longest[: len(row)] for row in rows):
                raise Refusal("joins rows that run along different axes", node.place)
            return longest

        for argument, row, used in zip(node.args, rows, node.along, strict=True):
            columns = self.columns(merged(used))
            # A formula gives such a value the width of what it meets, and here it meets nothing.
            if columns and not any(
                each.op == "input" and self._rows[each] for each in in_order([argument])
            ):
                raise Refusal("runs along an axis that none of its tensors has", node.place)
            is_inner = not columns or row[-len(columns) :] == columns
            is_outer = node.op == "column" and row[: len(columns)] == columns
            if row != columns if node.op in _OF_PARTS else not (is_inner or is_outer):
                raise Refusal(
                    "runs along another axis than the rest of the function; a kernel has one row",
                    node.place,
                )
        if node.op in _OF_PARTS:
            return merged(node.dims)
        gone = merged(node.along[0])
        return (
            rows[0] if node.op.endswith("softmax") else tuple(a for a in rows[0] if a not in gone)
        )


def require_distinct_axes(values: Iterable[Value], results: Iterable[Port]) -> None:
    """A formula has one index for each axis, so it would take only the diagonal of such a value."""
    nodes = set(in_order(each.node for each in results))
    for value in (each for each in values if each.node in nodes):
        for axis, count in Counter(merged(value.dims)).items():
            if count > 1 and axis.size == 1:
                drop((axis,))
            elif count > 1:
                raise Refusal("pairs every position of an axis with every other", value.node.place)


def inputs_of(results: Iterable[Port], inputs: Sequence[Port]) -> list[Port]:
    nodes = set(in_order(each.node for each in results))
    return [each for each in inputs if each.node in nodes]


@dataclass
class Kernel:
    """Results that lie along the same rows, and what they are made from."""

    name: str
    rows: Rows
    inputs: list[Port]
    results: list[Port]
    # Results that are inputs too. The backward adds their gradients to those that it works out.
    passed_on: dict[Port, Port] = field(default_factory=dict)

    @property
    def lead(self) -> Port:
        """The input that gives `cols`, and the order of the rows."""
        matrices = [each for each in self.inputs if self.rows.of(each.node)]
        if not matrices:
            raise Refusal("gives a result that no row goes into", self.results[0].node.place)
        if any(axis.size == 0 for each in matrices for axis in self.rows.of(each.node)):
            raise Refusal("works on rows with no columns", self.results[0].node.place)
        return max(
            matrices,
            key=lambda each: (len(self.rows.leading(each.axes)), each.example.is_floating_point()),
        )

    @property
    def leading(self) -> Dim:
        ports = sorted((*self.inputs, *self.results), key=lambda each: -len(each.axes))
        return tuple(
            dict.fromkeys(self.rows.leading(a for each in ports for a in each.in_memory_order()))
        )

    def axes_of(self, port: Port) -> tuple[Dim, Dim]:
        """Its leading axes and its row, in the order that the formula has them."""
        own = self.rows.leading(port.in_memory_order())
        common = tuple(each for each in self.leading if each in own)
        keeps_own = port in self.results and _without_ones(own) != _without_ones(common)
        row, columns = self.rows.of(port.node), self.rows.columns(port.axes)
        if not set(own) <= set(merged(each.axes for each in self.inputs)):
            raise Refusal("repeats a result along an axis that no input has", port.node.place)
        if not set(row) <= set(columns):
            raise Refusal("gives a result with axes that a kernel cannot match", port.node.place)
        return own if keeps_own else common, (*row, *(each for each in columns if each not in row))


def _without_ones(axes: Dim) -> Dim:
    return tuple(each for each in axes if each.size != 1)


def kernels_for(
    name: str, inputs: Sequence[Port], results: Sequence[Port], joins: bool
) -> list[Kernel]:
    """If it `joins`, results share a kernel whenever their rows happen to have the same shape."""
    rows = Rows(inputs, results)
    kernels: list[Kernel] = []
    for result in results:
        own = Kernel(name, rows, inputs_of([result], inputs), [result])
        for kernel in kernels:
            if joins and _can_join(kernel.leading, own.leading):
                unify(kernel.leading, own.leading)
            if set(kernel.leading) == set(own.leading):
                kernel.results.append(result)
                kernel.inputs = inputs_of(kernel.results, inputs)
                break
        else:
            kernels.append(own)
    for kernel in kernels:
        # The text gives every width as a share of one.
        widths = {rows.of(node) for node in in_order(each.node for each in kernel.results)}
        widths |= {rows.columns(each.axes) for each in kernel.results}
        if len(widths - {()}) > 1:
            fix(merged(widths))
    return kernels


def _can_join(left: Dim, right: Dim) -> bool:
    pairs = list(zip(left, right, strict=False))
    return len(left) == len(right) and all(
        a is b or (a.size == b.size and a not in right and b not in left) for a, b in pairs
    )
