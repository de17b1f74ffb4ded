"""What a kernel's backward has to keep of its forward.

A formula's own backward keeps every input. But a rotation needs none of what it turns, and a norm
of a sum needs only that sum, whose gradient its terms then share.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from rowjit.torch._fuse.graph import Node, in_order
from rowjit.torch._fuse.layout import Kernel, Port

_LINEAR = {
    *("add", "sub", "neg", "cast", "sum", "mean"),
    *("slice", "column", "concat", "interleave", "repeat"),
}


def with_gradients(results: Iterable[Node], wanted: Collection[Node]) -> set[Node]:
    """The nodes whose gradient reaches one that is wanted."""
    found = set(wanted)
    for node in in_order(results, list(wanted)):
        if node.dtype.is_floating_point and node.op != "detach" and found.intersection(node.args):
            found.add(node)
    return found


def read_by_backward(
    results: Sequence[Node], leaves: Sequence[Node], active: set[Node]
) -> set[Node]:
    needed: list[Node] = []
    for node in in_order(results, leaves):
        if node in leaves or node not in active or node.op in _LINEAR:
            continue
        if node.op == "mul":
            needed += [a for a, b in (node.args, node.args[::-1]) if b in active]
        elif node.op == "div" and node.args[1] not in active:
            needed.append(node.args[1])
        else:
            needed += node.args[:1] if node.op == "where" else node.args
    return set(in_order(needed, leaves))


class Sum(NamedTuple):
    """A node that is a weighted sum of whole inputs, which have no other use."""

    node: Node
    terms: dict[Port, float]


def sums_in(kernel: Kernel) -> list[Sum]:
    results = [each.node for each in kernel.results]
    nodes = in_order(results)
    uses = Counter(argument for node in nodes for argument in node.args) + Counter(results)
    terms = {each.node: {each: 1.0} for each in kernel.inputs if _is_whole(kernel, each)}
    for node in nodes:
        factors = _factors(node)
        if factors and all(each in terms and uses[each] == 1 for each in factors):
            terms[node] = {
                port: factor * weight
                for each, factor in factors.items()
                for port, weight in terms.pop(each).items()
            }
    return [Sum(node, found) for node, found in terms.items() if len(found) > 1]


def _factors(node: Node) -> dict[Node, float]:
    """Those of its arguments, if it is a weighted sum of them."""
    # A sum is kept in the dtype that it was rounded to, and not as a norm widens it.
    if node.op == "cast" and node.template != "{0}" and node.dtype.itemsize == 2:
        return {node.args[0]: 1.0}
    if node.op in ("add", "sub"):
        return {node.args[0]: 1.0, node.args[1]: 1.0 if node.op == "add" else -1.0}
    if node.op == "mul":
        pairs = (node.args, node.args[::-1])
        return {a: b.number for a, b in pairs if b.op == "literal" and b.number is not None}
    return {}


def can_pass_on(kernel: Kernel, input: Port) -> bool:
    return (
        input in kernel.inputs
        and input not in kernel.passed_on.values()
        and _is_whole(kernel, input)
        and not any(input in each.terms for each in sums_in(kernel))
    )


def _is_whole(kernel: Kernel, input: Port) -> bool:
    whole = kernel.leading, kernel.rows.of(kernel.lead.node)
    return input.example.is_floating_point() and kernel.axes_of(input) == whole
