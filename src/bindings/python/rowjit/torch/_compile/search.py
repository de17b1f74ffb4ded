"""Grows the largest region around a reduction that the tracer still makes one kernel of."""

import contextlib
from collections.abc import Iterator

from torch.fx import Node

from rowjit.torch._compile.kernel import RegionKernel
from rowjit.torch._compile.nodes import is_element, is_traceable
from rowjit.torch._compile.region import Region
from rowjit.torch._compile.timeline import Timeline
from rowjit.torch._fuse.refusal import Refusal

# Each node that is tried costs a trace of the whole region.
_MOST_MEMBERS = 96


def alone(timeline: Timeline, seed: Node) -> RegionKernel:
    return RegionKernel(Region(timeline, seed, _with_elements(seed)))


def grown(found: RegionKernel) -> RegionKernel:
    size = 0
    # A node that is refused at first may fit once another has joined.
    while size < len(found.region.members) < _MOST_MEMBERS:
        size = len(found.region.members)
        tried: set[Node] = set()
        while len(found.region.members) < _MOST_MEMBERS:
            region = found.region
            fresh = {each for each in _neighbours(region) if each not in tried}
            if not fresh:
                break
            node = min(fresh, key=region.timeline.index.__getitem__)
            tried.add(node)
            with contextlib.suppress(Refusal):
                members = {*region.members, *_with_elements(node)}
                found = RegionKernel(Region(region.timeline, region.seed, members))
    return found


def _neighbours(region: Region) -> Iterator[Node]:
    """What makes a small input stays outside, since that saves no traffic."""
    matrices = [each for each in region.inputs if region.is_matrix(each)]
    users = [user for each in (*region.members, *matrices) for user in each.users]
    for node in (*matrices, *users):
        if node not in region.members and is_traceable(_whole(node)):
            yield node


def _whole(node: Node) -> Node:
    return node.all_input_nodes[0] if is_element(node) else node


def _with_elements(node: Node) -> set[Node]:
    """A node with several results goes together with the nodes that take them apart."""
    whole = _whole(node)
    return {whole, *filter(is_element, whole.users)}
