"""What one node of Dynamo's graph does, and the fake value that Dynamo got from it."""

import inspect
import math
import os
import re
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from rowjit.torch._fuse.refusal import Refusal, is_library
from rowjit.torch._fuse.rules import is_spelled, name_of

OPERATORS = (torch._ops.OperatorBase, torch._ops.OpOverloadPacket)


def example_of(node: Node) -> Any:
    return node.meta.get("example_value")


def tensors_of(node: Node) -> list[Tensor]:
    return [each for each in tree_leaves(example_of(node)) if isinstance(each, Tensor)]


def is_plain(tensor: Tensor) -> bool:
    """Not a subclass, nor the wrapper of a transform, whose fakes lie within."""
    return type(tensor) is FakeTensor and tensor.layout is torch.strided and not tensor.is_nested


def memory_of(node: Node) -> set[int]:
    return {each.untyped_storage()._cdata for each in tensors_of(node) if is_plain(each)}


def base_of(node: Node) -> Node | None:
    """The argument that it is a view of."""
    memory = memory_of(node)
    return next((each for each in node.all_input_nodes if memory & memory_of(each)), None)


def hint(size: int | torch.SymInt) -> int:
    """The size in the call that is being compiled. Unlike `int`, this adds no guard."""
    found = size if isinstance(size, int) else size.node.hint
    if found is None:
        raise Refusal("a size depends on a tensor's values")
    return int(found)


def elements_of(node: Node) -> int:
    """Of its largest tensor. One whose size is not known counts as empty."""
    shapes = [each.shape for each in tensors_of(node) if is_plain(each)]
    sizes = [[e if isinstance(e, int) else e.node.hint or 0 for e in shape] for shape in shapes]
    return int(max(map(math.prod, sizes), default=0))


def operation_of(node: Node) -> str:
    """Its name among the tracer's rules."""
    if node.op == "call_method":
        return name_of(getattr(Tensor, str(node.target), node.target))
    if node.target is getattr:
        return str(node.args[1])
    if getattr(node.target, "__module__", None) == "_operator":
        method = f"__{name_of(node.target).rstrip('_')}__"
        return name_of(getattr(Tensor, method, node.target))
    return name_of(node.target) if node.op == "call_function" else node.op


def is_foreign(node: Node) -> bool:
    """Whether it calls a function that is not PyTorch's, and that Dynamo has not looked into."""
    module = getattr(node.target, "__module__", None) or "torch"
    is_known = is_library(module) or module in ("_operator", "builtins")
    return node.op == "call_function" and not is_known


def is_traceable(node: Node) -> bool:
    """Whether the tracer has a rule for it, and it changes none of its arguments."""
    if node.op not in ("call_function", "call_method"):
        return False
    # Another library's function may have the name of one of PyTorch's.
    if isinstance(node.target, OPERATORS) or is_foreign(node):
        return False
    if not tensors_of(node) or not (is_spelled(operation_of(node)) or is_element(node)):
        return False
    options = dict(node.kwargs)
    if isinstance(node.target, FunctionType):
        options |= zip(inspect.signature(node.target).parameters, node.args, strict=False)
    return not options.get("inplace") and options.get("out") is None


def is_element(node: Node) -> bool:
    """Whether it takes one of the several results of another node."""
    source = node.args[0] if node.args else None
    return (
        isinstance(source, Node)
        and isinstance(example_of(source), (tuple, list))
        and (node.target is getattr or operation_of(node) == "getitem")
    )


def described(node: Node) -> str:
    """Its operation, and where the user's code calls it."""
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    own = [each for each in frames if not each[0].startswith(torch.__path__[0] + os.sep)]
    return operation_of(node) + "".join(f" at {file}:{line}" for file, line in own[-1:])
