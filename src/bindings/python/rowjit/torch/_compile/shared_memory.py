"""Whether a GPU has the shared memory for a kernel. Its first launch would be too late to tell."""

from rowjit.torch._fuse.axes import merged, size_of
from rowjit.torch._fuse.graph import Node, in_order
from rowjit.torch._fuse.layout import Kernel
from rowjit.torch._fuse.refusal import Refusal

# Each takes up to 16 bytes, in the forward or the backward, and the smallest SMs have 99 KiB.
_MOST_KEPT = 4096


def require_room(kernel: Kernel) -> None:
    nodes = in_order(each.node for each in kernel.results)
    kept = sum(_kept_for(kernel, each) for each in nodes)
    if kept > _MOST_KEPT:
        raise Refusal(f"a row would keep {kept} values in shared memory, and {_MOST_KEPT} fit")


def _kept_for(kernel: Kernel, node: Node) -> int:
    """One for each group, winner or picked column. Some kernels need fewer."""
    row = kernel.rows.of(node)
    of_arguments = [kernel.rows.of(each) for each in node.args]
    if node.op in ("pick", "top"):
        return size_of(row)
    if node.op == "repeat":
        return size_of(of_arguments[0])
    if node.along and "{by}" in node.template:
        reduced = kernel.rows.columns(merged(node.along[0]))
        return size_of(of_arguments[0]) // size_of(reduced) if reduced else 0
    # The backward sums over each group that a value is spread over.
    return 0 if node.along else sum(size_of(each) for each in of_arguments if each and each != row)
