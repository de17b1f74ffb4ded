"""Whether a kernel is faster than what Inductor makes of its region. In doubt, it is not."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from torch.fx import Node

from rowjit.torch._compile.kernel import RegionKernel
from rowjit.torch._compile.nodes import OPERATORS, base_of, described, example_of, operation_of
from rowjit.torch._compile.region import Region
from rowjit.torch._fuse import graph
from rowjit.torch._fuse.axes import merged, size_of
from rowjit.torch._fuse.layout import Kernel
from rowjit.torch._fuse.refusal import Refusal


@dataclass(frozen=True)
class Rule:
    devices: tuple[str, ...] = ("cuda",)
    # Inductor finds a shorter row in a cache, so a kernel gains less, and may cost a fusion.
    fewest_columns: int = 32768
    # Its losses on large matrices of bfloat16 take twice as long from here on.
    fewest_columns_of_loss: int = 4096
    of_losses: tuple[str, ...] = ("log_softmax", "logsumexp")
    # No cluster holds a longer row, so rowjit would read it twice as well.
    most_columns: int = 2**19
    # An operator takes the host longer than a kernel of Inductor's, and the GPU has to hide that.
    fewest_elements: int = 2**26
    fewest_elements_in_cuda_graph: int = 2**17
    # Inductor takes a maximum in one pass over the row, and a sum in another.
    of_two_passes: tuple[str, ...] = ("softmax", "log_softmax", "logsumexp")
    of_one_pass: tuple[str, ...] = ("sum", "mean", "var", "norm", "max", "min", "argmax", "argmin")
    # Inductor fuses nothing into these, so their tensors are in memory either way.
    unfused: tuple[str, ...] = (
        *("placeholder", "get_attr", "output", "rowjit_region"),
        *("linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "einsum"),
        *("conv1d", "conv2d", "conv3d", "scaled_dot_product_attention"),
        *("multinomial", "sort", "topk"),
    )


RULE = Rule()


def require_long_rows(found: RegionKernel, in_cuda_graph: bool) -> int:
    """The length of the longest reduction. This is known before a region has grown."""
    kernel = found.kernel
    if found.device.type not in RULE.devices:
        raise Refusal(f"its tensors are on {found.device}, and not on a GPU")
    longest = max(_nodes(kernel), key=lambda each: (_columns(kernel, each), -_long_from(each)))
    columns = _columns(kernel, longest)
    if columns == 0:
        raise Refusal("it reduces no row")
    if not _long_from(longest) <= columns <= RULE.most_columns:
        wanted = f"{_long_from(longest)} to {RULE.most_columns}"
        raise Refusal(f"its rows have {columns} columns, and rowjit takes {wanted}")
    lead = kernel.lead
    row = tuple(each for each in kernel.rows.of(lead.node) if each.size != 1)
    if tuple(each for each in lead.in_memory_order() if each.size != 1)[-len(row) :] != row:
        raise Refusal("its rows do not run along the innermost axis")
    elements = math.prod(lead.example.shape)
    pays_sooner = in_cuda_graph and columns >= RULE.fewest_columns
    fewest = RULE.fewest_elements_in_cuda_graph if pays_sooner else RULE.fewest_elements
    if elements < fewest:
        raise Refusal(f"it has {elements} elements, and a launch pays from {fewest} on")
    return columns


def require_less_traffic(found: RegionKernel) -> None:
    if not _reads_twice(found.kernel):
        raise Refusal("Inductor reads its rows only once too")
    if _is_attention(found):
        raise Refusal("it lies between two matrix products, which Inductor may fuse as attention")
    region = found.region
    for input in found.arguments:
        source = _source_of(input)
        makers = [source, *region.timeline.writers(source)]
        fused = [each for each in makers if not _is_unfused(each)]
        if region.is_matrix(source) and fused and not _is_stored(source, region):
            raise Refusal(f"Inductor fuses it with {described(fused[-1])}, and rowjit cannot")
    for output in region.outputs:
        if region.is_matrix(output) and not _is_stored(output, region):
            user = next(_users_of(output, region), output)
            raise Refusal(f"Inductor fuses it with {described(user)}, and rowjit cannot")


def _nodes(kernel: Kernel) -> list[graph.Node]:
    return graph.in_order(each.node for each in kernel.results)


def _columns(kernel: Kernel, node: graph.Node) -> int:
    """How many it reduces to one value."""
    if node.op not in RULE.of_one_pass + RULE.of_two_passes or not node.along:
        return 0
    columns = kernel.rows.columns(merged(node.along[0]))
    return size_of(columns) if columns else 0


def _long_from(node: graph.Node) -> int:
    return RULE.fewest_columns_of_loss if node.op in RULE.of_losses else RULE.fewest_columns


def _is_attention(found: RegionKernel) -> bool:
    region = found.region
    if operation_of(region.seed) != "softmax" or example_of(region.seed).dim() < 3:
        return False
    makers = (_source_of(each) for each in found.arguments)
    users = (user for each in region.outputs for user in _users_of(each, region))
    products = ("matmul", "bmm", "baddbmm", "einsum")
    return all(any(operation_of(each) in products for each in nodes) for nodes in (makers, users))


def _reads_twice(kernel: Kernel) -> bool:
    """Whether something is done to each column with what a long reduction has given."""
    reduced: set[graph.Node] = set()
    for node in _nodes(kernel):
        is_long = _columns(kernel, node) >= _long_from(node)
        follows = not reduced.isdisjoint(node.args)
        if (is_long and node.op in RULE.of_two_passes) or (follows and kernel.rows.of(node)):
            return True
        if is_long or follows:
            reduced.add(node)
    return False


def _is_unfused(node: Node) -> bool:
    namespace = getattr(node.target, "namespace", None)
    is_custom = isinstance(node.target, OPERATORS) and namespace not in (None, "aten", "prims")
    return operation_of(node) in RULE.unfused or (is_custom and namespace != "higher_order")


def _source_of(node: Node) -> Node:
    """The node that fills its memory."""
    base = base_of(node)
    return node if base is None else _source_of(base)


def _users_of(node: Node, region: Region) -> Iterator[Node]:
    """Those outside the region, through any views."""
    writers = region.timeline.writers(node)
    for user in node.users:
        if user not in region.removed:
            is_view = base_of(user) is node and user not in writers
            yield from _users_of(user, region) if is_view else [user]


def _is_stored(node: Node, region: Region) -> bool:
    return any(map(_is_unfused, _users_of(node, region)))
