"""Writes a kernel's nodes as a formula."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from fractions import Fraction

import torch

from rowjit.torch._fuse.axes import Dim, atoms, fix, merged, size_of
from rowjit.torch._fuse.graph import DTYPE_NAMES, Node, in_order
from rowjit.torch._fuse.layout import SUMS, Kernel, Port
from rowjit.torch._fuse.refusal import Refusal

_RESERVED = ("in", "out", "and", "or", "not", "scratch", "col", "cols", "rows", "inf", "nan", "pi")
# The interpreter works in float64, where the cast alone would keep all of an integer's bits.
_LAST_BIT = "(ceil_pow2(maximum(abs(f32({0})), 1)) / 16777216)"
_TO_24_BITS = f"round({{0}} / {_LAST_BIT}) * {_LAST_BIT}"
_LONGEST_NAME = 48
_LONGEST_INLINE = 60
_ARGUMENT = re.compile(r"\{(\d+)\}")
# Where an argument stands alone between brackets or commas, it needs no brackets of its own.
_ALONE = re.compile(r"(?:(?<=\w\()|(?<=, ))\{(\d+)\}(?=[,)]|\{by\})")


class Names:
    """Hands out valid names. None is another's with a d before it, which is that one's gradient."""

    def __init__(self) -> None:
        self._taken = set(_RESERVED)

    def fresh(self, wanted: str) -> str:
        stem = re.sub(r"^[^A-Za-z]+|[^A-Za-z0-9_]", "", wanted)[:_LONGEST_NAME] or "x"
        name, count = stem, 1
        while self._taken & {name, "d" + name}:
            name = f"{stem}_{(count := count + 1)}"
        self._taken |= {name, "d" + name}
        return name


def _is_atomic(text: str) -> bool:
    """Whether it is a name, a number, a call or a slice."""
    depth = 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if depth == 0 and character == " ":
            return False
    return text[0] not in "-~"


def _may_drop_bits(node: Node) -> bool:
    """Whether it casts an integer to float32 that may be too large for that."""
    if node.op != "cast" or node.dtype is not torch.float32:
        return False
    (source,) = node.args
    is_small = source.op in ("col", "length", "literal") and abs(source.number or 0) <= 2**24
    return source.dtype in (torch.int32, torch.int64) and not is_small


def _is_truncation(node: Node) -> bool:
    is_wide = node.dtype in (torch.int32, torch.int64)
    return is_wide and any(each.dtype.is_floating_point for each in node.args)


class Formula:
    """The text for some results of a kernel, from the `inputs` on, which may be inner nodes too.

    Its backward can give the gradients that are `wanted`. If it `carries` its result, that is the
    gradient of `carrier` when the one of `carried` is 1.
    """

    def __init__(
        self,
        kernel: Kernel,
        inputs: Sequence[Port],
        results: Sequence[Port],
        wanted: Collection[Port] = (),
        carries: bool = False,
    ) -> None:
        self.kernel, self._rows, self._for_gradients = kernel, kernel.rows, bool(wanted)
        self._row = self._rows.of(kernel.lead.node)
        leaves = [each.node for each in inputs]
        nodes = in_order((each.node for each in results), leaves)
        self._truncated = set(in_order(filter(_is_truncation, nodes), leaves))
        self._names = Names()
        self.inputs = {self._names.fresh(each.name): each for each in inputs if each.node in nodes}
        self.results = {self._names.fresh(each.name): each for each in results}
        self.counts: dict[str, Dim] = {}  # numbers that each launch works out from its shapes
        self.sum_over_rows: Node | None = None
        self._wanted = wanted
        self.names_axes = any(
            self.leading_of(each) not in ((), kernel.leading)
            for each in (*self.inputs.values(), *results)
        )
        body = self._statements(nodes)
        declarations = [self._declared(name, each) for name, each in self.inputs.items()]
        lines = ["in " + ", ".join(declarations + [f"{name}: i64" for name in self.counts]), *body]
        self.carrier = self.carried = ""
        if carries:
            ((name, port),) = self.results.items()
            self.carrier, self.carried = self._names.fresh("carrier"), self._names.fresh("carried")
            lines.insert(1, f"in {self.carrier}{self._shape(port)}")
            lines.append(f"out {self.carried}: f32 = sum(detach({name}) * {self.carrier})")
        self.text = "\n".join(lines) + "\n"

    def leading_of(self, port: Port) -> Dim:
        """A table of cosines keeps the batch axis if that is 1, so one kernel serves any batch."""
        own, all_leading = self.kernel.axes_of(port)[0], self.kernel.leading
        if not own or port in self._wanted or port not in self.inputs.values():
            return own
        met = merged(axis.broadcast_along for dim in port.value.dims for axis in dim)
        widened = tuple(each for each in all_leading if each in own or each in met)
        return own if widened == all_leading else widened

    def _size(self, columns: int) -> str:
        share = Fraction(columns, size_of(self._row))
        text = "cols" if share.numerator == 1 else f"{share.numerator} * cols"
        return text if share.denominator == 1 else f"{text} / {share.denominator}"

    def _counted(self, node: Node) -> int:
        """How many of its columns a formula knows as a number, and not as a share of `cols`."""
        row = self._rows.of(node)
        if not row or node.op == "top":
            return size_of(row)
        if node.op in ("concat", "interleave"):
            return sum(map(self._counted, node.args))
        if node.op == "repeat":
            return self._counted(node.args[0]) * size_of(row) // size_of(merged(node.along[0]))
        alike = (each for each in node.args if self._rows.of(each) == row and each.op != "col")
        return next(map(self._counted, alike), 0)

    def _shape(self, port: Port) -> str:
        leading, row = self.leading_of(port), self.kernel.axes_of(port)[1]
        all_leading = self.kernel.leading
        if port in self.inputs.values() and not leading and not (row and all_leading):
            # A single element serves all rows, and a lone row is a matrix.
            leading, is_along_rows = all_leading, True
        else:
            is_along_rows = bool(leading) or not (all_leading or self.sum_over_rows)
        if self.names_axes:
            axes = [f"axis{all_leading.index(each)}" for each in leading]
        else:
            axes = ["rows"] if is_along_rows else []
        if row:
            counted = self._counted(port.node) if row == self._rows.of(port.node) else 0
            parts = [self._size(size_of(row) - counted)] * (size_of(row) > counted)
            axes.append(" + ".join(parts + [str(counted)] * (counted > 0)))
        return f"[{', '.join(axes)}]" if axes else ""

    def _declared(self, name: str, port: Port) -> str:
        dtype, usual = port.example.dtype, self.kernel.lead.example.dtype
        is_usual = dtype is usual and dtype in (torch.float32, torch.float16, torch.bfloat16)
        return name + self._shape(port) + ("" if is_usual else f": {DTYPE_NAMES[dtype]}")

    def _statements(self, nodes: Sequence[Node]) -> list[str]:
        texts = {each.node: name for name, each in self.inputs.items()}
        templates = {node: self._template(node) for node in nodes if node not in texts}
        uses = Counter(each.node for each in self.results.values())
        for node, template in templates.items():
            uses.update(node.args[int(index)] for index in _ARGUMENT.findall(template))

        lines = []
        for node, template in templates.items():
            bare = [texts[each] for each in node.args]
            bracketed = [each if _is_atomic(each) else f"({each})" for each in bare]
            template = _ALONE.sub(r"{bare[\1]}", template) if template != "{0}" else "{bare[0]}"
            sizes = [self._size(each) for each in node.sizes]
            text = template.format(*bracketed, bare=bare, sizes=sizes, by=self._group(node))
            is_named = text.isidentifier() or node.op == "literal"
            is_result = uses[node] == 1 and any(node is e.node for e in self.results.values())
            if not (is_named or is_result) and (uses[node] > 1 or len(text) > _LONGEST_INLINE):
                name = self._names.fresh(_NOUNS.get(node.op, node.op))
                lines.append(f"{name} = {text}")
                text = name
            texts[node] = text
        for name, port in self.results.items():
            shape = self._shape(port)
            lines.append(
                f"out {name}{shape}: {DTYPE_NAMES[port.example.dtype]} = {texts[port.node]}"
            )
        return lines

    def _group(self, node: Node) -> str:
        columns = self._rows.columns(merged(node.along[0])) if node.along else ()
        is_grouped = columns and columns != self._rows.of(node.args[0])
        return f", by={fix(columns)}" if is_grouped else ""

    def _template(self, node: Node) -> str:
        if node.op == "length":
            return self._length(atoms(node.dims[0]))
        if node.op == "col" and not atoms(node.dims[0]):
            return "0"
        if self.kernel.lead.example.is_cpu and _may_drop_bits(node):
            return _TO_24_BITS
        if node in self._truncated and _may_drop_bits(node):
            # A formula would keep the integer exact on its way back to one.
            return "round(f32({0}))"
        if node.op == "column":
            return self._column(node)
        if node.op in SUMS and self._rows.leading(merged(node.along[0])):
            return self._over_rows(node)
        if "{by}" in node.template and not merged(node.along[0]):
            if node.op not in ("sum", "mean", "max", "min", "logsumexp"):
                raise Refusal("runs along an axis of size 1", node.place)
            return "{0}"
        return (node.for_gradients if self._for_gradients else "") or node.template

    def _length(self, axes: Dim) -> str:
        if axes == self._row:
            return "cols"
        if all(each.is_fixed for each in axes):
            return str(size_of(axes))
        name = self._names.fresh("count")
        self.counts[name] = axes
        return name

    def _column(self, node: Node) -> str:
        row, used = self._rows.of(node.args[0]), merged(node.along[0])
        index = int(node.number or 0)
        if row == used:
            return f"pick({{0}}, {index})"
        if row[-len(used) :] == used:
            return f"{{0}}[{index}::{size_of(used)}]"
        width = size_of(self._rows.of(node))
        return (
            f"{{0}}[{self._size(index * width) if index else ''}:{self._size((index + 1) * width)}]"
        )

    def _over_rows(self, node: Node) -> str:
        used = merged(node.along[0])
        if set(self._rows.leading(used)) != set(self.kernel.leading):
            raise Refusal("runs over some of the rows; a kernel sums a row or all rows", node.place)
        self.sum_over_rows = node
        word, term = ("sum", "{0} * {0}") if node.op == "norm" else (node.op, "{0}")
        total = (
            f"{word}_rows({word}({term}))" if self._rows.columns(used) else f"{word}_rows({term})"
        )
        return f"sqrt({total})" if node.op == "norm" else total


_NOUNS = {
    "cast": "rounded",
    "add": "total",
    "sub": "difference",
    "mul": "product",
    "div": "quotient",
    "pow": "power",
    "compare": "holds",
    "where": "chosen",
    "slice": "part",
    "concat": "joined",
    "not": "fails",
}
