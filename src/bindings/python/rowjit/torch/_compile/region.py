"""Some nodes of Dynamo's graph, and where one call can stand for them."""

from collections.abc import Collection

from torch.fx import Node

from rowjit.torch._compile.nodes import (
    base_of,
    described,
    elements_of,
    example_of,
    is_element,
    operation_of,
    tensors_of,
)
from rowjit.torch._compile.timeline import Timeline
from rowjit.torch._fuse.refusal import Refusal

# A part of a packed row still counts as a matrix, and a value for each row does not.
_SMALLEST_SHARE = 8


class Region:
    """Raises a `Refusal` if no call can. `seed` is the reduction that it has grown from."""

    def __init__(self, timeline: Timeline, seed: Node, members: Collection[Node]) -> None:
        self.timeline, self.seed = timeline, seed
        self.members = sorted(members, key=timeline.index.__getitem__)
        self._elements = max(map(elements_of, seed.all_input_nodes), default=0)
        arguments = dict.fromkeys(e for each in self.members for e in each.all_input_nodes)
        self.inputs = [each for each in arguments if each not in members and tensors_of(each)]
        self.outputs, users = self._outputs_and_users()
        self._require_unchanged()
        self.place = self._place_before(users)

    def is_matrix(self, node: Node) -> bool:
        return elements_of(node) * _SMALLEST_SHARE > self._elements

    def _outputs_and_users(self) -> tuple[list[Node], list[Node]]:
        """A view that is used elsewhere stays in the graph, and so goes on sharing its memory."""
        removed: set[Node] = set()
        outputs, users = [], []
        for node in reversed(self.members):
            staying = [each for each in node.users if each not in removed]
            source = node.all_input_nodes[0] if is_element(node) else node
            if staying and base_of(source) is not None:
                continue
            if staying and isinstance(example_of(node), (tuple, list)):
                raise Refusal(f"all results of {described(node)} are passed on together")
            removed.add(node)
            if staying:
                outputs.append(node)
                users += staying
        self.removed = [each for each in self.members if each in removed]
        return outputs[::-1], users

    def _require_unchanged(self) -> None:
        index = self.timeline.index
        first, last = index[self.members[0]], index[self.members[-1]]
        between = [*self.timeline.barriers]
        between += [e for each in self.members for e in self.timeline.writers(each)]
        for each in between:
            if first < index[each] < last:
                raise Refusal(f"{described(each)} has an effect in the middle of it")
        # The backward reads the inputs, where PyTorch's own may only need the results.
        for each in (e for input in self.inputs for e in self.timeline.writers(input)):
            if index[each] > first:
                raise Refusal(f"{described(each)} may change an input of it in place")
        # Dynamo's fake then no longer tells whether the result's earlier uses had a gradient.
        for each in (e for output in self.outputs for e in self.timeline.writers(output)):
            if operation_of(each) == "detach_":
                raise Refusal(f"{described(each)} detaches a result of it in place")

    def _place_before(self, users: Collection[Node]) -> Node:
        """No other node moves. So a path that leaves the region and comes back leaves no place."""
        index, has_gradients = self.timeline.index, self.timeline.has_gradients
        earliest = max((index[each] for each in self.inputs), default=-1)
        latest = min((index[each] for each in users), default=len(index))
        is_recorded = any(has_gradients[each] for each in self.members)
        for each in reversed(self.members):
            if earliest < index[each] <= latest and has_gradients[each] == is_recorded:
                return each
        raise Refusal("a result of it is used before all of its inputs are there")
